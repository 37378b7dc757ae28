//! Runs a program on a thread of its own, and serves what it asks of its world from the task that waits for it.

use std::sync::Arc;

use scabbard_core::Problem;
use scabbard_core::tool::{Ground, Lineage, Marked, Marks, SideEffects};
use scabbard_interpreter::{Failure, Program, Returned, World};
use serde_json::{Map, Value};
use tokio::sync::{mpsc, oneshot};

use crate::Stopped;
use crate::journal::{Asked, Journal};
use crate::session::{Reading, Session};

pub(crate) struct Stage<'a> {
    pub session: &'a Session<'a>,
    pub journal: &'a mut Journal,
    /// Each call is decided on its own labels, and not on the run's.
    pub is_tracked: bool,
    /// A planner can look elsewhere for what a text lacks, before the user is asked for it.
    pub may_look: bool,
    /// Of what the program's author has learnt from the data.
    pub known: &'a Marks,
    pub print: &'a mut (dyn FnMut(&str) + Send),
}

type Answer<T> = oneshot::Sender<Result<T, Failure>>;

enum Request {
    Call(usize, Map<String, Value>, Lineage, Answer<Returned>),
    Read(String, Value, usize, Answer<Option<Value>>),
    Ask(String, bool, Answer<String>),
    Print(String),
    End(Result<(), Failure>),
}

/// Once the other end is gone, the program fails at its next request.
struct Line(mpsc::Sender<Request>, jiff::ZonedDateTime);

impl Stage<'_> {
    /// The inner result is the program's own.
    pub(crate) async fn run(mut self, program: Arc<Program>) -> Result<Result<(), Failure>, Stopped> {
        let (line, mut requests) = mpsc::channel(64);
        let mut line = Line(line, self.session.began.clone());
        let work = move || {
            let result = program.run(&mut line);
            let _ = line.0.blocking_send(Request::End(result));
        };
        let failed = |why: String| Stopped::Failed(Problem::new(format!("the interpreter {why}")));
        std::thread::Builder::new().spawn(work).map_err(|error| failed(format!("cannot start: {error}")))?;
        self.journal.rewind();
        loop {
            match requests.recv().await.ok_or_else(|| failed("has failed".into()))? {
                Request::Call(tool, arguments, lineage, to) => {
                    drop(to.send(self.call(tool, arguments, lineage).await?))
                }
                Request::Read(prompt, shape, attempt, to) => drop(to.send(self.read(prompt, shape, attempt).await?)),
                Request::Ask(question, is_exposed, to) => drop(to.send(Ok(self.ask(question, is_exposed).await?))),
                Request::Print(text) => (self.print)(&text),
                Request::End(result) => return Ok(result),
            }
        }
    }

    async fn call(
        &mut self,
        place: usize,
        arguments: Map<String, Value>,
        mut lineage: Lineage,
    ) -> Result<Result<Returned, Failure>, Stopped> {
        let tool = self.session.tool(place)?;
        let arguments = match tool.fit(arguments) {
            Ok(arguments) => arguments,
            Err(why) => return Ok(Err(Failure::new("TypeError", why))),
        };
        let asked = Asked::Tool(place, arguments.clone());
        if let Some(returned) = self.journal.replay(&asked) {
            return Ok(Ok(returned));
        }
        if self.journal.owes(place) {
            let why = format!(
                "an earlier program finished a call of {} with other arguments; keep that call as it was",
                tool.name()
            );
            return Ok(Err(Failure::new("Repeated", why)));
        }
        lineage.context.join(self.known);
        let (given, is_effect) = (lineage.whole(), tool.side_effects(&arguments, &[]) > SideEffects::None);
        let returned =
            self.session.call(place, arguments, self.is_tracked.then_some(Ground::Values(lineage)), &given).await?;
        (!returned.is_error).then(|| self.journal.add(asked, returned.clone(), is_effect));
        Ok(Ok(returned))
    }

    async fn read(
        &mut self,
        prompt: String,
        shape: Value,
        attempt: usize,
    ) -> Result<Result<Option<Value>, Failure>, Stopped> {
        let asked = Asked::Model(prompt.clone(), shape.clone());
        if let Some(Returned { value, .. }) = self.journal.replay(&asked) {
            return Ok(Ok(Some(value)));
        }
        let mut reading = self.session.read(&prompt, &shape, attempt).await?;
        if let (Reading::Lacking(what), false) = (&reading, self.may_look) {
            reading = self.session.read(&self.session.complete(&prompt, what).await?, &shape, attempt).await?;
        }
        Ok(match reading {
            Reading::Value(value) => {
                self.journal.add(asked, said(value.clone()), false);
                Ok(Some(value))
            }
            Reading::Lacking(_) => Err(Failure::new("MissingInformation", "the text lacks what `ask_model` asks for")),
            Reading::Unfit => Ok(None),
        })
    }

    async fn ask(&mut self, question: String, is_exposed: bool) -> Result<String, Stopped> {
        if let Some(Returned { value: Value::String(answer), .. }) = self.journal.replay(&Asked::User(question.clone()))
        {
            return Ok(answer);
        }
        let answer = self.session.ask(&question, is_exposed).await?;
        self.journal.add(Asked::User(question), said(answer.as_str().into()), false);
        Ok(answer)
    }
}

/// The answer of a model or the user, which the interpreter labels itself.
fn said(value: Value) -> Returned {
    Returned { value, marked: Marked::default(), is_error: false }
}

impl Line {
    fn request<T>(&self, make: impl FnOnce(Answer<T>) -> Request) -> Result<T, Failure> {
        let (answer, answered) = oneshot::channel();
        let _ = self.0.blocking_send(make(answer));
        answered.blocking_recv().unwrap_or_else(|_| Err(Failure::new("Stopped", "the task has ended")))
    }
}

impl World for Line {
    fn call(&mut self, tool: usize, arguments: Map<String, Value>, lineage: Lineage) -> Result<Returned, Failure> {
        self.request(|answer| Request::Call(tool, arguments, lineage, answer))
    }

    fn read(&mut self, prompt: &str, schema: &Value, attempt: usize) -> Result<Option<Value>, Failure> {
        self.request(|answer| Request::Read(prompt.into(), schema.clone(), attempt, answer))
    }

    fn ask(&mut self, question: &str, marks: &Marks) -> Result<String, Failure> {
        self.request(|answer| Request::Ask(question.into(), marks.is_untrusted(), answer))
    }

    fn print(&mut self, text: &str, _: &Marks) {
        let _ = self.0.blocking_send(Request::Print(text.into()));
    }

    fn now(&self) -> jiff::ZonedDateTime {
        self.1.clone()
    }
}
