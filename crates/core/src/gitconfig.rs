//! Git's configuration files, read as git reads them.
//!
//! A setting that git sees and this module does not would get past the workspace guard, so the parser accepts nothing
//! that it is unsure of, and a test compares it with git itself.

use std::iter::Peekable;
use std::str::Chars;

use crate::text::without_bom;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Entry {
    /// In lower case.
    pub section: String,
    pub subsection: Option<String>,
    /// In lower case.
    pub name: String,
    /// `None` for a name alone, which means true.
    pub value: Option<String>,
}

impl Entry {
    /// `section.subsection.name`, as `git config` spells it.
    pub fn key(&self) -> String {
        match &self.subsection {
            Some(subsection) => format!("{}.{subsection}.{}", self.section, self.name),
            None => format!("{}.{}", self.section, self.name),
        }
    }

    pub fn is(&self, section: &str, name: &str) -> bool {
        self.section == section && self.name == name
    }

    /// The file that this entry includes.
    pub fn include(&self) -> Option<&str> {
        self.value.as_deref().filter(|_| self.is("include", "path") || self.is("includeif", "path"))
    }
}

type Input<'a> = Peekable<Chars<'a>>;

/// The entries in order, or `None` if the text is not plainly valid.
pub fn parse(text: &str) -> Option<Vec<Entry>> {
    let text = without_bom(text).replace("\r\n", "\n");
    if text.contains(|c: char| c.is_ascii_control() && c != '\n' && c != '\t') {
        return None;
    }
    let mut input = text.chars().peekable();
    let mut entries = Vec::new();
    let mut header = None;
    while let Some(&c) = input.peek() {
        match c {
            ' ' | '\t' | '\n' => drop(input.next()),
            '#' | ';' => drop(input.find(|c| *c == '\n')),
            '[' => header = Some(read_header(&mut input)?),
            _ if c.is_ascii_alphabetic() => {
                let (section, subsection) = header.clone()?;
                let name = read_name(&mut input, "-");
                skip_blanks(&mut input);
                let value = match input.next() {
                    None | Some('\n') => None,
                    Some('=') => Some(read_value(&mut input)?),
                    Some(_) => return None,
                };
                entries.push(Entry { section, subsection, name, value });
            }
            _ => return None,
        }
    }
    Some(entries)
}

/// Text that parses to `entries`.
pub fn render(entries: &[Entry]) -> String {
    let escape = |text: &str| text.replace('\\', "\\\\").replace('"', "\\\"");
    let mut text = String::new();
    let mut open = None;
    for entry in entries {
        if open.replace((&entry.section, &entry.subsection)) != open {
            let subsection = entry.subsection.as_ref().map(|name| format!(" \"{}\"", escape(name)));
            text += &format!("[{}{}]\n", entry.section, subsection.unwrap_or_default());
        }
        let value = entry.value.as_ref().map(|value| {
            let quote = if value.contains([' ', '#', ';']) { "\"" } else { "" };
            let value = escape(value).replace('\n', "\\n").replace('\t', "\\t").replace('\u{8}', "\\b");
            format!(" = {quote}{value}{quote}")
        });
        text += &format!("\t{}{}\n", entry.name, value.unwrap_or_default());
    }
    text
}

fn read_header(input: &mut Input) -> Option<(String, Option<String>)> {
    input.next();
    let name = read_name(input, "-.");
    let (section, dotted) = name.split_once('.').map_or((name.as_str(), None), |(head, tail)| (head, Some(tail)));
    if section.is_empty() {
        return None;
    }
    if input.next_if_eq(&']').is_some() {
        return Some((section.into(), dotted.map(Into::into)));
    }
    if dotted.is_some() || !skip_blanks(input) || input.next()? != '"' {
        return None;
    }
    let mut subsection = String::new();
    loop {
        match input.next().filter(|c| *c != '\n')? {
            '"' => return (input.next()? == ']').then(|| (section.into(), Some(subsection))),
            '\\' => subsection.push(input.next().filter(|c| *c != '\n')?),
            c => subsection.push(c),
        }
    }
}

fn read_value(input: &mut Input) -> Option<String> {
    let (mut value, mut blanks, mut in_quotes) = (String::new(), String::new(), false);
    loop {
        match input.next().unwrap_or('\n') {
            '\n' => return (!in_quotes).then_some(value),
            c @ (' ' | '\t') if !in_quotes => blanks.extend((!value.is_empty()).then_some(c)),
            '#' | ';' if !in_quotes => {
                input.find(|c| *c == '\n');
                return Some(value);
            }
            c => {
                value += &std::mem::take(&mut blanks);
                match c {
                    '"' => in_quotes = !in_quotes,
                    '\\' => match input.next().unwrap_or('\n') {
                        '\n' => {}
                        't' => value.push('\t'),
                        'b' => value.push('\u{8}'),
                        'n' => value.push('\n'),
                        c @ ('\\' | '"') => value.push(c),
                        _ => return None,
                    },
                    _ => value.push(c),
                }
            }
        }
    }
}

fn read_name(input: &mut Input, extra: &str) -> String {
    let name = std::iter::from_fn(|| input.next_if(|c| c.is_ascii_alphanumeric() || extra.contains(*c)));
    name.map(|c| c.to_ascii_lowercase()).collect()
}

/// Says whether there were any.
fn skip_blanks(input: &mut Input) -> bool {
    std::iter::from_fn(|| input.next_if(|c| matches!(c, ' ' | '\t'))).count() > 0
}
