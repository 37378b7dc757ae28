//! Reads YAML of bounded size. Scalars stay text, so that version `1.10` is not `1.1`.

use std::collections::HashMap;

use saphyr_parser::{Event, Parser, ScalarStyle, StrInput};
use serde_json::{Map, Value};

const DEEPEST: usize = 32;
/// How much anchors, aliases and keys that are not text may copy, in bytes.
const MOST_COPIED: usize = 1 << 20;

/// The first document of `text`.
pub(super) fn parse(text: &str) -> Result<Value, String> {
    let mut reader = Reader { events: Parser::new_from_str(text), anchors: HashMap::new(), room: MOST_COPIED };
    let value = reader.value(0)?;
    match reader.value(0)? {
        None => Ok(value.unwrap_or_default()),
        Some(_) => Err("it holds more than one document".into()),
    }
}

struct Reader<'a> {
    events: Parser<'a, StrInput<'a>>,
    anchors: HashMap<usize, Value>,
    room: usize,
}

impl Reader<'_> {
    /// The next value, or none at the end of a list, a map or the text.
    fn value(&mut self, depth: usize) -> Result<Option<Value>, String> {
        if depth > DEEPEST {
            return Err(too_deep());
        }
        let (value, anchor) = loop {
            let Some(next) = self.events.next() else { return Ok(None) };
            match next.map_err(|error| format!("{} in line {}", error.info(), error.marker().line()))?.0 {
                Event::Scalar(text, ScalarStyle::Plain, anchor, _) if matches!(&*text, "" | "~" | "null") => {
                    break (Value::Null, anchor);
                }
                Event::Scalar(text, _, anchor, _) => break (text.into(), anchor),
                Event::SequenceStart(anchor, _) => {
                    let items = std::iter::from_fn(|| self.value(depth + 1).transpose());
                    break (Value::Array(items.collect::<Result<_, _>>()?), anchor);
                }
                Event::MappingStart(anchor, _) => break (self.map(depth + 1)?.into(), anchor),
                Event::Alias(anchor) => {
                    let value = self.anchors.get(&anchor).ok_or("an alias lies inside its own anchor")?;
                    charge(value, depth, &mut self.room)?;
                    return Ok(Some(value.clone()));
                }
                Event::SequenceEnd | Event::MappingEnd | Event::StreamEnd => return Ok(None),
                _ => {}
            }
        };
        if anchor != 0 {
            charge(&value, depth, &mut self.room)?;
            self.anchors.insert(anchor, value.clone());
        }
        Ok(Some(value))
    }

    fn map(&mut self, depth: usize) -> Result<Map<String, Value>, String> {
        let mut map = Map::new();
        while let Some(key) = self.value(depth)? {
            let key = key.as_str().map_or_else(|| self.spelt_out(&key), |text| Ok(text.into()))?;
            // Clients disagree on which of the two counts.
            if map.insert(key.clone(), self.value(depth)?.unwrap_or_default()).is_some() {
                return Err(format!("the key `{key:.80}` appears twice"));
            }
        }
        let merged = map.remove("<<");
        for (key, value) in super::members(merged.as_ref()).iter().filter_map(Value::as_object).flatten() {
            map.entry(key).or_insert_with(|| value.clone());
        }
        Ok(map)
    }

    /// A key that is not text. Its escapes double with each such key around it.
    fn spelt_out(&mut self, key: &Value) -> Result<String, String> {
        let text = key.to_string();
        self.room = self.room.checked_sub(text.len()).ok_or("its keys expand past the limit of 1 MiB")?;
        Ok(text)
    }
}

/// Takes the size of a copy of `value` from `room`.
fn charge(value: &Value, depth: usize, room: &mut usize) -> Result<(), String> {
    let own = match value {
        _ if depth > DEEPEST => return Err(too_deep()),
        Value::String(text) => text.len(),
        Value::Object(map) => map.keys().map(String::len).sum(),
        _ => 0,
    };
    *room = room.checked_sub(own + size_of::<Value>()).ok_or("its aliases expand past the limit of 1 MiB")?;
    match value {
        Value::Array(items) => items.iter().try_for_each(|item| charge(item, depth + 1, room)),
        Value::Object(map) => map.values().try_for_each(|item| charge(item, depth + 1, room)),
        _ => Ok(()),
    }
}

fn too_deep() -> String {
    format!("it nests deeper than the limit of {DEEPEST}")
}
