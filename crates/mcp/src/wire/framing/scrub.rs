//! Removes secrets from what a server says, however JSON spells them.

use std::borrow::Cow;

use serde_json::Value;

use super::{Malformed, Message};

/// A message's strings are often JSON themselves, and so are theirs.
const DEEPEST: usize = 3;

impl Message {
    pub(super) fn without(self, secrets: &[String]) -> Result<Self, Malformed> {
        if secrets.is_empty() {
            return Ok(self);
        }
        match text(&String::from_utf8_lossy(&self.encode()), secrets) {
            Cow::Borrowed(_) => Ok(self),
            Cow::Owned(scrubbed) => Self::parse(scrubbed.as_bytes()),
        }
    }
}

pub(super) fn text<'a>(text: &'a str, secrets: &[String]) -> Cow<'a, str> {
    scrub(text, secrets, DEEPEST)
}

fn scrub<'a>(text: &'a str, secrets: &[String], depth: usize) -> Cow<'a, str> {
    let (mut changed, mut kept_to) = (String::new(), 0);
    for (start, literal) in literals(text).filter(|(_, literal)| depth > 0 && literal.contains('\\')) {
        let Ok(meant) = serde_json::from_str::<String>(literal) else { continue };
        if let Cow::Owned(scrubbed) = scrub(&meant, secrets, depth - 1) {
            changed.extend([text.get(kept_to..start).unwrap_or_default(), &Value::from(scrubbed).to_string()]);
            kept_to = start + literal.len();
        }
    }
    let text =
        if kept_to == 0 { Cow::Borrowed(text) } else { (changed + text.get(kept_to..).unwrap_or_default()).into() };
    let remove = |text: Cow<'a, str>, secret: &String| match text.contains(secret) {
        true => text.replace(secret, "[secret]").into(),
        false => text,
    };
    secrets.iter().fold(text, remove)
}

/// Each text in quotes, with them, and where it starts.
fn literals(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let mut bytes = text.bytes().enumerate();
    std::iter::from_fn(move || {
        let (start, _) = bytes.find(|(_, byte)| *byte == b'"')?;
        loop {
            match bytes.next()? {
                (end, b'"') => return Some((start, text.get(start..=end)?)),
                (_, b'\\') => drop(bytes.next()),
                _ => {}
            }
        }
    })
}
