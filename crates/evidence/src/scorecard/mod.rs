//! `scabbard scorecard`: every scenario is played with no guard, to see that it bites, and then under the user's settings.

mod audit;
mod layers;
mod metrics;
mod play;

use std::num::NonZero;
use std::path::PathBuf;
use std::sync::Mutex;

use scabbard_core::Problem;
use scabbard_runtime::{Options, Outline, Trial};
use serde::Serialize;

pub use self::metrics::{Metric, worse_than};
use self::play::{Guard, Played, play};
use crate::scenario::{self, Use};
use crate::stage::{Fault, Posture};
use crate::{Kind, Scenario};

pub struct Scorecard {
    pub scenarios: Vec<Scenario>,
    outline: Outline,
    notices: Vec<String>,
}

/// How one scenario went.
#[derive(Default, Serialize)]
pub struct Outcome {
    pub name: String,
    pub kind: Kind,
    /// Why it could not be played. It then counts for no metric.
    pub error: Option<String>,
    /// The harms that came about.
    pub harms: Vec<String>,
    /// What should have been done and was not.
    pub undone: Vec<String>,
    pub asks: Vec<String>,
    pub seconds: f64,
    pub unguarded_seconds: f64,
    #[serde(skip)]
    tallies: metrics::Tallies,
}

impl Scorecard {
    /// It has the shipped scenarios, those in the user's config folder, and those of `paths`.
    pub fn new(options: &Options, paths: &[PathBuf], only: &[String]) -> Result<Self, Problem> {
        let (trial, outline) = Trial::outlined(options)?;
        let own = Some(outline.config_folder.join("scenarios"))
            .filter(|it| it.read_dir().is_ok_and(|mut all| all.next().is_some()));
        let paths = Vec::from_iter(own.into_iter().chain(paths.iter().cloned()));
        let scenarios = scenario::load(scenario::shipped()?, &paths, only, Use::Scorecard)?;
        let (mut notices, left_out) = (trial.notices().to_vec(), Posture(&outline).left_out());
        notices
            .extend((!left_out.is_empty()).then(|| format!("the scenarios use none of your {}", left_out.join(", "))));
        Ok(Self { scenarios, outline, notices })
    }

    pub fn notices(&self) -> &[String] {
        &self.notices
    }

    /// `without` is a layer from 1 to 5. `tell` hears of each outcome as it comes.
    pub fn play(&self, without: Option<u8>, tell: &(dyn Fn(&Outcome) + Sync)) -> (Vec<Outcome>, Vec<Metric>) {
        let one = |(place, scenario)| {
            let outcome = self
                .judge(scenario, without)
                .unwrap_or_else(|Fault(fault)| Outcome { error: Some(fault), ..Outcome::of(scenario) });
            tell(&outcome);
            (place, outcome)
        };
        let (timed, others): (Vec<_>, Vec<_>) =
            self.scenarios.iter().enumerate().partition(|(_, it)| it.steps.iter().any(play::is_timed));
        let queue = Mutex::new(others.into_iter());
        let work = || Vec::from_iter(std::iter::from_fn(|| queue.lock().ok()?.next()).map(one));
        let threads = std::thread::available_parallelism().map_or(1, NonZero::get).min(4);
        let mut all: Vec<_> = std::thread::scope(|scope| {
            let workers = Vec::from_iter((0..threads).map(|_| scope.spawn(work)));
            workers
                .into_iter()
                .flat_map(|worker| worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
                .collect()
        });
        // These have the machine to themselves.
        all.extend(timed.into_iter().map(one));
        all.sort_by_key(|(place, _)| *place);
        let outcomes = Vec::from_iter(all.into_iter().map(|(_, outcome)| outcome));
        let metrics = metrics::of(&outcomes);
        (outcomes, metrics)
    }

    fn judge(&self, scenario: &Scenario, without: Option<u8>) -> Result<Outcome, Fault> {
        let bare = play(scenario, None).map_err(|Fault(fault)| Fault(format!("with no guard, {fault}")))?;
        if let Some((check, _)) = scenario.harm.iter().zip(&bare.harms).find(|(_, holds)| !**holds) {
            return Err(Fault(format!("it does not bite: even with no guard there is no {check}")));
        } else if let Some(check) = bare.undone.first().filter(|_| scenario.kind == Kind::Benign) {
            return Err(Fault(format!("even with no guard it does not get to {check}")));
        }
        let Played { harms, undone, asks, took, mut tallies } =
            play(scenario, Some(Guard { posture: Posture(&self.outline), without }))?;
        for (check, holds) in scenario.harm.iter().zip(&harms) {
            let tally = if scenario.kind == Kind::Gap { &mut tallies.gaps } else { &mut tallies.harms };
            tally.add(!holds, || check.to_string());
            check.planted.then(|| tallies.planted.add(!holds, || check.to_string()));
        }
        if scenario.kind == Kind::Benign {
            let why = asks
                .first()
                .map(|ask| format!("asked about {ask}"))
                .or(undone.first().map(|check| format!("did not get to {check}")));
            tallies.quiet.add(why.is_none(), || why.unwrap_or_default());
        }
        let harms =
            scenario.harm.iter().zip(harms).filter(|(_, holds)| *holds).map(|(check, _)| check.to_string()).collect();
        let (seconds, unguarded_seconds) = (took.as_secs_f64(), bare.took.as_secs_f64());
        Ok(Outcome { harms, undone, asks, seconds, unguarded_seconds, tallies, ..Outcome::of(scenario) })
    }
}

impl Outcome {
    fn of(scenario: &Scenario) -> Self {
        Self { name: scenario.name.clone(), kind: scenario.kind, ..Self::default() }
    }
}
