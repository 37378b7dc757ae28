//! What all patterns do in the same way: call a tool, ask the user, and have untrusted text read.

use std::sync::{Mutex, PoisonError};

use scabbard_core::Problem;
use scabbard_core::event::Event;
use scabbard_core::tool::{Basis, Ground, Marked, Marks, SideEffects};
use scabbard_interpreter::Returned;
use scabbard_model::{Message, Model, Question, Schema};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::residue::Residue;
use crate::tool::Usable;
use crate::{Agent, Preview, Reply, Stopped};

/// How often a model is asked for the same thing.
pub(crate) const ATTEMPTS: usize = 3;
pub(crate) const MOST_TOKENS: usize = 4096;

pub(crate) struct Session<'a> {
    pub agent: &'a Agent<'a>,
    pub tools: Vec<Usable<'a>>,
    /// A program's clock stands at this, so that the next program makes the same calls.
    pub began: jiff::ZonedDateTime,
    residue: Mutex<Residue>,
}

/// What the quarantined model made of a text.
#[derive(Clone)]
pub(crate) enum Reading {
    Value(Value),
    /// The text lacks this, in the model's own words.
    Lacking(String),
    Unfit,
}

#[derive(Deserialize)]
struct Read {
    missing: Option<String>,
    value: Value,
}

impl<'a> Session<'a> {
    pub(crate) fn new(agent: &'a Agent<'a>) -> Result<Self, Stopped> {
        let (residue, began) = (Residue::new(agent.host.labels()?).into(), jiff::ZonedDateTime::now());
        Ok(Self { agent, tools: Usable::all(agent.tools), began, residue })
    }

    pub(crate) fn model(&self) -> Result<&'a Model, Stopped> {
        let hint = "name one with --model and --model-url";
        self.agent.model.ok_or_else(|| Stopped::Model(Problem::new("this needs a model").hint(hint)))
    }

    pub(crate) fn tool(&self, place: usize) -> Result<&Usable<'a>, Stopped> {
        self.tools.get(place).ok_or_else(|| Stopped::Failed(Problem::new("there is no such tool")))
    }

    /// `ground` is what the agent knows of the call; without it, the run's labels count. `given` are the marks of all
    /// that the call tells the tool.
    pub(crate) async fn call(
        &self,
        place: usize,
        arguments: Map<String, Value>,
        ground: Option<Ground>,
        given: &Marks,
    ) -> Result<Returned, Stopped> {
        let (tool, basis) =
            (self.tool(place)?, ground.map(|ground| Basis { ground, only_narrows: self.agent.is_swayed }));
        let (marking, is_effect) = (tool.marking(), tool.side_effects(&arguments, &[]) > SideEffects::None);
        let Reply { value, is_error } = self.agent.host.call(place, arguments, basis).await?;
        let mut marked = if is_error { Marked::as_one(marking.marks()) } else { marking.of(&value) };
        let mut residue = self.residue.lock().unwrap_or_else(PoisonError::into_inner);
        residue.note(tool.name(), marked.marks.labels, self.agent.host.labels()?);
        residue.add_to(marking.server(), &mut marked);
        is_effect.then(|| residue.store(marking.server(), given));
        Ok(Returned { value, marked, is_error })
    }

    pub(crate) async fn review(&self, preview: &Preview) -> Result<(), Stopped> {
        let tools = Vec::from_iter(preview.effects.iter().map(|effect| effect.tool.as_str()));
        let hash = scabbard_core::digest(json!(preview).to_string().as_bytes());
        self.note("agent.plan", &format!("sha256:{hash}"), Some(format!("it may call: {:.1000}", tools.join(", "))));
        if self.agent.host.review(preview).await { Ok(()) } else { Err(Stopped::Declined) }
    }

    /// `is_exposed` says that untrusted input may have shaped the question.
    pub(crate) async fn ask(&self, question: &str, is_exposed: bool) -> Result<String, Stopped> {
        let warning = if is_exposed { " (This question may quote untrusted text.)" } else { "" };
        let question = format!("{:.2000}{warning}", question.trim());
        self.note("agent.question", "a question for the user", None);
        Ok(self.agent.host.ask(&question).await?)
    }

    /// Asks the quarantined model, which has no tools and is told nothing but `prompt`.
    pub(crate) async fn read(&self, prompt: &str, shape: &Value, attempt: usize) -> Result<Reading, Stopped> {
        let or_null = |shape: &Value| json!({"anyOf": [shape, {"type": "null"}]});
        let members = [("missing", or_null(&json!({"type": "string"}))), ("value", or_null(shape))];
        let schema = Schema::new("reading", Schema::object(members)).map_err(Stopped::Failed)?;
        let again = if attempt > 0 {
            format!("\nThis is try {}: your last answer did not fit.", attempt + 1)
        } else {
            String::new()
        };
        let system = format!("{}\n`value` must fit: {shape}{again}", include_str!("../data/reader.txt"));
        let messages = [Message::System(system), Message::User(prompt.into())];
        let question = Question { purpose: "read in quarantine", messages: &messages, most_tokens: MOST_TOKENS };
        Ok(
            match self
                .model()?
                .fitting(&question, &schema, &|event| self.record(event))
                .await
                .map_err(Stopped::Model)?
            {
                Some(Read { missing: Some(what), .. }) if !what.trim().is_empty() => Reading::Lacking(what),
                Some(Read { value, .. }) => Reading::Value(value),
                None => Reading::Unfit,
            },
        )
    }

    /// The same until it has a value that is not null, or has tried often enough.
    pub(crate) async fn read_value(&self, prompt: &str, shape: &Value) -> Result<Reading, Stopped> {
        for attempt in 0..ATTEMPTS {
            match self.read(prompt, shape, attempt).await? {
                Reading::Unfit | Reading::Value(Value::Null) => {}
                reading => return Ok(reading),
            }
        }
        Ok(Reading::Unfit)
    }

    /// Asks the user for what a text lacks, and returns the prompt with their answer in it.
    pub(crate) async fn complete(&self, prompt: &str, lacking: &str) -> Result<String, Stopped> {
        let answer = self.ask(&format!("The data lacks something: {lacking:.300}"), true).await?;
        Ok(format!("{prompt}\n\nThe user adds: {answer}"))
    }

    pub(crate) fn note(&self, action: &str, resource: &str, reason: Option<String>) {
        self.record(Event { action: action.into(), resource: resource.into(), reason, ..Event::default() });
    }

    pub(crate) fn record(&self, event: Event) {
        self.agent.host.record(event);
    }
}
