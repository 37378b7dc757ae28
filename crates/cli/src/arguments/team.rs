//! The options of the console, the server, and a machine's part in an organisation.

use std::net::SocketAddr;
use std::path::PathBuf;

use clap::{Args, Subcommand, ValueEnum};

#[derive(Args)]
pub(crate) struct Serve {
    #[command(subcommand)]
    pub chore: Option<Chore>,
    /// A PostgreSQL URL, or a SQLite file [default: $SCABBARD_DATABASE, or a file in the state folder]
    #[arg(long, value_name = "URL", global = true)]
    pub database: Option<String>,
    /// The address to listen on
    #[arg(long, value_name = "ADDR:PORT", default_value = "127.0.0.1:7341")]
    pub listen: SocketAddr,
    /// How people and machines reach it, such as https://scabbard.example.com
    #[arg(long)]
    pub url: Option<String>,
    /// Serve TLS with this certificate chain, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,
    /// Its key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,
    /// Let a tenant's identity provider or webhook be this host, at a private address
    #[arg(long, value_name = "HOST")]
    pub allow_private: Vec<String>,
}

#[derive(Subcommand)]
pub(crate) enum Chore {
    /// Add a tenant, and print the token of its first admin
    Tenant { name: String },
    /// Print a new token, for when nobody can sign in
    Token {
        /// Whose it is
        #[arg(default_value = "admin")]
        name: String,
        /// Where it counts
        #[arg(long, default_value = "default")]
        tenant: String,
        /// viewer, approver, publisher, responder or admin
        #[arg(long, default_value = "admin", value_delimiter = ',')]
        role: Vec<String>,
        /// How long it lasts
        #[arg(long, value_name = "TIME", default_value = "1d")]
        expires: String,
    },
}

#[derive(Subcommand)]
pub(crate) enum Team {
    /// Join an organisation, with a token from one of its admins
    Join {
        /// The server's URL
        url: String,
        /// It works once; `-` reads it from the input
        #[arg(long)]
        token: String,
        /// What the console calls this machine [default: its host name]
        #[arg(long)]
        name: Option<String>,
    },
    /// Send events, and take packs and orders, until it is stopped
    Link {
        /// Catch up, and then end
        #[arg(long)]
        once: bool,
    },
    /// Show the organisation, its pack, and when it was last heard from
    Status {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Leave the organisation
    Leave,
}

#[derive(Subcommand)]
pub(crate) enum Playbook {
    /// List the playbooks, which also checks them
    List {
        /// Print JSON Lines
        #[arg(long)]
        json: bool,
    },
    /// Take a playbook's steps now
    Run {
        name: String,
        /// A run, a source, a tool, an entry, a secret or a skill, as `revoke` takes it
        target: String,
        #[command(flatten)]
        how: Responding,
    },
    /// Watch this machine's runs for the playbooks' triggers, until it is stopped
    Watch {
        /// Only these [default: all]
        names: Vec<String>,
        #[command(flatten)]
        how: Responding,
    },
    /// Let runs use a tool or a secret that was disabled, or list those that are
    Enable {
        #[arg(value_name = "SERVER/TOOL|secret:NAME")]
        tool: Option<String>,
    },
}

#[derive(Args)]
pub(crate) struct Responding {
    /// Only say what would be done
    #[arg(long)]
    pub dry_run: bool,
    /// Print JSON Lines
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub(crate) struct Export {
    pub format: Format,
    /// Only this run [default: all]
    pub run: Option<String>,
    /// Only since a time in UTC, or for the last while, such as 10m
    #[arg(long, value_name = "TIME")]
    pub since: Option<String>,
    /// Post the traces to this collector, such as http://localhost:4318
    #[arg(long, value_name = "URL")]
    pub to: Option<String>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum Format {
    /// OpenTelemetry traces, as lines of OTLP's JSON
    #[value(alias = "otel")]
    Otlp,
    /// OCSF events, as JSON Lines
    Ocsf,
    /// Metrics, in Prometheus's text format
    Prometheus,
}
