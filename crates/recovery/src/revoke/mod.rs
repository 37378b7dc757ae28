//! Follows the graph forwards from something that went wrong, and takes back what came of it.

mod reach;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use scabbard_core::Problem;
use scabbard_core::event::Event;
use scabbard_core::host::{Host, WebUrl};
use scabbard_store::memory::{Entry, EntryState, Lookup, Memory};
use scabbard_store::snapshots::{Snapshots, Span};
use scabbard_store::{Mention, Reader};

pub use self::reach::{Affected, Reach};
use crate::memory::{self, withdraw};
use crate::note::Note;
use crate::snapshot::Trees;
use crate::undo::{Stretch, overlapping};
use crate::{Point, Recovery, Scope, Undo, Undone, Witness, event};

/// What can be revoked.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Target {
    Run(String),
    /// With a path or none. A path that ends in `*` is a start.
    Source(Host, Option<String>),
    /// `SERVER/TOOL`, or `SERVER/` for all of a server's.
    Tool(String),
    Entry(String),
    /// The start of a token's id.
    Capability(String),
    Secret(String),
    /// Versions of skills and servers, by their hashes.
    Supply {
        hashes: Vec<String>,
        /// They were revoked earlier, so what a person has released is left alone.
        again: bool,
    },
}

#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Repaired {
    /// One for each set of runs with the same folders.
    pub undone: Vec<Undone>,
    pub notices: Vec<String>,
}

impl Recovery {
    /// What `text` stands for, if the ledger or the memory knows it. `file` is its path, if it names one.
    pub fn target(&self, text: &str, file: Option<&Path>) -> Result<Option<Target>, Problem> {
        let (reader, memory) = (Reader::open(&self.state)?, Memory::open(&self.state)?);
        let is_mentioned = |mention, and_longer| reader.is_mentioned(mention, and_longer);
        let is_id = |text: &str| text.len() >= 4 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
        let mut found = Vec::new();
        found.extend(is_mentioned(Mention::Secret(text), false)?.then(|| Target::Secret(text.into())));
        if is_id(text) {
            found.extend(reader.find(text).ok().map(Target::Run));
            found.extend(is_mentioned(Mention::Capability(text), true)?.then(|| Target::Capability(text.into())));
        }
        found.extend(
            text.strip_prefix('m')
                .filter(|rest| is_id(rest))
                .and_then(|_| memory::entry(&memory, text).ok())
                .map(|entry| Target::Entry(entry.id)),
        );
        let versions =
            file.map(|path| memory.find(Lookup::Place(&Entry::place_of(path)))).transpose()?.unwrap_or_default();
        let current =
            versions.into_iter().rfind(|entry| entry.state == EntryState::Active).filter(|_| found.is_empty());
        found.extend(
            current.map(|entry| Target::Entry(memory::unreviewed(&memory, &entry).last().unwrap_or(&entry).id.clone())),
        );
        let tool = if text.contains('/') { text.trim_end_matches('*').to_owned() } else { format!("{text}/") };
        let is_tool = found.is_empty() && reader.is_mentioned(Mention::Tool(&tool), tool.ends_with('/'))?;
        found.extend(is_tool.then_some(Target::Tool(tool)));
        let place = text.rsplit(' ').next().unwrap_or(text);
        if let Some(WebUrl { endpoint, path, .. }) =
            WebUrl::parse(place).or_else(|| WebUrl::parse(&format!("https://{place}")))
        {
            let is_known = (place.contains(['.', '/']) && file.is_none() && found.is_empty())
                || is_mentioned(Mention::Host(&endpoint.host), false)?;
            found.extend(is_known.then(|| Target::Source(endpoint.host, Some(path).filter(|path| !path.is_empty()))));
        }
        if found.len() > 1 {
            return Err(
                Problem::new(format!("`{text}` could be several things")).hint("give more of the id, or a whole URL")
            );
        }
        Ok(found.pop())
    }

    /// Clears up after the runs in `reach` that died. If those that must stop `were_told`, it waits for them first.
    /// Returns what the user should know.
    pub fn await_ends(&self, reach: &Reach, were_told: bool) -> Result<Vec<String>, Problem> {
        for run in reach.runs.iter().filter(|run| run.must_stop && were_told) {
            Note::await_removal(&self.state, &run.id, Duration::from_secs(120))?;
        }
        self.catch_up(&reach.runs.iter().map(|run| PathBuf::from(&run.workspace)).collect::<Vec<_>>())
    }

    /// Quarantines all the memory in `reach`, and records the order. Returns what the user should know.
    pub fn contain(&self, reach: &Reach, named: &str, workspace: &str) -> Result<Vec<String>, Problem> {
        self.deed(workspace, &format!("scabbard revoke {named}"), |deed| {
            deed.order(event("revoke", named))?;
            let notices = self.quarantine(reach, named, &|event| deed.order(event))?;
            if let Target::Entry(id) = &reach.target {
                let memory = Memory::open(&self.state)?;
                let mut entry = Entry {
                    state: EntryState::Revoked,
                    reason: Some(format!("{} revoked it", self.user)),
                    ..memory::entry(&memory, id)?
                };
                memory.update(&mut entry)?;
            }
            Ok(notices)
        })
    }

    /// As [`Self::contain`], where no person has given the order.
    pub fn contain_unasked(&self, reach: &Reach, named: &str, workspace: &str) -> Result<Vec<String>, Problem> {
        self.deed(workspace, &format!("the containment of {named}"), |deed| {
            self.quarantine(reach, named, &|event| deed.record(event))
        })
    }

    fn quarantine(
        &self,
        reach: &Reach,
        named: &str,
        record: &dyn Fn(Event) -> Result<String, Problem>,
    ) -> Result<Vec<String>, Problem> {
        let (memory, reason) = (Memory::open(&self.state)?, format!("it derives from {named}, which was revoked"));
        let notices = withdraw(&memory, &reach.written, &reach.carrying, EntryState::Quarantined, &reason)?;
        for entry in reach.entries() {
            record(Event { entry: Some(entry.id.clone()), ..event("memory.hold", &entry.source) })?;
        }
        Ok(notices)
    }

    /// Undoes the changes that the runs in `reach` made once they were exposed.
    pub fn repair(&self, reach: &Reach, named: &str, undo: &Undo) -> Result<Repaired, Problem> {
        let (mut repaired, mut groups) = (Repaired::default(), BTreeMap::<_, Vec<_>>::new());
        for run in reach.runs.iter().filter(|run| run.parent.is_none()) {
            let found = self.span_of(&run.id).and_then(|(span, _)| {
                let point = run.exposure.clone().map_or(Point::Start, |event| Point::Before(event.into()));
                Ok((
                    self.stretch(&span, &point, &mut Vec::new())?.unwrap_or(Stretch { from: span.start, to: None }),
                    span,
                ))
            });
            match found {
                Ok((stretch, span)) if span.end.is_some() => {
                    groups.entry(span.scope.writable.clone()).or_default().push((span, stretch))
                }
                Ok(_) => repaired.notices.push(format!(
                    "run {} is still going; `scabbard diff {}` shows what would be undone",
                    run.id, run.id
                )),
                Err(problem) => repaired
                    .notices
                    .push(format!("cannot repair: {}", problem.to_string().lines().next().unwrap_or_default())),
            }
        }
        let undo = Undo {
            except: reach
                .written
                .iter()
                .filter(|entry| entry.state != EntryState::Quarantined)
                .map(Entry::path)
                .collect(),
            ..undo.clone()
        };
        let mut groups: Vec<_> = groups.into_values().collect();
        groups.iter_mut().for_each(|spans| spans.sort_by_key(|(span, _)| std::cmp::Reverse(span.ended)));
        groups.sort_by_key(|spans| std::cmp::Reverse(spans.first().map(|(span, _)| span.ended)));
        for spans in groups {
            let undo = Undo { shared: self.shared(&spans, reach)?, ..undo.clone() };
            repaired.undone.push(self.take_back(&spans, &undo, &format!("scabbard revoke {named} --repair"))?);
        }
        Ok(repaired)
    }

    /// The paths that changed during runs which overlapped `spans` and are not affected, each with such a run.
    fn shared(&self, spans: &[(Span<Scope>, Stretch)], reach: &Reach) -> Result<BTreeMap<PathBuf, String>, Problem> {
        let (store, mut shared) = (Snapshots::open(&self.state)?, BTreeMap::new());
        for (span, _) in spans {
            for other in overlapping(&store, span)?
                .iter()
                .filter(|other| other.kept && reach.runs.iter().all(|run| run.id != other.run))
            {
                let end = other.end.map_or_else(|| self.look_again(&store, other, false).map(|taken| taken.id), Ok)?;
                shared.extend(
                    Trees::new(&store)
                        .between(other.start, end)?
                        .into_iter()
                        .map(|change| (change.path, other.run.clone())),
                );
            }
        }
        Ok(shared)
    }
}
