//! Runs and their events.

use scabbard_core::event::{Event, RUN_END};
use serde::Serialize;
use serde_json::Value;

use super::Asking;
use crate::fleet::runs;
use crate::http::{Reply, Source};
use crate::local::{self, aside};

const MOST: u32 = 500;

#[derive(Serialize)]
pub(crate) struct Run {
    pub id: String,
    pub machine: String,
    pub machine_name: String,
    /// On a server it is `unknown` while the machine is away.
    pub state: &'static str,
    pub labels: Vec<String>,
    pub started: String,
    pub latest: String,
    pub status: Option<u16>,
    pub events: u64,
    pub command: String,
    pub task: Option<String>,
    pub workspace: Option<String>,
    pub user: Option<String>,
    pub agent: Option<String>,
    pub parent: Option<String>,
    pub upkeep: bool,
    /// The event that labelled it untrusted. A list leaves it out.
    pub turned: Option<Event>,
}

pub(crate) struct Listing {
    pub is_going: bool,
    pub upkeep: bool,
    pub text: String,
    pub before: Option<String>,
    pub most: u32,
}

#[derive(Clone, Copy)]
pub(crate) struct Paging {
    pub after: u64,
    pub most: u32,
    pub is_key: bool,
}

impl Run {
    /// `machine` is its id and its name.
    pub(crate) fn of(id: &str, machine: (&str, &str), state: &'static str, first: Event, latest: Event) -> Self {
        let Event { time: started, resource: command, task, workspace, user, agent, parent, upkeep, .. } = first;
        let (id, machine_name, status) =
            (id.into(), machine.1.into(), latest.status.filter(|_| latest.action == RUN_END));
        let Event { labels, time: latest, seq: events, .. } = latest;
        let (machine, turned) = (machine.0.into(), None);
        Self {
            id,
            machine,
            machine_name,
            state,
            labels,
            started,
            latest,
            status,
            events,
            command,
            task,
            workspace,
            user,
            agent,
            parent,
            upkeep,
            turned,
        }
    }
}

impl Asking<'_> {
    pub(super) async fn runs(self) -> Reply<Vec<Run>> {
        let call = self.call;
        let listing = Listing {
            is_going: call.parsed("going")?.unwrap_or(false),
            upkeep: call.parsed("upkeep")?.unwrap_or(false),
            text: format!("{:.200}", call.value("text")),
            before: call.optional("before"),
            most: call.parsed("limit")?.unwrap_or(50).min(MOST),
        };
        match &call.app.source {
            Source::Local(_) => aside(move || local::runs(&listing)).await,
            Source::Fleet(fleet) => runs::list(&mut fleet.read(self.caller).await?, &listing).await,
        }
    }

    pub(super) async fn run(self) -> Reply<Run> {
        let id = self.call.value("run");
        match &self.call.app.source {
            Source::Local(_) => aside(move || local::run(&id)).await,
            Source::Fleet(fleet) => runs::one(&mut fleet.read(self.caller).await?, &id).await,
        }
    }

    pub(super) async fn events(self) -> Reply<Vec<Value>> {
        let (call, id) = (self.call, self.call.value("run"));
        let paging = Paging {
            after: call.parsed::<u64>("after")?.unwrap_or(0).min(1 << 53),
            most: call.parsed("limit")?.unwrap_or(200).min(MOST),
            is_key: call.parsed("key")?.unwrap_or(false),
        };
        match &call.app.source {
            Source::Local(_) => aside(move || local::events(&id, paging)).await,
            Source::Fleet(fleet) => runs::events(&mut fleet.read(self.caller).await?, &id, paging).await,
        }
    }
}
