//! `scabbard sync`: admits what a lock pins and this machine lacks.

use scabbard_core::Problem;

use super::Admitting;
use crate::shelf::content::Kept;
use crate::shelf::lock::{Lock, Pin};
use crate::shelf::review::Approve;
use crate::shelf::{Item, Kind, Shelf, Source, Stage};
use crate::supply::{Halt, Scope, Supply};

impl Supply {
    /// Each version gets the review that it would get if it were added. Returns what became of each name.
    pub fn sync(&self, how: &Admitting, approve: Approve) -> Result<Vec<Result<String, Halt>>, Problem> {
        let scope = self.scope(how.for_user)?;
        let (lock, shelf) = (Lock::read(&Lock::path(&self.user, scope))?, Shelf::read(&self.state, scope)?);
        let mut results = Vec::new();
        for kind in [Kind::Skill, Kind::Server] {
            for pins in lock.pins(kind).chunk_by(|a, b| a.name == b.name) {
                let Some((last, earlier)) = pins.split_last() else { continue };
                let item = shelf.item(kind, &last.name, None).filter(|item| item.is_admitted());
                let is_there =
                    item.and_then(|item| item.release(&last.hash)).is_some_and(|release| match release.stage {
                        Stage::Dropped | Stage::Retired => false,
                        Stage::RolledBack => true,
                        _ => Kept::open(&self.state, release).is_ok(),
                    });
                if is_there {
                    continue;
                }
                let stable = earlier.last().filter(|_| item.is_none());
                results.extend(stable.map(|pin| match self.admit_pin(scope, kind, pin, (how, approve)) {
                    // A folder holds only its latest version, so the one before may be out of reach.
                    Err(Halt::Refused(problem) | Halt::Failed(problem)) => {
                        Ok(format!("the next version of {} has none to fall back on: {}", pin.name, problem.in_short()))
                    }
                    admitted => admitted,
                }));
                let how = Admitting { now: earlier.is_empty(), ..how.clone() };
                results.push(self.admit_pin(scope, kind, last, (&how, approve)));
            }
        }
        let is_unpinned =
            |item: &&Item| item.is_admitted() && lock.pins(item.kind).iter().all(|pin| pin.name != item.name);
        results.extend(shelf.items.iter().filter(is_unpinned).map(|Item { kind, name, .. }| {
            let command = kind.command();
            Ok(format!("the lock lacks the {kind} {name}; `{command} remove {name}` takes it out, and `{command} update {name}` pins it"))
        }));
        Ok(results)
    }

    fn admit_pin(
        &self,
        scope: Scope,
        kind: Kind,
        pin: &Pin,
        (how, approve): (&Admitting, Approve),
    ) -> Result<String, Halt> {
        let how = Admitting { pin: Some(pin.clone()), ..how.clone() };
        match kind {
            Kind::Skill if pin.source.is_none() => {
                let hint = "`scabbard skill add` pins it anew";
                Err(Problem::new(format!("the lock gives no source for the skill {}", pin.name)).hint(hint).into())
            }
            Kind::Skill => self.admit_skill(scope, pin.source(), Some(&pin.name), (&how, approve)),
            Kind::Server => self.update_server(&pin.name, &how, approve),
        }
    }
}

impl Pin {
    fn source(&self) -> Source {
        let (place, path, commit) = (self.source.clone().unwrap_or_default(), self.path.clone(), self.commit.clone());
        Source { place, path, commit, time: None }
    }
}
