//! `--report`: a folder with a run's summary, a config that would cover it, and its part of the ledger.

use std::path::{Path, PathBuf};

use scabbard_core::Problem;
use scabbard_core::event::{Event, LABEL};
use scabbard_core::text::printable;
use scabbard_sandbox::files::{Folder, trace};
use scabbard_store::{Export, Reader, State};
use serde_json::{Value, json};

use crate::policy::draft_config;
use crate::summary::Summary;

const VERSION: u32 = 1;
pub(crate) const LEDGER_FILE: &str = "ledger.jsonl";

pub(crate) struct Report {
    folder: Folder,
    path: PathBuf,
}

impl Report {
    /// Makes the folder before the run, which then sees it read-only.
    pub(crate) fn prepare(path: &Path, writable: &[PathBuf]) -> Result<Self, Problem> {
        let way = trace(path);
        let bad =
            |what| Err(Problem::new(format!("{} {what}", path.display())).within("--report").hint("name a new folder"));
        if way.links.iter().any(|(link, _)| writable.iter().any(|root| link.starts_with(root))) {
            return bad("leads through a link that a run or a checkout can change");
        }
        if writable.contains(&way.end) {
            return bad("is a folder that the run works in");
        }
        let folder = std::fs::create_dir_all(&way.end).and_then(|()| Folder::host()?.folder(&way.end));
        let folder = folder
            .map_err(|error| Problem::io("create", path, error).hint("give --report a folder that you can write"))?;
        Ok(Self { folder, path: way.end })
    }

    /// Returns what to tell the user.
    pub(crate) fn write(&self, summary: &Summary, state: &State) -> Result<String, Problem> {
        let reader = Reader::open(state)?;
        let (export, run) = (Export::of(&reader, &summary.run)?, reader.run(&summary.run)?);
        let events = crate::policy::family_events(&reader, &summary.run)?;
        let inputs = events.iter().filter(|event| event.action == LABEL);
        let inputs: Vec<_> = inputs.map(|event| json!({"label": event.label, "source": event.resource})).collect();
        let allowed =
            |kind: &str| events.iter().filter(|e| e.action == kind && e.decided().is_some() && !e.is_refusal()).count();
        let refusals = events.iter().filter(|event| event.is_refusal());
        let is_observed = |event: &&Event| event.verdict.is_some() && event.approver.is_none();
        let observed =
            events.iter().filter(|event| event.decided().is_some() && !event.is_refusal()).filter(is_observed);
        let row = |e: &Event| json!({"id": e.id, "resource": e.resource, "rule": e.rule, "reason": e.reason, "remedy": e.remedy});
        let facts = json!({
            "v": VERSION, "run": summary.run, "command": run.first.resource, "task": run.first.task,
            "started": run.first.time, "ended": run.latest.time, "status": summary.status, "ending": summary.reason(),
            "labels": run.latest.labels, "inputs": inputs, "plan": run.first.steps,
            "reads": allowed("net.read"), "writes": allowed("net.write"), "refused": summary.refusals.total,
            "refusals": refusals.map(row).collect::<Vec<_>>(), "observed": observed.map(row).collect::<Vec<_>>(),
            "key": export.key,
        });
        let files = [
            ("summary.md", markdown(&facts)),
            ("summary.json", format!("{facts:#}\n")),
            ("scabbard.toml", draft_config(&summary.run, &events)),
            (LEDGER_FILE, export.text),
        ];
        for (name, text) in files {
            let written = self.folder.write(name.as_ref(), text.as_bytes(), 0o644);
            written.map_err(|error| Problem::io("write", &self.path.join(name), error))?;
        }
        Ok(format!("the report is in {}; its ledger is signed with the key {}", self.path.display(), export.key))
    }
}

/// All that the run had a say in is indented as code, where no markup counts.
fn markdown(facts: &Value) -> String {
    const MOST_LINES: usize = 100;
    let text = |value: &Value, key: &str| match value.get(key) {
        Some(Value::String(text)) => printable(text).into_owned(),
        Some(Value::Null) | None => String::new(),
        Some(other) => other.to_string(),
    };
    let list = |key: &str| facts.get(key).and_then(Value::as_array).into_iter().flatten();
    let section = |title: &str, lines: Vec<String>| {
        let mut seen = std::collections::BTreeSet::new();
        let lines: Vec<_> = lines.into_iter().filter(|line| !line.is_empty() && seen.insert(line.clone())).collect();
        let more = lines.len().checked_sub(MOST_LINES + 1).map(|more| format!("and {} more in summary.json", more + 1));
        let code: String = lines.into_iter().take(MOST_LINES).chain(more).map(|line| format!("    {line}\n")).collect();
        if code.is_empty() { code } else { format!("\n## {title}\n\n{code}") }
    };
    let stopped = |key| {
        list(key)
            .map(|row| format!("{}: {} [{}]", text(row, "resource"), text(row, "reason"), text(row, "rule")))
            .collect()
    };
    let [run, status, reads, writes, refused] =
        ["run", "status", "reads", "writes", "refused"].map(|key| text(facts, key));
    let labels: Vec<_> = list("labels").filter_map(Value::as_str).collect();
    let parts = [
        format!("# Scabbard run {run}\n\n| Status | Labels | Reads | Writes | Refused |\n|---|---|---|---|---|\n"),
        format!("| {status} | {} | {reads} | {writes} | {refused} |\n", labels.join(", ")),
        section("Command", vec![text(facts, "command"), text(facts, "ending")]),
        section("Task", vec![text(facts, "task")]),
        section("Plan", list("plan").filter_map(Value::as_str).map(|step| printable(step).into_owned()).collect()),
        section(
            "Inputs",
            list("inputs").map(|row| format!("{}: {}", text(row, "label"), text(row, "source"))).collect(),
        ),
        section("Refused", stopped("refusals")),
        section("Would have been refused", stopped("observed")),
        format!("\n`scabbard verify FOLDER --key {}` checks the ledger in this folder.\n", text(facts, "key")),
    ];
    parts.concat()
}
