//! What a tool's result vouches for, and what in it is secret.

use serde_json::Value;

use super::fields::{leaves, structure};
use super::infer::{Name, may_hold_secret};
use super::manifest::{Field, Place};
use super::value::{cards, links, normal};
use super::{Contract, Role};
use crate::glob::name_matches;
use crate::label::Label;

#[derive(Clone, Copy)]
pub(super) enum Found {
    Vouched(Role),
    /// It may be opened and quoted.
    Link,
    Secret,
}

impl Contract {
    pub(super) fn read_result(&self, text: &str, is_error: bool, found: &mut dyn FnMut(Found, &str)) {
        let (output, labels, may_vouch) = (self.output(), self.labels(), !is_error && self.may_vouch());
        let vouching = output.trusted_fields.iter().flatten().map(|field| (field, Found::Vouched(field.role)));
        let vouching =
            vouching.chain(output.trusted_links.iter().map(|field| (field, Found::Link))).filter(|_| may_vouch);
        let fields: Vec<_> = vouching.chain(output.secret_fields.iter().map(|field| (field, Found::Secret))).collect();
        let mut found = |what, value: &str| match what {
            Found::Link => links(value).for_each(|link| found(what, link)),
            _ => found(what, value),
        };
        fields.iter().for_each(|(field, what)| field.in_text(text).into_iter().for_each(|value| found(*what, value)));

        // Only for a tool whose manifest says nothing of its output.
        let infers = may_vouch && output.trusted_fields.is_none() && output.labels.is_none() && !self.is_opaque();
        let is_directory = infers && self.is_directory();
        let (is_secret, is_private) = (labels.has(Label::Secret), labels.has(Label::Private));
        let has_paths = fields.iter().any(|(field, _)| matches!(field.place, Place::Path(_)));
        let is_worth_reading = has_paths || infers || (is_private && may_hold_secret(text));
        if let Some(tree) = is_worth_reading.then(|| structure(text)).flatten() {
            leaves(&tree, &mut Vec::new(), &mut |path, value| {
                for (field, what) in &fields {
                    field
                        .at(path, value)
                        .filter(|_| field.counts_in(&tree, path))
                        .into_iter()
                        .for_each(|value| found(*what, value));
                }
                // The item of a list goes by the list's key.
                let key = path.iter().rfind(|key| key.parse::<usize>().is_err());
                let name = Name::of(key.filter(|_| is_private).map_or("", String::as_str));
                let is_entry = is_directory && (1..=3).contains(&path.len()) && name.names_an_entry();
                let guessed = [
                    (is_entry, Found::Vouched(Role::Destination)),
                    (infers && name.is_identifier(), Found::Vouched(Role::Target)),
                    (name.is_secret(), Found::Secret),
                ];
                guessed.into_iter().filter(|(holds, _)| *holds).for_each(|(_, what)| found(what, value));
            });
        }
        if is_secret {
            // Of a result that is secret as a whole, the words that look like a number or a key.
            let words = text.split(|c: char| !c.is_ascii_alphanumeric() && !"-_+/".contains(c));
            words
                .filter(|word| word.contains(|c: char| c.is_ascii_digit()))
                .for_each(|word| found(Found::Secret, word));
        }
        cards(if is_private || is_secret { text } else { "" }).for_each(|card| found(Found::Secret, &card));
    }
}

impl Field {
    fn in_text<'a>(&self, text: &'a str) -> Vec<&'a str> {
        match &self.place {
            Place::Path(parts) => {
                Vec::from_iter((parts.is_empty() && !self.keys && self.when.is_empty()).then_some(text))
            }
            Place::Pattern(pattern) => {
                pattern.captures_iter(text).filter_map(|found| Some(found.get(1).or(found.get(0))?.as_str())).collect()
            }
        }
    }

    /// Whether the record around `path` meets the conditions. That is what holds the field's last named key.
    fn counts_in(&self, tree: &Value, path: &[String]) -> bool {
        let Place::Path(parts) = &self.place else { return true };
        let mut way = path.iter().take(parts.iter().rposition(|part| part != "*").unwrap_or(parts.len()));
        let record = way.try_fold(tree, |above, key| above.get(key).or_else(|| above.get(key.parse::<usize>().ok()?)));
        self.when.iter().all(|(key, glob)| {
            let value = record.and_then(|record| record.get(key)?.as_str());
            // `*@example.com` must not fit a text that only ends so.
            value.is_some_and(|value| {
                name_matches(glob, value) && (!glob.contains('@') || normal(value).starts_with("mail "))
            })
        })
    }

    /// What the field takes from the `value` at `path`. One that is a list of plain values stands for each of them.
    fn at<'a>(&self, path: &'a [String], value: &'a str) -> Option<&'a str> {
        let Place::Path(parts) = &self.place else { return None };
        let (start, rest) = path.split_at_checked(parts.len())?;
        let taken = match rest {
            [key, ..] if self.keys => key,
            [] if !self.keys => value,
            [place] if !parts.is_empty() && place.parse::<usize>().is_ok() => value,
            _ => return None,
        };
        parts.iter().zip(start).all(|(part, key)| name_matches(part, key)).then_some(taken)
    }
}
