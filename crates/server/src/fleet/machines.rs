//! The machines: their joining, what they say of themselves, and their removal.

use scabbard_core::{Problem, digest};
use scabbard_store::PublicKey;
use scabbard_team::wire::{JOINING, Join, Joined, LONGEST_WAIT, Status};
use serde_json::{Value, json};

use super::alerts::{ASK, Alert};
use super::credentials::{self, Wish, check_name};
use super::{Deed, Fleet, packs, skills};
use crate::caller::{Caller, Kind};
use crate::db::{Tx, cells};
use crate::http::{Failure, Reply};
use crate::{now, timestamp};

const MOST_TOLD_ASKS: usize = 64;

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

impl Fleet {
    /// A machine that comes back with its key is the same machine.
    pub(crate) async fn join(
        &self,
        enrolment: &Caller,
        token: &str,
        Join { name, key, signature }: Join,
    ) -> Reply<Joined> {
        if !PublicKey::parse(&key)?.has_signed(JOINING, token, &signature) {
            return Err(Problem::new("the machine has not shown that the key is its own").into());
        }
        let (key, name) = (key.to_ascii_lowercase(), check_name(&name)?);
        let id = format!("{:.24}", digest(key.as_bytes()));
        let mut deed = self.act_on(enrolment, &id).await?;
        if !credentials::use_up(&mut deed.tx, enrolment).await? {
            return Err(Failure::unauthorised());
        }
        let sql = "INSERT INTO machines VALUES ($1, $2, $3, $4, $5, $6, 0, 0, '{}', 0, 0, '') \
                   ON CONFLICT (tenant, id) DO UPDATE SET name = $3, owner = $4, joined = $6, is_removed = 0";
        deed.tx.run(sql, cells![&id, name, &enrolment.name, &key, now()]).await?;
        deed.tx.run("DELETE FROM credentials WHERE tenant = $1 AND id = $2", cells![&id]).await?;
        let wish = Wish { id: Some(id.clone()), extra: key, ..Wish::until(Kind::Machine, name, FAR_OFF) };
        let (token, pack) =
            (credentials::issue(&mut deed.tx, wish).await?.token, packs::signed(&mut deed.tx, None).await?.1);
        let joined =
            Joined { tenant: enrolment.tenant.name().into(), machine: id, token, key: deed.key.public(), pack };
        deed.commit("machine.join", &format!("{name}, as {}, with the token {}", joined.machine, enrolment.id))
            .await
            .map(|()| joined)
    }

    pub(crate) async fn leave(&self, caller: &Caller) -> Reply<()> {
        let mut deed = self.act_on(caller, &caller.id).await?;
        Alert::about(caller, "machine", "the machine has left the organisation".into())
            .raise(&mut deed.tx, &timestamp(now()))
            .await?;
        remove(deed, &caller.id).await
    }

    pub(crate) async fn report(&self, caller: &Caller, status: Status) -> Reply<()> {
        let (mut tx, is_busy) =
            (self.db.write(&caller.tenant).await?, !status.going.is_empty() || !status.asks.is_empty());
        let sql = "UPDATE machines SET status = $3, is_busy = $4 WHERE tenant = $1 AND id = $2";
        tx.run(sql, cells![&caller.id, json!(status), is_busy]).await?;
        let referred = status.asks.iter().filter_map(|ask| Some((ask, *ask.approvers.first()?)));
        for (ask, approver) in Vec::from_iter(referred.take(MOST_TOLD_ASKS)) {
            let alert = Alert::about(caller, ASK, format!("an ask waits for {approver}"));
            Alert { run: format!("{:.32}", ask.run), detail: json!({"role": approver.role}), ..alert }
                .raise(&mut tx, &ask.id)
                .await?;
        }
        tx.commit().await?;
        skills::heed(self, caller, &status).await
    }
}

/// The end of the year 9999.
const FAR_OFF: i64 = 253_402_214_400;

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
