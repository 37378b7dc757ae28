//! Takes a machine's events. Sending the same again changes nothing, so a machine that is in doubt just does.

use scabbard_core::Problem;
use scabbard_core::event::{Event, PRUNE};
use scabbard_store::PublicKey;
use scabbard_team::wire::{Cover, Held};
use serde_json::json;

use super::Fleet;
use super::alerts::Alert;
use super::chains::{Arrivals, Extended, Stretch};
use crate::caller::Caller;
use crate::db::{Tx, cells};
use crate::http::{Failure, Reply};

const MOST_CHAINS: usize = 500;
const MOST_NOTABLE: usize = 100;

impl Fleet {
    pub(crate) async fn ingest(&self, caller: &Caller, body: &[u8]) -> Reply<Vec<Held>> {
        // The costly part comes before any lock is taken.
        let stretches = read(body, &PublicKey::parse(&caller.extra)?)?;
        let (mut tx, mut arrivals, mut held) = (self.db.write(&caller.tenant).await?, Arrivals::default(), Vec::new());
        lock_machine(&mut tx, caller).await?;
        for (run, stretch) in stretches {
            let extended = match &stretch {
                Ok(stretch) => stretch.store(&mut tx, &caller.id, &mut arrivals).await?,
                Err(fault) => Extended::Refused(Some(fault)),
            };
            let seq = match extended {
                Extended::Grown { after, upto } => {
                    let notable = stretch.into_iter().flat_map(|it| it.notable).filter(|event| event.seq > after);
                    for event in Vec::from_iter(notable.take(MOST_NOTABLE)) {
                        heed(&mut tx, caller, &event).await?;
                    }
                    Some(upto)
                }
                Extended::Unchanged(seq) => Some(seq),
                Extended::Refused(None) => None,
                Extended::Refused(Some(fault)) => refuse(&mut tx, caller, &run, fault).await.map(|()| None)?,
            };
            held.push((run, seq));
        }
        arrivals.note(&mut tx).await?;
        tx.commit().await.map(|()| held)
    }
}

/// One machine's requests take turns at its chains, on whichever server they arrive.
pub(super) async fn lock_machine(tx: &mut Tx, caller: &Caller) -> Reply<()> {
    let sql = "UPDATE machines SET is_removed = 0 WHERE tenant = $1 AND id = $2 AND is_removed = 0 RETURNING id";
    tx.row(sql, cells![&caller.id]).await?.map(drop).ok_or_else(Failure::unauthorised)
}

/// What the server has of the run stays as it is, and a person is told.
pub(super) async fn refuse(tx: &mut Tx, caller: &Caller, run: &str, fault: &str) -> Reply<()> {
    tx.run("UPDATE chains SET is_faulty = 1 WHERE tenant = $1 AND run = $2 AND machine = $3", cells![run, &caller.id])
        .await?;
    Alert { run: run.into(), ..Alert::about(caller, "ledger", format!("run {run} {fault}")) }.raise(tx, "").await
}

type Checked<'a> = (String, Result<Stretch<'a>, &'static str>);

fn read<'a>(body: &'a [u8], key: &PublicKey) -> Result<Vec<Checked<'a>>, Problem> {
    let bad = |why: &str| Problem::new(format!("this is no batch of events: {why}"));
    let (mut lines, mut all) =
        (str::from_utf8(body).map_err(|_| bad("it is not UTF-8"))?.split_terminator('\n'), Vec::new());
    while let Some(line) = lines.next() {
        let Cover { head, count } = serde_json::from_str(line).map_err(|_| bad("a chain must begin with its head"))?;
        let events = Vec::from_iter(lines.by_ref().take(count));
        if events.len() < count || all.len() >= MOST_CHAINS {
            return Err(bad(&format!("it is cut short, or has more than {MOST_CHAINS} chains")));
        } else if !is_run(&head.run) || !key.has_signed_head(&head) {
            return Err(bad("a head does not bear the signature of the key with which the machine joined"));
        }
        all.push((head.run.clone(), Stretch::check(head, &events)));
    }
    Ok(all)
}

pub(super) fn is_run(id: &str) -> bool {
    (8..=32).contains(&id.len()) && id.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

async fn heed(tx: &mut Tx, caller: &Caller, event: &Event) -> Reply<()> {
    if event.action == PRUNE {
        for run in event.steps.iter().take(1000) {
            tx.run(
                "UPDATE chains SET is_dropped = 1 WHERE tenant = $1 AND run = $2 AND machine = $3",
                cells![run, &caller.id],
            )
            .await?;
        }
        return Ok(());
    }
    let argument = |name: &str| event.arguments.first().and_then(|all| all.get(name)).map(|text| format!("{text:.64}"));
    let kind = if event.action == "playbook.escalate" { "escalation" } else { "playbook" };
    let (playbook, target) =
        (format!("{:.64}", event.rule.as_deref().unwrap_or_default()), format!("{:.500}", event.resource));
    let alert = Alert {
        run: format!("{:.32}", event.cause.iter().flat_map(|cause| cause.split('-')).next().unwrap_or_default()),
        detail: json!({"playbook": playbook, "target": target, "role": argument("role"), "review": argument("review")}),
        ..Alert::about(caller, kind, event.reason.clone().unwrap_or_default())
    };
    alert.raise(tx, &event.id).await
}
