//! A cursor over text.

use crate::limit::{Budget, Result, SYNTAX};

pub(super) struct Scanner<'a> {
    pub rest: &'a str,
    pub budget: &'a Budget,
}

impl<'a> Scanner<'a> {
    /// A cursor over other text, on the same budget.
    pub(super) fn inner<'b>(&self, text: &'b str) -> Scanner<'b>
    where
        'a: 'b,
    {
        Scanner { rest: text, budget: self.budget }
    }

    pub(super) fn next(&mut self) -> Option<char> {
        let mut chars = self.rest.chars();
        let next = chars.next();
        self.rest = chars.as_str();
        next
    }

    pub(super) fn eat(&mut self, text: &str) -> bool {
        self.rest.strip_prefix(text).map(|rest| self.rest = rest).is_some()
    }

    pub(super) fn eat_any(&mut self, texts: &[&'static str]) -> Option<&'static str> {
        texts.iter().copied().find(|text| self.eat(text))
    }

    pub(super) fn take_while(&mut self, wanted: impl Fn(char) -> bool) -> &'a str {
        let start = self.rest;
        self.rest = start.trim_start_matches(wanted);
        self.since(start)
    }

    /// The text before the next `end` that has no backslash. It moves past `end`.
    pub(super) fn escaped_until(&mut self, end: char) -> Result<&'a str> {
        let start = self.rest;
        loop {
            let text = self.since(start);
            match self.next().ok_or(SYNTAX)? {
                '\\' => drop(self.next()),
                c if c == end => return Ok(text),
                _ => {}
            }
        }
    }

    /// What was read since `start` was the rest.
    pub(super) fn since(&self, start: &'a str) -> &'a str {
        start.get(..start.len().saturating_sub(self.rest.len())).unwrap_or_default()
    }

    /// Skips blanks, line continuations and a comment.
    pub(super) fn skip_blanks(&mut self) {
        while self.eat_any(&[" ", "\t", "\\\n"]).is_some() {}
        if self.rest.starts_with('#') {
            self.take_while(|c| c != '\n');
        }
    }
}
