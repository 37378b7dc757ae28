//! The settings that say what a run is for, and what part a person takes in it.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::time::Duration;

use scabbard_core::Problem;
use scabbard_core::plan::Plan;
use scabbard_core::policy::APPROVER;

use crate::user::User;

/// How two of the inputs in [`Flow::untrusted`] are named.
pub(super) const TASK: &str = "the task";
pub(super) const STDIN: &str = "standard input";
const WAIT: Duration = Duration::from_secs(60);
const LEVELS: [&str; 5] = ["operator", "collaborator", "consultant", "approver", "observer"];
/// The pack that takes nothing from the workspace.
pub(super) const CI: &str = "ci";

#[derive(Clone, Default)]
pub(crate) struct Flow {
    pub task: Option<String>,
    pub plan: Plan,
    /// What labels the run from its start, as a person reads it.
    pub untrusted: Vec<String>,
    pub autonomy: Option<u8>,
    pub observe: bool,
    pub packs: Vec<String>,
    pub ask: Option<Asking>,
    pub ask_timeout: Option<Duration>,
    pub notify: Option<Vec<String>>,
    pub webhook: Option<String>,
    pub fail_on_refusal: bool,
    pub report: Option<PathBuf>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Asking {
    Prompt,
    Wait,
    Deny,
}

impl Flow {
    pub(crate) fn autonomy(&self) -> u8 {
        self.autonomy.unwrap_or(APPROVER)
    }

    pub(crate) fn is_ci(&self) -> bool {
        self.packs.iter().any(|pack| pack == CI)
    }

    pub(crate) fn asking(&self, user: &User) -> Asking {
        let has_terminal = std::io::stdout().is_terminal() || std::io::stderr().is_terminal();
        // Some CI systems give their jobs a terminal, at which nobody sits.
        let is_watched = has_terminal && !self.is_ci() && user.text("CI").is_none_or(|ci| ["false", "0"].contains(&ci));
        match self.ask {
            Some(Asking::Prompt) if has_terminal => Asking::Prompt,
            Some(chosen @ (Asking::Wait | Asking::Deny)) => chosen,
            _ if is_watched => Asking::Prompt,
            _ if self.notify.is_some() || self.webhook.is_some() => Asking::Wait,
            _ => Asking::Deny,
        }
    }

    /// As [`Self::asking`], for a gateway. Its terminal, if it has one, is its client's.
    pub(crate) fn asking_elsewhere(&self, has_own_terminal: bool) -> Asking {
        match self.ask {
            Some(Asking::Deny) => Asking::Deny,
            None if !has_own_terminal && self.notify.is_none() && self.webhook.is_none() => Asking::Deny,
            _ => Asking::Wait,
        }
    }

    /// Whether the task and the command line are the user's own words.
    pub(crate) fn trusts_task(&self) -> bool {
        self.untrusted.iter().all(|input| input != TASK)
    }

    pub(crate) fn trusts_keyboard(&self) -> bool {
        self.untrusted.iter().all(|input| input != STDIN)
    }

    pub(crate) fn patience(&self, asking: Asking) -> Option<Duration> {
        self.ask_timeout.or((asking == Asking::Wait).then_some(WAIT))
    }
}

pub(crate) fn parse_autonomy(text: &str) -> Result<u8, Problem> {
    let level = (1..).zip(LEVELS).find(|(number, name): &(u8, _)| *name == text || number.to_string() == text);
    let hint = format!("use 1 to 5, or {}", LEVELS.join(", "));
    level
        .map(|(number, _)| number)
        .ok_or_else(|| Problem::new(format!("`{text}` is not a level of autonomy")).hint(hint))
}

pub(super) fn parse_asking(text: &str) -> Result<Asking, Problem> {
    match text {
        "prompt" => Ok(Asking::Prompt),
        "wait" => Ok(Asking::Wait),
        "deny" => Ok(Asking::Deny),
        _ => Err(Problem::new(format!("`{text}` is not a way to ask")).hint("use prompt, wait or deny")),
    }
}

pub(super) fn parse_command(text: &str) -> Result<Vec<String>, Problem> {
    let bad = || {
        Problem::new(format!("`{text}` is not a command"))
            .hint("give a program and its arguments, with every quote closed")
    };
    shlex::split(text).filter(|words| !words.is_empty()).ok_or_else(bad)
}
