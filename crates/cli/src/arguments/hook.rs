//! The arguments of `scabbard hook`.

use clap::{Args, Subcommand};

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
pub(crate) struct Hook {
    /// claude, codex, gemini, opencode or openclaw; its report comes on standard input
    #[arg(required = true)]
    pub client: Option<String>,
    /// Refuse after this long, which must be less than the client waits [default: 50s]
    #[arg(long, value_name = "TIME")]
    pub timeout: Option<String>,
    #[command(subcommand)]
    pub setup: Option<HookSetup>,
}

#[derive(Subcommand)]
pub(crate) enum HookSetup {
    /// Add the hooks to a client's own settings, for use without the sandbox
    Install {
        /// claude, codex, gemini, opencode or openclaw
        client: String,
        /// Take them out again
        #[arg(long)]
        revert: bool,
    },
}
