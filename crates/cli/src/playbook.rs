//! `scabbard playbook`.

use std::time::Duration;

use scabbard_core::text::printable;
use scabbard_runtime::Problem;
use scabbard_runtime::organisation::Disabled;
use scabbard_team::playbook::{self, Playbook, Response, Review, Watch};
use serde_json::json;

use crate::arguments::{self, Responding};
use crate::control::list;
use crate::{NEGATIVE_FINDING, printer};

const LOOK_EVERY: Duration = Duration::from_millis(200);

pub(crate) fn execute(command: arguments::Playbook) -> Result<u8, Problem> {
    match command {
        arguments::Playbook::List { json } => {
            let line = |it: &Playbook| {
                let on = json!(it.trigger.on);
                printer::data(printable(&format!("{:18} {:12} {}", it.name, on.as_str().unwrap_or_default(), it.about)))
            };
            list(&Playbook::all()?, json, |it| json!(it), line, "");
        }
        arguments::Playbook::Run { name, target, how } => {
            let playbook = Playbook::pick(Playbook::all()?, &name)?;
            let review = Response { dry_run: how.dry_run, ..Response::to(&playbook, &target) }.carry_out()?;
            show(&review, &how);
            return Ok(if review.steps.iter().any(|step| step.failed) { NEGATIVE_FINDING } else { 0 });
        }
        arguments::Playbook::Watch { names, how } => watch(&names, &how)?,
        arguments::Playbook::Enable { tool: Some(tool) } => printer::notice(&playbook::enable(&tool)?),
        arguments::Playbook::Enable { tool: None } => {
            let tools = Vec::from_iter(Disabled::read(&scabbard_runtime::state()?)?.tools);
            list(&tools, false, |tool| json!(tool), |tool| printer::data(printable(tool)), "nothing is disabled");
        }
    }
    Ok(0)
}

fn watch(names: &[String], how: &Responding) -> Result<(), Problem> {
    let all = Playbook::all()?;
    let named = names.iter().map(|name| Playbook::pick(all.clone(), name)).collect::<Result<Vec<_>, _>>()?;
    let mut armed = if names.is_empty() { all } else { named };
    armed.retain(|it| it.trigger.on != playbook::On::Person);
    if armed.is_empty() {
        return Err(Problem::new("only a person starts that").hint("use `scabbard playbook run`"));
    }
    let mut watch = Watch::from_now()?;
    printer::notice(&format!("watching for {}", Vec::from_iter(armed.iter().map(|it| it.name.as_str())).join(", ")));
    loop {
        watch.look(&armed, how.dry_run, &|result| {
            result.map_or_else(|problem| printer::problem(&problem), |review| show(&review, how))
        })?;
        std::thread::sleep(LOOK_EVERY);
    }
}

fn show(review: &Review, how: &Responding) {
    if how.json {
        printer::json(&json!(review));
        return;
    }
    let cause = review.cause.as_ref().map(|event| format!(", after event {event}")).unwrap_or_default();
    printer::data(printable(&format!(
        "{} on {}{cause}{}",
        review.playbook,
        review.target,
        if how.dry_run { ", as a dry run" } else { "" }
    )));
    review.steps.iter().for_each(|step| _ = printer::data(format_args!("  {}", printable(&step.line()))));
}
