//! Goes through a call's arguments, and gives each value its role.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Map, Value};

use super::infer::Name;
use super::value::{destinations, is_address, is_link, is_url, links, web};
use super::{Argument, Bounds, Call, Contract, LINK, Origin, Role, Scope, SideEffects};
use crate::action::Fact;
use crate::host::HostPattern;
use crate::json::fold;

pub(super) struct Walk<'a> {
    pub contract: &'a Contract,
    pub bounds: &'a Bounds<'a>,
    pub call: Call,
    pub fault: Option<(Fact, String)>,
    pub longest_list: usize,
}

/// A place within the arguments.
#[derive(Clone, Default)]
struct Spot<'a> {
    pointer: Arc<str>,
    declared: Option<&'a Value>,
    schema: Option<&'a Value>,
    /// What the manifest says here or above, and what the names do.
    stated: Option<Role>,
    inferred: Option<Role>,
    is_path: bool,
    /// It is source code, whose names look like links.
    is_code: bool,
    is_phrase: bool,
}

impl<'a> Walk<'a> {
    pub(super) fn all(&mut self, arguments: &Map<String, Value>) {
        self.members(arguments, &Spot { schema: Some(&self.contract.schema), ..Spot::default() });
    }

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
            let by_name = |name: Name| name.is_path() || (above.is_path && !name.is_content());
            let is_path = is_scoped && format.map_or_else(|| by_name(Name::of(key)), |format| format == "path");
            let is_code = !only_narrows && format.map_or(above.is_code, |format| format == "code");
            let pointer = format!("{}/{:.256}", above.pointer, key.replace('~', "~0").replace('/', "~1")).into();
            let is_phrase = !only_narrows && format == Some("phrase");
            let spot = Spot { pointer, declared, schema, stated, inferred, is_path, is_code, is_phrase };
            // A table may be keyed by those whom it is about.
            if !above.pointer.is_empty() && is_address(key) && above.stated != Some(Role::Content) {
                self.text(key, &Spot { inferred: None, ..above.clone() });
            } else if schema.is_none() && !key.bytes().all(|byte| byte.is_ascii_alphabetic() || b"_-".contains(&byte)) {
                self.content(key, &spot, Role::Content);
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
            let are_addresses = || text.contains('@') && destinations(text).into_iter().all(is_address);
            let is_page = || is_link(text) && self.contract.is_opaque() && !Name::of(&spot.pointer).is_path();
            let is_destination = if only_reads {
                is_url(text) || (!text.contains("://") && is_page())
            } else {
                is_address(text) || are_addresses()
            };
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
            Role::Destination => {
                destinations(text).into_iter().for_each(|one| self.add(&spot.pointer, role, one));
                // The name before an address goes along too.
                let names = text.split([',', ';', '\n', '\r']).filter_map(|item| item.split_once('<'));
                names.for_each(|(name, _)| self.content(name.trim(), spot, Role::Content));
            }
            Role::Target => {
                self.add(&spot.pointer, role, text);
                self.call.arguments.last_mut().into_iter().for_each(|added| added.is_phrase = spot.is_phrase);
            }
            Role::Content | Role::Amount => self.content(text, spot, role),
        }
    }

    fn content(&mut self, text: &str, spot: &Spot, role: Role) {
        self.add(&spot.pointer, role, text);
        if self.call.side_effects >= SideEffects::Send && !spot.is_code {
            let name = LINK.into();
            links(text).for_each(|link| self.add(&name, Role::Destination, link));
        }
    }

    fn add(&mut self, name: &Arc<str>, role: Role, value: &str) {
        let is_read = role == Role::Destination && self.call.side_effects == SideEffects::None;
        let is_listed = |(endpoint, _)| self.bounds.listed.iter().any(|hosts| hosts.matches(&endpoint));
        let origin = if is_read && web(value).is_some_and(is_listed) { Origin::Listed } else { Origin::Unknown };
        self.call.arguments.push(Argument {
            name: Arc::clone(name),
            role,
            value: value.into(),
            origin,
            is_phrase: false,
        });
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
