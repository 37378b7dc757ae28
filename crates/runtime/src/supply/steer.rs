//! `scabbard rollout`: a person moves a version on or back.

use scabbard_core::Problem;

use super::Supply;
use crate::live::Live;
use crate::shelf::content::Kept;
use crate::shelf::pace::parse_share;
use crate::shelf::revoked::{BY_ITSELF, Banned, Revoked};
use crate::shelf::{Stage, now};

#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Steering {
    /// Makes the candidate a canary, or the latest version that was rolled back. With a share of its own, if any.
    Start(Option<String>),
    Hold,
    Promote,
    /// Rolls back the candidate, or without one the stable version.
    Back,
}

impl Supply {
    /// Returns what the user should know.
    pub fn steer(&self, name: &str, for_user: bool, steering: &Steering) -> Result<String, Problem> {
        let ((workspace, item), revoked) = (self.find(name, None, for_user)?, Revoked::read(&self.state)?);
        let (candidate, mut good) = (item.candidate(&revoked), item.good(&revoked));
        let failed = item.releases.last().filter(|release| release.stage == Stage::RolledBack);
        let (release, stage, action) = match steering {
            Steering::Start(_) => (candidate.or(failed), Stage::Canary, "supply.start"),
            Steering::Hold => (candidate, Stage::Held, "supply.hold"),
            Steering::Promote => (candidate, Stage::Stable, "supply.promote"),
            Steering::Back => {
                (candidate.or(good.next().filter(|_| good.next().is_some())), Stage::RolledBack, "supply.rollback")
            }
        };
        let none = || {
            let what = if stage == Stage::RolledBack { "earlier version to go back to" } else { "new version" };
            Problem::new(format!("the {} {} has no {what}", item.kind, item.name)).hint("`scabbard rollout` shows all")
        };
        let release = release.ok_or_else(none)?;
        let (title, hash) = (item.title(release), &release.hash);
        let share = match steering {
            Steering::Start(Some(share)) => Some(parse_share(share)?),
            _ => release.share,
        };
        if release.stage == Stage::RolledBack {
            Kept::open(&self.state, release).map_err(|problem| problem.within(&title))?;
            self.lift_where(|ban| ban.by == BY_ITSELF && ban.what == Banned::Hash(hash.clone()))?;
            Revoked::read(&self.state)?.check(&item, release).map_err(|problem| problem.within(&title))?;
        }
        self.record(action, &item, release)?;
        let reason = Some(format!("{} chose that", self.user.name()));
        self.change(workspace.as_deref(), (item.kind, &item.name), |item| {
            if let Some(own) = item.release_mut(hash) {
                own.start_again();
                own.share = share;
            }
            item.set_stage(hash, stage, reason, now());
            Ok(())
        })?;
        Ok(match stage {
            Stage::Canary => format!("{}% of runs get {title}", share.unwrap_or(self.settings.supply.pace.share)),
            Stage::Held => format!("no new run gets {title} until `scabbard rollout start {name}`"),
            Stage::Stable => format!("{title} is stable"),
            _ => Live::open().map(|live| live.resupply(Vec::new())).map(|()| format!("rolled back {title}"))?,
        })
    }
}
