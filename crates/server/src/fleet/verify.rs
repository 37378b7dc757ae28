//! Checks what the database holds against the heads that the machines, and the tenant, have signed.

use scabbard_core::event::{Event, PRUNE};
use scabbard_core::{Problem, digest};
use scabbard_store::{Head, PublicKey};
use scabbard_team::export::Counts;
use serde_json::{Value, json};

use super::{ADMIN, Fleet, runs};
use crate::caller::Caller;
use crate::db::{Row, cells};
use crate::http::{Failure, Reply};

const MOST_FINDINGS: usize = 200;

#[derive(Default)]
struct Tally {
    chains: u64,
    events: u64,
    /// The events that chains say are pruned, and those that the administrative acts account for.
    pruned: u64,
    accounted: u64,
}

impl Fleet {
    /// What is pruned meanwhile would look removed.
    pub(crate) async fn verify(&self, caller: &Caller) -> Reply<Value> {
        let sql = "SELECT CAST(sum(pruned) AS BIGINT) FROM chains WHERE tenant = $1";
        let before = self.read(caller).await?.count(sql, cells![]).await?;
        let result = self.check_all(caller).await?;
        match self.read(caller).await?.count(sql, cells![]).await? == before {
            true => Ok(result),
            false => Err(Failure::conflict(Problem::new("events were pruned during the check").hint("check again"))),
        }
    }

    async fn check_all(&self, caller: &Caller) -> Reply<Value> {
        let key = self.act(caller).await?.key.public();
        let (mut tally, mut findings, mut after) = (Tally::default(), Vec::new(), String::new());
        let sql = "SELECT run, seq, head, pruned, coalesce(key, $3) FROM chains LEFT JOIN machines \
                   ON machines.tenant = chains.tenant AND id = machine WHERE chains.tenant = $1 AND run > $2 ORDER BY run LIMIT 1000";
        loop {
            let chains = self.read(caller).await?.rows(sql, cells![&after, &key]).await?;
            let Some(last) = chains.last() else { break };
            after = last.text(0).into();
            for chain in &chains {
                let fault = self.check(caller, chain, &mut tally).await?.filter(|_| findings.len() < MOST_FINDINGS);
                findings.extend(fault.map(|message| json!({"run": chain.text(0), "message": message})));
            }
        }
        let message = format!(
            "{} events are marked as pruned, and the administrative acts account for {}",
            tally.pruned, tally.accounted
        );
        findings.extend((tally.pruned != tally.accounted).then(|| json!({"run": ADMIN, "message": message})));
        let sql = "SELECT counts, (SELECT CAST(sum(seq) AS BIGINT) FROM chains WHERE tenant = $1) FROM tenants WHERE tenant = $1";
        let row = self.read(caller).await?.row(sql, cells![]).await?.ok_or_else(Failure::unauthorised)?;
        let (arrived, held) = (row.json::<Counts>(0)?.events(), row.int(1).cast_unsigned());
        let message = format!("{arrived} events have arrived, and the chains that are left have {held}");
        findings.extend((arrived != held).then(|| json!({"run": ADMIN, "message": message})));
        Ok(json!({"chains": tally.chains, "events": tally.events, "pruned": tally.pruned, "findings": findings}))
    }

    /// Returns the first fault.
    async fn check(&self, caller: &Caller, chain: &Row, tally: &mut Tally) -> Reply<Option<String>> {
        let (run, mut seq, mut hash) = (chain.text(0), chain.int(3).cast_unsigned(), None);
        (tally.chains, tally.pruned) = (tally.chains + 1, tally.pruned.saturating_add(seq));
        let is_signed =
            |head: &Head| head.run == run && PublicKey::parse(chain.text(4)).is_ok_and(|key| key.has_signed_head(head));
        let Some(head) =
            chain.json::<Head>(2).ok().filter(|head| is_signed(head) && head.seq == chain.int(1).cast_unsigned())
        else {
            return Ok(Some("its head has a bad signature".into()));
        };
        while seq < head.seq {
            let rows = runs::lines(&mut self.read(caller).await?, run, seq, 1000.min(head.seq - seq), false).await?;
            if rows.is_empty() {
                return Ok(Some(format!("the events after {run}-{seq} were removed")));
            }
            for row in rows {
                (seq, tally.events) = (seq + 1, tally.events + 1);
                match row.json::<Event>(1) {
                    _ if row.int(0).cast_unsigned() != seq => {
                        return Ok(Some(format!("event {run}-{seq} was removed")));
                    }
                    Ok(event) if event.seq == seq && hash.is_none_or(|hash| hash == event.prev) => {
                        tally.accounted += event.size.filter(|_| run == ADMIN && event.action == PRUNE).unwrap_or(0);
                    }
                    _ => return Ok(Some(format!("event {run}-{seq}, or the one before it, was edited"))),
                }
                hash = Some(digest(row.text(1).as_bytes()));
            }
        }
        Ok(hash.filter(|hash| *hash != head.hash).map(|_| format!("event {run}-{seq} was edited")))
    }
}
