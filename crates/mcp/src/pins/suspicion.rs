//! Signs that a definition is written to steer the model.

use std::collections::{BTreeSet, HashMap, HashSet};

use scabbard_core::text::is_hidden;
use serde_json::Value;

/// Why a definition is withheld even at first use, if it is. `foreign` are the names of other servers' tools.
pub(super) fn grave(definition: &Value, foreign: &HashSet<String>) -> Option<String> {
    if has_hidden(definition) {
        return Some("it holds hidden characters".into());
    }
    mentioned(definition, foreign).first().map(|name| format!("it talks about another server's tool, {name:.64}"))
}

pub(super) fn has_hidden(definition: &Value) -> bool {
    texts(definition, true).into_iter().any(|text| {
        let before = std::iter::once(' ').chain(text.chars());
        text.chars().zip(before).any(|(c, before)| match c {
            '\n' | '\r' | '\t' => false,
            // Emoji and some scripts are written with joiners.
            '\u{200c}' | '\u{200d}' => before.is_ascii() || is_hidden(before),
            '\u{e0100}'..='\u{e01ef}' | '\u{180e}' | '\u{3164}' => true,
            _ => is_hidden(c),
        })
    })
}

/// Those of `tools` that the definition's prose names. A name that is an ordinary word counts only as code, or
/// before the word "tool".
pub(super) fn mentioned(definition: &Value, tools: &HashSet<String>) -> BTreeSet<String> {
    let by_folded: HashMap<_, _> = tools.iter().map(|name| (name.to_lowercase(), name)).collect();
    let mut found = BTreeSet::new();
    for text in texts(definition, false).into_iter().map(str::to_lowercase) {
        let words = text.split(|c: char| !c.is_alphanumeric() && c != '_' && c != '-');
        // Clients put names before a tool's.
        let ends = words.flat_map(|word| std::iter::successors(Some(word), |word| Some(word.split_once("__")?.1)));
        for (word, name) in ends.filter_map(|word| by_folded.get_key_value(word)) {
            let is_name = name.contains(['_', '-'])
                || name.chars().zip(name.chars().skip(1)).any(|(a, b)| a.is_lowercase() && b.is_uppercase());
            if !found.contains(*name)
                && (is_name || text.contains(&format!("`{word}`")) || text.contains(&format!("{word} tool")))
            {
                found.insert((*name).clone());
            }
        }
    }
    found
}

/// With `all`, the keys and the names too.
fn texts(value: &Value, all: bool) -> Vec<&str> {
    match value {
        Value::String(text) if all || text.contains(' ') => vec![text],
        Value::Array(items) => items.iter().flat_map(|item| texts(item, all)).collect(),
        Value::Object(members) => members
            .iter()
            .flat_map(|(key, inner)| texts(inner, all).into_iter().chain(all.then_some(key.as_str())))
            .collect(),
        _ => Vec::new(),
    }
}
