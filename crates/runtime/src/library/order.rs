//! What a program asks of its run's monitor, whether that is in the same process or outside a sandbox.

use std::collections::HashSet;
use std::time::Duration;

use scabbard_core::event::Event;
use scabbard_core::plan::Plan;
use scabbard_core::tool::Basis;
use scabbard_recovery::memory::{Recalled, Remembering};
use serde::{Deserialize, Serialize};

use super::{Asks, Refused, Tool};

/// A text of the largest size, with room for its escapes.
pub(super) const LARGEST_MESSAGE: u32 = 128 << 20;

#[derive(Serialize, Deserialize)]
pub(super) enum Order {
    /// The arguments are JSON, or why they cannot be. The call lasts until [`Self::Returned`] on the same line.
    Call {
        tool: Tool,
        arguments: Result<String, String>,
        asks: Asks,
        basis: Option<Basis>,
    },
    Returned {
        text: String,
        is_error: bool,
    },
    /// The call was not made after all.
    Unmade,
    /// The new run lasts until [`Self::End`] on the same line.
    Branch(Box<Branch>),
    End(u8),
    Hear(String),
    /// Untrusted input comes from this source.
    Read(String),
    Converse(Vec<String>),
    /// This JSON goes through the guardrails of the run around the sandbox.
    Screen(String),
    IsScreened,
    Labels,
    Plan(Option<Vec<String>>),
    Describe(Vec<Tool>),
    /// An agent is to use these.
    Offer(Vec<Tool>),
    /// An agent is given this task or program. The reply says whether that is the user's own.
    Instruct(String),
    Remember(Remembering),
    Recall(String, usize),
    /// A guardrail's or an agent's event.
    Record(Box<Event>),
    Halt,
    /// Which of these links does something vouch for?
    Vouch(Vec<String>),
    Observed,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Reply {
    Done,
    Lines(Vec<String>),
    /// For a result: whether it is untrusted.
    Is(bool),
    /// `None` if the run has no untrusted input, so that any link will do.
    Vouched(Option<HashSet<String>>),
    Branched {
        run: String,
        token: String,
    },
    Described(Vec<serde_json::Value>),
    Offered(Vec<scabbard_agent::Tool>),
    Recalled(Vec<Recalled>),
    Observed(Vec<Refused>),
}

/// A run within another.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Branch {
    pub name: String,
    pub task: Option<String>,
    /// The text of each policy.
    pub rules: Vec<String>,
    pub plan: Plan,
    /// Patterns of all that it may do, if that is less than its parent may.
    pub scope: Option<Vec<String>>,
    pub untrusted: bool,
    pub autonomy: Option<u8>,
    pub lifetime: Option<Duration>,
    /// Set if it has tools of its own, and is the program's outermost run.
    pub manifests: Option<Vec<(String, String)>>,
}
