//! Reads the statements that a database client is given.

use serde::Deserialize;

use crate::Command;
use crate::arguments::Arguments;
use crate::hole;
use crate::limit::Result;
use crate::reader::Reader;
use crate::simple::Call;
use crate::words::Words;
use crate::world::Field;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Database {
    names: Words,
    #[serde(default)]
    text: Words,
    #[serde(default)]
    file: Words,
    operands_from: Option<usize>,
    #[serde(default)]
    in_memory: Words,
    #[serde(default)]
    opens: Words,
    language: Language,
    drops: Option<Vec<Words>>,
}

#[derive(Deserialize, Clone, Copy, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Language {
    Sql,
    Mysql,
    Javascript,
    Lines,
}

impl Reader<'_> {
    pub(crate) fn statements(&self, arguments: &Arguments, call: Call, command: &mut Command) -> Result<()> {
        let databases = &self.facts.databases;
        let Some(database) = databases.iter().find(|it| it.names.has(call.name)) else { return Ok(()) };
        if arguments.options.iter().any(|option| matches!(&*option.name, "--help" | "-help")) {
            return Ok(());
        }
        let drops = database.drops.as_ref().or_else(|| databases.first()?.drops.as_ref());
        let operands = arguments.texts().skip(database.operands_from.unwrap_or(usize::MAX));
        let said = arguments.values(&database.text).chain(operands).map(|text| (text.to_owned(), true));
        let mut texts: Vec<_> = said.chain(call.input.map(|text| (text.to_owned(), false))).collect();
        for file in arguments.values(&database.file) {
            texts.extend(self.contents(&Field::plain(file), call.world, None)?.map(|text| (text, false)));
        }
        let opens = |(text, _): &(String, bool)| {
            let text = text.to_ascii_lowercase();
            !hole::is_known(&text) || database.opens.iter().any(|word| text.contains(word))
        };
        if arguments.texts().next().is_some_and(|first| database.in_memory.has(first)) && !texts.iter().any(opens) {
            return Ok(());
        }
        for (text, is_said) in texts {
            self.budget.text(text.len() * 4)?;
            database.language.split(&text.to_ascii_lowercase(), &mut |words| {
                if drops.into_iter().flatten().any(|pattern| fits(pattern, words)) {
                    command.dangers.insert("drop-database");
                    command.is_whole &= is_said;
                }
                // Another program's output is as opaque as a script is.
                let is_unknown = |c| hole::is_wild(c) && (is_said || self.holes.has_source(c));
                if words.first().is_some_and(|first| first.starts_with(is_unknown)) {
                    command.unresolved = Some("the statement that it gives the database is not known");
                }
            });
        }
        Ok(())
    }
}

fn fits(pattern: &Words, words: &[&str]) -> bool {
    // A condition that always holds is as good as none.
    let words = match words {
        [rest @ .., "where", "true" | "1"] | [rest @ .., "where", "1", "=", "1"] => rest,
        _ => words,
    };
    let is = |choices: &str, word: &str| choices.split('|').any(|choice| choice == word);
    let wanted = || pattern.iter().filter(|word| *word != "..." && !word.starts_with('!'));
    let starts = if pattern.iter().next() == Some("...") { words.len() } else { 1 };
    let fits_at = |at| {
        let mut words = words.iter().skip(at);
        wanted().all(|choices| words.next().is_some_and(|word| is(choices, word)))
    };
    let is_barred = |choices| words.iter().any(|word| is(choices, word));
    (0..starts).any(fits_at) && !pattern.iter().filter_map(|word| word.strip_prefix('!')).any(is_barred)
}

impl Language {
    /// Gives each statement as words and signs, without comments and with `'` for each string.
    fn split(self, mut text: &str, each: &mut dyn FnMut(&[&str])) {
        let is_word = |c: char| c.is_alphanumeric() || c == '_' || hole::is_hole(c);
        let is_sql = matches!(self, Self::Sql | Self::Mysql);
        let mut words: Vec<&str> = Vec::new();
        while let Some(c) = text.chars().next() {
            let after = |end: &str| text.get(1..).and_then(|rest| rest.split_once(end)).map_or("", |it| it.1);
            let (word, rest) = match c {
                '\n' if self == Self::Lines => (";", text.get(1..).unwrap_or_default()),
                _ if c.is_whitespace() => ("", text.trim_start_matches(c)),
                '/' if self == Self::Mysql && text.starts_with("/*!") => {
                    ("", text.trim_start_matches(|c: char| "/*!".contains(c) || c.is_ascii_digit()))
                }
                '/' if text.starts_with("/*") => ("", after("*/")),
                '/' if self == Self::Javascript && text.starts_with("//") => ("", after("\n")),
                '-' if is_sql && text.starts_with("--") => ("", after("\n")),
                '#' if self == Self::Mysql => ("", after("\n")),
                // A client's own command, such as `\c other` or `.mode csv`, ends with its line.
                '\\' | '.' if is_sql && (c == '\\' || words.is_empty()) => (";", after("\n")),
                '$' if is_sql && text.starts_with("$$") => match words.first() {
                    Some(&"do") | None => (";", text.get(2..).unwrap_or_default()),
                    _ => ("'", after("$$")),
                },
                // A block runs the string after `execute`. That holds no such quote, so this nests only once.
                '\'' if self == Self::Sql && matches!(*words, [.., "execute"] | [.., "execute", "format", "("]) => {
                    let inner = text.split('\'').nth(1).unwrap_or_default();
                    // The condition of a `delete` may follow in another string.
                    if !inner.trim_start().starts_with("delete") {
                        self.split(inner, each);
                    }
                    ("'", self.after_string(text, c))
                }
                '\'' | '"' | '`' => ("'", self.after_string(text, c)),
                _ if is_word(c) => text.split_at(text.find(|c| !is_word(c)).unwrap_or(text.len())),
                _ => text.split_at(c.len_utf8()),
            };
            text = rest;
            if word == ";" || (is_sql && words.is_empty() && word == "begin") || (is_sql && word == "go") {
                each(&words);
                words.clear();
            } else if !word.is_empty() {
                words.push(word);
            }
        }
        each(&words);
    }

    fn after_string(self, text: &str, quote: char) -> &str {
        let mut chars = text.get(1..).unwrap_or_default().chars();
        while let Some(c) = chars.next().filter(|c| *c != quote) {
            if c == '\\' && self != Self::Sql {
                chars.next();
            }
        }
        chars.as_str()
    }
}
