//! The label of a single value: what it depends on, and who may read it.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Contract;
use super::manifest::Place;
use super::value::{destinations, normal};
use crate::glob::name_matches;
use crate::label::{Label, Labels};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Marks {
    pub labels: Labels,
    /// The tools whose results it depends on.
    pub sources: BTreeSet<String>,
    /// Those who could read it where it came from, besides the user. `None` is anybody.
    pub readers: Option<BTreeSet<String>>,
}

/// The marks of a result. A value has its own, and those of all that it lies within.
#[derive(Debug, Clone, Default)]
pub struct Marked {
    pub marks: Marks,
    /// Those of an object's keys.
    pub keys: Marks,
    /// One for each item or member, or none.
    pub parts: Vec<Marked>,
}

/// How the results of one tool are marked.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Marking {
    source: String,
    labels: Labels,
    readers: Vec<Readers>,
}

/// A field that names the readers of the record that it is in.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct Readers {
    /// The path up to its last wildcard, and from there on.
    record: Vec<String>,
    field: Vec<String>,
    keys: bool,
}

impl Marks {
    /// Nobody else may read what is private or secret.
    pub fn of(source: &str, labels: Labels) -> Self {
        let is_kept = labels.has(Label::Private) || labels.has(Label::Secret);
        Self { labels, sources: [source.into()].into(), readers: is_kept.then(BTreeSet::new) }
    }

    pub fn join(&mut self, other: &Self) {
        self.labels = self.labels.iter().chain(other.labels.iter()).collect();
        self.sources.extend(other.sources.iter().cloned());
        self.readers = match (self.readers.take(), &other.readers) {
            (Some(own), Some(others)) => Some(&own & others),
            (own, others) => own.or(others.clone()),
        };
    }

    pub fn is_untrusted(&self) -> bool {
        self.labels.has(Label::Untrusted)
    }

    pub fn may_be_read_by(&self, destination: &str) -> bool {
        self.readers.as_ref().is_none_or(|readers| readers.contains(&normal(destination)))
    }
}

impl Marked {
    pub fn as_one(marks: Marks) -> Self {
        Self { marks, ..Self::default() }
    }

    /// The marks of all that it holds.
    pub fn whole(&self) -> Marks {
        let mut all = self.marks.clone();
        all.join(&self.keys);
        self.parts.iter().for_each(|part| all.join(&part.whole()));
        all
    }

    /// The item or member at this place, on its own.
    #[must_use]
    pub fn part(&self, place: usize) -> Self {
        let mut part = self.parts.get(place).cloned().unwrap_or_default();
        part.marks.join(&self.marks);
        part
    }
}

impl Contract {
    pub fn marking(&self) -> Marking {
        let readers = self.output().readers.iter().filter(|_| self.may_vouch()).filter_map(|field| {
            let Place::Path(parts) = &field.place else { return None };
            let (record, rest) =
                parts.split_at(parts.iter().rposition(|part| part.contains('*')).map_or(0, |last| last + 1));
            Some(Readers { record: record.into(), field: rest.into(), keys: field.keys })
        });
        Marking { source: self.name(), labels: self.labels(), readers: readers.collect() }
    }
}

impl Marking {
    pub fn server(&self) -> &str {
        self.source.split('/').next().unwrap_or_default()
    }

    pub fn marks(&self) -> Marks {
        Marks::of(&self.source, self.labels)
    }

    pub fn of(&self, result: &Value) -> Marked {
        match self.marks().readers {
            Some(_) if !self.labels.has(Label::Secret) => self.at(result, &Vec::from_iter(&self.readers), 0),
            _ => Marked::as_one(self.marks()),
        }
    }

    /// `fields` are those whose records may lie at or below this value.
    fn at(&self, value: &Value, fields: &[&Readers], depth: usize) -> Marked {
        let own = Vec::from_iter(fields.iter().filter(|it| it.record.len() == depth));
        let members: Vec<(String, &Value)> = match value {
            _ if !own.is_empty() => {
                let readers = own.iter().flat_map(|it| it.within(value)).collect();
                return Marked::as_one(Marks { readers: Some(readers), ..self.marks() });
            }
            Value::Array(items) if !fields.is_empty() => {
                (0..).map(|place: usize| place.to_string()).zip(items).collect()
            }
            Value::Object(members) if !fields.is_empty() => members.iter().map(|(key, it)| (key.clone(), it)).collect(),
            _ => return Marked::as_one(self.marks()),
        };
        let part = |(key, inner): &(String, &Value)| {
            let leads_on = |it: &&Readers| it.record.get(depth).is_some_and(|part| name_matches(part, key));
            self.at(inner, &Vec::from_iter(fields.iter().copied().filter(leads_on)), depth + 1)
        };
        // Each record takes on the marks of its list, so how many there are and in what order is kept from nobody.
        let keys = if value.is_object() { self.marks() } else { Marks::default() };
        Marked { marks: Marks { readers: None, ..self.marks() }, keys, parts: members.iter().map(part).collect() }
    }
}

impl Readers {
    fn within(&self, record: &Value) -> Vec<String> {
        let names: Vec<&str> = match self.field.iter().try_fold(record, |value, key| value.get(key)) {
            Some(Value::Object(members)) if self.keys => members.keys().map(String::as_str).collect(),
            Some(Value::Array(items)) if !self.keys => items.iter().filter_map(Value::as_str).collect(),
            Some(Value::String(one)) if !self.keys => vec![one],
            _ => Vec::new(),
        };
        names.into_iter().flat_map(destinations).map(normal).collect()
    }
}
