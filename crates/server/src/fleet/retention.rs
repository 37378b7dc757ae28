//! Prunes events by the time at which they arrived. Each chain keeps its signed head, so what is left verifies.

use std::collections::BTreeSet;

use scabbard_core::event::{Event, PRUNE};
use scabbard_core::plan::parse_duration;

use super::{ADMIN, Fleet};
use crate::db::{Tenant, cells};
use crate::http::Reply;

/// In one transaction, during which the tenant's machines wait.
const MOST_ARRIVALS: u64 = 200;
const MOST_EVENTS: i64 = 50_000;

impl Fleet {
    /// Returns how many events are gone. The administrative acts stay.
    pub(crate) async fn prune(&self, tenant: &Tenant, by: &str) -> Reply<u64> {
        let Some(retention) = self.settings(tenant).await?.retention else { return Ok(0) };
        let (cutoff, mut total) = (crate::now() - parse_duration(&retention)?.as_secs().cast_signed(), 0);
        loop {
            let sql = "SELECT number, run, after, upto FROM arrivals WHERE tenant = $1 AND time < $2 AND run <> $3 ORDER BY number LIMIT $4";
            let old = self.db.read(tenant).await?.rows(sql, cells![cutoff, ADMIN, MOST_ARRIVALS]).await?;
            if old.is_empty() {
                return Ok(total);
            }
            // The machines are locked before the tenant, as in ingest.
            let (mut tx, mut machines) = (self.db.write(tenant).await?, BTreeSet::new());
            for row in &old {
                let chain =
                    tx.row("SELECT machine FROM chains WHERE tenant = $1 AND run = $2", cells![row.text(1)]).await?;
                machines.extend(chain.map(|chain| chain.text(0).to_owned()));
            }
            for machine in &machines {
                tx.run("UPDATE machines SET pack = pack WHERE tenant = $1 AND id = $2", cells![machine]).await?;
            }
            let (mut deed, mut count) = (self.deed_in(tx, by).await?, 0);
            deed.tx
                .run("DELETE FROM alerts WHERE tenant = $1 AND closed_by <> '' AND time < $2", cells![cutoff])
                .await?;
            for row in old {
                // Another server may have been quicker.
                let sql = "DELETE FROM arrivals WHERE tenant = $1 AND number = $2 RETURNING run";
                if count >= MOST_EVENTS || deed.tx.row(sql, cells![row.int(0)]).await?.is_none() {
                    continue;
                }
                let sql = "SELECT pruned FROM chains WHERE tenant = $1 AND run = $2";
                count += (row.int(3) - deed.tx.count(sql, cells![row.text(1)]).await?).max(0);
                for sql in [
                    "DELETE FROM events WHERE tenant = $1 AND run = $2 AND seq <= $3",
                    "UPDATE chains SET pruned = $3 WHERE tenant = $1 AND run = $2 AND pruned < $3",
                    "UPDATE chains SET first = '', latest = '', turned = '', words = run WHERE tenant = $1 AND run = $2 AND seq = $3",
                ] {
                    deed.tx.run(sql, cells![row.text(1), row.int(3)]).await?;
                }
            }
            let resource = format!("events that arrived before {}", crate::timestamp(cutoff));
            deed.commit_as(Event {
                action: PRUNE.into(),
                resource,
                size: Some(count.cast_unsigned()),
                ..Event::default()
            })
            .await?;
            total += count.cast_unsigned();
        }
    }
}
