//! The forms that a value takes in the file.

use std::collections::BTreeMap;
use std::fmt;

use scabbard_core::text::shell_word;
use serde::Deserialize;
use toml::Spanned;

use crate::config::key::Key;

pub(super) type Text = Spanned<String>;

/// Each value as its flag would take it, and where it stands.
pub(super) type Values = Vec<(Key, String, usize)>;

/// People write numbers with quotes and without.
#[derive(Deserialize)]
#[serde(untagged, expecting = "expected text or a whole number")]
pub(crate) enum Scalar {
    Text(String),
    Number(i64),
}

/// A command, as a line or as a list.
#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a command as text, or as a list of words")]
pub(super) enum Words {
    Line(String),
    List(Vec<String>),
}

pub(super) fn list<T: fmt::Display>(key: Key, values: &[Spanned<T>]) -> Values {
    values.iter().map(|value| (key, value.get_ref().to_string(), value.span().start)).collect()
}

pub(super) fn pairs<T: fmt::Display>(key: Key, table: &BTreeMap<String, Spanned<T>>) -> Values {
    table.iter().map(|(name, value)| (key, format!("{name}={}", value.get_ref()), value.span().start)).collect()
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) => text.fmt(f),
            Self::Number(number) => number.fmt(f),
        }
    }
}

impl fmt::Display for Words {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Line(line) => line.fmt(f),
            Self::List(words) => words.iter().map(|word| shell_word(word)).collect::<Vec<_>>().join(" ").fmt(f),
        }
    }
}
