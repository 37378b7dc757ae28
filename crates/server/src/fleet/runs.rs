//! The stored runs and their events, as the console lists them.

use scabbard_core::Problem;
use scabbard_core::event::Event;
use serde_json::Value;

use super::machines::{self, Machine, Which, connected_since};
use crate::db::{Row, Tx, cells};
use crate::http::{Failure, Reply};
use crate::listing::{Listing, Paging, Run};

const SUMMARY: &str = "SELECT run, machine, coalesce(name, 'the server'), first, latest, turned, is_ended, coalesce(seen, 0) \
                       FROM chains LEFT JOIN machines ON machines.tenant = chains.tenant AND id = machine WHERE chains.tenant = $1";
const MOST_GOING: usize = 300;

pub(crate) async fn list(tx: &mut Tx, listing: &Listing) -> Reply<Vec<Run>> {
    let busy = machines::find(tx, Which::Busy).await?;
    let mut rows = Vec::new();
    if listing.is_going {
        // Each machine's first runs come before any machine's later ones.
        let each = (0..MOST_GOING)
            .flat_map(|place| busy.iter().filter_map(move |it| Some((it.status.going.get(place)?, &it.id))));
        for (run, machine) in Vec::from_iter(each.take(MOST_GOING)) {
            rows.extend(
                tx.row(&format!("{SUMMARY} AND run = $2 AND machine = $3 AND is_ended = 0"), cells![run, machine])
                    .await?,
            );
        }
    } else {
        let last = tx
            .row(
                "SELECT started, run FROM chains WHERE tenant = $1 AND run = $2",
                cells![listing.before.as_deref().unwrap_or_default()],
            )
            .await?;
        let (time, run) = last.as_ref().map_or(("~", ""), |row| (row.text(0), row.text(1)));
        let text = listing.text.to_lowercase().replace('!', "!!").replace('%', "!%").replace('_', "!_");
        let sql = format!(
            "{SUMMARY} AND is_upkeep = $2 AND (started, run) < ($3, $4) AND latest <> '' \
             AND (words LIKE $5 ESCAPE '!' OR lower(name) LIKE $5 ESCAPE '!') ORDER BY started DESC, run DESC LIMIT $6"
        );
        rows = tx.rows(&sql, cells![listing.upkeep, time, run, &format!("%{text}%"), u64::from(listing.most)]).await?;
    }
    Ok(rows.iter().map(|row| summary(row, &busy)).collect())
}

pub(crate) async fn one(tx: &mut Tx, run: &str) -> Reply<Run> {
    let row = tx.row(&format!("{SUMMARY} AND run = $2"), cells![run]).await?;
    let row = row.ok_or_else(|| Failure::missing(Problem::new("there is no such run").hint("give its whole id")))?;
    Ok(Run { turned: row.json(5).ok(), ..summary(&row, &machines::find(tx, Which::One(row.text(1))).await?) })
}

pub(crate) async fn events(tx: &mut Tx, run: &str, Paging { after, most, is_key }: Paging) -> Reply<Vec<Value>> {
    one(tx, run).await?;
    lines(tx, run, after, most.into(), is_key).await?.iter().map(|row| row.json(1)).collect()
}

pub(super) async fn decoded(tx: &mut Tx, run: &str, after: u64, most: u64) -> Reply<Vec<Event>> {
    lines(tx, run, after, most, false).await?.iter().map(|row| row.json(1)).collect()
}

/// Each with its number and its text.
pub(super) async fn lines(tx: &mut Tx, run: &str, after: u64, most: u64, is_key: bool) -> Reply<Vec<Row>> {
    let test = if is_key { "AND is_key = 1" } else { "" };
    let sql = format!(
        "SELECT seq, body FROM events WHERE tenant = $1 AND run = $2 AND seq > $3 {test} ORDER BY seq LIMIT $4"
    );
    tx.rows(&sql, cells![run, after, most]).await
}

fn summary(row: &Row, machines: &[Machine]) -> Run {
    let [first, latest] = [3, 4].map(|place| row.json::<Event>(place).unwrap_or_default());
    let going = machines.iter().find(|it| it.id == row.text(1)).map_or(&[][..], |it| &it.status.going);
    // A machine names only its outermost runs.
    let is_going = going.iter().any(|run| run == row.text(0) || first.parent.is_some());
    let state = match (row.int(6) > 0, row.int(7) > connected_since()) {
        (true, _) => "finished",
        (false, false) => "unknown",
        (false, true) => {
            if is_going {
                "running"
            } else {
                "interrupted"
            }
        }
    };
    Run::of(row.text(0), (row.text(1), row.text(2)), state, first, latest)
}
