//! Runs as the API lists them, from a ledger or from the database.

use scabbard_core::event::{Event, RUN_END};
use serde::Serialize;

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
