//! A session's hold on one server: it starts the server, finds out its era, and starts it again when it has ended.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use scabbard_core::text::printable;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::time::timeout;

use crate::catalog::Tool;
use crate::client::{Client, NEW, OLD, SERVER_INFO, without_tasks};
use crate::link::{Exchange, Link};
use crate::session::Session;
use crate::succession::Latest;
use crate::wire::{self, Answer, Object, Request};
use crate::{Server, Task, detach, lock};

/// A package may have to be fetched first.
const START_WITHIN: Duration = Duration::from_secs(120);
/// Some servers of the old era say nothing to a method that they do not know.
const PROBE_WITHIN: Duration = Duration::from_secs(3);
const ALIVE_WITHIN: Duration = Duration::from_secs(10);
const TRY_AGAIN_AFTER: Duration = Duration::from_secs(2);

pub(crate) struct Upstream {
    pub server: Latest,
    /// The tools that the client was last told of, whatever has become of the connection.
    pub listed: Mutex<Arc<Vec<Tool>>>,
    session: Weak<Session>,
    state: Mutex<State>,
    connecting: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct State {
    connection: Option<Arc<Connection>>,
    failure: Option<(Instant, String)>,
    /// A listing went out without this server, so the client must hear when it is there.
    is_missed: bool,
}

pub(crate) struct Connection {
    pub link: Arc<Link>,
    /// The result of `initialize` or `server/discover`.
    pub hello: Object,
    pub capabilities: Value,
    pub info: Option<Value>,
    pub tools: Mutex<Option<Arc<Vec<Tool>>>>,
    /// In the new era, the request for notifications.
    pub listening: Mutex<Option<Exchange>>,
    /// In the old era, the level that it was told to log from.
    pub level: Mutex<Option<String>>,
    /// Where it is one of several and was seen to need longer for a list than the others wait, how long it gets.
    pub lists_within: Mutex<Option<Duration>>,
    _events: Task,
}

impl Upstream {
    pub(crate) fn new(server: Arc<Server>, session: Weak<Session>) -> Self {
        let (listed, state, connecting) = Default::default();
        Self { server: Latest(server), listed, session, state, connecting }
    }

    pub(crate) fn current(&self) -> Option<Arc<Connection>> {
        lock(&self.state).connection.clone().filter(|connection| !connection.link.has_ended())
    }

    /// The error is a sentence for the client, and holds no word of the server's.
    pub(crate) async fn connect(self: &Arc<Self>) -> Result<Arc<Connection>, String> {
        if let Some(connection) = self.current() {
            return Ok(connection);
        }
        // It goes on if the request that needs it is cancelled.
        tokio::spawn(Arc::clone(self).connect_once()).await.unwrap_or_else(|_| Err(self.says("could not be started")))
    }

    pub(crate) fn is_missed(&self) -> bool {
        lock(&self.state).is_missed
    }

    pub(crate) fn miss(&self) {
        let is_missing = self.current().is_none();
        lock(&self.state).is_missed = is_missing;
    }

    /// Ends a server that answers nothing at all, so that the next call starts it again.
    pub(crate) async fn end_if_hung(&self, client: &Client) {
        let Some(connection) = self.current() else { return };
        let method = if connection.is_new() { "server/discover" } else { "ping" };
        let mut probe = connection.request(client, Request::new(method, Object::default()));
        if timeout(self.server.patience.min(ALIVE_WITHIN), probe.answer()).await.is_err() {
            connection.link.end("hung, and was ended");
            lock(&self.state).connection.take_if(|current| Arc::ptr_eq(current, &connection));
        }
    }

    /// The server's own words go to the user, for they are neither pinned nor labelled. Returns those for the client.
    pub(crate) fn refused(&self, what: &str, error: &Object) -> String {
        let words = printable(&error.read::<String>("message").unwrap_or_default()).into_owned();
        let tell = |session: Arc<Session>| (session.gateway.notice)(&self.says(&format!("said: {words:.500}")));
        self.session.upgrade().into_iter().for_each(tell);
        format!("refused {what}; Scabbard's own messages have its reason")
    }

    pub(crate) fn says(&self, what: &str) -> String {
        format!("the server {} {what}", self.server.name)
    }

    async fn connect_once(self: Arc<Self>) -> Result<Arc<Connection>, String> {
        let _turn = self.connecting.lock().await;
        if let Some(connection) = self.current() {
            return Ok(connection);
        }
        let failure = {
            let mut state = lock(&self.state);
            state.connection = None;
            state.failure.clone().filter(|(when, _)| when.elapsed() < TRY_AGAIN_AFTER)
        };
        failure.map_or(Ok(()), |(_, why)| Err(why))?;
        let gone = || "the client is gone".to_owned();
        let (client, mut closed) = self
            .session
            .upgrade()
            .map(|session| (session.first_client(), session.closed.subscribe()))
            .ok_or_else(gone)?;
        let greeted = tokio::select! {
            greeted = timeout(self.server.patience.min(START_WITHIN), self.greet(&client)) => greeted,
            _ = closed.changed() => return Err(gone()),
        };
        let session = self.session.upgrade().ok_or_else(gone)?;
        let connection = match greeted.unwrap_or_else(|_| Err("did not start in time".into())) {
            Ok(connection) => Arc::new(connection),
            Err(why) => {
                let why = self.says(&why);
                (session.gateway.notice)(&why);
                lock(&self.state).failure = Some((Instant::now(), why.clone()));
                return Err(why);
            }
        };
        let was_missed = std::mem::replace(
            &mut *lock(&self.state),
            State { connection: Some(Arc::clone(&connection)), ..State::default() },
        )
        .is_missed;
        session.connected(&self, &connection, was_missed).await;
        Ok(connection)
    }

    /// Tries the client's era first, so that nothing is translated that need not be.
    async fn greet(self: &Arc<Self>, client: &Client) -> Result<Connection, String> {
        let (mut link, mut events) = self.open().await?;
        let mut first = introduce(&link, client, client.is_new());
        let probe = if client.is_new() { PROBE_WITHIN } else { START_WITHIN };
        let said = timeout(probe, first.answer()).await.ok();
        let mut hello = said.clone().and_then(|said| greeting(said.ok()?, client.is_new()));
        let mut errors = Vec::from_iter(said.clone().and_then(|said| said.ok()?.err()));
        if hello.is_none() {
            // Some servers die of a method that they do not know, just after they have answered it.
            for is_last in [false, true] {
                if link.has_ended() {
                    (link, events) = self.open().await?;
                }
                match introduce(&link, client, !client.is_new()).answer().await {
                    Err(_) if link.has_ended() && !is_last => continue,
                    Err(failure) if said.is_some() => {
                        return Err(said.and_then(Result::err).filter(|_| !link.has_ended()).unwrap_or(failure).why);
                    }
                    second => {
                        errors.extend(second.clone().ok().and_then(Result::err));
                        hello = second.ok().and_then(|answer| greeting(answer, !client.is_new()));
                    }
                }
                break;
            }
        }
        if hello.is_none() && said.is_none() {
            // It was only slow to start.
            hello = greeting(first.answer().await.map_err(|failure| failure.why)?, client.is_new());
        }
        let (hello, is_new) = hello.ok_or_else(|| {
            let own = errors.iter().filter(|error| error.read("code") != Some(wire::NO_SUCH_METHOD));
            let refusals: Vec<_> = own.map(|error| self.refused("to start", error)).collect();
            refusals.into_iter().next().unwrap_or("speaks no version of MCP that Scabbard knows".into())
        })?;
        link.is_new.store(is_new, Ordering::Relaxed);
        if !is_new {
            link.initialized(hello.read("protocolVersion").unwrap_or_default()).await;
        }
        let info = if is_new { hello.meta().read(SERVER_INFO) } else { hello.read("serverInfo") };
        let capabilities = without_tasks(hello.read("capabilities").unwrap_or_default());
        let (tools, listening, level, lists_within) = Default::default();
        Ok(Connection { link, hello, capabilities, info, tools, listening, level, lists_within, _events: events })
    }

    async fn open(self: &Arc<Self>) -> Result<(Arc<Link>, Task), String> {
        let failed = |problem: scabbard_core::Problem| format!("could not be started: {}", problem.in_short());
        let server = Arc::clone(self.server.0.latest());
        let (way, secrets) = server.reach.open().await.map_err(failed)?;
        let (unrelated, mut events) = mpsc::channel(64);
        let link = Link::open(way, secrets, unrelated);
        let (this, session, from) = (Arc::downgrade(self), self.session.clone(), Arc::downgrade(&link));
        let (upstream, ending) = (this.clone(), from.clone());
        let give_way = async move {
            server.has_given_way().await;
            ending.upgrade()?.end("was withdrawn");
            detach(upstream.upgrade()?.start_over());
            Some(())
        };
        let pass_on = async move {
            while let Some(event) = events.recv().await {
                session.upgrade()?.pass_on(&*this.upgrade()?, &from.upgrade()?, event).await;
            }
            Some(())
        };
        Ok((link, Task::spawn(futures_util::future::join(give_way, pass_on))))
    }

    /// Tells the client that another version, or none, has taken the server's place.
    async fn start_over(self: Arc<Self>) {
        lock(&self.state).connection.take_if(|connection| connection.link.has_ended());
        *lock(&self.listed) = Arc::default();
        if let Some(session) = self.session.upgrade() {
            session.announce("tools").await;
        }
    }
}

impl Connection {
    pub(crate) fn is_new(&self) -> bool {
        self.link.is_new.load(Ordering::Relaxed)
    }

    pub(crate) fn offers(&self, capability: &str) -> bool {
        self.capabilities.get(capability).is_some_and(|value| !value.is_null())
    }

    /// Makes a request that nothing but its answer is passed on of.
    pub(crate) fn request(&self, client: &Client, mut request: Request) -> Exchange {
        client.sign(&mut request.params, self.is_new());
        self.link.request(request, Vec::new(), false)
    }
}

fn introduce(link: &Arc<Link>, client: &Client, in_new_era: bool) -> Exchange {
    let version = if client.is_new() { OLD[0] } else { client.version };
    let mut request = match in_new_era {
        true => Request::new("server/discover", Object::default()),
        false => Request::new(
            "initialize",
            json!({"protocolVersion": version, "capabilities": client.capabilities, "clientInfo": client.info}),
        ),
    };
    client.sign(&mut request.params, in_new_era);
    link.request(request, Vec::new(), false)
}

/// The result, if it agrees to the era.
fn greeting(answer: Answer, in_new_era: bool) -> Option<(Object, bool)> {
    let agrees = |hello: &Object| match in_new_era {
        true => hello.read::<Vec<String>>("supportedVersions").is_some_and(|all| all.iter().any(|one| one == NEW)),
        false => hello.read::<String>("protocolVersion").is_some(),
    };
    answer.ok().filter(agrees).map(|hello| (hello, in_new_era))
}
