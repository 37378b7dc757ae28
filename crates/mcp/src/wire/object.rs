//! A JSON object whose values are kept as they were written, so that no number is rounded on its way through.

use std::fmt;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

const META: &str = "_meta";

#[derive(Debug, Clone, Default)]
pub(crate) struct Object(Vec<(String, Box<RawValue>)>);

impl Object {
    pub(crate) fn members(&self) -> impl Iterator<Item = (&str, &RawValue)> {
        self.0.iter().map(|(key, value)| (key.as_str(), &**value))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn get(&self, key: &str) -> Option<&RawValue> {
        self.members().find(|(own, _)| *own == key).map(|(_, value)| value)
    }

    /// The value of `key`, if it is there and is a `T`.
    pub(crate) fn read<'a, T: Deserialize<'a>>(&'a self, key: &str) -> Option<T> {
        serde_json::from_str(self.get(key)?.get()).ok()
    }

    pub(crate) fn set(&mut self, key: &str, value: &(impl Serialize + ?Sized)) {
        let value = to_raw_value(value).unwrap_or_default();
        match self.0.iter_mut().find(|(own, _)| own == key) {
            Some((_, old)) => *old = value,
            None => self.0.push((key.into(), value)),
        }
    }

    #[must_use]
    pub(crate) fn with(mut self, key: &str, value: &(impl Serialize + ?Sized)) -> Self {
        self.set(key, value);
        self
    }

    pub(crate) fn set_if_missing(&mut self, key: &str, value: &(impl Serialize + ?Sized)) {
        if self.get(key).is_none() {
            self.set(key, value);
        }
    }

    pub(crate) fn remove(&mut self, keys: &[&str]) {
        self.0.retain(|(own, _)| !keys.contains(&own.as_str()));
    }

    pub(crate) fn meta(&self) -> Self {
        self.read(META).unwrap_or_default()
    }

    pub(crate) fn edit_meta(&mut self, edit: impl FnOnce(&mut Self)) {
        let mut meta = self.meta();
        edit(&mut meta);
        if meta.is_empty() { self.remove(&[META]) } else { self.set(META, &meta) }
    }

    pub(crate) fn to_value(&self) -> Value {
        serde_json::to_value(self).unwrap_or_default()
    }

    /// Adds `before` and the object to `text`.
    pub(crate) fn write(&self, before: &str, text: &mut String) {
        text.reserve(self.members().map(|(key, value)| key.len() + value.get().len() + 4).sum::<usize>() + 32);
        text.extend([before, "{"]);
        for (place, (key, value)) in self.members().enumerate() {
            let comma = if place == 0 { "" } else { "," };
            match key.bytes().all(|byte| byte >= b' ' && byte != b'"' && byte != b'\\') {
                true => text.extend([comma, "\"", key, "\":", value.get()]),
                false => text.extend([comma, &Value::from(key).to_string(), ":", value.get()]),
            }
        }
        text.push('}');
    }
}

impl From<Value> for Object {
    fn from(value: Value) -> Self {
        let members = value.as_object().into_iter().flatten();
        Self(members.map(|(key, value)| (key.clone(), to_raw_value(value).unwrap_or_default())).collect())
    }
}

impl From<Vec<(String, Box<RawValue>)>> for Object {
    fn from(members: Vec<(String, Box<RawValue>)>) -> Self {
        Self(members)
    }
}

impl Serialize for Object {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_map(self.members())
    }
}

impl<'de> Deserialize<'de> for Object {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Object {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut members: A) -> Result<Self, A::Error> {
        while let Some(member) = members.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}
