//! What a client's settings must hold for it to call its hooks.

use std::collections::BTreeMap;

use scabbard_core::digest;
use scabbard_core::settings::{Change, KeyPath, get};
use scabbard_core::text::shell_word;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::{Client, Moment};

/// In a sandbox, this has a folder for each client that the run has wired. Hooks that were installed then stand back.
pub const WIRED: &str = "/run/scabbard/hooks";
/// In seconds. A person at a prompt may take long, and a hook gives up a little before its client would.
const CLIENT_WAITS: u64 = 86_400;
const HOOK_WAITS: &str = "23h";
/// Every client takes this for a refusal, and every shell can run it.
const REFUSE: &str = "/bin/sh -c 'echo scabbard: the hook failed, so this is refused >&2; exit 2'";
const CARRY: &str = include_str!("../plugins/carry.js");
const PLUGINS: [(&str, &str); 2] =
    [("opencode", include_str!("../plugins/opencode.js")), ("openclaw", include_str!("../plugins/openclaw.js"))];

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Wiring {
    pub project: Option<String>,
    pub project_file: Option<String>,
    pub relays: Vec<String>,
    pub variables: BTreeMap<String, String>,
    pub sandbox: Vec<Spot>,
    pub install: Vec<Spot>,
    pub trust: Option<String>,
    needs: BTreeMap<String, Value>,
    as_program: bool,
    in_milliseconds: bool,
    end_timeout: Option<u64>,
    named: bool,
    env: Option<Value>,
}

/// One file of the wiring.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Spot {
    pub file: String,
    /// All of it is Scabbard's.
    pub whole: bool,
    pub plugin: bool,
    hooks: bool,
    set: BTreeMap<String, Value>,
    add: BTreeMap<String, Value>,
    join: BTreeMap<String, Value>,
}

/// How a client is to call Scabbard.
pub struct Hookup<'a> {
    pub client: &'static Client,
    pub program: &'a str,
    /// In a sandbox, a word that no settings file can know beforehand.
    pub nonce: Option<&'a str>,
}

/// An item that one list of a settings file must have.
pub struct Item {
    pub path: KeyPath,
    pub value: Value,
    /// A list that is empty or missing does not restrict, and must stay so.
    pub only_joins: bool,
}

impl Hookup<'_> {
    pub fn plugin(&self) -> String {
        let own = PLUGINS.iter().find(|(name, _)| *name == self.client.name).map_or("", |(_, text)| text);
        let command = json!([self.program, "hook", self.client.name, "--timeout", HOOK_WAITS]);
        let unless = json!(self.nonce.is_none().then(|| self.mark()));
        format!("// Scabbard wrote this file.\nconst COMMAND = {command};\nconst UNLESS = {unless};\n\n{CARRY}\n{own}")
    }

    pub fn settings(&self, spot: &Spot) -> Vec<Change> {
        spot.set.iter().map(|(key, value)| Change { path: key_path(key), value: Some(value.clone()) }).collect()
    }

    pub fn items(&self, spot: &Spot) -> Vec<Item> {
        let events = self.client.events.iter().filter(|_| spot.hooks);
        let hooks = events.map(|(event, moment)| Item {
            path: vec!["hooks".into(), event.clone()],
            value: self.group(*moment),
            only_joins: false,
        });
        let lists = spot.add.iter().map(|one| (one, false)).chain(spot.join.iter().map(|one| (one, true)));
        let item = |((key, value), only_joins): ((&String, &Value), _)| Item {
            path: key_path(key),
            value: value.clone(),
            only_joins,
        };
        hooks.chain(lists.map(item)).collect()
    }

    /// For a copy of a file that holds `tree`, whose layout does not matter.
    pub fn changes(&self, spot: &Spot, tree: &Value) -> Vec<Change> {
        let (mut changes, is_off) = (self.settings(spot), spot.hooks && self.client.switch_in(tree).is_some());
        // The user's own hooks stay off, if they have switched all off.
        changes.splice(..0, self.client.switches_on().into_iter().filter(|_| is_off));
        for item in self.items(spot) {
            let old = get(tree, &item.path).filter(|_| !is_off).and_then(Value::as_array);
            let kept: Vec<_> = old.into_iter().flatten().filter(|old| !item.replaces(old)).cloned().collect();
            if !item.only_joins || !kept.is_empty() {
                changes.push(Change { path: item.path, value: Some(kept.into_iter().chain([item.value]).collect()) });
            }
        }
        changes
    }

    /// The key under which Codex keeps its trust in the hook at `place` of an event's list in `file`, and the hash.
    pub fn trust(file: &str, event: &str, place: usize, group: &Value) -> (String, String) {
        let mut name = String::new();
        event.chars().for_each(|c| {
            name.extend((c.is_uppercase() && !name.is_empty()).then_some('_').into_iter().chain(c.to_lowercase()))
        });
        let mut handler = group.pointer("/hooks/0").and_then(Value::as_object).cloned().unwrap_or_default();
        handler.insert("async".into(), false.into());
        handler.sort_keys();
        let hashed = json!({"event_name": name, "hooks": [handler]});
        (format!("{file}:{name}:{place}:"), format!("sha256:{}", digest(hashed.to_string().as_bytes())))
    }

    pub fn mark(&self) -> String {
        format!("{WIRED}/{}", self.client.name)
    }

    /// The programs that the hooks name, each with its path.
    pub fn scripts(&self) -> impl Iterator<Item = (String, String)> {
        let script = |can_refuse| Some((self.script(can_refuse)?, format!("#!/bin/sh\n{}\n", self.line(can_refuse))));
        [true, false].into_iter().filter_map(script)
    }

    fn script(&self, can_refuse: bool) -> Option<String> {
        let name = if can_refuse { "decide" } else { "tell" };
        (self.client.wiring.as_program && self.nonce.is_some()).then(|| format!("{}/{name}", self.mark()))
    }

    fn line(&self, can_refuse: bool) -> String {
        let unless = self.nonce.map_or(format!("test -e {} || ", self.mark()), |_| String::new());
        let (name, otherwise) = (&self.client.name, if can_refuse { REFUSE } else { "true" });
        format!("{unless}{} hook {name} --timeout {HOOK_WAITS} || {otherwise}", shell_word(self.program))
    }

    fn group(&self, moment: Moment) -> Value {
        let (wiring, script) = (&self.client.wiring, self.script(moment.can_refuse()));
        let seconds = wiring.end_timeout.filter(|_| moment == Moment::End).unwrap_or(CLIENT_WAITS);
        let mut handler = Map::new();
        let mut set = |key: &str, value: Option<Value>| handler.extend(value.map(|value| (key.into(), value)));
        set("type", Some("command".into()));
        set(
            "name",
            wiring.named.then(|| self.nonce.map_or("scabbard".into(), |nonce| format!("scabbard-{nonce}").into())),
        );
        set("command", Some(script.clone().unwrap_or_else(|| self.line(moment.can_refuse())).into()));
        // An older client drops the arguments, so nothing may depend on them.
        set("args", script.map(|_| json!(["hook"])));
        set("timeout", Some((seconds * if wiring.in_milliseconds { 1000 } else { 1 }).into()));
        set("env", wiring.env.clone());
        json!({"hooks": [handler]})
    }
}

impl Item {
    /// Whether `old` is this item, as this or another Scabbard wrote it.
    pub fn replaces(&self, old: &Value) -> bool {
        let is_hook = |group: &Value| {
            group.get("hooks").is_some_and(|all| all.get(1).is_none() && all.to_string().contains("/run/scabbard/"))
        };
        *old == self.value || (self.value.get("hooks").is_some() && is_hook(old))
    }
}

impl Client {
    /// The setting in `tree` that switches hooks off, if one does.
    pub fn switch_in(&self, tree: &Value) -> Option<String> {
        let is_off =
            |(key, needed): &(&String, &Value)| get(tree, &key_path(key)).is_some_and(|value| value != *needed);
        self.wiring.needs.iter().find(is_off).map(|(key, _)| key.replace('/', "."))
    }

    /// Takes out of a file its switches, and the hooks that they keep off.
    pub fn switches_on(&self) -> Vec<Change> {
        let keys = self.wiring.needs.keys().map(String::as_str).chain(["hooks"]);
        keys.map(|key| Change { path: key_path(key), value: None }).collect()
    }
}

fn key_path(key: &str) -> KeyPath {
    key.split('/').map(Into::into).collect()
}
