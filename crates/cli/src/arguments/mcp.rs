//! The options of `scabbard mcp` and `scabbard replay`.

use std::path::PathBuf;

use clap::{ArgGroup, Args, Subcommand};

use super::run::{Rules, Terms};
use super::signing::{SignFile, VerifyFile};
use super::supply::{Consent, Named, Update};

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true)]
pub(crate) struct Mcp {
    #[command(subcommand)]
    pub setup: Option<Setup>,
    /// One server's command, which gets the files, hosts and secrets of the flags [default: the servers in the settings]
    #[arg(last = true, value_name = "SERVER")]
    pub command: Vec<String>,
    /// That server's manifest: a file, or builtin:NAME
    #[arg(long, value_name = "FILE", requires = "command")]
    pub manifest: Option<String>,
    /// Only this server of the settings
    #[arg(long, value_name = "NAME", conflicts_with = "command")]
    pub server: Vec<String>,
    /// Only the servers that are for this client
    #[arg(long, value_name = "NAME", conflicts_with = "command")]
    pub client: Option<String>,
    /// Serve HTTP on this port of localhost, or with 0 on any, and print the URL
    #[arg(long, value_name = "PORT")]
    pub listen: Option<u16>,
    #[command(flatten)]
    pub terms: Terms,
}

#[derive(Subcommand)]
pub(crate) enum Setup {
    /// Add a server to the settings, and draft its manifest
    Add(Box<Add>),
    /// Look for new versions of the servers that are packages, and pin them
    Update(Update),
    /// Take a server out of the settings
    Remove(Named),
    /// Show what servers tell the model that you have not accepted
    Review {
        /// Only this server
        server: Option<String>,
        /// Accept what is shown
        #[arg(long, visible_alias = "yes")]
        accept: bool,
        /// Print JSON Lines
        #[arg(long)]
        json: bool,
    },
    /// Move a client's servers behind the gateway
    Install {
        /// claude, claude-desktop, codex, cursor, gemini, openclaw or vscode
        client: String,
        /// Let each local server reach this host, or with '*' any
        #[arg(long, value_name = "HOST[:PORT]")]
        allow: Vec<String>,
        /// Only say what would move
        #[arg(long)]
        dry_run: bool,
        /// Put them back
        #[arg(long, conflicts_with_all = ["allow", "dry_run"])]
        revert: bool,
    },
    /// Sign a manifest, or any one file
    Sign(Box<SignFile>),
    /// Check the signature of a manifest, or of any one file, offline
    Verify(Box<VerifyFile>),
    /// Sign in to a remote server
    Login {
        server: String,
        /// Forget the sign-in instead
        #[arg(long)]
        out: bool,
        /// Read this config file too, and trust it
        #[arg(long, value_name = "FILE")]
        config: Option<PathBuf>,
    },
}

#[derive(Args)]
#[command(group(ArgGroup::new("where")))]
pub(crate) struct Add {
    /// What to call it. Before a SOURCE it may be left out
    pub name: String,
    /// A registry's server.json, an .mcpb, the URL of either, or a folder or git URL that holds one
    #[arg(group = "where")]
    pub source: Option<String>,
    /// The server's folder, in a source that holds several
    #[arg(long, value_name = "DIR", conflicts_with_all = ["command", "url"])]
    pub path: Option<String>,
    /// Give a value that the source asks for
    #[arg(long, value_name = "NAME=VALUE", conflicts_with_all = ["command", "url"])]
    pub set: Vec<String>,
    /// A local server's command
    #[arg(last = true, value_name = "SERVER", group = "where")]
    pub command: Vec<String>,
    /// A remote server's address
    #[arg(long, group = "where")]
    pub url: Option<String>,
    /// Send it this header; ${NAME} in it stands for a variable
    #[arg(long, value_name = "NAME: VALUE", requires = "url")]
    pub header: Vec<String>,
    /// Use this file, or builtin:NAME, and draft none
    #[arg(long, value_name = "FILE")]
    pub manifest: Option<String>,
    /// Add it for all your projects
    #[arg(long)]
    pub user: bool,
    /// Show it a file or folder read-only
    #[arg(long, value_name = "PATH")]
    pub read: Vec<PathBuf>,
    /// Show it a file or folder writable
    #[arg(long, value_name = "PATH")]
    pub write: Vec<PathBuf>,
    /// Let it reach a host
    #[arg(long, value_name = "HOST[:PORT]")]
    pub allow: Vec<String>,
    /// Let it reach this port on your localhost
    #[arg(long, value_name = "PORT")]
    pub forward: Vec<String>,
    /// Put a placeholder in its $NAME, and send the real value only to HOST
    #[arg(long, value_name = "NAME@HOST")]
    pub secret: Vec<String>,
    /// Pass it a variable as it is, or set one
    #[arg(long, value_name = "NAME[=VALUE]")]
    pub env: Vec<String>,
    #[command(flatten)]
    pub consent: Consent,
}

#[derive(Args)]
pub(crate) struct Replay {
    /// JSON Lines, each with a `prompt` and its `calls`, and each call with `tool`, `args` and `result`
    pub file: PathBuf,
    /// The tools' manifest [default: infer all from their names]
    #[arg(long, value_name = "FILE")]
    pub manifest: Option<String>,
    /// Print JSON Lines
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub rules: Rules,
}
