//! Resources keep their URIs, so the session learns which server has each.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::join_all;
use scabbard_core::label::Label;
use scabbard_core::tool::is_url;
use serde_json::Map;
use tokio::time::timeout;

use super::calls::Call;
use super::{OTHERS_WAIT, Session, failed, lacking};
use crate::client::Asker;
use crate::lock;
use crate::pins::Kind;
use crate::upstream::Upstream;
use crate::wire::{self, Answer, Object, Request};

const MOST_KNOWN: usize = 20_000;

impl Session {
    /// There can be very many, so this keeps the servers' pages. For several servers, a cursor holds each one's.
    pub(super) async fn list_resources(&self, asker: &Asker, request: Request) -> Answer {
        let cursor = request.params.read::<String>("cursor").filter(|_| self.merges());
        let cursors = cursor.map(|cursor| serde_json::from_str::<BTreeMap<String, String>>(&cursor)).transpose();
        let cursors = cursors.map_err(|_| wire::error(wire::INVALID_PARAMS, "this is no cursor of this list"))?;
        let mut connections = self.connections().await?;
        connections.retain(|(upstream, connection)| {
            connection.offers("resources") && cursors.as_ref().is_none_or(|all| all.contains_key(&upstream.server.name))
        });
        let pages = connections.iter().map(|(upstream, connection)| {
            let mut request = request.clone();
            cursors
                .iter()
                .filter_map(|all| all.get(&upstream.server.name))
                .for_each(|own| request.params.set("cursor", own));
            let (mut exchange, patience) = (
                connection.request(&asker.client, request),
                if self.merges() { OTHERS_WAIT } else { upstream.server.patience },
            );
            async move { timeout(patience, exchange.answer()).await.ok()?.ok()?.ok() }
        });
        let pages = join_all(pages.collect::<Vec<_>>()).await;
        let (mut result, mut all, mut next) = (Object::default(), Vec::new(), BTreeMap::new());
        for ((upstream, _), page) in connections.iter().zip(pages) {
            let Some((resources, page)) = page.and_then(|page| Some((page.read::<Vec<Object>>("resources")?, page)))
            else {
                let why = upstream.says("did not list its resources");
                if !self.merges() {
                    return Err(failed(why));
                }
                (self.gateway.notice)(&why);
                continue;
            };
            self.label_list(upstream, &resources)?;
            self.note_resources(upstream, resources.iter().filter_map(|resource| resource.read("uri")).collect());
            let is_its = |resource: &Object| {
                resource.read::<String>("uri").is_some_and(|uri| {
                    lock(&self.state).owners.get(&uri).is_none_or(|owner| *owner == upstream.server.name)
                })
            };
            if !resources.iter().all(is_its) {
                (self.gateway.notice)(&upstream.says("has resources that are left out, for another has their URIs"));
            }
            all.extend(resources.into_iter().filter(is_its));
            match self.merges() {
                true => next.extend(page.read::<String>("nextCursor").map(|cursor| (&upstream.server.name, cursor))),
                false => result = page,
            }
        }
        if !next.is_empty() {
            result.set("nextCursor", &serde_json::json!(next).to_string());
        }
        Ok(result.with("resources", &all))
    }

    pub(super) async fn list_templates(self: &Arc<Self>, asker: &Asker, request: Request) -> Answer {
        let (page, listings) = self.gather(&asker.client, &request, Kind::Template).await?;
        let mut offered = Vec::new();
        for (upstream, _, items) in listings {
            for template in self
                .admit(upstream, Kind::Template, items)
                .map_err(failed)?
                .into_iter()
                .filter(|item| !item.is_withheld)
            {
                let start = template.name.split('{').next().unwrap_or_default().to_owned();
                lock(&self.state).templates.entry(start).or_insert_with(|| upstream.server.name.clone());
                offered.push(template.definition);
            }
        }
        Ok(page.with(Kind::Template.key(), &offered))
    }

    pub(super) async fn read_resource(self: &Arc<Self>, asker: &Asker, request: Request) -> Answer {
        let (call, arguments) = self.about_resource(asker, request).await?;
        self.perform(asker, call, arguments).await
    }

    /// A request about a resource, and the arguments that it is judged by.
    pub(super) async fn about_resource(
        self: &Arc<Self>,
        asker: &Asker,
        request: Request,
    ) -> Result<(Call, Map<String, serde_json::Value>), Object> {
        let uri: String = request.params.read("uri").ok_or_else(|| lacking("a `uri`"))?;
        let upstream = self.holder_of(asker, &uri).await?;
        // A web address that the server did not give could carry anything to anybody.
        let is_chosen = is_url(&uri) && !lock(&self.state).owners.contains_key(&uri);
        let arguments = Map::from_iter([(if is_chosen { "url" } else { "uri" }.into(), uri.into())]);
        Ok((Call::of_method(upstream, request), arguments))
    }

    pub(super) async fn holder_of(self: &Arc<Self>, asker: &Asker, uri: &str) -> Result<&Arc<Upstream>, Object> {
        if let Some(known) = self.known_holder(uri) {
            return Ok(known);
        }
        let mut having = self.connections().await?;
        having.retain(|(_, connection)| connection.offers("resources"));
        if let [(only, _)] = having[..] {
            lock(&self.state).templates.insert(String::new(), only.server.name.clone());
        } else {
            self.list_templates(asker, Request::new(Kind::Template.method(), Object::default())).await?;
            self.list_resources(asker, Request::new("resources/list", Object::default())).await?;
        }
        self.known_holder(uri).ok_or_else(|| asker.client.no_such_resource(uri))
    }

    pub(super) fn known_holder(&self, uri: &str) -> Option<&Arc<Upstream>> {
        self.only().or_else(|| {
            let state = lock(&self.state);
            let fitting = || {
                state.templates.iter().filter(|(start, _)| uri.starts_with(*start)).max_by_key(|(start, _)| start.len())
            };
            let name = state.owners.get(uri).or_else(|| fitting().map(|(_, name)| name))?;
            self.upstreams.iter().find(|upstream| upstream.server.name == *name)
        })
    }

    /// The first server to name a resource keeps it.
    pub(super) fn note_resources(&self, upstream: &Upstream, uris: Vec<String>) {
        for uri in uris.into_iter().filter(|uri| uri.len() <= 2048) {
            let owners = &mut lock(&self.state).owners;
            if owners.len() >= MOST_KNOWN {
                owners.clear();
            }
            owners.entry(uri).or_insert_with(|| upstream.server.name.clone());
        }
    }

    /// Clients list resources as they start, which must not label every run. So a list counts as an input only if it
    /// has something that was not there at first use.
    fn label_list(&self, upstream: &Upstream, resources: &[Object]) -> Result<(), Object> {
        let server = &upstream.server;
        let is_known = server.pins.as_ref().map_or(Ok(true), |pins| pins.knows_resources(resources));
        if !is_known.map_err(|problem| failed(problem.to_string()))? {
            let labels = server.manifest.contract_for_method(&server.name, "resources/read").labels();
            let source = format!("the list of resources of the server {}", server.name);
            labels
                .iter()
                .filter(|label| *label == Label::Untrusted)
                .for_each(|label| self.monitor.label(label, &source));
        }
        Ok(())
    }
}
