//! Tells options from operands.

use serde::Deserialize;

use crate::hole;
use crate::words::Words;
use crate::world::Field;

/// No option's name and no cluster of letters is longer.
const LONGEST_OPTION: usize = 64;

#[derive(Deserialize, Default)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Syntax {
    pub names: Words,
    pub valued: Words,
    pub folder: Words,
    pub abbreviates: bool,
    pub single_dash: bool,
    pub complete: bool,
}

pub(crate) struct Arguments<'a> {
    pub syntax: &'a Syntax,
    pub options: Vec<Flag<'a>>,
    pub operands: Vec<Operand<'a>>,
}

pub(crate) struct Flag<'a> {
    pub name: String,
    pub value: Option<&'a str>,
    /// It comes before every operand.
    pub is_leading: bool,
}

pub(crate) struct Operand<'a> {
    pub field: &'a Field,
    /// It follows an option that may take a value, for all that is known.
    pub may_be_value: bool,
    /// It comes after `--`.
    pub is_separated: bool,
}

impl<'a> Arguments<'a> {
    pub(crate) fn new(syntax: &'a Syntax) -> Self {
        Self { syntax, options: Vec::new(), operands: Vec::new() }
    }

    pub(crate) fn parse(mut fields: &'a [Field], syntax: &'a Syntax) -> Self {
        let mut all = Self::new(syntax);
        let (mut is_separated, mut may_be_value) = (false, false);
        while let Some((field, rest)) = fields.split_first() {
            if !is_separated && let Some(rest) = all.take_option(fields) {
                may_be_value = !syntax.complete && all.options.last().is_some_and(|last| last.value.is_none());
                fields = rest;
                continue;
            }
            if field.text == "--" && !is_separated {
                is_separated = true;
            } else {
                all.operands.push(Operand { field, may_be_value, is_separated });
            }
            (fields, may_be_value) = (rest, false);
        }
        all
    }

    /// Takes the first field, with its value, if it is an option. Returns what is left.
    pub(crate) fn take_option(&mut self, fields: &'a [Field]) -> Option<&'a [Field]> {
        let (field, mut rest) = fields.split_first()?;
        let letters = field.text.strip_prefix('-').filter(|letters| !matches!(*letters, "" | "-"))?;
        let mut next = || rest.split_off_first().map(|field| field.text.as_str());
        let is_leading = self.operands.is_empty();
        if letters.starts_with('-') || self.syntax.single_dash {
            let (name, value) = field.text.split_once('=').map_or((&*field.text, None), |it| (it.0, Some(it.1)));
            let name =
                name.strip_prefix('-').filter(|it| self.syntax.single_dash && it.starts_with('-')).unwrap_or(name);
            let is_valued = self.syntax.valued.iter().any(|valued| self.is(name, valued));
            // npm reads `--dry-run false` as one option.
            let is_denied = fields.get(1).is_some_and(|next| next.text == "false");
            let value = value.or_else(|| if is_valued || is_denied { next() } else { None });
            self.options.push(Flag { name: name.into(), value, is_leading });
            return Some(rest);
        }
        let mut letters = letters.chars();
        for _ in 0..LONGEST_OPTION {
            let Some(letter) = letters.next() else { break };
            let name = String::from_iter(['-', letter]);
            let attached = letters.as_str();
            let value = match attached.strip_prefix('=') {
                None if !self.syntax.valued.has(&name) => None,
                None if attached.is_empty() => next(),
                value => value.or(Some(attached)),
            };
            // A letter that is repeated adds nothing, and must not use up the count.
            if value.is_none() {
                letters = attached.trim_start_matches(letter).chars();
            }
            self.options.push(Flag { name, value, is_leading });
            if value.is_some() {
                return Some(rest);
            }
        }
        if letters.next().is_some() {
            self.options.push(Flag {
                name: String::from_iter(['-', hole::Kind::Any.blank()]),
                value: None,
                is_leading,
            });
        }
        Some(rest)
    }

    pub(crate) fn is(&self, given: &str, name: &str) -> bool {
        given == name
            || (self.syntax.abbreviates && given.len() > 2 && given.starts_with("--") && name.starts_with(given))
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        let is_on = |option: &Flag| self.is(&option.name, name) && option.value != Some("false");
        self.options.iter().any(is_on)
    }

    pub(crate) fn has_any(&self, names: &Words) -> bool {
        names.iter().any(|name| self.has(name))
    }

    pub(crate) fn value(&self, name: &str) -> Option<&'a str> {
        self.options.iter().rfind(|option| self.is(&option.name, name))?.value
    }

    pub(crate) fn values(&self, names: &Words) -> impl Iterator<Item = &'a str> {
        let is_named = |option: &&Flag| names.iter().any(|name| self.is(&option.name, name));
        self.options.iter().filter(is_named).filter_map(|option| option.value)
    }

    pub(crate) fn texts(&self) -> impl Iterator<Item = &'a str> + Clone {
        self.operands.iter().map(|operand| operand.field.text.as_str())
    }

    /// It asks for help or for a dry run.
    pub(crate) fn is_rehearsal(&self) -> bool {
        let is_dry = |option: &Flag| match &*option.name {
            "--dry-run" | "--dryrun" | "-dry-run" => {
                Some(option.value.is_none_or(|value| matches!(value, "true" | "client" | "server")))
            }
            _ => None,
        };
        let asks_help = self.options.iter().any(|option| matches!(&*option.name, "--help" | "-help"));
        asks_help || (!self.cancels_dry_run() && self.options.iter().rev().find_map(is_dry) == Some(true))
    }

    pub(crate) fn cancels_dry_run(&self) -> bool {
        self.options.iter().any(|option| option.name.starts_with("--no-dr"))
    }
}
