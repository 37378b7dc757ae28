//! The shape that a structured reply must have. Servers may ignore it, so it is checked here too.

use scabbard_core::schema::Validator;
use scabbard_core::{Problem, json};
use serde::de::DeserializeOwned;
use serde_json::Value;

pub struct Schema {
    pub(crate) name: &'static str,
    pub(crate) json: Value,
    validator: Validator,
}

impl Schema {
    pub fn new(name: &'static str, json: Value) -> Result<Self, Problem> {
        let invalid = |error| Problem::new(format!("the schema {name} is not valid: {error}")).hint("use JSON Schema");
        Ok(Self { name, validator: Validator::new(&json).map_err(invalid)?, json })
    }

    /// An object with just these members, which is the only kind that both APIs enforce.
    pub fn object<K: Into<String>>(members: impl IntoIterator<Item = (K, Value)>) -> Value {
        let members = serde_json::Map::from_iter(members.into_iter().map(|(name, shape)| (name.into(), shape)));
        let names = Vec::from_iter(members.keys());
        serde_json::json!({"type": "object", "properties": members, "required": names, "additionalProperties": false})
    }

    /// The part of the schema that `value` breaks, if any. It quotes nothing of the value.
    pub fn fault(&self, value: &Value) -> Option<String> {
        self.validator.fault(value).map(|fault| fault.place)
    }

    pub(crate) fn read<T: DeserializeOwned>(&self, text: &str) -> Result<T, &'static str> {
        // A server that ignores the schema leaves the model to its habits.
        let fenced = text.trim().strip_prefix("```").and_then(|rest| rest.strip_suffix("```"));
        let value = json::parse(fenced.map_or(text, |inner| inner.trim_start_matches("json")));
        let value = Some(value.ok_or("answered with something other than JSON")?);
        let fitting = value.filter(|value| self.fault(value).is_none());
        fitting.and_then(|value| serde_json::from_value(value).ok()).ok_or("answered with JSON of the wrong shape")
    }
}
