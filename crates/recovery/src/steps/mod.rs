//! Takes the checkpoints that follow a run's turns and tool calls. Each looks only at what was reported as changed.

mod watches;

use std::collections::HashMap;
use std::io;
use std::sync::PoisonError;
use std::sync::atomic::AtomicBool;

use scabbard_core::Problem;
use scabbard_core::event::Event;
use scabbard_core::label::Label;
use scabbard_store::snapshots::{ObjectId, STEP, Snapshots, Step, StepMark};

pub use self::watches::Watch;
use self::watches::Watches;
use crate::session::{checkpoint, file_changes};
use crate::snapshot::{Dirty, Following, Gap, Moment, Node, Scan, Stamp, Taken, Trees};
use crate::{Limits, Run, Scope, Session, now};

pub(crate) enum Tracking {
    NotYet(ObjectId),
    On(Box<Tracker>),
    Off,
}

pub(crate) struct Tracker {
    /// Without them, each step looks at everything.
    watches: Option<Watches>,
    start: ObjectId,
    latest: ObjectId,
    count: u32,
    /// By inode, the files whose opening labels the run, as the start has them. Each has its place among the watched,
    /// or else is a secret.
    delicate: Option<HashMap<u64, (Node, Option<usize>)>>,
    /// The store was found damaged, and a step has read every file since.
    is_mended: bool,
    /// The size of the store above which room is made.
    ceiling: u64,
}

impl Session {
    /// Starts to follow changes, unless that is done or the run has no checkpoints. The first step then looks at
    /// everything. Returns what the user should know.
    pub fn track(&self, watch: impl FnOnce() -> io::Result<Box<dyn Watch>>) -> Vec<String> {
        let (mut tracking, scope) = (self.tracking.lock().unwrap_or_else(PoisonError::into_inner), &self.note.scope);
        let (&Tracking::NotYet(start), Some(limits)) = (&*tracking, &scope.undo) else { return Vec::new() };
        let watches = watch().map(|watch| Watches::new(watch, scope.roots().into_iter().map(Into::into).collect()));
        let notices = Vec::from_iter(watches.as_ref().err().map(unwatched));
        *tracking = Tracking::On(Box::new(Tracker {
            watches: watches.ok(),
            start,
            latest: start,
            count: 0,
            delicate: None,
            is_mended: false,
            ceiling: limits.max_size,
        }));
        notices
    }

    /// Takes a checkpoint if anything has changed since the last step. `cause` is the decision on the tool call that has
    /// just ended. Returns what the user should know.
    pub fn step(&self, cause: Option<&str>, run: &dyn Run) -> Result<Vec<String>, Problem> {
        let mut tracking = self.tracking.lock().unwrap_or_else(PoisonError::into_inner);
        let (Tracking::On(tracker), Some(limits)) = (&mut *tracking, &self.note.scope.undo) else {
            return Ok(Vec::new());
        };
        let dirty = tracker.watches.as_mut().and_then(Watches::drain);
        if dirty.as_ref().is_some_and(Dirty::is_empty) {
            return Ok(Vec::new());
        }
        let mut notices = Vec::new();
        let size = Snapshots::open(&self.recovery.state).and_then(|store| {
            let id = tracker.look(self, &store, dirty.as_ref(), run, &mut notices)?;
            (id != tracker.latest).then(|| tracker.note(&store, id, cause, run)).transpose()?;
            store.size()
        });
        if size.inspect_err(|_| tracker.watches.iter_mut().for_each(Watches::lose))? > tracker.ceiling {
            notices.extend(tracker.make_room(self, limits));
        }
        Ok(notices)
    }
}

impl Tracker {
    fn look(
        &mut self,
        session: &Session,
        store: &Snapshots,
        dirty: Option<&Dirty>,
        run: &dyn Run,
        notices: &mut Vec<String>,
    ) -> Result<ObjectId, Problem> {
        let is_sound = self.is_mended || store.span::<Scope>(run.id())?.is_some_and(|span| span.sound);
        self.delicate.get_or_insert_with(|| delicate(session, store, self.start));
        let mut dirty = dirty.filter(|_| is_sound);
        let mut scanned = self.scan(session, store, dirty, is_sound, run);
        if dirty.is_some() && matches!(scanned, Ok((_, true))) {
            // Nothing is reported of a file's other names.
            dirty = None;
            scanned = self.scan(session, store, dirty, is_sound, run);
        }
        let gaps = scanned.iter().flat_map(|(taken, _)| &taken.gaps);
        if let Some(mut watches) = self.watches.take() {
            gaps.clone().filter(|(_, gap)| *gap == Gap::Unreadable).for_each(|(path, _)| watches.retry(path));
            match watches.settle(dirty, gaps.map(|(path, _)| path)) {
                Ok(()) => self.watches = Some(watches),
                Err(error) => {
                    notices.push(unwatched(&error));
                    watches.release();
                }
            }
        }
        self.is_mended |= !is_sound && scanned.is_ok();
        scanned.map(|(taken, _)| taken.id)
    }

    /// Also says whether a file that changed has several names.
    fn scan(
        &self,
        session: &Session,
        store: &Snapshots,
        dirty: Option<&Dirty>,
        is_sound: bool,
        run: &dyn Run,
    ) -> Result<(Taken, bool), Problem> {
        let scope = &session.note.scope;
        let (limits, spares_secrets) = (&scope.undo.clone().unwrap_or_default(), !run.labels().has(Label::Secret));
        // To write such a file, the run must open it, and then it is spared no longer.
        let spared = |stamp: Stamp| {
            let (node, place) = self.delicate.as_ref()?.get(&stamp.inode)?;
            let is_unopened =
                place.map_or(spares_secrets, |place| session.watched.get(place).is_some_and(|file| !file.is_linked()));
            node.content().filter(|_| is_unopened && stamp.looks_like(node.stamp))
        };
        let following = Following {
            start: self.start,
            began: session.note.began,
            dirty,
            watch: &|path, folder, entry| self.watches.iter().for_each(|watches| watches.add(path, folder, entry)),
            spared: &spared,
            met_link: AtomicBool::new(false),
        };
        let scan = Scan {
            store,
            scope,
            limits,
            moment: Moment::Later,
            base: Some((self.latest, is_sound)),
            // Only another step believes a step's stamps, and the last checkpoint catches what they miss.
            settled_before: now(),
            spares_secrets,
            room: limits.max_size,
            progress: None,
            following: Some(&following),
        };
        Ok((scan.take_what_fits()?, following.met_link.into_inner()))
    }

    fn note(&mut self, store: &Snapshots, id: ObjectId, cause: Option<&str>, run: &dyn Run) -> Result<(), Problem> {
        // Asked first, so that whatever the run has opened is in the ledger before the step that may show it.
        let (labels, cause) = (run.labels(), cause.map(String::from));
        let changes =
            file_changes(run.id(), Trees::new(store).between(self.latest, id).unwrap_or_default(), |_| labels);
        let event = run.record(Event { cause: cause.clone(), ..checkpoint(STEP, id, &[]) })?;
        let seq = event.rsplit('-').next().and_then(|seq| seq.parse().ok()).unwrap_or(u64::MAX);
        let step = Step { number: self.count + 1, id, mark: StepMark { time: now(), seq, cause } };
        store.add_step(run.id(), &step, &changes)?;
        (self.latest, self.count) = (id, step.number);
        Ok(())
    }

    /// If the store is in use, the next step tries again.
    fn make_room(&mut self, session: &Session, &Limits { max_size, .. }: &Limits) -> Vec<String> {
        match session.recovery.make_room(max_size, false) {
            Ok(None) => Vec::new(),
            Ok(Some(done)) => {
                // What cannot be given up may be too much by itself, and then each step would try in vain.
                self.ceiling = if done.after > max_size { done.after.saturating_add(max_size / 5) } else { max_size };
                done.notices()
            }
            Err(problem) => vec![problem.to_string()],
        }
    }
}

fn delicate(session: &Session, store: &Snapshots, start: ObjectId) -> HashMap<u64, (Node, Option<usize>)> {
    let (trees, secrets) = (Trees::new(store), session.note.scope.secrets.iter().map(|path| (path.as_path(), None)));
    let all = session.watched().zip((0..).map(Some)).chain(secrets);
    let found = all.filter_map(|(path, place)| Some((trees.look(start, path).ok()??, place)));
    found.map(|(node, place)| (node.stamp.inode, (node, place))).collect()
}

fn unwatched(error: &io::Error) -> String {
    format!(
        "each step looked at every file, because the folders could not be watched: {error}; \
         raise fs.inotify.max_user_watches and max_user_instances, or leave some out with --undo-skip GLOB"
    )
}
