//! `scabbard profile`.

use scabbard_core::policy::Decision;
use scabbard_core::text::printable;
use scabbard_evidence::profile::{Advice, Profile, Way, radar};
use scabbard_runtime::{Options, Problem, write_new};
use serde_json::{Value, json};

use crate::arguments;
use crate::printer::{self, count};

pub(crate) fn execute(arguments: arguments::Profile) -> Result<u8, Problem> {
    let mut options = Options::from(arguments.rules);
    arguments.model.set(&mut options);
    let Profile { ratings, ways, advice, notices } =
        Profile::of(&options, arguments.ledger, arguments.source.as_deref())?;
    notices.iter().for_each(|text| printer::notice(text));
    arguments.chart.iter().try_for_each(|path| write_new(path, radar(&ratings).as_bytes()))?;
    if arguments.json {
        ratings.iter().for_each(|it| print_json("rating", json!(it)));
        ways.iter().for_each(|it| print_json("way", json!(it)));
        print_json("advice", json!(advice));
        return Ok(0);
    }
    for it in &ratings {
        let level = it.level.map(|level| format!("{level} of 5, ")).unwrap_or_default();
        line(&format!("{:16} {level}{}", it.dimension.replace('_', " "), it.meaning));
        it.evidence.iter().for_each(|sign| line(&format!("{:16}   {sign}", "")));
    }
    print_ways(&ways);
    print_advice(&advice);
    Ok(0)
}

fn print_ways(ways: &[Way]) {
    let Some(first) = ways.first() else { return };
    section("Untrusted input", &first.untrusted);
    for (is_secret, title) in [(false, "Private data"), (true, "Secrets")] {
        let own = Vec::from_iter(ways.iter().filter(|way| way.is_secret == is_secret));
        let Some(first) = own.first() else { continue };
        section(title, &first.private);
        let row = |way: &&Way| {
            let verdict = match way.verdict {
                Decision::Allow => "open",
                Decision::Ask => "asks",
                Decision::Deny => "denied",
            };
            format!("{verdict:6}  {}: {} [{}]", way.way_out, way.carries, way.rule)
        };
        let title = format!(
            "Ways out for that, each the end of {} from an input by way of the data",
            count(first.paths as u64, "path")
        );
        section(&title, &Vec::from_iter(own.iter().map(row)));
    }
}

fn print_advice(it: &Advice) {
    section(
        "Recommended",
        &[
            format!("autonomy {}: {}", it.autonomy, it.why_autonomy),
            format!("pattern {}: {}", it.pattern, it.why_pattern),
        ],
    );
    if !it.config.is_empty() {
        let title = format!(
            "In scabbard.toml. Besides the model, {} are open, and {} would be",
            count(it.open_before as u64, "way"),
            it.open_after
        );
        section(&title, &Vec::from_iter(it.config.lines().map(Into::into)));
    }
    if !it.rules.is_empty() {
        section(
            "In that file of rules. Each makes a way ask, so leave out those that you accept",
            &Vec::from_iter(it.rules.lines().map(Into::into)),
        );
    }
}

fn section(title: &str, lines: &[String]) {
    printer::data(format_args!("\n{title}"));
    lines.iter().for_each(|text| line(format!("  {text}").trim_end()));
}

fn line(text: &str) {
    printer::data(printable(text));
}

fn print_json(kind: &str, fields: Value) {
    let fields = fields.as_object().cloned().into_iter().flatten();
    printer::json(&[("kind".into(), kind.into())].into_iter().chain(fields).collect::<serde_json::Map<_, _>>().into());
}
