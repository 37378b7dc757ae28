//! Plan, then execute. The model that executes sees the results, and can change only the content of the calls.

use scabbard_core::json::text_of;
use scabbard_core::tool::{Ground, Marks};
use scabbard_interpreter::Returned;
use serde::de::IgnoredAny;
use serde_json::json;

use super::{MOST_CALLS, preview};
use crate::Stopped;
use crate::dialogue::{Call, Dialogue, MOST_MOVES, Move, out_of_moves};
use crate::session::Session;

pub(super) async fn run(session: &Session<'_>, task: &str) -> Result<String, Stopped> {
    let (mut said, mut planner) =
        (task.to_owned(), Dialogue::new(session, "plan", include_str!("../../data/plan.txt"), task));
    let mut steps = planner.calls((MOST_CALLS, Vec::new()), &mut said, |calls, _: IgnoredAny| Ok(calls)).await?;
    let mut shown = preview(session, &steps)?;
    let lines = shown.effects.iter().map(|effect| format!("{} {}", effect.tool, json!(effect.fixed)));
    let instructions = include_str!("../../data/execute.txt").replace("{plan}", &Vec::from_iter(lines).join("\n"));
    shown.effects.iter_mut().for_each(|effect| effect.open.push("*".into()));
    session.review(&shown).await?;

    let (mut executor, mut is_exposed) = (Dialogue::new(session, "execute the plan", &instructions, &said), false);
    for _ in 0..MOST_MOVES {
        let told = match executor.next_move(false).await? {
            Move::Answer(text) | Move::Read(text, _) => return Ok(text),
            Move::Ask(question) => session.ask(&question, is_exposed).await?,
            Move::Call(call) => match call.fit(session) {
                Err(why) => format!("The call was not made: {why}"),
                Ok(call) => {
                    let step = Ground::Plan(take_step(&mut steps, &call).map(|step| step.arguments));
                    let Returned { value, marked, is_error } =
                        session.call(call.tool, call.arguments, Some(step), &Marks::default()).await?;
                    is_exposed |= marked.marks.is_untrusted();
                    format!("{}: {}", if is_error { "The tool failed" } else { "The result" }, text_of(&value))
                }
            },
        };
        executor.tell(told);
    }
    Err(out_of_moves())
}

/// The step that `call` is most like. The monitor says whether it is like enough.
fn take_step(steps: &mut Vec<Call>, call: &Call) -> Option<Call> {
    let likeness =
        |step: &Call| step.arguments.iter().filter(|(name, value)| call.arguments.get(*name) == Some(value)).count();
    let own = steps.iter().enumerate().rev().filter(|(_, step)| step.tool == call.tool);
    let (place, _) = own.max_by_key(|(_, step)| likeness(step))?;
    Some(steps.remove(place))
}
