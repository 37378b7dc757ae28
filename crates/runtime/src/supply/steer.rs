//! `scabbard rollout`: a person moves a version on or back. And the draw and the fallback that a run's start does.

use scabbard_core::Problem;
use scabbard_store::State;

use super::Supply;
use super::content::Kept;
use super::revoked::{Banned, Revoked};
use super::rollout::Pace;
use super::shelf::{Item, Release, Shelf, Stage, now};
use super::take_back::BY_ITSELF;
use crate::Live;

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

impl Shelf {
    /// The candidate of `item`, if the run that is starting gets it.
    pub(super) fn draw<'a>(
        &self,
        state: &State,
        item: &'a Item,
        revoked: &Revoked,
        pace: &Pace,
    ) -> Result<Option<&'a Release>, Problem> {
        let is_drawn = Self::edit(state, self.workspace.as_deref(), |shelf| {
            shelf.entry(item.kind, &item.name, None).map(|own| own.draw(revoked, pace, now()))
        })?;
        Ok(item.candidate(revoked).filter(|_| is_drawn))
    }
}

impl Item {
    /// Opens the canary, or else the best good version that can be. `tell` hears of those that were passed over.
    pub(super) fn first_that_opens<T>(
        &self,
        canary: Option<&Release>,
        revoked: &Revoked,
        open: impl Fn(&Release) -> Result<T, Problem>,
        mut tell: impl FnMut(String),
    ) -> Result<T, Problem> {
        let mut first: Option<(&Release, Problem)> = None;
        for release in canary.into_iter().chain(self.good(revoked)) {
            match (open(release), &first) {
                (Ok(opened), Some((failed, problem))) => {
                    tell(format!("{} takes over from {}: {}", release.label(), self.title(failed), problem.in_short()));
                    return Ok(opened);
                }
                (Ok(opened), None) => return Ok(opened),
                (Err(problem), None) => first = Some((release, problem)),
                (Err(_), Some(_)) => {}
            }
        }
        let hint = format!("`{} update {}` fetches it again", self.kind.command(), self.name);
        let revocation = || self.releases.iter().rev().find_map(|release| revoked.check(self, release).err());
        let problem = first.map(|(_, problem)| problem).or_else(revocation);
        Err(problem.unwrap_or_else(|| Problem::new("it has no good version")).or_hint(hint))
    }
}

/// A percentage, with or without its sign.
pub(crate) fn parse_share(text: &str) -> Result<u8, Problem> {
    let bad = || Problem::new(format!("`{text}` is not a share of runs")).hint("give a percentage from 0% to 100%");
    text.trim_end_matches('%').trim().parse().ok().filter(|share| *share <= 100).ok_or_else(bad)
}
