//! The content of a dict, a set or an instance of a class.

use std::rc::Rc;

use indexmap::IndexMap;

use super::{Data, Number, Order, Value, deeper};
use crate::failure::{Done, Failure};
use crate::heap::{self, Content};

#[derive(Clone, Default)]
pub(crate) struct Table {
    entries: IndexMap<Key, (Value, Value)>,
    pub class: Option<Rc<str>>,
}

/// A hash that only equal values share.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Key([u8; 32]);

impl Table {
    pub(crate) fn of(pairs: impl IntoIterator<Item = (Value, Value)>) -> Done<Self> {
        let mut this = Self::default();
        for (key, value) in pairs {
            this.insert(Key::of(&key)?, key, value);
            heap::room(this.bytes())?;
        }
        Ok(this)
    }

    pub(crate) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(crate) fn pairs(&self) -> impl DoubleEndedIterator<Item = &(Value, Value)> {
        self.entries.values()
    }

    pub(crate) fn find(&self, key: Key) -> Option<Value> {
        self.entries.get(&key).map(|(_, value)| value.clone())
    }

    /// Each value, and the other table's under the same key.
    pub(crate) fn beside<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = (&'a Value, Option<Value>)> {
        self.entries.iter().map(|(key, (_, value))| (value, other.find(*key)))
    }

    pub(crate) fn insert(&mut self, hash: Key, key: Value, value: Value) {
        self.entries.entry(hash).or_insert((key, Value::default())).1 = value;
    }

    pub(crate) fn remove(&mut self, key: Key) -> Done<Option<Value>> {
        let Some((place, _, (_, value))) = self.entries.shift_remove_full(&key) else { return Ok(None) };
        heap::spend((self.len() - place) / 8).map(|()| Some(value))
    }
}

impl Content for Table {
    fn bytes(&self) -> usize {
        self.entries.capacity() * size_of::<(usize, usize, Key, Value, Value)>()
    }
}

impl Key {
    pub(crate) fn of(value: &Value) -> Done<Self> {
        let mut bytes = Vec::new();
        encode(value, &mut bytes, 0).map(|()| Self(blake3::hash(&bytes).into()))
    }

    pub(crate) fn of_name(name: &str) -> Done<Self> {
        Self::of(&Value::text(name)?)
    }
}

fn encode(value: &Value, bytes: &mut Vec<u8>, depth: usize) -> Done<()> {
    let depth = deeper(depth)?;
    heap::room(bytes.len())?;
    let mut head = |kind: u8, number: i128| bytes.extend([kind].into_iter().chain(number.to_le_bytes()));
    match (&value.data, value.number()) {
        (_, Some(Number::Int(number))) => head(0, number),
        (_, Some(Number::Float(it))) if it.fract() == 0.0 && it.abs() < i128::MAX as f64 => head(0, it as i128),
        (_, Some(Number::Float(number))) => head(1, number.to_bits().into()),
        (Data::None, _) => head(2, 0),
        (Data::Moment(moment), _) => head(5 + moment.rank().0, moment.rank().1.into()),
        (Data::Text(text), _) => {
            head(3, text.len() as i128);
            bytes.extend(value.str()?.as_bytes());
        }
        (Data::Items(Order::Tuple, items), _) => {
            head(4, items.get().len() as i128);
            items.get().iter().try_for_each(|item| encode(item, bytes, depth))?;
        }
        _ => return Err(Failure::of_type(format!("a {} cannot be a key, or in a set", value.kind()))),
    }
    Ok(())
}
