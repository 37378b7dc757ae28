//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};

/// Runs AI agents contained, and keeps a record that cannot be quietly edited
#[derive(Parser)]
#[command(
    name = "scabbard",
    version,
    after_help = "Start with `scabbard demo`, then `scabbard run -- claude` in a project."
)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Run an agent, or any command, in a sandbox
    Run(Box<Run>),
    /// Play an incident in a temporary folder, offline
    Demo,
    #[command(name = "__demo-agent", hide = true)]
    DemoAgent,
    /// Check this machine, and print the fix for what is missing
    Doctor {
        /// Print JSON Lines
        #[arg(long)]
        json: bool,
    },
    /// Write a commented scabbard.toml for this project
    Init {
        /// Write the one for all your projects instead
        #[arg(long)]
        user: bool,
    },
    /// Let this project's scabbard.toml, as it is now, widen its runs
    Trust,
    /// List runs, newest first
    Runs(Runs),
    /// Show a run's events
    Log(Log),
    /// Check the ledger against its hashes and signatures
    Verify {
        /// Only this run [default: all]
        run: Option<String>,
        /// Print each finding as a line of JSON
        #[arg(long)]
        json: bool,
    },
}

#[derive(Args)]
pub(crate) struct Run {
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    pub command: Vec<OsString>,
    /// Read this config file too, and trust it
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Add these Cedar rules to the default policy
    #[arg(long, value_name = "FILE")]
    pub policy: Vec<PathBuf>,
    /// Use this agent profile, or `none` [default: by the command's name]
    #[arg(long, value_name = "NAME")]
    pub agent: Option<String>,
    /// Print no notices and no summary
    #[arg(long, short)]
    pub quiet: bool,
    /// Take no snapshots. None are taken in any case.
    #[arg(long, hide = true)]
    pub no_undo: bool,

    /// Show a file or folder read-only; a secret file is then not masked
    #[arg(long, value_name = "PATH", help_heading = "Files")]
    pub read: Vec<PathBuf>,
    /// Show a file or folder writable; a guarded file may then change
    #[arg(long, value_name = "PATH", help_heading = "Files")]
    pub write: Vec<PathBuf>,
    /// Hide what matches
    #[arg(long, value_name = "GLOB", help_heading = "Files")]
    pub hide: Vec<String>,

    /// List a host; `*.example.com` lists all below it
    #[arg(long, value_name = "HOST[:PORT]", help_heading = "Network")]
    pub allow: Vec<String>,
    /// List a host, and mark it as trusted for policies
    #[arg(long, value_name = "HOST[:PORT]", help_heading = "Network")]
    pub trust: Vec<String>,
    /// List a host that resolves to a private address
    #[arg(long, value_name = "HOST[:PORT]", help_heading = "Network")]
    pub allow_private: Vec<String>,
    /// Dial this address for that host
    #[arg(long, value_name = "HOST=ADDR:PORT", help_heading = "Network")]
    pub resolve: Vec<String>,
    /// Let the sandbox reach this port on your localhost
    #[arg(long, value_name = "PORT", help_heading = "Network")]
    pub forward: Vec<String>,
    /// Reach this port of the sandbox on your localhost
    #[arg(long, value_name = "PORT", help_heading = "Network")]
    pub publish: Vec<String>,

    /// Put a placeholder in $NAME, and send the real value only to HOST
    #[arg(long, value_name = "NAME@HOST", help_heading = "Environment")]
    pub secret: Vec<String>,
    /// Pass a variable as it is, or set one
    #[arg(long, value_name = "NAME[=VALUE]", help_heading = "Environment")]
    pub env: Vec<String>,

    /// Stop the run after this long, such as 30m
    #[arg(long, value_name = "TIME", help_heading = "Limits")]
    pub timeout: Option<String>,
    /// Stop the run if it uses more memory, such as 4GiB
    #[arg(long, value_name = "SIZE", help_heading = "Limits")]
    pub max_memory: Option<String>,
    /// Allow this many processes and threads
    #[arg(long, value_name = "N", help_heading = "Limits")]
    pub max_procs: Option<String>,
    /// Let this much leave the sandbox, model traffic aside
    #[arg(long, value_name = "SIZE", help_heading = "Limits")]
    pub max_upload: Option<String>,
}

#[derive(Args)]
pub(crate) struct Runs {
    /// Only the runs of this workspace
    #[arg(long)]
    pub here: bool,
    /// At most this many
    #[arg(long, short = 'n', value_name = "N")]
    pub limit: Option<u32>,
    /// Print JSON Lines
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub(crate) struct Log {
    /// A run's id, or the start of it [default: this workspace's latest]
    pub run: Option<String>,
    /// Every run, oldest first
    #[arg(long, conflicts_with_all = ["run", "follow"])]
    pub all: bool,
    /// Go on printing until the run ends
    #[arg(long, short)]
    pub follow: bool,
    /// Only this decision; `refused` is `ask` and `deny`
    #[arg(long, value_parser = ["allow", "ask", "deny", "refused"])]
    pub decision: Option<String>,
    /// Only this action, such as `net.write`, or all of a kind, such as `net`
    #[arg(long)]
    pub action: Option<String>,
    /// Only resources that hold this text
    #[arg(long, value_name = "TEXT")]
    pub resource: Option<String>,
    /// Only what this rule decided
    #[arg(long)]
    pub rule: Option<String>,
    /// Only since a time in UTC, such as 2026-01-31T09:00:00Z, or for the last while, such as 10m
    #[arg(long, value_name = "TIME")]
    pub since: Option<String>,
    /// Print JSON Lines
    #[arg(long)]
    pub json: bool,
}
