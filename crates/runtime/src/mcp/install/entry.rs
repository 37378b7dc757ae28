//! Turns a server as a client describes it into a table of `scabbard.toml`.

use std::collections::BTreeMap;

use scabbard_core::json::text_of;
use serde_json::{Map, Value, json};

use super::client::Client;
use crate::mcp::add::table_of;
use crate::secrets::is_secret;

/// With these the client withholds some of a server's tools, which it could not do by the server's name any more.
const FILTERS: [&str; 8] = [
    "tools",
    "default_tools_approval_mode",
    "enabled_tools",
    "disabled_tools",
    "includeTools",
    "excludeTools",
    "disabledTools",
    "toolFilter",
];
/// With these the server gets something that only the client can give it.
const CLIENTS_OWN: [&str; 4] = ["envFile", "headersHelper", "authProviderType", "auth"];
const KEPT: [&str; 18] = [
    "type",
    "transport",
    "command",
    "args",
    "env",
    "cwd",
    "url",
    "httpUrl",
    "headers",
    "http_headers",
    "env_http_headers",
    "bearer_token_env_var",
    "env_vars",
    "oauth",
    "disabled",
    "enabled",
    "description",
    "name",
];
/// A value after one of these is taken for a secret. A wrong guess only keeps the server out of the project's file.
const SECRET_WORDS: [&str; 7] = ["key", "token", "secret", "passw", "auth", "bearer", "credential"];
const CONTAINERS: [&str; 2] = ["docker", "podman"];

pub(super) struct Converted {
    pub table: Map<String, Value>,
    /// The variables that the gateway needs from the client, each as the client would fill it in.
    pub variables: BTreeMap<String, String>,
    /// It has a secret written out.
    pub has_secret: bool,
    /// The keys that mean nothing to the gateway.
    pub dropped: Vec<String>,
}

struct Converter<'a> {
    client: &'a Client,
    variables: BTreeMap<String, String>,
    has_secret: bool,
    /// A variable that only the client can fill in.
    unknown: Option<String>,
}

/// The error says why the server stays where it is. `is_local` says that it belongs to one project.
pub(super) fn convert(entry: &Value, client: &Client, is_local: bool) -> Result<Converted, String> {
    let text = |key: &str| entry.get(key).and_then(Value::as_str);
    let texts = |key: &str| entry.get(key).and_then(Value::as_array).into_iter().flatten().map(text_of);
    let pairs = |key: &str| {
        entry
            .get(key)
            .and_then(Value::as_object)
            .into_iter()
            .flatten()
            .map(|(name, value)| (name.clone(), text_of(value)))
    };
    let kind = text("type").or(text("transport"));
    let has = |key: &&str| entry.get(key).is_some_and(|value| *value != json!([]));
    match text("command").map(|program| program.rsplit('/').next().unwrap_or(program)) {
        _ if entry.get("disabled") == Some(&json!(true)) || entry.get("enabled") == Some(&json!(false)) => {
            Err("it is switched off".to_owned())
        }
        _ if let Some(key) = FILTERS.into_iter().chain(CLIENTS_OWN).find(has) => {
            Err(format!("it has `{key}`, which only the client can honour"))
        }
        Some("scabbard") => Err("it is behind Scabbard already".into()),
        Some(program) if CONTAINERS.contains(&program) => Err(format!("{program} cannot run in a sandbox")),
        Some(_) => Ok(()),
        None if kind
            .map_or(client.url_is_sse && text("httpUrl").is_none(), |kind| !kind.to_lowercase().contains("http")) =>
        {
            Err("the gateway speaks only stdio and Streamable HTTP".into())
        }
        None => text("httpUrl")
            .or(text("url"))
            .filter(|url| !url.contains("${"))
            .map(drop)
            .ok_or("it has no command, and no fixed URL".into()),
    }?;
    let mut converter = Converter { client, variables: BTreeMap::new(), has_secret: false, unknown: None };
    let mut flag = String::new();
    let word = |word: String| {
        let key = std::mem::replace(&mut flag, if word.starts_with('-') { word.clone() } else { String::new() });
        if word == "." && !is_local { "${workspace}".into() } else { converter.spell(&key, &word) }
    };
    let command: Vec<_> = text("command").map(String::from).into_iter().chain(texts("args")).map(word).collect();
    let mut spell = |(name, value): (String, String)| (name.clone(), Value::from(converter.spell(&name, &value)));
    let variables: Map<_, _> = pairs("env").map(&mut spell).collect();
    let mut headers: Map<_, _> = pairs("headers").chain(pairs("http_headers")).map(&mut spell).collect();
    let folder = text("cwd").map(|folder| converter.spell("", folder));
    let bearer = text("bearer_token_env_var").map(|name| ("Authorization".into(), "Bearer ", name.into()));
    for (header, start, name) in pairs("env_http_headers").map(|(header, name)| (header, "", name)).chain(bearer) {
        headers.insert(header, format!("{start}{}", converter.variable(&name, &name)).into());
    }
    let passed: Vec<_> = texts("env_vars").inspect(|name| drop(converter.variable(name, name))).collect();
    let url = text("httpUrl").or(text("url")).filter(|_| command.is_empty());
    converter.has_secret |= url.is_some_and(|url| is_secret("url", url));
    let oauth = entry.get("oauth").map(|oauth| {
        table_of([
            ("client_id", json!(oauth.get("clientId"))),
            ("port", json!(oauth.get("callbackPort"))),
            ("scopes", json!(oauth.get("scopes").filter(|all| all.is_array()))),
        ])
    });
    let table = table_of([
        ("command", command.into()),
        ("folder", json!(folder)),
        ("url", json!(url)),
        ("pass", passed.into()),
        ("env", variables.into()),
        ("headers", headers.into()),
        ("oauth", json!(oauth)),
    ]);
    let Converter { variables, has_secret, unknown, .. } = converter;
    let is_dropped = |key: &&String| !KEPT.contains(&key.as_str()) && !client.carries.contains(key);
    let dropped = entry.as_object().into_iter().flat_map(Map::keys).filter(is_dropped).cloned().collect();
    match unknown {
        Some(name) => Err(format!("it uses ${{{name}}}, which only the client can fill in")),
        None => Ok(Converted { table, variables, has_secret, dropped }),
    }
}

impl Converter<'_> {
    /// The value of `key`, with the client's variables written as Scabbard's.
    fn spell(&mut self, key: &str, text: &str) -> String {
        let (mut spelt, mut rest, mut literal) = (String::new(), text, String::new());
        while let Some((before, after)) = rest.split_once('$').filter(|_| self.client.variable.is_some()) {
            let end = after.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(after.len());
            let bare = after.split_at_checked(end).filter(|_| self.client.bare_variables && end > 0);
            let named = after.strip_prefix('{').and_then(|inner| inner.split_once('}')).or(bare);
            let filled = named.map_or("$".into(), |(inner, _)| match inner.split_once(':') {
                None if inner == "workspaceFolder" => "${workspace}".into(),
                None if inner == "userHome" => "${HOME}".into(),
                Some(("env", name)) => self.variable(name, name),
                Some(("input", name)) => {
                    let own = format!(
                        "SCABBARD_INPUT_{}",
                        name.to_ascii_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_")
                    );
                    self.variables.insert(own.clone(), format!("${{{inner}}}"));
                    format!("${{{own}}}")
                }
                _ if self.client.variable.as_ref().is_some_and(|shape| shape.contains("env:")) => {
                    self.unknown.insert(inner.into()).clone()
                }
                other => self.variable(other.map_or(inner, |(name, _)| name), inner),
            });
            (spelt, literal, rest) =
                (spelt + before + &filled, literal + before, named.map_or(after, |(_, after)| after));
        }
        literal += rest;
        let (before, last) = literal.rsplit_once([' ', '=', ':']).unwrap_or(("", &literal));
        let before = format!("{key} {before}").to_ascii_lowercase();
        let follows_word = !last.is_empty() && SECRET_WORDS.iter().any(|word| before.contains(word));
        self.has_secret |= follows_word || (literal.len() >= 8 && is_secret(key, &literal));
        spelt + &rest.replace("${", "$${")
    }

    fn variable(&mut self, name: &str, inner: &str) -> String {
        self.variables.insert(name.into(), self.client.variable.as_deref().unwrap_or_default().replace("NAME", name));
        format!("${{{inner}}}")
    }
}
