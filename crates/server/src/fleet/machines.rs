//! What is known of the machines, and their removal.

use scabbard_core::Problem;
use scabbard_team::wire::{LONGEST_WAIT, Status};
use serde_json::{Value, json};

use super::Deed;
use crate::db::{Tx, cells};
use crate::http::{Failure, Reply};
use crate::{now, timestamp};

pub(crate) struct Machine {
    pub id: String,
    pub name: String,
    pub owner: String,
    pub is_connected: bool,
    pub status: Status,
    key: String,
    joined: i64,
    seen: i64,
    pack: i64,
}

#[derive(Clone, Copy)]
pub(crate) enum Which<'a> {
    All,
    /// The connected ones on which a run is going.
    Busy,
    One(&'a str),
}

/// A machine that was seen after this counts as connected.
pub(super) fn connected_since() -> i64 {
    now() - LONGEST_WAIT.cast_signed() - 10
}

pub(crate) async fn find(tx: &mut Tx, which: Which<'_>) -> Reply<Vec<Machine>> {
    let (test, values) = match which {
        Which::All => ("", cells![]),
        Which::Busy => ("AND is_busy = 1 AND seen > $2", cells![connected_since()]),
        Which::One(id) => ("AND id = $2", cells![id]),
    };
    let sql = format!(
        "SELECT id, name, owner, key, joined, seen, pack, status FROM machines WHERE tenant = $1 AND is_removed = 0 {test} ORDER BY name, id"
    );
    let read = |row: &crate::db::Row| {
        let ([id, name, owner, key], [joined, seen, pack]) =
            ([0, 1, 2, 3].map(|at| row.text(at).into()), [4, 5, 6].map(|at| row.int(at)));
        Ok(Machine {
            id,
            name,
            owner,
            key,
            joined,
            seen,
            pack,
            is_connected: seen > connected_since(),
            status: row.json(7)?,
        })
    };
    tx.rows(&sql, values).await?.iter().map(read).collect()
}

pub(crate) async fn one(tx: &mut Tx, id: &str) -> Reply<Machine> {
    find(tx, Which::One(id)).await?.pop().ok_or_else(|| Failure::missing(Problem::new("there is no such machine")))
}

pub(crate) async fn remove(mut deed: Deed, id: &str) -> Reply<()> {
    let machine = one(&mut deed.tx, id).await?;
    for sql in [
        "UPDATE machines SET is_removed = 1, status = '{}', is_busy = 0 WHERE tenant = $1 AND id = $2",
        "DELETE FROM credentials WHERE tenant = $1 AND id = $2",
        "DELETE FROM orders WHERE tenant = $1 AND machine = $2",
    ] {
        deed.tx.run(sql, cells![id]).await?;
    }
    deed.tx.ring(deed.tx.tenant.topic(id));
    deed.commit("machine.remove", &format!("{}, which was {id}", machine.name)).await
}

impl Machine {
    pub(crate) fn view(&self) -> Value {
        let Status { version, going, disabled, problems, .. } = &self.status;
        json!({
            "id": self.id, "name": self.name, "owner": self.owner, "key": self.key, "joined": timestamp(self.joined),
            "seen": timestamp(self.seen.max(self.joined)), "connected": self.is_connected, "pack": self.pack, "version": version,
            "going": if self.is_connected { going.len() } else { 0 }, "disabled": disabled, "problems": problems,
        })
    }
}
