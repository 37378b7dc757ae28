//! `scabbard memory`.

use std::io::{self, IsTerminal, Read};

use scabbard_core::plan::parse_duration;
use scabbard_core::text::{printable, without_bom};
use scabbard_runtime::{Entry, EntryState, Listed, Past, Problem, Recalled, Remembering, Shown};
use serde_json::{Value, json};

use crate::arguments::{Chosen, Memory};
use crate::control::list;
use crate::ledger::clock;
use crate::printer::{self, count};
use crate::{NEGATIVE_FINDING, past};

pub(crate) fn execute(command: Memory) -> Result<u8, Problem> {
    match command {
        Memory::List { all, json } => {
            let entries = past()?.entries(if all { Listed::All } else { Listed::Usual })?;
            list(&entries, json, fields, print_row, "this project has no memory yet");
        }
        Memory::Show { id, json } => return show(&past()?.show(&id)?, json),
        Memory::Review { id, json } => review(&past()?, id, json)?,
        Memory::Release { chosen, force } => for_each(chosen, |past, id| release(past, id, force))?,
        Memory::Revoke(chosen) => for_each(chosen, drop_entry)?,
        Memory::Search { words, limit, json } => search(&words.join(" "), limit, json)?,
        Memory::Remember { text, expires, max_recalls, confidence, private } => {
            let mut wish = Remembering::default();
            (wish.text, wish.lifetime) = (
                if text == ["-"] { read_input()? } else { text.join(" ") },
                expires.as_deref().map(parse_duration).transpose()?,
            );
            (wish.recall_limit, wish.confidence, wish.private) = (max_recalls, confidence, private);
            printer::data(Past::remember(wish)?);
        }
        Memory::RotateKey => printer::notice(&format!("memory is now signed with the key {}", past()?.rotate_key()?)),
    }
    Ok(0)
}

fn show(shown: &Shown, as_json: bool) -> Result<u8, Problem> {
    if as_json {
        printer::json(&whole(shown));
    } else {
        let mut all = fields(&shown.entry);
        all.as_object_mut().map(|all| all.insert("verified".into(), shown.is_signed.into()));
        for (name, value) in
            all.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null() && **value != json!([]))
        {
            printer::data(printable(&format!(
                "{name:13} {}",
                value.as_str().map_or_else(|| value.to_string(), Into::into)
            )));
        }
        printer::data("");
        print_or_say(&shown.content, "");
    }
    Ok(if shown.is_signed { 0 } else { NEGATIVE_FINDING })
}

fn review(past: &Past, id: Option<String>, as_json: bool) -> Result<(), Problem> {
    let ids = id.map_or_else(|| waiting(past), |id| Ok(vec![id]))?;
    let asks = !as_json && io::stdin().is_terminal() && io::stdout().is_terminal();
    for id in &ids {
        let shown = past.show(id)?;
        if as_json {
            printer::json(&whole(&shown));
            continue;
        }
        past.why(shown.entry.id.as_ref())?
            .iter()
            .flat_map(|story| story.lines())
            .all(|line| printer::data(printable(&line)));
        print_or_say(&shown.patch, "    ");
        printer::data("");
        if asks {
            let is_held = shown.entry.state == EntryState::Quarantined;
            printer::message(format_args!(
                "{} [r]elease it, [d]rop it, or leave it for [l]ater?",
                if is_held { "This is held." } else { "This labels its readers." }
            ));
            let answer = io::stdin().lines().next().and_then(Result::ok).unwrap_or_default();
            match answer.trim() {
                "r" | "release" => release(past, id, false),
                "d" | "drop" => drop_entry(past, id),
                _ => Ok(()),
            }
            .unwrap_or_else(|problem| printer::problem(&problem));
        }
    }
    match ids.len() {
        0 if !as_json => printer::notice("nothing waits for review"),
        number if !asks && !as_json => printer::notice(&format!(
            "{} to review; `scabbard memory release ID` accepts one, and `scabbard memory revoke ID` drops it",
            count(number as u64, "change")
        )),
        _ => {}
    }
    Ok(())
}

fn release(past: &Past, id: &str, force: bool) -> Result<(), Problem> {
    past.release(id, force).map(|entry| printer::notice(&format!("released {}: {}", entry.id, entry.source)))
}

fn drop_entry(past: &Past, id: &str) -> Result<(), Problem> {
    let (entry, notices) = past.drop_entry(id)?;
    printer::notice(&format!("dropped {}: {}", entry.id, entry.source));
    notices.iter().for_each(|notice| printer::notice(notice));
    Ok(())
}

/// One failure does not spare the rest.
fn for_each(chosen: Chosen, work: impl Fn(&Past, &str) -> Result<(), Problem>) -> Result<(), Problem> {
    let past = past()?;
    let ids = if chosen.all { waiting(&past)? } else { chosen.ids };
    let mut problems: Vec<_> = ids.iter().filter_map(|id| work(&past, id).err()).collect();
    let last = problems.pop();
    problems.iter().for_each(printer::problem);
    last.map_or(Ok(()), Err)
}

fn waiting(past: &Past) -> Result<Vec<String>, Problem> {
    Ok(past.entries(Listed::AwaitingReview)?.into_iter().map(|entry| entry.id).collect())
}

fn search(query: &str, limit: usize, as_json: bool) -> Result<(), Problem> {
    if let Some(recalled) = Past::recall(query, limit) {
        let line = |record: &Recalled| {
            printer::data(format_args!("{}  {}", record.id, clock(&record.created)))
                && printer::text(&record.content, "    ")
        };
        return recalled
            .map(|records| list(&records, as_json, |record| json!(record), line, "nothing is remembered that fits"));
    }
    let past = past()?;
    let found = past.entries(Listed::Matching(query))?.into_iter().take(limit).map(|entry| past.show(&entry.id));
    let line = |shown: &Shown| {
        let is_hit =
            |line: &&str| query.split_whitespace().any(|word| line.to_lowercase().contains(&word.to_lowercase()));
        let content = shown.content.as_deref().unwrap_or_default();
        let excerpt = content.lines().find(is_hit).or(content.lines().next()).unwrap_or_default();
        print_row(&shown.entry) && printer::text(&format!("{excerpt:.200}"), "    ")
    };
    list(&found.collect::<Result<Vec<_>, _>>()?, as_json, whole, line, "no entry fits");
    Ok(())
}

fn read_input() -> Result<String, Problem> {
    let text = io::read_to_string(io::stdin().take(1 << 17));
    text.map(|text| without_bom(&text).into())
        .map_err(|error| Problem::new(format!("cannot read the text: {error}")).hint("give up to 64 KiB of UTF-8"))
}

fn print_row(entry: &Entry) -> bool {
    let passes = Some(entry.passes().names().join(", "))
        .filter(|labels| !labels.is_empty())
        .map(|labels| format!(" ({labels})"));
    let by = entry.provenance.run.as_ref().map_or("you".into(), |run| format!("run {run}"));
    let (state, kind, created) = (entry.state.name(), entry.kind.name(), clock(&entry.created));
    printer::data(printable(&format!(
        "{}  {state:11}  {kind:12}  {created}  {}, by {by}{}",
        entry.id,
        entry.source,
        passes.unwrap_or_default()
    )))
}

fn print_or_say(text: &Result<String, &str>, indent: &str) {
    let _ = printer::text(&text.clone().unwrap_or_else(|why| format!("({why})")), indent);
}

fn fields(entry: &Entry) -> Value {
    let provenance = &entry.provenance;
    json!({
        "id": entry.id, "source": entry.source, "state": entry.state.name(), "reason": entry.reason, "kind": entry.kind.name(),
        "hash": entry.hash, "previous": entry.previous, "run": provenance.run, "intent": provenance.intent, "step": provenance.step,
        "call": provenance.call, "capability": provenance.capability, "labels": provenance.labels, "rule": provenance.rule,
        "reviewer": entry.reviewer, "created": entry.created, "expires": entry.expires, "recalled": entry.recalled,
        "recalls": entry.recalls, "recall_limit": entry.recall_limit, "confidence": entry.confidence, "shared": entry.shared,
        "signer": entry.signer, "signature": entry.signature,
    })
}

fn whole(shown: &Shown) -> Value {
    let more = [
        ("verified", json!(shown.is_signed)),
        ("content", json!(shown.content.as_ref().ok())),
        ("patch", json!(shown.patch.as_ref().ok())),
    ];
    let mut all = fields(&shown.entry);
    all.as_object_mut().into_iter().for_each(|all| all.extend(more.clone().map(|(name, value)| (name.into(), value))));
    all
}
