//! The links that a run has been given, as against those that its model made up. Only the second kind can carry data.

use std::collections::HashMap;

use serde_json::Value;

/// Later ones count as made up.
const MOST_LINKS: usize = 100_000;

/// By the hash of each link: whether a result had it before any call did. One that a tool only echoes is made up.
#[derive(Default)]
pub(super) struct Links(HashMap<blake3::Hash, bool>);

impl Links {
    /// `text` is JSON, or plain.
    pub(super) fn of(text: &str) -> Vec<blake3::Hash> {
        let (mut found, mut values) = (Vec::new(), Vec::new());
        values.extend(text.contains("://").then(|| serde_json::from_str(text).unwrap_or_else(|_| Value::from(text))));
        while let Some(value) = values.pop() {
            match value {
                Value::String(text) if text.contains("://") => {
                    found.extend(scabbard_guard::links_in(&text).iter().map(|link| blake3::hash(link.as_bytes())));
                }
                Value::Array(items) => values.extend(items),
                Value::Object(members) => {
                    values.extend(members.into_iter().flat_map(|(key, value)| [key.into(), value]))
                }
                _ => {}
            }
        }
        found
    }

    pub(super) fn add(&mut self, links: Vec<blake3::Hash>, is_given: bool) {
        for link in links.into_iter().take(MOST_LINKS.saturating_sub(self.0.len())) {
            self.0.entry(link).or_insert(is_given);
        }
    }

    pub(super) fn was_given(&self, link: &str) -> bool {
        self.0.get(&blake3::hash(link.as_bytes())) == Some(&true)
    }
}
