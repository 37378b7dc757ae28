//! Joins a run's checkpoints and memory to its monitor and its sandbox.

use std::sync::{Arc, Mutex, PoisonError, Weak};

use scabbard_core::Problem;
use scabbard_core::event::Event;
use scabbard_core::label::Labels;
use scabbard_monitor::Monitor;
use scabbard_recovery::{Run, Scope, Session, Start, Witness};
use scabbard_sandbox::workspace::Survey;
use scabbard_sandbox::{Control, watch_opens};
use scabbard_store::State;
use scabbard_store::memory::Provenance;

use super::Blueprint;
use crate::config::Settings;
use crate::place::Place;

#[derive(Clone)]
pub(super) struct Keeper {
    session: Arc<Session>,
    monitor: Weak<Monitor>,
    /// For the end, because a line would break into what the agent draws.
    notices: Arc<Mutex<Vec<String>>>,
}

/// A monitor, as the recovery crate knows it.
pub(crate) struct Monitored<'a>(pub &'a Arc<Monitor>);

pub(super) fn scope(
    blueprint: &Blueprint,
    survey: &Survey,
    settings: &Settings,
    place: &Place,
    state: &State,
) -> Scope {
    Scope {
        workspace: place.workspace.clone(),
        writable: [blueprint.view.writable.as_slice(), &settings.others_write].concat(),
        hidden: survey.hidden.iter().cloned().chain([state.root().into()]).collect(),
        secrets: survey.secret_files(),
        home: blueprint.view.user.real_home.clone(),
        copies: blueprint.agent.iter().flat_map(|(_, agent)| agent.copies.clone()).collect(),
        undo: (!settings.no_undo).then(|| settings.undo.clone()),
    }
}

impl Keeper {
    pub(super) fn begin(start: Start, monitor: &Arc<Monitor>) -> Result<Self, Problem> {
        let session = Arc::new(start.begin(&Monitored(monitor))?);
        let this = Self { session, monitor: Arc::downgrade(monitor), notices: Arc::default() };
        monitor.keep_with(this.clone());
        Ok(this)
    }

    /// Call this when the sandbox is built, and before the command starts.
    pub(super) fn watch(&self, control: Option<&Control>, monitor: &Arc<Monitor>) -> Result<(), Problem> {
        control.map(|control| control.stamp_at_end(self.session.note_file())).transpose()?;
        let this = self.clone();
        watch_opens(&Vec::from_iter(self.session.watched()), control, monitor, move |place| {
            let Some(monitor) = this.monitor.upgrade() else { return };
            for (label, source) in this.session.opened(place, &Monitored(&monitor)) {
                monitor.label_late(label, &source);
            }
        });
        Ok(())
    }

    /// Call this when no process is left. Returns what the user should know.
    pub(super) fn finish(&self, monitor: &Arc<Monitor>) -> Result<Vec<String>, Problem> {
        monitor.end_inputs();
        let last = self.session.finish(&Monitored(monitor))?;
        Ok([std::mem::take(&mut *self.notices.lock().unwrap_or_else(PoisonError::into_inner)), last].concat())
    }

    fn with_run(&self, work: impl FnOnce(&Session, &dyn Run) -> Result<Vec<String>, Problem>) -> Result<(), Problem> {
        let Some(monitor) = self.monitor.upgrade() else { return Ok(()) };
        let notices = work(&self.session, &Monitored(&monitor))?;
        self.notices.lock().unwrap_or_else(PoisonError::into_inner).extend(notices);
        Ok(())
    }
}

impl scabbard_monitor::Keeper for Keeper {
    fn before_untrusted(&self) -> Result<(), Problem> {
        self.with_run(Session::before_untrusted)
    }

    fn after_conversation(&self) -> Result<(), Problem> {
        self.with_run(Session::review)
    }
}

impl Witness for Monitored<'_> {
    fn record(&self, event: Event) -> Result<String, Problem> {
        self.0.record(event)
    }
}

impl Run for Monitored<'_> {
    fn id(&self) -> &str {
        self.0.run()
    }

    fn labels(&self) -> Labels {
        self.0.drain();
        self.0.labels()
    }

    fn judge_write(&self, name: &str, standing: bool) -> Result<Provenance, Box<Provenance>> {
        self.0.decide_memory(name, true, standing)
    }
}
