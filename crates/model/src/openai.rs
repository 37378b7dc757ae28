//! OpenAI's chat completions.

use bytes::Bytes;
use http::{Response, StatusCode};
use serde_json::{Map, Value, json};

use crate::reply::{CUT_SHORT, MALFORMED, REFUSED, UNFINISHED, Usage, count};
use crate::{Message, Question, Schema};

/// Reasoning counts towards the limit on a reply.
const TOKENS_TO_REASON: usize = 4096;

pub(crate) fn body(model: &str, question: &Question, schema: Option<&Schema>, is_particular: bool) -> Value {
    let message = |message: &Message| match message {
        Message::System(text) => json!({"role": "system", "content": text}),
        Message::User(text) => json!({"role": "user", "content": text}),
        Message::Assistant(text) => json!({"role": "assistant", "content": text}),
    };
    let mut members = vec![("model", model.into()), ("messages", question.messages.iter().map(message).collect())];
    match is_particular {
        true => members.push(("max_completion_tokens", question.most_tokens.saturating_add(TOKENS_TO_REASON).into())),
        false => members.extend([("max_tokens", question.most_tokens.into()), ("temperature", Value::from(0))]),
    }
    members.extend(schema.map(|schema| {
        let format = json!({"name": schema.name, "strict": true, "schema": schema.json});
        ("response_format", json!({"type": "json_schema", "json_schema": format}))
    }));
    Map::from_iter(members.into_iter().map(|(name, value)| (name.into(), value))).into()
}

/// Whether the server turned down a parameter that other servers need.
pub(crate) fn is_particular(response: &Response<Bytes>) -> bool {
    let said = String::from_utf8_lossy(response.body());
    response.status() == StatusCode::BAD_REQUEST
        && (said.contains("max_completion_tokens") || said.contains("temperature"))
}

pub(crate) fn text(body: &Value) -> Result<String, &'static str> {
    let choice = body.pointer("/choices/0").ok_or(MALFORMED)?;
    let said = |pointer| choice.pointer(pointer).and_then(Value::as_str);
    match said("/finish_reason") {
        _ if said("/message/refusal").is_some_and(|refusal| !refusal.is_empty()) => Err(REFUSED),
        Some("stop") => said("/message/content").map(Into::into).ok_or(MALFORMED),
        Some("length") => Err(CUT_SHORT),
        Some("content_filter") => Err(REFUSED),
        _ => Err(UNFINISHED),
    }
}

pub(crate) fn usage(body: &Value) -> Usage {
    Usage { input: count(body, "prompt_tokens"), output: count(body, "completion_tokens") }
}
