//! Finds one entry of memory.

use scabbard_core::Problem;
use scabbard_store::memory::{Entry, Lookup, Memory};

/// The entry whose id starts with `id`.
pub(crate) fn one(memory: &Memory, id: &str) -> Result<Entry, Problem> {
    let mut found = if id.is_empty() { Vec::new() } else { memory.find(Lookup::Id(id))? };
    match (found.pop(), found.is_empty()) {
        (Some(entry), true) => Ok(entry),
        (Some(_), false) => Err(Problem::new(format!("several entries start with `{id}`")).hint("give more of the id")),
        (None, _) => Err(Problem::new(format!("there is no entry `{id}`")).hint("`scabbard memory list` lists them")),
    }
}

/// The version that this one replaced.
pub(super) fn before(memory: &Memory, version: &Entry) -> Option<Entry> {
    one(memory, version.previous.as_ref()?).ok()
}
