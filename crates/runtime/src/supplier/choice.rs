//! The draw and the fallback that a run's start does.

use scabbard_core::Problem;
use scabbard_store::State;

use crate::shelf::pace::Pace;
use crate::shelf::revoked::Revoked;
use crate::shelf::{Item, Release, Shelf, now};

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
