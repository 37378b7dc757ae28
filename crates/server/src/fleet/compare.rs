//! Compares a machine's chains with the heads that the server holds.

use std::collections::BTreeMap;

use scabbard_core::Problem;
use scabbard_team::wire::{Held, MOST_TIPS, Tips};

use super::Fleet;
use super::alerts::Alert;
use super::ingest::{is_run, lock_machine, refuse};
use crate::caller::Caller;
use crate::db::cells;
use crate::http::Reply;

/// A machine that has lost its whole ledger raises only so many alerts at a time.
const MOST_FAULTS: usize = 50;

impl Fleet {
    /// Returns the chains of which the server wants more.
    pub(crate) async fn compare(&self, caller: &Caller, shown: Tips) -> Reply<Vec<Held>> {
        if shown.tips.len() > MOST_TIPS {
            return Err(Problem::new(format!("there are more than {MOST_TIPS} tips")).into());
        }
        let mut tx = self.db.write(&caller.tenant).await?;
        lock_machine(&mut tx, caller).await?;
        let mut tips = BTreeMap::from_iter(
            shown.tips.iter().filter(|tip| is_run(&tip.0)).map(|(run, seq, hash)| (run.as_str(), (*seq, hash))),
        );
        let sql = "SELECT run, seq, hash, is_dropped, is_faulty FROM chains WHERE tenant = $1 AND machine = $2 AND run > $3 AND run <= $4";
        let (mut wanted, mut faults) = (Vec::new(), Vec::new());
        for row in tx.rows(sql, cells![&caller.id, &shown.after, shown.upto.as_deref().unwrap_or("~")]).await? {
            let (run, held) = (row.text(0).to_owned(), row.int(1).cast_unsigned());
            match tips.remove(run.as_str()) {
                Some((seq, _)) if seq > held => wanted.push((run, Some(held))),
                _ if row.int(4) > 0 => {}
                Some((seq, hash)) if seq == held && hash == row.text(2) => {}
                Some((seq, _)) if seq == held => faults.push((run, "was rewritten since the server got it")),
                _ if row.int(3) > 0 || !shown.is_settled => {}
                Some(_) => faults.push((run, "has lost events that the server has")),
                None => faults.push((run, "is gone from the machine's ledger")),
            }
        }
        for (run, fault) in faults.into_iter().take(MOST_FAULTS) {
            refuse(&mut tx, caller, &run, fault).await?;
        }
        for (run, message) in shown.findings.into_iter().take(MOST_FAULTS) {
            let alert = Alert::about(caller, "ledger", format!("the machine's own check says: {message}"));
            Alert { run: format!("{run:.32}"), ..alert }.raise(&mut tx, "").await?;
        }
        wanted.extend(tips.into_keys().map(|run| (run.into(), Some(0))));
        tx.commit().await.map(|()| wanted)
    }
}
