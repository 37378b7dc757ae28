//! Hands all the words of an untrusted answer to the guardrails, and puts what they return in their place. Only the
//! protocol's own words and binary data go round them.

use futures_util::future::BoxFuture;
use scabbard_core::Problem;
use scabbard_monitor::Monitor;
use serde_json::value::{RawValue, to_raw_value};

use crate::wire::{Answer, Object};

/// These hold blocks, or one block.
const HOLDERS: [&str; 4] = ["content", "contents", "messages", "resource"];
/// Of any other member, the name is the server's word too.
const KNOWN: [&str; 14] = [
    "text",
    "structuredContent",
    "isError",
    "uri",
    "name",
    "title",
    "description",
    "annotations",
    "size",
    "_meta",
    "ttlMs",
    "code",
    "message",
    "data",
];
const FIXED: [(&str, &[&str]); 4] = [
    ("type", &["text", "image", "audio", "resource", "resource_link"]),
    ("role", &["user", "assistant"]),
    ("resultType", &["complete"]),
    ("cacheScope", &["public", "private"]),
];

pub trait Screen: Send + Sync {
    /// Takes a JSON list, and gives one of the same shape. What it does goes into the ledger of `run`.
    fn screen<'a>(&'a self, run: &'a Monitor, source: &'a str, json: String)
    -> BoxFuture<'a, Result<String, Withheld>>;
}

pub struct Withheld {
    /// The model reads this, so it has none of the answer's words.
    pub problem: Problem,
    pub halts: bool,
}

type Change<'a> = &'a mut dyn FnMut(&RawValue) -> Option<Box<RawValue>>;

pub(crate) async fn answer(guards: &dyn Screen, run: &Monitor, source: &str, raw: Answer) -> Result<Answer, Withheld> {
    let (Ok(object) | Err(object)) = &raw;
    let unreadable = || Withheld::from(Problem::new("its answer cannot be screened").hint("go on without it"));
    let mut parts = Vec::new();
    let mut collect = |part: &RawValue| {
        parts.push(part.get().to_owned());
        Some(part.to_owned())
    };
    edit(object, &mut collect).ok_or_else(unreadable)?;
    let given = format!("[{}]", parts.join(","));
    let screened = guards.screen(run, source, given.clone()).await?;
    if screened == given {
        return Ok(raw);
    }
    let mut parts = serde_json::from_str::<Vec<Box<RawValue>>>(&screened).unwrap_or_default().into_iter();
    let edited = edit(object, &mut |_| parts.next()).ok_or_else(unreadable)?;
    Ok(if raw.is_ok() { Ok(edited) } else { Err(edited) })
}

fn edit(object: &Object, change: Change) -> Option<Object> {
    let (mut edited, mut others) = (Vec::new(), Vec::new());
    for (key, value) in object.members() {
        let is_holder = HOLDERS.contains(&key);
        let new = if is_holder && let Ok(blocks) = serde_json::from_str::<Vec<Object>>(value.get()) {
            to_raw_value(&blocks.iter().map(|block| edit(block, change)).collect::<Option<Vec<_>>>()?).ok()?
        } else if is_holder && let Ok(block) = serde_json::from_str(value.get()) {
            to_raw_value(&edit(&block, change)?).ok()?
        } else if has_no_words(object, key, value) {
            value.to_owned()
        } else if KNOWN.contains(&key) {
            change(value)?
        } else {
            others.push((key.to_owned(), value.to_owned()));
            continue;
        };
        edited.push((key.to_owned(), new));
    }
    if !others.is_empty() {
        let others: Object = serde_json::from_str(change(&to_raw_value(&Object::from(others)).ok()?)?.get()).ok()?;
        // A name that has been cleaned must not stand in for one of the protocol's.
        if others.members().any(|(key, _)| edited.iter().any(|(own, _)| own == key)) {
            return None;
        }
        edited.extend(others.members().map(|(key, value)| (key.to_owned(), value.to_owned())));
    }
    Some(edited.into())
}

fn has_no_words(block: &Object, key: &str, value: &RawValue) -> bool {
    let text = || serde_json::from_str::<String>(value.get()).ok();
    let is_spelt = |text: &str, more: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || more.contains(c));
    let is_media = || matches!(block.read::<&str>("type"), Some("image" | "audio"));
    match key {
        "mimeType" => text().is_some_and(|kind| kind.len() <= 80 && is_spelt(&kind, "/+-.")),
        "blob" | "data" if key == "blob" || is_media() => text().is_some_and(|bytes| is_spelt(&bytes, "+/=\r\n")),
        _ => FIXED.iter().any(|(name, words)| *name == key && text().is_some_and(|word| words.contains(&&*word))),
    }
}

impl From<Problem> for Withheld {
    fn from(problem: Problem) -> Self {
        Self { problem, halts: false }
    }
}
