//! The command line.

mod agent;
mod control;
mod evidence;
mod hook;
mod mcp;
mod past;
mod policy;
mod run;
mod signing;
mod supply;
mod team;

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};

pub(crate) use self::agent::Agent;
pub(crate) use self::control::{Approvals, Approve, Deny, Widen};
pub(crate) use self::evidence::{Eval, Profile, Scorecard};
pub(crate) use self::hook::{Hook, HookSetup};
pub(crate) use self::mcp::{Add, Mcp, Replay, Setup};
pub(crate) use self::past::{Changes, Chosen, Memory, Report, Revoke, Undo};
pub(crate) use self::policy::{Diff, Explain, Policy};
pub(crate) use self::run::{Rules, Run};
pub(crate) use self::signing::{SignFile, SignSkill, VerifyFile, VerifySkill};
pub(crate) use self::supply::{Admission, Consent, Named, Rollout, Skill, Steer, Update};
pub(crate) use self::team::{Chore, Export, Format, Playbook, Responding, Serve, Team};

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

// Describing the flags of every command would take a millisecond of each start.
#[derive(Subcommand)]
#[command(defer = true)]
pub(crate) enum Command {
    /// Run an agent, or any command, in a sandbox
    Run(Box<Run>),
    /// Stand between an MCP client and its servers, or set that up
    Mcp(Box<Mcp>),
    /// Do a task with MCP tools, in a pattern that keeps untrusted text from the model that decides
    Agent(Box<Agent>),
    /// Add, update, sign and verify skills
    #[command(subcommand)]
    Skill(Skill),
    /// Review and admit the skills and servers that scabbard.lock pins
    Sync(Admission),
    /// Show how new versions of skills and servers are doing, or steer them
    Rollout(Rollout),
    /// Judge a call of an agent's own tools, or set that up
    Hook(Hook),
    /// Judge recorded tool calls as the gateway would
    Replay(Box<Replay>),
    /// Measure your settings against attacks and everyday work, in scratch folders
    Scorecard(Box<Scorecard>),
    /// Test your own agent with a simulated user and simulated tools
    Eval(Box<Eval>),
    /// Rate the agent that your settings make, and list the paths by which it could leak
    Profile(Box<Profile>),
    /// See and steer this machine's runs in a browser
    Console {
        /// The port on 127.0.0.1 [default: a free one]
        #[arg(long, value_name = "N", default_value_t = 0, hide_default_value = true)]
        port: u16,
    },
    /// Serve the console and its API for an organisation
    Serve(Box<Serve>),
    /// Make this machine part of an organisation
    #[command(subcommand)]
    Team(Team),
    /// Answer an incident with steps that were written down before
    #[command(subcommand)]
    Playbook(Playbook),
    /// Print the ledger for a tracing system, a SIEM or Prometheus
    Export(Export),
    /// Take old runs out of the ledger, and leave the rest verifiable
    Prune {
        /// Those that ended more than this long ago, such as 90d
        #[arg(long, value_name = "TIME")]
        older_than: String,
    },
    /// Play an incident in a temporary folder, offline
    Demo,
    #[command(name = "demo-agent", hide = true)]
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
    /// Print the script that completes commands in a shell
    Completions { shell: clap_complete::Shell },
    /// Write the manual pages
    Man {
        /// Such as ~/.local/share/man/man1
        folder: PathBuf,
    },
    /// List runs, newest first
    Runs(Runs),
    /// Show a run's events
    Log(Log),
    /// Check the ledger against its hashes and signatures
    Verify {
        /// Only this run, or the folder of a report [default: all runs]
        run: Option<String>,
        /// The public key that a report must be signed with
        #[arg(long, requires = "run")]
        key: Option<String>,
        /// Print each finding as a line of JSON
        #[arg(long)]
        json: bool,
    },
    /// List the asks that are waiting, or the answers that this project remembers
    Approvals(Approvals),
    /// Say yes to an ask
    Approve(Approve),
    /// Say no to an ask
    Deny(Deny),
    /// Give a run that is going a host, a secret, a port or a step
    Widen(Widen),
    /// List the tokens and secrets of the runs that are going
    Grants {
        /// Only this run [default: all]
        run: Option<String>,
        /// Print JSON Lines
        #[arg(long)]
        json: bool,
    },
    /// Show the plan of a run that is going, or propose a new one from inside it
    Plan {
        /// A run's id, or the start of it [default: the enclosing run, or this workspace's latest]
        run: Option<String>,
        /// Replace the plan with this file's; unless that only narrows it, a person is asked
        #[arg(long, value_name = "FILE", conflicts_with = "run")]
        propose: Option<PathBuf>,
        /// Print JSON Lines
        #[arg(long)]
        json: bool,
    },
    /// End a run at once
    Kill {
        /// A run's id, or the start of it [default: this workspace's latest]
        run: Option<String>,
        /// Every run of yours
        #[arg(long, conflicts_with = "run")]
        all: bool,
    },
    /// Show what a run changed
    Diff {
        #[command(flatten)]
        changes: Changes,
        /// Only the names
        #[arg(long)]
        names: bool,
    },
    /// Take back a run's changes to files
    Undo(Undo),
    /// Free space, by giving up the oldest runs' checkpoints
    Gc {
        /// Keep at most this much [default: --undo-max-size]
        #[arg(long, value_name = "SIZE")]
        max_size: Option<String>,
        /// Keep no run that is older, such as 30d
        #[arg(long, value_name = "TIME")]
        max_age: Option<String>,
    },
    /// Review what agents load and remember
    #[command(subcommand)]
    Memory(Memory),
    /// Tell what led to a file, an event or an entry
    Why {
        /// A path, or the id of an event, a memory entry or a run
        #[arg(value_name = "PATH|ID")]
        what: PathBuf,
        /// Print JSON Lines
        #[arg(long)]
        json: bool,
    },
    /// Take back a run, a source, an entry, a token, a secret, a skill, a server or a key, with all that derives from it
    Revoke(Revoke),
    /// Write the report of an incident
    Report(Report),
    /// Check, test and explain rules, and learn a config from a run
    #[command(subcommand)]
    Policy(Box<Policy>),
}

#[derive(Args)]
pub(crate) struct Runs {
    /// Only the runs of this workspace
    #[arg(long)]
    pub here: bool,
    /// At most this many
    #[arg(long, short = 'n', value_name = "N")]
    pub limit: Option<u32>,
    /// Also the records of Scabbard's own commands, such as each undo
    #[arg(long)]
    pub upkeep: bool,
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
    /// Only before such a time
    #[arg(long, value_name = "TIME")]
    pub until: Option<String>,
    /// Only what drew on the token whose id starts with this
    #[arg(long, value_name = "ID")]
    pub capability: Option<String>,
    /// Only under this revision of the plan: 0 is the first, and each change adds one
    #[arg(long, visible_alias = "plan-revision", value_name = "N")]
    pub revision: Option<u32>,
    /// Only under the plan whose hash starts with this
    #[arg(long, value_name = "HASH")]
    pub plan: Option<String>,
    /// Only while the run held this label
    #[arg(long, value_parser = ["untrusted", "private", "secret"])]
    pub label: Vec<String>,
    /// Print JSON Lines
    #[arg(long)]
    pub json: bool,
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    /// Flags are added late, so a doc comment on their struct would replace the command's summary.
    #[test]
    fn a_commands_own_help_has_the_summary_that_the_list_shows() {
        let (listed, mut built) = (super::Cli::command(), super::Cli::command());
        built.build();
        for (listed, built) in listed.get_subcommands().zip(built.get_subcommands()) {
            assert_eq!((listed.get_about(), None), (built.get_about(), built.get_long_about()));
        }
    }
}
