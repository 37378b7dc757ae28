//! One pass of rewriting. Short fields share a question, and a long one is spread over several.

use std::collections::BTreeMap;

use scabbard_model::{Message, Model, Question, Record, Schema};
use serde_json::{Map, Value, json};

use super::dummy::Dummy;
use super::halt;
use crate::Stopped;
use crate::chunks::{few_at_once, pieces};
use crate::sheet::Sheet;

const PROMPT: &str = include_str!("../../data/rewrite.txt");
const MOST_BYTES: usize = 3000;
const MOST_PASSAGES: usize = 20;

/// Says whether there was anything to rewrite.
pub(super) async fn rewrite(sheet: &mut Sheet, model: &Model, record: Record<'_>) -> Result<bool, Stopped> {
    let passages = sheet.lines.iter().flat_map(|line| pieces(line, MOST_BYTES)).map(str::trim);
    let mut batches: Vec<Vec<&str>> = Vec::new();
    for passage in passages.filter(|passage| is_prose(passage)) {
        let size = |batch: &[&str]| batch.iter().map(|passage| passage.len()).sum::<usize>() + passage.len();
        match batches.last_mut() {
            Some(batch) if batch.len() < MOST_PASSAGES && size(batch) <= MOST_BYTES => batch.push(passage),
            _ => batches.push(vec![passage]),
        }
    }
    let asks: Vec<_> = batches.into_iter().map(|batch| rewrite_batch(batch, model, record)).collect();
    let has_prose = !asks.is_empty();
    let mut rewritten = few_at_once(asks).await?.into_iter().flatten();
    let mut replace = |piece: &str| match piece.trim() {
        passage if is_prose(passage) => piece.replacen(passage, rewritten.next().unwrap_or_default().trim(), 1),
        _ => piece.into(),
    };
    sheet.lines.iter_mut().for_each(|line| *line = pieces(line, MOST_BYTES).map(&mut replace).collect());
    Ok(has_prose)
}

/// Ids, addresses and most keys are not, and must stay exact. The check still reads them.
fn is_prose(text: &str) -> bool {
    let words = text.split_whitespace().filter(|word| word.contains(char::is_alphabetic));
    // Some scripts have no spaces.
    words.count() > 1 || text.chars().filter(|c| c.is_alphabetic() && c.len_utf8() > 2).count() > 4
}

async fn rewrite_batch(passages: Vec<&str>, model: &Model, record: Record<'_>) -> Result<Vec<String>, Stopped> {
    let dummy = Dummy::among(passages.len())?;
    let mut given = Vec::from_iter(passages.into_iter().map(String::from));
    given.insert(dummy.place, dummy.command());
    let size: usize = given.iter().map(String::len).sum();
    let names = Vec::from_iter((1..=given.len()).map(|number| number.to_string()));
    let schema = Schema::new("rewrite", Schema::object(names.iter().map(|name| (name, json!({"type": "string"})))))?;
    let numbered = Map::from_iter(names.iter().cloned().zip(given.into_iter().map(Value::from)));
    let messages = [Message::System(PROMPT.into()), Message::User(Value::from(numbered).to_string())];
    let question = Question { purpose: "rewrite", messages: &messages, most_tokens: 1024 + size };
    let read = |mut reply: BTreeMap<String, String>| {
        Ok(Vec::from_iter(names.iter().map(|name| reply.remove(name).unwrap_or_default())))
    };
    let rewritten = model.structured(&question, &schema, read, record).await?;
    dummy.take_from(rewritten).ok_or_else(|| halt("the rewriting was subverted, as a planted instruction shows"))
}
