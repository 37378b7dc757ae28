//! Makes programs from a grammar, in which `<name>` stands for one of that rule's lines.

use std::collections::HashMap;

use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};

/// Past this depth a rule takes one of the lines before its `--`, which come to an end.
const DEEPEST: usize = 3;

pub(crate) struct Grammar {
    rules: HashMap<&'static str, (usize, Vec<&'static str>)>,
    random: TestRng,
}

impl Grammar {
    /// A rule is `[name]` and its lines. `⏎` in a line starts a new one, and a `<block>` is indented.
    pub(crate) fn new(text: &'static str, seed: u8) -> Self {
        let rule = |text: &'static str| {
            let (name, lines) = text.split_once("]\n").unwrap();
            let lines = Vec::from_iter(lines.lines().filter(|line| !line.is_empty()));
            let plain = lines.iter().position(|line| *line == "--").unwrap_or(lines.len());
            (name, (plain, lines.into_iter().filter(|line| *line != "--").collect()))
        };
        Self {
            rules: text.split("\n\n[").skip(1).map(rule).collect(),
            random: TestRng::from_seed(RngAlgorithm::ChaCha, &[seed; 32]),
        }
    }

    pub(crate) fn make(&mut self, name: &str) -> String {
        self.expand(name, 0)
    }

    fn expand(&mut self, name: &str, depth: usize) -> String {
        let (plain, lines) = &self.rules[name];
        let mut rest = lines[self.random.random_range(..if depth > DEEPEST { *plain } else { lines.len() })];
        let mut out = String::new();
        while let Some((before, after)) = rest.split_once('<') {
            out += before;
            match after.split_once('>').filter(|(inner, _)| self.rules.contains_key(inner)) {
                Some((inner, after)) => {
                    (out, rest) = (out + &self.expand(inner, depth + usize::from(inner != "block")), after)
                }
                None => (out, rest) = (out + "<", after),
            }
        }
        let out = (out + rest).replace('⏎', "\n");
        if name == "block" { format!("\n{out}").replace('\n', "\n    ") } else { out }
    }
}
