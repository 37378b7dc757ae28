use std::fmt;

use scabbard_core::policy::Verdict;
use scabbard_core::text::printable;

/// A run cannot make its supervisor grow by being refused at ever new places.
const MOST_GROUPS: usize = 200;

/// An effect that was stopped. Its text says what, why, and what to do.
#[derive(Debug, Clone)]
pub struct Refusal {
    pub kind: &'static str,
    pub resource: String,
    pub target: String,
    pub verdict: Verdict,
}

/// A run's refusals, without the quiet ones, grouped by rule and target.
#[derive(Debug, Clone, Default)]
pub struct Refusals {
    /// The first of each group, and the group's size.
    pub groups: Vec<(Refusal, u64)>,
    pub total: u64,
}

impl Refusals {
    pub(crate) fn add(&mut self, refusal: &Refusal) {
        if refusal.verdict.quiet {
            return;
        }
        self.total += 1;
        let same = |first: &Refusal| first.target == refusal.target && first.verdict.rule == refusal.verdict.rule;
        if let Some((_, count)) = self.groups.iter_mut().find(|(first, _)| same(first)) {
            *count += 1;
        } else if self.groups.len() < MOST_GROUPS {
            self.groups.push((refusal.clone(), 1));
        }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = if self.kind == "file.write" { "took back a change to" } else { "blocked" };
        write!(f, "scabbard: {verb} {}\n  why: {}", printable(&self.resource), printable(&self.verdict.reason))?;
        match &self.verdict.remedy {
            Some(remedy) if remedy.starts_with("--") => write!(f, "\n  allow it: {}", printable(remedy)),
            Some(remedy) => write!(f, "\n  what to do: {}", printable(remedy)),
            None => Ok(()),
        }
    }
}
