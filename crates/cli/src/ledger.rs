//! `runs`, `log`, `verify` and `prune`.

use std::path::Path;
use std::time::{Duration, SystemTime};

use scabbard_core::policy::Decision;
use scabbard_core::text::printable;
use scabbard_runtime::{Event, Past, Problem, Reader, RunState};
use serde_json::json;

use crate::NEGATIVE_FINDING;
use crate::arguments::{Log, Runs};
use crate::printer::{self, count};

const FOLLOW_EVERY: Duration = Duration::from_millis(100);

pub(crate) fn runs(arguments: &Runs) -> Result<u8, Problem> {
    let reader = scabbard_runtime::ledger()?;
    let workspace = arguments.here.then(scabbard_runtime::current_workspace).transpose()?;
    let ids = reader.chains(workspace.as_deref(), arguments.limit, arguments.upkeep)?;
    let row = |[id, started, state, status, events, rest]: [&str; 6]| {
        printer::data(format_args!("{id:12}  {started:19}  {state:11}  {status:>6}  {events:>6}  {}", printable(rest)))
    };
    if !arguments.json {
        if ids.is_empty() {
            printer::notice("there are no runs yet; `scabbard run -- COMMAND` starts one");
        } else {
            row(["RUN", "STARTED (UTC)", "STATE", "STATUS", "EVENTS", "WORKSPACE: COMMAND"]);
        }
    }
    for id in ids {
        let run = reader.run(&id)?;
        let (first, end) = (&run.first, Some(&run.latest).filter(|_| run.state == RunState::Finished));
        let status = end.and_then(|end| end.status);
        let heard = if arguments.json {
            printer::json(&json!({
                "id": id, "state": run.state.name(), "labels": run.latest.labels, "started": first.time,
                "ended": end.map(|end| &end.time), "status": status, "events": run.latest.seq,
                "workspace": first.workspace, "agent": first.agent, "command": first.resource,
                "task": first.task, "parent": first.parent, "upkeep": first.upkeep,
            }))
        } else {
            let command: String = first.resource.chars().take(60).collect();
            let rest = format!("{}: {command}", first.workspace.as_deref().unwrap_or_default());
            let status = status.map_or("-".into(), |status| status.to_string());
            row([&printable(&id), &clock(&first.time), run.state.name(), &status, &run.latest.seq.to_string(), &rest])
        };
        if !heard {
            break;
        }
    }
    Ok(0)
}

pub(crate) fn log(arguments: &Log) -> Result<u8, Problem> {
    let time = |text: &Option<String>, flag| {
        text.as_deref().map(parse_time).transpose().map_err(|problem| problem.within(flag))
    };
    let (since, until) = (time(&arguments.since, "--since")?, time(&arguments.until, "--until")?);
    let is_in_time = |event: &Event| {
        since.as_ref().is_none_or(|t| event.time >= *t) && until.as_ref().is_none_or(|t| event.time < *t)
    };
    let reader = scabbard_runtime::ledger()?;
    for run in chosen_runs(&reader, arguments)? {
        let mut after = 0;
        loop {
            // Asked first, so that nothing written before the end is missed.
            let going = arguments.follow && reader.run(&run)?.state == RunState::Running;
            let events = reader.events(&run, after)?;
            let mut wanted = events.iter().filter(|event| is_wanted(event, arguments) && is_in_time(event));
            if !wanted.all(|event| print_event(event, arguments.json)) {
                return Ok(0);
            }
            match events.last() {
                Some(last) => after = last.seq,
                None if going => std::thread::sleep(FOLLOW_EVERY),
                None => break,
            }
        }
    }
    Ok(0)
}

pub(crate) fn verify(run: Option<&str>, key: Option<&str>, as_json: bool) -> Result<u8, Problem> {
    let is_report = |path: &&Path| key.is_some() || path.exists() || path.components().count() > 1;
    let (result, signer) = match run.map(Path::new).filter(is_report) {
        Some(report) => scabbard_runtime::verify_report(report, key).map(|(result, signer)| (result, Some(signer)))?,
        None => (scabbard_runtime::verify(run)?, None),
    };
    for finding in &result.findings {
        if as_json {
            printer::json(
                &json!({"kind": finding.kind, "run": finding.run, "event": finding.event, "message": finding.message}),
            );
        } else {
            printer::data(printable(finding.message.lines().next().unwrap_or_default()));
        }
    }
    if !result.findings.is_empty() {
        printer::notice(&format!("the ledger does not verify: {}", count(result.findings.len() as u64, "finding")));
        return Ok(NEGATIVE_FINDING);
    }
    printer::notice(&format!("the ledger verifies: {}, {}", count(result.runs, "run"), count(result.events, "event")));
    if let Some(signer) = signer.filter(|_| key.is_none()) {
        printer::notice(&format!(
            "it is signed with the key {signer}; --key checks that this is the one which the run printed"
        ));
    }
    if result.unsigned > 0 {
        printer::notice(&format!(
            "not yet signed, in runs that are going or were interrupted: {}",
            count(result.unsigned, "event")
        ));
    }
    Ok(0)
}

pub(crate) fn prune(past: &Past, age: &str) -> Result<u8, Problem> {
    let pruned = past.prune(age)?;
    printer::notice(&format!("pruned {} with {}", count(pruned.runs, "run"), count(pruned.events, "event")));
    if pruned.kept > 0 {
        printer::notice(&format!(
            "kept {} that memory or a checkpoint still rests on",
            count(pruned.kept, "older run")
        ));
    }
    Ok(0)
}

fn chosen_runs(reader: &Reader, arguments: &Log) -> Result<Vec<String>, Problem> {
    if arguments.all {
        return Ok(reader.chains(None, None, true)?.into_iter().rev().collect());
    }
    let run = chosen_run(reader, arguments.run.as_deref())?;
    // One that is nested later would be missed, so only the run itself is followed.
    if arguments.follow { Ok(vec![run]) } else { reader.family(&run) }
}

/// The run whose id starts with `run`, or this workspace's latest.
pub(crate) fn chosen_run(reader: &Reader, run: Option<&str>) -> Result<String, Problem> {
    run.map_or_else(|| scabbard_runtime::latest_run(reader), |run| reader.find(run))
}

fn is_wanted(event: &Event, filter: &Log) -> bool {
    let decision = |wanted: &str| {
        event.decision.is_some_and(|d| d.name() == wanted || (wanted == "refused" && event.is_refusal()))
    };
    let action = |wanted: &str| event.action == wanted || event.action.split('.').next() == Some(wanted);
    filter.decision.as_deref().is_none_or(decision)
        && filter.action.as_deref().is_none_or(action)
        && filter.resource.as_deref().is_none_or(|text| event.resource.contains(text))
        && (filter.rule.is_none() || filter.rule == event.rule)
        && filter
            .capability
            .as_deref()
            .is_none_or(|id| event.capability.as_ref().is_some_and(|token| token.starts_with(id)))
        && filter.revision.is_none_or(|number| event.plan_changes == Some(number))
        && filter.plan.as_deref().is_none_or(|hash| event.plan.as_ref().is_some_and(|plan| plan.starts_with(hash)))
        && filter.label.iter().all(|label| event.labels.contains(label))
}

fn print_event(event: &Event, as_json: bool) -> bool {
    if as_json {
        return printer::json(&json!(event));
    }
    let notes = [
        event.rule.as_ref().map(|rule| format!("[{rule}]")),
        event.label.clone(),
        event.entry.as_ref().map(|entry| format!("entry {entry}")),
        event.step.as_ref().map(|step| format!("step {step}")),
        event.ask.as_ref().map(|ask| format!("{}ask {ask}", if event.held { "waits as " } else { "" })),
        event.approver.as_ref().map(|approver| format!("by {approver}")),
        event.verdict.filter(|_| event.approver.is_none() && !event.is_refusal()).map(|_| "only observed".into()),
        event.status.map(|status| format!("status {status}")),
        event.output_size.map(|size| count(size, "byte")),
        event.reason.clone().filter(|_| event.decision != Some(Decision::Allow)),
        event.remedy.as_ref().map(|remedy| format!("({remedy})")),
    ];
    let words: Vec<_> =
        [event.resource.clone()].into_iter().chain(notes.into_iter().flatten()).filter(|w| !w.is_empty()).collect();
    let decision = event.decision.map_or("", Decision::name);
    printer::data(printable(&format!(
        "{:16} {}  {decision:5} {:12} {}",
        event.id,
        clock(&event.time),
        event.action,
        words.join("  ")
    )))
}

/// The time to the second.
pub(crate) fn clock(time: &str) -> String {
    printable(time).chars().take(19).collect::<String>().replace('T', " ")
}

/// The time in the ledger's own form, in which text order is time order.
pub(crate) fn parse_time(text: &str) -> Result<String, Problem> {
    let ago = humantime::parse_duration(text)
        .ok()
        .map(|ago| SystemTime::now().checked_sub(ago).unwrap_or(SystemTime::UNIX_EPOCH));
    let at = || {
        humantime::parse_rfc3339_weak(text).or_else(|_| humantime::parse_rfc3339_weak(&format!("{text} 00:00:00"))).ok()
    };
    let bad =
        || Problem::new(format!("`{text}` is not a time")).hint("for example 10m, 2026-01-31 or 2026-01-31T09:00:00Z");
    Ok(humantime::format_rfc3339_micros(ago.or_else(at).ok_or_else(bad)?.max(SystemTime::UNIX_EPOCH)).to_string())
}
