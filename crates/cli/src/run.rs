//! `scabbard run`, and the summary that it ends with.

use scabbard_core::text::shell_word;
use scabbard_runtime::{Options, Problem, Summary};

use crate::arguments::Run;
use crate::printer::{self, count};

const MOST_REFUSALS: usize = 8;
const MOST_NAMES: usize = 3;

pub(crate) fn run(run: Run) -> Result<u8, Problem> {
    let mut options = Options::from(run.terms);
    options.draft_plan = run.draft_plan.then_some(confirm_plan);
    Ok(conclude(&scabbard_runtime::run(&options, run.command, &printer::notice)?))
}

fn confirm_plan(steps: &[String]) -> bool {
    printer::notice("the model drafted this plan from your task; its steps will need no approval");
    steps.iter().for_each(|step| printer::message(format_args!("  --grant {}", shell_word(step))));
    printer::confirm("run with this plan? [y/N]")
}

/// Tells how a run went, and returns the status to exit with.
pub(crate) fn conclude(summary: &Summary) -> u8 {
    summary.ending.iter().for_each(printer::problem);
    if !summary.quiet {
        print_summary(summary);
    }
    summary.status
}

fn print_summary(summary: &Summary) {
    let more = |times: u64| if times > 1 { format!("\n  and {} more like it", times - 1) } else { String::new() };
    for (refusal, times) in summary.refusals.groups.iter().take(MOST_REFUSALS) {
        printer::message(format_args!("{refusal}{}", more(*times)));
    }
    for (refusal, times) in summary.observed.groups.iter().take(MOST_REFUSALS) {
        printer::message(format_args!("{}{}", refusal.told_as("would have stopped"), more(*times)));
    }
    if let Some(held) = &summary.held {
        printer::notice(&format!(
            "what was taken back is kept for review in {}; if an edit was your own, copy it back",
            held.display()
        ));
    }
    summary.notices.iter().for_each(|notice| printer::notice(notice));
    // These are worth a line only when something went wrong that they might explain.
    if summary.status != 0 && summary.ending.is_none() {
        if !summary.masked.is_empty() {
            printer::notice(&format!(
                "secrets were masked in {}; --read FILE shows the real ones",
                some_of(&summary.masked)
            ));
        }
        if !summary.unreached.is_empty() {
            let hosts = some_of(&summary.unreached);
            printer::notice(&format!("the run looked up {hosts} but used no listed port; --allow HOST:PORT lists one"));
        }
    }
    if summary.observed.total > 0 {
        let (stopped, run) = (count(summary.observed.total, "action"), &summary.run);
        printer::notice(&format!("{stopped} would have been stopped; `scabbard policy learn {run}` drafts a config"));
    }
    if summary.refusals.total > 0 {
        let (blocked, run) = (count(summary.refusals.total, "action"), &summary.run);
        printer::notice(&format!("{blocked} blocked; see `scabbard log {run} --decision refused`"));
    }
}

fn some_of(names: &[String]) -> String {
    match names.split_at_checked(MOST_NAMES) {
        Some((first, rest)) if !rest.is_empty() => format!("{} and {} more", first.join(", "), rest.len()),
        _ => names.join(", "),
    }
}
