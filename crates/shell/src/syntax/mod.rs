//! From text to a tree.
//!
//! The grammar is `brush-parser`'s, but not the tokens. Its tokenizer and word parser recurse without bound, backtrack
//! exponentially on nested `${…}`, keep words in a global cache and end `$(…)` at a `)` inside a here-document.
//! So words are read here in one pass, and the grammar sees only keywords, operators and numbered stand-ins.

mod escape;
mod grammar;
mod lexer;
mod scanner;
mod word;

use std::rc::Rc;

pub(crate) use escape::unescape;

use crate::limit::{Budget, Result};

pub(crate) enum Node {
    Simple(Vec<Word>, Vec<Redirect>),
    Redirected(Box<Node>, Vec<Redirect>),
    Sequence(Vec<Node>),
    /// Each later part runs if the status so far is the one beside it: `true` for `&&`.
    Chain(Box<Node>, Vec<(bool, Node)>),
    Not(Box<Node>),
    Pipe(Vec<Node>),
    Subshell(Box<Node>),
    Group(Box<Node>),
    /// Conditions with their bodies. `else` has an empty condition.
    If(Vec<(Node, Node)>),
    Case(Vec<Word>, Vec<Node>),
    For(String, Option<Vec<Word>>, Box<Node>),
    While(Box<Node>, Box<Node>),
    Function(String, Rc<Node>),
}

pub(crate) struct Redirect {
    pub direction: Direction,
    /// It replaces standard input or standard output.
    pub is_standard: bool,
    pub target: Word,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Direction {
    Read,
    Write,
    /// `>&`, whose target is a descriptor or a file.
    Duplicate,
    /// A here-document or here-string.
    Text,
}

pub(crate) type Word = Vec<Part>;

pub(crate) enum Part {
    Bare(String),
    Quoted(String),
    Expansion { what: Expansion, source: String, is_quoted: bool },
}

pub(crate) enum Expansion {
    Variable(Box<Variable>),
    Output(Node),
    ReadFrom(Node),
    WriteTo(Rc<Node>),
    Arithmetic(Word),
    Array(Vec<Word>),
}

/// `${name[index]<operator>operand}`
#[derive(Default)]
pub(crate) struct Variable {
    pub name: String,
    pub index: Word,
    pub operator: &'static str,
    pub operand: Word,
}

pub(crate) fn parse(text: &str, budget: &Budget) -> Result<Node> {
    budget.text(text.len())?;
    scanner::Scanner { rest: text, budget }.list(false)
}

/// As the body of a here-document, in which quotes are plain characters.
pub(crate) fn parse_text(text: &str, budget: &Budget) -> Result<Word> {
    budget.text(text.len())?;
    scanner::Scanner { rest: text, budget }.parts(word::Context::Document)
}

/// The text of a word that has no quotes or expansions.
pub(crate) fn bare(word: &[Part]) -> Option<&str> {
    if let [Part::Bare(text)] = word { Some(text) } else { None }
}

pub(crate) fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| !c.is_ascii_digit()) && text.chars().all(is_name_character)
}

pub(crate) fn is_name_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}
