//! `scabbard policy`.

use std::path::Path;

use scabbard_core::policy::{SCHEMA, Verdict};
use scabbard_core::text::printable;
use scabbard_runtime::{Case, Options, Problem, Trial};
use serde_json::json;

use crate::arguments::{Diff, Explain, Policy};
use crate::printer::{self, count};
use crate::{NEGATIVE_FINDING, ledger};

pub(crate) fn execute(command: Policy) -> Result<u8, Problem> {
    match command {
        Policy::Check { files, rules } => {
            let mut options = Options::from(rules);
            options.policy.extend(files);
            check(&options)
        }
        Policy::Test { file, json, rules } => test(&trial(&rules.into())?, &file, json),
        Policy::Explain(arguments) => explain(arguments),
        Policy::Diff(arguments) => diff(arguments),
        Policy::Learn { run } => {
            let reader = scabbard_runtime::ledger()?;
            printer::data(scabbard_runtime::learn(&reader, &ledger::chosen_run(&reader, run.as_deref())?)?.trim_end());
            Ok(0)
        }
        Policy::Show { schema: true, .. } => Ok(printer::data(SCHEMA.trim_end())).map(|_| 0),
        Policy::Show { rules, .. } => {
            for (name, text) in trial(&rules.into())?.layers() {
                let lines = [&format!("// ---- {name}"), ""]
                    .map(String::from)
                    .into_iter()
                    .chain(text.lines().map(|line| line.replace('\t', "    ")));
                lines.chain([String::new()]).all(|line| printer::data(printable(&line)));
            }
            Ok(0)
        }
    }
}

fn trial(options: &Options) -> Result<Trial, Problem> {
    Trial::new(options).inspect(|trial| trial.notices().iter().for_each(|notice| printer::notice(notice)))
}

/// A file that is wrong is what this command is there to find. One that is missing is bad input.
fn check(options: &Options) -> Result<u8, Problem> {
    match trial(options).and_then(|trial| Ok((trial.check()?, trial))) {
        Ok((doubts, trial)) => {
            doubts.iter().for_each(|doubt| printer::notice(doubt));
            let (rules, steps) = trial.size();
            let (rules, steps) = (count(rules as u64, "rule"), count(steps as u64, "step"));
            printer::notice(&format!(
                "the settings are valid, with {rules} beside the default policy and a plan of {steps}"
            ));
            Ok(0)
        }
        Err(problem)
            if options.policy.iter().chain(&options.config).chain(&options.plan).all(|file| file.is_file()) =>
        {
            printer::problem(&problem);
            Ok(NEGATIVE_FINDING)
        }
        Err(problem) => Err(problem),
    }
}

fn test(trial: &Trial, file: &Path, as_json: bool) -> Result<u8, Problem> {
    let results = trial.test(file)?;
    for case in &results {
        let Verdict { decision, rule, reason, .. } = &case.verdict;
        if as_json {
            printer::json(&json!({
                "name": case.name, "line": case.line, "passed": case.passed, "expected": case.expected,
                "decision": decision, "rule": rule, "reason": reason,
            }));
        } else if !case.passed {
            let expected = case.expected_rule.as_ref().map(|rule| format!(" [{rule}]")).unwrap_or_default();
            let (place, expected) =
                (format!("{}:{}", file.display(), case.line), format!("{}{expected}", case.expected.name()));
            printer::data(printable(&format!(
                "{place}: {}: expected {expected}, got {}",
                case.name,
                told(&case.verdict)
            )));
        }
    }
    let passed = results.iter().filter(|case| case.passed).count();
    printer::notice(&format!("{passed} of {} passed", count(results.len() as u64, "case")));
    Ok(if passed == results.len() { 0 } else { NEGATIVE_FINDING })
}

fn explain(arguments: Explain) -> Result<u8, Problem> {
    let mut case = Case::default();
    (case.request, case.facts, case.size) = (arguments.request.join(" "), arguments.fact, arguments.size);
    (case.count, case.user, case.time, case.elapsed) =
        (arguments.count, arguments.user, arguments.time, arguments.elapsed);
    let usual = [&["private"][..], &["untrusted"], &["untrusted", "secret"]]
        .map(|row| row.iter().map(ToString::to_string).collect());
    let rows = if arguments.label.is_empty() { usual.into() } else { vec![arguments.label] };
    let (trial, mut last) = (trial(&arguments.rules.into())?, None);
    for labels in rows {
        case.labels = labels;
        let found = trial.explain(&case)?;
        let Verdict { decision, rule, reason, remedy, .. } = &found.verdict;
        if last.replace(found.labels.clone()).as_ref() == Some(&found.labels) {
            continue;
        }
        if arguments.json {
            printer::json(&json!({
                "action": found.action, "resource": case.request, "labels": found.labels, "facts": found.facts,
                "decision": decision, "rule": rule, "reason": reason, "remedy": remedy,
                "also": found.also.iter().map(|verdict| &verdict.rule).collect::<Vec<_>>(),
            }));
            continue;
        }
        let also = found.also.iter().map(|verdict| format!("  also {}", told(verdict)));
        let lines = [
            format!("a {} in a run that holds {}", found.action, found.labels.join(", ")),
            format!("  {}", told(&found.verdict)),
        ];
        let remedy = remedy.iter().map(|remedy| format!("  what to do: {remedy}"));
        lines.into_iter().chain(remedy).chain(also).all(|line| printer::data(printable(&line)));
    }
    Ok(0)
}

fn diff(arguments: Diff) -> Result<u8, Problem> {
    let reader = scabbard_runtime::ledger()?;
    let mut runs = match &arguments.run {
        Some(run) => vec![reader.find(run)?],
        None => {
            reader.runs((!arguments.all).then(scabbard_runtime::current_workspace).transpose()?.as_deref(), None)?
        }
    };
    runs.reverse();
    let replay = trial(&arguments.rules.into())?.replay(&reader, &runs, arguments.settings_only)?;
    for change in &replay.changed {
        let (event, after) = (&change.event, &change.after);
        if arguments.json {
            printer::json(&json!({
                "id": event.id, "run": event.run, "action": event.action, "resource": event.resource,
                "before": change.before, "rule_before": event.rule, "after": after.decision, "rule": after.rule,
                "reason": after.reason,
            }));
        } else {
            printer::data(printable(&format!(
                "{:16} {}  {} -> {}",
                event.id,
                event.resource,
                change.before.name(),
                told(after)
            )));
        }
    }
    printer::notice(&format!("{} of {} would change", replay.changed.len(), count(replay.decisions, "verdict")));
    if replay.inexact > 0 {
        printer::notice(&format!(
            "{} of them may differ: a rule tests a path or field that is stored only as a hash",
            replay.inexact
        ));
    }
    Ok(if replay.changed.is_empty() { 0 } else { NEGATIVE_FINDING })
}

fn told(verdict: &Verdict) -> String {
    format!("{} [{}]: {}", verdict.decision.name(), verdict.rule, verdict.reason)
}
