//! The patterns.

mod blind;
mod code;
mod dual;
mod map_reduce;
mod plan;

pub(crate) use self::code::run_written;
use crate::dialogue::Call;
use crate::session::Session;
use crate::{Effect, Pattern, Preview, Stopped};

/// Of the calls that a model chooses at once.
const MOST_CALLS: usize = 30;

pub(crate) async fn run(session: &Session<'_>, pattern: Pattern, task: &str) -> Result<String, Stopped> {
    match pattern {
        Pattern::ActionSelector => blind::select(session, task).await,
        Pattern::ContextMinimisation => blind::minimise(session, task).await,
        Pattern::PlanThenExecute => plan::run(session, task).await,
        Pattern::MapReduce => map_reduce::run(session, task).await,
        Pattern::DualLlm => dual::run(session, task).await,
        Pattern::CodeThenExecute => code::run(session, task, false).await,
        Pattern::Camel => code::run(session, task, true).await,
    }
}

fn preview(session: &Session, calls: &[Call]) -> Result<Preview, Stopped> {
    let effects = calls.iter().map(|call| Ok(Effect::of(session.tool(call.tool)?, call.arguments.clone(), Vec::new())));
    Ok(Preview { program: None, effects: effects.collect::<Result<_, Stopped>>()? })
}
