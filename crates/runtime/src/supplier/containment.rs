//! Sees to the memory that came of a revoked version.

use std::path::Path;

use scabbard_core::Problem;
use scabbard_recovery::{Recovery, Target};

use crate::live::Live;
use crate::shelf::revoked::Revoked;

/// Quarantines what the runs that used a revoked version have written since, until the last of them has ended. Returns
/// what the user should know.
pub(crate) fn finish_containment(recovery: &Recovery, workspace: &Path) -> Result<Vec<String>, Problem> {
    let mut notices = Vec::new();
    for (hash, title) in Revoked::read(&recovery.state)?.pending {
        let target = Target::Supply { hashes: vec![hash.clone()], again: true };
        let mut reach = recovery.reach(&target, None, false)?;
        let cleared = recovery.await_ends(&reach, false)?;
        if !cleared.is_empty() {
            reach = recovery.reach(&target, None, false)?;
        }
        let (count, going) = (reach.entries().count(), reach.runs.iter().filter(|run| run.is_going));
        if count > 0 {
            let derived = going.clone().filter(|run| run.must_stop).map(|run| (run.id.clone(), title.clone()));
            Live::open()?.resupply(derived.collect());
            let changed = recovery.contain_unasked(&reach, &title, &workspace.to_string_lossy())?;
            notices
                .push(format!("quarantined the memory that derives from {title}; `scabbard memory review` shows it"));
            notices.extend(changed);
        }
        notices.extend(cleared);
        if going.count() == 0 {
            Revoked::edit(&recovery.state, |revoked| revoked.pending.remove(&hash))?;
        }
    }
    Ok(notices)
}
