//! JSON, read only where every server would read the same.

use std::collections::HashSet;
use std::fmt;

use scabbard_core::action::Arguments;
use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

const MOST_FIELDS: usize = 2000;
const LONGEST_POINTER: usize = 1024;

/// Which keys of an object count as one. Servers differ on whether the first or the last of them wins.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Keys {
    Exact,
    /// As Go's decoder matches them.
    AnyCase,
}

/// `None` unless `text` is JSON in which no object has a key twice, and which has not too many values.
pub(crate) fn parse(text: &[u8], keys: Keys) -> Option<Value> {
    scabbard_core::json::check_count(text).ok()?;
    let mut reader = serde_json::Deserializer::from_slice(text);
    let value = keys.deserialize(&mut reader).ok()?;
    reader.end().ok().map(|()| value)
}

/// Every plain value in `tree`, by its JSON Pointer. `None` if there are too many.
pub(crate) fn fields(tree: &Value) -> Option<Arguments> {
    let (mut fields, mut waiting) = (Arguments::new(), vec![(String::new(), tree)]);
    while let Some((pointer, value)) = waiting.pop() {
        let size = value.as_array().map(Vec::len).or(value.as_object().map(Map::len)).unwrap_or(0);
        if fields.len() + waiting.len() + size > MOST_FIELDS || pointer.len() > LONGEST_POINTER {
            return None;
        }
        let below = |key: &str| format!("{pointer}/{}", key.replace('~', "~0").replace('/', "~1"));
        match value {
            Value::Object(members) if size > 0 => waiting.extend(members.iter().map(|(key, v)| (below(key), v))),
            Value::Array(items) if size > 0 => {
                waiting.extend(items.iter().enumerate().map(|(place, item)| (below(&place.to_string()), item)));
            }
            _ if pointer.is_empty() => {}
            Value::String(text) => drop(fields.insert(pointer, text.clone())),
            other => drop(fields.insert(pointer, other.to_string())),
        }
    }
    Some(fields)
}

/// `key` with case left aside. The long s and the Kelvin sign fold to ASCII letters.
pub(crate) fn folded(key: &str) -> String {
    if key.is_ascii() { key.to_ascii_lowercase() } else { key.to_uppercase().to_lowercase() }
}

impl<'de> DeserializeSeed<'de> for Keys {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, reader: D) -> Result<Value, D::Error> {
        reader.deserialize_any(self)
    }
}

macro_rules! plain_values {
    ($($visit:ident: $kind:ty),*) => {
        $(fn $visit<E>(self, value: $kind) -> Result<Value, E> {
            Ok(value.into())
        })*
    };
}

impl<'de> Visitor<'de> for Keys {
    type Value = Value;

    plain_values!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| items.next_element_seed(self).transpose()).collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let (mut members, mut seen) = (Map::new(), HashSet::new());
        while let Some(key) = entries.next_key::<String>()? {
            let is_new = self == Self::Exact || seen.insert(folded(&key));
            if !is_new || members.insert(key, entries.next_value_seed(self)?).is_some() {
                return Err(Error::custom("a key is given twice"));
            }
        }
        Ok(members.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_that_is_given_twice_makes_the_text_unreadable() {
        for text in [r#"{"a":{"b":1,"\u0062":2}}"#, r#"{"base":1,"BASE":2}"#, r#"{"base":1,"baſe":2}"#, "{} {}"] {
            assert_eq!(parse(text.as_bytes(), Keys::AnyCase), None, "{text}");
        }
        assert!(parse(br#"{"a":1,"A":2}"#, Keys::Exact).is_some());
    }

    #[test]
    fn fields_go_by_their_pointers() {
        let tree = parse(br#"{"a/b":{"c":[true,"x"]},"d":[],"e":null}"#, Keys::AnyCase).unwrap();
        let found: Vec<_> = fields(&tree).unwrap().into_iter().map(|(name, value)| format!("{name}={value}")).collect();
        assert_eq!(found, ["/a~1b/c/0=true", "/a~1b/c/1=x", "/d=[]", "/e=null"]);
        assert_eq!(fields(&vec![0; MOST_FIELDS + 1].into()), None);
    }
}
