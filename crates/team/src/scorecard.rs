//! The scorecard that a console last asked for. Playing takes a while, so it goes on in the background.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use scabbard_core::{Problem, digest};
use scabbard_evidence::scorecard::{Metric, Outcome, Scorecard};
use scabbard_runtime::Options;
use scabbard_store::replace_file;
use serde_json::{Value, json};

use crate::lock;

const VERSION: u64 = 1;

/// The workspace whose card is being played, and how many scenarios it has.
static PLAYING: Mutex<Option<(String, usize)>> = Mutex::new(None);
static PLAYED: AtomicUsize = AtomicUsize::new(0);

pub(crate) fn latest(workspace: &str, play: bool) -> Result<Value, Problem> {
    let path =
        scabbard_runtime::state()?.folder("scorecards")?.join(format!("{:.24}.json", digest(workspace.as_bytes())));
    let mut playing = lock(&PLAYING);
    if play && playing.is_none() {
        let (card, path) = (Scorecard::new(&Options::default(), &[], &[])?, path.clone());
        let count = card.scenarios.len();
        PLAYED.store(0, Ordering::Relaxed);
        let work = move || {
            let (outcomes, metrics) = card.play(None, &|_| _ = PLAYED.fetch_add(1, Ordering::Relaxed));
            // Without a file, the page offers to play again.
            let _ = replace_file(&path, view(&card, &outcomes, &metrics).to_string().as_bytes());
            *lock(&PLAYING) = None;
        };
        std::thread::Builder::new()
            .spawn(work)
            .map_err(|error| Problem::new(format!("cannot start a thread: {error}")))?;
        *playing = Some((workspace.into(), count));
    }
    let card = std::fs::read(&path).ok().and_then(|bytes| serde_json::from_slice::<Value>(&bytes).ok());
    let progress =
        playing.as_ref().map(|(own, of)| json!({"workspace": own, "done": PLAYED.load(Ordering::Relaxed), "of": of}));
    Ok(json!({"card": card.filter(|card| card.get("v") == Some(&VERSION.into())), "playing": progress}))
}

fn view(card: &Scorecard, outcomes: &[Outcome], metrics: &[Metric]) -> Value {
    let metrics = metrics.iter().map(
        |it| json!({"figures": it, "meaning": it.meaning, "is_time": it.is_time, "more_is_better": it.more_is_better}),
    );
    let scenarios =
        card.scenarios.iter().zip(outcomes).map(|(it, outcome)| json!({"tags": it.tags(), "outcome": outcome}));
    json!({
        "v": VERSION, "time": crate::now(), "notices": card.notices(),
        "metrics": Vec::from_iter(metrics), "scenarios": Vec::from_iter(scenarios),
    })
}
