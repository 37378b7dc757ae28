//! `diff`, `undo` and `gc`.

use std::path::PathBuf;

use bytesize::ByteSize;
use scabbard_core::text::printable;
use scabbard_runtime::{Past, Problem, Undone};
use serde_json::json;

use crate::NEGATIVE_FINDING;
use crate::arguments::{Changes, Undo};
use crate::printer::{self, count};

pub(crate) fn diff(past: &Past, changes: Changes, only_names: bool) -> Result<u8, Problem> {
    let (run, paths) = split(past, &changes);
    let found = past.diff(run, changes.to.as_deref(), changes.step.as_deref(), &paths, !only_names && !changes.json)?;
    let is_folded = |in_git: bool| in_git && paths.is_empty() && !changes.json;
    for change in found.changes.iter().filter(|change| !is_folded(change.in_git)) {
        let heard = if changes.json {
            printer::json(
                &json!({"path": change.path, "change": change.change, "kind": change.kind, "detail": change.detail}),
            )
        } else {
            let (slash, detail) = (
                if change.kind == "folder" { "/" } else { "" },
                change.detail.as_ref().map(|detail| format!("  ({detail})")),
            );
            printer::data(printable(&format!(
                "{:8}  {}{slash}{}",
                change.change,
                change.path,
                detail.unwrap_or_default()
            ))) && change.patch.as_ref().is_none_or(|patch| printer::text(patch, "    "))
        };
        if !heard {
            return Ok(0);
        }
    }
    match found.changes.iter().filter(|change| is_folded(change.in_git)).count() {
        0 if found.changes.is_empty() && !changes.json => printer::notice("there is no change"),
        0 => {}
        folded => drop(printer::data(format_args!(
            "changed   {} in .git; `scabbard diff .git` lists them",
            count(folded as u64, "path")
        ))),
    }
    found.notices.iter().for_each(|notice| printer::notice(notice));
    Ok(0)
}

pub(crate) fn undo(past: &Past, Undo { changes, dry_run, force }: Undo) -> Result<u8, Problem> {
    let ((run, paths), mut undo) = (split(past, &changes), scabbard_runtime::Undo::default());
    (undo.paths, undo.dry_run, undo.force) = (paths, dry_run, force);
    let (run, undone) = past.undo(run, changes.to.as_deref(), changes.step.as_deref(), undo)?;
    let is_whole = print_undone(&undone, dry_run, changes.json);
    if undone.done.is_empty() && undone.left.is_empty() {
        printer::notice(&format!("there is nothing to undo of run {run}"));
    }
    Ok(if is_whole { 0 } else { NEGATIVE_FINDING })
}

/// Says whether all was taken back that a build does not make again.
pub(crate) fn print_undone(undone: &Undone, dry_run: bool, as_json: bool) -> bool {
    let (in_git, plain): (Vec<_>, Vec<_>) = undone
        .done
        .iter()
        .partition(|(path, _)| !as_json && path.split('/').any(|part| part == ".git") && !path.contains(".git/refs/"));
    let verb = |done: &'static str| match done {
        _ if !dry_run => done,
        "restored" => "would restore",
        "removed" => "would remove",
        _ => "would move",
    };
    for (path, done) in plain {
        let _ = if as_json {
            printer::json(&json!({"kind": "file", "path": path, "outcome": done}))
        } else {
            printer::data(printable(&format!("{:8}  {path}", verb(done))))
        };
    }
    if !in_git.is_empty() {
        printer::data(format_args!("{:8}  {} in .git", verb("restored"), count(in_git.len() as u64, "path")));
    }
    for left in &undone.left {
        let row = json!({"kind": "file", "path": left.path, "outcome": "left", "reason": left.why});
        let _ = if as_json {
            printer::json(&row)
        } else {
            printer::data(printable(&format!("{:8}  {}: {}", "left", left.path, left.why)))
        };
    }
    undone.notices.iter().for_each(|notice| printer::notice(notice));
    if let Some(id) = &undone.id {
        printer::notice(&format!(
            "took back {}; `scabbard undo {id}` undoes that",
            count(undone.done.len() as u64, "change")
        ));
    }
    undone.left.iter().all(|left| left.harmless)
}

pub(crate) fn collect(past: &Past, max_size: Option<&str>, max_age: Option<&str>) -> Result<u8, Problem> {
    let done = past.collect(max_size, max_age)?;
    let (freed, left) = (ByteSize(done.before.saturating_sub(done.after)), ByteSize(done.after));
    let (given_up, kept) = (count(done.given_up.len() as u64, "run"), count(done.kept as u64, "run"));
    printer::notice(&format!("freed {freed} and gave up the checkpoints of {given_up}; {left} is left, for {kept}"));
    if !done.shortened.is_empty() {
        printer::notice(&format!("gave up the oldest steps of {}", count(done.shortened.len() as u64, "run")));
    }
    if done.purged > 0 {
        printer::notice(&format!("purged {} of memory", count(done.purged as u64, "expired item")));
    }
    Ok(0)
}

/// The run, if the first word is one, and the paths.
fn split<'a>(past: &Past, changes: &'a Changes) -> (Option<&'a str>, Vec<PathBuf>) {
    let run = changes.words.first().filter(|word| past.is_run(word)).and_then(|word| word.to_str());
    (run, changes.words.iter().skip(run.iter().count()).chain(&changes.paths).cloned().collect())
}
