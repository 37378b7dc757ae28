//! The commands that act on runs that are going.

use std::path::Path;

use scabbard_core::text::printable;
use scabbard_runtime::{Answer, Ask, Live, Problem, Remembered, Span, Widening};
use serde_json::json;

use crate::NEGATIVE_FINDING;
use crate::arguments::{Approvals, Approve, Deny, Widen};
use crate::printer::{self, count};

/// In a list, an ask's text is cut to this many lines and characters.
const MOST_ROWS: usize = 16;
const LONGEST_ROW: usize = 300;

/// Does `work`, and then tells of the runs that it could not reach.
pub(crate) fn with(work: impl FnOnce(&Live) -> Result<(), Problem>) -> Result<u8, Problem> {
    let live = Live::open()?;
    let (result, unheard) = (work(&live), live.unheard());
    unheard.iter().for_each(printer::problem);
    result.map(|()| if unheard.is_empty() { 0 } else { NEGATIVE_FINDING })
}

pub(crate) fn approvals(live: &Live, arguments: &Approvals) -> Result<(), Problem> {
    if let Some(id) = &arguments.forget {
        printer::notice(&format!("forgot: {}", describe(&live.forget(id)?)));
    } else if arguments.always {
        let answers = live.remembered()?;
        let line = |answer: &Remembered| printer::data(format_args!("{}  {}", answer.id, printable(&describe(answer))));
        list(&answers, arguments.json, |answer| json!(answer), line, "this project remembers no answer");
    } else {
        let show = |ask: &Ask| show_ask(ask, arguments.id.is_some());
        list(&live.asks(arguments.id.as_deref())?, arguments.json, |ask| json!(ask), show, "no ask is waiting");
    }
    Ok(())
}

pub(crate) fn approve(live: &Live, arguments: &Approve) -> Result<(), Problem> {
    if let Some(text) = &arguments.reply {
        return live.reply(&arguments.id, text).map(|()| printer::notice("answered"));
    }
    let spans = [(arguments.once, Span::Once), (arguments.run, Span::Run), (arguments.always, Span::Always)];
    let chosen = spans.into_iter().find_map(|(is_chosen, span)| is_chosen.then_some(span));
    for ask in live.answer(Some(&arguments.id), Answer::Yes(chosen))? {
        let span = chosen.or(ask.spans.first().copied()).unwrap_or(Span::Once);
        let what = ask.covers.as_ref().filter(|_| span != Span::Once && !ask.is_offer()).unwrap_or(&ask.resource);
        printer::notice(&format!("approved {}: {what}", span.words()));
    }
    Ok(())
}

pub(crate) fn deny(live: &Live, arguments: &Deny) -> Result<(), Problem> {
    match live.answer(arguments.id.as_deref(), if arguments.stop { Answer::Stop } else { Answer::No })?.as_slice() {
        [ask] => printer::notice(&format!(
            "denied{}: {}",
            if arguments.stop { ", and stopped the run" } else { "" },
            ask.resource
        )),
        asks => printer::notice(&format!("denied {}", count(asks.len() as u64, "ask"))),
    }
    Ok(())
}

pub(crate) fn widen(live: &Live, arguments: Widen) -> Result<(), Problem> {
    let mut widening = Widening::default();
    (widening.allow, widening.allow_private) = (arguments.allow, arguments.allow_private);
    (widening.secret, widening.forward, widening.grant) = (arguments.secret, arguments.forward, arguments.grant);
    let (run, added) = live.widen(arguments.run.as_deref(), &widening)?;
    added.iter().for_each(|line| printer::notice(&format!("run {run} now has the {line}")));
    Ok(())
}

pub(crate) fn grants(live: &Live, run: Option<&str>, as_json: bool) -> Result<(), Problem> {
    let row = |[id, run, kind, state, left, scope]: [&str; 6]| {
        printer::data(printable(&format!("{id:16}  {run:12}  {kind:8}  {state:7}  {left:14}  {scope}")))
    };
    let grants = live.grants(run)?;
    if !as_json && !grants.is_empty() {
        row(["ID", "RUN", "KIND", "STATE", "LEFT", "SCOPE"]);
    }
    let line = |grant: &scabbard_runtime::Grant| {
        let left = [
            grant.calls_left.map(|calls| count(calls, "call")),
            grant.seconds_left.map(|seconds| format!("{seconds} s")),
        ];
        let left = left.into_iter().flatten().reduce(|calls, time| format!("{calls}, {time}")).unwrap_or("-".into());
        row([&grant.id, &grant.run, &grant.kind, &grant.state, &left, &grant.scope])
    };
    list(&grants, as_json, |grant| json!(grant), line, "no run is going");
    Ok(())
}

pub(crate) fn plan(run: Option<&str>, proposed: Option<&Path>, as_json: bool) -> Result<u8, Problem> {
    let lines = match Live::plan(run, proposed)? {
        Ok(lines) => lines,
        Err(refusal) => {
            printer::problem(&refusal);
            return Ok(NEGATIVE_FINDING);
        }
    };
    let nothing = if proposed.is_some() { "the plan is as it was" } else { "the plan has no step" };
    list(&lines, as_json, |line| json!({"step": line}), |line| printer::data(printable(line)), nothing);
    Ok(0)
}

pub(crate) fn kill(live: &Live, run: Option<&str>, all: bool) -> Result<(), Problem> {
    let what = if all { count(live.kill_all()?.len() as u64, "run") } else { format!("run {}", live.kill(run)?) };
    printer::notice(&format!("killed {what}"));
    Ok(())
}

pub(crate) fn list<T>(
    all: &[T],
    as_json: bool,
    json: impl Fn(&T) -> serde_json::Value,
    line: impl Fn(&T) -> bool,
    nothing: &str,
) {
    if all.is_empty() && !as_json {
        printer::notice(nothing);
    }
    let _ = all.iter().all(|one| if as_json { printer::json(&json(one)) } else { line(one) });
}

fn show_ask(ask: &Ask, whole: bool) -> bool {
    printer::data(format_args!("ask {} of run {}", ask.id, ask.run));
    let (rows, most) = (ask.rows(), if whole { (usize::MAX, usize::MAX) } else { (MOST_ROWS, LONGEST_ROW) });
    for (label, text) in rows.iter().take(most.0) {
        printer::data(format_args!("  {label:8} {}", printable(&text.chars().take(most.1).collect::<String>())));
    }
    if rows.len() > most.0 || rows.iter().any(|(_, text)| text.chars().count() > most.1) {
        printer::data(format_args!("  This is cut short; `scabbard approvals {}` shows all of it.", ask.id));
    }
    let flag = |span: &Span| format!("--{}", json!(span).as_str().unwrap_or_default());
    let (usual, flags) = (ask.spans.first().map_or("", |span| span.words()), ask.spans.iter().skip(1).map(flag));
    let others = flags.reduce(|all, next| format!("{all} or {next}")).map(|flags| format!(", or with {flags}"));
    printer::data(format_args!("  `scabbard approve {}` says yes {usual}{}\n", ask.id, others.unwrap_or_default()))
}

fn describe(answer: &Remembered) -> String {
    let said = if answer.declined { "no" } else { "yes" };
    format!("{:.10}  {said:3}  {}  [{}]", answer.time, answer.covers, answer.rules.join(" "))
}
