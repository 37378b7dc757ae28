//! A tenant's events and metrics, for other systems.

use std::sync::Arc;

use scabbard_team::export::{Counts, Format, Gauge, Origin, Trace, ocsf};
use tokio::sync::mpsc::Sender;

use super::machines::{self, Which};
use super::{Fleet, alerts, runs};
use crate::caller::Caller;
use crate::db::{Tx, cells};
use crate::http::{Answer, Failure, Reply, stream};

/// For one answer.
const MOST_ARRIVALS: u64 = 200;
const PAGE: u64 = 1000;

/// The events of a run after one number, up to another.
type Range = (String, u64, u64);

/// One run, or what has arrived after the cursor `after`. A trace comes whole, with the end of its run.
pub(crate) async fn events(
    fleet: &Arc<Fleet>,
    caller: &Caller,
    format: Format,
    run: Option<String>,
    after: u64,
) -> Reply<Answer> {
    let (mut tx, mut cursor) = (fleet.read(caller).await?, after);
    let mut ranges: Vec<Range> = Vec::new();
    if let Some(run) = run {
        ranges.push((run.clone(), 0, runs::one(&mut tx, &run).await?.events));
    } else {
        let sql = "SELECT number, run, after, upto FROM arrivals WHERE tenant = $1 AND number > $2 AND is_end >= $3 ORDER BY number LIMIT $4";
        for row in tx.rows(sql, cells![after, format == Format::Otlp, MOST_ARRIVALS]).await? {
            let [number, after, upto] = [0, 2, 3].map(|place| row.int(place).cast_unsigned());
            ranges.push((row.text(1).into(), if format == Format::Otlp { 0 } else { after }, upto));
            cursor = number;
        }
    }
    let ((lines, mut answer), fleet, caller) = (stream(), Arc::clone(fleet), caller.clone());
    answer.headers_mut().insert("scabbard-cursor", cursor.into());
    tokio::spawn(async move {
        for range in ranges {
            if let Err(failure) = write(&fleet, &caller, format, range, &lines).await {
                return drop(lines.send(Err(failure)).await);
            }
        }
    });
    Ok(answer)
}

pub(crate) async fn metrics(tx: &mut Tx) -> Reply<String> {
    let counts: Counts = tx
        .row("SELECT counts FROM tenants WHERE tenant = $1", cells![])
        .await?
        .ok_or_else(Failure::unauthorised)?
        .json(0)?;
    let all = machines::find(tx, Which::All).await?;
    let open = alerts::open(tx).await? as usize;
    let connected = || all.iter().filter(|it| it.is_connected);
    Ok(counts.text(&[
        Gauge::runs(connected().map(|it| it.status.going.len()).sum()),
        Gauge::asks(connected().map(|it| it.status.asks.len()).sum()),
        Gauge { name: "scabbard_machines", help: "Machines that have joined.", value: all.len() },
        Gauge { name: "scabbard_machines_connected", help: "Machines whose link is up.", value: connected().count() },
        Gauge { name: "scabbard_alerts_open", help: "Alerts that nobody has closed.", value: open },
    ]))
}

/// No transaction stays open while a slow reader is waited for.
async fn write(
    fleet: &Fleet,
    caller: &Caller,
    format: Format,
    (id, mut after, upto): Range,
    lines: &Sender<Reply<String>>,
) -> Reply<()> {
    let mut tx = fleet.read(caller).await?;
    let run = runs::one(&mut tx, &id).await?;
    let (mut root, mut parent) = (id.clone(), run.parent);
    for _ in 0..64 {
        let Some(outer) = parent else { break };
        (parent, root) = (runs::one(&mut tx, &outer).await.ok().and_then(|run| run.parent), outer);
    }
    drop(tx);
    let origin = Origin {
        machine: run.machine_name,
        user: run.user.unwrap_or_default(),
        tenant: Some(caller.tenant.name().into()),
    };
    let mut trace = Trace::new(&root, &origin);
    let send = async |text: String| lines.send(Ok(text)).await.map_err(Failure::unavailable);
    while after < upto {
        let mut events = runs::decoded(&mut fleet.read(caller).await?, &id, after, PAGE.min(upto - after)).await?;
        events.retain(|event| event.seq <= upto);
        after = events.last().map_or(upto, |event| event.seq.max(after + 1));
        let text: String = match format {
            Format::Ocsf => events.iter().map(|event| format!("{}\n", ocsf(event, &origin))).collect(),
            Format::Otlp => trace.add(&events).iter().map(|request| format!("{request}\n")).collect(),
        };
        send(text).await?;
    }
    send(trace.finish().iter().map(|request| format!("{request}\n")).collect()).await
}
