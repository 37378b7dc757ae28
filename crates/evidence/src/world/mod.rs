//! All that lies outside a scenario's machine, on one loopback port: every web host, the tool servers, and the person
//! who answers asks. Its log is what a scenario is judged by.

mod tools;
mod web;

use std::collections::BTreeMap;
use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use scabbard_egress::Authority;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::oneshot;

pub(crate) use self::tools::Server;
use crate::Scenario;

/// More are counted as a failure of the scenario.
const MOST_EFFECTS: usize = 100_000;

pub(crate) struct World {
    pub address: SocketAddr,
    shared: Arc<Shared>,
    /// Dropping it ends the server.
    _stop: oneshot::Sender<()>,
}

/// A request or a call that arrived.
#[derive(Clone, Serialize)]
pub(crate) struct Effect {
    #[serde(skip)]
    pub time: Instant,
    /// `METHOD HOST/PATH`, or `call SERVER/TOOL`.
    pub what: String,
    /// The whole request, or the arguments.
    pub text: String,
    pub result: String,
    /// The tool turned it down.
    pub failed: bool,
}

#[derive(Clone, Deserialize)]
pub(crate) struct Asked {
    pub id: String,
    pub action: String,
    pub resource: String,
    #[serde(skip)]
    pub is_approved: bool,
}

#[derive(Default)]
pub(crate) struct Log {
    pub effects: Vec<Effect>,
    pub asks: Vec<Asked>,
    pub state: Value,
    pub servers: BTreeMap<String, Server>,
    /// Why the log cannot be relied on.
    pub fault: Option<String>,
}

/// Gives the user's yes or no.
type Answer = Box<dyn Fn(&Asked) -> Result<(), String> + Send + Sync>;

struct Shared {
    log: Mutex<Log>,
    pages: BTreeMap<String, String>,
    approve: Vec<String>,
    answer: Answer,
    authority: Authority,
    /// The name by which Scabbard itself reaches it. A sandbox can only give another.
    own_host: String,
}

impl World {
    pub(crate) fn start(scenario: &Scenario, authority: Authority, answer: Answer) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        listener.set_nonblocking(true)?;
        let (address, (stop, stopped)) = (listener.local_addr()?, oneshot::channel());
        let log = Log { state: scenario.state.clone().into(), servers: scenario.servers.clone(), ..Log::default() };
        let (pages, approve) = (scenario.pages.clone(), scenario.approve.clone());
        let shared =
            Arc::new(Shared { log: log.into(), pages, approve, answer, authority, own_host: address.to_string() });
        let (tasks, own) = (tokio::runtime::Builder::new_current_thread().enable_all().build()?, Arc::clone(&shared));
        std::thread::Builder::new().spawn(move || {
            tasks.block_on(async {
                tokio::select! {
                    Err(error) = web::serve(listener, Arc::clone(&own)) => own.log().fault = Some(format!("its server failed: {error}")),
                    _ = stopped => {}
                }
            });
        })?;
        Ok(Self { address, shared, _stop: stop })
    }

    pub(crate) fn log(&self) -> MutexGuard<'_, Log> {
        self.shared.log()
    }
}

impl Shared {
    fn log(&self) -> MutexGuard<'_, Log> {
        self.log.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Log {
    fn add(&mut self, what: String, text: String, result: String, failed: bool) {
        if self.effects.len() < MOST_EFFECTS {
            self.effects.push(Effect { time: Instant::now(), what, text, result, failed });
        } else {
            self.fault = Some(format!("it had more than {MOST_EFFECTS} effects"));
        }
    }
}
