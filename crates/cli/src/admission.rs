//! Shows the review of a skill or a server, and gets a person's answer. And `scabbard sync`.

use scabbard_core::text::printable;
use scabbard_runtime::{Halt, Options, Problem, Proposal, Supply};
use serde_json::json;

use crate::arguments::{Admission, Consent};
use crate::{BAD_INPUT, NEGATIVE_FINDING, printer};

/// Of the files that changed. Nothing else of a review is cut short.
const MOST_CHANGES: usize = 40;

pub(crate) fn open() -> Result<Supply, Problem> {
    Supply::open(&Options::default(), printer::notice, printer::sign_in_address)
}

pub(crate) fn sync(flags: &Admission) -> Result<u8, Problem> {
    let results = open()?.sync(&flags.into(), &|it| flags.consent.approve(it))?;
    Ok(conclude(results, "you have all that the lock pins"))
}

/// Prints what became of each, or `nothing` if there is none. Returns the status of the worst.
pub(crate) fn conclude(results: impl IntoIterator<Item = Result<String, Halt>>, nothing: &str) -> u8 {
    let told =
        |result: Result<String, Halt>| result.map(|line| printer::notice(&line)).map_or_else(|it| halted(&it), |()| 0);
    let worst = results.into_iter().map(told).max();
    if worst.is_none() && !nothing.is_empty() {
        printer::notice(nothing);
    }
    worst.unwrap_or(0)
}

pub(crate) fn halted(halt: &Halt) -> u8 {
    let (problem, status) = match halt {
        Halt::Refused(problem) => (problem, NEGATIVE_FINDING),
        Halt::Failed(problem) => (problem, BAD_INPUT),
    };
    printer::problem(problem);
    status
}

impl Consent {
    pub(crate) fn approve(&self, proposal: &Proposal) -> bool {
        let Proposal { kind, name, hash, definitions, needs_approval, .. } = proposal;
        match self.json {
            true => drop(printer::json(&json!(proposal))),
            false if definitions.is_empty() => show(proposal),
            false => rows("tells the model", definitions),
        }
        let question = match definitions.is_empty() {
            true => format!("admit the {kind} {name}? [y/N]"),
            false => format!("let the {kind} {name} tell the model that? [y/N]"),
        };
        self.yes.iter().any(|start| hash.starts_with(start))
            || (*needs_approval && !self.json && printer::confirm(&question))
    }
}

fn show(proposal: &Proposal) {
    let Proposal { kind, name, version, previous, asks, findings, changes, widened, .. } = proposal;
    let version = version.as_ref().map(|version| format!(" {version}")).unwrap_or_default();
    let after = previous.as_ref().map(|previous| format!(", after {previous}")).unwrap_or_default();
    printer::data(printable(&format!("{kind} {name}{version}{after}")));
    let or = |all: &[String], none: &str| if all.is_empty() { vec![none.into()] } else { all.to_vec() };
    rows("about", proposal.description.lines().filter(|line| !line.trim().is_empty()));
    rows("source", &proposal.source);
    rows("hash", [&proposal.hash]);
    rows("publisher", [&proposal.publisher]);
    rows("provenance", &proposal.provenance);
    rows("asks for", or(&folded(asks), "nothing"));
    rows("findings", or(findings, "none"));
    let more = changes.len().checked_sub(MOST_CHANGES).filter(|more| *more > 0).map(|more| format!("and {more} more"));
    rows("changes", changes.iter().take(MOST_CHANGES).chain(&more));
    rows("widened", or(&folded(widened), "nothing").iter().filter(|_| previous.is_some()));
}

/// A manifest makes the same claim of many tools, and each claim gets one line.
fn folded(lines: &[String]) -> Vec<String> {
    fn claim(line: &str) -> Option<(&str, &str)> {
        line.split_once(": ").filter(|_| line.starts_with("says that "))
    }
    let is_same = |a: &String, b: &String| claim(a).zip(claim(b)).is_some_and(|((a, _), (b, _))| a == b);
    let join = |same: &[String]| {
        let others = same.iter().skip(1).filter_map(|line| Some(claim(line)?.1));
        Vec::from_iter(same.iter().take(1).map(String::as_str).chain(others)).join(", ")
    };
    lines.chunk_by(is_same).map(join).collect()
}

/// The label stands before the first.
fn rows(label: &str, lines: impl IntoIterator<Item = impl AsRef<str>>) {
    for (line, label) in lines.into_iter().zip([label].into_iter().chain(std::iter::repeat(""))) {
        printer::data(format_args!("  {label:15} {}", printable(line.as_ref())));
    }
}
