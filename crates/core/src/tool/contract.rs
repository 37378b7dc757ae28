//! What holds for one tool, from its manifest and from inference, and how a call to it becomes an action.

use std::path::PathBuf;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::infer::Name;
use super::manifest::{Output, Parameter, Tool};
use super::value::{destinations, is_address, is_link, is_url, links, web};
use super::{Argument, Call, LINK, Manifest, Origin, Role, Scope, SideEffects};
use crate::action::{Action, Effect, Fact};
use crate::digest;
use crate::host::HostPattern;
use crate::json::fold;
use crate::label::{Label, Labels};

/// A write is bulk past any of these: destinations and targets, items of one list, bytes.
const MOST_NAMED: usize = 20;
const MOST_ITEMS: usize = 100;
const MOST_BYTES: usize = 1 << 20;

#[derive(Debug)]
pub struct Contract {
    server: String,
    tool: String,
    name: Name,
    declared: Arc<Tool>,
    scope: Option<Scope>,
    /// The server's own, for its inputs.
    schema: Value,
    /// What the server's hints say, once a person has reviewed them.
    hinted: Option<SideEffects>,
    only_narrows: bool,
}

/// What a server's settings give it.
pub struct Bounds<'a> {
    /// Without a list, every permission.
    pub permissions: Option<&'a [String]>,
    /// The hosts that the user listed for the run.
    pub listed: &'a [HostPattern],
    /// Where a scope's root, and where an argument, really leads.
    pub root: &'a dyn Fn(&str) -> PathBuf,
    pub path: &'a dyn Fn(&str) -> PathBuf,
}

/// A place within the arguments.
#[derive(Clone)]
struct Spot<'a> {
    pointer: Arc<str>,
    declared: Option<&'a Value>,
    schema: Option<&'a Value>,
    /// What the manifest says here or above, and what the names do.
    stated: Option<Role>,
    inferred: Option<Role>,
    is_path: bool,
}

struct Walk<'a> {
    contract: &'a Contract,
    bounds: &'a Bounds<'a>,
    call: Call,
    fault: Option<(Fact, String)>,
    longest_list: usize,
}

impl Manifest {
    /// `hints` are the tool's annotations, if a person has reviewed them.
    pub fn contract(&self, server: &str, tool: &str, schema: Value, hints: Option<&Value>) -> Contract {
        let declared = self.tools.iter().find(|declared| declared.name == tool).cloned().unwrap_or_default();
        let hint = |name| hints?.get(name)?.as_bool();
        let hinted = match (hint("readOnlyHint"), hint("destructiveHint"), hint("openWorldHint")) {
            (Some(true), ..) => Some(SideEffects::None),
            (_, Some(true), _) => Some(SideEffects::Irreversible),
            (_, Some(false), Some(false)) => Some(SideEffects::Write),
            (_, Some(false), _) => Some(SideEffects::Send),
            _ => None,
        };
        let scope = declared.scope.clone().or(self.scope.clone());
        let (server, name, only_narrows) = (server.into(), Name::of(tool), self.only_narrows);
        Contract { server, tool: tool.into(), name, declared, scope, schema, hinted, only_narrows }
    }

    /// For a request that is not to a tool. One that is not known to only read is taken to be the worst.
    pub fn contract_for_method(&self, server: &str, method: &str) -> Contract {
        let unlabelled = Output { labels: Some(Labels::default()), ..Output::default() };
        let output = match method {
            "resources/read" => Some(&self.resources),
            "prompts/get" => Some(&self.prompts),
            // What these give back is for the client and its user, not for the model.
            "resources/subscribe" | "completion/complete" => Some(&unlabelled),
            _ => None,
        };
        let mut declared = Tool::default();
        declared.side_effects = Some(if output.is_some() { SideEffects::None } else { SideEffects::Irreversible });
        declared.output = output.cloned().unwrap_or_default();
        if output.is_some() && method != "prompts/get" {
            let url = Parameter { schema: json!({"role": Role::Destination}), required: false, constraints: None };
            (declared.parameters, declared.other_parameters) = ([("url".into(), url)].into(), Some(Role::Content));
        }
        let name = Name::of(if output.is_some() { "read" } else { "" });
        Contract { name, declared: declared.into(), scope: None, ..self.contract(server, method, Value::Null, None) }
    }
}

impl Contract {
    /// `SERVER/TOOL`.
    pub fn name(&self) -> String {
        format!("{}/{}", self.server, self.tool)
    }

    /// The labels of a result.
    pub fn labels(&self) -> Labels {
        let worst = [Label::Untrusted, Label::Private];
        let stated = self.declared.output.labels;
        stated
            .unwrap_or_default()
            .iter()
            .chain(worst.into_iter().filter(|_| stated.is_none() || self.only_narrows))
            .collect()
    }

    /// The action for a call with these arguments, whose text is `sent`. Their origins are not yet traced.
    pub fn action(&self, arguments: &Map<String, Value>, sent: &str, bounds: &Bounds) -> Action {
        let call = Call {
            server: self.server.clone(),
            tool: self.tool.clone(),
            side_effects: self.side_effects(arguments),
            permissions: self.declared.required_permissions.clone(),
            size: sent.len() as u64,
            hash: digest(sent.as_bytes()),
            passes: self.labels(),
            ..Call::default()
        };
        let mut walk = Walk { contract: self, bounds, call, fault: self.fault(arguments, bounds), longest_list: 0 };
        let (pointer, schema) = ("".into(), Some(&self.schema));
        walk.members(
            arguments,
            &Spot { pointer, declared: None, schema, stated: None, inferred: None, is_path: false },
        );
        let Walk { mut call, fault, longest_list, .. } = walk;
        let named = call.arguments.iter().filter(|one| one.role >= Role::Target && &*one.name != LINK).count();
        let is_bulk = named > MOST_NAMED || longest_list > MOST_ITEMS || sent.len() > MOST_BYTES;
        let (fact, words) = fault.unzip();
        call.fault = words;
        let facts =
            [(Fact::Bulk, is_bulk && call.side_effects > SideEffects::None), (Fact::Outgoing, call.is_outgoing())];
        let facts = facts.into_iter().filter_map(|(fact, holds)| holds.then_some(fact)).chain(fact).collect();
        Action { effect: Effect::Call(call), facts }
    }

    /// What is inferred, as an entry of a manifest.
    pub fn draft(&self) -> Value {
        let side_effects = self.side_effects(&Map::new());
        let role = |(key, schema): (&String, &Value)| {
            let role = self.infer(key, Some(schema), side_effects)?;
            Some((key.clone(), json!({"role": role})))
        };
        let parameters: Map<_, _> = self.properties().filter_map(role).collect();
        let output = json!({"labels": self.labels().names()});
        json!({"name": self.tool, "side_effects": side_effects, "parameters": parameters, "output": output})
    }

    pub fn side_effects(&self, arguments: &Map<String, Value>) -> SideEffects {
        let inferred = || {
            let given = arguments.iter().filter(|(_, value)| !value.is_null()).take(MOST_ITEMS);
            self.name.side_effects(&Vec::from_iter(self.properties().chain(given).map(|(key, _)| Name::of(key))))
        };
        match self.declared.side_effects.or(self.hinted) {
            Some(stated) if self.only_narrows => stated.max(inferred()),
            stated => stated.unwrap_or_else(inferred),
        }
    }

    pub(super) fn output(&self) -> &Output {
        &self.declared.output
    }

    pub(super) fn is_directory(&self) -> bool {
        self.name.is_directory() && self.side_effects(&Map::new()) == SideEffects::None
    }

    pub(super) fn may_vouch(&self) -> bool {
        !self.only_narrows
    }

    fn properties(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.schema.get("properties").and_then(Value::as_object).into_iter().flatten()
    }

    fn infer(&self, key: &str, schema: Option<&Value>, side_effects: SideEffects) -> Option<Role> {
        match schema.and_then(|schema| schema.get("format")?.as_str()) {
            Some("uri" | "url" | "iri" | "hostname") => Some(Role::Destination),
            Some("email" | "idn-email") if side_effects > SideEffects::None => Some(Role::Destination),
            _ => Name::of(key).role(&self.name, side_effects),
        }
    }

    fn fault(&self, arguments: &Map<String, Value>, bounds: &Bounds) -> Option<(Fact, String)> {
        let is_missing = |needed: &&String| bounds.permissions.is_some_and(|given| !given.contains(needed));
        if let Some(needed) = self.declared.required_permissions.iter().find(is_missing) {
            return Some((Fact::Unpermitted, format!("it needs {needed}")));
        }
        let invalid = self.declared.parameters.iter().find_map(|(name, parameter)| {
            let folded = fold(name);
            let given = arguments.iter().filter(|(key, value)| !value.is_null() && fold(key) == folded);
            let mut given = given.map(|(_, value)| value).peekable();
            if parameter.required && given.peek().is_none() {
                return Some(format!("/{name} is missing"));
            }
            let constraints = parameter.constraints.as_ref()?;
            given
                .find_map(|value| constraints.validate(value).err())
                .map(|error| format!("/{name}: {}", error.masked()))
        });
        invalid.map(|words| (Fact::Invalid, words))
    }
}

impl<'a> Walk<'a> {
    fn members(&mut self, members: &Map<String, Value>, above: &Spot<'a>) {
        let Contract { declared: tool, only_narrows, .. } = self.contract;
        let side_effects = self.call.side_effects;
        for (key, value) in members {
            let within = |schema: Option<&'a Value>| schema?.get("properties")?.get(key);
            let named = || {
                tool.parameters.get(key).or_else(|| {
                    tool.parameters.iter().find(|(name, _)| fold(name) == fold(key)).map(|(_, found)| found)
                })
            };
            let declared =
                if above.pointer.is_empty() { named().map(|found| &found.schema) } else { within(above.declared) };
            let stated = role_in(declared).or(above.stated).or(tool.other_parameters);
            let schema = within(above.schema);
            let infers = stated.is_none() || *only_narrows;
            let inferred = infers.then(|| self.contract.infer(key, schema, side_effects).or(above.inferred)).flatten();
            let format = declared.and_then(|declared| declared.get("format")).and_then(Value::as_str);
            let is_scoped = self.contract.scope.as_ref().is_some_and(|scope| scope.root.is_some());
            let is_path = is_scoped && format.map_or_else(|| Name::of(key).is_path(), |format| format == "path");
            let pointer = format!("{}/{:.256}", above.pointer, key.replace('~', "~0").replace('/', "~1")).into();
            let spot = Spot { pointer, declared, schema, stated, inferred, is_path };
            // A table may be keyed by those whom it is about.
            if !above.pointer.is_empty() && is_address(key) && above.stated != Some(Role::Content) {
                self.text(key, &Spot { inferred: None, ..above.clone() });
            }
            self.value(value, &spot);
        }
    }

    fn value(&mut self, value: &Value, spot: &Spot<'a>) {
        match value {
            Value::Object(members) => self.members(members, spot),
            Value::Array(items) => {
                let [declared, schema] = [spot.declared, spot.schema].map(|schema| schema?.get("items"));
                let spot = Spot { declared, schema, stated: role_in(declared).or(spot.stated), ..spot.clone() };
                self.longest_list = self.longest_list.max(items.len());
                items.iter().for_each(|item| self.value(item, &spot));
            }
            Value::String(text) => self.text(text, spot),
            Value::Number(number) => self.text(&number.to_string(), spot),
            Value::Bool(flag) => self.add(&spot.pointer, Role::Content, &flag.to_string()),
            Value::Null => {}
        }
    }

    fn text(&mut self, text: &str, spot: &Spot) {
        let side_effects = self.call.side_effects;
        let inferred = || {
            let only_reads = side_effects == SideEffects::None;
            let is_destination = if only_reads { is_url(text) } else { is_address(text) };
            // To read `memory://a` or `file:///b` sends nothing anywhere.
            let stays_here = only_reads && text.contains("://") && !is_destination;
            spot.inferred.filter(|_| !stays_here).unwrap_or(if is_destination {
                Role::Destination
            } else {
                Role::Content
            })
        };
        let role = match spot.stated {
            _ if text.trim().is_empty() => Role::Content,
            Some(stated) if self.contract.only_narrows => stated.max(inferred()),
            stated => stated.unwrap_or_else(inferred),
        };
        if !self.is_in_scope(text, spot, role) {
            self.fault.get_or_insert_with(|| (Fact::OutOfScope, format!("{} leads outside it", spot.pointer)));
        }
        match role {
            Role::Destination => destinations(text).into_iter().for_each(|one| self.add(&spot.pointer, role, one)),
            _ => self.add(&spot.pointer, role, text),
        }
        if role < Role::Target && side_effects >= SideEffects::Send {
            let name = LINK.into();
            links(text).for_each(|link| self.add(&name, Role::Destination, link));
        }
    }

    fn add(&mut self, name: &Arc<str>, role: Role, value: &str) {
        let is_read = role == Role::Destination && self.call.side_effects == SideEffects::None;
        let is_listed = |(endpoint, _)| self.bounds.listed.iter().any(|hosts| hosts.matches(&endpoint));
        let origin = if is_read && web(value).is_some_and(is_listed) { Origin::Listed } else { Origin::Unknown };
        self.call.arguments.push(Argument { name: Arc::clone(name), role, value: value.into(), origin });
    }

    fn is_in_scope(&self, text: &str, spot: &Spot, role: Role) -> bool {
        let Some(Scope { root, recursive, hosts }) = &self.contract.scope else { return true };
        if let Some(root) = root.as_ref().filter(|_| spot.is_path) {
            let (root, path) = ((self.bounds.root)(root), (self.bounds.path)(text));
            return path.strip_prefix(root).is_ok_and(|inner| *recursive || inner.components().count() <= 1);
        }
        // A repository may have a name like a host's.
        let may_be_name = !text.contains('/') && !Name::of(&spot.pointer).is_address();
        let is_url = role == Role::Destination && is_link(text.trim()) && !may_be_name;
        let is_within = |hosts: &HostPattern| {
            hosts.covers_every_name() || web(text.trim()).is_some_and(|(endpoint, _)| hosts.matches(&endpoint))
        };
        !is_url || hosts.is_empty() || hosts.iter().any(is_within)
    }
}

fn role_in(schema: Option<&Value>) -> Option<Role> {
    Role::deserialize(schema?.get("role")?).ok()
}
