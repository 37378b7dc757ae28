//! Finds secrets in text and puts placeholders of the same shape in their place.

mod dotenv;
mod find;
mod placeholder;
mod tree;
mod words;

use std::ops::Range;
use std::sync::LazyLock;

use serde::Deserialize;

pub use self::dotenv::dotenv_values;
pub use self::find::{is_token, referenced_variable};
pub use self::placeholder::Placeholders;
pub(crate) use self::words::redact_arguments;
use crate::glob::name_matches;

/// How much of a file is taken to be secret.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SecretKind {
    /// Every value that is not plainly harmless.
    Dotenv,
    /// Only values shaped like real tokens.
    Template,
    /// As `Config`, and random parts of URLs too.
    Strict,
    /// All of it.
    Key,
    /// Tokens, private keys, passwords in URLs and the values of settings with secret names.
    Config,
}

/// Text with its secrets replaced.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Masked {
    pub text: String,
    pub swaps: Vec<Swap>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Swap {
    pub real: String,
    pub placeholder: String,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Patterns {
    dotenv: Vec<String>,
    templates: Vec<String>,
    backups: Vec<String>,
    keys: Vec<String>,
    configs: Vec<String>,
    prefixes: Vec<String>,
    words: Vec<String>,
    whole_words: Vec<String>,
    harmless_endings: Vec<String>,
    harmless_names: Vec<String>,
}

#[expect(clippy::expect_used, reason = "the file is compiled in, and every test of this module parses it")]
static PATTERNS: LazyLock<Patterns> =
    LazyLock::new(|| toml::from_str(include_str!("../../data/secrets.toml")).expect("secrets.toml is valid"));

impl SecretKind {
    /// The kind of a file with this name, if the name is a secret file's.
    pub fn of(name: &str) -> Option<Self> {
        let name = PATTERNS.backups.iter().find_map(|ending| name.strip_suffix(ending)).unwrap_or(name);
        // This runs on every file of a workspace, and most names differ from a pattern in their last byte.
        let last = name.as_bytes().last();
        let may_fit = |pattern: &&String| pattern.ends_with('*') || pattern.as_bytes().last() == last;
        let any = |patterns: &[String]| patterns.iter().filter(may_fit).any(|pattern| name_matches(pattern, name));
        if any(&PATTERNS.dotenv) {
            Some(if any(&PATTERNS.templates) { Self::Template } else { Self::Dotenv })
        } else if any(&PATTERNS.keys) {
            Some(Self::Key)
        } else {
            any(&PATTERNS.configs).then_some(Self::Config)
        }
    }

    /// The secret parts of `text`, in order and apart.
    pub fn find(self, text: &str) -> Vec<Range<usize>> {
        let mut spans = find::private_keys(text);
        match self {
            Self::Key if !text.contains("-----BEGIN ") => spans.push(0..text.trim_end().len()),
            Self::Key => {}
            Self::Template => spans.extend(find::tokens(text)),
            Self::Dotenv => spans.extend(dotenv::secrets(text).into_iter().chain(find::tokens(text))),
            Self::Config | Self::Strict => {
                spans.extend(find::tokens(text));
                spans.extend(find::in_urls(text, self == Self::Strict));
                spans.extend(find::named_values(text));
            }
        }
        spans.retain(|span| !span.is_empty());
        spans.sort_by_key(|span| span.start);
        spans.dedup_by(|next, kept| {
            let overlaps = next.start < kept.end;
            if overlaps {
                kept.end = kept.end.max(next.end);
            }
            overlaps
        });
        spans
    }
}

impl Placeholders {
    /// Masks the secrets in `text`, the content of `file`, but for those that `is_public` knows.
    pub fn mask(&self, file: &str, text: &str, kind: SecretKind, mut is_public: impl FnMut(&str) -> bool) -> Masked {
        let mut masked = Masked::default();
        let mut done = 0;
        for span in kind.find(text) {
            let Some(real) = text.get(span.clone()).filter(|real| !is_public(real)) else { continue };
            let placeholder = self.within(file, real);
            masked.text.extend([text.get(done..span.start).unwrap_or_default(), &placeholder]);
            masked.swaps.push(Swap { real: real.into(), placeholder });
            done = span.end;
        }
        masked.text.push_str(text.get(done..).unwrap_or_default());
        masked
    }
}

/// `text` with the `known` values, and whatever else is shaped like a token, replaced by `[secret]`.
pub fn redact<'a>(text: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let mut text = text.to_owned();
    for value in known {
        if text.contains(value) {
            text = text.replace(value, "[secret]");
        }
    }
    for span in SecretKind::Template.find(&text).into_iter().rev() {
        text.replace_range(span, "[secret]");
    }
    for span in find::userinfo(&text).into_iter().rev() {
        text.replace_range(span, "[secret]");
    }
    text
}

/// Where `part`, a slice of `whole`, lies in it.
fn span_of(whole: &str, part: &str) -> Range<usize> {
    let start = part.as_ptr().addr().saturating_sub(whole.as_ptr().addr());
    start..start + part.len()
}
