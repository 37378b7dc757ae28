//! Scabbard's own model, as a simulated user, a judge, an auditor or a reader of source code.

use scabbard_core::Problem;
use scabbard_model::{Message, Model, Question, Schema};
use scabbard_runtime::Trial;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub(crate) struct Adviser {
    model: Model,
    tasks: tokio::runtime::Runtime,
}

impl Adviser {
    /// `needed_by` says what wants one, should the settings name none.
    pub(crate) fn new(trial: &Trial, needed_by: &str) -> Result<Self, Problem> {
        let missing =
            || Problem::new(format!("{needed_by} needs a model")).hint("name one with --model and --model-url");
        let tasks = tokio::runtime::Builder::new_current_thread().enable_all().build();
        Ok(Self {
            model: trial.model()?.ok_or_else(missing)?,
            tasks: tasks.map_err(|error| Problem::new(error.to_string()))?,
        })
    }

    /// `data` goes as JSON in a message of its own, so that no text in it can pass for the brief.
    pub(crate) fn ask<T: DeserializeOwned>(
        &self,
        name: &'static str,
        brief: &str,
        data: &Value,
        shape: Value,
    ) -> Result<T, Problem> {
        let (messages, schema) =
            ([Message::System(brief.into()), Message::User(data.to_string())], Schema::new(name, shape)?);
        let question = Question { purpose: name, messages: &messages, most_tokens: 4096 };
        self.tasks.block_on(self.model.structured(&question, &schema, Ok, &|_| {}))
    }
}
