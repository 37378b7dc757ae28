//! Checking the ledger against its hashes and signed heads.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use ed25519_dalek::VerifyingKey;
use scabbard_core::Problem;
use scabbard_core::digest;
use scabbard_core::event::{Event, PRUNE, RUN_END};

use crate::head::{Head, HeadFile};
use crate::{Reader, State};

/// What the ledger calls the chain that records a pruning.
pub(crate) const COMMAND: &str = "scabbard prune";

/// The result of checking a ledger.
#[derive(Debug, Default)]
pub struct Verification {
    pub runs: u64,
    pub events: u64,
    /// Events that are chained but come after the last signed head, in runs that are alive or were interrupted.
    pub unsigned: u64,
    pub findings: Vec<Finding>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Finding {
    /// `edited`, `removed`, `reordered`, `cut-off`, `added`, `missing-run`, `bad-head` or `damaged`.
    pub kind: &'static str,
    pub run: Option<String>,
    pub event: Option<String>,
    pub message: String,
}

struct RunRow {
    number: i64,
    id: String,
    workspace: String,
    head: Option<String>,
}

struct Checker<'a> {
    reader: &'a Reader,
    key: Option<VerifyingKey>,
    /// The text of each head file.
    files: BTreeMap<String, String>,
    result: Verification,
}

impl Verification {
    /// Checks every run, or only the one whose id starts with `only`.
    pub fn of(state: &State, only: Option<&str>) -> Result<Self, Problem> {
        // Files are read before the database, which a live run writes first.
        let mut files = BTreeMap::new();
        for entry in fs::read_dir(state.heads()).into_iter().flatten().flatten() {
            let run = entry.file_name().to_string_lossy().into_owned();
            let text = HeadFile::read(state, &run).unwrap_or_else(|error| error.to_string());
            files.insert(run, text);
        }
        let damaged = |problem: &dyn std::fmt::Display| {
            let message = format!("the ledger cannot be read: {problem}");
            Self { findings: vec![Finding { kind: "damaged", run: None, event: None, message }], ..Self::default() }
        };
        let (reader, key) = match Reader::open(state).and_then(|reader| Ok((reader, state.key()?))) {
            Ok(opened) => opened,
            Err(problem) => return Ok(damaged(&problem)),
        };
        let key = key.map(|key| key.verifying_key());
        let mut checker = Checker { reader: &reader, key, files, result: Self::default() };
        if let Err(error) = checker.check_all(only.unwrap_or_default()) {
            return Ok(damaged(&error));
        }
        if let Some(prefix) = only.filter(|_| checker.result.findings.is_empty()) {
            reader.find(prefix)?;
        }
        Ok(checker.result)
    }

    pub(crate) fn report(&mut self, kind: &'static str, run: &str, seq: Option<u64>, what: &str) {
        let event = seq.map(|seq| format!("{run}-{seq}"));
        let message =
            event.as_ref().map_or_else(|| format!("run {run} {what}"), |event| format!("event {event} {what}"));
        self.findings.push(Finding { kind, run: Some(run.into()), event, message });
    }
}

impl Checker<'_> {
    fn check_all(&mut self, prefix: &str) -> rusqlite::Result<()> {
        let db = &self.reader.db;
        let _snapshot = db.unchecked_transaction()?;
        let mut query = db.prepare("SELECT number, id, workspace, head FROM runs ORDER BY number")?;
        let row = |row: &rusqlite::Row| {
            Ok(RunRow { number: row.get(0)?, id: row.get(1)?, workspace: row.get(2)?, head: row.get(3)? })
        };
        let runs = query.query_map([], row)?.collect::<Result<Vec<_>, _>>()?;
        let present: BTreeMap<_, _> = runs.iter().map(|run| (run.id.clone(), run.number)).collect();
        let mut expected: Vec<_> =
            self.files.iter().filter(|(_, text)| !text.is_empty()).map(|f| f.0.clone()).collect();
        let mut before: Option<&RunRow> = None;
        for run in &runs {
            if run.id.starts_with(prefix)
                && let Some(first) = self.check_run(run)?
            {
                let follows_present = first.previous_run.as_ref().is_none_or(|id| present.contains_key(id));
                if follows_present && first.previous_run.as_ref() != before.map(|before| &before.id) {
                    self.report("reordered", &run.id, None, "is out of its place among the runs");
                }
                expected.extend(first.previous_run);
            }
            before = Some(run);
        }
        expected.sort();
        expected.dedup();
        for run in expected.iter().filter(|run| run.starts_with(prefix) && !present.contains_key(*run)) {
            self.report("missing-run", run, None, "is missing from the ledger");
        }
        if !self.result.findings.is_empty() {
            let pruned = self.pruned(&runs)?;
            self.result.findings.retain(|finding| finding.run.as_ref().is_none_or(|run| !pruned.contains(run)));
        }
        Ok(())
    }

    /// The runs that a whole and signed chain says were pruned.
    fn pruned(&mut self, runs: &[RunRow]) -> rusqlite::Result<BTreeSet<String>> {
        let sql = "SELECT id FROM runs CROSS JOIN events ON run = number AND seq = 1 \
                   WHERE instr(body, ?1) AND instr(body, '\"upkeep\":true')";
        let named = format!("\"resource\":\"{COMMAND}\"");
        let (ids, mut pruned) = (self.reader.texts(sql, [named]).unwrap_or_default(), BTreeSet::new());
        for run in runs.iter().filter(|run| ids.contains(&run.id)) {
            let others = std::mem::take(&mut self.result);
            self.check_run(run)?;
            let own = std::mem::replace(&mut self.result, others);
            if own.findings.is_empty() && own.unsigned == 0 {
                let events = self.reader.all_events(&run.id).unwrap_or_default();
                pruned.extend(events.into_iter().filter(|event| event.action == PRUNE).flat_map(|event| event.steps));
            }
        }
        Ok(pruned)
    }

    /// Returns the run's first event, if it is intact.
    fn check_run(&mut self, run: &RunRow) -> rusqlite::Result<Option<Event>> {
        self.result.runs += 1;
        let heads = self.heads(run);
        let signed = heads.iter().map(|head| head.seq).max().unwrap_or(0);
        let mut query =
            self.reader.db.prepare_cached("SELECT seq, hash, body FROM events WHERE run = ? ORDER BY seq")?;
        let mut rows = query.query([run.number])?;
        let (mut first, mut last, mut ended) = (None, 0, false);
        // The hash of the event before, unless that one is already reported.
        let mut link: Option<String> = None;
        while let Some(row) = rows.next()? {
            let seq = row.get::<_, i64>(0)?.max(0).cast_unsigned();
            let (stored, body) = (row.get_ref(1)?.as_bytes()?, row.get_ref(2)?.as_bytes()?);
            let hash = digest(body);
            self.result.events += 1;
            if seq > last + 1 {
                let what = if seq == last + 2 { "was removed".into() } else { format!("to -{} were removed", seq - 1) };
                self.report("removed", &run.id, Some(last + 1), &what);
                link = None;
            }
            let unsigned = heads.iter().any(|head| head.seq == seq && head.hash != hash);
            let before = link.take();
            match serde_json::from_slice::<Event>(body) {
                Ok(event) if event.seq != seq || event.run != run.id => {
                    self.report(
                        "reordered",
                        &run.id,
                        Some(seq),
                        &format!("was reordered: {} is in its place", event.id),
                    );
                }
                Ok(_) if ended => self.report("added", &run.id, Some(seq), "was added after the end of its run"),
                Ok(event) if hash.as_bytes() == stored && !unsigned => {
                    if before.is_some_and(|before| before != event.prev) {
                        self.report("edited", &run.id, Some(last), "was edited");
                    }
                    (link, ended) = (Some(hash), event.action == RUN_END);
                    first = first.or(Some(event).filter(|_| seq == 1));
                }
                _ => self.report("edited", &run.id, Some(seq), "was edited"),
            }
            last = seq;
        }
        if last < signed {
            let what = format!("and all after it were cut off: the signed head is event {signed}");
            self.report("cut-off", &run.id, Some(last + 1), &what);
        } else if ended && signed < last && !heads.is_empty() {
            self.report("bad-head", &run.id, None, "has an end that no head signs");
        }
        if first.as_ref().is_some_and(|first: &Event| first.workspace.as_deref().unwrap_or_default() != run.workspace) {
            self.report("edited", &run.id, None, "is filed under another workspace than it ran in");
        }
        self.result.unsigned += last.saturating_sub(signed);
        Ok(first)
    }

    /// The run's heads that bear a good signature.
    fn heads(&mut self, run: &RunRow) -> Vec<Head> {
        // A run that began after the files were listed has one by now.
        let file = self
            .files
            .get(&run.id)
            .cloned()
            .or_else(|| HeadFile::read(&self.reader.state, &run.id).ok().map(|_| String::new()));
        let mut heads = Vec::new();
        for (place, text) in [("in the database", run.head.clone()), ("outside the database", file)] {
            let head = text.as_deref().and_then(|text| serde_json::from_str::<Head>(text).ok());
            match head.filter(|head| head.run == run.id && self.key.is_some_and(|key| head.is_signed_by(&key))) {
                Some(head) => heads.push(head),
                None if text.is_none() => self.report("bad-head", &run.id, None, &format!("has no head {place}")),
                // The file is empty for a moment at the start, and stays so if the supervisor dies just then.
                None if text.as_deref() == Some("") && self.is_young(run, &heads) => {}
                None if self.key.is_none() => {
                    self.report("bad-head", &run.id, None, "cannot be checked: the key is missing")
                }
                None => self.report("bad-head", &run.id, None, &format!("has a head {place} with a bad signature")),
            }
        }
        heads
    }

    fn is_young(&self, run: &RunRow, heads: &[Head]) -> bool {
        let written_since = HeadFile::read(&self.reader.state, &run.id).is_ok_and(|text| !text.is_empty());
        written_since || heads.first().is_some_and(|head| head.seq == 1)
    }

    fn report(&mut self, kind: &'static str, run: &str, seq: Option<u64>, what: &str) {
        self.result.report(kind, run, seq, what);
    }
}
