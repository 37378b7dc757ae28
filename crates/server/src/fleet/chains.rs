//! Extends the stored chains. An event is kept only if it follows the one before, up to a head that is signed.

use std::time::SystemTime;

use scabbard_core::event::{self, Event, LABEL, RUN_END};
use scabbard_core::policy::Decision;
use scabbard_core::tool::SideEffects;
use scabbard_core::{Problem, digest};
use scabbard_store::Head;
use scabbard_team::export::Counts;
use serde_json::json;

use super::Deed;
use crate::db::{Tx, cells};
use crate::http::{Failure, Reply};

/// The run of a tenant's administrative acts.
pub(crate) const ADMIN: &str = "admin";

/// Consecutive events of one chain, which lead up to its head.
pub(super) struct Stretch<'a> {
    pub head: Head,
    /// The hash of the event before the first.
    prev: String,
    links: Vec<Link<'a>>,
    first: Option<Event>,
    /// Those that the server acts on.
    pub notable: Vec<Event>,
}

struct Link<'a> {
    seq: u64,
    body: &'a str,
    hash: String,
    action: String,
    decision: Option<Decision>,
    is_held: bool,
    is_key: bool,
    is_turn: bool,
}

pub(super) enum Extended {
    /// The chain had `after` events, and now has `upto`.
    Grown { after: u64, upto: u64 },
    /// The stretch adds nothing, or does not reach back to what is stored.
    Unchanged(u64),
    /// With the reason, unless it was known.
    Refused(Option<&'static str>),
}

/// What a transaction has added.
#[derive(Default)]
pub(super) struct Arrivals {
    /// The run, its range, and whether that ends it.
    ranges: Vec<(String, u64, u64, bool)>,
    counts: Counts,
}

impl<'a> Stretch<'a> {
    /// The caller checks the head's signature. The error says what is wrong with the events.
    pub(super) fn check(head: Head, lines: &[&'a str]) -> Result<Self, &'static str> {
        let mut this = Self {
            head,
            prev: String::new(),
            links: Vec::with_capacity(lines.len()),
            first: None,
            notable: Vec::new(),
        };
        for body in lines {
            let event: Event = serde_json::from_str(body).map_err(|_| "has an event that this server cannot read; if the machine is newer, upgrade the server and close this")?;
            let is_named = event.id.strip_prefix(&event.run).and_then(|rest| rest.strip_prefix('-')?.parse().ok())
                == Some(event.seq);
            let follows =
                |before: &Link| event.seq == before.seq + 1 && event.prev == before.hash && before.action != RUN_END;
            if event.run != this.head.run
                || !is_named
                || !(1..1 << 53).contains(&event.seq)
                || !this.links.last().is_none_or(follows)
            {
                return Err("has events that do not follow each other");
            } else if this.links.is_empty() {
                this.prev.clone_from(&event.prev);
            }
            let is_notable = event.action == event::PRUNE
                || ["playbook.notify", "playbook.escalate"].contains(&event.action.as_str());
            this.notable.extend(is_notable.then(|| event.clone()));
            this.first = this.first.or_else(|| (event.seq == 1).then(|| event.clone()));
            let (is_key, is_turn) =
                (is_key(&event), event.action == LABEL && event.label.as_deref() == Some("untrusted"));
            let Event { seq, action, decision, held: is_held, .. } = event;
            this.links.push(Link {
                seq,
                body,
                hash: digest(body.as_bytes()),
                action,
                decision,
                is_held,
                is_key,
                is_turn,
            });
        }
        let is_signed =
            this.links.last().is_some_and(|last| (last.seq, &last.hash) == (this.head.seq, &this.head.hash));
        if is_signed { Ok(this) } else { Err("has events that its head does not sign") }
    }

    /// The caller holds the lock of `machine`, or for the tenant's own chain that of the tenant.
    pub(super) async fn store(&self, tx: &mut Tx, machine: &str, arrivals: &mut Arrivals) -> Reply<Extended> {
        let run = &self.head.run;
        let sql = "SELECT machine, seq, hash, is_ended, is_faulty FROM chains WHERE tenant = $1 AND run = $2";
        let known = tx.row(sql, cells![run]).await?;
        let after = known.as_ref().map_or(0, |row| row.int(1).cast_unsigned());
        let (old, new) = self.links.split_at(self.links.partition_point(|link| link.seq <= after));
        match (&known, new.first()) {
            (Some(row), _) if row.text(0) != machine => {
                return Ok(Extended::Refused(Some("has the id of another machine's run")));
            }
            (Some(row), _) if row.int(4) > 0 => return Ok(Extended::Refused(None)),
            (_, Some(next)) if next.seq > after + 1 => return Ok(Extended::Unchanged(after)),
            (Some(row), _)
                if self.head.seq >= after && old.last().map_or(&self.prev, |link| &link.hash) != row.text(2) =>
            {
                return Ok(Extended::Refused(Some("was rewritten since the server got it")));
            }
            (Some(row), Some(_)) if row.int(3) > 0 => return Ok(Extended::Refused(Some("has events after its end"))),
            _ => {}
        }
        let Some(last) = new.last() else { return Ok(Extended::Unchanged(after)) };
        tx.add_events(run, &Vec::from_iter(new.iter().map(|link| (link.seq.cast_signed(), link.is_key, link.body))))
            .await?;
        let (first, is_ended) = (self.first.clone().unwrap_or_default(), last.action == RUN_END);
        let words =
            [Some(run), first.workspace.as_ref(), Some(&first.resource), first.task.as_ref(), first.user.as_ref()];
        let words =
            Vec::from_iter(words.into_iter().flatten().map(|text| format!("{text:.1000}"))).join(" ").to_lowercase();
        let sql = "INSERT INTO chains VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, 0, 0, 0) \
                   ON CONFLICT (tenant, run) DO UPDATE SET seq = $4, hash = $5, head = $6, latest = $8, is_ended = $13, \
                   turned = CASE chains.turned WHEN '' THEN $9 ELSE chains.turned END WHERE chains.machine = $3 RETURNING run";
        let (begin, turned) = (new.first().filter(|link| link.seq == 1), new.iter().find(|link| link.is_turn));
        let [begin, turned] = [begin, turned].map(|link| link.map_or("", |link| link.body));
        // A machine's clock must not keep its runs at the top of the list.
        let started = format!("{:.32}", first.time.min(scabbard_store::timestamp(SystemTime::now())));
        let values = cells![
            run,
            machine,
            last.seq,
            &last.hash,
            json!(self.head),
            begin,
            last.body,
            turned,
            &started,
            &words,
            first.upkeep,
            is_ended
        ];
        tx.row(sql, values)
            .await?
            .ok_or_else(|| Failure::conflict(Problem::new("another machine has a run with that id")))?;
        arrivals.ranges.push((run.clone(), after, last.seq, is_ended));
        new.iter()
            .for_each(|link| arrivals.counts.add(&link.action, link.decision.map(Decision::name), link.is_held, 1));
        Ok(Extended::Grown { after, upto: last.seq })
    }
}

impl Arrivals {
    /// Call this last. The tenant's lock is held until the commit, so numbers become visible in their order.
    pub(super) async fn note(self, tx: &mut Tx) -> Reply<()> {
        let added = self.ranges.len() as i64;
        if added == 0 {
            return Ok(());
        }
        // Numbers keep up with the clock, so that a reader's cursor skips nothing after the database was restored.
        let clock = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64;
        let sql = "UPDATE tenants SET arrivals = CASE WHEN arrivals > $3 THEN arrivals ELSE $3 END + $2 \
                   WHERE tenant = $1 RETURNING arrivals, counts";
        let row = tx.row(sql, cells![added, clock]).await?.ok_or_else(Failure::unauthorised)?;
        tx.run("UPDATE tenants SET counts = $2 WHERE tenant = $1", cells![json!(self.counts.and(row.json(1)?))])
            .await?;
        for (number, (run, after, upto, is_end)) in (row.int(0) - added + 1..).zip(self.ranges) {
            tx.run(
                "INSERT INTO arrivals VALUES ($1, $2, $3, $4, $5, $6, $7)",
                cells![number, crate::now(), &run, after, upto, is_end],
            )
            .await?;
        }
        Ok(())
    }
}

/// Adds an event to the tenant's own chain, signed with its key.
pub(super) async fn record(deed: &mut Deed, event: Event) -> Reply<()> {
    let tip = deed.tx.row("SELECT seq, hash FROM chains WHERE tenant = $1 AND run = $2", cells![ADMIN]).await?;
    let (seq, prev) = tip.map_or((1, String::new()), |row| (row.int(0).cast_unsigned() + 1, row.text(1).into()));
    let (id, time) = (format!("{ADMIN}-{seq}"), scabbard_store::timestamp(SystemTime::now()));
    let body = Event { v: event::FORMAT, id, run: ADMIN.into(), seq, prev, time, ..event }
        .canonical()
        .map_err(Failure::unavailable)?;
    let head = deed.key.sign_head(ADMIN, seq, &digest(body.as_bytes()));
    let mut arrivals = Arrivals::default();
    match Stretch::check(head, &[&body]).map_err(Failure::unavailable)?.store(&mut deed.tx, "", &mut arrivals).await? {
        Extended::Grown { .. } => arrivals.note(&mut deed.tx).await,
        _ => Err(Failure::unavailable("the chain of administrative acts cannot be extended")),
    }
}

/// Whether it is more than a result, an allowed read, or a request to the model.
fn is_key(event: &Event) -> bool {
    let is_read = event.action.ends_with(".read") || event.side_effects == Some(SideEffects::None);
    let is_routine =
        event.decision == Some(Decision::Allow) && (is_read || event.facts.iter().any(|fact| fact == "model"));
    !is_routine && !event.action.ends_with(".result")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};
    use scabbard_store::Key;

    use super::*;

    fn chain(length: u64) -> (Head, Vec<String>) {
        let (mut prev, mut lines) = (String::new(), Vec::new());
        for seq in 1..=length {
            let event =
                Event { id: format!("r-{seq}"), run: "r".into(), seq, prev, action: "exec".into(), ..Event::default() };
            lines.push(event.canonical().unwrap());
            prev = digest(lines.last().unwrap().as_bytes());
        }
        (Key::derive(b"test").sign_head("r", length, &prev), lines)
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(11), failure_persistence: None, ..Config::default() })]

        #[test]
        fn only_an_untouched_end_of_a_chain_passes(length in 2..12_u64, place: prop::sample::Index, harm in 0..4_u8) {
            let (head, mut lines) = chain(length);
            let check = |lines: &[String]| Stretch::check(head.clone(), &Vec::from_iter(lines.iter().map(String::as_str))).is_ok();
            let place = place.index(lines.len() - 1) + 1;
            prop_assert!(check(lines.split_at(place).1));
            match harm {
                0 => drop(lines.remove(place)),
                1 => lines.swap(place - 1, place),
                2 => lines.insert(place, lines.get(place).unwrap().clone()),
                _ => lines.iter_mut().skip(place - 1).take(1).for_each(|line| *line = line.replace("exec", "undo")),
            }
            prop_assert!(!check(&lines));
        }
    }
}
