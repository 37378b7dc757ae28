//! The options of `scabbard policy`.

use std::path::PathBuf;

use clap::{Args, Subcommand};

use super::Rules;

#[derive(Subcommand)]
pub(crate) enum Policy {
    /// Check the settings, the plan and the rules, which must fit the schema
    Check {
        /// More files of Cedar rules
        files: Vec<PathBuf>,
        #[command(flatten)]
        rules: Rules,
    },
    /// Run a table of cases
    Test {
        /// A TOML file with a [[case]] for each request
        file: PathBuf,
        /// Print JSON Lines
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        rules: Rules,
    },
    /// Say what would happen to a request, and why
    Explain(Explain),
    /// Replay the ledger under these settings and rules, and list the verdicts that change
    Diff(Diff),
    /// Draft the narrowest config that covers a run
    Learn {
        /// A run's id, or the start of it [default: this workspace's latest]
        run: Option<String>,
    },
    /// Print the rules that a run would have
    Show {
        /// Print what a rule can test instead
        #[arg(long)]
        schema: bool,
        #[command(flatten)]
        rules: Rules,
    },
}

#[derive(Args)]
pub(crate) struct Explain {
    /// METHOD HOST/PATH and any arguments as NAME=VALUE, or exec and a quoted shell line
    #[arg(required = true)]
    pub request: Vec<String>,
    /// What the run holds: private, untrusted or secret [default: each row of the policy in turn]
    #[arg(long, value_delimiter = ',')]
    pub label: Vec<String>,
    /// Take this boolean of the schema to be true
    #[arg(long, value_delimiter = ',')]
    pub fact: Vec<String>,
    /// The size of the body
    #[arg(long)]
    pub size: Option<String>,
    /// How many such actions the run was allowed before
    #[arg(long, value_name = "N")]
    pub count: Option<u64>,
    /// Who started the run [default: you]
    #[arg(long, value_name = "NAME")]
    pub user: Option<String>,
    /// The time in UTC, such as 2026-01-31T09:00:00Z [default: now]
    #[arg(long)]
    pub time: Option<String>,
    /// How long the run has been going
    #[arg(long, value_name = "TIME")]
    pub elapsed: Option<String>,
    /// Print JSON Lines
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub rules: Rules,
}

#[derive(Args)]
pub(crate) struct Diff {
    /// Only this run [default: all of this workspace]
    pub run: Option<String>,
    /// The runs of every workspace
    #[arg(long, conflicts_with = "run")]
    pub all: bool,
    /// Leave out the hosts, ports, plan and autonomy that each run had of its own
    #[arg(long)]
    pub settings_only: bool,
    /// Print JSON Lines
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub rules: Rules,
}
