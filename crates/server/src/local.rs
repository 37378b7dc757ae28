//! The console of one machine: its sessions, and the ledger that it shows.

use std::collections::{BTreeMap, HashMap};
use std::sync::Mutex;

use scabbard_core::event::{Event, LABEL};
use scabbard_core::policy::Role;
use scabbard_core::{Problem, digest};
use scabbard_runtime::{Live, Reader, RunState};
use scabbard_store::Mention;
use serde_json::Value;

use crate::caller::{Caller, Kind, Session};
use crate::db::Tenant;
use crate::http::{Failure, Reply};
use crate::listing::{Listing, Paging, Run};
use crate::{lock, now, random_hex};

/// The id of the one machine.
pub(crate) const MACHINE: &str = "local";
/// In seconds.
const INVITATION_LASTS: i64 = 3600;

pub(crate) struct Local {
    user: String,
    /// By their hashes, the unused tokens with their ends, and the sessions with the hashes of their proofs.
    invitations: Mutex<HashMap<String, i64>>,
    sessions: Mutex<HashMap<String, String>>,
}

impl Local {
    pub(crate) fn open() -> Result<Self, Problem> {
        scabbard_runtime::state()?;
        Ok(Self { user: scabbard_runtime::user_name()?, invitations: Mutex::default(), sessions: Mutex::default() })
    }

    pub(crate) fn invite(&self) -> Result<String, Problem> {
        let token = random_hex::<24>()?;
        lock(&self.invitations).insert(digest(token.as_bytes()), now() + INVITATION_LASTS);
        Ok(token)
    }

    pub(crate) fn sign_in(&self, token: &str) -> Reply<Option<Session>> {
        if lock(&self.invitations).remove(&digest(token.as_bytes())).is_none_or(|end| end < now()) {
            return Ok(None);
        }
        let session = Session { cookie: random_hex::<24>()?, proof: random_hex::<24>()? };
        lock(&self.sessions).insert(digest(session.cookie.as_bytes()), digest(session.proof.as_bytes()));
        Ok(Some(session))
    }

    pub(crate) fn sign_out(&self, caller: &Caller) {
        lock(&self.sessions).remove(&caller.id);
    }

    pub(crate) fn recognise(&self, cookie: &str) -> Option<Caller> {
        let id = digest(cookie.as_bytes());
        let (extra, tenant) = (lock(&self.sessions).get(&id)?.clone(), Tenant::parse(MACHINE).ok()?);
        Some(Caller {
            tenant,
            kind: Kind::Session,
            id,
            name: self.user.clone(),
            roles: vec![Role::Admin],
            expires: 0,
            extra,
        })
    }
}

pub(crate) fn runs(listing: &Listing) -> Reply<Vec<Run>> {
    let reader = scabbard_runtime::ledger()?;
    let ids = match listing.is_going {
        true => Live::open()?.going()?.iter().map(|run| reader.family(run)).collect::<Result<Vec<_>, _>>()?.concat(),
        false => reader.search(&listing.text, listing.before.as_deref(), listing.upkeep, listing.most)?,
    };
    let mut runs = ids.iter().map(|id| summary(&reader, id)).collect::<Reply<Vec<_>>>()?;
    if listing.is_going {
        runs.retain(|run| run.state == RunState::Running.name());
        runs.sort_by(|a, b| b.started.cmp(&a.started));
    }
    Ok(runs)
}

pub(crate) fn run(id: &str) -> Reply<Run> {
    let reader = scabbard_runtime::ledger()?;
    let run = summary(&reader, &reader.find(id).map_err(Failure::missing)?)?;
    let is_turn = |event: &Event| event.action == LABEL && event.label.as_deref() == Some("untrusted");
    // Only the outermost run records a label.
    let root = scabbard_team::export::root_of(&reader, &reader.run(&run.id)?.first)?;
    let (mut from, mut turned) = (0, None);
    while turned.is_none() && run.labels.iter().any(|label| label == "untrusted") {
        let milestones = reader.mentions(&root, Mention::Milestone, from..u64::MAX, 200)?;
        let Some(last) = milestones.last() else { break };
        (from, turned) = (last.seq + 1, milestones.into_iter().find(is_turn));
    }
    Ok(Run { turned, ..run })
}

pub(crate) fn events(id: &str, Paging { after, most, is_key }: Paging) -> Reply<Vec<Value>> {
    let reader = scabbard_runtime::ledger()?;
    let run = reader.run(&reader.find(id).map_err(Failure::missing)?)?;
    let mut events = BTreeMap::new();
    if is_key {
        for mention in [Mention::Milestone, Mention::Prompt, Mention::Work, Mention::Sent, Mention::Refused] {
            let found = reader.mentions(&run.id, mention, after.saturating_add(1)..u64::MAX, most.cast_signed())?;
            events.extend(found.into_iter().map(|event| (event.seq, event)));
        }
        let ends = [run.first].into_iter().chain((run.state == RunState::Finished).then_some(run.latest));
        events.extend(ends.filter(|event| event.seq > after).map(|event| (event.seq, event)));
    } else {
        events.extend(reader.some_events(&run.id, after, most)?.into_iter().map(|event| (event.seq, event)));
    }
    Ok(events.values().take(most as usize).map(|event| serde_json::json!(event)).collect())
}

fn summary(reader: &Reader, id: &str) -> Reply<Run> {
    let record = reader.run(id)?;
    Ok(Run::of(id, (MACHINE, "this machine"), record.state.name(), record.first, record.latest))
}
