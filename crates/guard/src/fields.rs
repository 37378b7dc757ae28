//! The strings of a JSON text, keys too. All else stays as it is written, so that no number is rounded.

use scabbard_core::{Problem, json};

use crate::Stopped;

/// How often JSON is looked for within a string, which is where most tools put theirs.
const DEEPEST: usize = 4;

pub(crate) struct Field<'a> {
    pub text: &'a str,
    pub is_key: bool,
    /// The key right before it.
    pub key: Option<&'a str>,
}

pub(crate) type Change<'a> = &'a mut dyn FnMut(Field) -> Result<String, Stopped>;

/// Puts what `change` makes of each string in its place.
pub(crate) fn edit(document: &str, change: Change) -> Result<String, Stopped> {
    let unreadable = |why| Problem::new(format!("the guards cannot read this value: {why}")).hint("give plain JSON");
    json::check(document).map_err(unreadable)?;
    edit_within(document, change, 0)
}

fn edit_within(document: &str, change: Change, depth: usize) -> Result<String, Stopped> {
    let (mut edited, mut rest) = (String::with_capacity(document.len()), document);
    let (mut key, mut has_new_key) = (None::<String>, false);
    while let Some((before, from)) = rest.find('"').and_then(|at| rest.split_at_checked(at)) {
        let mut literals = serde_json::Deserializer::from_str(from).into_iter::<String>();
        let text = literals.next().and_then(Result::ok).ok_or_else(|| withheld("it has a string that is not text"))?;
        let (literal, after) = from.split_at_checked(literals.byte_offset()).unwrap_or((from, ""));
        let is_key = after.trim_start().starts_with(':');
        let new = match !is_key && is_json(&text) {
            true if depth == DEEPEST => return Err(withheld("it has JSON within strings too many times over")),
            true => edit_within(&text, change, depth + 1)?,
            false => change(Field { text: &text, is_key, key: key.as_deref().filter(|_| before.trim() == ":") })?,
        };
        edited.push_str(before);
        match new == text {
            true => edited.push_str(literal),
            false => edited.push_str(&serde_json::Value::from(new.as_str()).to_string()),
        }
        has_new_key |= is_key && new != text;
        (key, rest) = (is_key.then_some(new), after);
    }
    edited.push_str(rest);
    if has_new_key && json::check(&edited).is_err() && json::check(document).is_ok() {
        return Err(withheld("two of its keys are the same once they are cleaned"));
    }
    Ok(edited)
}

/// A key that appears twice does not stop a model from reading it.
fn is_json(text: &str) -> bool {
    text.trim_start().starts_with(['{', '[', '"'])
        && text.contains('"')
        && serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok()
}

pub(crate) fn withheld(why: &str) -> Stopped {
    Stopped::Flagged(
        Problem::new(format!("the text is withheld: {why}")).hint("go on without it, or have a person read it"),
    )
}
