//! A tenant's policy packs. Each change makes a new version, and the old ones stay.

use scabbard_core::Problem;
use scabbard_core::event::Event;
use scabbard_runtime::organisation::{Pack, SignedPack, Terms};
use scabbard_runtime::{Preview, Replay};
use scabbard_team::playbook::Playbook;
use serde_json::{Value, json};

use super::{Deed, Fleet, runs};
use crate::caller::Caller;
use crate::db::{Tx, cells};
use crate::http::{Failure, Reply, aside};

/// Of the latest runs.
const MOST_PREVIEWED: usize = 200_000;
const MOST_SHOWN: usize = 200;
const MOST_SKIPPED: u64 = 1_000_000;

/// The one in force, unless a version is given.
pub(super) async fn signed(tx: &mut Tx, version: Option<u64>) -> Reply<(u64, SignedPack)> {
    let sql =
        "SELECT version, body, signature FROM packs WHERE tenant = $1 AND version <= $2 ORDER BY version DESC LIMIT 1";
    let row = tx.row(sql, cells![version.unwrap_or(u64::MAX)]).await?;
    let row = row.ok_or_else(|| Failure::missing(Problem::new("there is no such version")))?;
    Ok((row.int(0).cast_unsigned(), SignedPack { body: row.text(1).into(), signature: row.text(2).into() }))
}

pub(crate) async fn read(tx: &mut Tx, version: Option<u64>) -> Reply<Pack> {
    serde_json::from_str(&signed(tx, version).await?.1.body).map_err(Failure::unavailable)
}

pub(crate) async fn history(tx: &mut Tx) -> Reply<Vec<Value>> {
    let rows = tx
        .rows(
            "SELECT version, time, author, change FROM packs WHERE tenant = $1 ORDER BY version DESC LIMIT 50",
            cells![],
        )
        .await?;
    Ok(rows
        .iter()
        .map(|row| json!({"version": row.int(0), "time": row.text(1), "by": row.text(2), "change": row.text(3)}))
        .collect())
}

/// Signs the next version, which `change` makes of the last. Returns its number.
pub(crate) async fn amend(deed: &mut Deed, what: &str, change: impl FnOnce(&mut Pack) -> Reply<()>) -> Reply<u64> {
    let tenant = deed.tx.tenant.clone();
    let mut pack = match signed(&mut deed.tx, None).await {
        Ok((_, last)) => last.open(&deed.key.public(), tenant.name()).map_err(Failure::unavailable)?,
        Err(failure) if failure.cause.is_some() => return Err(failure),
        Err(_) => Pack { tenant: tenant.name().into(), ..Pack::default() },
    };
    (pack.version, pack.time, pack.by) = (pack.version + 1, crate::timestamp(crate::now()), deed.by.clone());
    change(&mut pack)?;
    let SignedPack { body, signature } = pack.sign(&deed.key);
    let values = cells![pack.version, &pack.time, &pack.by, what, &body, &signature];
    deed.tx.run("INSERT INTO packs VALUES ($1, $2, $3, $4, $5, $6, $7)", values).await?;
    deed.tx.ring(tenant.topic(""));
    Ok(pack.version)
}

impl Fleet {
    /// After the database was restored, machines may have a later version than it knows, and `version` gets past that.
    pub(crate) async fn publish(&self, caller: &Caller, terms: Terms, version: Option<u64>) -> Reply<u64> {
        let terms = aside(|| check(terms)).await?;
        let (hash, mut deed) = (scabbard_core::digest(json!(terms).to_string().as_bytes()), self.act(caller).await?);
        let change = |pack: &mut Pack| {
            let possible = pack.version..pack.version + MOST_SKIPPED;
            if version.is_some_and(|version| !possible.contains(&version)) {
                return Err(Failure::conflict(Problem::new(format!(
                    "the next version can be from {} to {}",
                    possible.start,
                    possible.end - 1
                ))));
            }
            (pack.terms, pack.version) = (terms, version.unwrap_or(pack.version));
            Ok(())
        };
        let version = amend(&mut deed, "new terms", change).await?;
        let event = Event {
            action: "pack.publish".into(),
            resource: format!("version {version}"),
            output_hash: Some(hash),
            ..Event::default()
        };
        deed.commit_as(event).await.map(|()| version)
    }

    pub(crate) async fn preview(&self, caller: &Caller, terms: Terms) -> Reply<Value> {
        let mut tx = self.read(caller).await?;
        let old = read(&mut tx, None).await?.terms;
        let sql = "SELECT run FROM chains WHERE tenant = $1 AND is_upkeep = 0 AND pruned = 0 ORDER BY started DESC LIMIT 5000";
        let ids = tx.rows(sql, cells![]).await?;
        drop(tx);
        let mut state = aside(move || Ok((Preview::new(&old, &check(terms)?)?, Replay::default()))).await?;
        let (mut room, mut runs, mut changed, mut shown) = (MOST_PREVIEWED, 0, 0, Vec::new());
        for row in &ids {
            if room == 0 {
                break;
            }
            let events = runs::decoded(&mut self.read(caller).await?, row.text(0), 0, room as u64).await?;
            (room, runs) = (room.saturating_sub(events.len()), runs + 1);
            state = aside(move || {
                state.0.add(&events, &mut state.1);
                Ok(state)
            })
            .await?;
            changed += state.1.changed.len();
            shown.extend(state.1.changed.drain(..).take(MOST_SHOWN - shown.len()).map(|it| {
                json!({
                    "event": it.event.id, "run": it.event.run, "time": it.event.time, "action": it.event.action, "resource": it.event.resource,
                    "before": it.before, "after": it.after.decision, "rule": it.after.rule, "approver": it.after.approver,
                })
            }));
        }
        Ok(
            json!({"runs": runs, "decisions": state.1.decisions, "inexact": state.1.inexact, "total": changed, "changed": shown}),
        )
    }
}

fn check(terms: Terms) -> Reply<Terms> {
    let terms = terms.cleaned()?;
    terms.playbooks.iter().try_for_each(|(name, text)| Playbook::parse(name, text).map(drop))?;
    Ok(terms)
}
