//! What a server says outside any request: changed lists and resources, log lines, and requests of its own.

use std::collections::BTreeSet;
use std::sync::{Arc, Weak};
use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use super::calls::refused;
use super::{LISTEN, OTHERS_WAIT, Session, failed, lacking, no_such_method};
use crate::client::{Asker, Client, SUBSCRIPTION};
use crate::link::{Event, Link};
use crate::upstream::{Connection, Upstream};
use crate::wire::{Answer, Id, Message, Object, Request};
use crate::{Task, detach, lock};

const LISTS: [&str; 3] = ["tools", "prompts", "resources"];
const URIS: &str = "resourceSubscriptions";
const UPDATED: &str = "notifications/resources/updated";
/// A client that reads no news for this long misses some.
const TAKE_WITHIN: Duration = Duration::from_secs(1);
const LOOK_FOR_REVIEW: Duration = Duration::from_secs(1);

/// A client of the new era that listens.
pub(super) struct Listener {
    asker: Asker,
    methods: Vec<String>,
    uris: BTreeSet<String>,
}

/// Ends what a request of the client's, or one to it, has set up.
struct Undo<F: FnMut()>(F);

impl<F: FnMut()> Drop for Undo<F> {
    fn drop(&mut self) {
        self.0();
    }
}

impl Session {
    /// Brings a server that has just started up to date.
    pub(crate) async fn connected(&self, upstream: &Arc<Upstream>, connection: &Connection, was_missed: bool) {
        let uris = self.uris_at(upstream);
        if connection.is_new() {
            self.listen_at(connection, &uris);
        } else {
            uris.iter().for_each(|uri| connection.tell(Request::new("resources/subscribe", json!({"uri": uri}))));
        }
        for list in LISTS.into_iter().filter(|list| was_missed && connection.offers(list)) {
            self.announce(list).await;
        }
    }

    pub(crate) async fn announce(&self, list: &str) {
        self.publish(Request::new(&changed(list), Object::default())).await;
    }

    pub(crate) async fn pass_on(self: Arc<Self>, upstream: &Upstream, link: &Arc<Link>, event: Event) {
        let client = self.first_client();
        match event {
            Event::Request(id, request) if client.is_new() || client.lacks(&request).is_some() => {
                link.send(&Message::Response(Some(id), Err(no_such_method())));
            }
            Event::Request(id, request) => {
                self.label_for(&upstream.server.name, &request);
                link.answer_with(id, self.ask_client(None, request));
            }
            Event::Notification(mut note) => {
                if note.method == changed("tools") {
                    upstream.current().map(|connection| lock(&connection.tools).take());
                }
                note.params.edit_meta(|meta| meta.remove(&[SUBSCRIPTION]));
                let is_unwanted = note.method == "notifications/message" && !client.wants_logged(&note);
                if !is_unwanted && !note.method.starts_with("notifications/subscriptions/") {
                    self.publish(note).await;
                }
            }
            Event::Answer(_) | Event::Failure(_) => {}
        }
    }

    /// Puts a server's request to a client of the old era, on the stream `reply` while that is open.
    pub(super) fn ask_client(
        self: &Arc<Self>,
        reply: Option<mpsc::Sender<Message>>,
        request: Request,
    ) -> impl Future<Output = Answer> + use<> {
        let (sender, answer) = oneshot::channel();
        let mut state = lock(&self.state);
        state.last_asked += 1;
        let (id, way) = (state.last_asked, reply.filter(|reply| !reply.is_closed()).or(state.outbox.clone()));
        state.asked.insert(id, sender);
        let session = Arc::downgrade(self);
        async move {
            let gone = || failed("the client cannot be asked");
            let _withdraw = Undo(|| {
                if session.upgrade().is_some_and(|session| lock(&session.state).asked.remove(&id).is_some()) {
                    let _ = way.as_ref().map(|way| way.try_send(Request::cancelling(&id.into())));
                }
            });
            way.as_ref().ok_or_else(gone)?.send(Message::Request(id.into(), request)).await.map_err(|_| gone())?;
            answer.await.map_err(|_| gone())?
        }
    }

    pub(super) async fn subscribe(self: &Arc<Self>, asker: &Asker, request: &Request) -> Answer {
        let uri: String = request.params.read("uri").ok_or_else(|| lacking("a `uri`"))?;
        if request.method == "resources/unsubscribe" {
            lock(&self.state).subscribed.remove(&uri);
            self.let_go(&[uri].into());
            return Ok(Object::default());
        }
        self.follow(asker, &uri, |session| lock(&session.state).subscribed.extend([uri.clone()])).await
    }

    /// Goes on until the client cancels it.
    pub(super) async fn listen(self: &Arc<Self>, asker: &Asker, request: &Request) -> Answer {
        let wanted: Object = request.params.read("notifications").ok_or_else(|| lacking("`notifications`"))?;
        let connections = self.connections().await?;
        let is_had = |list: &&str| {
            connections.len() < self.upstreams.len()
                || connections.iter().any(|(_, connection)| connection.offers(list))
        };
        let lists: Vec<_> = LISTS
            .into_iter()
            .filter(|list| wanted.read(&format!("{list}ListChanged")) == Some(true))
            .filter(is_had)
            .collect();
        let mut agreed: serde_json::Map<_, _> =
            lists.iter().map(|list| (format!("{list}ListChanged"), Value::Bool(true))).collect();
        let is_this =
            |listener: &Listener| listener.asker.id == asker.id && listener.asker.reply.same_channel(&asker.reply);
        let _end = Undo(|| {
            let ended: Vec<_> = lock(&self.state).listeners.extract_if(.., |listener| is_this(listener)).collect();
            ended.iter().for_each(|listener| self.let_go(&listener.uris));
        });
        let edit = |edit: &dyn Fn(&mut Listener)| {
            lock(&self.state).listeners.iter_mut().filter(|listener| is_this(listener)).for_each(edit)
        };
        // It hears nothing until it has its methods.
        lock(&self.state).listeners.push(Listener { asker: asker.clone(), methods: Vec::new(), uris: BTreeSet::new() });
        let mut uris = Vec::new();
        for uri in wanted.read::<Vec<String>>(URIS).unwrap_or_default() {
            let followed = self.follow(asker, &uri, |_| edit(&|listener| listener.uris.extend([uri.clone()]))).await;
            uris.extend(followed.ok().map(|_| uri));
        }
        agreed.extend((!uris.is_empty()).then(|| (URIS.into(), uris.into())));
        let acknowledged = Request::new("notifications/subscriptions/acknowledged", json!({"notifications": agreed}));
        asker.tell(tagged(acknowledged, &asker.id)).await;
        edit(&|listener| listener.methods = lists.iter().map(|list| changed(list)).chain([UPDATED.into()]).collect());
        std::future::pending().await
    }

    /// Tells the user of a definition that is withheld, and the client once a person has reviewed it.
    pub(crate) fn withhold(self: &Arc<Self>, upstream: &Upstream, what: &str, why: &str) {
        let server = &upstream.server.name;
        (self.gateway.notice)(&format!(
            "withheld the {what} of the server {server}: {why}; `scabbard mcp review {server}` shows it"
        ));
        self.monitor.note_once("tool.withheld", &format!("{server}: {what}"));
        let session = Arc::downgrade(self);
        lock(&self.state).review_watch.get_or_insert_with(|| Task::spawn(watch_reviews(session, self.reviews())));
    }

    fn reviews(&self) -> Vec<u64> {
        self.upstreams.iter().filter_map(|upstream| upstream.server.pins.as_ref()).map(|pins| pins.reviews()).collect()
    }

    /// Decides on a subscription, has `keep` note it, and asks the server for it.
    async fn follow(self: &Arc<Self>, asker: &Asker, uri: &str, keep: impl FnOnce(&Self)) -> Answer {
        let (call, arguments) =
            self.about_resource(asker, Request::new("resources/subscribe", json!({"uri": uri}))).await?;
        let permit = match self.decide(&call, arguments).await {
            Ok(permit) => permit,
            Err(refusal) => return refused(&call.request.method, &refusal),
        };
        let connection = call.upstream.connect().await.map_err(failed)?;
        if connection.is_new() {
            keep(self);
            self.listen_at(&connection, &self.uris_at(&call.upstream));
            return Ok(Object::default());
        }
        let mut exchange = connection.request(&asker.client, call.request.clone());
        match permit.hold(timeout(call.upstream.server.patience, exchange.answer())).await {
            Ok(Ok(Ok(Ok(_)))) => Ok(Object::default()).inspect(|_| keep(self)),
            _ => Err(failed(call.upstream.says("did not take the subscription"))),
        }
    }

    /// Ends the servers' subscriptions to those of `uris` that nobody follows any more.
    fn let_go(&self, uris: &BTreeSet<String>) {
        for (upstream, uri) in uris.iter().filter_map(|uri| Some((self.known_holder(uri)?, uri))) {
            let followed = self.uris_at(upstream);
            match upstream.current().filter(|_| !followed.contains(uri)) {
                Some(connection) if connection.is_new() => self.listen_at(&connection, &followed),
                Some(connection) => connection.tell(Request::new("resources/unsubscribe", json!({"uri": uri}))),
                None => {}
            }
        }
    }

    fn uris_at(&self, upstream: &Arc<Upstream>) -> BTreeSet<String> {
        let mut uris: BTreeSet<_> = {
            let state = lock(&self.state);
            state.listeners.iter().flat_map(|listener| &listener.uris).chain(&state.subscribed).cloned().collect()
        };
        uris.retain(|uri| self.known_holder(uri).is_some_and(|holder| Arc::ptr_eq(holder, upstream)));
        uris
    }

    fn listen_at(&self, connection: &Connection, uris: &BTreeSet<String>) {
        let changes =
            |list: &&str| connection.capabilities.pointer(&format!("/{list}/listChanged")) == Some(&Value::Bool(true));
        let mut wanted: serde_json::Map<_, _> =
            LISTS.into_iter().filter(changes).map(|list| (format!("{list}ListChanged"), true.into())).collect();
        wanted.extend((!uris.is_empty()).then(|| (URIS.into(), json!(uris))));
        let request = (!wanted.is_empty()).then(|| Request::new(LISTEN, json!({"notifications": wanted})));
        *lock(&connection.listening) = request.map(|request| connection.request(&self.first_client(), request));
    }

    async fn publish(&self, note: Request) {
        let uri = note.params.read::<String>("uri").filter(|_| note.method == UPDATED);
        // A server may name a part of what was subscribed to.
        let follows =
            |uris: &BTreeSet<String>| uri.as_ref().is_none_or(|uri| uris.iter().any(|own| uri.starts_with(own)));
        let ways: Vec<_> = {
            let state = lock(&self.state);
            let listening = state
                .listeners
                .iter()
                .filter(|listener| listener.methods.contains(&note.method) && follows(&listener.uris));
            let listening =
                listening.map(|listener| (listener.asker.reply.clone(), tagged(note.clone(), &listener.asker.id)));
            let is_old = state.client.as_ref().is_some_and(|client| !client.is_new());
            listening.chain(state.outbox.clone().filter(|_| is_old).map(|outbox| (outbox, note.clone()))).collect()
        };
        for (way, note) in ways {
            let _ = way.send_timeout(Message::Notification(note), TAKE_WITHIN).await;
        }
    }
}

impl Connection {
    /// Has a server of the old era log what `client` wants.
    pub(super) fn log_for(&self, client: &Client) {
        let Some(level) = client.level.as_ref().filter(|_| !self.is_new() && self.offers("logging")) else { return };
        if lock(&self.level).replace(level.clone()).as_ref() != Some(level) {
            self.tell(Request::new("logging/setLevel", json!({"level": level})));
        }
    }

    /// Makes a request of the old era whose answer does not matter.
    fn tell(&self, request: Request) {
        let mut exchange = self.link.request(request, Vec::new(), false);
        detach(async move { drop(timeout(OTHERS_WAIT, exchange.answer()).await) });
    }
}

async fn watch_reviews(session: Weak<Session>, mut seen: Vec<u64>) -> Option<()> {
    loop {
        tokio::time::sleep(LOOK_FOR_REVIEW).await;
        let session = session.upgrade()?;
        if std::mem::replace(&mut seen, session.reviews()) != seen {
            session
                .upstreams
                .iter()
                .filter_map(|upstream| upstream.current())
                .for_each(|connection| drop(lock(&connection.tools).take()));
            for list in LISTS {
                session.publish(Request::new(&changed(list), Object::default())).await;
            }
        }
    }
}

fn changed(list: &str) -> String {
    format!("notifications/{list}/list_changed")
}

fn tagged(mut note: Request, listener: &Id) -> Request {
    note.params.edit_meta(|meta| meta.set(SUBSCRIPTION, &listener.raw()));
    note
}
