//! `why`, `revoke` and `report`.

use std::path::Path;

use scabbard_core::text::printable;
use scabbard_runtime::{Live, Past, Problem, Reach, Revocation, Revoking, Story};
use serde_json::{Value, json};

use crate::arguments::{Report, Revoke};
use crate::undo::print_undone;
use crate::{NEGATIVE_FINDING, admission, printer, rollout};

pub(crate) fn why(past: &Past, what: &Path, as_json: bool) -> Result<u8, Problem> {
    let Some(story) = past.why(what)? else {
        printer::notice(&format!("no run that has ended is known to have changed {}", what.display()));
        return Ok(NEGATIVE_FINDING);
    };
    let _ =
        if as_json { print_steps(&story, 0) } else { story.lines().iter().all(|line| printer::data(printable(line))) };
    Ok(0)
}

pub(crate) fn revoke(
    Revoke { id, import, list, lift, run, repair, dry_run, force, json }: Revoke,
) -> Result<u8, Problem> {
    let id = id.unwrap_or_else(|| "what the list names".into());
    if list || lift {
        return if list { rollout::list_revocations(json) } else { rollout::lift(&id) };
    }
    let (live, mut how) = (Live::open()?, Revoking::default());
    (how.run, how.repair, how.dry_run, how.force) = (run, repair, dry_run, force);
    let result = match import {
        Some(file) => crate::past()?.import_revocations(&live, &file, &how),
        None => crate::past()?.revoke(&live, &id, &how).map_err(Into::into),
    };
    let unheard = live.unheard();
    unheard.iter().for_each(printer::problem);
    let done = match result {
        Ok(done) => done,
        Err(halt) => return Ok(admission::halted(&halt)),
    };
    done.withdrawn.iter().for_each(|line| printer::notice(line));
    let verb = |past: &'static str, would: &'static str| if dry_run { would } else { past };
    for grant in &done.voided {
        printer::notice(&format!(
            "{} the {} {} of run {}: {}",
            verb("revoked", "would revoke"),
            grant.kind,
            grant.id,
            grant.run,
            grant.scope
        ));
    }
    done.reach.iter().for_each(|reach| print_reach(&done, reach, dry_run, json));
    let is_whole = done.repaired.undone.iter().fold(true, |is_whole, undone| {
        if !json && undone.done.len() + undone.left.len() > 0 {
            printer::data("Files");
        }
        print_undone(undone, dry_run, json) && is_whole
    });
    done.notices.iter().chain(&done.repaired.notices).for_each(|notice| printer::notice(notice));
    match done.reach.as_ref().map(|reach| reach.runs.is_empty() && reach.entries().next().is_none()) {
        _ if dry_run => printer::notice("this was a dry run, so nothing was revoked"),
        Some(true) if done.voided.is_empty() => {
            printer::notice(&format!("the ledger has nothing that derives from {id}"))
        }
        Some(false) if !repair && done.voided.is_empty() => {
            printer::notice("other files are as those runs left them; --repair undoes their changes")
        }
        _ => {}
    }
    Ok(if unheard.is_empty() && is_whole && done.repaired.notices.is_empty() { 0 } else { NEGATIVE_FINDING })
}

pub(crate) fn report(past: &Past, Report { run, html, output }: &Report) -> Result<u8, Problem> {
    let incident = past.incident(run.as_deref())?;
    let is_html = *html
        || output.as_ref().and_then(|path| path.extension()).is_some_and(|ending| ending == "html" || ending == "htm");
    let text = if is_html { incident.html() + "\n" } else { incident.markdown() };
    match output {
        Some(path) => {
            scabbard_runtime::write_new(path, text.as_bytes())?;
            printer::notice(&format!("wrote {}", path.display()));
        }
        None => drop(printer::data(text.trim_end())),
    }
    Ok(0)
}

/// A step's `depth` is one more than that of the step which it came before.
fn print_steps(story: &Story, depth: usize) -> bool {
    printer::json(&json!({"depth": depth, "kind": story.kind, "id": story.id, "text": story.text}))
        && story.before.iter().all(|earlier| print_steps(earlier, depth + 1))
}

fn print_reach(done: &Revocation, reach: &Reach, dry_run: bool, as_json: bool) {
    let section = |title: &str, rows: Vec<(String, Value)>| {
        let _ = (!as_json && !rows.is_empty()).then(|| printer::data(title));
        let _ =
            rows.iter().all(
                |(line, row)| if as_json { printer::json(row) } else { printer::data(printable(&format!("  {line}"))) },
            );
    };
    let runs = reach.runs.iter().map(|run| {
        let is_stopped = done.stopped.contains(&run.id);
        let state = match (is_stopped, dry_run, run.is_going) {
            (true, true, _) => "; it would be stopped",
            (true, ..) => "; it was stopped, and its tokens are void",
            (.., true) => "; it goes on without that, and `scabbard kill` ends it",
            _ => "",
        };
        (
            format!("{}  {}{state}", run.id, run.how),
            json!({"kind": "run", "id": run.id, "reason": run.how, "by": run.by, "stopped": is_stopped}),
        )
    });
    section("Affected runs", runs.collect());
    let entries = reach.entries().map(|entry| {
        (
            format!("{}  {}", entry.id, entry.source),
            json!({"kind": "entry", "id": entry.id, "source": entry.source, "run": entry.provenance.run}),
        )
    });
    section(
        if dry_run { "Memory that would be quarantined" } else { "Memory that is now quarantined" },
        entries.collect(),
    );
    let maybe =
        reach.maybe.iter().map(|(id, why)| (format!("{id}  {why}"), json!({"kind": "maybe", "id": id, "reason": why})));
    section("Runs that only might have been exposed, and are left alone", maybe.collect());
    let sent = reach.sent.iter().map(|event| {
        (
            format!("{:16}  {}", event.id, event.resource),
            json!({"kind": "request", "id": event.id, "action": event.action, "resource": event.resource}),
        )
    });
    section("Requests already sent, which cannot be called back", sent.collect());
    let secrets = reach
        .secrets
        .iter()
        .map(|(name, advice)| (format!("{name}: {advice}"), json!({"kind": "secret", "name": name, "advice": advice})));
    section("Secrets to rotate", secrets.collect());
    reach.notices.iter().for_each(|notice| printer::notice(notice));
}
