//! A list of words in the built-in rules.

use std::path::Path;

use serde::Deserialize;

use crate::glob;

/// A list, written as one string with blanks between the items.
#[derive(Deserialize, Default, Clone)]
#[serde(from = "String")]
pub(crate) struct Words(Vec<String>);

impl From<String> for Words {
    fn from(text: String) -> Self {
        Self(text.split_whitespace().map(str::to_owned).collect())
    }
}

impl Words {
    pub(crate) fn iter(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(String::as_str)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn has(&self, word: &str) -> bool {
        self.iter().any(|known| known == word)
    }

    pub(crate) fn matches(&self, text: &str) -> bool {
        self.iter().any(|pattern| glob::matches(pattern, text))
    }

    /// Whether the path, or a folder above it, matches.
    pub(crate) fn covers(&self, path: &Path) -> bool {
        let text = path.to_string_lossy();
        self.iter().any(|known| {
            text.strip_prefix(known).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
                || (known.contains('*') && glob::matches(known, &text))
        })
    }
}
