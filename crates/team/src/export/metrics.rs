//! Counts of events, and Prometheus's text format.

use std::collections::BTreeMap;

use scabbard_core::action::KINDS;
use scabbard_core::policy::Decision;
use serde::{Deserialize, Serialize};

/// Each counter's name, and what it counts.
const COUNTERS: [(&str, &str); 4] = [
    ("scabbard_events_total", "Events in the ledger."),
    ("scabbard_chains_total", "Runs, and commands of Scabbard's own that changed something."),
    ("scabbard_asks_total", "Actions that waited for a person."),
    ("scabbard_decisions_total", "Decisions, by the kind of action. One of ask is a refusal."),
];

/// By the name of the series. No label has a value that a machine chose.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Counts(BTreeMap<String, u64>);

pub struct Gauge {
    pub name: &'static str,
    pub help: &'static str,
    pub value: usize,
}

impl Counts {
    pub fn add(&mut self, action: &str, decision: Option<&str>, is_held: bool, count: u64) {
        let [events, chains, asks, decisions] = COUNTERS.map(|(name, _)| name);
        let kind = KINDS.into_iter().find(|kind| *kind == action).unwrap_or("other");
        let decided = Decision::ALL.into_iter().map(Decision::name).find(|name| Some(*name) == decision && !is_held);
        let decided = decided.map(|name| format!("{decisions}{{action=\"{kind}\",decision=\"{name}\"}}"));
        let plain = [Some(events), (action == "run.start").then_some(chains), is_held.then_some(asks)];
        for series in plain.into_iter().flatten().map(Into::into).chain(decided) {
            *self.0.entry(series).or_default() += count;
        }
    }

    pub fn events(&self) -> u64 {
        let [(name, _), ..] = COUNTERS;
        self.0.get(name).copied().unwrap_or(0)
    }

    #[must_use]
    pub fn and(mut self, other: Self) -> Self {
        other.0.into_iter().for_each(|(series, count)| *self.0.entry(series).or_default() += count);
        self
    }

    pub fn text(&self, gauges: &[Gauge]) -> String {
        let counter = |(name, help): (&str, &str)| {
            let series = self.0.iter().filter(|(series, _)| series.starts_with(name));
            let lines = String::from_iter(series.map(|(series, count)| format!("{series} {count}\n")));
            let zero =
                if lines.is_empty() && !name.contains("decisions") { format!("{name} 0\n") } else { String::new() };
            format!("# HELP {name} {help}\n# TYPE {name} counter\n{lines}{zero}")
        };
        let gauge = |Gauge { name, help, value }: &Gauge| {
            format!("# HELP {name} {help}\n# TYPE {name} gauge\n{name} {value}\n")
        };
        COUNTERS.into_iter().map(counter).chain(gauges.iter().map(gauge)).collect()
    }
}

impl Gauge {
    pub fn runs(value: usize) -> Self {
        Self { name: "scabbard_runs_going", help: "Outermost runs that are going.", value }
    }

    pub fn asks(value: usize) -> Self {
        Self { name: "scabbard_asks_waiting", help: "Asks that wait for a person.", value }
    }
}
