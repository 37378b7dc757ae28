//! One revocation, from the runs that are going to the files that others left.

use std::path::Path;

use scabbard_core::Problem;
use scabbard_monitor::Grant;
use scabbard_recovery::{Reach, Repaired, Target, Undo};
use scabbard_store::memory::Entry;

use super::Past;
use crate::config::Options;
use crate::live::Live;
use crate::shelf::revoked::Ban;
use crate::supplier::finish_containment;
use crate::supply::{Halt, Recall, Supply};

/// A stopped run can leave memory that another has read meanwhile.
const MOST_ROUNDS: usize = 8;

#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Revoking {
    /// Look for the target only in this run and those within it.
    pub run: Option<String>,
    pub repair: bool,
    pub dry_run: bool,
    /// In a repair, overwrite later edits too.
    pub force: bool,
}

#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Revocation {
    /// The tokens and secrets that runs which were going held.
    pub voided: Vec<Grant>,
    /// A line for each skill and server that has lost a version.
    pub withdrawn: Vec<String>,
    pub stopped: Vec<String>,
    /// `None` if the ledger has no trace of the target.
    pub reach: Option<Reach>,
    pub repaired: Repaired,
    pub notices: Vec<String>,
}

impl Past {
    /// `named` is a run, a URL or host, a memory entry, a token, a secret, a skill, a server's version or a signer.
    pub fn revoke(&self, live: &Live, named: &str, how: &Revoking) -> Result<Revocation, Problem> {
        let (recovery, within) = (&self.recovery, how.run.as_deref());
        if let Some(bans) = self.supply().bans(named, false)? {
            return self.revoke_supply(live, named, bans, how);
        }
        // This comes first, because it must not wait for anything else.
        let voided = if how.dry_run { live.held(named, within) } else { live.revoke(named, within) };
        let target = match voided.as_ref().ok().and_then(|grants| grants.first()) {
            Some(grant) if grant.kind == "secret" => Some(Target::Secret(grant.id.clone())),
            Some(grant) => Some(Target::Capability(grant.id.clone())),
            None => recovery.target(
                named,
                Some(self.resolve(named.as_ref())).filter(|path| path.symlink_metadata().is_ok()).as_deref(),
            )?,
        };
        let done = Revocation { voided: voided.clone().unwrap_or_default(), ..Revocation::default() };
        // A skill's name may look like a host's, which nothing has reached.
        let is_unknown = match &target {
            Some(target @ Target::Source(..)) => recovery.reach(target, within, false)?.runs.is_empty(),
            other => other.is_none(),
        };
        if let Some(bans) = is_unknown.then(|| self.supply().bans(named, true)).transpose()?.flatten() {
            return self.revoke_supply(live, named, bans, how);
        }
        let Some(target) = target else {
            let hint = "give an id from `scabbard runs`, `memory list`, `grants` or `log`, a secret's or a skill's name, a URL or a host; `scabbard why` traces a file";
            return voided
                .map(|_| done)
                .map_err(|_| Problem::new(format!("there is nothing to revoke by the name `{named}`")).hint(hint));
        };
        self.follow(live, (named, &target), how, done)
    }

    /// Revokes all that a signed list names.
    pub fn import_revocations(&self, live: &Live, file: &Path, how: &Revoking) -> Result<Revocation, Halt> {
        let bans = Supply::open(&Options::default(), |_| {}, |_| {})?.read_revocations(file)?;
        Ok(self.revoke_supply(live, &format!("what {} lists", file.display()), bans, how)?)
    }

    fn revoke_supply(&self, live: &Live, named: &str, bans: Vec<Ban>, how: &Revoking) -> Result<Revocation, Problem> {
        if how.run.is_some() {
            return Err(Problem::new("a skill, a server or a signer is revoked for all runs").hint("leave out --run"));
        }
        let (target, withdrawn) = self.supply().apply(bans, how.dry_run, live)?;
        let mut done = self.follow(live, (named, &target), how, Revocation { withdrawn, ..Revocation::default() })?;
        if !how.dry_run {
            done.notices.extend(finish_containment(&self.recovery, self.project().unwrap_or_default().as_ref())?);
        }
        Ok(done)
    }

    fn supply(&self) -> Recall<'_> {
        Recall { user: &self.user, state: &self.recovery.state, place: self.place.as_ref().ok() }
    }

    fn follow(
        &self,
        live: &Live,
        (named, target): (&str, &Target),
        how: &Revoking,
        mut done: Revocation,
    ) -> Result<Revocation, Problem> {
        let (recovery, within) = (&self.recovery, how.run.as_deref());
        let mut reach = recovery.reach(target, within, how.repair)?;
        for _ in 0..MOST_ROUNDS {
            let going: Vec<_> =
                reach.runs.iter().filter(|run| run.must_stop && !done.stopped.contains(&run.id)).collect();
            for run in going.iter().filter(|_| !how.dry_run) {
                // It may have just ended, or gone with the run around it.
                let _ = live.kill(Some(&run.id));
            }
            done.stopped.extend(going.iter().map(|run| run.id.clone()));
            let cleared = recovery.await_ends(&reach, !how.dry_run)?;
            if how.dry_run && cleared.is_empty() || going.is_empty() && cleared.is_empty() {
                break;
            }
            done.notices.extend(cleared);
            reach = recovery.reach(target, within, how.repair)?;
        }
        if !how.dry_run {
            done.notices.extend(recovery.contain(&reach, named, &self.project().unwrap_or_default())?);
        }
        if how.repair {
            let mut undo = Undo::default();
            (undo.dry_run, undo.force) = (how.dry_run, how.force);
            done.repaired = recovery.repair(&reach, named, &undo)?;
        }
        Ok(Revocation { reach: Some(reach), ..done })
    }

    /// Drops one entry, and nothing that derives from it. Also returns what the user should know.
    pub fn drop_entry(&self, entry: &str) -> Result<(Entry, Vec<String>), Problem> {
        self.recovery.drop_entry(entry)
    }
}
