//! Reads the fields of a result that is JSON or YAML.

use saphyr_parser::{Event, Parser};
use serde_json::{Map, Value};

use crate::json;

/// The structure of `text`. There is none if free text within it could have forged a field.
pub(super) fn structure(text: &str) -> Option<Value> {
    if serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok() {
        return json::parse(text);
    }
    // Python's literals read as YAML, but for this escape, which would end the string there.
    if text.trim_start().starts_with(['{', '[']) && text.contains("\\'") {
        return None;
    }
    let mut events = Parser::new_from_str(text).map(|event| event.ok().map(|(event, _)| event));
    let first = events.nth(2)??;
    let value = yaml(first, &mut events, 0)?;
    matches!((events.next()??, events.next()??), (Event::DocumentEnd, Event::StreamEnd)).then_some(value)
}

/// Calls `visit` with the path and the text of each plain value.
pub(super) fn leaves(value: &Value, path: &mut Vec<String>, visit: &mut impl FnMut(&[String], &str)) {
    let mut enter = |key: String, inner| {
        path.push(key);
        leaves(inner, path, visit);
        path.pop();
    };
    match value {
        Value::Object(members) => members.iter().for_each(|(key, inner)| enter(key.clone(), inner)),
        Value::Array(items) => items.iter().enumerate().for_each(|(place, inner)| enter(place.to_string(), inner)),
        Value::String(text) => visit(path, text),
        Value::Number(number) => visit(path, &number.to_string()),
        Value::Null | Value::Bool(_) => {}
    }
}

/// An alias is never expanded, so that a small text stays small.
fn yaml<'a>(event: Event<'a>, rest: &mut impl Iterator<Item = Option<Event<'a>>>, depth: usize) -> Option<Value> {
    match event {
        _ if depth >= json::DEEPEST => None,
        Event::Scalar(text, ..) => Some(text.into_owned().into()),
        Event::Alias(_) => Some(Value::Null),
        Event::SequenceStart(..) => {
            let mut items = Vec::new();
            loop {
                match rest.next()?? {
                    Event::SequenceEnd => return Some(items.into()),
                    item => items.push(yaml(item, rest, depth + 1)?),
                }
            }
        }
        Event::MappingStart(..) => {
            let mut members = Map::new();
            loop {
                let key = match rest.next()?? {
                    Event::MappingEnd => return Some(members.into()),
                    Event::Scalar(key, ..) => key.into_owned(),
                    _ => return None,
                };
                if members.insert(key, yaml(rest.next()??, rest, depth + 1)?).is_some() {
                    return None;
                }
            }
        }
        _ => None,
    }
}
