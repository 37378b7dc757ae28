//! What tells one conversation from another in a model request, so that resuming it can be noticed however it is done.

use http::HeaderMap;
use scabbard_monitor::{Returned, mark as hash};
use serde_json::Value;

const HEADERS: [&str; 6] =
    ["x-claude-code-session-id", "session-id", "session_id", "conversation_id", "thread-id", "x-session-affinity"];
const FIELDS: [&str; 3] = ["/prompt_cache_key", "/session_id", "/request/session_id"];
/// What the result of a tool call names the call by, in each API.
const CALL_IDS: [&str; 4] = ["/tool_use_id", "/call_id", "/tool_call_id", "/functionResponse/id"];
/// An id of this length is no other conversation's.
const UNIQUE: usize = 16;
/// The first results outlast a cut at the end of a conversation, and the last ones a summary of its start.
const RESULTS_AT_EACH_END: usize = 32;

/// Hashes of the session's id and of the results of tool calls.
pub(super) fn of(headers: &HeaderMap, body: &Value) -> Vec<String> {
    let in_headers = HEADERS.iter().filter_map(|name| headers.get(*name)?.to_str().ok());
    let in_body = FIELDS.iter().filter_map(|pointer| body.pointer(pointer)?.as_str());
    let sessions = in_headers.chain(in_body).filter(|id| id.len() >= UNIQUE).map(hash);
    let results: Vec<_> = turns(body).flat_map(blocks).filter(|block| is_result(block)).collect();
    let ends = results.iter().take(RESULTS_AT_EACH_END).chain(results.iter().rev().take(RESULTS_AT_EACH_END));
    let mark =
        |block: &&Value| id_of(block).filter(|id| id.len() >= UNIQUE).map_or_else(|| hash(&block.to_string()), hash);
    sessions.chain(ends.map(mark)).collect()
}

/// The result that the request is made for, if it is made for one. A note of the client's may follow it.
pub(super) fn latest(body: &Value) -> Option<Returned> {
    let is_call =
        |block: &Value| block.get("name").is_some() && block.get("type").is_some_and(|kind| kind != "message");
    let result = turns(body).rev().take(2).flat_map(blocks).find(|block| is_result(block) && !is_call(block))?;
    let is_its_call = |block: &&Value| {
        id_of(block).or(block.get("id").and_then(Value::as_str)) == id_of(result) && !std::ptr::eq(*block, result)
    };
    let call = result.get("functionResponse").or_else(|| turns(body).rev().flat_map(blocks).find(is_its_call))?;
    let tool = call.get("name").or(call.pointer("/function/name"))?.as_str()?;
    Some(Returned { tool: format!("{tool:.100}"), mark: hash(&format!("{} {result}", turns(body).count())) })
}

fn turns(body: &Value) -> impl DoubleEndedIterator<Item = &Value> {
    items(body, &["/messages", "/input", "/contents", "/request/contents"])
}

fn blocks(turn: &Value) -> impl Iterator<Item = &Value> {
    items(turn, &["/content", "/parts", "/tool_calls"]).chain([turn])
}

fn is_result(block: &Value) -> bool {
    id_of(block).is_some() || block.get("functionResponse").is_some()
}

fn items<'a>(value: &'a Value, lists: &'static [&str]) -> impl DoubleEndedIterator<Item = &'a Value> {
    lists.iter().filter_map(|list| value.pointer(list)?.as_array()).flatten()
}

fn id_of(block: &Value) -> Option<&str> {
    CALL_IDS.iter().find_map(|pointer| block.pointer(pointer)?.as_str())
}
