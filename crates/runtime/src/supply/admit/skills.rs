//! `scabbard skill add` and `scabbard skill update`.

use scabbard_core::Problem;
use scabbard_intake::Skill;
use scabbard_supply::Tree;

use super::Admitting;
use super::source::Wanted;
use crate::shelf::content::Kept;
use crate::shelf::review::{Approve, Claims};
use crate::shelf::{Kind, Release, Source, Stage};
use crate::supply::{Halt, Scope, Supply};

impl Supply {
    /// `source` is a folder, an archive or a git URL. A skill that is there already is updated. Returns what the user
    /// should know.
    pub fn add_skill(&self, source: &str, how: &Admitting, approve: Approve) -> Result<String, Halt> {
        let scope = self.scope(how.for_user)?;
        self.admit_skill(scope, self.spell(source, how.path.as_deref(), scope)?, None, (how, approve))
    }

    /// Looks for a new version where the latest came from.
    pub fn update_skill(&self, name: &str, how: &Admitting, approve: Approve) -> Result<String, Halt> {
        let (workspace, item) = self.find(name, Some(Kind::Skill), how.for_user)?;
        let latest = item.releases.iter().rfind(|release| release.stage != Stage::Dropped);
        let source = Source { commit: None, ..latest.and_then(|release| release.source.clone()).unwrap_or_default() };
        self.admit_skill(workspace.as_deref(), source, Some(&item.name), (how, approve))
    }

    pub(super) fn admit_skill(
        &self,
        scope: Scope,
        source: Source,
        name: Option<&str>,
        (how, approve): (&Admitting, Approve),
    ) -> Result<String, Halt> {
        let (base, place) = (scope.map_or_else(|| self.user.config_folder(), Into::into), source.place.clone());
        let fetched =
            self.fetch(Wanted { kind: Kind::Skill, source, base: &base, sha256: None, is_chosen: how.pin.is_none() })?;
        let skill =
            Skill::read(&fetched.folder).map_err(|problem| problem.moved_to(&format!("SKILL.md of {place}")))?;
        if let Some(name) = name.filter(|name| *name != skill.name) {
            let problem = Problem::new(format!("{place} now holds the skill {}, and not {name}", skill.name));
            return Err(Halt::Refused(problem.hint("`scabbard skill add` reviews it as a new one")));
        }
        let tree = Tree::read(&fetched.folder)?;
        let mut release = Release::of_skill(&skill, &tree);
        let mut claims = Claims { description: skill.description, author: skill.author, signer: None };
        release.signed = self.verify(&fetched, &[&skill.name], &mut claims)?;
        release.source = Some(fetched.source.clone());
        release.add_findings(&fetched.folder)?;
        let changes = |before: &Release| {
            let differences = Tree::read(&Kept::place(&self.state, before)).map(|old| old.differences(&tree));
            differences.iter().flatten().map(|(path, change)| format!("{path} {change}")).collect()
        };
        let mut accepted = self.weigh((scope, Kind::Skill, &skill.name), (release, claims), changes, (how, approve))?;
        let (_kept, content) = Kept::keep(&self.state, &fetched.folder)?;
        accepted.release.content = Some(content);
        Ok(self.commit(scope, accepted, how)?)
    }
}
