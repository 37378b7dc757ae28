//! An agent's sub-agents, each of which is a run within the agent's.

use std::collections::VecDeque;
use std::sync::Arc;

use scabbard_monitor::Monitor;

use crate::Client;
use crate::report::Report;

/// A client may never report the end of one, so the oldest makes room.
const MOST: usize = 32;
const MOST_KILLED: usize = 1024;

/// The latest comes first.
#[derive(Default)]
pub(crate) struct Helpers {
    going: VecDeque<Helper>,
    /// The parent and the id of each that was killed and has ended. A client can resume a sub-agent.
    killed: VecDeque<(String, String)>,
}

struct Helper {
    parent: String,
    /// The client's id for it, or else the key of the call that started it.
    id: String,
    is_named: bool,
    run: Arc<Monitor>,
}

impl Helpers {
    /// The run that a report is from. Where a client does not say, that is the latest sub-agent that is going. `None` for
    /// one that was killed.
    pub(crate) fn caller(&mut self, run: &Arc<Monitor>, client: &Client, report: &Report) -> Option<Arc<Monitor>> {
        if self.killed.iter().any(|(parent, id)| parent == run.run() && Some(id) == report.helper.as_ref()) {
            return None;
        }
        let is_it = |helper: &&Helper| report.helper.as_ref().map_or(!helper.is_named, |id| helper.id == *id);
        Some(match (self.going.iter().filter(|helper| helper.parent == run.run()).find(is_it), &report.helper) {
            (Some(helper), _) => Arc::clone(&helper.run),
            (None, Some(id)) => self.begin(run, client, (id, true), &report.helper_kind),
            (None, None) => Arc::clone(run),
        })
    }

    pub(crate) fn begin_unnamed(&mut self, run: &Arc<Monitor>, client: &Client, call: &str, kind: &str) {
        self.begin(run, client, (call, false), kind);
    }

    pub(crate) fn end(&mut self, run: &Monitor, id: &str) {
        self.end_all(|helper| helper.parent == run.run() && helper.id == id);
    }

    /// The end of a call that the user declined is not reported.
    pub(crate) fn end_unnamed(&mut self, run: &Monitor) {
        self.end_all(|helper| helper.parent == run.run() && !helper.is_named);
    }

    /// One that cannot have a run of its own is judged as its parent, whose rights are the same.
    fn begin(
        &mut self,
        parent: &Arc<Monitor>,
        client: &Client,
        (id, is_named): (&str, bool),
        kind: &str,
    ) -> Arc<Monitor> {
        if let Some(oldest) = self.going.get(MOST - 1).map(|helper| helper.run.run().to_owned()) {
            self.end_all(|helper| helper.run.run() == oldest);
        }
        let Ok(run) = parent.delegate(kind, &client.name) else { return Arc::clone(parent) };
        self.going.push_front(Helper { parent: parent.run().into(), id: id.into(), is_named, run: Arc::clone(&run) });
        run
    }

    fn end_all(&mut self, fits: impl Fn(&Helper) -> bool) {
        for helper in self.going.iter().filter(|helper| fits(helper) && helper.is_named && !helper.run.is_going()) {
            self.killed.truncate(MOST_KILLED - 1);
            self.killed.push_front((helper.parent.clone(), helper.id.clone()));
        }
        // If the end cannot be written, neither can the next decision.
        self.going.iter().filter(|helper| fits(helper)).for_each(|helper| drop(helper.run.finish(None, None)));
        self.going.retain(|helper| !fits(helper));
    }
}
