//! What the gateway knows of the client behind a request, and what differs between the eras.

use std::sync::Arc;

use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::wire::{self, Answer, Id, Message, Object, Request};

/// The revision that has no `initialize`, and those that have, the latest first.
pub(crate) const NEW: &str = "2026-07-28";
pub(crate) const OLD: [&str; 4] = ["2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"];

pub(crate) const VERSION: &str = "io.modelcontextprotocol/protocolVersion";
pub(crate) const SERVER_INFO: &str = "io.modelcontextprotocol/serverInfo";
pub(crate) const SUBSCRIPTION: &str = "io.modelcontextprotocol/subscriptionId";
const CLIENT_INFO: &str = "io.modelcontextprotocol/clientInfo";
const CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";
const LOG_LEVEL: &str = "io.modelcontextprotocol/logLevel";
/// The result of a task would come by another request than the one that was decided on.
const TASKS: &str = "io.modelcontextprotocol/tasks";

pub(crate) const LEVELS: [&str; 8] = ["debug", "info", "notice", "warning", "error", "critical", "alert", "emergency"];
const CACHED: [&str; 6] =
    ["server/discover", "tools/list", "prompts/list", "resources/list", "resources/templates/list", "resources/read"];
const OLD_NOT_FOUND: i64 = -32002;

#[derive(Debug, Clone)]
pub(crate) struct Client {
    pub version: &'static str,
    pub capabilities: Value,
    pub info: Value,
    /// The least level that it wants logged.
    pub level: Option<String>,
}

/// One request's client, and the way back to it.
#[derive(Clone)]
pub(crate) struct Asker {
    pub id: Id,
    pub client: Arc<Client>,
    pub reply: mpsc::Sender<Message>,
    /// Those of a request in the new era that came by HTTP.
    pub headers: Option<Arc<http::HeaderMap>>,
}

impl Default for Client {
    fn default() -> Self {
        Self { version: OLD[0], capabilities: json!({}), info: own_info(), level: None }
    }
}

impl Client {
    pub(crate) fn initializing(params: &Object) -> Self {
        let wanted = params.read::<String>("protocolVersion");
        let version = OLD.into_iter().find(|known| Some(*known) == wanted.as_deref()).unwrap_or(OLD[0]);
        let capabilities = without_tasks(params.read("capabilities").filter(Value::is_object).unwrap_or(json!({})));
        Self { version, capabilities, info: params.read("clientInfo").unwrap_or_else(own_info), level: None }
    }

    pub(crate) fn is_in_new_era(request: &Request) -> bool {
        request.method == "server/discover" || request.params.meta().get(VERSION).is_some()
    }

    /// The client of a request in the new era.
    pub(crate) fn stated_in(request: &Request) -> Result<Self, Object> {
        let meta = request.params.meta();
        let missing = |key| wire::error(wire::INVALID_PARAMS, &format!("`_meta` lacks {key}"));
        let version: String = meta.read(VERSION).ok_or_else(|| missing(VERSION))?;
        if version != NEW {
            let data = json!({"supported": [NEW], "requested": version});
            return Err(wire::error(wire::UNSUPPORTED_VERSION, "unsupported protocol version").with("data", &data));
        }
        let capabilities =
            without_tasks(meta.read(CAPABILITIES).filter(Value::is_object).ok_or_else(|| missing(CAPABILITIES))?);
        let info = meta.read(CLIENT_INFO).unwrap_or_else(own_info);
        Ok(Self { version: NEW, capabilities, info, level: meta.read(LOG_LEVEL) })
    }

    pub(crate) fn is_new(&self) -> bool {
        self.version == NEW
    }

    /// Makes `params` say who asks, as a server of that era expects.
    pub(crate) fn sign(&self, params: &mut Object, server_is_new: bool) {
        params.remove(&["task"]);
        if server_is_new {
            params.edit_meta(|meta| {
                meta.set(VERSION, NEW);
                meta.set(CAPABILITIES, &self.capabilities);
                meta.set_if_missing(CLIENT_INFO, &self.info);
                // The old era logs unless it is told not to.
                let level = self.level.as_deref().or(LEVELS.first().copied().filter(|_| !self.is_new()));
                level.into_iter().for_each(|level| meta.set(LOG_LEVEL, level));
            });
        } else if self.is_new() {
            params.edit_meta(|meta| meta.remove(&[VERSION, CAPABILITIES, CLIENT_INFO, LOG_LEVEL]));
        }
    }

    /// The capability that the client lacks for a server's request, if it does.
    pub(crate) fn lacks(&self, request: &Request) -> Option<&'static str> {
        let known = ["sampling", "elicitation", "roots"].into_iter().find(|name| request.method.starts_with(name));
        known.filter(|name| self.capabilities.get(name).is_none())
    }

    pub(crate) fn wants_logged(&self, notification: &Request) -> bool {
        let rank = |level: Option<&str>| LEVELS.iter().position(|known| Some(*known) == level);
        match &self.level {
            Some(least) => rank(notification.params.read("level")) >= rank(Some(least)),
            None => !self.is_new(),
        }
    }

    /// `answer` as a client of this era expects it.
    pub(crate) fn fit(&self, method: &str, mut answer: Answer) -> Answer {
        match &mut answer {
            Ok(result) if self.is_new() => {
                result.set_if_missing("resultType", "complete");
                if CACHED.contains(&method) && !needs_input(result) {
                    result.set_if_missing("ttlMs", &0);
                    result.set_if_missing("cacheScope", "private");
                }
            }
            Ok(result) => {
                result.remove(&["resultType"]);
                // The old era has only objects there. The text beside it says the same.
                if result.get("structuredContent").is_some_and(|value| !value.get().starts_with('{')) {
                    result.remove(&["structuredContent"]);
                }
            }
            Err(error) if self.is_new() && error.read("code") == Some(OLD_NOT_FOUND) => {
                error.set("code", &wire::INVALID_PARAMS)
            }
            Err(_) => {}
        }
        answer
    }

    pub(crate) fn no_such_resource(&self, uri: &str) -> Object {
        let code = if self.is_new() { wire::INVALID_PARAMS } else { OLD_NOT_FOUND };
        wire::error(code, "no server has this resource").with("data", &json!({"uri": uri}))
    }
}

impl Asker {
    pub(crate) async fn tell(&self, notification: Request) {
        // A client that is gone needs no news.
        let _ = self.reply.send(Message::Notification(notification)).await;
    }
}

pub(crate) fn needs_input(result: &Object) -> bool {
    result.read::<String>("resultType").is_some_and(|kind| kind == "input_required")
}

pub(crate) fn own_info() -> Value {
    json!({"name": "scabbard", "version": env!("CARGO_PKG_VERSION")})
}

pub(crate) fn without_tasks(mut capabilities: Value) -> Value {
    capabilities.as_object_mut().map(|all| all.shift_remove("tasks"));
    capabilities.get_mut("extensions").and_then(Value::as_object_mut).map(|all| all.shift_remove(TASKS));
    capabilities
}
