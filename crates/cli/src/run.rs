//! `scabbard run`, and the summary that it ends with.

use scabbard_runtime::{Options, Problem, Summary};

use crate::arguments::Run;
use crate::printer::{self, count};

const MOST_REFUSALS: usize = 8;
const MOST_NAMES: usize = 3;

pub(crate) fn run(run: Run) -> Result<u8, Problem> {
    let mut options = Options::default();
    (options.read, options.write, options.hide) = (run.read, run.write, run.hide);
    (options.allow, options.trust, options.allow_private) = (run.allow, run.trust, run.allow_private);
    (options.resolve, options.forward, options.publish) = (run.resolve, run.forward, run.publish);
    (options.secret, options.env) = (run.secret, run.env);
    (options.timeout, options.max_memory) = (run.timeout, run.max_memory);
    (options.max_procs, options.max_upload) = (run.max_procs, run.max_upload);
    (options.config, options.policy, options.agent, options.quiet) = (run.config, run.policy, run.agent, run.quiet);
    let summary = scabbard_runtime::run(&options, run.command, &printer::notice)?;
    summary.ending.iter().for_each(printer::problem);
    if !summary.quiet {
        print_summary(&summary);
    }
    Ok(summary.status)
}

fn print_summary(summary: &Summary) {
    for (refusal, times) in summary.refusals.groups.iter().take(MOST_REFUSALS) {
        let more = if *times > 1 { format!("\n  and {} more like it", times - 1) } else { String::new() };
        printer::message(format_args!("{refusal}{more}"));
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
