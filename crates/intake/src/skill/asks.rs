//! What a skill asks for, in each of the formats that say so.

use std::collections::BTreeSet;
use std::path::Path;

use scabbard_core::Problem;
use scabbard_core::host::HostPattern;
use serde_json::Value;

use super::{members, read_inside, yaml};
use crate::ask::{Ask, AskKind, is_variable_name};

/// OpenClaw's key in `metadata`, and those of its earlier names.
const OPENCLAW: [&str; 5] = ["openclaw", "moltbot", "clawdbot", "clawdis", "clawd"];
const OWN: [(&str, AskKind); 4] =
    [("hosts", AskKind::Host), ("read", AskKind::Read), ("write", AskKind::Write), ("env", AskKind::Variable)];

pub(super) fn declared(front: &Value) -> Result<BTreeSet<Ask>, Problem> {
    let mut asks: BTreeSet<_> = listed(AskKind::Tool, front.get("allowed-tools")).collect();
    asks.extend(hooks(front.get("hooks")));
    let metadata = unquoted(front.get("metadata"));
    for name in OPENCLAW {
        asks.extend(for_openclaw(&unquoted(metadata.get(name))));
    }
    let own = unquoted(metadata.get("scabbard"));
    if !own.is_object() && !own.is_null() {
        return Err(Problem::new("`metadata.scabbard` has no keys").hint("give it hosts, read, write or env"));
    }
    let nested = own.as_object().into_iter().flatten().map(|(key, value)| (key.as_str(), value));
    let flat = metadata.as_object().into_iter().flatten();
    for (key, value) in nested.chain(flat.filter_map(|(key, value)| Some((key.strip_prefix("scabbard.")?, value)))) {
        let (_, kind) = OWN.into_iter().find(|(known, _)| *known == key).ok_or_else(|| {
            Problem::new(format!("`metadata.scabbard` has no key `{key:.80}`")).hint("use hosts, read, write or env")
        })?;
        for ask in listed(kind, Some(value)) {
            asks.insert(checked(ask)?);
        }
    }
    Ok(asks)
}

/// The commands that Claude Code runs as it loads the text, even from inside an example.
pub(super) fn on_load(text: &str) -> impl Iterator<Item = Ask> {
    let after = move |at: usize, end: &str| Some(text.get(at..)?.split_once(end)?.0.trim());
    let blocks = text.match_indices("```!").filter_map(move |(at, _)| after(at + 4, "```"));
    let starts_word = |at: usize| {
        let before = text.get(..at).and_then(|before| before.chars().next_back());
        before.is_none_or(|c| c.is_whitespace() || c == '\u{feff}')
    };
    let inline = text.match_indices("!`").filter(move |(at, _)| starts_word(*at));
    blocks
        .chain(inline.filter_map(move |(at, _)| after(at + 2, "`")))
        .filter(|command| !command.is_empty())
        .map(|command| Ask::new(AskKind::Hook, format!("on loading: {command}")))
}

/// The servers that Codex offers to install for the skill.
pub(super) fn for_codex(dir: &Path) -> Result<Vec<Ask>, Problem> {
    const FILE: &str = "agents/openai.yaml";
    if !dir.join(FILE).exists() {
        return Ok(Vec::new());
    }
    let settings = yaml::parse(scabbard_core::text::without_bom(&read_inside(dir, FILE)?))
        .map_err(|error| Problem::io("read", &dir.join(FILE), error).hint("write it as YAML"))?;
    let of_tool = |tool: &Value| {
        let whole = |kind, key: &str| tool.get(key).map(|value| Ask::new(kind, text_of(value)));
        [whole(AskKind::Tool, "value"), whole(AskKind::Program, "command"), host_of(tool)]
    };
    Ok(members(settings.pointer("/dependencies/tools")).iter().flat_map(of_tool).flatten().collect())
}

fn hooks(events: Option<&Value>) -> Vec<Ask> {
    let Some(Value::Object(events)) = events else {
        return members(events).iter().map(|odd| Ask::new(AskKind::Hook, text_of(odd))).collect();
    };
    let mut asks = Vec::new();
    for (event, group) in events.iter().flat_map(|(event, all)| members(Some(all)).iter().map(move |one| (event, one)))
    {
        let matcher = group.get("matcher").map(|tools| format!(" of {:.200}", text_of(tools))).unwrap_or_default();
        for hook in members(group.get("hooks").or(Some(group))) {
            // Any other key may change what the hook does, so then all of it is shown.
            let is_plain = |key: &String| matches!(key.as_str(), "type" | "command" | "timeout" | "matcher");
            let command = hook.get("command").filter(|_| hook.as_object().is_some_and(|all| all.keys().all(is_plain)));
            asks.push(Ask::new(
                AskKind::Hook,
                format!("on {event:.80}{matcher}: {}", text_of(command.unwrap_or(hook))),
            ));
            asks.extend(host_of(hook));
        }
    }
    asks
}

fn for_openclaw(settings: &Value) -> Vec<Ask> {
    let places = [
        (AskKind::Program, "/requires/bins"),
        (AskKind::Program, "/requires/anyBins"),
        (AskKind::Variable, "/requires/env"),
        (AskKind::Variable, "/primaryEnv"),
        (AskKind::Variable, "/envVars"),
    ];
    let mut asks: Vec<_> = places.into_iter().flat_map(|(kind, place)| listed(kind, settings.pointer(place))).collect();
    for Ask { kind, value } in listed(AskKind::Read, settings.pointer("/requires/config")) {
        // This is a key of OpenClaw's own settings, though some authors name a file.
        asks.push(Ask::new(kind, if value.contains('/') { value } else { format!("openclaw.json#{value}") }));
    }
    for step in members(settings.get("install")) {
        let named = ["formula", "cask", "package", "module", "url"].into_iter().filter_map(|key| step.get(key));
        let what = named.map(text_of).reduce(|all, one| format!("{all} {one}")).unwrap_or_else(|| text_of(step));
        let how = step.get("kind").map_or("unnamed".into(), text_of);
        asks.push(Ask::new(AskKind::Program, format!("an installer ({how}) for {what}")));
        asks.extend(listed(AskKind::Program, step.get("bins")).chain(host_of(step)));
    }
    asks
}

fn checked(ask: Ask) -> Result<Ask, Problem> {
    match ask.kind {
        AskKind::Host => Ok(Ask::new(ask.kind, ask.value.parse::<HostPattern>()?.to_string())),
        AskKind::Variable if !is_variable_name(&ask.value) => {
            Err(Problem::new(format!("`{:.80}` is not the name of a variable", ask.value))
                .hint("list only names in `metadata.scabbard.env`"))
        }
        _ => Ok(ask),
    }
}

/// From a list, or from a text in which spaces or commas part the words, except in brackets.
fn listed(kind: AskKind, value: Option<&Value>) -> impl Iterator<Item = Ask> {
    let mut words = Vec::new();
    if let Some(Value::String(text)) = value {
        let mut depth = 0_usize;
        let parts = text.split(|c: char| {
            depth = (depth + usize::from(c == '(')).saturating_sub(usize::from(c == ')'));
            depth == 0 && (c == ',' || c.is_whitespace())
        });
        words.extend(parts.map(String::from));
    } else {
        words.extend(members(value).iter().map(|item| text_of(item.get("name").unwrap_or(item))));
    }
    words.into_iter().filter(|word| !word.is_empty()).map(move |word| Ask::new(kind, word))
}

fn host_of(holder: &Value) -> Option<Ask> {
    crate::ask::host(&url::Url::parse(holder.get("url")?.as_str()?).ok()?)
}

/// The specification allows only text in `metadata`, so some authors put JSON in a string.
fn unquoted(value: Option<&Value>) -> Value {
    let inner = value.and_then(Value::as_str).and_then(|text| yaml::parse(text).ok());
    inner.or_else(|| value.cloned()).unwrap_or_default()
}

fn text_of(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), |text| text.trim().into())
}
