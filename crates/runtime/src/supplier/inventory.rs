//! The skills that lie in an agent's own folders. Nobody admitted them, so they follow the policy for unsigned things.

use std::path::{Path, PathBuf};

use scabbard_core::Problem;
use scabbard_intake::Skill;
use scabbard_store::State;
use scabbard_supply::{Bundle, Failure, SIGNATURE_FILE, Tree};

use super::search::Search;
use crate::agent::SkillFolder;
use crate::shelf::content::Listing;
use crate::shelf::publishers::{Terms, Unsigned};
use crate::shelf::review::{hash_of, widened};
use crate::shelf::revoked::Revoked;
use crate::shelf::{Flag, Item, Kind, Release, Shelf, Stage, now};

/// A skill in one of those folders, as it is now.
pub(crate) struct Found {
    /// Without links.
    pub folder: PathBuf,
    pub workspace: Option<PathBuf>,
    pub item: Item,
    pub release: Release,
    pub listing: Option<Listing>,
    pub is_new: bool,
    /// Why no run gets it.
    pub objection: Option<Problem>,
}

pub(crate) struct Stock<'a> {
    pub state: &'a State,
    pub terms: &'a Terms,
    pub revoked: &'a Revoked,
}

impl Stock<'_> {
    /// Pins what is new in `folder`, and judges what has changed.
    pub(crate) fn take(&self, folder: &SkillFolder, workspace: &Path) -> Result<Vec<Found>, Problem> {
        let (Search { skills, unclear, .. }, scope) = (Search::of(folder), folder.is_the_projects.then_some(workspace));
        if let Some(problem) = unclear.filter(|_| self.terms.unsigned == Unsigned::Refuse) {
            return Err(
                problem.hint("an agent could find an unsigned skill there, which your settings refuse; remove it")
            );
        }
        if skills.is_empty() {
            return Ok(Vec::new());
        }
        let shelf = Shelf::read(self.state, scope)?;
        let found: Vec<_> = skills.into_iter().map(|skill| self.look(skill, &shelf)).collect();
        let is_changed =
            |Found { item, .. }: &&Found| shelf.item(item.kind, &item.name, item.found.as_deref()) != Some(item);
        let changed: Vec<_> = found.iter().filter(is_changed).map(|found| &found.item).collect();
        if !changed.is_empty() {
            Shelf::edit(self.state, scope, |shelf| {
                changed.into_iter().try_for_each(|item| shelf.replace(item.clone()))
            })?;
        }
        Ok(found)
    }

    fn look(&self, folder: PathBuf, shelf: &Shelf) -> Found {
        let (name, place) = (folder.file_name().unwrap_or_default().to_string_lossy(), folder.to_string_lossy());
        let known = shelf.item(Kind::Skill, &name, Some(&place)).cloned();
        let (is_new, item) = (known.is_none(), known.unwrap_or_else(|| Item::new(Kind::Skill, &name, Some(&place))));
        let (workspace, release) = (shelf.workspace.clone(), Release::default());
        let mut found = Found { folder, workspace, item, release, listing: None, is_new, objection: None };
        found.objection = self.judge(&mut found).err();
        found
    }

    fn judge(&self, found: &mut Found) -> Result<(), Problem> {
        let Found { folder, item, release, .. } = found;
        let listing = found.listing.insert(Listing::of(folder, true)?);
        let stamp = listing.stamp();
        let content = listing.hash(item.releases.iter().find(|known| known.stamp == stamp))?;
        let known = item.releases.iter().find(|known| known.content.as_ref() == Some(&content));
        *release = known.cloned().unwrap_or_else(|| describe(folder, item, &content));
        (release.content, release.stamp) = (Some(content), stamp);
        let is_sound = release.signed.is_some() && self.terms.vouches(&item.names(release), release.signed.as_ref());
        if !is_sound && folder.join(SIGNATURE_FILE).exists() {
            match self.terms.verify_folder(folder, &item.names(release)) {
                Ok(signed) => release.signed = signed.or(release.signed.take()),
                Err(Failure::BadInput(_)) => {}
                Err(failure) => return Err(failure.problem()),
            }
        }
        let pinned = item.releases.iter().find(|known| known.stage == Stage::Stable);
        let was_accepted = |known: &Release| matches!(known.stage, Stage::Stable | Stage::Retired);
        let may_change = pinned.is_none_or(|pinned| {
            let is_vouched = self.terms.vouches(&item.names(release), release.signed.as_ref());
            let is_open = found.workspace.is_some() || (is_vouched && !release.is_older_than(pinned));
            self.terms.unsigned == Unsigned::Allow || (is_open && widened(release, &[pinned]).is_empty())
        });
        let is_step_back = found.workspace.is_none() && pinned.is_some_and(|pinned| release.is_older_than(pinned));
        let is_accepted = may_change || (!is_step_back && item.release(&release.hash).is_some_and(was_accepted));
        let stage = if is_accepted { Stage::Stable } else { Stage::Held };
        match item.release_mut(&release.hash).filter(|known| known.stage == stage) {
            Some(known) => *known = Release { stage, ..release.clone() },
            None => item.put(release.clone(), stage, now()),
        }
        self.revoked.check(item, release)?;
        self.terms.check(&item.names(release), release.signed.as_ref())?;
        let changed = || Problem::new("it has changed since it was pinned").hint("`scabbard skill review` shows how");
        is_accepted.then_some(()).ok_or_else(changed)
    }
}

/// Agents load skills that admission would refuse for their form, so here that is only a finding.
fn describe(folder: &Path, item: &Item, content: &str) -> Release {
    let hash = Tree::read(folder).map_or_else(|_| format!("sha256:{content}"), |tree| hash_of(&tree));
    // The same files without their signature are still their signer's.
    let signed = item.release(&hash).and_then(|known| known.signed.clone());
    let claimed_signer = Bundle::of_skill(folder).ok().flatten().and_then(|bundle| bundle.claimed_signer());
    let mut release = Release { hash, signed, claimed_signer, ..Release::default() };
    let read = Skill::read(folder).map(|skill| {
        release.add_asks(&skill.asks);
        (release.version, release.own_name) = (skill.version, Some(skill.name));
    });
    for problem in [read, release.add_findings(folder)].into_iter().filter_map(Result::err) {
        let text = format!("it cannot be read whole: {}", problem.in_short());
        release.findings.push(Flag { key: format!("unread {content}"), text });
    }
    release.flag_look_alike(&item.name, &[]);
    release
}
