//! The store that agents remember to and recall from.

use std::time::{Duration, SystemTime};

use scabbard_core::action::STORE;
use scabbard_core::event::{Event, MEMORY_OPEN};
use scabbard_core::label::{Label, Labels};
use scabbard_core::{Problem, digest};
use scabbard_store::memory::{Entry, EntryState, Kind, Memory, Provenance};
use scabbard_store::{Reader, timestamp};
use serde::{Deserialize, Serialize};

use super::{HOLD, KEEP};
use crate::{Recovery, Run, Witness, event};

const LONGEST: usize = 64 << 10;
const MOST_RECORDS: u32 = 10_000;
const MOST_RECALLED: usize = 50;
const LONGEST_LIFE: Duration = Duration::from_secs(100 * 365 * 86_400);

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Remembering {
    pub text: String,
    pub lifetime: Option<Duration>,
    pub recall_limit: Option<u32>,
    /// In percent.
    pub confidence: Option<u8>,
    /// No other run may recall it.
    pub private: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Recalled {
    pub id: String,
    pub content: String,
    pub run: Option<String>,
    pub created: String,
    pub confidence: Option<u8>,
    /// What the run must take on before it sees the content.
    pub labels: Vec<String>,
}

impl Recovery {
    /// Stores a record for a run, or without one for the user, and returns its id.
    pub fn remember(&self, project: &str, run: Option<&dyn Run>, wish: &Remembering) -> Result<String, Problem> {
        check(wish)?;
        let Some(run) = run else {
            return self.deed(project, "scabbard memory remember", |deed| {
                let call = Some(deed.order(event("memory.remember", STORE))?);
                self.store_record(
                    project,
                    wish,
                    Provenance { run: Some(deed.id()?), call, ..Provenance::default() },
                    deed,
                )
            });
        };
        let refused = |by: Box<Provenance>| {
            Problem::new(format!("rule {} forbids this run to remember", by.rule.unwrap_or_default()))
        };
        self.store_record(project, wish, run.judge_write(STORE, false).map_err(refused)?, run)
    }

    /// Up to `most` records for a run that the monitor allows to recall, the best first.
    pub fn recall(&self, project: &str, run: &dyn Run, query: &str, most: usize) -> Result<Vec<Recalled>, Problem> {
        let (memory, reader, mut recalled) = (Memory::open(&self.state)?, Reader::open(&self.state)?, Vec::new());
        memory.purge()?;
        for mut entry in memory.search(project, query)? {
            if recalled.len() >= most.min(MOST_RECALLED) {
                break;
            }
            let content = match vet(&memory, &reader, &entry)? {
                Ok(content) => content,
                Err(flaw) => {
                    quarantine(&memory, &mut entry, flaw, run)?;
                    continue;
                }
            };
            // Even its own run does not get back what a person has revoked, or what was found forged.
            if entry.state != EntryState::Active || !(entry.shared || entry.provenance.run.as_deref() == Some(run.id()))
            {
                continue;
            }
            run.record(Event {
                entry: Some(entry.id.clone()),
                passes: entry.passes().names(),
                ..event(MEMORY_OPEN, STORE)
            })?;
            let now = timestamp(SystemTime::now());
            (entry.recalls, entry.recalled) = (entry.recalls.saturating_add(1), Some(now.clone()));
            memory.touch(&entry)?;
            if entry.recall_limit.is_some_and(|limit| entry.recalls >= limit) {
                (entry.state, entry.reason, entry.expires) =
                    (EntryState::Expired, Some("it has reached its recall limit".into()), Some(now));
                memory.update(&mut entry)?;
            }
            let (labels, Entry { id, provenance, created, confidence, .. }) = (entry.passes().names(), entry);
            recalled.push(Recalled { id, content, run: provenance.run, created, confidence, labels });
        }
        Ok(recalled)
    }

    fn store_record(
        &self,
        project: &str,
        wish: &Remembering,
        provenance: Provenance,
        witness: &dyn Witness,
    ) -> Result<String, Problem> {
        let memory = Memory::open(&self.state)?;
        memory.purge()?;
        if memory.records(project)? >= MOST_RECORDS {
            let hint = "give records an expiry, and have a person run `scabbard memory revoke` on old ones";
            return Err(Problem::new(format!("a project may have {MOST_RECORDS} records")).hint(hint));
        }
        let mut entry = Entry {
            kind: Kind::Record,
            state: EntryState::Active,
            project: project.into(),
            source: "scabbard memory remember".into(),
            hash: digest(wish.text.as_bytes()),
            provenance,
            expires: wish.lifetime.map(|time| timestamp(SystemTime::now() + time.min(LONGEST_LIFE))),
            confidence: wish.confidence,
            recall_limit: wish.recall_limit,
            shared: !wish.private,
            ..Entry::default()
        };
        memory.add(&mut entry, Some(wish.text.as_bytes()), None)?;
        witness.record(Event { entry: Some(entry.id.clone()), cause: entry.provenance.call, ..event(KEEP, STORE) })?;
        Ok(entry.id)
    }
}

fn check(wish: &Remembering) -> Result<(), Problem> {
    let flaws = [
        (wish.text.trim().is_empty(), "there is nothing to remember", "give the text, or - to read it from the input"),
        (wish.text.len() > LONGEST, "a record may hold 64 KiB", "remember it in parts"),
        (wish.confidence > Some(100), "a confidence is a percentage", "give a number from 0 to 100"),
        (wish.recall_limit == Some(0), "such a record could never be recalled", "give a limit from 1 up"),
    ];
    flaws.into_iter().find(|(holds, ..)| *holds).map_or(Ok(()), |(_, what, hint)| Err(Problem::new(what).hint(hint)))
}

/// A record's content, or what is wrong with it.
pub(super) fn vet(memory: &Memory, reader: &Reader, entry: &Entry) -> Result<Result<String, &'static str>, Problem> {
    let content = memory.content(entry)?.and_then(|content| String::from_utf8(content).ok());
    let is_traced =
        entry.reviewer.is_some() || entry.provenance.call.as_ref().is_some_and(|call| reader.event(call).is_ok());
    Ok(match content {
        _ if !memory.is_signed(entry)? => Err("its signature is not valid"),
        None => Err("its content does not match its signature"),
        Some(_) if !is_traced => Err("the ledger does not say where it came from"),
        Some(content) => Ok(content),
    })
}

/// Whatever the entry said of its labels is not to be believed, and signing it anew must not vouch for that.
pub(super) fn quarantine(memory: &Memory, entry: &mut Entry, flaw: &str, witness: &dyn Witness) -> Result<(), Problem> {
    if entry.state != EntryState::Active && memory.is_signed(entry)? {
        return Ok(());
    }
    (entry.kind, entry.state, entry.reason, entry.reviewer) =
        (Kind::Record, EntryState::Quarantined, Some(flaw.into()), None);
    entry.provenance.labels = Labels::named(&entry.provenance.labels).with(Label::Untrusted).names();
    memory.update(entry)?;
    witness.record(Event { entry: Some(entry.id.clone()), reason: Some(flaw.into()), ..event(HOLD, STORE) }).map(drop)
}
