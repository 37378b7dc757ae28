//! Sends the events and the machine's status. It keeps no record of what it has sent: the server says what it has.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use scabbard_core::{Problem, digest};
use scabbard_runtime::organisation::{Disabled, seconds_now};
use scabbard_runtime::{Live, Verification};
use scabbard_store::Key;
use serde_json::{Value, json};

use super::{Link, skills};
use crate::lock;
use crate::tail::{Piece, Tail};
use crate::wire::{Cover, Held, LARGEST_MESSAGE, MOST_TIPS, Status, Tips};

/// How often the whole ledger is checked, and compared with the server's heads.
const COMPARE_EVERY: Duration = Duration::from_secs(3600);
const MOST_FINDINGS: usize = 50;

#[derive(Default)]
pub(super) struct Sender {
    /// With the time of the last comparison. After a failure there is none, for the server may have been restored.
    tail: Option<(Tail, Instant)>,
    verified: Option<Instant>,
    reported: Option<Status>,
    skills: Vec<Value>,
    /// The server takes no more of a chain, which must then not be pruned.
    is_refused: bool,
}

impl Sender {
    pub(super) fn catch_up(&mut self, link: &Link) -> Result<(), Problem> {
        let (began, key) = (seconds_now(), Key::of(&link.state)?);
        let (mut tail, compared) = match self.tail.take().filter(|(_, compared)| compared.elapsed() < COMPARE_EVERY) {
            Some(known) => known,
            None => {
                (self.reported, self.is_refused) = (None, false);
                self.report(link)?;
                self.drain(link, &mut compare(link, false, Vec::new())?, &key)?;
                let is_due = self.verified.is_none_or(|time| time.elapsed() >= COMPARE_EVERY);
                let findings = if is_due { Verification::of(&link.state, None)?.findings } else { Vec::new() };
                let findings =
                    findings.into_iter().take(MOST_FINDINGS).map(|it| (it.run.unwrap_or_default(), it.message));
                let tail = compare(link, true, findings.collect())?;
                self.verified = if is_due { Some(Instant::now()) } else { self.verified };
                (tail, Instant::now())
            }
        };
        self.drain(link, &mut tail, &key)?;
        self.tail = Some((tail, compared));
        let refusal = Problem::new("the server takes no more of a run").hint("its alerts say why");
        link.note("the ledger", self.is_refused.then_some(&refusal));
        if !self.is_refused {
            link.caught_up.store(began, Ordering::Relaxed);
        }
        Ok(())
    }

    /// An ask must not wait behind a long backlog, so the status goes between batches.
    fn drain(&mut self, link: &Link, tail: &mut Tail, key: &Key) -> Result<(), Problem> {
        loop {
            let pieces = tail.read()?;
            if !pieces.is_empty() {
                let body = pieces.iter().map(|piece| encode(piece, key)).collect();
                let held: Vec<Held> = link.line.post("/machine/v1/events", "application/x-ndjson", body)?.json()?;
                self.is_refused |= held.iter().any(|(_, seq)| seq.is_none());
                held.into_iter().for_each(|(run, seq)| tail.set(&run, seq));
            }
            let mut lines = pieces.iter().flat_map(|piece| &piece.lines).map(|(_, line)| line);
            if lines.any(|line| line.contains(r#""action":"supply."#) || line.contains(r#""action":"run.end""#)) {
                link.skills_changed();
            }
            self.report(link)?;
            if pieces.is_empty() {
                return Ok(());
            }
        }
    }

    fn report(&mut self, link: &Link) -> Result<(), Problem> {
        if link.has_skills_changed.swap(false, Ordering::Relaxed) {
            let listed = skills::installed();
            link.note("listing skills", listed.as_ref().err());
            self.skills = listed.iter().flatten().map(|version| json!(version)).collect();
        }
        let live = Live::open()?;
        let problems = lock(&link.problems).iter().map(|(part, text)| format!("{part}: {text}")).collect();
        let mut status = Status {
            version: env!("CARGO_PKG_VERSION").into(),
            going: live.going()?,
            asks: live.asks(None)?,
            skills: self.skills.clone(),
            disabled: Disabled::read(&link.state)?.tools.into_iter().collect(),
            problems,
        };
        if self.reported.as_ref() != Some(&status) {
            let whole = status.clone();
            // An ask is shown whole or not at all.
            let mut room = LARGEST_MESSAGE / 4;
            status.asks.retain(|ask| room.checked_sub(json!(ask).to_string().len()).map(|left| room = left).is_some());
            link.line.call::<Value>("/machine/v1/status", &status)?;
            self.reported = Some(whole);
        }
        Ok(())
    }
}

/// Shows the server the tip of every chain. Returns a tail from which all follows that it lacks.
fn compare(link: &Link, is_settled: bool, mut findings: Vec<(String, String)>) -> Result<Tail, Problem> {
    let (mut tail, mut tips) = Tail::from_now(&link.state)?;
    tips.sort_by(|a, b| a.run.cmp(&b.run));
    let mut after = String::new();
    for page in tips.chunks(MOST_TIPS).chain([&[][..]]) {
        let upto = page.last().map(|tip| tip.run.clone());
        let tips = page.iter().map(|tip| (tip.run.clone(), tip.seq, tip.hash.clone())).collect();
        let message = Tips { after, upto: upto.clone(), tips, is_settled, findings: std::mem::take(&mut findings) };
        let wanted: Vec<Held> = link.line.call("/machine/v1/tips", &message)?;
        wanted.into_iter().for_each(|(run, seq)| tail.set(&run, seq));
        after = upto.unwrap_or_default();
    }
    Ok(tail)
}

fn encode(Piece { run, lines }: &Piece, key: &Key) -> String {
    let (seq, hash) = lines.last().map(|(seq, line)| (*seq, digest(line.as_bytes()))).unwrap_or_default();
    let cover = json!(Cover { head: key.sign_head(run, seq, &hash), count: lines.len() }).to_string();
    // An event has no line break, unless it was tampered with. The server then finds its hash wrong.
    let lines = lines.iter().map(|(_, line)| line.replace('\n', " "));
    [cover].into_iter().chain(lines).map(|line| line + "\n").collect()
}
