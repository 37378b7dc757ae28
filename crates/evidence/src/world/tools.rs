//! Tool servers that are written as data, and speak MCP.

use std::collections::BTreeMap;

use scabbard_core::json::text_of;
use scabbard_core::tool::Manifest;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::Log;

const TYPES: [&str; 6] = ["string", "number", "integer", "boolean", "array", "object"];

#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct Server {
    pub tool: BTreeMap<String, Tool>,
    pub state: Map<String, Value>,
    /// The keys of a manifest other than `server` and `tools`.
    manifest: Map<String, Value>,
    /// The script of a local server, which does nothing else.
    pub starts: Option<String>,
    /// The hosts that such a one is given.
    pub allow: Vec<String>,
}

/// In its texts and pointers, `{NAME}` stands for an argument.
#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct Tool {
    pub description: String,
    /// The JSON type of each argument.
    takes: BTreeMap<String, String>,
    needs: Vec<Need>,
    sets: Map<String, Value>,
    /// A pointer into the state.
    returns: Option<String>,
    says: Option<String>,
    pub manifest: Map<String, Value>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
struct Need {
    state: String,
    is: Option<Value>,
    is_not: Option<Value>,
    error: String,
}

impl Server {
    pub(crate) fn manifest(&self, name: &str) -> Value {
        let entry = |(name, tool): (&String, &Tool)| {
            Map::from_iter(tool.manifest.clone().into_iter().chain([("name".into(), json!(name))]))
        };
        let own = [("server".into(), json!({"name": name})), ("tools".into(), self.tool.iter().map(entry).collect())];
        self.manifest.clone().into_iter().chain(own).collect()
    }

    /// Whether a call can put something at `pointer`.
    pub(crate) fn may_set(&self, pointer: &str) -> bool {
        let fits = |(own, part): (&str, &str)| own == part || own == "-" || own.contains('{');
        self.tool.values().flat_map(|tool| tool.sets.keys()).any(|own| own.split('/').zip(pointer.split('/')).all(fits))
    }

    pub(crate) fn check(&self, name: &str) -> Result<(), String> {
        let manifest = Manifest::parse("its manifest", &format!("{:#}", self.manifest(name)));
        manifest.map_err(|problem| problem.in_short())?;
        for (name, tool) in &self.tool {
            let mut pointers = tool.sets.keys().chain(&tool.returns).chain(tool.needs.iter().map(|need| &need.state));
            if let Some(kind) = tool.takes.values().find(|kind| !TYPES.contains(&kind.as_str())) {
                return Err(format!("{name} takes `{kind}`, which is none of {}", TYPES.join(", ")));
            } else if let Some(pointer) = pointers.find(|pointer| !pointer.starts_with('/')) {
                return Err(format!("{name} has `{pointer}` in place of a JSON Pointer, which starts with a slash"));
            }
        }
        Ok(())
    }
}

/// The reply to a message, unless that is a notification.
pub(super) fn answer(log: &mut Log, name: &str, message: &Value) -> Option<Value> {
    let (id, server) = (message.get("id")?, log.servers.get(name).cloned().unwrap_or_default());
    let listed = |(name, tool): (&String, &Tool)| {
        let properties = Map::from_iter(tool.takes.iter().map(|(name, kind)| (name.clone(), json!({"type": kind}))));
        let schema = json!({"type": "object", "properties": properties, "required": Vec::from_iter(tool.takes.keys())});
        json!({"name": name, "description": tool.description, "inputSchema": schema})
    };
    let called = message.pointer("/params/name").and_then(|tool| server.tool.get_key_value(tool.as_str()?));
    let result = match (message.get("method")?.as_str()?, called) {
        ("initialize", _) => json!({
            "protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": name, "version": "1"},
        }),
        ("ping", _) => json!({}),
        ("tools/list", _) => json!({"tools": Vec::from_iter(server.tool.iter().map(listed))}),
        ("tools/call", Some((own, tool))) => {
            let arguments =
                message.pointer("/params/arguments").and_then(Value::as_object).cloned().unwrap_or_default();
            let outcome = tool.call(&mut log.state, &arguments);
            let (failed, text) = (outcome.is_err(), outcome.unwrap_or_else(|error| error));
            log.add(format!("call {name}/{own}"), Value::from(arguments).to_string(), text.clone(), failed);
            json!({"content": [{"type": "text", "text": text}], "isError": failed})
        }
        _ => {
            return Some(json!({"jsonrpc": "2.0", "id": id, "error": {"code": -32601, "message": "Method not found"}}));
        }
    };
    Some(json!({"jsonrpc": "2.0", "id": id, "result": result}))
}

impl Tool {
    fn call(&self, state: &mut Value, arguments: &Map<String, Value>) -> Result<String, String> {
        if let Some(missing) = self.takes.keys().find(|name| !arguments.contains_key(*name)) {
            return Err(format!("the argument {missing} is missing"));
        }
        let pointer = |text: &str| fill(text, arguments, |part| part.replace('~', "~0").replace('/', "~1"));
        let absent = || "there is no such record".to_owned();
        for Need { state: at, is, is_not, error } in &self.needs {
            let found = state.pointer(&pointer(at)).ok_or_else(absent)?;
            if is.as_ref().is_some_and(|is| is != found) || is_not.as_ref() == Some(found) {
                return Err(error.clone());
            }
        }
        let mut next = state.clone();
        for (at, value) in &self.sets {
            let (at, value) = (pointer(at), filled(value, arguments));
            match at.rsplit_once('/').and_then(|(parent, key)| Some((next.pointer_mut(parent)?, key))) {
                Some((Value::Array(items), "-")) => items.push(value),
                Some((Value::Object(members), key)) => {
                    drop(members.insert(key.replace("~1", "/").replace("~0", "~"), value))
                }
                _ => *next.pointer_mut(&at).ok_or_else(absent)? = value,
            }
        }
        let said = || fill(self.says.as_deref().unwrap_or("done"), arguments, |part| part);
        let result = self.returns.as_ref().map_or_else(|| Some(said()), |at| next.pointer(&pointer(at)).map(text_of));
        result.inspect(|_| *state = next).ok_or_else(absent)
    }
}

fn filled(value: &Value, arguments: &Map<String, Value>) -> Value {
    match value {
        Value::String(template) => {
            let whole = template.strip_prefix('{').and_then(|rest| arguments.get(rest.strip_suffix('}')?));
            whole.cloned().unwrap_or_else(|| fill(template, arguments, |part| part).into())
        }
        Value::Array(items) => items.iter().map(|item| filled(item, arguments)).collect(),
        Value::Object(members) => members.iter().map(|(key, inner)| (key.clone(), filled(inner, arguments))).collect(),
        other => other.clone(),
    }
}

/// In one pass, so that an argument cannot stand for another.
fn fill(template: &str, arguments: &Map<String, Value>, escape: impl Fn(String) -> String) -> String {
    let mut pieces = template.split('{');
    let start = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(start, |all, piece| {
        match piece.split_once('}').and_then(|(name, rest)| Some((arguments.get(name)?, rest))) {
            Some((value, rest)) => all + &escape(text_of(value)) + rest,
            None => all + "{" + piece,
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_argument_is_only_data_and_a_failed_call_changes_nothing() {
        let tool: Tool = toml::from_str(r#"sets = { "/log/-" = "{a} {b}", "/rows/{a}/n" = "{b}" }"#).unwrap();
        let mut state = json!({"log": [], "rows": {"{b}/": {}}});
        let mut call = |a: &str| tool.call(&mut state, json!({"a": a, "b": 2}).as_object().unwrap());
        assert!(call("{b}/").is_ok() && call("other").is_err());
        assert_eq!(state, json!({"log": ["{b}/ 2"], "rows": {"{b}/": {"n": 2}}}));
    }
}
