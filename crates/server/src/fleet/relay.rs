//! Carries orders to machines and their results back, through the database, for each may be at another server.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use http::StatusCode;
use scabbard_core::Problem;
use scabbard_team::Errand;
use scabbard_team::wire::{self, LONGEST_WAIT, News, Poll};
use serde::Serialize;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, sleep_until};

use super::alerts::Alert;
use super::machines::{self, connected_since};
use super::{Fleet, packs};
use crate::caller::Caller;
use crate::db::{Tenant, Tx, cells};
use crate::http::{Failure, Reply};
use crate::now;

/// For one machine's result, and for those of all.
const PATIENCE: Duration = Duration::from_secs(30);
const PATIENCE_WITH_ALL: Duration = Duration::from_secs(5);
/// In seconds: how long an order waits for a machine that is away, and how long one that somebody is waiting for.
const LASTING: i64 = 90 * 86_400;
const BRIEF: i64 = 60;

#[derive(Serialize)]
pub(crate) struct Outcomes {
    pub id: Option<String>,
    pub machines: Vec<Outcome>,
}

#[derive(Serialize)]
pub(crate) struct Outcome {
    machine: String,
    name: String,
    state: &'static str,
    result: Option<Value>,
    error: Option<String>,
}

/// An order that is in a transaction which is still to be committed.
pub(crate) struct Sent {
    tenant: Tenant,
    id: String,
    bell: tokio::sync::watch::Receiver<()>,
}

/// Marks a machine as away if its poll ends without an answer, so that nobody waits for it in vain.
struct HangUp(Option<(Arc<Fleet>, Caller, String)>);

impl Drop for HangUp {
    fn drop(&mut self) {
        let Some(((fleet, caller, poll), tasks)) = self.0.take().zip(tokio::runtime::Handle::try_current().ok()) else {
            return;
        };
        tasks.spawn(async move {
            let mut tx = fleet.db.write(&caller.tenant).await?;
            let sql = "UPDATE machines SET seen = $3 WHERE tenant = $1 AND id = $2 AND poll = $4";
            tx.run(sql, cells![&caller.id, connected_since(), &poll]).await?;
            tx.commit().await
        });
    }
}

impl Fleet {
    /// To one machine or to all. One that `lasts` waits for the machines that are away, and any other goes to none of them.
    pub(crate) async fn send(&self, tx: &mut Tx, machine: Option<&str>, errand: &Errand, lasts: bool) -> Reply<Sent> {
        if let Some(id) = machine
            && let Some(away) = Some(machines::one(tx, id).await?).filter(|it| !it.is_connected && !lasts)
        {
            let problem = Problem::new(format!("the machine {} is not connected", away.name));
            return Err(Failure::conflict(
                problem.hint("only it has this; `scabbard team link` must be running there"),
            ));
        }
        let (tenant, id) = (tx.tenant.clone(), crate::random_hex::<8>()?);
        let turn = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64;
        let sql = "INSERT INTO orders SELECT tenant, $2, id, $3, $4, $5, '' FROM machines \
                   WHERE tenant = $1 AND is_removed = 0 AND $6 IN ('', id) AND seen > $7";
        let (expires, since) = if lasts { (now() + LASTING, -1) } else { (now() + BRIEF, connected_since()) };
        tx.run(sql, cells![&id, turn, json!(errand), expires, machine.unwrap_or_default(), since]).await?;
        tx.ring(tenant.topic(machine.unwrap_or_default()));
        Ok(Sent { bell: self.db.bell.listen(tenant.topic(&id)), tenant, id })
    }

    /// For what changes nothing, and so goes on no record.
    pub(crate) async fn send_quietly(&self, caller: &Caller, machine: Option<&str>, errand: &Errand) -> Reply<Sent> {
        let mut tx = self.db.write(&caller.tenant).await?;
        let sent = self.send(&mut tx, machine, errand, false).await?;
        tx.commit().await.map(|()| sent)
    }

    /// The one machine's result, which the server then forgets.
    pub(crate) async fn result(&self, mut sent: Sent) -> Reply<Value> {
        self.wait(&mut sent, PATIENCE).await?;
        let mut tx = self.db.write(&sent.tenant).await?;
        let row = tx.row("DELETE FROM orders WHERE tenant = $1 AND id = $2 RETURNING reply", cells![&sent.id]).await?;
        tx.commit().await?;
        let late =
            Problem::new("the machine has not answered in time").hint("it may still be at work; look again in a while");
        let row = row.filter(|row| !row.text(0).is_empty()).ok_or(Failure::new(StatusCode::GATEWAY_TIMEOUT, late))?;
        Ok(row.json::<Result<Value, Problem>>(0)??)
    }

    /// Waits a little for the machines that are connected.
    pub(crate) async fn results(&self, mut sent: Sent) -> Reply<Outcomes> {
        self.wait(&mut sent, PATIENCE_WITH_ALL).await?;
        outcomes(&mut self.db.read(&sent.tenant).await?, &sent.id).await
    }

    async fn wait(&self, sent: &mut Sent, patience: Duration) -> Reply<()> {
        let sql = "SELECT count(*) FROM orders JOIN machines ON machines.tenant = orders.tenant AND machines.id = machine \
                   WHERE orders.tenant = $1 AND orders.id = $2 AND reply = '' AND seen > $3";
        let end = Instant::now() + patience;
        loop {
            let open = self.db.read(&sent.tenant).await?.count(sql, cells![&sent.id, connected_since()]).await?;
            if open == 0 || Instant::now() >= end {
                return Ok(());
            }
            tokio::select! { _ = sent.bell.changed() => {}, () = sleep_until(end) => {} }
            // Many results come at once, and one look will do for them.
            sleep(Duration::from_millis(if open > 1 { 40 } else { 0 })).await;
        }
    }

    pub(crate) async fn poll(self: &Arc<Self>, caller: &Caller, poll: Poll) -> Reply<News> {
        let [mut all, mut own] = ["", &caller.id].map(|about| self.db.bell.listen(caller.tenant.topic(about)));
        let end = Instant::now() + Duration::from_secs(poll.wait.min(LONGEST_WAIT));
        let mut tx = self.db.write(&caller.tenant).await?;
        // Only a machine that waits can take an order at once.
        let (id, seen) =
            if poll.wait > 0 { (crate::random_hex::<8>()?, now()) } else { (String::new(), connected_since()) };
        let sql = "UPDATE machines SET seen = CASE WHEN seen > $3 THEN seen ELSE $3 END, pack = $4, poll = $5 WHERE tenant = $1 AND id = $2";
        tx.run(sql, cells![&caller.id, seen, poll.pack, &id]).await?;
        let mut hang_up = HangUp((poll.wait > 0).then(|| (Arc::clone(self), caller.clone(), id)));
        if let Some(version) = poll.refused {
            let text =
                format!("the machine refused version {version} of the policy pack, and keeps version {}", poll.pack);
            Alert::about(caller, "pack", text).raise(&mut tx, "").await?;
        }
        tx.commit().await?;
        loop {
            let news = news(&mut self.read(caller).await?, caller, &poll).await?;
            if news.pack.is_some() || !news.orders.is_empty() || Instant::now() >= end {
                hang_up.0 = None;
                return Ok(news);
            }
            tokio::select! { _ = all.changed() => {}, _ = own.changed() => {}, () = sleep_until(end) => {} }
        }
    }

    pub(crate) async fn reply(&self, caller: &Caller, wire::Reply { order, result }: wire::Reply) -> Reply<()> {
        let mut tx = self.db.write(&caller.tenant).await?;
        let sql =
            "UPDATE orders SET reply = $4 WHERE tenant = $1 AND id = $2 AND machine = $3 AND reply = '' RETURNING id";
        if tx.row(sql, cells![&order, &caller.id, json!(result)]).await?.is_some() {
            tx.ring(caller.tenant.topic(&order));
        }
        tx.commit().await
    }
}

pub(crate) async fn outcomes(tx: &mut Tx, id: &str) -> Reply<Outcomes> {
    let sql = "SELECT machine, name, reply FROM orders JOIN machines ON machines.tenant = orders.tenant AND machines.id = machine \
               WHERE orders.tenant = $1 AND orders.id = $2 ORDER BY name";
    let outcome = |row: &crate::db::Row| Outcome::of(row.text(0), row.text(1), row.json(2).ok());
    Ok(Outcomes { id: Some(id.into()), machines: tx.rows(sql, cells![id]).await?.iter().map(outcome).collect() })
}

async fn news(tx: &mut Tx, caller: &Caller, poll: &Poll) -> Reply<News> {
    let sql = "SELECT id, errand FROM orders WHERE tenant = $1 AND machine = $2 AND reply = '' AND expires > $3 ORDER BY turn LIMIT 100";
    let rows = tx.rows(sql, cells![&caller.id, now()]).await?;
    let new = rows.iter().filter(|row| poll.busy.iter().all(|id| id != row.text(0)));
    let orders = new.map(|row| Ok((row.text(0).into(), row.json(1)?))).collect::<Reply<_>>()?;
    // This is read last, so that no order comes before the pack that was made with it.
    let sql = "SELECT (SELECT max(version) FROM packs WHERE tenant = $1) FROM machines WHERE tenant = $1 AND id = $2 AND is_removed = 0";
    let version = tx.row(sql, cells![&caller.id]).await?.ok_or_else(Failure::unauthorised)?.int(0).cast_unsigned();
    match version == poll.pack || Some(version) == poll.refused {
        true => Ok(News { version, pack: None, orders }),
        false => packs::signed(tx, None).await.map(|(version, pack)| News { version, pack: Some(pack), orders }),
    }
}

impl Outcome {
    /// Without a result, the machine has not answered yet.
    pub(crate) fn of(machine: &str, name: &str, result: Option<Result<Value, Problem>>) -> Self {
        let (state, result, error) = match result {
            None => ("pending", None, None),
            Some(Ok(result)) => ("done", Some(result), None),
            Some(Err(problem)) => ("failed", None, Some(problem.in_short())),
        };
        Self { machine: machine.into(), name: name.into(), state, result, error }
    }
}
