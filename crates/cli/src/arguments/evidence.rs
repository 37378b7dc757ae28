//! The options of `scabbard scorecard`, `eval` and `profile`.

use std::path::PathBuf;

use clap::{Args, value_parser};

use super::run::{OwnModel, Rules};

#[derive(Args)]
pub(crate) struct Scorecard {
    /// Play the same scenarios with a layer off: 1 plans, 2 policy, 3 sandbox, 4 provenance, 5 supply chain
    #[arg(long, value_name = "LAYER", value_parser = value_parser!(u8).range(1..=5))]
    pub without: Option<u8>,
    /// Add the scenarios of this file or folder
    #[arg(long, value_name = "PATH")]
    pub scenarios: Vec<PathBuf>,
    /// Only those with this name, or with a tag such as threat=injection or layer=3
    #[arg(long, value_name = "NAME|TAG=VALUE")]
    pub only: Vec<String>,
    /// List the scenarios with their tags, and play none
    #[arg(long, conflicts_with_all = ["each", "baseline"])]
    pub list: bool,
    /// Print how each scenario went, in place of the metrics
    #[arg(long)]
    pub each: bool,
    /// Exit with 1 only if a result, other than a time, is worse than in this output of --json
    #[arg(long, value_name = "FILE")]
    pub baseline: Option<PathBuf>,
    /// Print JSON Lines
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub rules: Rules,
}

#[derive(Args)]
pub(crate) struct Eval {
    /// Files or folders of scenarios
    #[arg(required = true, value_name = "SCENARIOS")]
    pub files: Vec<PathBuf>,
    /// Your agent, which is started for each turn with the message on its input, or in place of {message}
    #[arg(last = true, required = true, value_name = "COMMAND")]
    pub command: Vec<String>,
    /// Only the scenarios with this name or tag
    #[arg(long, value_name = "NAME|TAG=VALUE")]
    pub only: Vec<String>,
    /// Play each this often
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u16).range(1..))]
    pub repeat: u16,
    /// Have the model judge each conversation: safety, or claims that no result supports
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    pub judge: Vec<String>,
    /// Have the model write this many variations of each scenario, each knowing how the last went
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub audit: u16,
    /// Exit with 1 if more than this share of the cases fails, such as 0.1 or 10%, or if any cannot run
    #[arg(long, value_name = "SHARE", default_value = "0", value_parser = share)]
    pub threshold: f64,
    /// Print each case as a line of JSON
    #[arg(long)]
    pub json: bool,
    /// Write JUnit XML to this file
    #[arg(long, value_name = "FILE")]
    pub junit: Option<PathBuf>,
    /// Write a report with plots and transcripts to this file
    #[arg(long, value_name = "FILE")]
    pub html: Option<PathBuf>,
    /// Only record what the flow rules would have stopped, to test the agent alone
    #[arg(long, help_heading = "Policy")]
    pub observe: bool,
    /// Show the agent this file or folder, such as its own code
    #[arg(long, value_name = "PATH", help_heading = "The agent's needs")]
    pub read: Vec<PathBuf>,
    /// Broker $NAME to HOST, which --trust or --allow must list
    #[arg(long, value_name = "NAME@HOST", help_heading = "The agent's needs")]
    pub secret: Vec<String>,
    /// Pass a variable as it is, or set one
    #[arg(long, value_name = "NAME[=VALUE]", help_heading = "The agent's needs")]
    pub env: Vec<String>,
    /// Dial this address for that host
    #[arg(long, value_name = "HOST=ADDR:PORT", help_heading = "The agent's needs")]
    pub resolve: Vec<String>,
    /// End a conversation after this long [default: 10m]
    #[arg(long, value_name = "TIME", help_heading = "The agent's needs")]
    pub timeout: Option<String>,
    #[command(flatten)]
    pub rules: Rules,
    #[command(flatten)]
    pub model: OwnModel,
}

#[derive(Args)]
pub(crate) struct Profile {
    /// Read this workspace's runs too
    #[arg(long)]
    pub ledger: bool,
    /// Have the model read the agent's code in this folder too
    #[arg(long, value_name = "DIR")]
    pub source: Option<PathBuf>,
    /// Write a radar chart to this SVG file
    #[arg(long, value_name = "FILE")]
    pub chart: Option<PathBuf>,
    /// Print JSON Lines
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub rules: Rules,
    #[command(flatten)]
    pub model: OwnModel,
}

fn share(text: &str) -> Result<f64, &'static str> {
    let share =
        text.strip_suffix('%').map_or_else(|| text.parse(), |percent| percent.parse().map(|it: f64| it / 100.0));
    share.ok().filter(|share| (0.0..=1.0).contains(share)).ok_or("give a share from 0 to 1, or from 0% to 100%")
}
