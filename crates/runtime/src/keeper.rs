//! Joins a run's checkpoints and memory to its monitor and its sandbox.

use std::ffi::OsStr;
use std::io;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};

use scabbard_core::Problem;
use scabbard_core::event::Event;
use scabbard_core::label::Labels;
use scabbard_monitor::Monitor;
use scabbard_recovery::{Commits, Edit, Recovery, Run, Scope, Session, Start, Watch, Witness};
use scabbard_sandbox::workspace::{Survey, commits};
use scabbard_sandbox::{Changes, Control, watch_opens};
use scabbard_store::State;
use scabbard_store::memory::Provenance;

use crate::blueprint::Blueprint;
use crate::config::Settings;
use crate::place::Place;
use crate::user::User;

/// A run may go on for weeks.
const MOST_NOTICES: usize = 256;

#[derive(Clone)]
pub(crate) struct Keeper {
    session: Arc<Session>,
    monitor: Weak<Monitor>,
    control: Arc<OnceLock<Control>>,
    /// For the end, because a line would break into what the agent draws.
    notices: Arc<Mutex<Vec<String>>>,
}

/// A monitor, as the recovery crate knows it.
pub(crate) struct Monitored<'a>(pub &'a Arc<Monitor>);

/// The kernel's watch, as the recovery crate knows it.
struct Watching(Changes);

pub(crate) fn scope(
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
        is_bare: blueprint.view.stage.is_some(),
        undo: (!settings.no_undo).then(|| settings.undo.clone()),
    }
}

impl Keeper {
    pub(crate) fn begin(start: Start, monitor: &Arc<Monitor>) -> Result<Self, Problem> {
        let session = Arc::new(start.begin(&Monitored(monitor))?);
        let this = Self { session, monitor: Arc::downgrade(monitor), control: Arc::default(), notices: Arc::default() };
        monitor.keep_with(this.clone());
        Ok(this)
    }

    /// Call this when the sandbox is built, and before the command starts.
    pub(crate) fn watch(&self, control: Option<&Control>, monitor: &Arc<Monitor>) -> Result<(), Problem> {
        control.map(|control| control.stamp_at_end(self.session.note_file())).transpose()?;
        let _ = control.map(|control| self.control.set(control.clone()));
        let this = self.clone();
        watch_opens(&Vec::from_iter(self.session.watched()), control, monitor, move |place| {
            let Some(monitor) = this.monitor.upgrade() else { return };
            for (label, source) in this.session.opened(place, &Monitored(&monitor)) {
                monitor.label_late(label, &source);
            }
        });
        Ok(())
    }

    /// For an agent that was started before the run, and so may have loaded any of its memory unseen.
    pub(crate) fn open_all(&self, monitor: &Arc<Monitor>, is_loaded: impl Fn(&std::path::Path) -> bool) {
        let places = self.session.watched().enumerate().filter(|(_, path)| is_loaded(path));
        let labels: Vec<_> = places.flat_map(|(place, _)| self.session.opened(place, &Monitored(monitor))).collect();
        labels.iter().for_each(|(label, source)| monitor.label_late(*label, source));
    }

    /// Takes a checkpoint if anything has changed since the last. `cause` is the decision on the tool call that has just
    /// ended. It blocks.
    pub(crate) fn step(&self, cause: Option<&str>) -> Result<(), Problem> {
        self.with_run(|session, run| {
            let notices = session.track(|| Ok(Box::new(Watching(Changes::new(self.control.get())?))));
            Ok([notices, session.step(cause, run)?].concat())
        })
    }

    /// Call this when no process is left. Returns what the user should know.
    pub(crate) fn finish(&self, monitor: &Arc<Monitor>) -> Result<Vec<String>, Problem> {
        monitor.end_inputs();
        let last = self.session.finish(&Monitored(monitor))?;
        Ok([std::mem::take(&mut *self.notices.lock().unwrap_or_else(PoisonError::into_inner)), last].concat())
    }

    fn with_run(&self, work: impl FnOnce(&Session, &dyn Run) -> Result<Vec<String>, Problem>) -> Result<(), Problem> {
        let Some(monitor) = self.monitor.upgrade() else { return Ok(()) };
        let new = work(&self.session, &Monitored(&monitor))?;
        let mut notices = self.notices.lock().unwrap_or_else(PoisonError::into_inner);
        for notice in new {
            notices.retain(|earlier| *earlier != notice);
            notices.push(notice);
        }
        let excess = notices.len().saturating_sub(MOST_NOTICES);
        notices.drain(..excess);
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

impl Watch for Watching {
    fn add(&self, folder: BorrowedFd, entry: Option<&OsStr>) -> io::Result<i32> {
        self.0.add(folder, entry)
    }

    fn remove(&self, watch: i32) {
        self.0.remove(watch);
    }

    fn drain(&self, each: &mut dyn FnMut(i32, Option<&OsStr>, bool)) -> bool {
        self.0.drain(each)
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

struct Git;

pub(crate) fn recovery(user: &User, state: &State) -> Recovery {
    Recovery { state: state.clone(), user: user.name(), commits: &Git }
}

impl Commits for Git {
    fn tips(&self, workspace: &Path) -> Vec<String> {
        commits::tips(workspace)
    }

    fn explain(&self, tips: &[String], edits: Vec<Edit>) -> Vec<bool> {
        commits::explain(tips, edits)
    }

    fn committed_since(&self, workspace: &Path, tips: &[String], paths: Vec<PathBuf>) -> Vec<Vec<u8>> {
        commits::committed_since(workspace, tips, paths)
    }
}
