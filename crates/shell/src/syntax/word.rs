//! Reads one word: its quotes and expansions.

use std::rc::Rc;

use super::escape::unescape_word;
use super::scanner::Scanner;
use super::{Expansion, Part, Variable, Word, bare, is_name, is_name_character};
use crate::limit::{Result, SYNTAX};

const OPERATORS: [&str; 12] = [":-", ":=", ":?", ":+", "-", "=", "?", "+", "%%", "%", "##", "#"];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Context {
    Bare,
    DoubleQuotes,
    /// A here-document or arithmetic: all of the text, with quotes as plain characters.
    Document,
    /// Up to a closing character, as in `${x:-…}`.
    Until {
        end: char,
        is_quoted: bool,
    },
}

impl<'a> Scanner<'a> {
    pub(super) fn word(&mut self) -> Result<Word> {
        Some(self.parts(Context::Bare)?).filter(|word| !word.is_empty()).ok_or(SYNTAX)
    }

    pub(super) fn parts(&mut self, context: Context) -> Result<Word> {
        let (end, is_quoted) = match context {
            Context::Bare => (None, false),
            Context::DoubleQuotes => (Some('"'), true),
            Context::Document => (None, true),
            Context::Until { end, is_quoted } => (Some(end), is_quoted),
        };
        let mut word = Word::new();
        // Inside `!(a|b)`, operators are plain characters.
        let mut groups = 0usize;
        let mut brackets = 0usize;
        loop {
            let start = self.rest;
            let Some(c) = self.next() else { return if end.is_none() { Ok(word) } else { Err(SYNTAX) } };
            let what = match c {
                '[' | ']' if end == Some(']') && (c == '[' || brackets > 0) => {
                    brackets = if c == '[' { brackets + 1 } else { brackets - 1 };
                    push(&mut word, self.since(start), true);
                    None
                }
                _ if Some(c) == end => return Ok(word),
                '$' => self.dollar(&mut word, is_quoted)?,
                '`' => Some(self.backquotes(context == Context::DoubleQuotes)?),
                '<' | '>' if !is_quoted && self.eat("(") => {
                    let _level = self.budget.descend()?;
                    let node = self.list(true)?;
                    Some(if c == '<' { Expansion::ReadFrom(node) } else { Expansion::WriteTo(Rc::new(node)) })
                }
                '(' if context == Context::Bare && opens_array(&word) => Some(self.array()?),
                _ => {
                    match c {
                        '\\' => self.backslash(&mut word, is_quoted, end),
                        '\'' if !is_quoted => {
                            push(&mut word, self.take_while(|c| c != '\''), true);
                            self.next().ok_or(SYNTAX)?;
                        }
                        '"' if context != Context::Document => {
                            push(&mut word, "", true);
                            word.extend(self.parts(Context::DoubleQuotes)?);
                        }
                        _ if context != Context::Bare => push(&mut word, self.since(start), is_quoted),
                        _ => {
                            if c == '(' && (groups > 0 || self.opens_group(&word)) {
                                groups += 1;
                            } else if c == ')' && groups > 0 {
                                groups -= 1;
                            } else if " \t\n;&|()<>".contains(c) && !(c == '|' && groups > 0) {
                                self.rest = start;
                                return if groups == 0 { Ok(word) } else { Err(SYNTAX) };
                            }
                            push(&mut word, self.since(start), false);
                        }
                    }
                    None
                }
            };
            if let Some(what) = what {
                let source = self.since(start).to_owned();
                self.budget.text(source.len())?;
                word.push(Part::Expansion { what, source, is_quoted });
            }
            if word.len() > 1 && matches!(c, '$' | '`' | '"' | '\'' | '\\') {
                self.budget.text(size_of::<Part>())?;
            }
        }
    }

    /// `!(…)` alone is left to be a negated subshell if it holds a blank.
    fn opens_group(&self, word: &Word) -> bool {
        let is_negation = bare(word) == Some("!") && self.rest.chars().find(|c| " \t\n)".contains(*c)) != Some(')');
        !is_negation && matches!(word.last(), Some(Part::Bare(text)) if text.ends_with(['!', '@', '?', '+', '*']))
    }

    fn backslash(&mut self, word: &mut Word, is_quoted: bool, end: Option<char>) {
        let start = self.rest;
        match self.next() {
            Some('\n') => {}
            Some(c) if !is_quoted || "$`\\".contains(c) || Some(c) == end || (c == '"' && end.is_some()) => {
                push(word, self.since(start), true);
            }
            _ => {
                self.rest = start;
                push(word, "\\", true);
            }
        }
    }

    fn dollar(&mut self, word: &mut Word, is_quoted: bool) -> Result<Option<Expansion>> {
        while self.eat("\\\n") {}
        if self.rest.starts_with(['(', '{', '[']) {
            let _level = self.budget.descend()?;
            if let Some(arithmetic) = self.arithmetic()? {
                return Ok(Some(arithmetic));
            }
            return Ok(Some(match self.next() {
                Some('(') => Expansion::Output(self.list(true)?),
                Some('{') => self.braced(is_quoted)?,
                _ => Expansion::Arithmetic(self.parts(Context::Until { end: ']', is_quoted: true })?),
            }));
        }
        if !is_quoted && self.eat("'") {
            let text = unescape_word(self.escaped_until('\'')?);
            push(word, text.split('\0').next().unwrap_or_default(), true);
            return Ok(None);
        }
        let name = self.name(false);
        if name.is_empty() && (is_quoted || !self.rest.starts_with('"')) {
            push(word, "$", true);
        }
        Ok((!name.is_empty()).then(|| Expansion::Variable(Box::new(Variable { name, ..Variable::default() }))))
    }

    fn name(&mut self, is_braced: bool) -> String {
        let start = self.rest;
        if self.rest.starts_with(|c: char| "@*#?-$!".contains(c) || (!is_braced && c.is_ascii_digit())) {
            self.next();
        } else {
            self.take_while(is_name_character);
        }
        self.since(start).to_owned()
    }

    fn braced(&mut self, is_quoted: bool) -> Result<Expansion> {
        let mut variable = Variable { name: self.name(true), ..Variable::default() };
        if variable.name.is_empty() {
            return Err(SYNTAX);
        }
        if self.eat("[") {
            variable.index = self.parts(Context::Until { end: ']', is_quoted: true })?;
        }
        if !self.eat("}") {
            variable.operator = self.eat_any(&OPERATORS).unwrap_or("other");
            variable.operand = self.parts(Context::Until { end: '}', is_quoted })?;
        }
        Ok(Expansion::Variable(Box::new(variable)))
    }

    /// Reads `((…))`, unless the parentheses turn out to open two subshells.
    pub(super) fn arithmetic(&mut self) -> Result<Option<Expansion>> {
        let Some(start) = self.rest.strip_prefix("((") else { return Ok(None) };
        let mut ahead = self.inner(start);
        let mut depth = 1usize;
        while depth > 0 {
            match ahead.next() {
                Some('(') => depth += 1,
                Some(')') => depth -= 1,
                Some('\\') => drop(ahead.next()),
                Some(quote @ ('"' | '\'' | '`')) => drop(ahead.escaped_until(quote)),
                Some(_) => {}
                None => break,
            }
        }
        let text = ahead.since(start);
        self.budget.text(text.len())?;
        if !ahead.eat(")") {
            return Ok(None);
        }
        self.rest = ahead.rest;
        Ok(Some(Expansion::Arithmetic(self.inner(text).parts(Context::Document)?)))
    }

    fn backquotes(&mut self, in_double_quotes: bool) -> Result<Expansion> {
        let _level = self.budget.descend()?;
        let mut chars = self.escaped_until('`')?.chars().peekable();
        let mut text = String::new();
        while let Some(c) = chars.next() {
            let escaped =
                chars.next_if(|next| c == '\\' && ("$`\\".contains(*next) || (in_double_quotes && *next == '"')));
            text.push(escaped.unwrap_or(c));
        }
        Ok(Expansion::Output(self.inner(&text).list(false)?))
    }

    fn array(&mut self) -> Result<Expansion> {
        let _level = self.budget.descend()?;
        let mut words = Vec::new();
        loop {
            self.skip_blanks();
            self.budget.words(1)?;
            if self.eat(")") {
                return Ok(Expansion::Array(words));
            } else if !self.eat("\n") {
                words.push(self.word()?);
            }
        }
    }
}

fn opens_array(word: &Word) -> bool {
    bare(word).and_then(|text| text.strip_suffix('=')).is_some_and(|name| is_name(name.trim_end_matches('+')))
}

fn push(word: &mut Word, text: &str, is_quoted: bool) {
    match (word.last_mut(), is_quoted) {
        (Some(Part::Quoted(last)), true) | (Some(Part::Bare(last)), false) => last.push_str(text),
        (_, true) => word.push(Part::Quoted(text.into())),
        (_, false) => word.push(Part::Bare(text.into())),
    }
}
