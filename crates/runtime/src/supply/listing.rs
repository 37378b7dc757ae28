//! What `scabbard rollout` and `scabbard skill list` show.

use scabbard_core::Problem;
use serde::Serialize;

use super::Supply;
use crate::shelf::content::Kept;
use crate::shelf::revoked::Revoked;
use crate::shelf::{Item, Kind, Release, Stage, Tally};

#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Version {
    pub kind: Kind,
    pub name: String,
    /// `project` or `user`.
    pub scope: &'static str,
    pub version: Option<String>,
    pub hash: String,
    /// `staged`, `canary`, `stable`, `rolled-back` or `revoked`; `pinned` for a skill in an agent's own folder; and
    /// `withheld` for one that no run gets.
    pub state: &'static str,
    pub reason: Option<String>,
    pub publisher: Option<String>,
    pub source: Option<String>,
    pub findings: usize,
    /// The percentage of runs that get a canary, and the clean runs that promote it.
    pub share: Option<u8>,
    pub clean_runs_needed: Option<u64>,
    #[serde(flatten)]
    pub tally: Tally,
}

impl Supply {
    /// Of each admitted skill and server here: its stable version, and those that came after it.
    pub fn versions(&self) -> Result<Vec<Version>, Problem> {
        let (revoked, mut all) = (Revoked::read(&self.state)?, Vec::new());
        for shelf in self.shelves()? {
            for item in shelf.items.iter().filter(|item| item.is_admitted()) {
                let stable = item.good(&revoked).next();
                let later = item.releases.iter().skip_while(|release| stable.is_some_and(|stable| stable != *release));
                for release in
                    later.filter(|it| Some(*it) == stable || !matches!(it.stage, Stage::Dropped | Stage::Retired))
                {
                    let usable = || {
                        let signed = release.signed.as_ref();
                        Kept::open(&self.state, release).and(self.settings.supply.check(&item.names(release), signed))
                    };
                    let (state, reason) = match (release.stage, revoked.covering(item, release)) {
                        (Stage::RolledBack, _) => ("rolled-back", release.reason.clone()),
                        (_, Some(ban)) => ("revoked", Some(ban.to_string())),
                        _ if let Err(problem) = usable() => ("withheld", Some(problem.in_short())),
                        (Stage::Held, _) => ("staged", Some("it waits for `scabbard rollout start`".into())),
                        (Stage::Staged, _) => ("staged", None),
                        (Stage::Canary, _) => ("canary", None),
                        _ => ("stable", release.reason.clone()),
                    };
                    all.push(self.version(item, release, shelf.workspace.is_some(), state, reason));
                }
            }
        }
        Ok(all)
    }

    /// The admitted skills, and those in the agents' own folders.
    pub fn skills(&self) -> Result<Vec<Version>, Problem> {
        let mut all = self.versions()?;
        all.retain(|version| version.kind == Kind::Skill);
        for found in self.found_skills()? {
            let (reason, is_the_projects) =
                (found.objection.as_ref().map(Problem::in_short), found.workspace.is_some());
            let state = if reason.is_some() { "withheld" } else { "pinned" };
            all.push(self.version(&found.item, &found.release, is_the_projects, state, reason));
        }
        Ok(all)
    }

    fn version(
        &self,
        item: &Item,
        release: &Release,
        is_the_projects: bool,
        state: &'static str,
        reason: Option<String>,
    ) -> Version {
        let pace = Some(self.settings.supply.pace).filter(|_| ["staged", "canary"].contains(&state));
        let source = release.source.as_ref().map(|source| source.place.clone());
        Version {
            kind: item.kind,
            name: item.name.clone(),
            scope: if is_the_projects { "project" } else { "user" },
            version: release.version.clone(),
            hash: release.hash.clone(),
            state,
            reason,
            publisher: release.signed.as_ref().map(|signed| signed.publisher.clone()),
            source: source.or(release.package.as_ref().map(ToString::to_string)).or(item.found.clone()),
            findings: release.findings.len(),
            share: pace.map(|pace| release.share.unwrap_or(pace.share)),
            clean_runs_needed: pace.map(|pace| pace.clean_runs),
            tally: release.tally.clone(),
        }
    }
}
