//! What a task's earlier programs did, so that the next one does none of it twice.
//!
//! A new program runs from its start. A call that was made before gets the result that it had then, so that the same
//! lines lead to the same calls.

use scabbard_interpreter::Returned;
use serde_json::{Map, Value};

#[derive(Default)]
pub(crate) struct Journal(Vec<Entry>);

struct Entry {
    asked: Asked,
    answer: Returned,
    /// It changed something.
    is_effect: bool,
    /// The program that is running has come to it.
    is_passed: bool,
}

#[derive(PartialEq)]
pub(crate) enum Asked {
    Tool(usize, Map<String, Value>),
    Model(String, Value),
    User(String),
}

impl Journal {
    pub(crate) fn rewind(&mut self) {
        self.0.iter_mut().for_each(|entry| entry.is_passed = false);
    }

    pub(crate) fn replay(&mut self, asked: &Asked) -> Option<Returned> {
        let entry = self.0.iter_mut().find(|entry| !entry.is_passed && entry.asked == *asked)?;
        entry.is_passed = true;
        Some(entry.answer.clone())
    }

    /// Whether a finished effect of this tool is still to come. Another call of it may be that one in other words.
    pub(crate) fn owes(&self, tool: usize) -> bool {
        self.0.iter().any(|entry| !entry.is_passed && entry.effect() == Some(tool))
    }

    pub(crate) fn add(&mut self, asked: Asked, answer: Returned, is_effect: bool) {
        // What was read before this effect may no longer hold.
        self.0.retain(|it| !is_effect || it.is_passed || it.is_effect || !matches!(it.asked, Asked::Tool(..)));
        self.0.push(Entry { asked, answer, is_effect, is_passed: true });
    }

    /// The tool of each finished effect.
    pub(crate) fn effects(&self) -> impl Iterator<Item = usize> {
        self.0.iter().filter_map(Entry::effect)
    }
}

impl Entry {
    fn effect(&self) -> Option<usize> {
        if let Asked::Tool(tool, _) = self.asked { self.is_effect.then_some(tool) } else { None }
    }
}
