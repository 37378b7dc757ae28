//! Takes whole runs out of the ledger. A signed chain names them first, so that what is left verifies.

use std::collections::BTreeSet;
use std::time::SystemTime;

use scabbard_core::Problem;
use scabbard_core::event::{Event, PRUNE, RUN_END, RUN_START};

use crate::memory::{Lookup, Memory};
use crate::verify::COMMAND;
use crate::{Chain, Reader, RunState, State, Verification, database, timestamp};

const IDS_IN_AN_EVENT: usize = 1000;

#[derive(Debug, Default)]
pub struct Pruned {
    pub runs: u64,
    pub events: u64,
    /// The runs that are old enough, and that memory or a checkpoint still rests on.
    pub kept: u64,
}

/// Removes the runs that ended before `cutoff`, but for those that `make_way` says are still needed.
pub fn prune(
    state: &State,
    cutoff: &str,
    user: &str,
    make_way: impl FnOnce() -> Result<BTreeSet<String>, Problem>,
) -> Result<Pruned, Problem> {
    // What is removed can no longer show that it was tampered with.
    if !Verification::of(state, None)?.findings.is_empty() {
        return Err(Problem::new("the ledger does not verify, so nothing is pruned").hint("`scabbard verify` says why"));
    }
    let needed = make_way()?;
    let (reader, mut pruned) = (Reader::open(state)?, Pruned::default());
    let memory = Memory::exists(state).then(|| Memory::open(state)).transpose()?;
    let is_needed = |run: &String| {
        let entries = memory.as_ref().map(|memory| memory.find(Lookup::Run(run))).transpose()?.unwrap_or_default();
        Ok::<_, Problem>(needed.contains(run) || entries.iter().any(|entry| entry.is_in_use()))
    };
    let all = reader.chains(None, None, true)?;
    let (mut gone, mut links) = (BTreeSet::new(), Vec::new());
    for id in &all {
        let run = reader.run(id)?;
        links.extend(run.first.previous_run.map(|before| (id, before)));
        if run.first.parent.is_some() || run.state == RunState::Running || *run.latest.time >= *cutoff {
            continue;
        }
        let family = reader.family(id)?;
        if family.iter().map(is_needed).collect::<Result<Vec<_>, _>>()?.contains(&true) {
            pruned.kept += 1;
            continue;
        }
        for member in family {
            (pruned.runs, pruned.events) = (pruned.runs + 1, pruned.events + reader.run(&member)?.latest.seq);
            gone.insert(member);
        }
    }
    if gone.is_empty() {
        return Ok(pruned);
    }
    // The chain that accounts for an earlier gap may be among those that go.
    let present = BTreeSet::from_iter(&all);
    let gaps = links.into_iter().filter(|(run, before)| !gone.contains(*run) && !present.contains(before));
    let named = Vec::from_iter(gaps.map(|(_, before)| before).chain(gone.iter().cloned()));
    record(state, user, cutoff, &named)?;
    for run in &gone {
        let _ = std::fs::remove_file(state.heads().join(run));
    }
    remove(&reader, &gone).map(|()| pruned)
}

fn record(state: &State, user: &str, cutoff: &str, runs: &[String]) -> Result<(), Problem> {
    let event = |action: &str, resource: String| Event {
        time: timestamp(SystemTime::now()),
        action: action.into(),
        resource,
        ..Event::default()
    };
    let mut chain =
        Chain::begin(state, Event { user: Some(user.into()), upkeep: true, ..event(RUN_START, COMMAND.into()) })?;
    let note = |some: &[String]| Event {
        steps: some.into(),
        approver: Some(user.into()),
        ..event(PRUNE, format!("runs that ended before {cutoff}"))
    };
    chain.finish(
        runs.chunks(IDS_IN_AN_EVENT).map(note).chain([Event { status: Some(0), ..event(RUN_END, String::new()) }]),
    )?;
    chain.sealer().sync()
}

/// Runs that are going write meanwhile, so each step is short.
fn remove(reader: &Reader, runs: &BTreeSet<String>) -> Result<(), Problem> {
    let path = reader.state.database();
    let write = |sql: &str, run: &str| database::write(&reader.db, &path, |db| db.execute(sql, [run]));
    let some_events = "DELETE FROM events WHERE run = (SELECT number FROM runs WHERE id = ?1) AND seq > \
                       (SELECT max(seq) FROM events WHERE run = (SELECT number FROM runs WHERE id = ?1)) - 20000 AND seq > 1";
    reader.db.execute_batch("PRAGMA secure_delete = ON").map_err(|error| Problem::io("write", &path, error))?;
    for run in runs {
        while write(some_events, run)? > 0 {}
        database::write(&reader.db, &path, |db| {
            db.execute("DELETE FROM events WHERE run = (SELECT number FROM runs WHERE id = ?)", [run])?;
            db.execute("DELETE FROM runs WHERE id = ?", [run])
        })?;
    }
    let orphans = "DELETE FROM mentions WHERE run NOT IN (SELECT number FROM runs)";
    database::write(&reader.db, &path, |db| db.execute(orphans, []))?;
    database::fold_log(&reader.db, &path);
    Ok(())
}
