//! The tools, prompts and templates that a client is offered: gathered from every page of every server, checked
//! against their pins, and given names that cannot collide.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use scabbard_core::digest;
use scabbard_core::tool::Contract;
use serde_json::Value;
use tokio::time::timeout;

use crate::client::{Asker, Client};
use crate::pins::{Kind, Standing};
use crate::session::{OTHERS_WAIT, Session, failed};
use crate::upstream::{Connection, Upstream};
use crate::wire::{self, Answer, Object, Request};
use crate::{OWN_SERVER, detach, lock};

/// Clients put `mcp__scabbard__` before a name, and allow 64 characters in all.
const LONGEST_NAME: usize = 49;
const MOST_ITEMS: usize = 10_000;
const SLOWEST_LIST: Duration = Duration::from_secs(50);

pub(crate) struct Tool {
    /// As the server calls it, and as the client does.
    pub name: String,
    pub offered: String,
    pub is_withheld: bool,
    pub contract: Arc<Contract>,
    /// The schema, if it has some arguments go into headers.
    pub mirrors: Option<Value>,
    pub definition: Object,
}

pub(crate) struct Item {
    pub name: String,
    pub definition: Object,
    pub is_withheld: bool,
    is_reviewed: bool,
}

/// A server's first page without its items, and the items of all pages.
type Listing = (Object, Vec<Object>);

impl Session {
    pub(crate) async fn list_tools(self: &Arc<Self>, asker: &Asker, request: Request) -> Answer {
        let (page, listings) = self.gather(&asker.client, &request, Kind::Tool).await?;
        // Every server's names must be known before any description is searched for them.
        listings.iter().for_each(|(upstream, _, items)| self.note_names(upstream, items));
        let mut offered = Vec::new();
        for (upstream, connection, items) in listings {
            let tools = self.keep_tools(upstream, &connection, items).map_err(failed)?;
            let shown = tools.iter().filter(|tool| !tool.is_withheld);
            offered.extend(shown.map(|tool| tool.definition.clone().with("name", &tool.offered)));
        }
        for tool in offered.iter_mut().filter(|_| !asker.client.is_new()) {
            // The old era has only objects for results.
            if tool.read::<Object>("outputSchema").is_some_and(|schema| schema.read("type") != Some("object")) {
                tool.remove(&["outputSchema"]);
            }
        }
        Ok(page.with(Kind::Tool.key(), &offered))
    }

    pub(crate) async fn list_prompts(self: &Arc<Self>, asker: &Asker, request: Request) -> Answer {
        let (page, listings) = self.gather(&asker.client, &request, Kind::Prompt).await?;
        let mut offered = Vec::new();
        for (upstream, _, items) in listings {
            let shown =
                self.admit(upstream, Kind::Prompt, items).map_err(failed)?.into_iter().filter(|item| !item.is_withheld);
            offered.extend(shown.map(|item| item.definition.with("name", &self.offered(upstream, &item.name))));
        }
        Ok(page.with(Kind::Prompt.key(), &offered))
    }

    /// A server's tools, listed anew if it has said that they changed.
    pub(crate) async fn tools_of(self: &Arc<Self>, upstream: &Arc<Upstream>) -> Result<Arc<Vec<Tool>>, String> {
        let connection = upstream.connect().await?;
        let known = lock(&connection.tools).clone();
        if let Some(tools) = known {
            return Ok(tools);
        }
        let (_, items) = self.pages(upstream, &connection, &self.first_client(), Kind::Tool, Object::default()).await?;
        self.note_names(upstream, &items);
        self.keep_tools(upstream, &connection, items)
    }

    /// The name that the client knows a server's tool or prompt by. It depends on nothing but the two names.
    pub(crate) fn offered(&self, upstream: &Upstream, name: &str) -> String {
        match upstream.server.name.as_str() {
            OWN_SERVER => format!("{OWN_SERVER}_{name}"),
            server if self.merges() => merged(server, name),
            _ => name.into(),
        }
    }

    /// The server whose tool or prompt the client knows as `offered`.
    pub(crate) fn owner_of(&self, offered: &str) -> Option<&Arc<Upstream>> {
        self.upstreams.iter().rev().find(|upstream| match upstream.server.name.as_str() {
            OWN_SERVER => offered.strip_prefix(OWN_SERVER).is_some_and(|rest| rest.starts_with('_')),
            server => !self.merges() || offered.strip_prefix(server).is_some_and(|rest| rest.starts_with("__")),
        })
    }

    /// Lists one kind of thing at every server. The first value has what the one server's result held besides.
    pub(crate) async fn gather(
        self: &Arc<Self>,
        client: &Client,
        request: &Request,
        kind: Kind,
    ) -> Result<(Object, Vec<(&Arc<Upstream>, Arc<Connection>, Vec<Object>)>), Object> {
        if request.params.read::<String>("cursor").is_some_and(|cursor| !cursor.is_empty()) {
            return Err(wire::error(wire::INVALID_PARAMS, "this list has one page, and so no cursor"));
        }
        let connections = self.connections().await?;
        let list = |(upstream, connection): &(&Arc<Upstream>, Arc<Connection>)| {
            self.list(Arc::clone(upstream), Arc::clone(connection), client, kind, &request.params)
        };
        let listings = join_all(connections.iter().map(list).collect::<Vec<_>>()).await;
        let (mut first, mut all) = (None, Vec::new());
        for ((upstream, _), listing) in connections.into_iter().zip(listings) {
            match listing {
                Ok((connection, (page, items))) => {
                    first.get_or_insert(if self.merges() { Object::default() } else { page });
                    all.push((upstream, connection, items));
                }
                Err(why) if self.merges() => (self.gateway.notice)(&why),
                Err(why) => return Err(failed(why)),
            }
        }
        Ok((first.unwrap_or_default(), all))
    }

    /// Tries once more if the connection turns out to have ended, as when a remote server has started anew.
    async fn list(
        self: &Arc<Self>,
        upstream: Arc<Upstream>,
        mut connection: Arc<Connection>,
        client: &Client,
        kind: Kind,
        params: &Object,
    ) -> Result<(Arc<Connection>, Listing), String> {
        let mut listing = self.pages(&upstream, &connection, client, kind, params.clone()).await;
        if listing.is_err() && connection.link.has_ended() {
            connection = upstream.connect().await?;
            listing = self.pages(&upstream, &connection, client, kind, params.clone()).await;
        }
        Ok((connection, listing?))
    }

    pub(crate) async fn pages(
        self: &Arc<Self>,
        upstream: &Upstream,
        connection: &Arc<Connection>,
        client: &Client,
        kind: Kind,
        mut params: Object,
    ) -> Result<Listing, String> {
        let (mut first, mut items, mut cursors, mut size) = (None, Vec::new(), HashSet::new(), 0);
        let read = async {
            // Some servers have tools and do not say so.
            while kind == Kind::Tool || connection.offers(kind.capability()) {
                let request = Request::new(kind.method(), params.clone());
                let mut page =
                    match connection.request(client, request).answer().await.map_err(|failure| failure.why)? {
                        Err(error)
                            if error.read("code") == Some(wire::NO_SUCH_METHOD)
                                || !connection.offers(kind.capability()) =>
                        {
                            break;
                        }
                        other => other.map_err(|error| upstream.refused(kind.method(), &error))?,
                    };
                size += page.get(kind.key()).map_or(0, |list| list.get().len());
                items.extend(
                    page.read::<Vec<Object>>(kind.key()).ok_or(format!("answered {} with no list", kind.method()))?,
                );
                let cursor = page.read::<String>("nextCursor").filter(|cursor| !cursor.is_empty());
                page.remove(&[kind.key(), "nextCursor"]);
                first.get_or_insert(page);
                match cursor {
                    _ if items.len().max(cursors.len()) > MOST_ITEMS || size > wire::LARGEST => {
                        return Err(format!("lists more than the limit of {MOST_ITEMS} {} or 64 MiB", kind.key()));
                    }
                    Some(cursor) if cursors.insert(digest(cursor.as_bytes())) => params.set("cursor", &cursor),
                    _ => break,
                }
            }
            Ok(())
        };
        let among_others = self.merges().then(|| lock(&connection.lists_within).unwrap_or(OTHERS_WAIT));
        let patience = upstream.server.patience;
        let done = timeout(among_others.map_or(patience, |wait| wait.min(patience)), read).await.unwrap_or_else(|_| {
            if among_others == Some(OTHERS_WAIT) {
                detach(Arc::clone(self).await_list(Arc::clone(connection), client.clone(), kind));
            }
            Err(format!("did not answer {} in time", kind.method()))
        });
        done.map(|()| (first.unwrap_or_default(), items)).map_err(|why| upstream.says(&why))
    }

    /// Has the client list again if the server turns out to be only slow.
    async fn await_list(self: Arc<Self>, connection: Arc<Connection>, client: Client, kind: Kind) {
        let session = Arc::downgrade(&self);
        drop(self);
        let mut exchange = connection.request(&client, Request::new(kind.method(), Object::default()));
        if let (Ok(Ok(Ok(_))), Some(session)) = (timeout(SLOWEST_LIST, exchange.answer()).await, session.upgrade()) {
            *lock(&connection.lists_within) = Some(SLOWEST_LIST);
            session.announce(kind.capability()).await;
        }
    }

    /// Checks definitions against the server's pins, and tells the user of what is newly withheld.
    pub(crate) fn admit(
        self: &Arc<Self>,
        upstream: &Upstream,
        kind: Kind,
        definitions: Vec<Object>,
    ) -> Result<Vec<Item>, String> {
        let mut seen = HashSet::new();
        let named = definitions.into_iter().filter_map(|definition| Some((kind.name_of(&definition)?, definition)));
        let named: Vec<_> = named.filter(|(name, _)| seen.insert(name.clone())).collect();
        let server = &upstream.server;
        let standings = match &server.pins {
            None => vec![Standing::Reviewed; named.len()],
            Some(pins) => {
                let values: Vec<_> =
                    named.iter().map(|(name, definition)| (name.as_str(), definition.to_value())).collect();
                let names = lock(&self.tool_names);
                let is_foreign = |name: &String| names.get(&server.name).is_none_or(|own| !own.contains(name));
                let others = names.iter().filter(|(other, _)| **other != server.name);
                let foreign = others.flat_map(|(other, names)| {
                    names.iter().flat_map(move |name| [name.clone(), merged(other, name)]).filter(is_foreign)
                });
                pins.check(kind, &values, &foreign.collect()).map_err(|problem| problem.to_string())?
            }
        };
        let mut items = Vec::new();
        for ((name, definition), standing) in named.into_iter().zip(standings) {
            if let Standing::Withheld(why) = &standing {
                self.withhold(upstream, &format!("{} {name:.100}", kind.word()), why);
            }
            let (is_withheld, is_reviewed) =
                (matches!(standing, Standing::Withheld(_)), standing == Standing::Reviewed);
            items.push(Item { name, definition, is_withheld, is_reviewed });
        }
        Ok(items)
    }

    pub(crate) fn note_names(&self, upstream: &Upstream, tools: &[Object]) {
        lock(&self.tool_names)
            .insert(upstream.server.name.clone(), tools.iter().filter_map(|tool| tool.read("name")).collect());
    }

    fn keep_tools(
        self: &Arc<Self>,
        upstream: &Arc<Upstream>,
        connection: &Connection,
        definitions: Vec<Object>,
    ) -> Result<Arc<Vec<Tool>>, String> {
        let tool = |Item { name, definition, is_withheld, is_reviewed }| {
            let schema: Value = definition.read("inputSchema").unwrap_or_default();
            let mirrors = definition
                .get("inputSchema")
                .filter(|text| text.get().contains("x-mcp-header"))
                .map(|_| schema.clone());
            let hints = definition.read::<Value>("annotations").filter(|_| is_reviewed);
            let contract =
                upstream.server.manifest.contract(&upstream.server.name, &name, schema, hints.as_ref()).into();
            Tool { offered: self.offered(upstream, &name), name, is_withheld, contract, mirrors, definition }
        };
        let tools = self.admit(upstream, Kind::Tool, definitions)?.into_iter().map(tool);
        // A server cannot offer a tool under a name that stands for another's.
        let is_its = |tool: &Tool| self.owner_of(&tool.offered).is_some_and(|owner| Arc::ptr_eq(owner, upstream));
        let can_be_called = |tool: &Tool| {
            let mut mirrored = tool.mirrors.iter().filter(|_| connection.is_new() && connection.link.is_remote());
            let is_sound = mirrored.all(wire::headers::are_well_marked);
            if !is_sound {
                let why = format!("has an invalid x-mcp-header, so its tool {:.100} is left out", tool.name);
                (self.gateway.notice)(&upstream.says(&why));
            }
            is_sound
        };
        let mut seen = HashSet::new();
        let tools = Arc::new(
            tools.filter(can_be_called).filter(|tool| is_its(tool) && seen.insert(tool.offered.clone())).collect(),
        );
        *lock(&connection.tools) = Some(Arc::clone(&tools));
        *lock(&upstream.listed) = Arc::clone(&tools);
        Ok(tools)
    }
}

fn merged(server: &str, name: &str) -> String {
    let whole = format!("{server}__{name}");
    let plain: String = whole.chars().map(|c| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' }).collect();
    if plain == whole && whole.len() <= LONGEST_NAME {
        return whole;
    }
    format!("{plain:.*}_{:.8}", LONGEST_NAME - 9, digest(whole.as_bytes()))
}
