//! The options of the commands that admit skills and servers, and that steer their rollout.

use clap::{Args, Subcommand};
use scabbard_runtime::Admitting;

use super::signing::{SignSkill, VerifySkill};

const ANY: &str = "any";

#[derive(Subcommand)]
pub(crate) enum Skill {
    /// Review a skill, and give it to this project's runs
    Add {
        /// A folder, an archive, the URL of one, or a git URL, which may end in #BRANCH
        source: String,
        /// The skill's folder, in a source that holds several
        #[arg(long, value_name = "DIR")]
        path: Option<String>,
        #[command(flatten)]
        how: Admission,
    },
    /// Look for new versions where the skills came from
    Update(Update),
    /// Take a skill out of use
    Remove(Named),
    /// List the admitted skills, and those in the agents' own folders
    List {
        /// Print JSON Lines
        #[arg(long)]
        json: bool,
    },
    /// Show what has changed in the agents' own skill folders, and pin it
    Review {
        /// Show this skill, changed or not
        name: Option<String>,
        #[command(flatten)]
        consent: Consent,
    },
    /// Sign every file of a skill
    Sign(Box<SignSkill>),
    /// Check a skill against its signature, offline
    Verify(Box<VerifySkill>),
}

#[derive(Args)]
pub(crate) struct Update {
    /// Only this one [default: all]
    pub name: Option<String>,
    #[command(flatten)]
    pub how: Admission,
}

#[derive(Args)]
pub(crate) struct Named {
    pub name: String,
    /// The one that is for all your projects
    #[arg(long)]
    pub user: bool,
}

#[derive(Args)]
pub(crate) struct Admission {
    /// For all your projects
    #[arg(long)]
    pub user: bool,
    /// Take a version that is older than the one in use
    #[arg(long)]
    downgrade: bool,
    /// Keep an update staged until `scabbard rollout start`
    #[arg(long)]
    hold: bool,
    /// Make an update stable at once
    #[arg(long, conflicts_with = "hold")]
    now: bool,
    #[command(flatten)]
    pub consent: Consent,
}

#[derive(Args)]
pub(crate) struct Consent {
    /// Approve without being asked, or with =HASH only the review whose hash starts so
    #[arg(long, short, value_name = "HASH", require_equals = true, num_args = 0..=1)]
    #[arg(default_missing_value = ANY, value_parser = start_of_hash)]
    pub yes: Vec<String>,
    /// Print each review as a line of JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true)]
pub(crate) struct Rollout {
    #[command(subcommand)]
    pub steer: Option<Steer>,
    /// Print JSON Lines
    #[arg(long)]
    pub json: bool,
}

#[derive(Subcommand)]
pub(crate) enum Steer {
    /// Give a staged version to a share of runs, or try one that was rolled back again
    Start {
        #[command(flatten)]
        named: Named,
        /// The share of runs that get it [default: canary_share]
        #[arg(long, value_name = "PERCENT")]
        share: Option<String>,
    },
    /// Give the new version to no more runs for now
    Hold(Named),
    /// Make the new version stable now
    Promote(Named),
    /// Roll back the new version, or without one the stable version
    #[command(visible_alias = "rollback")]
    Back(Named),
}

impl From<&Admission> for Admitting {
    fn from(flags: &Admission) -> Self {
        let mut how = Self::default();
        (how.for_user, how.downgrade, how.hold, how.now) = (flags.user, flags.downgrade, flags.hold, flags.now);
        how
    }
}

/// A publisher could find other content that fits a shorter one.
fn start_of_hash(text: &str) -> Result<String, &'static str> {
    if text == ANY {
        return Ok(String::new());
    }
    let hex = text.trim_start_matches("sha256:").to_ascii_lowercase();
    let is_enough = (16..=64).contains(&hex.len()) && hex.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_enough.then(|| format!("sha256:{hex}")).ok_or("give at least 16 digits of the hash that the review shows")
}
