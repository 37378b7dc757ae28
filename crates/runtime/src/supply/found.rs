//! `scabbard skill review`: a person looks at the skills in the agents' own folders.

use std::path::Path;

use scabbard_core::Problem;
use scabbard_intake::Skill;

use super::admit::ask;
use super::{Halt, Supply};
use crate::agent::Profile;
use crate::shelf::content::Kept;
use crate::shelf::review::{Approve, Claims, Proposal};
use crate::shelf::revoked::Revoked;
use crate::shelf::{Kind, Shelf, Stage, now};
use crate::supplier::{Found, Stock};

impl Supply {
    /// Shows each skill in the agents' folders that has changed, and pins those that are approved. With a `name` it
    /// shows that skill, changed or not. Returns what became of each.
    pub fn review_skills(&self, name: Option<&str>, approve: Approve) -> Result<Vec<Result<String, Halt>>, Problem> {
        let (terms, mut results) = (&self.settings.supply, Vec::new());
        let claims = |folder: &Path| match Skill::read(folder) {
            Ok(skill) => Claims { description: skill.description, author: skill.author, signer: None },
            Err(_) => Claims::default(),
        };
        let mut is_shown = false;
        if let Some((_, item)) = name.and_then(|name| self.find(name, Some(Kind::Skill), false).ok()) {
            for release in item.newest(&Revoked::read(&self.state)?).into_iter() {
                let proposal = Proposal::new(&item, release, &[], claims(&Kept::place(&self.state, release)), terms);
                approve(&Proposal { needs_approval: false, ..proposal });
                is_shown = true;
            }
        }
        for Found { folder, workspace, item, release, .. } in self.found_skills()? {
            let is_changed = item.release(&release.hash).is_some_and(|known| known.stage == Stage::Held);
            if !name.map_or(is_changed, |name| item.names(&release).contains(&name)) {
                continue;
            }
            let pinned =
                Vec::from_iter(item.releases.iter().filter(|known| is_changed && known.stage == Stage::Stable));
            let proposal = Proposal::new(&item, &release, &pinned, claims(&folder), terms);
            let accept = |()| {
                self.record("supply.admit", &item, &release)?;
                Shelf::edit(&self.state, workspace.as_deref(), |shelf| {
                    let own = shelf.entry(item.kind, &item.name, item.found.as_deref())?;
                    own.set_stage(&release.hash, Stage::Stable, None, now());
                    Ok(format!("pinned {}", item.title(&release)))
                })
            };
            let asked = ask(&Proposal { needs_approval: is_changed, ..proposal }, approve);
            results.extend(is_changed.then(|| Ok(accept(asked?)?)));
            is_shown = true;
        }
        match name.filter(|_| !is_shown) {
            Some(name) => {
                Err(Problem::new(format!("there is no skill `{name}`")).hint("`scabbard skill list` names all"))
            }
            None => Ok(results),
        }
    }

    /// Those of every agent that Scabbard knows.
    pub(super) fn found_skills(&self) -> Result<Vec<Found>, Problem> {
        let (revoked, mut all) = (Revoked::read(&self.state)?, Vec::<Found>::new());
        let stock = Stock { state: &self.state, terms: &self.settings.supply, revoked: &revoked };
        for name in Profile::built_in().map(String::from).chain(self.settings.agent.clone()) {
            let profile = Profile::choose(Some(&name), "".as_ref(), &self.user)?.unwrap_or_default();
            for folder in profile.skill_folders(&self.user, &self.place, &self.state) {
                let mut found = stock.take(&folder, &self.place.workspace)?;
                found.retain(|new| all.iter().all(|known| known.folder != new.folder));
                all.append(&mut found);
            }
        }
        Ok(all)
    }
}
