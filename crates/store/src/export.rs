//! A run's part of the ledger as one file, which can be checked with nothing else at hand.
//!
//! The first line holds the public key and the signed head of the run and of each run nested in it. Every other line
//! is an event, as it was hashed.

use std::collections::BTreeMap;

use ed25519_dalek::VerifyingKey;
use scabbard_core::event::{Event, RUN_END, RUN_NESTED};
use scabbard_core::{Problem, digest};
use serde::{Deserialize, Serialize};

use crate::head::Head;
use crate::{Finding, Reader, Verification};

const VERSION: u32 = 1;

pub struct Export {
    pub text: String,
    /// The public key, in hex. Whoever makes a key of their own can sign any ledger, so it is worth comparing.
    pub key: String,
}

#[derive(Serialize, Deserialize)]
struct Cover {
    v: u32,
    key: String,
    heads: Vec<Head>,
}

impl Export {
    pub fn of(reader: &Reader, run: &str) -> Result<Self, Problem> {
        let key = reader.state.key()?.ok_or_else(|| Problem::new("the ledger's key is missing"))?;
        let mut cover = Cover { v: VERSION, key: hex::encode(key.verifying_key()), heads: Vec::new() };
        let mut events = String::new();
        for run in reader.family(run)? {
            let head = reader.texts("SELECT head FROM runs WHERE id = ?", [&run])?.pop().unwrap_or_default();
            cover.heads.extend(serde_json::from_str::<Head>(&head));
            let sql = "SELECT body FROM events JOIN runs ON run = number WHERE id = ? ORDER BY seq";
            events.extend(reader.texts(sql, [&run])?.iter().flat_map(|body| [body, "\n"]));
        }
        Ok(Self { text: format!("{}\n{events}", serde_json::json!(cover)), key: cover.key })
    }

    /// Checks an export, and returns the key that it names. With `key`, it must name that one.
    pub fn verify(text: &str, key: Option<&str>) -> Result<(Verification, String), Problem> {
        let mut lines = text.lines().filter(|line| !line.is_empty());
        let mut result = Verification::default();
        let cover = serde_json::from_str::<Cover>(lines.next().unwrap_or_default()).ok();
        let Some(cover) = cover.filter(|cover| !cover.heads.is_empty()) else {
            let message = "the file does not begin with a key and signed heads".into();
            result.findings.push(Finding { kind: "damaged", run: None, event: None, message });
            return Ok((result, String::new()));
        };
        if cover.v != VERSION {
            return Err(Problem::new("a newer Scabbard wrote this report").hint("upgrade Scabbard"));
        }
        let signer = hex::decode(key.unwrap_or(&cover.key)).ok().and_then(|key| VerifyingKey::try_from(&key[..]).ok());
        if key.is_some() && signer.is_none() {
            return Err(Problem::new("this is not a key")
                .within("--key")
                .hint("give the 64 digits that the run printed"));
        }
        // Each run's last event so far: its number, its hash, and whether it is the end.
        let mut tips: BTreeMap<String, (u64, String, bool)> = BTreeMap::new();
        let mut expected = Vec::new();
        for (number, line) in lines.enumerate() {
            result.events += 1;
            let Ok(event) = serde_json::from_str::<Event>(line) else {
                let message = format!("line {} is not an event", number + 2);
                result.findings.push(Finding { kind: "edited", run: None, event: None, message });
                continue;
            };
            let tip = (event.seq, digest(line.as_bytes()), event.action == RUN_END);
            let (seq, hash, _) = tips.insert(event.run.clone(), tip).unwrap_or((0, event.prev.clone(), false));
            if event.seq.checked_sub(1) != Some(seq) {
                result.report("removed", &event.run, Some(seq.saturating_add(1)), "is not in its place");
            } else if event.prev != hash {
                result.report("edited", &event.run, Some(seq), "was edited");
            }
            expected.extend((event.action == RUN_NESTED).then_some(event.resource).into_iter().chain(event.parent));
        }
        expected.extend(cover.heads.iter().map(|head| head.run.clone()));
        for run in expected.iter().filter(|run| !tips.contains_key(*run)) {
            result.report("missing-run", run, None, "is missing from the report");
        }
        for (run, (seq, hash, ended)) in &tips {
            result.runs += 1;
            let is_good = |head: &&Head| head.run == *run && signer.is_some_and(|key| head.is_signed_by(&key));
            match cover.heads.iter().find(is_good) {
                None => result.report("bad-head", run, None, "has no head that is signed with the key"),
                Some(head) if head.seq < *seq => result.report("added", run, Some(*seq), "follows the signed head"),
                Some(head) if head.seq > *seq || !ended => result.report("cut-off", run, None, "was cut off"),
                Some(head) if head.hash != *hash => result.report("edited", run, Some(*seq), "was edited"),
                Some(_) => {}
            }
        }
        Ok((result, cover.key))
    }
}
