//! What people should hear of: a ledger that was tampered with, a playbook's word, a canary that failed.

use scabbard_core::{Problem, digest};
use serde_json::{Value, json};

use super::Fleet;
use crate::caller::Caller;
use crate::db::{Tx, cells};
use crate::http::{Failure, Reply};

/// An ask that waits for a role. It goes to the webhook, and has a page of its own in the console.
pub(super) const ASK: &str = "ask";
/// Of one machine. More would bury those of the others.
const MOST_OPEN: i64 = 200;
/// It is rung for each new alert.
pub(super) const TOPIC: &str = "alerts";

pub(super) struct Alert {
    pub kind: &'static str,
    pub machine: String,
    pub run: String,
    pub text: String,
    pub detail: Value,
}

impl Alert {
    pub(super) fn about(machine: &Caller, kind: &'static str, text: String) -> Self {
        Self { kind, machine: machine.id.clone(), run: String::new(), text: format!("{text:.1000}"), detail: json!({}) }
    }

    /// The same is raised once for each `occasion`.
    pub(super) async fn raise(self, tx: &mut Tx, occasion: &str) -> Reply<()> {
        let sql = "SELECT count(*) FROM alerts WHERE tenant = $1 AND machine = $2 AND kind = $3 AND closed_by = ''";
        if tx.count(sql, cells![&self.machine, self.kind]).await? >= MOST_OPEN {
            return Ok(());
        }
        let id = format!(
            "{:.16}",
            digest(json!([self.kind, self.machine, self.run, self.text, occasion]).to_string().as_bytes())
        );
        let sql =
            "INSERT INTO alerts VALUES ($1, $2, $3, $4, $5, $6, $7, $8, '', 0) ON CONFLICT DO NOTHING RETURNING id";
        if tx
            .row(sql, cells![&id, crate::now(), self.kind, &self.machine, &self.run, &self.text, self.detail])
            .await?
            .is_some()
        {
            tx.ring(TOPIC.into());
        }
        Ok(())
    }
}

pub(crate) async fn open(tx: &mut Tx) -> Reply<i64> {
    tx.count("SELECT count(*) FROM alerts WHERE tenant = $1 AND closed_by = '' AND kind <> $2", cells![ASK]).await
}

pub(crate) async fn list(tx: &mut Tx) -> Reply<Vec<Value>> {
    let sql = "SELECT alerts.id, time, kind, machine, name, run, text, detail, closed_by FROM alerts \
               JOIN machines ON machines.tenant = alerts.tenant AND machines.id = machine \
               WHERE alerts.tenant = $1 AND kind <> $2 ORDER BY closed_by <> '', time DESC LIMIT 500";
    let view = |row: &crate::db::Row| {
        Ok(json!({
            "id": row.text(0), "time": crate::timestamp(row.int(1)), "kind": row.text(2), "machine": row.text(3),
            "machine_name": row.text(4), "run": row.text(5), "text": row.text(6), "detail": row.json::<Value>(7)?,
            "closed_by": Some(row.text(8)).filter(|name| !name.is_empty()),
        }))
    };
    tx.rows(sql, cells![ASK]).await?.iter().map(view).collect()
}

/// The machine may then send a chain again that was refused.
pub(crate) async fn close(fleet: &Fleet, caller: &Caller, id: &str) -> Reply<()> {
    let known =
        fleet.read(caller).await?.row("SELECT machine FROM alerts WHERE tenant = $1 AND id = $2", cells![id]).await?;
    let mut deed = fleet.act_on(caller, known.as_ref().map_or("", |row| row.text(0))).await?;
    let sql = "UPDATE alerts SET closed_by = $3 WHERE tenant = $1 AND id = $2 AND closed_by = '' RETURNING text, run, machine";
    let row = deed.tx.row(sql, cells![id, &deed.by]).await?;
    let row = row.ok_or_else(|| Failure::missing(Problem::new("there is no such open alert")))?;
    deed.tx
        .run(
            "UPDATE chains SET is_faulty = 0 WHERE tenant = $1 AND run = $2 AND machine = $3",
            cells![row.text(1), row.text(2)],
        )
        .await?;
    deed.commit("alert.close", &format!("{id}: {}", row.text(0))).await
}
