//! The action selector and context minimisation. In both, the model that chooses the calls never sees a result.

use scabbard_core::Problem;
use scabbard_core::json::text_of;
use scabbard_core::tool::{Ground, Lineage, Marks};
use scabbard_interpreter::Returned;
use scabbard_model::{Message, Question};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::{MOST_CALLS, preview};
use crate::Stopped;
use crate::dialogue::{Call, Dialogue};
use crate::session::{MOST_TOKENS, Session};

/// The result is the answer.
pub(super) async fn select(session: &Session<'_>, task: &str) -> Result<String, Stopped> {
    Ok(choose(session, task, 1).await?.iter().map(|(_, result)| text_of(result)).collect())
}

pub(super) async fn minimise(session: &Session<'_>, task: &str) -> Result<String, Stopped> {
    // The arguments are left out too, for the prompt may have put anything in them.
    let results = choose(session, task, MOST_CALLS).await?.into_iter();
    let results = Value::from_iter(results.map(|(tool, result)| json!({"tool": tool, "result": result})));
    let messages = [Message::System(include_str!("../../data/results.txt").into()), Message::User(results.to_string())];
    let question = Question { purpose: "answer from the results", messages: &messages, most_tokens: MOST_TOKENS };
    session.model()?.text(&question, &|event| session.record(event)).await.map_err(Stopped::Model)
}

/// Makes a call that was chosen before anything was read. It has no second try.
pub(super) async fn perform(session: &Session<'_>, Call { tool, arguments }: Call) -> Result<Returned, Stopped> {
    let returned = session.call(tool, arguments, Some(Ground::Values(Lineage::default())), &Marks::default()).await?;
    let failed = |name| Problem::new(format!("{name} failed: {:.500}", text_of(&returned.value)));
    if returned.is_error { Err(Stopped::Failed(failed(session.tool(tool)?.name()))) } else { Ok(returned) }
}

async fn choose<'a>(session: &'a Session<'_>, task: &str, most: usize) -> Result<Vec<(&'a str, Value)>, Stopped> {
    let instructions = include_str!("../../data/choose.txt").replace("{most}", &most.to_string());
    let fit = |calls: Vec<Call>, _: IgnoredAny| calls.into_iter().map(|call| call.fit(session)).collect();
    let mut dialogue = Dialogue::new(session, "choose calls", &instructions, task);
    let calls: Vec<_> = dialogue.calls((most, Vec::new()), &mut String::new(), fit).await?;
    session.review(&preview(session, &calls)?).await?;
    let mut results = Vec::new();
    for call in calls {
        results.push((session.tool(call.tool)?.name(), perform(session, call).await?.value));
    }
    Ok(results)
}
