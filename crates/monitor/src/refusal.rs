use std::fmt;

use scabbard_core::action::{FILE_READ, FILE_WRITE, MEMORY_WRITE, STORE};
use scabbard_core::policy::Verdict;
use scabbard_core::text::printable;

/// A run cannot make its supervisor grow by being refused at ever new places.
const MOST_GROUPS: usize = 200;

/// An effect that was stopped. Its text says what, why, and what to do.
#[derive(Debug, Clone)]
pub struct Refusal {
    pub kind: &'static str,
    /// The change to a file had been made, and was taken back.
    pub(crate) is_late: bool,
    pub resource: String,
    pub target: String,
    pub verdict: Verdict,
    /// The inputs that gave the run the labels behind the verdict.
    pub sources: Vec<String>,
    /// The event that records it.
    pub event: Option<String>,
}

/// A run's refusals, without the quiet ones, grouped by rule, target and remedy.
#[derive(Debug, Clone, Default)]
pub struct Refusals {
    /// The first of each group, and the group's size.
    pub groups: Vec<(Refusal, u64)>,
    pub total: u64,
}

impl Refusal {
    pub(crate) fn of(kind: &'static str, resource: String, verdict: Verdict) -> Self {
        Self { kind, is_late: false, target: resource.clone(), resource, verdict, sources: Vec::new(), event: None }
    }

    /// The refusal's text, with another verb than "blocked".
    pub fn told_as(&self, verb: &str) -> String {
        let mut text =
            format!("scabbard: {verb} {}\n  why: {}", printable(&self.resource), printable(&self.verdict.reason));
        if !self.sources.is_empty() {
            text += &format!(" ({})", printable(&self.sources.join("; ")));
        }
        match &self.verdict.remedy {
            Some(remedy) if remedy.starts_with("--") => format!("{text}\n  allow it: {}", printable(remedy)),
            Some(remedy) => format!("{text}\n  what to do: {}", printable(remedy)),
            None => text,
        }
    }
}

impl Refusals {
    pub(crate) fn add(&mut self, refusal: &Refusal) {
        if refusal.verdict.quiet {
            return;
        }
        self.total += 1;
        let same = |first: &Refusal| {
            first.target == refusal.target
                && first.verdict.rule == refusal.verdict.rule
                && first.verdict.remedy == refusal.verdict.remedy
        };
        if let Some((_, count)) = self.groups.iter_mut().find(|(first, _)| same(first)) {
            *count += 1;
        } else if self.groups.len() < MOST_GROUPS {
            self.groups.push((refusal.clone(), 1));
        }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.told_as(match self.kind {
            _ if self.is_late => "took back a change to",
            FILE_WRITE => "blocked a change to",
            FILE_READ => "blocked reading",
            MEMORY_WRITE if self.resource != STORE => "quarantined a change to",
            _ => "blocked",
        }))
    }
}
