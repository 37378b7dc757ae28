//! Splits a list of commands into tokens, and bounds its nesting before the grammar sees it.

use super::grammar::Tokens;
use super::scanner::Scanner;
use super::word::Context;
use super::{Direction, Node, Part, Word, bare, is_name, is_name_character};
use crate::limit::{CASES, Level, Result, SYNTAX};

const OPERATORS: [&str; 11] = [";;&", ";;", ";&", ";", "&&", "&", "||", "|&", "|", "(", ")"];
const REDIRECTIONS: [&str; 12] = ["<<<", "<<-", "<<", "<&", "<>", "<", "&>>", "&>", ">>", ">&", ">|", ">"];

/// What the next word is, which decides whether it can be a keyword.
#[derive(Clone, Copy, PartialEq, Default)]
enum Next {
    #[default]
    Command,
    Argument,
    FunctionName,
    LoopName,
    LoopIn,
    CaseWord,
    CaseIn,
    FirstPattern,
    Pattern,
}

#[derive(Default)]
struct List<'a> {
    tokens: Tokens,
    next: Next,
    /// The closing token of each open construct.
    open: Vec<(&'static str, Level<'a>)>,
    documents: Vec<Document>,
}

/// A here-document whose body starts after the next newline.
struct Document {
    slot: usize,
    end: String,
    expands: bool,
    strips_tabs: bool,
}

impl<'a> Scanner<'a> {
    /// Reads to the end of the text or, if `is_nested`, through the parenthesis that closes a substitution.
    pub(super) fn list(&mut self, is_nested: bool) -> Result<Node> {
        let mut list = List::default();
        loop {
            self.skip_blanks();
            self.budget.words(1)?;
            let is_closed = is_nested && list.open.is_empty() && self.eat(")");
            if is_closed || self.rest.is_empty() {
                let is_sound = is_closed == is_nested && list.documents.is_empty();
                return if is_sound { list.tokens.parse() } else { Err(SYNTAX) };
            }
            if self.eat("\n") {
                for document in std::mem::take(&mut list.documents) {
                    list.tokens.fill(document.slot, self.document(&document, is_nested)?);
                }
                list.tokens.operator("\n");
                if list.next == Next::Argument {
                    list.next = Next::Command;
                }
            } else if !(self.arithmetic_command(&mut list)? || self.redirection(&mut list)?) {
                match self.eat_any(&OPERATORS) {
                    Some(operator) => self.operator(operator, &mut list)?,
                    None => self.word_or_keyword(&mut list)?,
                }
            }
        }
    }

    fn arithmetic_command(&mut self, list: &mut List) -> Result<bool> {
        if !matches!(list.next, Next::Command | Next::LoopName) {
            return Ok(false);
        }
        let Some(what) = self.arithmetic()? else { return Ok(false) };
        list.tokens.word(vec![Part::Bare("((".into())]);
        if list.next == Next::LoopName {
            list.tokens.keyword("in");
        }
        list.tokens.word(vec![Part::Expansion { what, source: String::new(), is_quoted: true }]);
        self.skip_blanks();
        if !self.rest.starts_with([';', '\n', '&', '|', ')', '<', '>']) {
            list.tokens.operator(";");
        }
        list.next = Next::Command;
        Ok(true)
    }

    fn redirection(&mut self, list: &mut List) -> Result<bool> {
        let start = self.rest;
        // `{name}>file` has the shell choose the descriptor.
        if !(self.eat("{") && is_name(self.take_while(is_name_character)) && self.eat("}")) {
            self.rest = start;
            self.take_while(|c| c.is_ascii_digit());
        }
        let descriptor = self.since(start);
        let is_process = self.rest.starts_with("<(") || self.rest.starts_with(">(");
        let can_start = !is_process && (descriptor.is_empty() || !self.rest.starts_with('&'));
        let Some(operator) = self.eat_any(&REDIRECTIONS).filter(|_| can_start) else {
            self.rest = start;
            return Ok(false);
        };
        self.skip_blanks();
        let start = self.rest;
        let target = self.word()?;
        let direction = match operator {
            "<" => Direction::Read,
            "<&" | ">&" => Direction::Duplicate,
            "<<" | "<<-" | "<<<" => Direction::Text,
            _ => Direction::Write,
        };
        if matches!(operator, "<<" | "<<-") {
            let end = target.iter().map(|(Part::Bare(s) | Part::Quoted(s) | Part::Expansion { source: s, .. })| &**s);
            let expands = !self.since(start).replace("\\\n", "").contains(['\'', '"', '\\']);
            let slot = list.tokens.next_slot();
            list.documents.push(Document { slot, end: end.collect(), expands, strips_tabs: operator == "<<-" });
        }
        let is_standard = descriptor.is_empty() || descriptor == if operator.starts_with('<') { "0" } else { "1" };
        list.tokens.redirect(direction, is_standard, target);
        Ok(true)
    }

    fn document(&mut self, document: &Document, is_nested: bool) -> Result<Word> {
        let mut body = String::new();
        while !self.rest.is_empty() {
            // Bash also looks for the end before it strips the tabs.
            if document.strips_tabs && self.rest.split('\n').next() != Some(&document.end) {
                self.take_while(|c| c == '\t');
            }
            let (start, length) = (self.rest, body.len());
            loop {
                let line = self.take_while(|c| c != '\n');
                body.push_str(line);
                let is_continued = document.expands && line.bytes().rev().take_while(|b| *b == b'\\').count() % 2 == 1;
                if !(self.eat("\n") && is_continued) {
                    break;
                }
                body.pop();
            }
            let after = body.get(length..).and_then(|line| line.strip_prefix(&document.end));
            // Inside a substitution, bash also ends the document at `EOF)`.
            let closes = is_nested && after.is_some_and(|after| after.contains(')'));
            if closes || after == Some("") {
                if closes {
                    self.rest = start.strip_prefix(&document.end).ok_or(SYNTAX)?;
                }
                body.truncate(length);
                break;
            }
            body.push('\n');
        }
        if document.expands { self.inner(&body).parts(Context::Document) } else { Ok(vec![Part::Quoted(body)]) }
    }

    fn operator(&mut self, operator: &'static str, list: &mut List<'a>) -> Result<()> {
        list.tokens.operator(if operator == "|&" { "|" } else { operator });
        let is_pattern = matches!(list.next, Next::FirstPattern | Next::Pattern);
        list.next = match operator {
            "(" | "|" if is_pattern => Next::Pattern,
            ")" if is_pattern => Next::Command,
            ";;" | ";&" | ";;&" => Next::FirstPattern,
            "(" => {
                self.skip_blanks();
                if self.eat(")") {
                    list.tokens.operator(")");
                } else {
                    list.open.push((")", self.budget.descend()?));
                    // The grammar would take `( (rm x) )` for arithmetic.
                    list.tokens.operator("\n");
                }
                Next::Command
            }
            ")" => list.close(")")?,
            _ => Next::Command,
        };
        Ok(())
    }

    fn word_or_keyword(&mut self, list: &mut List<'a>) -> Result<()> {
        let word = self.word()?;
        let text = bare(&word).unwrap_or_default();
        let mut open = |closer, next| {
            list.open.push((closer, self.budget.descend()?));
            CASES.check(list.open.iter().filter(|(closer, _)| *closer == "esac").count()).map(|()| next)
        };
        list.next = match (list.next, text) {
            (Next::Command, "{") => open("}", Next::Command)?,
            (Next::Command, "if") => open("fi", Next::Command)?,
            (Next::Command, "while" | "until") => open("done", Next::Command)?,
            (Next::Command, "for" | "select") => open("done", Next::LoopName)?,
            (Next::Command, "case") => open("esac", Next::CaseWord)?,
            (Next::Command, "}" | "fi" | "done" | "esac") | (Next::FirstPattern, "esac") => list.close(text)?,
            (Next::Command, "then" | "else" | "elif" | "do" | "!") | (Next::LoopIn, "do") => Next::Command,
            (Next::Command, "function") => Next::FunctionName,
            (Next::LoopIn, "in") => Next::Argument,
            (Next::CaseIn, "in") => Next::FirstPattern,
            (Next::Command, "coproc") => return Ok(()),
            (Next::Command, "time") if self.times_a_compound() => return Ok(()),
            (Next::Command, "[[") => {
                list.tokens.word(word);
                return self.test(list);
            }
            (next, _) => {
                list.tokens.word(word);
                list.next = match next {
                    Next::FunctionName => Next::Command,
                    Next::LoopName => Next::LoopIn,
                    Next::CaseWord => Next::CaseIn,
                    Next::FirstPattern | Next::Pattern => Next::Pattern,
                    _ => Next::Argument,
                };
                return Ok(());
            }
        };
        list.tokens.keyword(if text == "select" { "for" } else { text });
        Ok(())
    }

    /// Before a plain command, `time` is read as a wrapper.
    fn times_a_compound(&mut self) -> bool {
        self.skip_blanks();
        self.eat("-p ");
        let next = self.rest.split([' ', '\t', '\n']).next().unwrap_or_default();
        next.starts_with('(')
            || matches!(next, "{" | "!" | "[[" | "if" | "for" | "while" | "until" | "case")
            || next.split_once('=').is_some_and(|(name, _)| is_name(name))
    }

    /// Reads `[[ … ]]` as a plain command: only the substitutions in it matter.
    fn test(&mut self, list: &mut List) -> Result<()> {
        loop {
            self.skip_blanks();
            self.budget.words(1)?;
            let is_process = self.rest.starts_with("<(") || self.rest.starts_with(">(");
            if !is_process && self.eat_any(&["\n", "&", "|", "(", ")", "<", ">", ";"]).is_some() {
                continue;
            }
            let word = self.word()?;
            let is_last = bare(&word) == Some("]]");
            list.tokens.word(word);
            if is_last {
                self.skip_blanks();
                if self.rest.starts_with(|c: char| c.is_ascii_alphabetic() || c == '}') {
                    list.tokens.operator(";");
                }
                return Ok(());
            }
        }
    }
}

impl List<'_> {
    fn close(&mut self, closer: &str) -> Result<Next> {
        self.open.pop().filter(|(expected, _)| *expected == closer).map(|_| Next::Command).ok_or(SYNTAX)
    }
}
