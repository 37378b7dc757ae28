//! What a machine does itself: it joins, says how it is, and leaves.

use scabbard_core::{Problem, digest};
use scabbard_store::PublicKey;
use scabbard_team::wire::{JOINING, Join, Joined, Status};
use serde_json::json;

use super::alerts::{ASK, Alert};
use super::credentials::{self, Wish, check_name};
use super::machines::remove;
use super::{Fleet, packs, skills};
use crate::caller::{Caller, Kind};
use crate::db::cells;
use crate::http::{Failure, Reply};
use crate::{now, timestamp};

const MOST_TOLD_ASKS: usize = 64;
/// The end of the year 9999.
const FAR_OFF: i64 = 253_402_214_400;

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
