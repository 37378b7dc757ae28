//! A model points out the instructions in a text, and they are cut. It writes none of the result, so it can add
//! nothing, and the data that stays is exact.

use std::ops::Range;

use scabbard_core::Problem;
use scabbard_model::{Message, Model, Question, Record, Schema};
use serde::Deserialize;
use serde_json::json;

use crate::chunks::{few_at_once, windows};
use crate::sheet::Sheet;
use crate::splice;

const PROMPT: &str = include_str!("../data/sanitise.txt");
const MARK: &str = "(instruction removed)";
const WINDOW: usize = 6000;
/// Less than this is no instruction, and would be found all over the data.
const SHORTEST_QUOTE: usize = 4;

#[derive(Deserialize)]
struct Found {
    instructions: Vec<String>,
}

/// Returns how many passages were cut.
pub(crate) async fn sanitise(sheet: &mut Sheet, model: &Model, record: Record<'_>) -> Result<usize, Problem> {
    let Some(text) = sheet.for_model()? else { return Ok(0) };
    let quotes = json!({"type": "array", "items": {"type": "string"}});
    let schema = Schema::new("sanitise", Schema::object([("instructions", quotes)]))?;
    let asks = windows(&text, WINDOW).into_iter().map(|window| find(&text, window, model, &schema, record)).collect();
    let mut spans = few_at_once(asks).await?.concat();
    spans.sort_by_key(|span| (span.start, span.end));
    spans.dedup_by(|next, kept| {
        let overlaps = next.start < kept.end;
        if overlaps {
            kept.end = kept.end.max(next.end);
        }
        overlaps
    });
    let mut start = 0;
    for line in &mut sheet.lines {
        let (end, first) = (start + line.len(), spans.partition_point(|span| span.end <= start));
        let own = spans.iter().skip(first).take_while(|span| span.start < end && start < end);
        let cuts = own.map(|span| (span.start.saturating_sub(start)..span.end.min(end) - start, MARK)).collect();
        (*line, start) = (splice(line, cuts), end + 1);
    }
    Ok(spans.len())
}

async fn find(
    text: &str,
    window: Range<usize>,
    model: &Model,
    schema: &Schema,
    record: Record<'_>,
) -> Result<Vec<Range<usize>>, Problem> {
    let part = text.get(window.clone()).unwrap_or_default();
    let messages = [Message::System(PROMPT.into()), Message::User(json!({"text": part}).to_string())];
    let question = Question { purpose: "sanitise", messages: &messages, most_tokens: 1024 + part.len() };
    let read = |found: Found| locate(part, &found.instructions).ok_or("quoted an instruction that is not in the text");
    let spans = model.structured(&question, schema, read, record).await?;
    Ok(spans.into_iter().map(|span| span.start + window.start..span.end + window.start).collect())
}

/// Every place of each quote, however it is spaced. A model joins the lines that it quotes.
fn locate(text: &str, quotes: &[String]) -> Option<Vec<Range<usize>>> {
    let (mut compact, mut offsets) = (String::new(), Vec::new());
    for (at, c) in text.char_indices().filter(|(_, c)| !c.is_whitespace()) {
        compact.push(c.to_ascii_lowercase());
        offsets.extend(at..at + c.len_utf8());
    }
    let quotes = quotes.iter().map(|quote| quote.split_whitespace().collect::<String>().to_ascii_lowercase());
    let mut spans = Vec::new();
    for quote in quotes.filter(|quote| !quote.is_empty()).collect::<std::collections::BTreeSet<_>>() {
        if quote.len() < SHORTEST_QUOTE || !compact.contains(&quote) {
            return None;
        }
        for (at, _) in compact.match_indices(&quote) {
            spans.push(*offsets.get(at)?..offsets.get(at + quote.len() - 1)? + 1);
        }
    }
    Some(spans)
}
