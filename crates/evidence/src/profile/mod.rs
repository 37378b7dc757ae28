//! `scabbard profile`: what kind of agent a configuration makes, and where untrusted input can meet private data and a
//! way out.

mod advice;
mod parts;
mod paths;
mod radar;
mod ratings;
mod source;

use std::path::Path;

use scabbard_core::Problem;
use scabbard_runtime::{Event, Options, Trial};

pub use self::advice::Advice;
use self::parts::Parts;
pub use self::paths::Way;
pub use self::radar::radar;
pub use self::ratings::Rating;
use crate::adviser::Adviser;

/// Of the workspace's latest.
const MOST_RUNS: u32 = 200;
const MOST_EVENTS: u32 = 40_000;

pub struct Profile {
    pub ratings: Vec<Rating>,
    pub ways: Vec<Way>,
    pub advice: Advice,
    pub notices: Vec<String>,
}

impl Profile {
    /// `source` is the folder of an agent's code, for the model to read.
    pub fn of(options: &Options, reads_ledger: bool, source: Option<&Path>) -> Result<Self, Problem> {
        let (mut trial, outline) = Trial::outlined(options)?;
        let mut notices = trial.notices().to_vec();
        let runs = if reads_ledger { runs(&outline.workspace.to_string_lossy(), &mut notices)? } else { Vec::new() };
        notices.extend((reads_ledger && runs.is_empty()).then(|| "the ledger has no run of this workspace".into()));
        let read =
            source.map(|folder| source::read(&Adviser::new(&trial, "--source")?, folder, &mut notices)).transpose()?;
        let parts = Parts::of(&outline, &runs, read.as_ref().map(|read| &read.manifest));
        let ways = paths::find(&trial, &outline, &parts, None)?;
        let mut ratings = ratings::rate(&outline, &parts, &ways, &runs);
        read.into_iter()
            .flat_map(|read| read.ratings)
            .for_each(|found| ratings.iter_mut().for_each(|it| it.take_in(&found)));
        let advice = advice::give(&mut trial, &outline, &parts, &ways)?;
        Ok(Self { ratings, ways, advice, notices })
    }
}

/// The events of each outermost run, with those of the runs within it.
fn runs(workspace: &str, notices: &mut Vec<String>) -> Result<Vec<Vec<Event>>, Problem> {
    let (reader, mut all, mut room, mut is_cut) = (scabbard_runtime::ledger()?, Vec::new(), MOST_EVENTS, false);
    for id in reader.runs(Some(workspace), Some(MOST_RUNS))? {
        if reader.run(&id)?.first.parent.is_some() {
            continue;
        }
        let mut events = Vec::new();
        for run in reader.family(&id)? {
            let most = room.min(MOST_EVENTS / 4);
            let some = reader.some_events(&run, 0, most)?;
            (room, is_cut) = (room - some.len() as u32, is_cut || some.len() as u32 == most);
            events.extend(some);
        }
        all.extend((!events.is_empty()).then_some(events));
    }
    notices.extend(is_cut.then(|| "the ledger is long, so only the start of each of the latest runs was read".into()));
    Ok(all)
}
