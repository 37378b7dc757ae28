//! Accepts or quarantines a change to a file that agents load.
//!
//! Nothing says who wrote a file. A change counts as that of a run that could have made it, and of one with untrusted
//! input if there is one. With no such run, it is the user's.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use scabbard_core::event::Event;
use scabbard_core::label::{Label, Labels};
use scabbard_core::{Problem, digest};
use scabbard_store::memory::{Entry, EntryState, Kind, Lookup, Provenance, Shape};

use super::{Edit, Review, Sitting};
use crate::memory::files::{Version, lines};
use crate::memory::{HOLD, KEEP};
use crate::note::Note;
use crate::{event, parallel};

impl Sitting<'_> {
    pub(super) fn settle_all(&mut self, edits: Vec<Edit>) -> Result<(), Problem> {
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
                "it brings back what a run wrote or committed after untrusted input"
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

    /// The latest version that had the entry's content, and whether that content is known only from runs with untrusted
    /// input. Otherwise only a version of the same file counts.
    fn earlier(&self, entry: &Entry) -> Result<(Option<Entry>, bool), Problem> {
        if entry.shape == Shape::Deleted || entry.hash == digest(b"") {
            return Ok((None, false));
        }
        let mut same = self.memory.find(Lookup::Hash(&entry.hash))?;
        same.retain(|other| other.kind != Kind::Record);
        let is_refused = |other: &Entry| matches!(other.state, EntryState::Quarantined | EntryState::Revoked);
        let was_good = same.iter().any(|other| !is_refused(other) && !other.passes().has(Label::Untrusted));
        let is_planted = !was_good && (!same.is_empty() || self.memory.planter(&entry.hash)?.is_some());
        let echo = same.into_iter().rfind(|other| is_planted || (other.place == entry.place && !is_refused(other)));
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
        let restore = || good.as_ref().is_some_and(|good| write(good).is_ok());
        if restore() {
            return Ok(());
        }
        if version.shape != Shape::Deleted {
            write(&Version::deleted()).map_err(|error| {
                Problem::io("quarantine", path, error).hint("review that file, and remove it or mend its folder")
            })?;
            // On a full disk, that has made room.
            if restore() {
                return Ok(());
            }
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
}
