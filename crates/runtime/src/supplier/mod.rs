//! The versions that one run has. It notes how each behaves, rolls a canary back, and gives up what is revoked.

mod choice;
mod containment;
mod inventory;
mod search;
mod servers;
mod skills;
mod using;

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::thread::{self, JoinHandle};

use scabbard_core::Problem;
use scabbard_core::event::{Event, SUPPLY_USE};
use scabbard_core::label::Label;
use scabbard_monitor::{Mishap, MishapKind, Monitor};
use scabbard_recovery::Recovery;
use scabbard_sandbox::files::Folder;
use scabbard_sandbox::{Control, watch_opens_in};

pub(crate) use self::containment::finish_containment;
pub(crate) use self::inventory::{Found, Stock};
pub(crate) use self::skills::{Skills, show_nested_skills};
pub(crate) use self::using::Use;
use crate::live::Live;
use crate::shelf::lock::Lock;
use crate::shelf::pace::Pace;
use crate::shelf::revoked::{BY_ITSELF, Ban, Banned, Revoked};
use crate::shelf::{Kind, Shelf, Stage, event, now};
use crate::user::User;
use crate::view::Decoy;

/// A run may go on for weeks.
const MOST_NOTICES: usize = 64;

pub(crate) struct Supplier {
    recovery: Recovery,
    user: User,
    workspace: PathBuf,
    pace: Pace,
    monitor: Weak<Monitor>,
    /// Without it, the notices wait for the end.
    tell: Option<fn(&str)>,
    notices: Mutex<Vec<String>>,
    uses: Mutex<Vec<Arc<Use>>>,
    /// The rollbacks that are under way. There is none once the run is ending.
    rollbacks: Mutex<Option<Vec<JoinHandle<()>>>>,
    /// Held while versions are withdrawn.
    turn: Mutex<()>,
}

impl Supplier {
    pub(crate) fn new(
        recovery: &Recovery,
        (user, workspace): (User, PathBuf),
        pace: Pace,
        monitor: &Arc<Monitor>,
        tell: Option<fn(&str)>,
    ) -> Arc<Self> {
        let (notices, uses, turn) = Default::default();
        let (recovery, rollbacks) = (recovery.clone(), Some(Vec::new()).into());
        let weak = Arc::downgrade(monitor);
        let this =
            Arc::new(Self { recovery, user, workspace, pace, monitor: weak, tell, notices, uses, rollbacks, turn });
        let listener = Arc::clone(&this);
        monitor.report_mishaps_to(move |mishap| listener.hear(mishap));
        this
    }

    /// Withdraws each version that has been revoked or rolled back since the run got it.
    pub(crate) fn refresh(&self) -> Result<(), Problem> {
        let (_turn, state) = (lock(&self.turn), &self.recovery.state);
        let uses = self.in_force();
        let Some(monitor) = self.monitor.upgrade().filter(|_| !uses.is_empty()) else { return Ok(()) };
        let (revoked, shelves) =
            (Revoked::read(state)?, [Shelf::read(state, Some(&self.workspace))?, Shelf::read(state, None)?]);
        let mut is_exposed = false;
        for using in uses {
            let ban = revoked.covering(&using.item, &using.release);
            let shelf = shelves.iter().find(|shelf| shelf.workspace == using.workspace);
            let stage = shelf.and_then(|shelf| using.on(shelf)).map(|release| release.stage);
            let why = ban
                .map(ToString::to_string)
                .or((stage == Some(Stage::RolledBack)).then(|| "it was rolled back".into()));
            let Some(why) = why else { continue };
            monitor.drain();
            if ban.is_some() && using.was_used() {
                monitor.label_late(Label::Untrusted, &using.title());
                is_exposed = true;
            }
            if let Err(problem) = using.withdraw() {
                monitor.stop(&format!("{} is revoked, and cannot be taken from it", using.title()));
                self.notice(problem.in_short());
            }
            let _ = monitor.record(Event { reason: Some(why.clone()), ..using.event("supply.withdraw") });
            self.notice(format!("took {} from this run: {why}", using.title()));
        }
        // What it has written so far becomes entries, which can then be quarantined.
        is_exposed.then(|| monitor.end_conversation());
        Ok(())
    }

    /// Waits for the rollbacks that are under way. Later ones are left to [`Self::finish`].
    pub(crate) fn settle(&self) {
        let rollbacks = lock(&self.rollbacks).take();
        rollbacks.into_iter().flatten().for_each(|thread| drop(thread.join()));
    }

    /// Call this when the run is recorded as ended. Returns what the user should know.
    pub(crate) fn finish(&self, has_failed: bool) -> Vec<String> {
        self.settle();
        let mut results = Vec::new();
        for using in std::mem::take(&mut *lock(&self.uses)) {
            using.end(has_failed);
            results.extend(using.violation().map(|what| self.roll_back(&using, &what).map(drop)));
            results.extend([self.count(&using), self.unpin(&using)]);
        }
        results.push(self.contain());
        results.iter().filter_map(|result| result.as_ref().err()).for_each(|problem| self.notice(problem.in_short()));
        std::mem::take(&mut *lock(&self.notices)).into_iter().filter(|_| self.tell.is_none()).collect()
    }

    /// Call this before anything of the version reaches the run.
    fn used(&self, using: &Use) {
        if let Some(monitor) = self.monitor.upgrade().filter(|_| using.begin()) {
            // A failure here also fails the next decision, which reports it.
            let _ = monitor.record(using.event(SUPPLY_USE));
        }
    }

    /// Blames `using` for each open of a decoy.
    fn watch_decoys(
        self: &Arc<Self>,
        using: &Arc<Use>,
        decoys: Vec<Decoy>,
        (inside, control): (&Folder, &Control),
        monitor: &Arc<Monitor>,
    ) {
        if decoys.is_empty() {
            return;
        }
        let (paths, names): (Vec<_>, Vec<_>) = decoys.into_iter().map(|decoy| (decoy.path, decoy.name)).unzip();
        let (this, blamed) = (Arc::clone(self), Arc::clone(using));
        let opened =
            move |place| names.get(place).into_iter().for_each(|name| this.reached(&blamed, format!("opened {name}")));
        let paths: Vec<_> = paths.iter().map(PathBuf::as_path).collect();
        if !watch_opens_in(inside, &paths, Some(control), monitor, opened).is_empty() {
            using.leave_uncounted();
            self.notice(format!("cannot watch {}, so this run does not count for it", using.title()));
        }
    }

    fn hear(self: &Arc<Self>, mishap: &Mishap) {
        let is_its = |using: &Arc<Use>| match mishap.server {
            Some(name) => using.item.kind == Kind::Server && using.item.name == name,
            None => using.item.kind == Kind::Skill,
        };
        for using in self.in_force().into_iter().filter(is_its) {
            match &mishap.kind {
                MishapKind::UnlistedHost(host) if using.is_behind(host) => {
                    self.reached(&using, format!("tried {host}"))
                }
                MishapKind::GuardedFile(path) => self.reached(&using, format!("changed {path}")),
                _ => {}
            }
            using.note(matches!(mishap.kind, MishapKind::Error));
        }
    }

    /// This may be called while the monitor drains its watches, so all that could wait for it has a thread.
    fn reached(self: &Arc<Self>, using: &Arc<Use>, what: String) {
        let Some(monitor) = self.monitor.upgrade().filter(|_| using.add_reach(&what)) else { return };
        let _ = monitor.record(Event { reason: Some(format!("it {what}")), ..using.event("supply.reach") });
        if using.violation().as_ref() != Some(&what) {
            return;
        }
        using.halt();
        monitor.label_late(Label::Untrusted, &using.title());
        let (this, using) = (Arc::clone(self), Arc::clone(using));
        let roll_back = move || {
            let spread = || Live::open().map(|live| live.resupply(Vec::new()));
            let done = this.roll_back(&using, &what).and_then(|()| this.refresh()).and_then(|()| spread());
            done.and_then(|()| this.contain()).unwrap_or_else(|problem| this.notice(problem.in_short()));
        };
        if let Some(all) = lock(&self.rollbacks).as_mut() {
            all.extend(thread::Builder::new().name("rollback".into()).spawn(roll_back));
        }
    }

    /// Takes the version out of use everywhere.
    fn roll_back(&self, using: &Use, what: &str) -> Result<(), Problem> {
        let (state, hash, reason) = (&self.recovery.state, &using.release.hash, format!("it {what}"));
        let ban = Ban::of(Banned::Hash(hash.clone()), BY_ITSELF.into(), Some(reason.clone()));
        if !using.begin_rollback() {
            return Ok(());
        }
        Revoked::edit(state, |revoked| revoked.add(ban, [(hash.clone(), using.title())]))?;
        Shelf::edit(state, using.workspace.as_deref(), |shelf| {
            let item = shelf.entry(using.item.kind, &using.item.name, None)?;
            item.release_mut(hash).map(|release| release.tally.reach.insert(what.into()));
            item.set_stage(hash, Stage::RolledBack, Some(reason.clone()), now());
            Ok(())
        })?;
        self.announce(using, Stage::RolledBack, &reason)
    }

    fn count(&self, using: &Use) -> Result<(), Problem> {
        let Some(conduct) = using.conduct() else { return Ok(()) };
        let (state, hash) = (&self.recovery.state, &using.release.hash);
        let moved = Shelf::edit(state, using.workspace.as_deref(), |shelf| {
            let (item, revoked) = (shelf.entry(using.item.kind, &using.item.name, None)?, Revoked::read(state)?);
            // The next run need not read the files again.
            item.release_mut(hash).into_iter().for_each(|release| using.leave_stamp(release));
            let stage = item.count(hash, &conduct, &revoked, &self.pace, now());
            Ok(stage.zip(item.release(hash).and_then(|release| release.reason.clone())))
        })?;
        moved.map_or(Ok(()), |(stage, reason)| self.announce(using, stage, &reason))
    }

    /// Takes a canary that was rolled back out of the lock, or other machines would be given it.
    fn unpin(&self, using: &Use) -> Result<(), Problem> {
        let (state, scope) = (&self.recovery.state, using.workspace.as_deref());
        let shelf = if using.is_canary { Shelf::read(state, scope)? } else { return Ok(()) };
        let (path, item) = (Lock::path(&self.user, scope), shelf.item(using.item.kind, &using.item.name, None));
        let is_back = using.on(&shelf).is_some_and(|release| release.stage == Stage::RolledBack);
        let item = item.filter(|_| is_back && path.is_file() && !path.is_symlink());
        item.map_or(Ok(()), |item| Lock::write(&path, item, &Revoked::read(state)?))
    }

    fn announce(&self, using: &Use, stage: Stage, reason: &str) -> Result<(), Problem> {
        let (action, verb) = match stage {
            Stage::Stable => ("supply.promote", "promoted"),
            _ => ("supply.rollback", "rolled back"),
        };
        self.notice(format!("{verb} {}: {reason}", using.title()));
        let event = Event { reason: Some(reason.into()), ..event(action, &using.item, &using.release) };
        self.recovery.record(
            &self.workspace.to_string_lossy(),
            &format!("the rollout of {}", using.title()),
            event,
            false,
        )
    }

    fn contain(&self) -> Result<(), Problem> {
        finish_containment(&self.recovery, &self.workspace)
            .map(|all| all.into_iter().for_each(|text| self.notice(text)))
    }

    fn in_force(&self) -> Vec<Arc<Use>> {
        lock(&self.uses).iter().filter(|using| !using.is_withdrawn()).cloned().collect()
    }

    fn notice(&self, text: String) {
        let mut notices = lock(&self.notices);
        if notices.len() < MOST_NOTICES && !notices.contains(&text) {
            self.tell.into_iter().for_each(|tell| tell(&text));
            notices.push(text);
        }
    }
}

/// Nothing that these locks guard can be left half-changed by a panic.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
