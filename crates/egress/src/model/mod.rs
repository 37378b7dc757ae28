//! A request to the agent's model. It is read whole before it leaves, for what it has the provider do and for which
//! conversation it carries on.

mod hosted;
mod marks;

use bytes::Bytes;
use http::HeaderMap;
use http::request::Parts;
use http_body_util::{BodyExt, Limited};
use scabbard_monitor::Returned;
use serde_json::Value;

pub(crate) use self::hosted::Hosted;
use crate::body;
use crate::content::json::{self, Keys};
use crate::content::media_type;

pub(crate) const LARGEST: usize = 64 << 20;
/// A larger body would hold up the other connections while it is parsed.
const PARSED_AT_ONCE: usize = 128 << 10;
const LONGEST_NAME: usize = 128;

#[derive(Default)]
pub(crate) struct Prompt {
    /// What the provider would fetch.
    pub hosted: Hosted,
    /// Those of the conversation.
    pub marks: Vec<String>,
    /// Its latest tool result.
    pub returned: Option<Returned>,
    pub model: Option<String>,
}

pub(crate) async fn read(head: &Parts, body: &Bytes) -> Prompt {
    let unreadable = || Prompt { hosted: Hosted::anything(), ..Prompt::default() };
    // Gemini's API has it in the path.
    let in_path = head.uri.path().split_once("/models/").and_then(|(_, rest)| name(rest.split(':').next()?));
    let (mut headers, is_binary) = (head.headers.clone(), media_type(head).contains("proto"));
    let Some(text) = decoded(body, &mut headers, LARGEST).await.filter(|_| !is_binary) else {
        return unreadable();
    };
    let is_small = text.len() <= PARSED_AT_ONCE;
    let look = move || match json::parse(&text, Keys::Exact) {
        Some(tree) => Prompt {
            hosted: Hosted::of(&tree),
            marks: marks::of(&headers, &tree),
            returned: marks::latest(&tree),
            model: tree.get("model").and_then(Value::as_str).and_then(name).or(in_path),
        },
        // A lenient parser may find an object where this one does not.
        None if text.contains(&b'{') => Prompt { marks: marks::of(&headers, &Value::Null), ..unreadable() },
        None => Prompt { marks: marks::of(&headers, &Value::Null), ..Prompt::default() },
    };
    if is_small { look() } else { tokio::task::spawn_blocking(look).await.unwrap_or_else(|_| unreadable()) }
}

/// The first product of `User-Agent`, such as `claude-cli/2.1.0`.
pub(crate) fn client(head: &Parts) -> Option<String> {
    name(head.headers.get(http::header::USER_AGENT)?.to_str().ok()?.split(' ').next()?)
}

fn name(text: &str) -> Option<String> {
    (1..=LONGEST_NAME).contains(&text.len()).then(|| text.into())
}

/// The body without its content coding, if that is at most `most` bytes.
pub(crate) async fn decoded(body: &Bytes, headers: &mut HeaderMap, most: usize) -> Option<Bytes> {
    let plain = body::decoded(body::full(body.clone()), headers).ok()?;
    Some(Limited::new(plain, most).collect().await.ok()?.to_bytes())
}
