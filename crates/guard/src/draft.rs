//! Drafts a plan from a task. The model only chooses: each step is built here, from tools, hosts and values that the
//! user named.

use scabbard_core::Problem;
use scabbard_core::host::HostPattern;
use scabbard_core::pattern::Pattern;
use scabbard_core::plan::{Plan, Step};
use scabbard_core::tool::SideEffects;
use scabbard_model::{Message, Model, Question, Record, Schema};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

const PROMPT: &str = include_str!("../data/draft.txt");
const METHODS: [&str; 4] = ["POST", "PUT", "PATCH", "DELETE"];
/// More than a person would read before they confirm.
const MOST_STEPS: usize = 20;
const MOST_TIMES: u64 = 20;
const LONGEST_DESCRIPTION: usize = 300;

pub struct Drafting<'a> {
    pub task: &'a str,
    pub tools: &'a [Tool],
    /// The hosts that the user listed.
    pub hosts: &'a [HostPattern],
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Tool {
    /// `SERVER/TOOL`.
    pub name: String,
    pub description: Option<String>,
    pub side_effects: Option<SideEffects>,
    #[serde(default)]
    pub parameters: Vec<String>,
}

#[derive(Deserialize)]
struct Draft {
    #[serde(default)]
    calls: Vec<Call>,
    #[serde(default)]
    requests: Vec<Request>,
}

#[derive(Deserialize)]
struct Call {
    tool: String,
    arguments: Vec<Argument>,
    count: u64,
}

#[derive(Deserialize)]
struct Argument {
    name: String,
    value: String,
}

#[derive(Deserialize)]
struct Request {
    method: String,
    host: String,
    path: String,
    count: u64,
}

impl Drafting<'_> {
    /// One step that is not justified fails the whole draft.
    pub async fn draft(&self, model: &Model, record: Record<'_>) -> Result<Plan, Problem> {
        let hosts = self.hosts();
        if self.tools.is_empty() && hosts.is_empty() {
            return Ok(Plan::default());
        }
        let brief = |tool: &Tool| {
            let start = tool.description.as_ref().map(|all| String::from_iter(all.chars().take(LONGEST_DESCRIPTION)));
            Tool { description: start.as_deref().and_then(crate::clean), ..tool.clone() }
        };
        let given = json!({"task": self.task, "tools": Vec::from_iter(self.tools.iter().map(brief)), "hosts": hosts});
        let messages = [Message::System(PROMPT.into()), Message::User(given.to_string())];
        let question = Question { purpose: "draft", messages: &messages, most_tokens: 4096 };
        model.structured(&question, &self.schema(&hosts)?, |draft| self.build(draft), record).await
    }

    /// Of `*.example.com`, only the hosts that the task names.
    fn hosts(&self) -> Vec<String> {
        let named = scabbard_core::tool::links(self.task)
            .filter_map(|link| link.rsplit("://").next()?.split(['/', '?', '#']).next()?.parse::<HostPattern>().ok());
        let named = named.filter(|host| self.hosts.iter().any(|listed| listed.includes(host)));
        let all = self.hosts.iter().cloned().chain(named).filter(|host| host.host().is_some());
        all.map(|host| host.to_string()).collect::<std::collections::BTreeSet<_>>().into_iter().collect()
    }

    fn schema(&self, hosts: &[String]) -> Result<Schema, Problem> {
        let (text, count) = (|| json!({"type": "string"}), || ("count", json!({"type": "integer"})));
        let one_of = |names: Value| json!({"type": "string", "enum": names});
        let list = |item: Value| json!({"type": "array", "items": item});
        let tool = one_of(self.tools.iter().map(|tool| tool.name.as_str()).collect());
        let arguments = list(Schema::object([("name", text()), ("value", text())]));
        let call = Schema::object([("tool", tool), ("arguments", arguments), count()]);
        let (method, host) = (one_of(json!(METHODS)), one_of(json!(hosts)));
        let request = Schema::object([("method", method), ("host", host), ("path", text()), count()]);
        let calls = (!self.tools.is_empty()).then(|| ("calls", list(call)));
        let requests = (!hosts.is_empty()).then(|| ("requests", list(request)));
        Schema::new("draft", Schema::object(calls.into_iter().chain(requests)))
    }

    fn build(&self, draft: Draft) -> Result<Plan, &'static str> {
        let calls = draft.calls.iter().map(|call| (self.call(call), call.count));
        let requests = draft.requests.iter().map(|request| (self.request(request).map(Some), request.count));
        let mut steps = Vec::new();
        for (effect, count) in calls.chain(requests) {
            let Some(effect) = effect? else { continue };
            if !(1..=MOST_TIMES).contains(&count) {
                return Err("drafted a step with a count that is not from 1 to 20");
            }
            let step = Step { count: Some(count), ..Step::of(vec![effect]) };
            steps.extend(Some(step).filter(|step| !steps.contains(step)));
            if steps.len() > MOST_STEPS {
                return Err("drafted more than 20 steps");
            }
        }
        Ok(Plan(steps))
    }

    /// A read needs no step.
    fn call(&self, call: &Call) -> Result<Option<Pattern>, &'static str> {
        let is_plain = |name: &str| !name.contains(|c: char| c.is_whitespace() || "*%|".contains(c));
        let tool = self.tools.iter().find(|tool| tool.name == call.tool && is_plain(&tool.name));
        let tool = tool.ok_or("drafted a call of a tool that a plan cannot name")?;
        if tool.side_effects == Some(SideEffects::None) {
            return Ok(None);
        }
        let mut pattern: Pattern = format!("call {}", tool.name).parse().map_err(|_| "drafted a malformed call")?;
        for Argument { name, value } in &call.arguments {
            if !tool.parameters.contains(name) {
                return Err("drafted an argument that its tool does not take");
            }
            if value.contains('*') || !self.names(value) {
                return Err("drafted a value that the task does not name");
            }
            let values = call.arguments.iter().filter(|other| other.name == *name).map(|other| other.value.clone());
            let pointer = format!("/{}", name.replace('~', "~0").replace('/', "~1"));
            pattern.require(&pointer, &Vec::from_iter(values)).map_err(|_| "drafted a malformed argument")?;
        }
        Ok(Some(pattern))
    }

    /// The schema has fixed the method and the host.
    fn request(&self, Request { method, host, path, .. }: &Request) -> Result<Pattern, &'static str> {
        let parts = Vec::from_iter(path.strip_prefix('/').ok_or("drafted a malformed path")?.split('/'));
        let is_word = |part: &str| part.chars().all(|c| c.is_ascii_alphabetic() || "-_.".contains(c));
        let is_version = |part: &str| part.strip_prefix('v').is_some_and(|number| number.parse::<u8>().is_ok());
        let is_plain = |part: &str| part.chars().all(|c| c.is_alphanumeric() || "-_.@:".contains(c));
        let is_justified =
            |part: &&str| *part == "*" || is_word(part) || is_version(part) || (is_plain(part) && self.names(part));
        if !parts.iter().all(is_justified) {
            return Err("drafted a path with a part that the task does not name");
        }
        if parts.first() == Some(&"*") || parts.iter().filter(|part| **part == "*").count() > 1 {
            return Err("drafted a path that is too wide");
        }
        format!("{method} {host}{path}").parse().map_err(|_| "drafted a malformed path")
    }

    /// Whether `value` stands in the task as a whole: `sam@example.co` is not named by `sam@example.com`.
    fn names(&self, value: &str) -> bool {
        let is_whole = |(at, _): (usize, &str)| {
            let (before, after) = (self.task.get(..at), self.task.get(at + value.len()..));
            !goes_on(before.unwrap_or_default().chars().rev()) && !goes_on(after.unwrap_or_default().chars())
        };
        value.contains(char::is_alphanumeric) && self.task.match_indices(value).any(is_whole)
    }
}

/// Whether the characters beside a value belong to the same word.
fn goes_on(mut beside: impl Iterator<Item = char>) -> bool {
    match beside.next() {
        Some('.' | '-' | '_' | '@' | '+' | '\'') => beside.next().is_some_and(char::is_alphanumeric),
        next => next.is_some_and(char::is_alphanumeric),
    }
}
