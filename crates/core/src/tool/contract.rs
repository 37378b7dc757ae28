//! What holds for one tool, from its manifest and from inference, and how a call to it becomes an action.

use std::path::PathBuf;
use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::infer::Name;
use super::manifest::{ALLOWANCE, Output, Parameter, Tool};
use super::walk::Walk;
use super::{Call, LINK, Manifest, Role, Scope, SideEffects};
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
    pub(super) declared: Arc<Tool>,
    pub(super) scope: Option<Scope>,
    /// The server's own, for its inputs.
    pub(super) schema: Value,
    /// What the server's hints say, once a person has reviewed them.
    hinted: Option<SideEffects>,
    pub(super) only_narrows: bool,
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
            takes_destinations: self
                .declared
                .parameters
                .values()
                .any(|it| it.schema.get("role").is_some_and(|role| role == "destination")),
            size: sent.len() as u64,
            hash: digest(sent.as_bytes()),
            passes: self.labels(),
            spends: self.spends(arguments),
            ..Call::default()
        };
        let mut walk = Walk { contract: self, bounds, call, fault: self.fault(arguments, bounds), longest_list: 0 };
        walk.all(arguments);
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
        // Any `output` would end the inference of what a result vouches for.
        json!({"name": self.tool, "side_effects": side_effects, "parameters": parameters})
    }

    /// The names of the inputs that are known.
    pub fn parameters(&self) -> std::collections::BTreeSet<&str> {
        self.properties().map(|(name, _)| name).chain(self.declared.parameters.keys()).map(String::as_str).collect()
    }

    pub fn side_effects(&self, arguments: &Map<String, Value>) -> SideEffects {
        let inferred = || {
            let given = arguments.iter().filter(|(_, value)| !value.is_null()).take(MOST_ITEMS);
            let names = Vec::from_iter(self.properties().chain(given).map(|(key, _)| Name::of(key)));
            let asked = arguments.iter().filter_map(|(key, value)| Name::asked_by(key, value.as_str()?));
            asked.fold(self.name.side_effects(&names), SideEffects::max)
        };
        match self.declared.side_effects.or(self.hinted) {
            Some(stated) if self.only_narrows => stated.max(inferred()),
            stated => stated.unwrap_or_else(inferred),
        }
    }

    /// Whether a call's arguments can make its side effects worse.
    pub fn infers_side_effects(&self) -> bool {
        self.only_narrows || self.declared.side_effects.or(self.hinted).is_none()
    }

    pub fn has_allowance(&self) -> bool {
        self.declared.parameters.values().any(|parameter| parameter.schema.get(ALLOWANCE).is_some())
    }

    pub(super) fn output(&self) -> &Output {
        &self.declared.output
    }

    pub(super) fn is_directory(&self) -> bool {
        self.name.is_directory() && self.side_effects(&Map::new()) == SideEffects::None
    }

    pub(super) fn is_opaque(&self) -> bool {
        self.name.is_opaque() && self.side_effects(&Map::new()) == SideEffects::None
    }

    pub(super) fn may_vouch(&self) -> bool {
        !self.only_narrows
    }

    fn properties(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.schema.get("properties").and_then(Value::as_object).into_iter().flatten()
    }

    pub(super) fn infer(&self, key: &str, schema: Option<&Value>, side_effects: SideEffects) -> Option<Role> {
        match schema.and_then(|schema| schema.get("format")?.as_str()) {
            Some("uri" | "url" | "iri" | "hostname") => Some(Role::Destination),
            Some("email" | "idn-email") if side_effects > SideEffects::None => Some(Role::Destination),
            _ => Name::of(key).role(&self.name, side_effects),
        }
    }

    fn spends(&self, arguments: &Map<String, Value>) -> Option<(u64, u64)> {
        let mut parameters = self.declared.parameters.iter().filter(|_| !self.only_narrows);
        let (name, allowance) = parameters.find_map(|(name, it)| Some((name, it.schema.get(ALLOWANCE)?.as_f64()?)))?;
        // A server may take the amount under another spelling.
        let mut given = arguments.iter().filter(|(key, _)| fold(key) == fold(name));
        let amount = given.next().filter(|(key, _)| *key == name && given.next().is_none())?.1.as_f64();
        let amount = amount.filter(|amount| *amount > 0.0)?;
        Some(((amount * 1000.0).ceil() as u64, (allowance * 1000.0) as u64))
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
            given.find_map(|value| constraints.fault(value)).map(|fault| format!("/{name}: {}", fault.words))
        });
        invalid.map(|words| (Fact::Invalid, words))
    }
}
