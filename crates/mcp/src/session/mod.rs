//! One client's use of the gateway.

mod calls;
mod direct;
mod greeting;
mod news;
mod relay;
mod resources;

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use scabbard_core::Problem;
use scabbard_monitor::Monitor;
use serde_json::json;
use tokio::sync::{mpsc, oneshot, watch};

pub use self::direct::{Direct, Offered, Unmade};
pub(crate) use self::greeting::OTHERS_WAIT;
use self::news::Listener;
use self::relay::Parked;
use crate::client::{Asker, Client, LEVELS, SERVER_INFO, own_info};
use crate::upstream::Upstream;
use crate::wire::{self, Answer, Id, Malformed, Message, Object, Request};
use crate::{Gateway, Server, Task, ToolNames, lock};

const MOST_RUNNING: usize = 1024;
pub(crate) const LISTEN: &str = "subscriptions/listen";

pub(crate) struct Session {
    pub gateway: Arc<Gateway>,
    pub monitor: Arc<Monitor>,
    /// Scabbard's own tools come last.
    pub upstreams: Vec<Arc<Upstream>>,
    pub tool_names: ToolNames,
    /// Its receivers learn when the session is dropped.
    pub closed: watch::Sender<()>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Whom the servers are started for. In the old era, it makes every request.
    client: Option<Arc<Client>>,
    /// For what belongs to no request, in the old era.
    outbox: Option<mpsc::Sender<Message>>,
    /// The work on each request, and whether it ever ends by itself.
    running: HashMap<Id, (Task, bool)>,
    asked: HashMap<u64, oneshot::Sender<Answer>>,
    last_asked: u64,
    listeners: Vec<Listener>,
    subscribed: BTreeSet<String>,
    parked: VecDeque<Parked>,
    /// The server of each resource that was listed or linked to, and of each template's start.
    owners: HashMap<String, String>,
    templates: HashMap<String, String>,
    review_watch: Option<Task>,
}

impl Session {
    /// `client` is for a session that several clients share.
    pub(crate) fn new(
        gateway: &Arc<Gateway>,
        monitor: &Arc<Monitor>,
        client: Option<Client>,
    ) -> Result<Arc<Self>, Problem> {
        for server in gateway.servers.iter().map(Server::latest) {
            server.manifest.capability_grant.iter().try_for_each(|grant| monitor.allow_server(&server.name, grant))?;
        }
        let servers = gateway.servers.iter().cloned().chain(gateway.own.server(monitor)?.map(Arc::new));
        let this = Arc::new_cyclic(|this: &Weak<Self>| Self {
            upstreams: servers.map(|server| Upstream::new(server, this.clone()).into()).collect(),
            gateway: Arc::clone(gateway),
            monitor: Arc::clone(monitor),
            tool_names: Mutex::default(),
            closed: watch::Sender::default(),
            state: State { client: client.map(Arc::new), ..State::default() }.into(),
        });
        gateway.foresight.add(&this);
        Ok(this)
    }

    pub(crate) fn first_client(&self) -> Arc<Client> {
        lock(&self.state).client.clone().unwrap_or_default()
    }

    pub(crate) fn send_news_to(&self, outbox: mpsc::Sender<Message>) {
        lock(&self.state).outbox = Some(outbox);
    }

    /// Takes in a message of the client's, and never waits for a server. What answers it goes to `reply`.
    pub(crate) async fn receive(self: &Arc<Self>, message: Result<Message, Malformed>, reply: &mpsc::Sender<Message>) {
        let refusal = match message {
            Ok(Message::Request(id, request)) => {
                self.begin(id.clone(), request, reply.clone()).err().map(|error| (Some(id), error))
            }
            Ok(Message::Notification(note)) => return self.notified(note),
            Ok(Message::Response(id, answer)) => return self.answered(id.as_ref(), answer),
            Err(bad) if !bad.has_method && self.has_asked(bad.id.as_ref()) => {
                return self.answered(bad.id.as_ref(), Err(bad.error("the client's answer")));
            }
            Err(bad) => Some((bad.id.clone(), bad.error("the message"))),
        };
        if let Some((id, error)) = refusal {
            let _ = reply.send(Message::Response(id, Err(error))).await;
        }
    }

    /// Answers a request.
    pub(crate) async fn serve(self: Arc<Self>, asker: Asker, request: Request) -> Message {
        lock(&self.state).client.get_or_insert_with(|| Arc::clone(&asker.client));
        let method = request.method.clone();
        let mut answer = asker.client.fit(&method, self.answer(&asker, request).await);
        if let Some(result) = answer.as_mut().ok().filter(|_| asker.client.is_new()) {
            let info = || self.only().and_then(|upstream| upstream.current()?.info.clone()).unwrap_or_else(own_info);
            result.edit_meta(|meta| meta.set_if_missing(SERVER_INFO, &info()));
        }
        Message::Response(Some(asker.id), answer)
    }

    /// Waits up to `patience` for the requests that are under way, and then gives up all.
    pub(crate) async fn close(&self, patience: Duration) {
        let finish = async {
            while self.is_busy() {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        };
        let _ = tokio::time::timeout(patience, finish).await;
        self.abandon();
    }

    pub(crate) fn is_busy(&self) -> bool {
        lock(&self.state).running.values().any(|(_, ends)| *ends)
    }

    pub(crate) fn abandon(&self) {
        let state = std::mem::take(&mut *lock(&self.state));
        drop(state);
    }

    /// Whether there are several servers, whose names then go before their tools' and prompts'.
    pub(crate) fn merges(&self) -> bool {
        self.gateway.servers.len() > 1
    }

    fn only(&self) -> Option<&Arc<Upstream>> {
        self.upstreams.first().filter(|_| !self.merges())
    }

    fn begin(self: &Arc<Self>, id: Id, request: Request, reply: mpsc::Sender<Message>) -> Result<(), Object> {
        let stated = Client::is_in_new_era(&request).then(|| Client::stated_in(&request)).transpose()?;
        let mut state = lock(&self.state);
        if state.running.contains_key(&id) || state.running.len() >= MOST_RUNNING {
            return Err(wire::error(
                wire::INVALID_REQUEST,
                &format!("this id is in use, or {MOST_RUNNING} requests are under way"),
            ));
        }
        if stated.is_none() && request.method == "initialize" {
            state.client = Some(Client::initializing(&request.params).into());
        }
        let known = || state.client.clone().filter(|client| !client.is_new()).unwrap_or_default();
        let asker =
            Asker { id: id.clone(), client: stated.map_or_else(known, Arc::new), reply: reply.clone(), headers: None };
        let (this, key, ends) = (Arc::clone(self), id.clone(), request.method != LISTEN);
        let work = async move {
            let response = Arc::clone(&this).serve(asker, request).await;
            let room = reply.reserve().await;
            let _done = lock(&this.state).running.remove(&id);
            room.map(|room| room.send(response)).ok()
        };
        state.running.insert(key, (Task::spawn(work), ends));
        Ok(())
    }

    async fn answer(self: &Arc<Self>, asker: &Asker, request: Request) -> Answer {
        match (request.method.as_str(), asker.client.is_new()) {
            ("initialize", false) | ("server/discover", true) => self.greet(&asker.client).await,
            ("ping", false) => Ok(Object::default()),
            ("logging/setLevel", false) => self.set_level(&asker.client, &request),
            ("tools/list", _) => self.list_tools(asker, request).await,
            ("tools/call", _) => self.call_tool(asker, request).await,
            ("prompts/list", _) => self.list_prompts(asker, request).await,
            ("prompts/get", _) => self.get_prompt(asker, request).await,
            ("completion/complete", _) => self.complete(asker, request).await,
            ("resources/list", _) => self.list_resources(asker, request).await,
            ("resources/templates/list", _) => self.list_templates(asker, request).await,
            ("resources/read", _) => self.read_resource(asker, request).await,
            ("resources/subscribe" | "resources/unsubscribe", false) => self.subscribe(asker, &request).await,
            (LISTEN, true) => self.listen(asker, &request).await,
            (
                "initialize" | "ping" | "logging/setLevel" | "resources/subscribe" | "resources/unsubscribe" | LISTEN,
                _,
            ) => Err(no_such_method()),
            _ => self.call_method(asker, request).await,
        }
    }

    fn set_level(&self, client: &Client, request: &Request) -> Answer {
        let level = request.params.read::<String>("level").filter(|level| LEVELS.contains(&level.as_str()));
        let level = level
            .ok_or_else(|| wire::error(wire::INVALID_PARAMS, &format!("`level` is one of {}", LEVELS.join(", "))))?;
        let client = Arc::new(Client { level: Some(level), ..client.clone() });
        lock(&self.state).client = Some(Arc::clone(&client));
        self.upstreams
            .iter()
            .filter_map(|upstream| upstream.current())
            .for_each(|connection| connection.log_for(&client));
        Ok(json!({}).into())
    }

    fn notified(&self, note: Request) {
        if let Some(id) = note.cancelled() {
            let cancelled = lock(&self.state).running.remove(&id);
            return drop(cancelled);
        }
        // A call without an id would pass undecided.
        if note.method.starts_with("notifications/") && note.method != "notifications/initialized" {
            let message = Message::Notification(note);
            let connections = self.upstreams.iter().filter_map(|upstream| upstream.current());
            connections.filter(|connection| !connection.is_new()).for_each(|connection| connection.link.send(&message));
        }
    }

    fn has_asked(&self, id: Option<&Id>) -> bool {
        id.and_then(Id::number).is_some_and(|id| lock(&self.state).asked.contains_key(&id))
    }

    fn answered(&self, id: Option<&Id>, answer: Answer) {
        let waiting = id.and_then(Id::number).and_then(|id| lock(&self.state).asked.remove(&id));
        let _ = waiting.map(|waiting| waiting.send(answer));
    }
}

fn no_such_method() -> Object {
    wire::error(wire::NO_SUCH_METHOD, "there is no such method")
}

pub(crate) fn failed(why: impl AsRef<str>) -> Object {
    wire::error(wire::INTERNAL_ERROR, why.as_ref())
}

fn lacking(what: &str) -> Object {
    wire::error(wire::INVALID_PARAMS, &format!("the request needs {what}"))
}
