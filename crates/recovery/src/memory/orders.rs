//! What a person does with memory: look at it, release it, and drop it.

use std::time::SystemTime;

use scabbard_core::event::Event;
use scabbard_core::label::Labels;
use scabbard_core::{Problem, digest};
use scabbard_store::memory::{Entry, EntryState, Kind, Lookup, Memory, Shape};
use scabbard_store::{Reader, timestamp};

use super::files::Version;
use super::lookup::{before, one};
use super::records::{quarantine, vet};
use super::withdraw::{MOST_VERSIONS, withdraw};
use crate::diff::unified;
use crate::{Recovery, Scope, event};

/// Which of a project's entries to list.
#[derive(Debug, Clone, Copy)]
pub enum Listed<'a> {
    /// All but the versions that others have replaced.
    Usual,
    All,
    AwaitingReview,
    /// The usual ones that hold any of these words.
    Matching(&'a str),
}

#[derive(Debug)]
#[non_exhaustive]
pub struct Shown {
    pub entry: Entry,
    pub is_signed: bool,
    /// The text, or why it is not shown.
    pub content: Result<String, &'static str>,
    /// The hunks from the version before.
    pub patch: Result<String, &'static str>,
}

impl Recovery {
    /// The oldest come first, or in a search the best. Records that are found wanting are quarantined on the way.
    pub fn entries(&self, project: &str, listed: Listed) -> Result<Vec<Entry>, Problem> {
        let (memory, reader) = (Memory::open(&self.state)?, Reader::open(&self.state)?);
        memory.purge()?;
        let mut entries = memory.find(Lookup::Project(project))?;
        self.deed(project, "scabbard memory", |deed| {
            for entry in entries.iter_mut().filter(|entry| entry.place.is_empty()) {
                vet(&memory, &reader, entry)?.err().map(|flaw| quarantine(&memory, entry, flaw, deed)).transpose()?;
            }
            Ok(())
        })?;
        let is_usual = |entry: &Entry| {
            entry.state != EntryState::Expired && (entry.shape != Shape::Deleted || entry.state != EntryState::Active)
        };
        Ok(match listed {
            Listed::All => entries,
            Listed::Usual => entries.into_iter().filter(is_usual).collect(),
            Listed::AwaitingReview => entries.into_iter().filter(Entry::awaits_review).collect(),
            Listed::Matching(query) => {
                let words: Vec<_> = query.split_whitespace().map(str::to_lowercase).collect();
                let holds = |entry: &Entry| {
                    let text = String::from_utf8_lossy(&memory.content(entry).ok().flatten().unwrap_or_default())
                        .to_lowercase();
                    words.iter().any(|word| text.contains(word))
                };
                let files = entries.into_iter().filter(|entry| entry.kind != Kind::Record && holds(entry));
                memory.search(project, query)?.into_iter().chain(files).filter(is_usual).collect()
            }
        })
    }

    /// The entry whose id starts with `id`.
    pub fn show(&self, id: &str) -> Result<Shown, Problem> {
        let memory = Memory::open(&self.state)?;
        let entry = one(&memory, id)?;
        // A release vouches for all that came since the last version without labels.
        let oldest = unreviewed(&memory, &entry).pop().unwrap_or_else(|| entry.clone());
        let before = before(&memory, &oldest).map(|old| memory.content(&old));
        let (before, after) = (before.transpose()?.flatten().unwrap_or_default(), memory.raw_content(&entry)?);
        let after = after
            .or((entry.shape == Shape::Deleted).then(Vec::new))
            .ok_or("its content was too large to keep, or is damaged");
        let patch = after
            .as_ref()
            .map_err(|why| *why)
            .and_then(|after| unified(&Scope::default(), &entry.path(), &before, after));
        let content =
            patch.as_ref().map_err(|why| *why).and(after).map(|after| String::from_utf8_lossy(&after).into_owned());
        Ok(Shown { is_signed: memory.is_signed(&entry)?, entry, content, patch })
    }

    /// Vouches for an entry: it takes effect, and passes no label on. `force` overwrites a later version of its file.
    pub fn release(&self, id: &str, force: bool) -> Result<Entry, Problem> {
        let (memory, host) = (Memory::open(&self.state)?, crate::host()?);
        let mut entry = one(&memory, id)?;
        if !entry.awaits_review() && entry.state != EntryState::Revoked {
            let problem =
                Problem::new(format!("entry {} is {}, and waits for no review", entry.id, entry.state.name()));
            return Err(problem.hint("`scabbard memory review` lists those that do"));
        }
        let unusable = || {
            Problem::new(format!("the content of entry {id} was too large to keep, or is damaged"))
                .hint("`scabbard memory revoke` drops it")
        };
        if entry.kind == Kind::Record {
            // The person has seen the content as it is, whatever was signed.
            (entry.hash, entry.expires) = (
                digest(&memory.raw_content(&entry)?.ok_or_else(unusable)?),
                entry.expires.clone().filter(|_| entry.state != EntryState::Revoked),
            );
        } else if entry.state != EntryState::Active {
            let (path, mut files) = (entry.path(), Version::database(&memory, &entry)?);
            files.extend(Version::load(&memory, &entry)?.map(|version| (path.clone(), version)));
            files.first().ok_or_else(unusable)?;
            let is_current = |old: &Entry| old.state == EntryState::Active && old.project == entry.project;
            let mut current = memory.find(Lookup::Place(&entry.place))?.into_iter().rfind(is_current);
            // What took its place when it was held: an earlier version, or what was left of it.
            let earlier =
                std::iter::successors(before(&memory, &entry), |old| before(&memory, old)).take(MOST_VERSIONS);
            let stand_in =
                earlier.into_iter().find(|old| old.state != EntryState::Revoked).filter(|_| entry.shape != Shape::Rows);
            let rest = current.as_ref().filter(|rest| rest.previous.as_ref() == Some(&entry.id));
            let on_disk =
                Version::read(memory.state(), &host, &path).map_err(|error| Problem::io("read", &path, error))?;
            if !force && !on_disk.is(rest.or(stand_in.as_ref())) && !on_disk.is(Some(&entry)) {
                let problem = Problem::new(format!("{} has changed since entry {} was held", entry.source, entry.id));
                return Err(
                    problem.hint("merge it by hand from `scabbard memory show`, or overwrite the file with --force")
                );
            }
            // What is overwritten is kept as a version, though no run has seen it.
            if !on_disk.is(current.as_ref()) && !on_disk.is(Some(&entry)) {
                let mut own = on_disk.after(current.as_ref(), &entry);
                memory.add(&mut own, on_disk.content.as_deref(), current.as_mut())?;
                current = Some(own);
            }
            for (path, version) in &files {
                version.write(&host, path).map_err(|error| Problem::io("write", path, error))?;
            }
            if let Some(mut old) = current {
                old.state = EntryState::Expired;
                // No version may come before itself.
                entry.previous =
                    Some(old.id.clone()).filter(|_| old.previous.as_ref() != Some(&entry.id)).or(entry.previous);
                memory.update(&mut old)?;
            }
        } else if !memory.is_signed(&entry)? {
            return Err(unusable());
        }
        (entry.state, entry.reason, entry.reviewer) = (EntryState::Active, None, Some(self.user.clone()));
        memory.update(&mut entry)?;
        self.note_order("release", &entry).map(|()| entry)
    }

    /// Drops one entry, and the versions that it has its labels from. Returns what the user should know.
    pub fn drop_entry(&self, id: &str) -> Result<(Entry, Vec<String>), Problem> {
        let memory = Memory::open(&self.state)?;
        let mut entry = one(&memory, id)?;
        let since = Some(unreviewed(&memory, &entry)).filter(|_| entry.state == EntryState::Active).unwrap_or_default();
        let (mut written, own): (Vec<_>, Vec<_>) =
            since.into_iter().rev().partition(|version| version.provenance.run.is_some());
        written.extend(written.is_empty().then(|| entry.clone()));
        let notices = withdraw(&memory, &written, &own, EntryState::Revoked, &format!("{} dropped it", self.user))?;
        entry = one(&memory, &entry.id)?;
        if entry.kind == Kind::Record {
            // A revoked record is of use only while the incident is looked into.
            entry.expires = Some(timestamp(SystemTime::now() + std::time::Duration::from_secs(7 * 86_400)));
            memory.update(&mut entry)?;
        }
        self.note_order("revoke", &entry).map(|()| (entry, notices))
    }

    /// Returns the public half of the new key.
    pub fn rotate_key(&self, project: &str) -> Result<String, Problem> {
        let key = Memory::open(&self.state)?.rotate_key()?;
        self.deed(project, "scabbard memory rotate-key", |deed| deed.order(event("memory.rotate", &key))).map(|_| key)
    }

    fn note_order(&self, verb: &str, entry: &Entry) -> Result<(), Problem> {
        let order = Event { entry: Some(entry.id.clone()), ..event(&format!("memory.{verb}"), &entry.source) };
        self.deed(&entry.project, &format!("scabbard memory {verb} {}", entry.id), |deed| deed.order(order)).map(drop)
    }
}

/// A version and those before it, the newest first, as far as they pass labels on.
pub(crate) fn unreviewed(memory: &Memory, entry: &Entry) -> Vec<Entry> {
    let is_labelled = |version: &Entry| version.passes() != Labels::default() && version.shape != Shape::Deleted;
    std::iter::successors(Some(entry.clone()), |version| before(memory, version))
        .take(MOST_VERSIONS)
        .take_while(is_labelled)
        .collect()
}
