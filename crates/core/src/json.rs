//! JSON that every reader takes the same way: no key twice, and no deeper or denser than the limits.

use std::borrow::Cow;
use std::collections::HashSet;
use std::fmt;

use serde::de::{Deserialize, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

pub const DEEPEST: usize = 128;
/// A parsed value takes some hundred bytes, however short its text, so a limit on bytes alone does not bound memory.
pub const MOST_VALUES: usize = 2_000_000;

/// Checks one value of a document, so it may itself nest one level less than [`DEEPEST`].
pub fn check(text: &str) -> Result<(), String> {
    check_count(text.as_bytes())?;
    serde_json::from_str::<Checked>(text).map(drop).map_err(|error| explain(&error))
}

/// Refuses more than [`MOST_VALUES`], without parsing. An empty list or object counts twice.
pub fn check_count(text: &[u8]) -> Result<(), String> {
    if text.len() < MOST_VALUES {
        return Ok(());
    }
    let (mut count, mut is_quoted, mut is_escaped) = (1, false, false);
    for byte in text {
        match byte {
            _ if is_escaped => is_escaped = false,
            b'\\' => is_escaped = true,
            b'"' => is_quoted = !is_quoted,
            b',' | b'[' | b'{' if !is_quoted => count += 1,
            _ => {}
        }
    }
    if count > MOST_VALUES { Err(format!("it has more than the limit of {MOST_VALUES} values")) } else { Ok(()) }
}

/// A parser's error, in words that name the limit if it met one.
pub fn explain(error: &serde_json::Error) -> String {
    match error.to_string() {
        deep if deep.starts_with("recursion limit") => format!("it nests deeper than the limit of {DEEPEST}"),
        other => other,
    }
}

pub fn parse(text: &str) -> Option<Value> {
    check(text).ok().and_then(|()| serde_json::from_str(text).ok())
}

/// A value as a model or a person reads it.
pub fn text_of(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), Into::into)
}

/// Some parsers, such as Go's, take keys that differ only in case for one.
pub fn fold(key: &str) -> String {
    key.to_uppercase().to_lowercase()
}

struct Checked;

#[derive(serde::Deserialize)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'de> Deserialize<'de> for Checked {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(Self)
    }
}

macro_rules! accept {
    ($($visit:ident($($kind:ty)?)),*) => {$(
        fn $visit<E>(self, $(_: $kind)?) -> Result<Self, E> { Ok(self) }
    )*};
}

impl<'de> Visitor<'de> for Checked {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("JSON")
    }

    accept!(visit_unit(), visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64), visit_str(&str));

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self, A::Error> {
        while items.next_element::<Self>()?.is_some() {}
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Self, A::Error> {
        let mut seen = HashSet::new();
        while let Some((Key(key), Self)) = members.next_entry()? {
            if !seen.insert(key) {
                return Err(A::Error::custom("a key appears twice"));
            }
        }
        Ok(self)
    }
}
