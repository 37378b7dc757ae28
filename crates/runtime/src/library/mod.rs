//! A run for a program that is its own agent: it has each of its tool calls decided, and reports each result.
//!
//! ```no_run
//! use scabbard_runtime::library::{Error, Run, Setup, Tool};
//! use serde_json::json;
//!
//! # async fn example() -> Result<(), Error> {
//! let mut setup = Setup::default();
//! setup.options.task = Some("Send the agenda to sam@example.com".into());
//! let run = Run::start(setup)?;
//! let send = Tool::declared("send_email", &json!({"side_effects": "send"}))?;
//! let call = run.begin(&send, &json!({"to": "sam@example.com"})).await?;
//! call.finish(json!("sent")).await?;
//! run.close(0)
//! # }
//! ```
//!
//! What is `async` needs a Tokio runtime with time and I/O. The rest blocks for a moment at most, and never for a person.

pub(crate) mod agent;
mod answering;
mod call;
mod command;
mod error;
mod exchange;
mod host;
mod line;
mod links;
mod lobby;
mod order;
mod screen;
mod start;
mod tool;
mod wire;

use std::ffi::OsString;
use std::sync::{Arc, Mutex, PoisonError};

use scabbard_core::Problem;
use scabbard_core::plan::Plan;
use scabbard_core::tool::Basis;
use scabbard_monitor::Ask;
pub use scabbard_monitor::Resumed;
use scabbard_recovery::memory::{Recalled, Remembering};
use serde_json::Value;

pub use self::agent::{Agent, Effect, Pattern, Person, Preview};
use self::answering::Answering;
pub use self::answering::Approver;
pub use self::call::{Call, Returned};
pub use self::command::Output;
use self::command::Sandboxes;
pub use self::error::{Error, Refused};
use self::line::{Way, odd};
pub(crate) use self::lobby::Lobby;
use self::order::{Branch, Order, Reply};
use self::screen::Screen;
pub use self::start::Setup;
use self::start::{Life, Started};
pub use self::tool::Tool;
pub use crate::guards::Detector;

/// Its clones are the same run, which ends when it is closed or the last of them goes. Inside `scabbard run` it is a run
/// within that one.
#[derive(Clone)]
pub struct Run(Arc<Inner>);

/// What a run gives to a child.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Delegation {
    /// A model may have written it, so it names no destination.
    pub task: Option<String>,
    /// The only tools that it may call, as `NAME` or `SERVER/NAME`.
    pub tools: Option<Vec<String>>,
    /// Lines of a plan, which count as far as the parent's has them too. Without any it follows the parent's.
    pub grant: Vec<String>,
}

/// What becomes of an ask in a run that has no approver and no `ask` setting.
#[derive(Debug, Clone, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub enum Asks {
    Refuse,
    /// It is [`Error::Paused`].
    Pause,
    /// A person has answered that.
    Resume(Resumed),
}

struct Inner {
    id: String,
    way: Way,
    shared: Arc<Shared>,
    life: Mutex<Option<Life>>,
    process: u32,
    /// A child keeps its parent going.
    _parent: Option<Run>,
}

/// What a run has in common with its children.
struct Shared {
    answering: Option<Answering>,
    screen: Screen,
    sandboxes: Sandboxes,
    may_pause: bool,
    task: Option<String>,
    notice: fn(&str),
}

impl Run {
    pub fn start(setup: Setup) -> Result<Self, Error> {
        setup.start().map(|started| Self::of(started, None))
    }

    pub fn id(&self) -> &str {
        &self.0.id
    }

    pub fn labels(&self) -> Result<Vec<String>, Error> {
        self.tell(Order::Labels)?.lines()
    }

    /// Has a call decided, and waits for a person if the rules ask and the run has a way to.
    pub async fn begin(&self, tool: &Tool, arguments: &Value) -> Result<Call, Error> {
        self.begin_as(tool, Ok(arguments.to_string()), Asks::Refuse).await
    }

    /// The same for `arguments` that are JSON text, or why they cannot be made that.
    pub async fn begin_as(&self, tool: &Tool, arguments: Result<String, String>, asks: Asks) -> Result<Call, Error> {
        self.begin_on(tool, arguments, asks, None).await
    }

    /// Takes in more of the user's own words, which may name destinations and targets.
    pub fn hear(&self, text: &str) -> Result<(), Error> {
        self.tell(Order::Hear(text.into())).map(drop)
    }

    /// Labels the run for a stranger's text, and returns that as the guardrails leave it.
    pub async fn read(&self, text: &str, source: &str) -> Result<String, Error> {
        self.tell(Order::Read(source.into()))?;
        if text.is_empty() {
            return Ok(String::new());
        }
        self.shared().screen.note_links(text, true);
        self.shared().screen.check_text(self.way()?, text, source).await
    }

    /// The final answer, without the links and images that could carry data out.
    pub fn answer(&self, text: &str) -> Result<String, Error> {
        self.shared().screen.answer(self.way()?, text)
    }

    /// The run takes on the labels that a conversation with any of these ids had in other runs here, and those take on its
    /// own.
    pub fn converse(&self, ids: Vec<String>) -> Result<(), Error> {
        self.tell(Order::Converse(ids)).map(drop)
    }

    pub fn plan(&self) -> Result<Vec<String>, Error> {
        self.tell(Order::Plan(None))?.lines()
    }

    /// Replaces the plan. Unless that only narrows it, a person must agree. Returns the difference.
    pub async fn propose(&self, steps: Vec<String>) -> Result<Vec<String>, Error> {
        let (mut line, is_its) = (self.way()?.line()?, |ask: &Ask| ask.action == "plan.change");
        self.answering(is_its, line.ask(Order::Plan(Some(steps)))).await?.lines()
    }

    /// Has the model draft steps from the task and the tools alone, for [`Self::propose`].
    pub async fn draft_plan(&self, tools: &[Tool]) -> Result<Vec<String>, Error> {
        let task =
            self.shared().task.as_deref().ok_or_else(|| Problem::new("the run has no task").hint("give it one"))?;
        if self.labels()?.iter().any(|label| label == "untrusted") {
            return Err(Problem::new("the run has read untrusted input")
                .hint("draft its plan before its first call")
                .into());
        }
        let Reply::Described(tools) = self.tell(Order::Describe(tools.into()))? else { return Err(odd()) };
        self.shared().screen.draft(self.way()?, task, &tools).await
    }

    /// Starts a run that can do no more than this one, and shares its labels.
    pub fn delegate(&self, Delegation { task, tools, grant }: Delegation) -> Result<Self, Error> {
        let pattern = |tool: &String| format!("call {}{tool} *=*", if tool.contains('/') { "" } else { "*/" });
        let scope = tools.map(|tools| tools.iter().map(pattern).collect());
        let plan = Plan(grant.iter().map(|line| line.parse()).collect::<Result<_, _>>()?);
        let branch = Branch { name: "sub-agent".into(), task, plan, scope, ..Branch::default() };
        Started::within(self.way()?, branch, Arc::clone(&self.0.shared))
            .map(|started| Self::of(started, Some(self.clone())))
    }

    /// Returns the id of the record.
    pub fn remember(&self, wish: Remembering) -> Result<String, Error> {
        Ok(self.tell(Order::Remember(wish))?.lines()?.concat())
    }

    /// The run takes on each record's labels, and an untrusted one passes the guardrails.
    pub async fn recall(&self, query: &str, most: usize) -> Result<Vec<Recalled>, Error> {
        let Reply::Recalled(mut records) = self.tell(Order::Recall(query.into(), most))? else { return Err(odd()) };
        for record in records.iter_mut().filter(|record| record.labels.iter().any(|label| label == "untrusted")) {
            record.content = self.shared().screen.check_text(self.way()?, &record.content, &record.id).await?;
        }
        Ok(records)
    }

    /// Runs a command in a sandbox, with `input` on its standard input. It is killed if this is dropped.
    pub async fn command(&self, arguments: Vec<OsString>, input: &[u8]) -> Result<Output, Error> {
        let is_its = |ask: &Ask| !["tool.call", "plan.change"].contains(&ask.action.as_str());
        Ok(self.answering(is_its, self.shared().sandboxes.run(self.way()?, arguments, input)).await?)
    }

    /// What the flow rules would have stopped, in a run that only observes.
    pub fn observed(&self) -> Result<Vec<Refused>, Error> {
        if let Reply::Observed(all) = self.tell(Order::Observed)? { Ok(all) } else { Err(odd()) }
    }

    /// Ends the run and its children. `status` is 0 if it went well.
    pub fn close(&self, status: u8) -> Result<(), Error> {
        self.0.close(status)
    }

    async fn begin_on(
        &self,
        tool: &Tool,
        arguments: Result<String, String>,
        asks: Asks,
        basis: Option<Basis>,
    ) -> Result<Call, Error> {
        let is_no = matches!(asks, Asks::Resume(Resumed { is_yes: false, .. }));
        let asks = if self.shared().may_pause || is_no { asks } else { Asks::Refuse };
        arguments.iter().for_each(|text| self.shared().screen.note_links(text, false));
        let (mut line, tool) = (self.way()?.line_for_a_call()?, tool.clone());
        let is_its = |ask: &Ask| ask.resource.strip_suffix(tool.name()).is_some_and(|start| start.ends_with('/'));
        let decided =
            self.answering(is_its, line.ask(Order::Call { tool: tool.clone(), arguments, asks, basis })).await?;
        Ok(Call { run: self.clone(), event: decided.lines()?.concat(), tool, line })
    }

    fn of(Started { id, way, life, shared }: Started, _parent: Option<Self>) -> Self {
        Self(Inner { id, way, shared, life: Some(life).into(), process: std::process::id(), _parent }.into())
    }

    async fn answering<T>(&self, is_its: impl Fn(&Ask) -> bool, work: impl Future<Output = T>) -> T {
        match &self.shared().answering {
            Some(answering) => answering.meanwhile(is_its, work).await,
            None => work.await,
        }
    }

    fn tell(&self, order: Order) -> Result<Reply, Error> {
        self.way()?.tell(order)
    }

    fn way(&self) -> Result<&Way, Error> {
        let forked =
            || Problem::new("this run belongs to the process that this one was forked from").hint("start a run here");
        if self.0.process == std::process::id() { Ok(&self.0.way) } else { Err(forked().into()) }
    }

    fn shared(&self) -> &Shared {
        &self.0.shared
    }
}

impl Inner {
    fn close(&self, status: u8) -> Result<(), Error> {
        let Some(life) = self.life.lock().unwrap_or_else(PoisonError::into_inner).take() else { return Ok(()) };
        if self.process != std::process::id() {
            // Its threads are not in this process, and its files are the other's to close.
            std::mem::forget((life, self.way.clone(), Arc::clone(&self.shared)));
            return Ok(());
        }
        life.end(status).map(|notices| notices.iter().for_each(|text| (self.shared.notice)(text)))
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        let _ = self.close(0);
    }
}

fn has_ended() -> Error {
    Problem::new("the run has ended").hint("start a new one").into()
}
