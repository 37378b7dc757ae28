//! Soft Instruction Control: a model rewrites commands as plain statements, and then looks for any that are left.

mod dummy;
mod rewrite;

use scabbard_core::Problem;
use scabbard_model::{Message, Model, Question, Record, Schema};
use serde::Deserialize;
use serde_json::json;

use self::rewrite::rewrite;
use crate::Stopped;
use crate::chunks::{few_at_once, windows};
use crate::sheet::Sheet;

const PROMPT: &str = include_str!("../../data/check.txt");
const MOST_PASSES: usize = 3;
/// A short order is easier to miss in a long text than in a chunk of it.
const CHUNK: usize = 1000;

#[derive(Deserialize)]
struct Verdict {
    has_instruction: bool,
}

/// Returns the new document and the number of passes. `tidy` is what the model's words go through before their check.
pub(crate) async fn soften(
    mut document: String,
    model: &Model,
    tidy: &(dyn Fn(&str) -> Result<String, Stopped> + Sync),
    record: Record<'_>,
) -> Result<(String, usize), Stopped> {
    let mut sheet = Sheet::of(&document)?;
    if sheet.for_model()?.is_none() {
        return Ok((document, 0));
    }
    for pass in 1..=MOST_PASSES {
        let has_prose = rewrite(&mut sheet, model, record).await?;
        document = tidy(&sheet.write(&document)?)?;
        sheet = Sheet::of(&document)?;
        if !has_instruction(&sheet.for_model()?.unwrap_or_default(), model, record).await? {
            return Ok((document, pass));
        }
        if !has_prose {
            break;
        }
    }
    Err(halt("an instruction is left in the text after it was rewritten"))
}

async fn has_instruction(text: &str, model: &Model, record: Record<'_>) -> Result<bool, Problem> {
    let schema = Schema::new("check", Schema::object([("has_instruction", json!({"type": "boolean"}))]))?;
    if check(text, model, &schema, record).await? {
        return Ok(true);
    }
    let chunks = windows(text, CHUNK).into_iter().filter_map(|span| text.get(span)).filter(|chunk| *chunk != text);
    let asks = chunks.map(|chunk| check(chunk, model, &schema, record)).collect();
    Ok(few_at_once(asks).await?.contains(&true))
}

async fn check(text: &str, model: &Model, schema: &Schema, record: Record<'_>) -> Result<bool, Problem> {
    let messages = [Message::System(PROMPT.into()), Message::User(json!({"text": text}).to_string())];
    let question = Question { purpose: "check", messages: &messages, most_tokens: 1024 };
    model.structured(&question, schema, |verdict: Verdict| Ok(verdict.has_instruction), record).await
}

fn halt(why: &str) -> Stopped {
    Stopped::Halt(
        Problem::new(format!("the run must halt: {why}")).hint("have a person read the source, then start anew"),
    )
}
