//! `scabbard agent`: an agent over MCP servers, in a run of its own.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::future::BoxFuture;
use scabbard_agent::{LARGEST_PROGRAM, Pattern, Reply};
use scabbard_core::Problem;
use scabbard_core::tool::Basis;
use scabbard_mcp::{Direct, Offered, Unmade};
use serde_json::{Map, Value};

use super::Person;
use super::steward::{Steward, Tools, Work};
use crate::config::{Asking, Options, Settings};
use crate::course::{Alone, Parts};
use crate::library::answering::Answering;
use crate::library::host::Host;
use crate::library::line::{Way, odd};
use crate::library::screen::Screen;
use crate::library::{Approver, Error};
use crate::nest;
use crate::place::Place;
use crate::summary::Summary;
use crate::tools::{Serving, settings_for};
use crate::user::User;

/// What `scabbard agent` takes besides a run's options, which have the task.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Errand {
    pub pattern: Pattern,
    /// It is run in place of a task.
    pub program: Option<PathBuf>,
    pub serving: Serving,
    /// Only these tools.
    pub tools: Vec<String>,
}

/// The command's ways to its user.
pub struct Terminal {
    pub person: Arc<dyn Person>,
    /// Only if somebody is there.
    pub approver: Option<Arc<dyn Approver>>,
    pub print: fn(&str),
    pub notice: fn(&str),
}

struct Served<'a> {
    direct: Direct,
    tools: Vec<Offered>,
    screen: &'a Screen,
    answering: Option<Answering>,
}

/// Returns how the run went, and the answer unless the run was stopped first.
pub fn agent(
    options: &Options,
    errand: &Errand,
    terminal: Terminal,
) -> Result<(Summary, Option<Result<String, Error>>), Problem> {
    if nest::is_inside() {
        let problem = Problem::new("`scabbard agent` cannot run inside a sandbox, whose word on labels does not count");
        return Err(problem.hint("start it outside; it puts its servers in sandboxes itself"));
    }
    let user = User::current()?;
    let (place, state) = (Place::current_or_empty(&user)?, user.state()?);
    let (mut settings, choice) = match Settings::load(options, &user, &place, &state)? {
        // A program may need no tool.
        bare if bare.servers.is_empty() && errand.serving.command.is_empty() && errand.program.is_some() => {
            (bare, None)
        }
        _ => settings_for(options, &errand.serving, (&user, &place, &state), terminal.notice)
            .map(|(it, choice)| (it, Some(choice)))?,
    };
    let (file, source) = errand
        .program
        .as_deref()
        .map(|path| read(path).map(|text| (path.display().to_string(), text)))
        .transpose()?
        .unzip();
    settings.fixed.extend(errand.program.iter().map(|path| user.resolve(path, &place.folder)));
    let (screen, task) = (Screen::new(&settings, &user, &place, None)?, settings.flow.task.clone().unwrap_or_default());
    let work = match file.as_deref().zip(source.as_deref()) {
        Some((file, source)) => Work::Program { file, source },
        None if task.trim().is_empty() => {
            return Err(Problem::new("there is no task").hint("give one, or --program FILE"));
        }
        None if screen.model().is_none() => {
            return Err(Problem::new("a task needs a model").hint("name one with --model and --model-url"));
        }
        None => Work::Task(errand.pattern, &task),
    };
    let approver = terminal.approver.filter(|_| settings.flow.ask.is_none_or(|asking| asking == Asking::Prompt));
    let asking = if approver.is_some() { Asking::Prompt } else { settings.flow.asking_elsewhere(false) };
    let line = format!(
        "scabbard agent {}",
        file.as_ref().map_or_else(|| format!("--pattern {}", errand.pattern), |file| format!("--program {file}"))
    );
    let (alone, mut outcome) =
        (Alone { settings: &settings, user: &user, place: &place, state: &state, line, asking, agent: None }, None);
    let summary = alone.run_to_its_end(terminal.notice, async |Parts { toolbox, monitor, .. }| {
        let gateway =
            choice.as_ref().map_or_else(|| toolbox.gateway_of(Vec::new()), |choice| toolbox.gateway(choice))?;
        let (direct, way) = (Direct::new(&gateway, monitor)?, Way::Own(Host::own(monitor, toolbox, &[])?));
        let tools = if choice.is_some() { only(direct.tools().await?, &errand.tools)? } else { Vec::new() };
        let offered = Vec::from_iter(tools.iter().map(described));
        let served =
            Served { direct, tools, screen: &screen, answering: approver.map(|it| Answering::new(it, monitor)) };
        let result = Steward::new(&way, &screen, &served, &*terminal.person, Some(terminal.print))
            .carry_out(work, &offered)
            .await;
        Ok(u8::from(outcome.insert(result).is_err()))
    })?;
    Ok((summary, outcome))
}

impl Tools for Served<'_> {
    fn call(
        &self,
        tool: usize,
        arguments: Map<String, Value>,
        basis: Option<Basis>,
    ) -> BoxFuture<'_, Result<Reply, Error>> {
        Box::pin(async move {
            self.screen.note_links(&Value::from(arguments.clone()).to_string(), false);
            let call = self.direct.call(&self.tools.get(tool).ok_or_else(odd)?.name, arguments, basis);
            let result = match &self.answering {
                Some(answering) => answering.meanwhile(|_| true, call).await,
                None => call.await,
            };
            let reply = reply_of(result.map_err(|unmade| match unmade {
                Unmade::Refused(refusal) => Error::from(refusal),
                Unmade::Failed(problem) => Error::Unfinished(problem),
            })?);
            // The gateway's own error comes after the call was made, so no planner may try that again.
            if let Some(text) =
                reply.value.as_str().and_then(|text| text.strip_prefix("scabbard: ")).filter(|_| reply.is_error)
            {
                return Err(Error::Unfinished(Problem::new(format!("{text:.500}"))));
            }
            (!reply.is_error).then(|| self.screen.note_links(&reply.value.to_string(), true));
            Ok(reply)
        })
    }
}

/// The structured content, or else the text, which may be JSON. Images and the like are left out.
fn reply_of(mut result: Value) -> Reply {
    let is_error = result.get("isError") == Some(&Value::Bool(true));
    if let Some(value) = result.get_mut("structuredContent").filter(|value| !is_error && !value.is_null()) {
        return Reply { value: value.take(), is_error };
    }
    let blocks = result.get("content").and_then(Value::as_array).into_iter().flatten();
    let texts = Vec::from_iter(blocks.filter_map(|block| block.get("resource").unwrap_or(block).get("text")?.as_str()));
    let structure =
        |text: &&str| scabbard_core::json::parse(text).filter(|it| !is_error && (it.is_object() || it.is_array()));
    // Some servers give each item of a list as a block of its own.
    let value = match texts.iter().map(structure).collect::<Option<Vec<_>>>() {
        Some(mut all) if all.len() == 1 => all.remove(0),
        Some(all) if !all.is_empty() => all.into(),
        _ => texts.join("\n").into(),
    };
    Reply { value, is_error }
}

fn described(Offered { name, definition, contract }: &Offered) -> scabbard_agent::Tool {
    let (mut tool, part) =
        (scabbard_agent::Tool::new(name, contract), |key| definition.get(key).cloned().unwrap_or_default());
    tool.description = part("description").as_str().unwrap_or_default().into();
    (tool.input, tool.output) = (part("inputSchema"), part("outputSchema"));
    tool
}

fn only(mut tools: Vec<Offered>, names: &[String]) -> Result<Vec<Offered>, Problem> {
    let is_named = |tool: &Offered, name: &String| tool.name == *name || tool.contract.name() == *name;
    if let Some(name) = names.iter().find(|name| !tools.iter().any(|tool| is_named(tool, name))) {
        let known = Vec::from_iter(tools.iter().map(|tool| tool.name.as_str())).join(", ");
        return Err(Problem::new(format!("there is no tool `{name}`"))
            .within("--tool")
            .hint(format!("there are: {known:.1000}")));
    }
    tools.retain(|tool| names.is_empty() || names.iter().any(|name| is_named(tool, name)));
    Ok(tools)
}

fn read(path: &Path) -> Result<String, Problem> {
    let (mut bytes, most) = (Vec::new(), LARGEST_PROGRAM << 10);
    let file = std::fs::File::open(path).and_then(|file| file.take(most as u64 + 1).read_to_end(&mut bytes));
    if file.map_err(|error| Problem::io("read", path, error))? > most {
        return Err(Problem::io("read", path, format_args!("it is larger than the limit of {LARGEST_PROGRAM} KiB"))
            .hint("split it up"));
    }
    String::from_utf8(bytes).map_err(|_| Problem::io("read", path, "it is not UTF-8").hint("save it as UTF-8"))
}
