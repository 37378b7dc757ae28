//! The calls that a run has made, as far as a rule asks about them.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use crate::action::Action;
use crate::tool::{Call, Role, normal};

/// Past this many, a tool counts as called on every target.
const MOST_TARGETS: usize = 50_000;

#[derive(Debug, Default)]
pub struct History {
    /// By tool, the hashes of what it has acted on.
    calls: BTreeMap<String, HashSet<blake3::Hash>>,
}

/// The tools that were called before an action.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Called {
    pub at_all: BTreeSet<String>,
    /// With one of the action's own targets or destinations.
    pub on_target: BTreeSet<String>,
}

impl History {
    pub fn add(&mut self, call: &Call) {
        let known = self.calls.entry(call.name()).or_default();
        let room = MOST_TARGETS.saturating_sub(known.len());
        known.extend(targets(call).filter(|target| !known.contains(target)).take(room).collect::<Vec<_>>());
    }

    pub fn before(&self, action: &Action) -> Called {
        let own = Vec::from_iter(action.call().filter(|_| !self.calls.is_empty()).into_iter().flat_map(targets));
        let is_shared =
            |known: &HashSet<_>| known.len() >= MOST_TARGETS || own.iter().any(|target| known.contains(target));
        Called {
            at_all: self.calls.keys().cloned().collect(),
            on_target: self.calls.iter().filter(|(_, known)| is_shared(known)).map(|(tool, _)| tool.clone()).collect(),
        }
    }
}

/// Case is left aside, for a server may ignore it, and a match too many only brings a rule to bear.
fn targets(call: &Call) -> impl Iterator<Item = blake3::Hash> {
    let named = call.arguments.iter().filter(|argument| argument.role >= Role::Target);
    named.map(|argument| blake3::hash(normal(&argument.value).to_lowercase().as_bytes()))
}
