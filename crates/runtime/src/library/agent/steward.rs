//! Stands between an agent and its run, whatever its tools are.

use std::sync::{Mutex, MutexGuard, PoisonError};

use futures_util::future::BoxFuture;
use scabbard_agent::{Ended, Host, Pattern, Preview, Reply, Stopped};
use scabbard_core::Problem;
use scabbard_core::event::Event;
use scabbard_core::label::Labels;
use scabbard_core::tool::Basis;
use serde_json::{Map, Value};

use super::Person;
use crate::library::Error;
use crate::library::line::Way;
use crate::library::order::{Order, Reply as Answer};
use crate::library::screen::Screen;

/// Has each call decided, and then makes it.
pub(super) trait Tools: Sync {
    fn call(
        &self,
        tool: usize,
        arguments: Map<String, Value>,
        basis: Option<Basis>,
    ) -> BoxFuture<'_, Result<Reply, Error>>;
}

#[derive(Clone, Copy)]
pub(super) enum Work<'a> {
    Task(Pattern, &'a str),
    Program { file: &'a str, source: &'a str },
}

pub(super) struct Steward<'a> {
    way: &'a Way,
    screen: &'a Screen,
    tools: &'a dyn Tools,
    person: &'a dyn Person,
    /// Without it, what a program prints is kept.
    print: Option<fn(&str)>,
    kept: Mutex<Kept>,
}

#[derive(Default)]
struct Kept {
    printed: String,
    /// The first thing that went wrong here.
    error: Option<Error>,
}

impl<'a> Steward<'a> {
    pub(super) fn new(
        way: &'a Way,
        screen: &'a Screen,
        tools: &'a dyn Tools,
        person: &'a dyn Person,
        print: Option<fn(&str)>,
    ) -> Self {
        Self { way, screen, tools, person, print, kept: Mutex::default() }
    }

    pub(super) async fn carry_out(&self, work: Work<'_>, tools: &[scabbard_agent::Tool]) -> Result<String, Error> {
        let (Work::Task(_, words) | Work::Program { source: words, .. }) = work;
        let is_swayed = !matches!(self.way.tell(Order::Instruct(words.into()))?, Answer::Is(true));
        let agent = scabbard_agent::Agent { host: self, tools, model: self.screen.model(), is_swayed };
        let result = match work {
            Work::Task(pattern, task) => agent.run(pattern, task).await.map(Some),
            Work::Program { file, source } => agent.run_program(file, source).await.map(|()| None),
        };
        let Kept { printed, error } = std::mem::take(&mut *self.kept());
        error.map_or(Ok(()), Err)?;
        match result {
            Ok(Some(answer)) => self.screen.answer(self.way, &answer),
            Ok(None) => Ok(printed),
            Err(Stopped::Declined) => Err(Error::Declined),
            Err(Stopped::Model(problem)) => Err(Error::Model(problem)),
            Err(Stopped::Invalid(problem)) => Err(Error::BadProgram(problem)),
            Err(Stopped::Failed(problem)) => Err(Error::Unfinished(problem)),
            Err(Stopped::ByHost) => Err(Problem::new("the task was stopped").into()),
        }
    }

    fn end(&self, error: Error) -> Ended {
        self.kept().error.get_or_insert(error);
        Ended
    }

    fn kept(&self) -> MutexGuard<'_, Kept> {
        self.kept.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Host for Steward<'_> {
    fn call(
        &self,
        tool: usize,
        arguments: Map<String, Value>,
        basis: Option<Basis>,
    ) -> BoxFuture<'_, Result<Reply, Ended>> {
        Box::pin(async move {
            if self.kept().error.is_some() {
                return Err(Ended);
            }
            self.tools.call(tool, arguments, basis).await.map_err(|error| self.end(error))
        })
    }

    fn labels(&self) -> Result<Labels, Ended> {
        let names = self.way.tell(Order::Labels).and_then(Answer::lines);
        names.map(|names| Labels::named(&names)).map_err(|error| self.end(error))
    }

    fn review<'a>(&'a self, preview: &'a Preview) -> BoxFuture<'a, bool> {
        self.person.review(preview)
    }

    fn ask<'a>(&'a self, question: &'a str) -> BoxFuture<'a, Result<String, Ended>> {
        Box::pin(async move {
            let question = self.screen.answer(self.way, question).map_err(|error| self.end(error))?;
            let Some(answer) = self.person.answer(&question).await.filter(|answer| !answer.trim().is_empty()) else {
                return Err(self.end(Error::Question(question)));
            };
            self.way.tell(Order::Hear(answer.clone())).map_err(|error| self.end(error))?;
            Ok(answer)
        })
    }

    fn print(&self, text: &str) {
        self.print.map_or_else(|| self.kept().printed.push_str(text), |print| print(text));
    }

    fn record(&self, event: Event) {
        let _ = self.way.tell(Order::Record(event.into())).map_err(|error| self.end(error));
    }
}
