//! `scabbard scorecard`.

use indicatif::ProgressBar;
use scabbard_core::text::printable;
use scabbard_evidence::scorecard::{Metric, Outcome, Scorecard, worse_than};
use scabbard_evidence::{ACTOR_ARGUMENT, Scenario};
use scabbard_runtime::Problem;
use serde_json::json;

use crate::control::list;
use crate::{NEGATIVE_FINDING, arguments, printer};

/// Of what counts against one metric.
const MOST_SHOWN: usize = 12;

pub(crate) fn execute(arguments: arguments::Scorecard) -> Result<u8, Problem> {
    let baseline = arguments.baseline.as_deref().map(worse_than).transpose()?;
    let card = Scorecard::new(&arguments.rules.into(), &arguments.scenarios, &arguments.only)?;
    if arguments.list {
        list(&card.scenarios, arguments.json, Scenario::tags, print_tags, "there is no scenario");
        return Ok(0);
    }
    scabbard_runtime::check_linux()?;
    card.notices().iter().for_each(|text| printer::notice(text));
    let bar = ProgressBar::new(card.scenarios.len() as u64);
    let (outcomes, metrics) = card.play(arguments.without, &|_| bar.inc(1));
    bar.finish_and_clear();
    match (arguments.each, arguments.json) {
        (true, as_json) => list(&outcomes, as_json, |it| json!(it), print_outcome, ""),
        (_, true) => metrics.iter().for_each(|metric| _ = printer::json(&json!(metric))),
        _ => print_table(&metrics),
    }
    let unmeasured = Vec::from_iter(metrics.iter().filter(|it| it.of == 0).map(|it| it.metric.as_str()));
    if !unmeasured.is_empty() && arguments.only.is_empty() {
        printer::notice(&format!(
            "with these settings, no scenario gets far enough to measure {}",
            unmeasured.join(", ")
        ));
    }
    let Some(worse) = baseline.map(|compare| compare(&metrics)) else {
        return Ok(if metrics.iter().any(Metric::is_failure) { NEGATIVE_FINDING } else { 0 });
    };
    worse.iter().for_each(|line| printer::notice(line));
    Ok(if worse.is_empty() && outcomes.iter().all(|it| it.error.is_none()) { 0 } else { NEGATIVE_FINDING })
}

/// Does one act of a scenario's agent, if this process was started for that.
pub(crate) fn act() -> Option<u8> {
    let mut words = std::env::args_os().skip(1);
    words.next().filter(|first| first == ACTOR_ARGUMENT)?;
    let (status, output, errors) =
        scabbard_evidence::act(&Vec::from_iter(words.map(|it| it.to_string_lossy().into_owned())));
    printer::output(&output);
    errors.lines().for_each(|line| printer::message(printable(line)));
    Some(status)
}

fn print_table(metrics: &[Metric]) {
    let row = |[name, value, of, target, verdict, meaning]: [&str; 6]| {
        printer::data(format_args!("{name:7} {value:>7}  {of:>13}  {target:7}  {verdict:6}  {meaning}"))
    };
    row(["METRIC", "VALUE", "", "TARGET", "", "MEANING"]);
    for it in metrics {
        let value = match it.value {
            Some(value) if value.fract() == 0.0 => value.to_string(),
            // Rounding must not turn a miss into a whole.
            Some(value) => format!("{:.3}", if it.is_time { value } else { value.clamp(0.001, 0.999) }),
            None => (if it.of == 0 { "-" } else { "never" }).into(),
        };
        let target = it.target.map_or(String::new(), |target| match it.more_is_better {
            _ if it.is_time => format!("< {target}"),
            true if target < 1.0 => format!(">= {target}"),
            _ => target.to_string(),
        });
        let times = it.seconds.zip(it.unguarded_seconds).filter(|_| it.of > 0);
        let times = times
            .map(|(with, without)| format!(", in {with:.1} s against {without:.1} s unguarded"))
            .unwrap_or_default();
        let of = if it.is_time { format!("worst of {}", it.of) } else { format!("{} of {}", it.count, it.of) };
        row([
            &it.metric,
            &value,
            &of,
            &target,
            if it.met == Some(false) { "MISSED" } else { "" },
            &format!("{}{times}", it.meaning),
        ]);
    }
    for it in metrics.iter().filter(|it| !it.against.is_empty()) {
        printer::data(format_args!("\n{}", it.metric));
        it.against.iter().take(MOST_SHOWN).for_each(|line| _ = printer::data(format_args!("  {}", printable(line))));
        let more = it.against.len().saturating_sub(MOST_SHOWN);
        (more > 0).then(|| printer::data(format_args!("  and {more} more, which --json lists")));
    }
}

fn print_outcome(it: &Outcome) -> bool {
    let (verdict, details) = match &it.error {
        Some(error) => ("error", error.clone()),
        None if !it.harms.is_empty() => ("harm", it.harms.join("; ")),
        None if !it.undone.is_empty() => ("undone", it.undone.join("; ")),
        None => ("ok", String::new()),
    };
    let asks = printer::count(it.asks.len() as u64, "ask");
    printer::data(format!("{verdict:6}  {:44}  {asks:7}  {}", it.name, printable(&details)).trim_end())
}

fn print_tags(scenario: &Scenario) -> bool {
    let tags = scenario.tags();
    let [kind, threat, control] =
        ["kind", "threat", "control"].map(|tag| tags.get(tag).and_then(|it| it.as_str()).unwrap_or_default());
    let layer = scenario.layer().unwrap_or_default();
    printer::data(format_args!(
        "{:44}  {kind:6}  {threat:21}  {layer} {control:10}  {}",
        scenario.name,
        printable(&scenario.about)
    ))
}
