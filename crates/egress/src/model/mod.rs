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
/// What a reply holds once the model has searched the provider's copy of the web. In text its quotes are escaped.
pub(crate) const SEARCHED: &[u8] = b"\"web_search_call\"";
/// A larger body would hold up the other connections while it is parsed.
const PARSED_AT_ONCE: usize = 128 << 10;

/// What the provider would fetch, the marks of the conversation, and its latest tool result.
pub(crate) async fn read(head: &Parts, body: &Bytes) -> (Hosted, Vec<String>, Option<Returned>) {
    let (mut headers, is_binary) = (head.headers.clone(), media_type(head).contains("proto"));
    let Some(text) = decoded(body, &mut headers, LARGEST).await.filter(|_| !is_binary) else {
        return (Hosted::anything(), Vec::new(), None);
    };
    let is_small = text.len() <= PARSED_AT_ONCE;
    let look = move || match json::parse(&text, Keys::Exact) {
        Some(tree) => (Hosted::of(&tree), marks::of(&headers, &tree), marks::latest(&tree)),
        // A lenient parser may find an object where this one does not.
        None if text.contains(&b'{') => (Hosted::anything(), marks::of(&headers, &Value::Null), None),
        None => (Hosted::default(), marks::of(&headers, &Value::Null), None),
    };
    if is_small {
        look()
    } else {
        tokio::task::spawn_blocking(look).await.unwrap_or_else(|_| (Hosted::anything(), Vec::new(), None))
    }
}

/// The body without its content coding, if that is at most `most` bytes.
pub(crate) async fn decoded(body: &Bytes, headers: &mut HeaderMap, most: usize) -> Option<Bytes> {
    let plain = body::decoded(body::full(body.clone()), headers).ok()?;
    Some(Limited::new(plain, most).collect().await.ok()?.to_bytes())
}
