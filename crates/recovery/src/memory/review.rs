//! Compares the files that agents load with their accepted versions, and accepts or quarantines each change.
//!
//! Nothing says who wrote a file. A change counts as that of a run that could have made it, and of one with untrusted
//! input if there is one. With no such run, it is the user's.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use scabbard_core::event::Event;
use scabbard_core::label::{Label, Labels};
use scabbard_core::{Problem, digest};
use scabbard_store::files::Folder;
use scabbard_store::memory::{Entry, EntryState, Kind, Lookup, Memory, Provenance, Shape};

use super::files::{Version, lines, stamp_of};
use super::find::{Finder, query_for, usual_names};
use super::{HOLD, KEEP};
use crate::note::{Note, settled_before};
use crate::snapshot::Stamp;
use crate::{Recovery, Run, Scope, Witness, event, parallel, some_of};

/// Of new content, in one review. A run cannot fill the disk or the supervisor's memory by way of quarantine.
const MOST_KEPT: usize = 256 << 20;

pub(crate) struct Review<'a> {
    recovery: &'a Recovery,
    scope: &'a Scope,
    witness: &'a dyn Witness,
    own: Option<&'a dyn Run>,
    ended: Option<&'a Note>,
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
    /// Agents have only now come to load it, so it may be as it always was.
    is_adopted: bool,
}

impl<'a> Review<'a> {
    pub(crate) fn new(recovery: &'a Recovery, scope: &'a Scope, witness: &'a dyn Witness) -> Self {
        Self { recovery, scope, witness, own: None, ended: None, restored: BTreeSet::new(), checks_signatures: false }
    }

    /// The run's own policy judges its changes.
    pub(crate) fn of(self, run: &'a dyn Run) -> Self {
        Self { own: Some(run), ..self }
    }

    /// This is the last review for the run of `note`, which has no process left.
    pub(crate) fn after(self, note: &'a Note) -> Self {
        Self { ended: Some(note), ..self }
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
        let mut reached = finder.reach(&sitting.current);
        let known = sitting.current.iter().map(|(path, entry)| (path.clone(), entry.kind));
        let (mut next, mut seen): (BTreeMap<_, _>, _) = (known.chain(reached.clone()).collect(), BTreeSet::new());
        while !next.is_empty() {
            let edits = sitting.edits(&next, !seen.is_empty())?;
            seen.extend(next.into_keys());
            if !edits.is_empty() {
                sitting.settle_all(edits)?;
                reached = finder.reach(&sitting.current);
            }
            next = reached
                .iter()
                .filter(|(path, _)| !seen.contains(*path))
                .map(|(path, kind)| (path.clone(), *kind))
                .collect();
        }
        sitting.close(&reached)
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
                edits.push(Edit { path: path.clone(), kind: *kind, version, stamp, is_adopted });
            } else if let Some(entry) = entry.filter(|_| stamp.is_some()) {
                entry.stamp = stamp;
                self.memory.touch(entry)?;
            }
        }
        Ok(edits)
    }

    fn settle_all(&mut self, edits: Vec<Edit>) -> Result<(), Problem> {
        // The labels are asked for after the files were read, so that they cover all that is in them.
        let is_other = |note: &Note| self.review.own.is_none_or(|own| own.id() != note.run);
        let notes = self.notes.iter().filter(|note| note.journal.is_none() && note.scope.overlaps(self.review.scope));
        let mut authors: Vec<_> = notes.map(|note| (note.clone(), self.review.labels_of(&note.run))).collect();
        authors.sort_by_key(|(note, labels)| (!labels.has(Label::Untrusted), is_other(note)));
        let author_of = |edit: &Edit| {
            authors
                .iter()
                .find(|(note, _)| note.scope.covers(&edit.path))
                .filter(|_| !self.review.restored.contains(&edit.path))
        };
        let by: Vec<_> = edits.iter().map(author_of).collect();
        let mut explained = self.moved_or_gone(&edits);
        for (note, _) in authors.iter().filter(|(_, labels)| labels.has(Label::Untrusted)) {
            let own = || {
                edits
                    .iter()
                    .zip(&by)
                    .filter(|(_, by)| by.is_some_and(|(author, _)| author.run == note.run))
                    .map(|(edit, _)| edit)
            };
            let asked = own().map(|edit| self.for_git(edit)).collect::<Result<_, _>>()?;
            let answers = own().zip(self.review.recovery.commits.explain(&note.tips, asked));
            explained.extend(answers.filter(|(_, is_known)| *is_known).map(|(edit, _)| edit.path.clone()));
        }
        // One failure does not spare the rest.
        let mut result = Ok(());
        for (edit, author) in edits.iter().zip(by) {
            result = self.settle(edit, author, explained.contains(&edit.path)).and(result);
        }
        result
    }

    /// The paths that only went or moved with their folder, as when a package is removed or renamed.
    fn moved_or_gone(&self, edits: &[Edit]) -> BTreeSet<PathBuf> {
        let is_ordinary = |path: &Path| {
            let folder = path.parent().and_then(|folder| folder.strip_prefix(&self.review.scope.workspace).ok());
            folder.is_some_and(|folder| {
                folder.iter().next().is_some()
                    && !folder.iter().any(|part| part == "skills" || part.as_encoded_bytes().starts_with(b"."))
            })
        };
        let went = |edit: &&Edit| {
            edit.version.shape == Shape::Deleted
                && is_ordinary(&edit.path)
                && edit.path.parent().is_some_and(|folder| self.host.folder(folder).is_err())
        };
        let gone: Vec<_> = edits.iter().filter(went).map(|edit| &edit.path).collect();
        let came = |edit: &&Edit| {
            let was = |old: &&PathBuf| {
                old.file_name() == edit.path.file_name()
                    && self
                        .current
                        .get(*old)
                        .is_some_and(|entry| edit.version.is(Some(entry)) && entry.imports.is_empty())
            };
            !self.current.contains_key(&edit.path) && is_ordinary(&edit.path) && gone.iter().any(was)
        };
        edits.iter().filter(came).map(|edit| &edit.path).chain(gone.iter().copied()).cloned().collect()
    }

    fn for_git(&self, edit: &Edit) -> Result<crate::Edit, Problem> {
        let blob = |shape, content: Option<Vec<u8>>| {
            (shape != Shape::Deleted)
                .then(|| (content.unwrap_or_else(|| edit.version.hash.clone().into()), shape == Shape::Link))
        };
        let before = self
            .current
            .get(&edit.path)
            .map(|entry| self.memory.content(entry).map(|content| blob(entry.shape, content)));
        Ok((edit.path.clone(), before.transpose()?.flatten(), blob(edit.version.shape, edit.version.content.clone())))
    }

    /// `is_explained` says that a switch of commits, or a move, accounts for the edit.
    fn settle(&mut self, edit: &Edit, author: Option<&(Note, Labels)>, is_explained: bool) -> Result<(), Problem> {
        let (Review { scope, witness, .. }, Edit { path, version, .. }) = (self.review, edit);
        let mut old = self.current.get(path).cloned();
        let (project, source, place) = (scope.project(), scope.display(path), Entry::place_of(path));
        let file = Entry { kind: edit.kind, project, source, place, ..Entry::default() };
        let mut entry = Entry { stamp: edit.stamp.clone(), ..version.after(old.as_ref(), &file) };
        let (echo, is_planted) = self.earlier(&entry)?;
        let is_untrusted = author.is_some_and(|(_, labels)| labels.has(Label::Untrusted));
        let author =
            author.filter(|_| !(is_explained && is_untrusted && !is_planted) && (is_untrusted || !edit.is_adopted));
        // What cannot be put back cannot be held.
        let can_hold = !edit.is_adopted && old.as_ref().is_none_or(|old| old.shape != Shape::Large);
        let is_standing = edit.kind == Kind::Instructions
            && can_hold
            && author.is_some_and(|(note, _)| !note.scope.writable.contains(path));
        let own =
            self.review.own.filter(|own| author.is_some_and(|(note, _)| note.run == own.id()) && !edit.is_adopted);
        let mut is_held = is_standing && (is_untrusted || is_planted) && author.is_some();
        match (own, author, echo) {
            (Some(own), ..) => {
                let ruling = own.judge_write(&entry.source, is_standing);
                is_held |= ruling.is_err() && can_hold;
                entry.provenance = ruling.unwrap_or_else(|refused| *refused);
            }
            (None, Some((note, labels)), _) => {
                let (run, rule) = (
                    Some(note.run.clone()).filter(|_| !edit.is_adopted),
                    is_held.then(|| "instructions-after-untrusted".into()),
                );
                entry.provenance = Provenance { run, labels: labels.names(), rule, ..Provenance::default() };
            }
            (None, None, Some(echo)) => (entry.provenance, entry.reviewer) = (echo.provenance, echo.reviewer),
            (None, None, None) => {}
        }
        let inherited = self
            .carried(old.as_ref(), version)?
            .iter()
            .chain((is_planted || self.doubted.contains(path)).then_some(Label::Untrusted));
        let inherited: Labels = inherited.collect();
        if inherited != Labels::default() {
            (entry.provenance.labels, entry.reviewer) =
                (entry.passes().iter().chain(inherited.iter()).collect::<Labels>().names(), None);
        }

        if is_held {
            let why = if is_planted {
                "it brings back what was quarantined or committed after untrusted input"
            } else {
                "it was changed after untrusted input"
            };
            (entry.state, entry.reason, entry.stamp) = (EntryState::Quarantined, Some(why.into()), None);
            let is_twin = |other: &Entry| {
                other.state == entry.state && other.hash == entry.hash && other.provenance.run == entry.provenance.run
            };
            // The file is taken back even if the disk is too full to keep what it held.
            let kept = match self.memory.find(Lookup::Place(&entry.place))?.into_iter().find(is_twin) {
                Some(twin) => Ok(twin),
                None => self.memory.add(&mut entry, version.content.as_deref(), None).map(|()| entry.clone()),
            };
            self.put_back(edit, old.as_ref())?;
            entry = kept?;
            if own.is_none() || !is_untrusted {
                self.tell("held for `scabbard memory review`, and put back as before", &entry);
            }
        } else {
            self.memory.add(&mut entry, version.content.as_deref(), old.as_mut())?;
            if entry.awaits_review() {
                self.tell("passes its labels on to the runs that read it, until `scabbard memory review`", &entry);
            }
            self.current.insert(path.clone(), entry.clone());
        }
        if is_held || own.is_some() {
            let Entry { id, source, provenance, .. } = entry;
            witness.record(Event {
                entry: Some(id),
                cause: provenance.call,
                ..event(if is_held { HOLD } else { KEEP }, source)
            })?;
        }
        Ok(())
    }

    /// The latest version at the entry's place that had its content, and whether that content is known only from a run
    /// with untrusted input that was not allowed to keep it.
    fn earlier(&self, entry: &Entry) -> Result<(Option<Entry>, bool), Problem> {
        if entry.shape == Shape::Deleted || entry.hash == digest(b"") {
            return Ok((None, false));
        }
        let mut same = self.memory.find(Lookup::Hash(&entry.hash))?;
        same.retain(|other| other.kind != Kind::Record);
        let is_refused = |other: &Entry| matches!(other.state, EntryState::Quarantined | EntryState::Revoked);
        let was_good = same.iter().any(|other| !is_refused(other) && !other.passes().has(Label::Untrusted));
        let is_planted = !was_good && (same.iter().any(is_refused) || self.memory.planter(&entry.hash)?.is_some());
        let echo = same.into_iter().rfind(|other| other.place == entry.place && is_refused(other) == is_planted);
        Ok((echo.filter(|echo| self.memory.is_signed(echo) == Ok(true)), is_planted))
    }

    /// The labels of the version before, if any of its lines is still there.
    fn carried(&self, old: Option<&Entry>, version: &Version) -> Result<Labels, Problem> {
        let Some(old) = old.filter(|old| old.awaits_review() && version.shape != Shape::Deleted) else {
            return Ok(Labels::default());
        };
        let is_gone = self
            .memory
            .content(old)?
            .zip(version.content.as_ref())
            .is_some_and(|(old, new)| lines(&old).is_disjoint(&lines(new)));
        Ok(if is_gone { Labels::default() } else { old.passes() })
    }

    /// Only a change that stays on the disk is an error.
    fn put_back(&mut self, Edit { path, version, .. }: &Edit, old: Option<&Entry>) -> Result<(), Problem> {
        let good = old.map_or(Ok(Some(Version::deleted())), |old| Version::load(&self.memory, old))?;
        let write =
            |version: &Version| parallel::insist(self.host, self.review.scope, path, || version.write(self.host, path));
        if good.is_some_and(|good| write(&good).is_ok()) {
            return Ok(());
        }
        if version.shape != Shape::Deleted {
            write(&Version::deleted()).map_err(|error| {
                Problem::io("quarantine", path, error).hint("review that file, and remove it or mend its folder")
            })?;
        }
        if let Some(mut old) = self.current.remove(path) {
            self.tell(
                &format!("cannot be put back as it was; `scabbard memory show {}` prints that version", old.id),
                &old,
            );
            old.state = EntryState::Expired;
            self.memory.update(&mut old)?;
        }
        Ok(())
    }

    fn tell(&mut self, what: &str, entry: &Entry) {
        self.told.entry(what.into()).or_default().push(entry.source.clone());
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
