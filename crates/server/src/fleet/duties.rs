//! What a server does unasked. Every server does it, and the database sees that nothing is done twice.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use http::{Request, header};
use scabbard_core::Problem;
use serde_json::{Value, json};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::Fleet;
use super::alerts::{ASK, TOPIC};
use crate::db::{Row, Tenant, cells};
use crate::http::Reply;
use crate::now;

const EVERY: Duration = Duration::from_secs(60);
const PATIENCE: Duration = Duration::from_secs(10);
/// In seconds.
const RETRIED_FOR: i64 = 3600;

impl Fleet {
    pub(crate) fn begin_duties(self: &Arc<Self>, notice: fn(&str)) {
        self.db.listen();
        let tell = move |tenant: &Tenant, result: Reply<()>| {
            result.unwrap_or_else(|failure| {
                notice(&format!("tenant {}: {}", tenant.name(), Problem::from(failure).in_short()))
            })
        };
        let fleet = Arc::clone(self);
        tokio::spawn(async move {
            for minute in 0_u64.. {
                sleep(EVERY).await;
                fleet.db.bell.forget_unheard();
                for tenant in fleet.tenants().await.unwrap_or_default() {
                    tell(&tenant, fleet.clear_up(&tenant).await);
                    // Each time adds to the administrative acts, which stay.
                    if minute % 60 == 0 {
                        tell(&tenant, fleet.prune(&tenant, "the retention").await.map(drop));
                    }
                }
            }
        });
        let (fleet, mut bell) = (Arc::clone(self), self.db.bell.listen(TOPIC.into()));
        tokio::spawn(async move {
            let mut tasks = HashMap::<String, JoinHandle<()>>::new();
            loop {
                // One tenant's slow webhook must not hold up another's.
                tasks.retain(|_, task| !task.is_finished());
                let patience = if tasks.is_empty() { EVERY } else { Duration::from_secs(1) };
                for tenant in fleet.tenants().await.unwrap_or_default() {
                    let (name, fleet) = (tenant.name().to_owned(), Arc::clone(&fleet));
                    let work = async move { tell(&tenant, fleet.call_webhook(&tenant).await) };
                    tasks.entry(name).or_insert_with(|| tokio::spawn(work));
                }
                let _ = timeout(patience, bell.changed()).await;
            }
        });
    }

    async fn clear_up(&self, tenant: &Tenant) -> Reply<()> {
        let mut tx = self.db.write(tenant).await?;
        tx.run("DELETE FROM credentials WHERE tenant = $1 AND expires < $2", cells![now()]).await?;
        tx.run("DELETE FROM orders WHERE tenant = $1 AND expires < $2", cells![now()]).await?;
        tx.run("DELETE FROM alerts WHERE tenant = $1 AND kind = $2 AND time < $3", cells![ASK, now() - RETRIED_FOR])
            .await?;
        tx.commit().await
    }

    /// An alert is taken for a minute. If it is not delivered by then, any server tries again.
    async fn call_webhook(&self, tenant: &Tenant) -> Reply<()> {
        let Some(url) = self.settings(tenant).await?.webhook else { return Ok(()) };
        let take = "UPDATE alerts SET taken = $3 + 59 WHERE tenant = $1 AND taken < $3 AND id = \
                    (SELECT id FROM alerts WHERE tenant = $1 AND taken < $3 AND time > $2 ORDER BY time LIMIT 1) \
                    RETURNING id, kind, machine, run, text, detail";
        loop {
            let mut tx = self.db.write(tenant).await?;
            let Some(alert) = tx.row(take, cells![now() - RETRIED_FOR, now()]).await? else { return Ok(()) };
            tx.commit().await?;
            let posted = self.post(&url, message(tenant, &alert)?).await;
            posted.map_err(|cause| Problem::new(format!("the webhook failed: {cause}")))?;
            let mut tx = self.db.write(tenant).await?;
            tx.run("UPDATE alerts SET taken = $3 WHERE tenant = $1 AND id = $2", cells![alert.text(0), i64::MAX])
                .await?;
            tx.commit().await?;
        }
    }

    async fn post(&self, url: &str, message: Value) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
        let request =
            Request::post(url).header(header::CONTENT_TYPE, "application/json").body(message.to_string().into())?;
        let status = timeout(PATIENCE, self.outside.send(request)).await??.status();
        if status.is_success() { Ok(()) } else { Err(format!("it answered {status}").into()) }
    }
}

/// Chat services show `text` and obey markup in it, so that holds no word of a machine's.
fn message(tenant: &Tenant, alert: &Row) -> Reply<Value> {
    let what = if alert.text(1) == ASK {
        alert.text(4).into()
    } else {
        format!("there is an alert of the kind {}", alert.text(1))
    };
    Ok(json!({
        "v": 1, "tenant": tenant.name(), "id": alert.text(0), "kind": alert.text(1), "machine": alert.text(2), "run": alert.text(3),
        "message": alert.text(4), "detail": alert.json::<Value>(5)?, "text": format!("Scabbard, {}: {what}. The console shows it.", tenant.name()),
    }))
}
