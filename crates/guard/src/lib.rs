//! Guardrails on untrusted text and on final answers. They lower the odds that a model is fooled, and know nothing of
//! labels, so none can remove one.

mod chunks;
mod clean;
mod detect;
mod draft;
mod fields;
mod links;
mod redact;
mod sanitise;
mod screen;
mod sheet;
mod soften;

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use scabbard_core::Problem;

pub use crate::clean::clean;
pub use crate::detect::Detector;
pub use crate::draft::{Drafting, Tool};
pub use crate::links::{links_in, remove_links};
pub use crate::screen::Screen;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Guard {
    Clean,
    Redact,
    Sanitise,
    /// Soft Instruction Control.
    Soften,
}

/// Why there is no text. None of these quotes it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Stopped {
    /// This text is withheld.
    Flagged(Problem),
    /// The run must halt.
    Halt(Problem),
    /// A model or a detector is down, or talks nonsense.
    Failed(Problem),
}

impl Guard {
    pub fn name(self) -> &'static str {
        match self {
            Self::Clean => "clean",
            Self::Redact => "redact",
            Self::Sanitise => "sanitise",
            Self::Soften => "soften",
        }
    }

    pub fn needs_model(self) -> bool {
        matches!(self, Self::Sanitise | Self::Soften)
    }

    /// The problem of using it with no model.
    pub fn lacks_model(self) -> Problem {
        Problem::new(format!("the guard {} needs a model", self.name())).hint("name one with --model and --model-url")
    }
}

impl FromStr for Guard {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        match text {
            "clean" => Ok(Self::Clean),
            "redact" => Ok(Self::Redact),
            "sanitise" | "sanitize" => Ok(Self::Sanitise),
            "soften" => Ok(Self::Soften),
            _ => Err(Problem::new(format!("`{text}` is not a guard")).hint("use clean, redact, sanitise or soften")),
        }
    }
}

impl Stopped {
    pub fn problem(&self) -> &Problem {
        let (Self::Flagged(problem) | Self::Halt(problem) | Self::Failed(problem)) = self;
        problem
    }
}

impl From<Problem> for Stopped {
    fn from(problem: Problem) -> Self {
        Self::Failed(problem)
    }
}

impl fmt::Display for Stopped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.problem().fmt(f)
    }
}

impl std::error::Error for Stopped {}

/// `text` with each span replaced. Spans that overlap go together, and the first one's replacement stands for them.
fn splice(text: &str, mut edits: Vec<(Range<usize>, &str)>) -> String {
    edits.sort_by_key(|(span, _)| (span.start, std::cmp::Reverse(span.end)));
    let (mut spliced, mut done) = (String::with_capacity(text.len()), 0);
    for (span, replacement) in edits {
        if let Some(before) = text.get(done..span.start) {
            spliced.extend([before, replacement]);
        }
        done = done.max(span.end);
    }
    spliced + text.get(done..).unwrap_or_default()
}

#[expect(clippy::expect_used, reason = "the patterns are compiled in, and the tests use each of them")]
fn pattern(source: &str) -> regex::Regex {
    regex::Regex::new(source).expect("the pattern is valid")
}
