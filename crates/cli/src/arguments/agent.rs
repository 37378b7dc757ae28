//! The options of `scabbard agent`.

use std::path::PathBuf;

use clap::Args;

use super::run::Terms;

#[derive(Args)]
pub(crate) struct Agent {
    /// What you want done
    #[arg(value_name = "TASK", conflicts_with = "task")]
    pub wish: Option<String>,
    /// One server's command, which gets the files, hosts and secrets of the flags [default: the servers in the settings]
    #[arg(last = true, value_name = "SERVER")]
    pub command: Vec<String>,
    /// action-selector, plan-then-execute, code-then-execute, map-reduce, context-minimisation, dual-llm or camel [default: camel]
    #[arg(long, value_name = "NAME", conflicts_with = "program")]
    pub pattern: Option<String>,
    /// Run this program, with no planner, and print what it prints
    #[arg(long, value_name = "FILE")]
    pub program: Option<PathBuf>,
    /// Only print every effect that the agent may have
    #[arg(long, short = 'n')]
    pub dry_run: bool,
    /// Print those as JSON
    #[arg(long, requires = "dry_run")]
    pub json: bool,
    /// Show them, and ask before going ahead
    #[arg(long, conflicts_with = "dry_run")]
    pub confirm: bool,
    /// Only this tool
    #[arg(long, value_name = "NAME")]
    pub tool: Vec<String>,
    /// That server's manifest: a file, or builtin:NAME
    #[arg(long, value_name = "FILE", requires = "command")]
    pub manifest: Option<String>,
    /// Only this server of the settings
    #[arg(long, value_name = "NAME", conflicts_with = "command")]
    pub server: Vec<String>,
    #[command(flatten)]
    pub terms: Terms,
}
