//! JSON-RPC messages. What the gateway need not understand stays the text that it was.

mod framing;
#[cfg(test)]
mod fuzz;
pub(crate) mod headers;
mod object;

use std::borrow::Cow;
use std::collections::HashSet;

use scabbard_core::json;
use serde_json::value::RawValue;
use serde_json::{Value, json};

pub(crate) use self::framing::{Events, Gathered, LARGEST, read_line};
pub(crate) use self::object::Object;

pub(crate) const PARSE_ERROR: i64 = -32700;
pub(crate) const INVALID_REQUEST: i64 = -32600;
pub(crate) const NO_SUCH_METHOD: i64 = -32601;
pub(crate) const INVALID_PARAMS: i64 = -32602;
pub(crate) const INTERNAL_ERROR: i64 = -32603;
pub(crate) const HEADER_MISMATCH: i64 = -32020;
pub(crate) const MISSING_CAPABILITY: i64 = -32021;
pub(crate) const UNSUPPORTED_VERSION: i64 = -32022;
/// Outside the range that the protocol keeps for itself.
pub(crate) const REFUSED: i64 = 403;

/// The keys that the gateway decides by. A server must not find one under another spelling.
const DECIDING: [&str; 8] = ["id", "method", "params", "result", "error", "name", "arguments", "uri"];

#[derive(Debug, Clone)]
pub(crate) enum Message {
    Request(Id, Request),
    Notification(Request),
    Response(Option<Id>, Answer),
}

/// As JSON, so that `1` and `"1"` differ.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Id(String);

#[derive(Debug, Clone)]
pub(crate) struct Request {
    pub method: String,
    pub params: Object,
}

/// A result, or an error object.
pub(crate) type Answer = Result<Object, Object>;

/// A message that cannot be used, with what could be made out of it.
#[derive(Debug)]
pub(crate) struct Malformed {
    pub id: Option<Id>,
    pub has_method: bool,
    pub code: i64,
    pub why: String,
}

impl Message {
    pub(crate) fn parse(bytes: &[u8]) -> Result<Self, Malformed> {
        let bad = |(code, why)| framing::Outline::of(bytes).malformed(code, why);
        let text = str::from_utf8(bytes).map_err(|_| bad((PARSE_ERROR, "it is not UTF-8".into())))?;
        let text = scabbard_core::text::without_bom(text);
        match Self::read(text) {
            Err(_) if let Cow::Owned(mended) = without_half_characters(text) => Self::read(&mended),
            other => other,
        }
        .map_err(bad)
    }

    /// One line, without its end.
    pub(crate) fn encode(&self) -> Vec<u8> {
        let mut text = r#"{"jsonrpc":"2.0""#.to_owned();
        match self {
            Self::Request(id, _) | Self::Response(Some(id), _) => text.extend([",\"id\":", &id.0]),
            Self::Response(None, _) => text.push_str(",\"id\":null"),
            Self::Notification(_) => {}
        }
        match self {
            Self::Request(_, request) | Self::Notification(request) => {
                text.extend([",\"method\":", &Value::from(request.method.as_str()).to_string()]);
                if !request.params.is_empty() || matches!(self, Self::Request(..)) {
                    request.params.write(",\"params\":", &mut text);
                }
            }
            Self::Response(_, Ok(result)) => result.write(",\"result\":", &mut text),
            Self::Response(_, Err(error)) => error.write(",\"error\":", &mut text),
        }
        text.push('}');
        let mut bytes = text.into_bytes();
        // JSON has these only between its values.
        bytes.iter_mut().filter(|byte| matches!(byte, b'\n' | b'\r')).for_each(|byte| *byte = b' ');
        bytes
    }

    fn read(text: &str) -> Result<Self, (i64, String)> {
        let invalid = |why: &str| (INVALID_REQUEST, why.to_owned());
        let top: Object = serde_json::from_str(text).map_err(|error| match error.is_data() {
            true => invalid("it is not one JSON object"),
            false => (PARSE_ERROR, error.to_string()),
        })?;
        top.members().try_for_each(|(_, value)| json::check(value.get())).map_err(|why| invalid(&why))?;
        check_spelling(&top).map_err(invalid)?;
        if top.read::<&str>("jsonrpc") != Some("2.0") {
            return Err(invalid("`jsonrpc` must be \"2.0\""));
        }
        let id = top.get("id").filter(|id| id.get() != "null");
        let id =
            id.map(|id| Id::parse(id.get()).ok_or_else(|| invalid("an id is a string or a number"))).transpose()?;
        let object = |key: &str| top.read::<Object>(key).ok_or_else(|| invalid(&format!("`{key}` must be an object")));
        let has = |key| top.get(key).is_some_and(|value| value.get() != "null");
        match (has("method"), has("result"), has("error")) {
            (true, false, false) => {
                let method = top.read("method").ok_or_else(|| invalid("`method` must be a string"))?;
                let request =
                    Request { method, params: if has("params") { object("params")? } else { Object::default() } };
                check_spelling(&request.params).map_err(invalid)?;
                Ok(if let Some(id) = id { Self::Request(id, request) } else { Self::Notification(request) })
            }
            (false, true, false) => Ok(Self::Response(id, Ok(object("result")?))),
            (false, false, true) => Ok(Self::Response(id, Err(object("error")?))),
            _ => Err(invalid("it must have one of `method`, `result` and `error`")),
        }
    }
}

impl Id {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        match serde_json::from_str(text).ok().filter(|_| text.len() <= 4096)? {
            text @ Value::String(_) => Some(Self(text.to_string())),
            Value::Number(_) => Some(Self(text.trim().into())),
            _ => None,
        }
    }

    /// The number that the gateway chose. Some peers give it back as a string.
    pub(crate) fn number(&self) -> Option<u64> {
        self.0.trim_matches('"').parse().ok()
    }

    pub(crate) fn raw(&self) -> Box<RawValue> {
        RawValue::from_string(self.0.clone()).unwrap_or_default()
    }
}

impl From<u64> for Id {
    fn from(number: u64) -> Self {
        Self(number.to_string())
    }
}

impl Request {
    pub(crate) fn new(method: &str, params: impl Into<Object>) -> Self {
        Self { method: method.into(), params: params.into() }
    }

    pub(crate) fn cancelling(id: &Id) -> Message {
        Message::Notification(Self::new(CANCELLED, Object::default().with("requestId", &id.raw())))
    }

    /// The request that a cancellation is about.
    pub(crate) fn cancelled(&self) -> Option<Id> {
        Id::parse(self.params.get("requestId").filter(|_| self.method == CANCELLED)?.get())
    }
}

const CANCELLED: &str = "notifications/cancelled";

impl Malformed {
    /// `whose` message it was.
    pub(crate) fn error(&self, whose: &str) -> Object {
        error(self.code, &format!("{whose} cannot be used: {}", self.why))
    }
}

pub(crate) fn error(code: i64, message: &str) -> Object {
    json!({"code": code, "message": format!("scabbard: {}", message.trim_start_matches("scabbard: "))}).into()
}

pub(crate) fn text_result(text: &str, is_error: bool) -> Object {
    json!({"content": [{"type": "text", "text": text}], "isError": is_error}).into()
}

fn check_spelling(object: &Object) -> Result<(), &'static str> {
    let mut seen = HashSet::new();
    for (key, _) in object.members() {
        let folded = json::fold(key);
        if (folded != key && DECIDING.contains(&folded.as_str())) || !seen.insert(folded) {
            return Err("a key appears twice, or in another case than the protocol's");
        }
    }
    Ok(())
}

/// JavaScript can cut a string in the middle of a character, and then writes the half that is left.
fn without_half_characters(text: &str) -> Cow<'_, str> {
    let unit = |at: usize| u16::from_str_radix(text.get(at..at + 6)?.strip_prefix("\\u")?, 16).ok();
    let (mut mended, mut at) = (Cow::Borrowed(text), 0);
    while let Some(start) = text.get(at..).and_then(|rest| rest.find('\\')).map(|offset| at + offset) {
        at = match (unit(start), unit(start + 6)) {
            (Some(0xd800..=0xdbff), Some(0xdc00..=0xdfff)) => start + 12,
            (Some(0xd800..=0xdfff), _) => {
                mended.to_mut().replace_range(start..start + 6, "\\ufffd");
                start + 6
            }
            _ => start + 2,
        };
    }
    mended
}

#[cfg(test)]
mod tests;
