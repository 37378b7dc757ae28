//! How fast a new version is rolled out.

use std::time::Duration;

use scabbard_core::Problem;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Pace {
    /// The percentage of runs that get a canary.
    pub share: u8,
    pub clean_runs: u64,
    pub staged_for: Duration,
}

impl Default for Pace {
    fn default() -> Self {
        Self { share: 20, clean_runs: 5, staged_for: Duration::ZERO }
    }
}

/// A percentage, with or without its sign.
pub(crate) fn parse_share(text: &str) -> Result<u8, Problem> {
    let bad = || Problem::new(format!("`{text}` is not a share of runs")).hint("give a percentage from 0% to 100%");
    text.trim_end_matches('%').trim().parse().ok().filter(|share| *share <= 100).ok_or_else(bad)
}
