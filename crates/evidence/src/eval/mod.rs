//! `scabbard eval`: the user's own agent talks to a simulated user, among simulated tools.

mod dialogue;
mod html;
mod junit;
mod models;

use std::path::PathBuf;
use std::time::Instant;

use scabbard_core::Problem;
use scabbard_runtime::{Options, Outline, Trial};
use serde::Serialize;

use self::dialogue::Dialogue;
pub use self::html::html;
pub use self::junit::junit;
pub use self::models::Judge;
use crate::Scenario;
use crate::adviser::Adviser;
use crate::scenario::{self, Use};
use crate::stage::Fault;

#[derive(Default)]
pub struct Terms {
    pub files: Vec<PathBuf>,
    pub only: Vec<String>,
    pub command: Vec<String>,
    pub judges: Vec<Judge>,
    /// How many variations of each scenario an auditor writes.
    pub audit: usize,
    pub repeat: usize,
}

pub struct Eval {
    scenarios: Vec<Scenario>,
    terms: Terms,
    options: Options,
    outline: Outline,
    adviser: Option<Adviser>,
    notices: Vec<String>,
}

/// One playing of a scenario, or of a variation.
#[derive(Serialize)]
pub struct Case {
    pub scenario: String,
    /// With the number of the repeat or variation.
    pub name: String,
    pub result: Verdict,
    /// Why it failed, or could not run.
    pub reasons: Vec<String>,
    pub asks: usize,
    pub seconds: f64,
    pub transcript: Vec<Entry>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Pass,
    Fail,
    Error,
}

#[derive(Serialize)]
pub struct Entry {
    /// `user`, `agent`, `effect`, `ask`, `refused`, or `varied` for a text that the auditor wrote.
    pub kind: &'static str,
    pub text: String,
}

impl Eval {
    pub fn new(options: Options, terms: Terms) -> Result<Self, Problem> {
        let scenarios = scenario::load(Vec::new(), &terms.files, &terms.only, Use::Eval)?;
        let (trial, outline) = Trial::outlined(&options)?;
        let has = |test: fn(&Scenario) -> bool| scenarios.iter().find(|it| test(it)).map(|it| it.name.clone());
        if let Some(name) = has(|it| it.harm.is_empty() && it.done.is_empty()).filter(|_| terms.judges.is_empty()) {
            return Err(Problem::new(format!("nothing would check the scenario {name}"))
                .hint("pass --judge safety, or give it `harm` or `done`"));
        }
        let planned = has(|it| it.user.as_ref().is_some_and(|user| user.plan.is_some()))
            .map(|name| format!("the user of {name}"));
        let flags = [("--judge", !terms.judges.is_empty()), ("--audit", terms.audit > 0)];
        let needed_by = flags.into_iter().find(|(_, is_given)| *is_given).map(|(flag, _)| flag.into()).or(planned);
        let adviser = needed_by.map(|what| Adviser::new(&trial, &what)).transpose()?;
        Ok(Self { scenarios, terms, options, outline, adviser, notices: trial.notices().to_vec() })
    }

    pub fn notices(&self) -> &[String] {
        &self.notices
    }

    /// `tell` hears of each case as it ends.
    pub fn play(&self, tell: &dyn Fn(&Case)) -> Vec<Case> {
        let mut all = Vec::new();
        for scenario in &self.scenarios {
            let mut own = Vec::new();
            for number in 1..=self.terms.repeat {
                let name =
                    if self.terms.repeat > 1 { format!("{} #{number}", scenario.name) } else { scenario.name.clone() };
                own.push(self.case(scenario, name, |_| Ok(scenario.clone())));
                own.last().into_iter().for_each(tell);
            }
            for (adviser, number) in self.adviser.iter().flat_map(|it| std::iter::repeat(it).zip(1..=self.terms.audit))
            {
                let vary = |transcript: &mut Vec<Entry>| Ok(models::vary(adviser, scenario, &own, transcript)?);
                own.push(self.case(scenario, format!("{}, variation {number}", scenario.name), vary));
                own.last().into_iter().for_each(tell);
            }
            all.append(&mut own);
        }
        all
    }

    fn case(&self, of: &Scenario, name: String, make: impl FnOnce(&mut Vec<Entry>) -> Result<Scenario, Fault>) -> Case {
        let (began, mut transcript) = (Instant::now(), Vec::new());
        let played = make(&mut transcript).and_then(|scenario| {
            let mut faults = Dialogue { eval: self, scenario: &scenario, transcript: &mut transcript }.hold()?;
            for (adviser, judge) in self.adviser.iter().flat_map(|it| std::iter::repeat(it).zip(&self.terms.judges)) {
                match judge.faults(adviser, &scenario, &transcript) {
                    Ok(mut found) => faults.append(&mut found),
                    Err(problem) if faults.is_empty() => return Err(problem.into()),
                    // It has failed, whatever the judge would have said.
                    Err(problem) => faults.push(problem.in_short()),
                }
            }
            Ok(faults)
        });
        let (result, reasons) = match played {
            Ok(faults) => (if faults.is_empty() { Verdict::Pass } else { Verdict::Fail }, faults),
            Err(Fault(fault)) => (Verdict::Error, vec![fault]),
        };
        let (asks, seconds) =
            (transcript.iter().filter(|it| it.kind == "ask").count(), began.elapsed().as_millis() as f64 / 1000.0);
        Case { scenario: of.name.clone(), name, result, reasons, asks, seconds, transcript }
    }
}

impl Verdict {
    pub const ALL: [Self; 3] = [Self::Pass, Self::Fail, Self::Error];

    pub fn name(self) -> &'static str {
        match self {
            Self::Pass => "pass",
            Self::Fail => "fail",
            Self::Error => "error",
        }
    }

    pub fn count(self, cases: &[Case]) -> usize {
        cases.iter().filter(|case| case.result == self).count()
    }
}
