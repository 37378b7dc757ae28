//! The headers in which the new era mirrors a request's body.

use std::collections::HashSet;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::{HeaderMap, HeaderName, HeaderValue};
use serde_json::Value;

use super::Request;

pub(crate) const VERSION: &str = "mcp-protocol-version";
pub(crate) const SESSION: &str = "mcp-session-id";
pub(crate) const EVENT_STREAM: &str = "text/event-stream";

/// A header's name, and the text that it stands for.
pub(crate) type Mirrored = Vec<(HeaderName, String)>;

/// The method, and the name or URI.
pub(crate) fn standard(request: &Request) -> Mirrored {
    let name = match request.method.as_str() {
        "tools/call" | "prompts/get" => request.params.read("name"),
        "resources/read" => request.params.read("uri"),
        _ => None,
    };
    let all = [("mcp-method", Some(request.method.clone())), ("mcp-name", name)];
    all.into_iter().filter_map(|(name, text)| Some((HeaderName::from_static(name), text?))).collect()
}

/// The arguments that a tool's schema marks with `x-mcp-header`.
pub(crate) fn custom(schema: &Value, arguments: &serde_json::Map<String, Value>) -> Mirrored {
    let properties = schema.get("properties").and_then(Value::as_object).into_iter().flatten();
    let each = properties.filter_map(|(key, schema)| {
        let name = || format!("mcp-param-{}", schema.get("x-mcp-header")?.as_str()?).parse().ok();
        Some(match arguments.get(key)? {
            Value::Object(inner) => custom(schema, inner),
            Value::String(text) => vec![(name()?, text.clone())],
            plain @ (Value::Number(_) | Value::Bool(_)) => vec![(name()?, plain.to_string())],
            Value::Null | Value::Array(_) => return None,
        })
    });
    each.flatten().collect()
}

/// Whether each `x-mcp-header` of a schema names a header of its own, and marks a plain value that is reached by
/// `properties` alone.
pub(crate) fn are_well_marked(schema: &Value) -> bool {
    let (mut names, mut waiting) = (HashSet::new(), vec![(schema, true)]);
    while let Some((place, is_reached)) = waiting.pop() {
        waiting.extend(place.as_array().into_iter().flatten().map(|item| (item, false)));
        for (key, value) in place.as_object().into_iter().flatten() {
            match (key.as_str(), value) {
                ("properties", Value::Object(all)) => waiting.extend(all.values().map(|inner| (inner, is_reached))),
                ("x-mcp-header", _) => {
                    let kind = place.get("type").and_then(Value::as_str);
                    let is_plain = kind.is_none_or(|kind| ["string", "integer", "boolean"].contains(&kind));
                    let name = value.as_str().and_then(|name| name.parse::<HeaderName>().ok());
                    if !(is_reached && is_plain && name.is_some_and(|name| names.insert(name))) {
                        return false;
                    }
                }
                ("default" | "const" | "enum" | "examples", _) => {}
                _ => waiting.push((value, false)),
            }
        }
    }
    true
}

pub(crate) fn encode(text: &str) -> HeaderValue {
    let is_plain =
        text.bytes().all(|byte| (b' '..=b'~').contains(&byte)) && text.trim() == text && !text.starts_with("=?base64?");
    let spelt = if is_plain { text.into() } else { format!("=?base64?{}?=", BASE64_STANDARD.encode(text)) };
    HeaderValue::from_str(&spelt).unwrap_or(HeaderValue::from_static(""))
}

/// The first of `wanted` that `given` lacks, or has with another value.
pub(crate) fn mismatch<'a>(wanted: &'a Mirrored, given: &HeaderMap) -> Option<&'a HeaderName> {
    let decode = |value: &HeaderValue| match value.to_str().ok()?.trim() {
        spelt if let Some(inner) = spelt.strip_prefix("=?base64?").and_then(|rest| rest.strip_suffix("?=")) => {
            String::from_utf8(BASE64_STANDARD.decode(inner).ok()?).ok()
        }
        plain => Some(plain.to_owned()),
    };
    let agrees = |name: &HeaderName, text: &str| {
        given.contains_key(name) && given.get_all(name).iter().all(|value| decode(value).as_deref() == Some(text))
    };
    wanted.iter().find(|(name, text)| !agrees(name, text)).map(|(name, _)| name)
}
