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
    for item in items(text) {
        let rest = match item {
            Item::Setting { name, value, .. } if is_secret(name, value) => {
                parts.push(value);
                continue;
            }
            Item::Setting { value: rest, .. } | Item::Other(rest) => rest,
        };
        if !rest.contains("-----BEGIN ") {
            let words = rest.split(|c: char| c.is_whitespace() || c == ';').filter(|word| !word.contains("://"));
            parts.extend(words.filter(|word| find::looks_random(word)));
            let is_local = as_url(rest).is_some_and(|url| url.is_loopback());
            parts.extend(find::named_values(rest).into_iter().filter(|_| !is_local).filter_map(|span| rest.get(span)));
        }
    }
    parts.into_iter().map(|part| span_of(text, part)).chain(find::in_urls(text, true)).collect()
}

/// Whether all of `value` is secret. URLs and PEM blocks are masked in part.
fn is_secret(name: &str, value: &str) -> bool {
    if find::is_flag(value) || find::is_reference(value) || value.starts_with("-----BEGIN ") {
        return false;
    }
    if let Some(url) = as_url(value) {
        return find::is_secret_name(name) && !url.is_loopback() && url.userinfo.is_none();
    }
    // `user:password@tcp(host)/db` and the like.
    let has_login = !value.contains("://") && value.split_once('@').is_some_and(|(login, _)| login.contains(':'));
    let plain = value.chars().all(|c| c.is_alphanumeric() || " -_.,:/@*~=()<>[]{}$|;\"'".contains(c));
    (find::is_secret_name(name) && !is_setting_about_a_secret(name, value))
        || has_login
        || !plain
        || find::is_uuid(value)
}

/// `TOKEN_MAX_AGE=3600`, `AUTH_STRATEGY=jwt`: the name only starts with a secret's, and the value is a count or a word.
fn is_setting_about_a_secret(name: &str, value: &str) -> bool {
    let last = name.rsplit(['_', '.', '-']).next().unwrap_or(name);
    let may_be_typed = ["PASS", "PWD", "PIN", "SECRET"].iter().any(|word| name.to_ascii_uppercase().contains(word));
    let is_count = value.bytes().all(|byte| byte.is_ascii_digit()) && value.len() <= if may_be_typed { 3 } else { 8 };
    let is_word = !may_be_typed && value.len() <= 10 && value.bytes().all(|byte| byte.is_ascii_lowercase());
    !find::is_secret_name(last) && last.parse::<u32>().is_err() && (is_count || is_word)
}

/// The URL that is all of `value`.
fn as_url(value: &str) -> Option<Url<'_>> {
    let is_scheme = |scheme: &str| scheme.chars().all(|c| c.is_ascii_alphanumeric() || "+-.:".contains(c));
    Url::all(value).next().filter(|_| value.split_once("://").is_some_and(|(scheme, _)| is_scheme(scheme)))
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
                // A shell joins `'a'"b"` into one word.
                let after = rest.get(span_of(rest, value).end + 1..).unwrap_or_default();
                let is_joined = find::quoted(reach).is_some()
                    && after.starts_with(|c: char| !c.is_whitespace() && c != '#' && c != ';');
                let value = if is_joined && !value.contains('\n') { raw.trim_end() } else { value };
                items.push(Item::Setting { name, value, commented });
                // What follows the value on its last line is read as a line of its own.
                used = span_of(rest, value).end;
                used += usize::from(find::quoted(reach).is_some() && !is_joined);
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
