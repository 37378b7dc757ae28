//! Compares the files that agents load with their accepted versions, and has each change settled.

mod settle;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use scabbard_core::label::{Label, Labels};
use scabbard_core::{Problem, digest};
use scabbard_store::files::Folder;
use scabbard_store::memory::{Entry, EntryState, Kind, Lookup, Memory, Shape};

use super::files::{Version, stamp_of};
use super::find::{Finder, query_for, usual_names};
use crate::note::{Note, settled_before};
use crate::snapshot::Stamp;
use crate::{Recovery, Run, Scope, Witness, parallel, some_of};

/// Of new content, in one review. A run cannot fill the disk or the supervisor's memory by way of quarantine.
const MOST_KEPT: usize = 256 << 20;

pub(crate) struct Review<'a> {
    recovery: &'a Recovery,
    scope: &'a Scope,
    witness: &'a dyn Witness,
    own: Option<&'a dyn Run>,
    ended: Option<&'a Note>,
    /// When that run's last process was gone, if that was some time ago.
    since: Option<i64>,
    restored: BTreeSet<&'a PathBuf>,
    checks_signatures: bool,
}

#[derive(Default)]
pub(crate) struct Reviewed {
    /// The versions that are on the disk now, each with the file's status.
    pub current: Vec<(Entry, Option<String>)>,
    pub notices: Vec<String>,
}

/// A review under way.
struct Sitting<'a> {
    review: &'a Review<'a>,
    host: &'a Folder,
    memory: Memory,
    current: BTreeMap<PathBuf, Entry>,
    notes: Vec<Note>,
    /// The paths whose accepted version was not signed.
    doubted: BTreeSet<PathBuf>,
    room: usize,
    /// Names, by what is to be said of them.
    told: BTreeMap<String, Vec<String>>,
}

struct Edit {
    path: PathBuf,
    kind: Kind,
    version: Version,
    stamp: Option<String>,
    /// It may be the user's: agents have only now come to load it, or it changed after the run.
    is_adopted: bool,
}

impl<'a> Review<'a> {
    pub(crate) fn new(recovery: &'a Recovery, scope: &'a Scope, witness: &'a dyn Witness) -> Self {
        Self {
            recovery,
            scope,
            witness,
            own: None,
            ended: None,
            since: None,
            restored: BTreeSet::new(),
            checks_signatures: false,
        }
    }

    /// The run's own policy judges its changes.
    pub(crate) fn of(self, run: &'a dyn Run) -> Self {
        Self { own: Some(run), ..self }
    }

    /// This is the last review for the run of `note`, which has no process left.
    pub(crate) fn after(self, note: &'a Note) -> Self {
        Self { ended: Some(note), ..self }
    }

    /// What changed after `time` is the user's, on top of what may be the run's.
    pub(crate) fn since(self, time: Option<i64>) -> Self {
        Self { since: time, ..self }
    }

    /// The user has just had these paths put back.
    pub(crate) fn restored(self, paths: impl Iterator<Item = &'a PathBuf>) -> Self {
        Self { restored: paths.collect(), ..self }
    }

    pub(crate) fn checking_signatures(self) -> Self {
        Self { checks_signatures: true, ..self }
    }

    pub(crate) fn run(&self) -> Result<Reviewed, Problem> {
        let (host, state) = (crate::host()?, &self.recovery.state);
        let finder = Finder::new(&host, self.scope);
        let planted = self.newly_committed();
        if finder.is_empty() && planted.is_empty() && !Memory::exists(state) {
            return Ok(Reviewed::default());
        }
        let (memory, (current, doubted, told)) = (Memory::open(state)?, Default::default());
        let mut sitting = Sitting {
            review: self,
            host: &host,
            memory,
            current,
            notes: Note::all(state)?,
            doubted,
            room: MOST_KEPT,
            told,
        };
        sitting.load()?;
        for (content, note) in planted.iter().filter_map(|content| Some((content, self.ended?))) {
            sitting.memory.plant(&digest(content), &note.run)?;
        }
        let began = settled_before(&sitting.notes, self.scope, None);
        let mut reached = finder.reach(&sitting.current, began);
        let known = sitting.current.iter().map(|(path, entry)| (path.clone(), entry.kind));
        let (mut next, mut seen): (BTreeMap<_, _>, _) = (known.chain(reached.clone()).collect(), BTreeSet::new());
        while !next.is_empty() {
            let edits = sitting.edits(&next, !seen.is_empty())?;
            seen.extend(next.into_keys());
            if !edits.is_empty() {
                sitting.settle_all(edits)?;
                reached = finder.reach(&sitting.current, began);
            }
            next = reached
                .iter()
                .filter(|(path, _)| !seen.contains(*path))
                .map(|(path, kind)| (path.clone(), *kind))
                .collect();
        }
        let is_unkept = |content: &Vec<u8>| sitting.current.values().all(|entry| entry.hash != digest(content));
        let told = planted
            .iter()
            .any(is_unkept)
            .then(|| "a commit of the run changes what agents load; look at it before you push or merge".into());
        sitting.close(&reached).map(|done| Reviewed { notices: done.notices.into_iter().chain(told).collect(), ..done })
    }

    /// What a run with untrusted input has committed in the place of memory files. A later checkout would bring it back.
    fn newly_committed(&self) -> Vec<Vec<u8>> {
        let Some(note) = self.ended.filter(|note| self.labels_of(&note.run).has(Label::Untrusted)) else {
            return Vec::new();
        };
        let (state, workspace) = (&self.recovery.state, &self.scope.workspace);
        let known = Memory::exists(state).then(|| Memory::open(state)?.find(Lookup::Current(&self.scope.project())));
        let known = known.into_iter().flatten().flatten().map(|entry| entry.path());
        let paths = known.chain(usual_names().map(|name| workspace.join(name))).collect::<BTreeSet<_>>();
        self.recovery.commits.committed_since(workspace, &note.tips, paths.into_iter().collect())
    }

    fn labels_of(&self, run: &str) -> Labels {
        self.own.filter(|own| own.id() == run).map_or_else(|| self.recovery.labels_of(run), Run::labels)
    }
}

impl Sitting<'_> {
    fn load(&mut self) -> Result<(), Problem> {
        let Review { scope, checks_signatures, .. } = self.review;
        for mut entry in self.memory.find(Lookup::Current(&scope.project()))? {
            if *checks_signatures && !self.memory.is_signed(&entry)? {
                (entry.state, entry.reason) = (EntryState::Revoked, Some("its signature was not valid".into()));
                self.memory.update(&mut entry)?;
                self.doubted.insert(entry.path());
            } else if scope.covers(&entry.path()) {
                self.current.insert(entry.path(), entry);
            }
        }
        if *checks_signatures { self.memory.purge().map(drop) } else { Ok(()) }
    }

    /// Those of `paths` that differ from their accepted versions.
    fn edits(&mut self, paths: &BTreeMap<PathBuf, Kind>, is_adopted: bool) -> Result<Vec<Edit>, Problem> {
        let (scope, host, mut edits) = (self.review.scope, self.host, Vec::new());
        let settled_before = settled_before(&self.notes, scope, self.review.ended.map(|note| note.run.as_str()));
        for (path, kind) in paths {
            let status = parallel::insist(host, scope, path, || host.status(path)).ok();
            let (entry, seen) = (self.current.get_mut(path), status.as_ref().map(stamp_of));
            // A database's log changes apart from it.
            let seen = seen.filter(|_| query_for(path).is_none());
            if seen.is_some() && entry.as_ref().is_some_and(|entry| entry.stamp == seen) {
                continue;
            }
            let stamp = seen.filter(|_| status.is_some_and(|status| Stamp::of(&status, settled_before).settled));
            // A file can change kind or size between two calls.
            let read = || parallel::insist(host, scope, path, || Version::read(self.memory.state(), host, path));
            let mut version = match read().or_else(|_| read()) {
                // Another user's file that this one cannot read is not for an agent to read either.
                Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied => continue,
                Err(error) if error.kind() == std::io::ErrorKind::InvalidFilename => continue,
                other => other.map_err(|error| Problem::io("read", path, error))?,
            };
            if !version.is(entry.as_deref()) {
                match self.room.checked_sub(version.content.as_ref().map_or(0, Vec::len)) {
                    Some(room) => self.room = room,
                    None => (version.shape, version.content) = (Shape::Large, None),
                }
                let is_later =
                    status.zip(self.review.since).is_some_and(|(status, since)| Stamp::of(&status, 0).changed > since);
                edits.push(Edit {
                    path: path.clone(),
                    kind: *kind,
                    version,
                    stamp,
                    is_adopted: is_adopted || is_later,
                });
            } else if let Some(entry) = entry.filter(|_| stamp.is_some()) {
                entry.stamp = stamp;
                self.memory.touch(entry)?;
            }
        }
        Ok(edits)
    }

    /// Lets go of what agents no longer load. While another run is going, it may still reach that.
    fn close(self, reached: &BTreeMap<PathBuf, Kind>) -> Result<Reviewed, Problem> {
        let Review { scope, ended, .. } = self.review;
        let is_alone = self
            .notes
            .iter()
            .all(|note| !note.scope.overlaps(scope) || ended.is_some_and(|ended| ended.run == note.run));
        let mut current = Vec::new();
        for (path, mut entry) in self.current {
            let is_wanted =
                reached.contains_key(&path) || (entry.shape == Shape::Deleted && entry.provenance.run.is_some());
            if is_alone && !is_wanted {
                entry.state = EntryState::Expired;
                self.memory.update(&mut entry)?;
            } else if entry.shape != Shape::Deleted {
                current.push((entry, self.host.status(&path).ok().map(|status| stamp_of(&status))));
            }
        }
        let notices = self.told.into_iter().map(|(what, names)| format!("{}: {what}", some_of(names))).collect();
        Ok(Reviewed { current, notices })
    }
}
