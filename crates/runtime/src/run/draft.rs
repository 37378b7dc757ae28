//! `--draft-plan`: a model drafts a plan, and the user confirms it, before the run has begun.

use std::ffi::OsString;
use std::sync::mpsc;

use scabbard_core::Problem;
use scabbard_core::event::Event;
use scabbard_core::plan::Plan;
use scabbard_core::policy::Policy;
use scabbard_store::State;
use serde_json::json;

use crate::blueprint::command_line;
use crate::config::{Asking, Options, Settings};
use crate::course::Course;
use crate::guards::Guards;
use crate::place::Place;
use crate::summary::FAILED;
use crate::user::User;

/// Returns the events for the run's chain.
pub(super) fn add_plan(
    options: &Options,
    settings: &mut Settings,
    (user, place, state): (&User, &Place, &State),
    command: &[OsString],
    notice: &dyn Fn(&str),
) -> Result<Vec<Event>, Problem> {
    // A guard that cannot work stops the run now, and not at its first tool.
    let guards = Guards::new(settings, user, place)?;
    let Some(confirm) = options.draft_plan else { return Ok(Vec::new()) };
    let (record, events) = mpsc::channel();
    let drafted = draft(&guards, task_of(settings)?, settings, &|event| drop(record.send(event)));
    let confirmed = drafted.and_then(|plan| {
        let steps = Vec::from_iter(plan.0.iter().map(ToString::to_string));
        if steps.is_empty() {
            notice("the model drafted no step for this task");
        } else if !confirm(&steps) {
            let problem = Problem::new("the plan was not confirmed, so nothing was run");
            return Err(problem.hint("confirm it on a terminal, or give the steps that you want with --grant"));
        }
        Ok(plan)
    });
    let events = Vec::from_iter(events.try_iter());
    match confirmed {
        Ok(plan) => settings.flow.plan.0.extend(plan.0),
        Err(problem) if events.is_empty() => return Err(problem),
        // The model was asked, so the ledger gets a run that ends there.
        Err(problem) => {
            let course = Course { settings, user, place, state, asking: Asking::Deny, private: false };
            let policy = Policy::new(&settings.policies)?;
            let monitor = course.begin(command_line(command), None, policy, Vec::new(), Vec::new())?;
            events.into_iter().try_for_each(|event| monitor.record(event).map(drop))?;
            monitor.finish(Some(FAILED), Some(&problem.in_short()))?;
            return Err(problem);
        }
    }
    Ok(events)
}

fn task_of(settings: &Settings) -> Result<&str, Problem> {
    let flow = &settings.flow;
    let (why, hint) = match flow.task.as_deref().filter(|task| !task.trim().is_empty()) {
        None => ("there is no task", "give one with --task"),
        Some(_) if !flow.trusts_task() => ("the task is untrusted", "write the plan yourself, with --grant"),
        Some(_) if flow.is_ci() => ("nobody confirms one in a job", "write the plan yourself, with --grant"),
        Some(task) => return Ok(task),
    };
    Err(Problem::new(format!("no plan can be drafted: {why}")).hint(hint))
}

/// The tools are those of the manifests, for what a server says of itself is untrusted input.
fn draft(guards: &Guards, task: &str, settings: &Settings, record: &(dyn Fn(Event) + Sync)) -> Result<Plan, Problem> {
    let mut tools = Vec::new();
    for (server, own) in &settings.servers {
        tools.extend(own.manifest.outline().map(|(tool, side_effects, parameters)| {
            json!({"name": format!("{server}/{tool}"), "side_effects": side_effects, "parameters": parameters})
        }));
    }
    let failed = |error| Problem::new(format!("cannot ask the model: {error}"));
    let tasks = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(failed)?;
    let plan = tasks.block_on(guards.draft_plan(task, &tools, record));
    tasks.shutdown_background();
    plan.map_err(|stopped| stopped.problem().clone())
}
