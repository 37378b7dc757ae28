//! Agents that are safe by their construction: each pattern keeps untrusted text from the model that decides something.
//! `docs/patterns.md` says what each guarantees. Every call goes to the [`Host`], which has the monitor decide it.

mod dialogue;
mod journal;
mod patterns;
mod preview;
mod references;
mod residue;
mod session;
mod tool;
mod world;

use std::fmt;
use std::str::FromStr;

use futures_util::future::BoxFuture;
use scabbard_core::Problem;
use scabbard_core::event::Event;
use scabbard_core::label::Labels;
use scabbard_core::tool::Basis;
pub use scabbard_interpreter::LARGEST_PROGRAM;
use scabbard_model::Model;
use serde_json::{Map, Value};

pub use crate::preview::{Effect, Preview};
use crate::session::Session;
pub use crate::tool::Tool;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pattern {
    ActionSelector,
    PlanThenExecute,
    CodeThenExecute,
    MapReduce,
    ContextMinimisation,
    DualLlm,
    #[default]
    Camel,
}

pub struct Agent<'a> {
    pub host: &'a dyn Host,
    pub tools: &'a [Tool],
    pub model: Option<&'a Model>,
    /// Untrusted input may have shaped the task, so that what the planner chooses is no better than that.
    pub is_swayed: bool,
}

/// The tools, the monitor and the user. An error ends the task, and the host knows why.
pub trait Host: Sync {
    /// `tool` is a place among the agent's tools.
    fn call(
        &self,
        tool: usize,
        arguments: Map<String, Value>,
        basis: Option<Basis>,
    ) -> BoxFuture<'_, Result<Reply, Ended>>;

    /// Those of the run.
    fn labels(&self) -> Result<Labels, Ended>;

    /// Whether to go ahead.
    fn review<'a>(&'a self, preview: &'a Preview) -> BoxFuture<'a, bool>;

    fn ask<'a>(&'a self, question: &'a str) -> BoxFuture<'a, Result<String, Ended>>;

    /// What a written program prints.
    fn print(&self, text: &str);

    /// After a failure to record, the host makes no call.
    fn record(&self, event: Event);
}

pub struct Ended;

#[derive(Debug, Clone)]
pub struct Reply {
    pub value: Value,
    pub is_error: bool,
}

#[derive(Debug)]
pub enum Stopped {
    ByHost,
    /// The user did not let it go ahead.
    Declined,
    /// The model is down, or talks nonsense.
    Model(Problem),
    /// The written program was turned down, and none of it ran.
    Invalid(Problem),
    Failed(Problem),
}

impl Agent<'_> {
    /// Returns the answer for the user, which may hold untrusted text.
    pub async fn run(&self, pattern: Pattern, task: &str) -> Result<String, Stopped> {
        let session = Session::new(self)?;
        session.note("agent.start", pattern.name(), None);
        patterns::run(&session, pattern, task).await
    }

    /// Runs `source`, the text of `file`, as [`Pattern::Camel`] runs a planner's program.
    pub async fn run_program(&self, file: &str, source: &str) -> Result<(), Stopped> {
        let session = Session::new(self)?;
        session.note("agent.start", "a written program", None);
        patterns::run_written(&session, file, source).await
    }
}

impl Pattern {
    const NAMED: [(Self, &'static str); 7] = [
        (Self::ActionSelector, "action-selector"),
        (Self::PlanThenExecute, "plan-then-execute"),
        (Self::CodeThenExecute, "code-then-execute"),
        (Self::MapReduce, "map-reduce"),
        (Self::ContextMinimisation, "context-minimisation"),
        (Self::DualLlm, "dual-llm"),
        (Self::Camel, "camel"),
    ];

    fn name(self) -> &'static str {
        Self::NAMED.iter().find(|(pattern, _)| *pattern == self).map_or("", |(_, name)| name)
    }
}

impl FromStr for Pattern {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let name = text.replace('_', "-").replace("minimization", "minimisation");
        let found = Self::NAMED.iter().find(|(_, known)| *known == name).map(|(pattern, _)| *pattern);
        let names = || Self::NAMED.map(|(_, name)| name).join(", ");
        found.ok_or_else(|| Problem::new(format!("`{text}` is not a pattern")).hint(format!("use one of {}", names())))
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl From<Ended> for Stopped {
    fn from(_: Ended) -> Self {
        Self::ByHost
    }
}
