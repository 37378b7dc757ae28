//! What derives from a run, a source, an entry, a token or a secret.

use std::collections::{BTreeMap, BTreeSet};

use scabbard_core::Problem;
use scabbard_core::event::{Event, LABEL, RUN_NESTED};
use scabbard_core::label::{Label, Labels};
use scabbard_store::memory::{Entry, EntryState, Lookup, Memory};
use scabbard_store::snapshots::Snapshots;
use scabbard_store::{Mention, Reader, RunState};

use super::Target;
use crate::memory::{self, carriers};
use crate::{Recovery, Scope};

const MOST_REQUESTS: i32 = 25;
const MOST_NEIGHBOURS: u32 = 20;

#[derive(Debug)]
#[non_exhaustive]
pub struct Reach {
    pub target: Target,
    /// In the order in which they were found.
    pub runs: Vec<Affected>,
    /// The runs that only might have been exposed, each with the reason.
    pub maybe: BTreeMap<String, String>,
    /// What has left since the runs were exposed: the first writes and reads of each.
    pub sent: Vec<Event>,
    /// The secrets that those runs held or used, each with what to do.
    pub secrets: BTreeMap<String, &'static str>,
    pub notices: Vec<String>,
    pub(crate) written: Vec<Entry>,
    /// Later versions by others that hold lines of those.
    pub(crate) carrying: Vec<Entry>,
}

#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Affected {
    pub id: String,
    pub workspace: String,
    pub parent: Option<String>,
    /// How it was exposed, and the id of the entry or run by which.
    pub how: String,
    pub by: Option<String>,
    pub is_going: bool,
    /// A run that only held a revoked token, secret, skill or server goes on without it.
    pub must_stop: bool,
    /// Without one, all that it did counts.
    pub(crate) exposure: Option<Event>,
}

struct Search<'a> {
    reader: &'a Reader,
    memory: &'a Memory,
    reach: Reach,
    waiting: Vec<Affected>,
}

impl Target {
    /// Whether a run that has it can go on without it.
    fn can_be_taken_away(&self) -> bool {
        matches!(self, Self::Capability(_) | Self::Secret(_) | Self::Supply { .. })
    }
}

impl Reach {
    /// The entries that are not out of use already.
    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.written.iter().chain(&self.carrying).filter(|entry| entry.state == EntryState::Active)
    }
}

impl Recovery {
    /// `within` limits where the target itself is looked for to one run and those nested in it. With `stop_all`, the
    /// runs that only held a revoked token or secret must stop too.
    pub fn reach(&self, target: &Target, within: Option<&str>, stop_all: bool) -> Result<Reach, Problem> {
        let (reader, memory) = (Reader::open(&self.state)?, Memory::open(&self.state)?);
        let (runs, maybe, sent, secrets, notices, written, carrying) = Default::default();
        let reach = Reach { target: target.clone(), runs, maybe, sent, secrets, notices, written, carrying };
        let mut search = Search { reader: &reader, memory: &memory, reach, waiting: Vec::new() };
        search.begin(target, within.map(|run| reader.family(&reader.find(run)?)).transpose()?)?;
        while let Some(next) = search.waiting.pop() {
            search.follow(next)?;
        }
        let mut reach = search.reach;
        reach.runs.iter_mut().for_each(|run| run.must_stop |= stop_all && run.is_going);
        let written: BTreeSet<_> = reach.written.iter().map(|entry| entry.id.clone()).collect();
        reach.carrying.retain(|entry| !written.contains(&entry.id));
        drop(memory);
        let store = Snapshots::open(&self.state)?;
        for run in reach.runs.clone() {
            add_consequences(&reader, &run, &mut reach)?;
            let has_written = store.span::<Scope>(&run.id)?.is_none_or(|span| span.end != Some(span.start));
            if run.parent.is_none() && has_written {
                add_neighbours(&reader, &run, &mut reach)?;
            }
        }
        reach.maybe.retain(|id, _| reach.runs.iter().all(|run| run.id != *id));
        Ok(reach)
    }
}

impl Search<'_> {
    fn begin(&mut self, target: &Target, within: Option<Vec<String>>) -> Result<(), Problem> {
        let (mention, and_longer, verb) = match target {
            Target::Supply { hashes, .. } => {
                let mut each = hashes.iter().map(|hash| Mention::Supply(hash));
                return each.try_for_each(|mention| self.expose_all(mention, false, "it used", within.as_deref()));
            }
            Target::Run(id) => return self.expose(id, None, "it is the run that is revoked".into(), None, true),
            Target::Entry(id) => return self.taint(memory::entry(self.memory, id)?),
            Target::Source(host, None) => (Mention::Host(host), false, "it made the request"),
            Target::Source(host, Some(path)) => {
                for event in self.reader.first_mentions(Mention::Veiled(host), false)? {
                    self.reach.maybe.insert(
                        event.run,
                        format!("it reached {host} while it held a secret, so its paths are not known"),
                    );
                }
                (Mention::Url(host, path.trim_end_matches('*')), path.ends_with('*'), "it made the request")
            }
            Target::Tool(name) => (Mention::Tool(name), name.ends_with('/'), "it called"),
            Target::Capability(id) => (Mention::Capability(id), true, "it held the token at"),
            Target::Secret(name) => {
                self.reach.secrets.insert(name.clone(), "rotate it; revoking it here does not end it at its host");
                (Mention::Secret(name), false, "it had the secret at")
            }
        };
        self.expose_all(mention, and_longer, verb, within.as_deref())
    }

    fn expose_all(
        &mut self,
        mention: Mention,
        and_longer: bool,
        verb: &str,
        within: Option<&[String]>,
    ) -> Result<(), Problem> {
        for event in self.reader.first_mentions(mention, and_longer)? {
            if within.is_none_or(|family| family.contains(&event.run)) {
                let (run, how) = (event.run.clone(), format!("{verb} {}", event.resource));
                self.expose(&run, Some(event), how, None, !self.reach.target.can_be_taken_away())?;
            }
        }
        Ok(())
    }

    fn expose(
        &mut self,
        id: &str,
        exposure: Option<Event>,
        how: String,
        by: Option<&str>,
        must_stop: bool,
    ) -> Result<(), Problem> {
        let record = self.reader.run(id)?;
        let (workspace, parent, is_going) =
            (record.first.workspace.unwrap_or_default(), record.first.parent, record.state == RunState::Running);
        let by = by.map(Into::into);
        self.waiting.push(Affected {
            id: id.into(),
            workspace,
            parent,
            how,
            by,
            is_going,
            must_stop: must_stop && is_going,
            exposure,
        });
        Ok(())
    }

    fn follow(&mut self, mut run: Affected) -> Result<(), Problem> {
        let since = |run: &Affected| run.exposure.as_ref().map(|event| event.time.clone());
        match self.reach.runs.iter_mut().find(|known| known.id == run.id) {
            Some(known) if since(known) <= since(&run) => {
                known.must_stop |= run.must_stop;
                return Ok(());
            }
            Some(known) => {
                run.must_stop |= known.must_stop;
                *known = run.clone();
            }
            None => self.reach.runs.push(run.clone()),
        }
        // A run and those within it share their files and their labels.
        let must_stop = run.must_stop || !self.reach.target.can_be_taken_away();
        let milestones = self.reader.mentions(&run.id, Mention::Milestone, 0..u64::MAX, i32::MAX)?;
        for nested in milestones.iter().filter(|event| event.action == RUN_NESTED) {
            self.expose(
                &nested.resource,
                run.exposure.clone(),
                format!("it is nested in run {}", run.id),
                Some(&run.id),
                must_stop,
            )?;
        }
        if let Some(parent) = &run.parent {
            let exposure =
                run.exposure.clone().map_or_else(|| self.reader.run(&run.id).map(|record| record.first), Ok)?;
            self.expose(parent, Some(exposure), format!("run {} is nested in it", run.id), Some(&run.id), must_stop)?;
        }
        for event in self.reader.first_mentions(Mention::Legacy(&run.id), false)? {
            let what = if event.action == LABEL { "resumed a conversation" } else { "read a file" };
            self.expose(&event.run.clone(), Some(event), format!("it {what} of run {}", run.id), Some(&run.id), true)?;
        }
        for entry in self.memory.find(Lookup::Run(&run.id))? {
            if self.is_after(&entry, run.exposure.as_ref()) {
                self.taint(entry)?;
            }
        }
        Ok(())
    }

    /// A version is recorded some time after it was written, so this errs towards yes.
    fn is_after(&self, entry: &Entry, exposure: Option<&Event>) -> bool {
        let Some(exposure) = exposure else { return true };
        let call = entry.provenance.call.as_ref().and_then(|call| self.reader.event(call).ok());
        let had_label = Labels::named(&entry.provenance.labels).has(Label::Untrusted);
        call.is_none_or(|call| call.time >= exposure.time) && (had_label || !exposure.is_untrusted_input())
    }

    fn taint(&mut self, entry: Entry) -> Result<(), Problem> {
        let is_spared = entry.reviewer.is_some() && matches!(self.reach.target, Target::Supply { again: true, .. });
        if is_spared || self.reach.written.iter().any(|known| known.id == entry.id) {
            return Ok(());
        }
        let mut later = carriers(self.memory, &entry)?;
        later.retain(|version| self.reach.carrying.iter().all(|known| known.id != version.id));
        for version in later.iter().chain([&entry]) {
            let opened = self.reader.first_mentions(Mention::Opened(&version.id), false)?;
            for event in opened {
                let how = format!("it read {}", if version.place.is_empty() { "a record" } else { &version.source });
                self.expose(&event.run.clone(), Some(event), how, Some(&version.id), true)?;
            }
        }
        if let Some(run) = self.memory.planter(&entry.hash)? {
            self.reach.notices.push(format!(
                "a commit of run {run} holds a version of {}; revert it if it was pushed or is still there",
                entry.source
            ));
        }
        self.reach.carrying.extend(later);
        self.reach.written.push(entry);
        Ok(())
    }
}

/// What cannot be called back.
fn add_consequences(reader: &Reader, run: &Affected, reach: &mut Reach) -> Result<(), Problem> {
    let from = run.exposure.as_ref().filter(|event| event.run == run.id).map_or(0, |event| event.seq);
    let writes = reader.mentions(&run.id, Mention::Sent, from..u64::MAX, MOST_REQUESTS)?;
    let reads = reader.mentions(&run.id, Mention::Input, from + 1..u64::MAX, MOST_REQUESTS)?;
    if writes.len().max(reads.len()) >= MOST_REQUESTS as usize {
        reach.notices.push(format!("run {0} sent more; `scabbard log {0} --decision allow` lists it all", run.id));
    }
    for event in writes.into_iter().chain(reads.into_iter().filter(|event| event.action == "net.read")) {
        for name in &event.secrets {
            reach.secrets.entry(name.clone()).or_insert(
                "the run used it without seeing it; check what it did at its host, and rotate it if in doubt",
            );
        }
        reach.sent.push(Event { resource: format!("{} {}", event.resource, event.named()).trim_end().into(), ..event });
    }
    let labels = reader
        .mentions(&run.id, Mention::Milestone, 0..u64::MAX, i32::MAX)?
        .into_iter()
        .filter(|event| event.action == LABEL);
    let held = labels.filter(|event| event.label.as_deref() == Some(Label::Secret.name()));
    reach.secrets.extend(held.map(|event| (event.resource, "rotate it; the run has seen its real value")));
    Ok(())
}

/// Ordinary files link no run to another.
fn add_neighbours(reader: &Reader, run: &Affected, reach: &mut Reach) -> Result<(), Problem> {
    let began = reader.run(&run.id)?.first.time;
    let (earlier, later) = reader.neighbours(&run.id, MOST_NEIGHBOURS)?;
    if later.len() >= MOST_NEIGHBOURS as usize {
        reach.notices.push(format!(
            "still later runs in {} might have been exposed too; `scabbard runs --here` lists them",
            run.workspace
        ));
    }
    for id in earlier.into_iter().chain(later) {
        let other = reader.run(&id)?;
        if !other.first.upkeep
            && other.first.parent.is_none()
            && (other.state == RunState::Running || other.latest.time > began)
        {
            reach.maybe.entry(id).or_insert_with(|| format!("it could read the files that run {} wrote", run.id));
        }
    }
    Ok(())
}
