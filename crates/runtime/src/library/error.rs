//! Why a program's run did not do what it was asked to.

use std::fmt;

use scabbard_core::Problem;
use scabbard_monitor::{Ask, Refusal};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Error {
    Refused(Box<Refused>),
    /// The call needs a person. Begin it again with their answer.
    Paused(Box<Ask>),
    /// The arguments cannot be judged, so the call must not be made.
    BadArguments(Problem),
    /// The guardrails cannot read the result, so it must not be passed on.
    BadResult(Problem),
    /// A guardrail holds the text back.
    Withheld(Problem),
    /// A guardrail has ended the run.
    Halted(Problem),
    /// The model or the detector is down, or talks nonsense.
    Model(Problem),
    /// An agent needs the answer to this, and nobody gave one.
    Question(String),
    /// The person did not let an agent go ahead.
    Declined,
    /// A written program was turned down, and none of it ran.
    BadProgram(Problem),
    /// An agent's program or tool failed, or it came to a limit. It may have had effects.
    Unfinished(Problem),
    Failed(Problem),
}

/// An effect that the rules stopped. Its text is fit for the model.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Refused {
    pub resource: String,
    pub rule: String,
    pub reason: String,
    pub remedy: Option<String>,
    /// The id of its event.
    pub event: Option<String>,
    text: String,
}

impl Refused {
    pub(super) fn of(refusal: &Refusal, text: String) -> Self {
        let Refusal { resource, verdict, event, .. } = refusal.clone();
        Self { resource, rule: verdict.rule, reason: verdict.reason, remedy: verdict.remedy, event, text }
    }
}

impl From<Box<Refusal>> for Error {
    fn from(refusal: Box<Refusal>) -> Self {
        Self::Refused(Refused::of(&refusal, refusal.to_string()).into())
    }
}

impl From<Problem> for Error {
    fn from(problem: Problem) -> Self {
        Self::Failed(problem)
    }
}

impl fmt::Display for Refused {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Refused(refused) => refused.fmt(f),
            Self::Paused(ask) => {
                write!(f, "scabbard: {}", Problem::new(format!("{} waits for a person", ask.resource)))
            }
            Self::Question(question) => {
                let problem = Problem::new(format!("the agent asks: {question}"));
                write!(f, "scabbard: {}", problem.hint("say that in the task, and start again"))
            }
            Self::Declined => f.write_str("scabbard: the agent was not let go ahead"),
            Self::BadProgram(problem)
            | Self::Unfinished(problem)
            | Self::BadArguments(problem)
            | Self::BadResult(problem)
            | Self::Withheld(problem)
            | Self::Halted(problem)
            | Self::Model(problem)
            | Self::Failed(problem) => write!(f, "scabbard: {problem}"),
        }
    }
}

impl std::error::Error for Error {}
