//! `.env` files: which values are secrets, and which a project's tests need to see.

use std::ops::Range;

use super::find::{self, Url};
use super::span_of;
use crate::text::without_bom;

/// A line, or several for a quoted value, in slices of the file.
enum Item<'a> {
    Setting {
        name: &'a str,
        value: &'a str,
        commented: bool,
    },
    /// A comment, or shell code in an `.envrc`.
    Other(&'a str),
}

/// The settings of a `.env` file, in order.
pub fn dotenv_values(text: &str) -> impl Iterator<Item = (&str, &str)> {
    items(text).into_iter().filter_map(|item| match item {
        Item::Setting { name, value, commented: false } => Some((name, value)),
        _ => None,
    })
}

pub(super) fn secrets(text: &str) -> Vec<Range<usize>> {
    let mut parts = Vec::new();
    let mut spans = find::in_urls(text, true);
    for item in items(text) {
        let (rest, whole) = match item {
            Item::Setting { name, value, .. } => (value, is_secret(name, value)),
            Item::Other(line) => (line, false),
        };
        if whole {
            parts.push(rest);
        } else if !rest.contains("-----BEGIN ") {
            let words = rest.split_whitespace().filter(|word| !word.contains("://"));
            parts.extend(words.filter(|word| find::looks_random(word)));
            let offset = span_of(text, rest).start;
            let named = find::named_values(rest).into_iter().filter(|_| !rest.contains("://"));
            spans.extend(named.map(|span| span.start + offset..span.end + offset));
        }
    }
    spans.extend(parts.into_iter().map(|part| span_of(text, part)));
    spans
}

/// Whether all of `value` is secret. URLs and PEM blocks are masked in part elsewhere.
fn is_secret(name: &str, value: &str) -> bool {
    if find::is_flag(value) || find::is_reference(value) || value.starts_with("-----BEGIN ") {
        return false;
    }
    if let Some(url) = Url::all(value).next().filter(|_| !value.starts_with('{')) {
        return find::is_secret_name(name) && !url.is_loopback() && url.userinfo.is_none();
    }
    // `user:password@tcp(host)/db` and the like.
    let has_login = value.split_once('@').is_some_and(|(login, _)| login.contains(':'));
    let plain = value.chars().all(|c| c.is_alphanumeric() || " -_.,:/@*~=()<>[]{}$\"'".contains(c));
    find::is_secret_name(name) || has_login || !plain
}

fn items(text: &str) -> Vec<Item<'_>> {
    let mut items = Vec::new();
    let mut rest = without_bom(text);
    while !rest.is_empty() {
        let line = rest.split(['\n', '\r']).next().unwrap_or_default();
        let mut used = line.len() + 1;
        match setting(line) {
            None => items.push(Item::Other(line)),
            Some((name, raw)) => {
                let commented = line.trim_start().starts_with('#');
                let start = span_of(rest, raw).start;
                let reach = if commented { raw } else { rest.get(start..).unwrap_or_default() };
                let value =
                    find::quoted(reach).unwrap_or_else(|| raw.split(" #").next().unwrap_or_default().trim_end());
                items.push(Item::Setting { name, value, commented });
                // What follows the value on its last line is read as a line of its own.
                used = span_of(rest, value).end;
                used += usize::from(find::quoted(reach).is_some());
            }
        }
        rest = rest.get(used..).unwrap_or_default();
    }
    items
}

/// Splits `[#] [export] NAME=VALUE`.
fn setting(line: &str) -> Option<(&str, &str)> {
    let line = line.trim_start_matches([' ', '\t', '#']);
    let (name, value) = line.strip_prefix("export ").unwrap_or(line).split_once('=')?;
    let name = name.trim();
    let valid = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c));
    // A line of base64 ends in `=` too.
    let base64 = value.trim_matches('=').is_empty() && !name.contains('_') && find::looks_random(name);
    (valid && !base64).then(|| (name, value.trim_start()))
}
