//! Agents in the patterns of `docs/patterns.md`, over a program's own tools or over MCP servers.

mod command;
mod steward;

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use scabbard_agent::Reply;
pub use scabbard_agent::{Effect, Pattern, Preview};
use scabbard_core::tool::Basis;
use serde_json::{Map, Value};

pub use self::command::{Errand, Terminal, agent};
use self::steward::{Steward, Tools, Work};
use super::line::odd;
use super::order::{Order, Reply as Answer};
use super::{Asks, Error, Run, Tool};

/// An agent over a program's own tools, whose calls its run decides.
///
/// ```no_run
/// use scabbard_runtime::library::{Agent, Error, Pattern, Run, Setup, Tool};
/// use serde_json::json;
///
/// # async fn example() -> Result<(), Error> {
/// let mut setup = Setup::default();
/// (setup.options.model, setup.options.model_url) = (Some("qwen3".into()), Some("localhost:11434/v1".into()));
/// let run = Run::start(setup)?;
/// let inbox = Tool::declared("read_inbox", &json!({"side_effects": "none"}))?;
/// let agent = Agent::new(&run).tool(inbox, "The unread emails", json!({"type": "array"}), async |_| Ok(json!([])));
/// let answer = agent.run(Pattern::Camel, "How many emails are unread?").await?;
/// # Ok(())
/// # }
/// ```
pub struct Agent {
    run: Run,
    tools: Vec<Own>,
    person: Arc<dyn Person>,
}

/// The user, for whom an agent works. Whatever they are shown may come from a model.
pub trait Person: Send + Sync {
    /// Is shown all that the agent may do, before it does any of that, and says whether it may go ahead.
    fn review<'a>(&'a self, _preview: &'a Preview) -> BoxFuture<'a, bool> {
        Box::pin(async { true })
    }

    /// The answer counts as the user's own words. Without one, the task ends with [`Error::Question`].
    fn answer<'a>(&'a self, _question: &'a str) -> BoxFuture<'a, Option<String>> {
        Box::pin(async { None })
    }
}

struct Absent;

type Function = dyn Fn(Value) -> BoxFuture<'static, Result<Value, String>> + Send + Sync;

struct Own {
    tool: Tool,
    description: String,
    returns: Value,
    function: Box<Function>,
}

impl Agent {
    /// Its model is the run's.
    pub fn new(run: &Run) -> Self {
        Self { run: run.clone(), tools: Vec::new(), person: Arc::new(Absent) }
    }

    /// `returns` is the JSON Schema of the result, or null. Most planners never see a result, and know it only by that.
    /// `function` is called with the arguments once they are allowed, and gives the result or the text of an error.
    #[must_use]
    pub fn tool<F>(
        mut self,
        tool: Tool,
        description: &str,
        returns: Value,
        function: impl Fn(Value) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Value, String>> + Send + 'static,
    {
        let function = Box::new(move |arguments| function(arguments).boxed());
        self.tools.push(Own { tool, description: description.into(), returns, function });
        self
    }

    #[must_use]
    pub fn for_person(self, person: Arc<dyn Person>) -> Self {
        Self { person, ..self }
    }

    /// Returns the answer, without the links and images that could carry data out.
    pub async fn run(&self, pattern: Pattern, task: &str) -> Result<String, Error> {
        self.work(Work::Task(pattern, task)).await
    }

    /// Runs a written program with no planner, and returns what it prints.
    pub async fn run_program(&self, source: &str) -> Result<String, Error> {
        self.work(Work::Program { file: "the program", source }).await
    }

    async fn work(&self, work: Work<'_>) -> Result<String, Error> {
        let (way, screen) = (self.run.way()?, &self.run.shared().screen);
        let named = self.tools.iter().map(|own| own.tool.clone()).collect();
        let Answer::Offered(mut offered) = way.tell(Order::Offer(named))? else { return Err(odd()) };
        for (tool, own) in offered.iter_mut().zip(&self.tools) {
            (tool.description, tool.input, tool.output) =
                (own.description.clone(), own.tool.schema(), own.returns.clone());
        }
        Steward::new(way, screen, self, &*self.person, None).carry_out(work, &offered).await
    }
}

impl Tools for Agent {
    fn call(
        &self,
        tool: usize,
        arguments: Map<String, Value>,
        basis: Option<Basis>,
    ) -> BoxFuture<'_, Result<Reply, Error>> {
        Box::pin(async move {
            let (own, arguments) = (self.tools.get(tool).ok_or_else(odd)?, Value::from(arguments));
            let call = self.run.begin_on(&own.tool, Ok(arguments.to_string()), Asks::Refuse, basis).await?;
            match (own.function)(arguments).await {
                Ok(result) => Ok(Reply { value: call.finish(result).await?, is_error: false }),
                Err(text) => Ok(Reply { value: call.fail(&text).await?.into(), is_error: true }),
            }
        })
    }
}

impl Person for Absent {}
