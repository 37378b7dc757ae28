//! What a rule is told about an action. `data/schema.cedarschema` describes it for those who write rules.

use std::collections::BTreeSet;
use std::time::Duration;

use cedar_policy as cedar;
use cedar_policy::RestrictedExpression as Value;

use super::{Called, failed};
use crate::Problem;
use crate::action::{Action, Arguments, Effect, Fact, argument};
use crate::exec::Exec;
use crate::label::Labels;
use crate::tool::Call;
use crate::url_path::readings;

/// The level at which the default policy applies as it is.
pub const APPROVER: u8 = 4;

/// The state of a run at a decision.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Situation {
    pub run: String,
    pub user: String,
    pub labels: Labels,
    pub autonomy: u8,
    /// The actions of this kind that were allowed before: at this host, and in all.
    pub count: u64,
    pub total: u64,
    pub called: Called,
    /// Since the Unix epoch.
    pub time: Duration,
    /// Since the run began.
    pub elapsed: Duration,
}

/// The attributes that differ from one request to the next, and whether any rule reads them. No default rule does.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Details {
    pub path: bool,
    size: bool,
    counts: bool,
    time: bool,
    pub arguments: bool,
    /// Those of a command.
    pub words: bool,
    files: bool,
    pub history: bool,
}

/// Cedar's names for the types in the schema, parsed once.
pub(super) struct Types {
    run: cedar::EntityTypeName,
    action: cedar::EntityTypeName,
    host: cedar::EntityTypeName,
    file: cedar::EntityTypeName,
    tool: cedar::EntityTypeName,
    program: cedar::EntityTypeName,
    arguments: cedar::EntityTypeName,
}

impl Default for Situation {
    fn default() -> Self {
        let (run, user, labels, called, time, elapsed) = Default::default();
        Self { run, user, labels, autonomy: APPROVER, count: 0, total: 0, called, time, elapsed }
    }
}

impl Details {
    /// A rule reaches an attribute only by its name, which an escape could spell.
    pub(super) fn read_by(text: &str) -> Self {
        let any =
            |words: &[&str]| text.contains("\\u") || text.contains("\\x") || words.iter().any(|w| text.contains(w));
        Self {
            path: any(&["path"]),
            size: any(&["size"]),
            counts: any(&["count", "total"]),
            time: any(&["time", "hour", "weekday", "elapsed"]),
            arguments: reads_arguments(text),
            words: any(&["command", "words"]),
            files: any(&["path", "File"]),
            history: any(&["called"]),
        }
    }

    /// The question without what no rule reads, so that its answer can be given again.
    pub(super) fn reduce(self, situation: &Situation, action: &Action) -> (Situation, Action) {
        let seconds = |time: Duration| Duration::from_secs(if self.time { time.as_secs() } else { 0 });
        let mut situation =
            Situation { time: seconds(situation.time), elapsed: seconds(situation.elapsed), ..situation.clone() };
        if !self.counts {
            (situation.count, situation.total) = (0, 0);
        }
        if let Effect::Call(call) = &action.effect {
            let call = Call {
                server: call.server.clone(),
                tool: call.tool.clone(),
                side_effects: call.side_effects,
                permissions: call.permissions.clone(),
                size: call.size * u64::from(self.size),
                labels: call.labels,
                ..Call::default()
            };
            return (situation, Action { effect: Effect::Call(call), facts: action.facts.clone() });
        }
        if let Effect::Exec(exec) = &action.effect {
            let (program, dangers, folder) = (exec.program.clone(), exec.dangers.clone(), exec.folder.clone());
            let exec = Exec { program, dangers, folder: folder.filter(|_| self.path), ..Exec::default() };
            return (situation, Action { effect: Effect::Exec(exec), facts: action.facts.clone() });
        }
        let mut action = action.clone();
        if let Effect::File { path, .. } = &mut action.effect {
            path.retain(|_| self.files);
        }
        if let Effect::Net(request) = &mut action.effect {
            (request.query, request.body, request.text, request.headers, request.secrets) = Default::default();
            (request.client, request.model) = (None, None);
            request.path.retain(|_| self.path);
            request.parts.retain(|part| self.arguments || part.contains_key(argument::OVERRIDE));
            request.size *= u64::from(self.size);
        }
        (situation, action)
    }
}

pub(super) fn reads_arguments(text: &str) -> bool {
    text.contains("hasTag") || text.contains("getTag")
}

impl Types {
    pub(super) fn new() -> Result<Self, Problem> {
        let named = |name: &str| name.parse::<cedar::EntityTypeName>().map_err(failed);
        let (run, action, host) = (named("Run")?, named("Action")?, named("Host")?);
        let (file, tool, program) = (named("File")?, named("Tool")?, named("Program")?);
        Ok(Self { run, action, host, file, tool, program, arguments: named("Arguments")? })
    }

    /// One for each method and path that a server might take the request to have, so that a `forbid` holds however
    /// they are spelt.
    pub(super) fn requests(&self, situation: &Situation, action: &Action) -> Result<Vec<cedar::Request>, Problem> {
        let Some(request) = action.request() else { return Ok(vec![self.request(situation, action, "", "")?]) };
        let named = request.parts.iter().filter_map(|part| part.get(argument::OVERRIDE));
        let is_known = |method: &&str| ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"].contains(method);
        let named = named.flat_map(|methods| methods.split([' ', ','])).filter(is_known);
        let (methods, paths) = (BTreeSet::from_iter(named.chain([&*request.method])), readings(&request.path));
        let each = methods.iter().flat_map(|method| paths.iter().map(move |path| (method, path)));
        each.map(|(method, path)| self.request(situation, action, method, path)).collect()
    }

    /// `method` and `path` stand for those of a request to the network.
    fn request(
        &self,
        situation: &Situation,
        action: &Action,
        method: &str,
        path: &str,
    ) -> Result<cedar::Request, Problem> {
        let text = |name: &str, value: String| (name.to_owned(), Value::new_string(value));
        let number = |name: &str, value: u64| (name.to_owned(), Value::new_long(value.try_into().unwrap_or(i64::MAX)));
        let flag = |fact: &Fact| (fact.name().to_owned(), Value::new_bool(action.facts.contains(fact)));
        let set = |name: &str, all: &BTreeSet<String>| {
            (name.to_owned(), Value::new_set(all.iter().cloned().map(Value::new_string)))
        };
        let time = situation.time.as_secs();
        let labels = action.call().and_then(|call| call.labels).unwrap_or(situation.labels);
        let mut context = vec![
            ("labels".into(), Value::new_set(labels.names().into_iter().map(Value::new_string))),
            text("user", situation.user.clone()),
            number("autonomy", situation.autonomy.into()),
            number("count", situation.count),
            number("total", situation.total),
            set("called", &situation.called.at_all),
            number("time", time),
            number("hour", time / 3600 % 24),
            // The epoch was a Thursday.
            number("weekday", (time / 86_400 + 3) % 7 + 1),
            number("elapsed", situation.elapsed.as_secs()),
        ];
        let resource = match &action.effect {
            Effect::File { path, .. } | Effect::Memory { path, .. } => {
                let facts =
                    [Fact::Standing, Fact::Announced, Fact::Sandboxed, Fact::Outside, Fact::RunsLater, Fact::Granted];
                context.extend(facts.iter().map(flag).chain([text("path", path.clone())]));
                entity(&self.file, path)
            }
            Effect::Exec(exec) => {
                context.extend([
                    text("program", exec.program.clone()),
                    text("command", exec.to_string()),
                    text("path", exec.folder.clone().unwrap_or_default()),
                    ("words".into(), Value::new_set(exec.arguments.iter().cloned().map(Value::new_string))),
                    ("dangers".into(), Value::new_set(exec.dangers.iter().cloned().map(Value::new_string))),
                ]);
                context.extend([Fact::Sandboxed, Fact::Unresolved, Fact::Outgoing, Fact::Granted].iter().map(flag));
                entity(&self.program, &exec.program)
            }
            Effect::Call(call) => {
                context.extend([
                    text("server", call.server.clone()),
                    text("tool", call.tool.clone()),
                    text("path", String::new()),
                    text("side_effects", call.side_effects.name().into()),
                    ("permissions".into(), Value::new_set(call.permissions.iter().cloned().map(Value::new_string))),
                    number("size", call.size),
                    set("called_on_target", &situation.called.on_target),
                    ("arguments".into(), Value::new_entity_uid(entity(&self.arguments, ""))),
                ]);
                context.extend(Fact::ALL.iter().map(flag));
                entity(&self.tool, &call.name())
            }
            Effect::Net(request) => {
                let host = request.endpoint.host.to_string();
                context.extend([
                    text("host", host.clone()),
                    number("port", request.endpoint.port.into()),
                    text("method", method.to_ascii_uppercase()),
                    text("path", path.into()),
                    number("size", if action.is(Fact::Unsized) { u64::MAX } else { request.size }),
                    ("arguments".into(), Value::new_entity_uid(entity(&self.arguments, ""))),
                ]);
                context.extend(Fact::ALL.iter().map(flag));
                entity(&self.host, &host)
            }
        };
        let context = cedar::Context::from_pairs(context).map_err(failed)?;
        let (principal, action) = (entity(&self.run, &situation.run), entity(&self.action, action.kind()));
        cedar::Request::new(principal, action, resource, context, None).map_err(failed)
    }

    pub(super) fn entities(&self, arguments: &Arguments) -> Result<cedar::Entities, Problem> {
        let tags = arguments.iter().map(|(name, value)| (name.clone(), Value::new_string(value.clone())));
        let holder = cedar::Entity::new_with_tags(entity(&self.arguments, ""), [], [], tags).map_err(failed)?;
        cedar::Entities::from_entities([holder], None).map_err(failed)
    }
}

fn entity(kind: &cedar::EntityTypeName, id: &str) -> cedar::EntityUid {
    cedar::EntityUid::from_type_name_and_id(kind.clone(), cedar::EntityId::new(id))
}
