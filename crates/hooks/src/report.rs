//! What a hook is given, in the one form that the rest of the gate knows.

use std::path::PathBuf;

use scabbard_core::text::without_bom;
use scabbard_core::{Problem, digest, json};
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::{Client, Moment};

pub const LARGEST: u32 = 64 << 20;
const LONGEST_NAME: usize = 512;

pub(crate) struct Report {
    pub moment: Moment,
    pub session: Option<String>,
    pub folder: Option<PathBuf>,
    pub prompt: String,
    /// The prompt is a stranger's.
    pub is_foreign: bool,
    /// The id and the kind of the sub-agent that the report is from or about.
    pub helper: Option<String>,
    pub helper_kind: String,
    pub tool: String,
    /// The server and the tool, if it is an MCP server's.
    pub mcp: Option<(String, String)>,
    pub input: Map<String, Value>,
    /// The client's own name for the call.
    pub call: Option<String>,
    pub result: Value,
    pub is_error: bool,
}

#[derive(Deserialize)]
struct Payload {
    hook_event_name: String,
    session_id: Option<String>,
    cwd: Option<PathBuf>,
    prompt: Option<String>,
    #[serde(default)]
    is_foreign: bool,
    agent_id: Option<String>,
    agent_type: Option<String>,
    tool_name: Option<String>,
    tool_use_id: Option<String>,
    #[serde(default)]
    tool_input: Value,
    #[serde(default)]
    tool_response: Value,
    error: Option<Value>,
    #[serde(alias = "mcp_context")]
    mcp_server: Option<Server>,
}

#[derive(Deserialize)]
struct Server {
    #[serde(alias = "server_name")]
    name: String,
    tool_name: Option<String>,
}

impl Report {
    pub(crate) fn parse(client: &Client, payload: &[u8]) -> Result<Self, Problem> {
        let bad = |why: &dyn std::fmt::Display| {
            Problem::new(format!("this is no report of a hook of {}: {why:.200}", client.name))
                .hint("check the client's name in the hook's command")
        };
        json::check_count(payload).map_err(|why| Problem::new(format!("the report is too large: {why}")))?;
        let text = String::from_utf8_lossy(payload);
        let parsed = serde_json::from_str(without_bom(&text))
            .or_else(|_| serde_json::from_str(&whole_characters(without_bom(&text))));
        let said: Payload = parsed.map_err(|error| bad(&json::explain(&error)))?;
        let is_about_a_tool = said.tool_name.is_some();
        let moment = match client.events.get(&said.hook_event_name) {
            Some(Moment::Before | Moment::After) if !is_about_a_tool => return Err(bad(&"it names no tool")),
            Some(moment) => *moment,
            None if is_about_a_tool => return Err(bad(&format!("its event {} is not known", said.hook_event_name))),
            None => Moment::Other,
        };
        let names = [&said.session_id, &said.agent_id, &said.agent_type, &said.tool_name, &said.tool_use_id];
        if names.into_iter().flatten().any(|name| name.len() > LONGEST_NAME) {
            return Err(bad(&format!("a name or an id is longer than {LONGEST_NAME} bytes")));
        }
        let mut input = match said.tool_input {
            Value::Object(input) => input,
            Value::Null => Map::new(),
            other => [("input".into(), other)].into_iter().collect(),
        };
        input.retain(|key, _| !client.own_arguments.contains(key));
        let (tool, is_set) = (said.tool_name.unwrap_or_default(), |value: &Value| !value.is_null() && *value != false);
        let flagged = ["isError", "error"].iter().any(|key| said.tool_response.get(key).is_some_and(is_set));
        Ok(Self {
            moment,
            session: said.session_id.filter(|id| !id.is_empty()),
            folder: said.cwd.filter(|folder| folder.is_absolute()),
            prompt: said.prompt.unwrap_or_default(),
            is_foreign: said.is_foreign,
            helper: said.agent_id.filter(|id| !id.is_empty()),
            helper_kind: said.agent_type.unwrap_or_default(),
            mcp: split(client, &tool, said.mcp_server),
            tool,
            input,
            call: said.tool_use_id.filter(|id| !id.is_empty()),
            is_error: flagged || said.error.as_ref().is_some_and(is_set),
            result: said.error.filter(|_| said.tool_response.is_null()).unwrap_or(said.tool_response),
        })
    }

    /// What the reports before and after one call have in common.
    pub(crate) fn key(&self) -> String {
        self.call
            .clone()
            .unwrap_or_else(|| digest(format!("{} {}", self.tool, Value::from(self.input.clone())).as_bytes()))
    }
}

/// A name as any client may pass it on to its model.
pub(crate) fn flat(name: &str) -> String {
    name.replace(|c: char| !c.is_ascii_alphanumeric(), "_")
}

fn split(client: &Client, name: &str, server: Option<Server>) -> Option<(String, String)> {
    let rest = name.strip_prefix(client.mcp_prefix.as_deref().unwrap_or_default());
    let (server, tool) = match server {
        Some(Server { name, tool_name: Some(tool) }) => (name, tool),
        Some(Server { name: server, .. }) => {
            let tool = rest.and_then(|rest| rest.get(flat(&server).len()..)?.strip_prefix("__")).unwrap_or(name);
            (server, tool.into())
        }
        None => rest.filter(|_| client.mcp_prefix.is_some())?.split_once("__").map(|(a, b)| (a.into(), b.into()))?,
    };
    // The first slash of an action's name ends the server's.
    Some((format!("{server:.100}").replace('/', "_"), format!("{tool:.200}")))
}

/// JavaScript writes half of a character where it has cut a text short, which is no JSON to a strict reader.
fn whole_characters(text: &str) -> String {
    let (mut mended, mut rest) = (String::with_capacity(text.len()), text);
    while let Some((before, after)) = rest.split_once('\\') {
        let unit = after.strip_prefix('u').and_then(|digits| u16::from_str_radix(digits.get(..4)?, 16).ok());
        let is_half = unit.is_some_and(|unit| (0xd800..0xe000).contains(&unit));
        let length = if is_half { 5 } else { after.chars().next().map_or(0, char::len_utf8) };
        let (escape, more) = after.split_at_checked(length).unwrap_or((after, ""));
        mended.extend([before, "\\", if is_half { "ufffd" } else { escape }]);
        rest = more;
    }
    mended + rest
}
