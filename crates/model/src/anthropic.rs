//! Anthropic's messages.

use serde_json::{Map, Value, json};

use crate::reply::{CUT_SHORT, MALFORMED, REFUSED, UNFINISHED, Usage, count};
use crate::{Message, Question, Schema};

pub(crate) const VERSION: &str = "2023-06-01";

pub(crate) fn body(model: &str, question: &Question, schema: Option<&Schema>) -> Value {
    let (mut system, mut turns) = (Vec::new(), Vec::new());
    for message in question.messages {
        match message {
            Message::System(text) => system.push(text.as_str()),
            Message::User(text) => turns.push(json!({"role": "user", "content": text})),
            Message::Assistant(text) => turns.push(json!({"role": "assistant", "content": text})),
        }
    }
    let mut members: Vec<(_, Value)> =
        vec![("model", model.into()), ("max_tokens", question.most_tokens.into()), ("messages", turns.into())];
    members.extend((!system.is_empty()).then(|| ("system", system.join("\n\n").into())));
    members.extend(schema.map(|it| ("output_config", json!({"format": {"type": "json_schema", "schema": it.json}}))));
    Map::from_iter(members.into_iter().map(|(name, value)| (name.into(), value))).into()
}

pub(crate) fn text(body: &Value) -> Result<String, &'static str> {
    let blocks = body.get("content").and_then(Value::as_array).ok_or(MALFORMED)?;
    let texts = blocks.iter().filter(|block| block.get("type").is_some_and(|kind| kind == "text"));
    match body.get("stop_reason").and_then(Value::as_str) {
        Some("end_turn") => texts.map(|block| block.get("text")?.as_str()).collect::<Option<_>>().ok_or(MALFORMED),
        Some("max_tokens" | "model_context_window_exceeded") => Err(CUT_SHORT),
        Some("refusal") => Err(REFUSED),
        _ => Err(UNFINISHED),
    }
}

/// What the cache held is counted apart from the rest of the input.
pub(crate) fn usage(body: &Value) -> Usage {
    let cached = ["cache_creation_input_tokens", "cache_read_input_tokens"].map(|name| count(body, name));
    let input = count(body, "input_tokens").map(|fresh| fresh + cached.into_iter().flatten().sum::<u64>());
    Usage { input, output: count(body, "output_tokens") }
}
