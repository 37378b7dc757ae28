//! The answer to `initialize` and `server/discover`: the one server's own, or one for all of them.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use serde_json::{Value, json};

use super::{Session, failed};
use crate::client::{Client, NEW, own_info};
use crate::pins::Kind;
use crate::upstream::{Connection, Upstream};
use crate::wire::{Answer, Object, Request};

/// How long one server of several may hold up the others. Clients give up on all of them after about 30 seconds.
pub(crate) const OTHERS_WAIT: Duration = Duration::from_secs(12);

impl Session {
    /// The servers that are there. With only one, its failure is the request's.
    pub(crate) async fn connections(&self) -> Result<Vec<(&Arc<Upstream>, Arc<Connection>)>, Object> {
        let connect = async |upstream: &Arc<Upstream>| {
            let wait = match upstream.is_missed() {
                _ if !self.merges() => return upstream.connect().await.map(Some),
                true => Duration::ZERO,
                false => OTHERS_WAIT,
            };
            let connection = tokio::time::timeout(wait, upstream.connect()).await.ok().and_then(Result::ok);
            upstream.miss();
            Ok(connection)
        };
        let attempts: Vec<_> = self.upstreams.iter().map(connect).collect();
        let connections = join_all(attempts).await.into_iter().collect::<Result<Vec<_>, _>>().map_err(failed)?;
        Ok(self
            .upstreams
            .iter()
            .zip(connections)
            .filter_map(|(upstream, connection)| Some((upstream, connection?)))
            .collect())
    }

    pub(super) async fn greet(self: &Arc<Self>, client: &Client) -> Answer {
        let connections = self.connections().await?;
        // Instructions are searched for the names of the other servers' tools.
        if self.merges() && connections.iter().any(|(_, connection)| connection.hello.get("instructions").is_some()) {
            let (_, listings) = self.gather(client, &Request::new("tools/list", Object::default()), Kind::Tool).await?;
            listings.iter().for_each(|(upstream, _, tools)| self.note_names(upstream, tools));
        }
        let only = connections.first().map(|(_, connection)| connection).filter(|_| !self.merges());
        let mut hello = only.map(|only| only.hello.clone()).unwrap_or_default();
        let (mut capabilities, mut instructions) =
            (only.map_or(json!({}), |only| only.capabilities.clone()), Vec::new());
        for (upstream, connection) in &connections {
            for name in ["tools", "prompts", "resources", "logging", "completions"]
                .into_iter()
                .filter(|name| connection.offers(name))
            {
                add(&mut capabilities, name, connection.capabilities.get(name));
            }
            let given = connection.hello.read::<String>("instructions").filter(|text| !text.is_empty());
            let given = given.map(|text| Object::default().with("instructions", &text));
            let admitted = self.admit(upstream, Kind::Instructions, Vec::from_iter(given)).map_err(failed)?;
            let text = admitted
                .iter()
                .filter(|item| !item.is_withheld)
                .find_map(|item| item.definition.read::<String>("instructions"));
            instructions.extend(
                text.map(|text| if self.merges() { format!("## {}\n\n{text}", upstream.server.name) } else { text }),
            );
        }
        // A review, or a server that comes late, changes the lists whatever the servers do.
        for name in ["tools", "prompts", "resources"] {
            if capabilities.get(name).is_some() || connections.len() < self.upstreams.len() {
                add(&mut capabilities, name, Some(&json!({"listChanged": true})));
            }
        }
        hello.remove(&["instructions", "protocolVersion", "supportedVersions", "serverInfo"]);
        hello.set("capabilities", &capabilities);
        if !instructions.is_empty() {
            hello.set("instructions", &instructions.join("\n\n"));
        }
        if client.is_new() {
            return Ok(hello.with("supportedVersions", &[NEW]));
        }
        hello.remove(&["ttlMs", "cacheScope"]);
        let info = only.and_then(|only| only.info.clone()).unwrap_or_else(own_info);
        Ok(hello.with("protocolVersion", client.version).with("serverInfo", &info))
    }
}

/// Adds a capability, with each of its features that is on.
fn add(capabilities: &mut Value, name: &str, features: Option<&Value>) {
    let own = capabilities.as_object_mut().and_then(|all| all.entry(name).or_insert(json!({})).as_object_mut());
    let on =
        features.and_then(Value::as_object).into_iter().flatten().filter(|(_, value)| **value == Value::Bool(true));
    if let Some(own) = own {
        own.extend(on.map(|(key, value)| (key.clone(), value.clone())));
    }
}
