//! A workspace with a state folder of its own, and runs in it that have no sandbox.

use std::cell::RefCell;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use scabbard_core::Problem;
use scabbard_core::event::{Event, RUN_END, RUN_START};
use scabbard_core::label::Labels;
use scabbard_core::policy::Decision;
use scabbard_recovery::{Commits, Edit, Limits, Point, Recovery, Run, Scope, Session, Witness};
use scabbard_store::files::Folder;
use scabbard_store::memory::Provenance;
use scabbard_store::{Chain, Reader, State, timestamp};

pub(crate) struct Project {
    pub root: PathBuf,
    pub scope: Scope,
    pub recovery: Recovery,
    _folder: tempfile::TempDir,
}

pub(crate) struct Going {
    pub session: Session,
    pub run: Recorded,
}

pub(crate) struct Recorded(String, RefCell<Chain>);
struct NoGit;

impl Project {
    pub(crate) fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap().join("project");
        fs::create_dir(&root).unwrap();
        let recovery =
            Recovery { state: State::open(&folder.path().join("state")).unwrap(), user: "ada".into(), commits: &NoGit };
        let scope = Scope {
            workspace: root.clone(),
            writable: vec![root.clone()],
            undo: Some(Limits::default()),
            is_bare: false,
            ..Scope::default()
        };
        Self { root, scope, recovery, _folder: folder }
    }

    pub(crate) fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.root.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    pub(crate) fn begin(&self) -> Going {
        let (start, run) = (self.recovery.start(self.scope.clone(), false, None).unwrap(), self.chain(None));
        Going { session: start.begin(&run).unwrap(), run }
    }

    pub(crate) fn chain(&self, parent: Option<&str>) -> Recorded {
        let (workspace, parent) = (self.root.to_str().map(Into::into), parent.map(Into::into));
        let first = Event { action: RUN_START.into(), workspace, parent, ..Event::default() };
        let chain = Chain::begin(&self.recovery.state, stamped(first)).unwrap();
        Recorded(chain.run().into(), chain.into())
    }

    pub(crate) fn event(&self, id: &str) -> Box<Event> {
        Reader::open(&self.recovery.state).unwrap().event(id).unwrap().into()
    }

    /// Each as `CHANGE PATH`.
    pub(crate) fn diff(&self, run: &str, point: &Point) -> Vec<String> {
        let changes = self.recovery.diff(run, point, &[], false).unwrap().changes;
        changes.iter().map(|change| format!("{} {}", change.change, change.path)).collect()
    }
}

impl Drop for Project {
    fn drop(&mut self) {
        let _ = Folder::host().unwrap().remove(&self.root);
    }
}

impl Going {
    /// Returns the id of the decision on the call.
    pub(crate) fn call(&self, work: impl FnOnce()) -> String {
        self.call_in(&self.run, work)
    }

    pub(crate) fn call_in(&self, chain: &Recorded, work: impl FnOnce()) -> String {
        self.session.step(None, &self.run).unwrap();
        let (decision, rule) = (Some(Decision::Allow), Some("commands".into()));
        let id = chain
            .record(Event { action: "exec".into(), resource: "make".into(), decision, rule, ..Event::default() })
            .unwrap();
        work();
        self.session.step(Some(&id), &self.run).unwrap();
        id
    }

    /// Returns the run's id.
    pub(crate) fn finish(self) -> String {
        self.session.finish(&self.run).unwrap();
        self.run.1.borrow_mut().finish([stamped(Event { action: RUN_END.into(), ..Event::default() })]).unwrap();
        self.run.0
    }
}

impl Witness for Recorded {
    fn record(&self, event: Event) -> Result<String, Problem> {
        self.1.borrow_mut().append([stamped(event)])
    }
}

impl Run for Recorded {
    fn id(&self) -> &str {
        &self.0
    }

    fn labels(&self) -> Labels {
        Labels::default()
    }

    fn judge_write(&self, _: &str, _: bool) -> Result<Provenance, Box<Provenance>> {
        Ok(Provenance::default())
    }
}

impl Commits for NoGit {
    fn tips(&self, _: &Path) -> Vec<String> {
        Vec::new()
    }

    fn explain(&self, _: &[String], edits: Vec<Edit>) -> Vec<bool> {
        vec![false; edits.len()]
    }

    fn committed_since(&self, _: &Path, _: &[String], _: Vec<PathBuf>) -> Vec<Vec<u8>> {
        Vec::new()
    }
}

fn stamped(event: Event) -> Event {
    Event { time: timestamp(SystemTime::now()), ..event }
}
