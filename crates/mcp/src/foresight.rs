//! Calls that a client's hook reports before they arrive. Each is decided then, as the gateway would, and its permit
//! waits here. So it is asked about and counted once, and is judged even if it goes to another server after all.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, Weak};

use scabbard_monitor::{Monitor, Permit, Refusal};
use serde_json::{Map, Value};

use crate::lock;
use crate::session::Session;

const MOST_WAITING: usize = 64;

/// Is shared by all the gateways of a run.
#[derive(Default)]
pub struct Foresight {
    sessions: Mutex<Vec<Weak<Session>>>,
    waiting: Mutex<VecDeque<Foreseen>>,
}

struct Foreseen {
    run: String,
    /// `SERVER/TOOL`.
    name: String,
    arguments: Map<String, Value>,
    permit: Permit,
}

impl Foresight {
    /// Decides for `caller`, which is `run` or a sub-agent of it, on a call of the tool that `fits` best. Returns the
    /// decision's event, or `None` if no gateway of `run` offers such a tool.
    pub async fn decide(
        &self,
        (run, caller): (&Monitor, &Arc<Monitor>),
        fits: &(dyn Fn(&str) -> bool + Sync),
        arguments: &Map<String, Value>,
    ) -> Option<Result<String, Box<Refusal>>> {
        let sessions: Vec<_> = lock(&self.sessions).iter().filter_map(Weak::upgrade).collect();
        let mut offers = Vec::new();
        for session in sessions.into_iter().filter(|session| session.monitor.run() == run.run()) {
            for upstream in &session.upstreams {
                let listed = lock(&upstream.listed).clone();
                let tools = listed.iter().filter(|tool| !tool.is_withheld && fits(&tool.offered));
                let (gateway, sent) = (&session.gateway, || Value::from(arguments.clone()).to_string());
                offers.extend(tools.map(|tool| {
                    (tool.offered.len(), gateway.action(&upstream.server, &tool.contract, arguments, &sent()))
                }));
            }
        }
        let (_, action) = offers.into_iter().max_by_key(|(length, _)| *length)?;
        let name = action.resource();
        Some(caller.decide_call(action).await.map(|permit| {
            let (event, mut waiting) = (permit.event().into(), lock(&self.waiting));
            waiting.truncate(MOST_WAITING - 1);
            waiting.push_front(Foreseen { run: run.run().into(), name, arguments: arguments.clone(), permit });
            event
        }))
    }

    /// Takes back the permit with this event, if no call has used it.
    pub fn withdraw(&self, event: &str) -> Option<Permit> {
        self.take(|foreseen| foreseen.permit.event() == event)
    }

    /// Whether `run` has a client of its gateway.
    pub fn serves(&self, run: &Monitor) -> bool {
        lock(&self.sessions).iter().filter_map(Weak::upgrade).any(|session| session.monitor.run() == run.run())
    }

    pub(crate) fn add(&self, session: &Arc<Session>) {
        let mut sessions = lock(&self.sessions);
        sessions.retain(|known| known.strong_count() > 0);
        sessions.push(Arc::downgrade(session));
    }

    pub(crate) fn claim(&self, run: &Monitor, name: &str, arguments: &Map<String, Value>) -> Option<Permit> {
        self.take(|foreseen| foreseen.run == run.run() && foreseen.name == name && foreseen.arguments == *arguments)
    }

    fn take(&self, fits: impl Fn(&Foreseen) -> bool) -> Option<Permit> {
        let mut waiting = lock(&self.waiting);
        let place = waiting.iter().position(fits)?;
        waiting.remove(place).map(|foreseen| foreseen.permit)
    }
}
