//! Shows a sandbox the admitted skills, and keeps from it those that the policy does not allow.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use scabbard_core::Problem;
use scabbard_core::event::Event;
use scabbard_monitor::Monitor;
use scabbard_sandbox::files::{Folder, trace};
use scabbard_sandbox::{Content, Control, Mount, watch_opens_in};
use scabbard_store::State;

use super::inventory::{Found, Stock};
use super::search::{SKILL_FILE, all_in_workspace};
use super::{Supplier, Use, lock};
use crate::agent::SkillFolder;
use crate::blueprint::Blueprint;
use crate::place::Place;
use crate::shelf::content::{Kept, Listing};
use crate::shelf::lock::{FILE_NAME, Lock};
use crate::shelf::publishers::{Terms, Unsigned};
use crate::shelf::revoked::{Ban, Revoked};
use crate::shelf::{Item, Kind, Release, Shelf, event};
use crate::user::read_text;
use crate::view::{Decoy, View};

/// Each admitted skill is here too, for nested runs, and its last good version in the second, to take over.
const ADMITTED: &str = "/run/scabbard/skills";
const SPARES: &str = "/run/scabbard/spares";
/// For a command that is no known agent.
const USUAL_FOLDER: &str = "~/.agents/skills";
/// Of a skill's files, and of those of one that is being rolled out.
const MOST_WATCHED: [usize; 2] = [32, 1024];

/// The skills of one sandbox.
#[derive(Default)]
pub(crate) struct Skills {
    pub notices: Vec<String>,
    slots: Vec<Arc<Slot>>,
    withheld: Vec<Event>,
    /// With the skill that is being rolled out, which answers for them.
    decoys: Option<(Arc<Use>, Vec<Decoy>)>,
}

/// One skill's places in the sandbox, and the versions that can show there.
struct Slot {
    places: Vec<PathBuf>,
    /// In the workspace only its instructions are hidden, or git would take the files for deleted.
    is_in_workspace: bool,
    first: Arc<Use>,
    spare: Option<(Arc<Use>, PathBuf)>,
    /// Below the first place, or the spare's.
    watched: [Vec<PathBuf>; 2],
}

struct Planner<'a, 'b> {
    stock: Stock<'a>,
    view: &'a mut View<'b>,
    skills: Skills,
}

impl Skills {
    /// Adds its mounts to the view's.
    pub(crate) fn plan(
        blueprint: &mut Blueprint,
        terms: &Terms,
        place: &Place,
        state: &State,
    ) -> Result<Self, Problem> {
        let (folders, revoked) = (folders(blueprint, place, state), Revoked::read(state)?);
        let stock = Stock { state, terms, revoked: &revoked };
        let mut planner = Planner { stock, view: &mut blueprint.view, skills: Self::default() };
        let mut names = BTreeSet::new();
        let others = if terms.unsigned == Unsigned::Refuse || revoked.bans.iter().any(Ban::is_imposed) {
            all_in_workspace(planner.view.user, place)?
        } else {
            Vec::new()
        };
        let own = Vec::from_iter(folders.iter().filter(|_| blueprint.agent.is_some()));
        for folder in others.iter().filter(|other| own.iter().all(|it| it.path != other.path)).chain(own.clone()) {
            let found = planner.stock.take(folder, &place.workspace)?;
            planner.add_found(folder, found, &place.workspace);
        }
        let home = folders.iter().find(|folder| !folder.is_the_projects).map(|folder| folder.path.as_path());
        for scope in [Some(place.workspace.as_path()), None] {
            let (shelf, read) = (Shelf::read(state, scope)?, Lock::read(&Lock::path(planner.view.user, scope)));
            let (damage, lock) = (read.as_ref().err().cloned(), read.unwrap_or_default());
            planner.skills.notices.extend(damage.as_ref().map(Problem::in_short));
            let is_skill = |item: &&Item| item.kind == Kind::Skill && item.is_admitted();
            for item in shelf.items.iter().filter(is_skill).filter(|item| names.insert(item.name.clone())) {
                planner.skills.notices.extend(lock.remark(item));
                let is_read =
                    if damage.is_some() { Err(Problem::new("its lock cannot be read")) } else { lock.check(item) };
                if let Err(problem) = is_read.and_then(|()| planner.add_admitted(&shelf, item, home)) {
                    planner.withhold(item, &item.releases.last().cloned().unwrap_or_default(), &problem);
                }
            }
            let is_known =
                |name, hash| shelf.item(Kind::Skill, name, None).is_some_and(|it| it.release(hash).is_some());
            let lacking = lock.pins(Kind::Skill).chunk_by(|a, b| a.name == b.name).filter_map(<[_]>::last);
            let lacking = lacking.filter(|pin| !is_known(&pin.name, &pin.hash)).map(|pin| format!("{:.64}", pin.name));
            let lacking = Vec::from_iter(lacking.take(10)).join(", ");
            let flag = if scope.is_some() { "" } else { " --user" };
            let notice =
                format!("{FILE_NAME} pins what you have not admitted: {lacking}; `scabbard sync{flag}` reviews it");
            planner.skills.notices.extend((!lacking.is_empty()).then_some(notice));
        }
        Ok(planner.skills)
    }
}

impl Planner<'_, '_> {
    fn add_found(&mut self, folder: &SkillFolder, all: Vec<Found>, workspace: &Path) {
        let new: Vec<_> = all.iter().filter(|found| found.is_new && found.objection.is_none()).collect();
        if !new.is_empty() {
            let flagged = new.iter().filter(|found| !found.release.findings.is_empty()).map(|it| it.item.name.as_str());
            let flagged = match Vec::from_iter(flagged).join(", ") {
                names if names.is_empty() => String::new(),
                names => format!("; `scabbard skill review NAME` shows the findings in {names}"),
            };
            let count = if new.len() == 1 { "1 skill".into() } else { format!("{} skills", new.len()) };
            self.skills.notices.push(format!("pinned {count} of {}{flagged}", folder.path.display()));
        }
        let (root, inside) =
            (trace(folder.copy.as_ref().unwrap_or(&folder.path)).end, self.view.place_of(&folder.path));
        for found in all {
            // A folder that is a link, or that a link leads to, is shown in its own place.
            let within = found.folder.strip_prefix(&root).ok().map(|rest| inside.join(rest));
            let within = within.filter(|path| *path != found.folder && (folder.copy.is_some() || !inside.is_symlink()));
            let places = Vec::from_iter(within.into_iter().chain(folder.copy.is_none().then(|| found.folder.clone())));
            let (shelf, files) = (Shelf { workspace: found.workspace, items: Vec::new() }, found.listing.as_ref());
            let slot = Slot {
                places,
                is_in_workspace: found.folder.starts_with(workspace) || folder.copy.is_some(),
                first: Use::new(&shelf, &found.item, &found.release, None, self.stock.revoked).into(),
                spare: None,
                watched: [files.map(|listing| watched(listing, false)).unwrap_or_default(), Vec::new()],
            };
            match &found.objection {
                Some(problem) => {
                    self.view.mounts.extend(slot.covers(None));
                    self.withhold(&found.item, &found.release, problem);
                    let notice =
                        "git cannot read the SKILL.md of a withheld skill either, so `git add -A` fails in this run";
                    let is_news = slot.is_in_workspace && self.skills.notices.iter().all(|it| it != notice);
                    self.skills.notices.extend(is_news.then(|| notice.into()));
                }
                None => self.skills.slots.push(slot.into()),
            }
        }
    }

    fn add_admitted(&mut self, shelf: &Shelf, item: &Item, home: Option<&Path>) -> Result<(), Problem> {
        let Stock { state, terms, revoked } = self.stock;
        // With one at a time, there is no doubt whose doing a violation is.
        let is_on_trial =
            item.candidate(revoked).is_some() && self.skills.decoys.as_ref().is_none_or(|(it, _)| !it.is_canary);
        let canary = is_on_trial.then(|| shelf.draw(state, item, revoked, &terms.pace)).transpose()?.flatten();
        let open = |release: &Release| {
            let (kept, mut release) = (Kept::open(state, release)?, release.clone());
            // The publishers may have changed since it was admitted.
            if !terms.vouches(&[&item.name], release.signed.as_ref()) {
                let signed = terms.verify_folder(&kept.path, &[&item.name]).map_err(|failure| failure.problem())?;
                release.signed = signed.or(release.signed);
                revoked.check(item, &release)?;
            }
            terms.check(&[&item.name], release.signed.as_ref())?;
            Ok(Use::new(shelf, item, &release, Some(kept), revoked))
        };
        let mut first = item.first_that_opens(canary, revoked, open, |text| self.skills.notices.push(text))?;
        let mut others = item.good(revoked).filter(|release| release.hash != first.release.hash);
        let spare = others.find_map(|release| open(release).ok()).inspect(Use::leave_uncounted);
        if first.is_canary {
            first.new_words = &words(&first) - &spare.as_ref().map(words).unwrap_or_default();
        }
        let places =
            [Path::new(ADMITTED).join(&item.name)].into_iter().chain(home.and_then(|it| self.place_in(it, item)));
        let (first, places) = (Arc::new(first), Vec::from_iter(places));
        let spare = spare.map(|spare| (Arc::new(spare), Path::new(SPARES).join(&item.name)));
        for (using, place) in
            places.iter().map(|place| (&first, place)).chain(spare.iter().map(|(it, place)| (it, place)))
        {
            let source =
                using.kept.iter().map(|kept| Content::Host { source: kept.path.clone().into(), writable: false });
            self.view.mounts.extend(source.map(|content| Mount::new(place, content)));
        }
        if is_on_trial && (first.is_canary || self.skills.decoys.is_none()) {
            let laid = self.skills.decoys.take().map(|(_, decoys)| decoys);
            let declared = item.candidate(revoked).map(|release| release.paths.clone()).unwrap_or_default();
            self.skills.decoys = Some((
                Arc::clone(&first),
                laid.unwrap_or_else(|| self.view.add_decoys(&declared, &first.usual_findings)),
            ));
        }
        let files = |using: &Use, many| using.kept.iter().flat_map(|kept| watched(&kept.listing, many)).collect();
        let watched = [files(&first, is_on_trial), spare.as_ref().map(|(it, _)| files(it, false)).unwrap_or_default()];
        self.skills.slots.push(Slot { places, is_in_workspace: false, first, spare, watched }.into());
        Ok(())
    }

    /// Where the agent finds an admitted skill. One of the user's with that name lies hidden below it.
    fn place_in(&mut self, home: &Path, item: &Item) -> Option<PathBuf> {
        let (inside, real) = (self.view.place_of(home), trace(home).end);
        let is_shown = self.view.is_shown(&real);
        let root = if is_shown { real.clone() } else { inside };
        // A folder that is shown as it is can take no new name.
        if is_shown && !self.view.is_writable(&real) && self.view.mounts.iter().all(|mount| mount.target() != real) {
            self.view.mounts.push(Mount::new(&real, Content::Overlay { lower: real.clone().into(), changes: None }));
        }
        match real.join(&item.name).symlink_metadata() {
            Ok(status) if !status.is_dir() => {
                let end =
                    real.join(&item.name).canonicalize().ok().filter(|end| end.is_dir() && self.view.is_shown(end));
                let (name, folder) = (&item.name, home.display());
                let notice = format!("{folder}/{name} is in the way of the admitted skill; remove it");
                self.skills.notices.extend(end.is_none().then_some(notice));
                end
            }
            _ => Some(root.join(&item.name)),
        }
    }

    fn withhold(&mut self, item: &Item, release: &Release, problem: &Problem) {
        let place = item.found.as_ref().map(|folder| format!(" in {folder}")).unwrap_or_default();
        self.skills.notices.push(format!("withheld the skill {}{place}: {}", item.name, problem.in_short()));
        self.skills
            .withheld
            .push(Event { reason: Some(problem.in_short()), ..event("supply.withhold", item, release) });
    }
}

impl Slot {
    /// The mounts that hide it, or that show `spare` in its place.
    fn covers(&self, spare: Option<&Path>) -> impl Iterator<Item = Mount> {
        self.places.iter().map(move |place| match spare {
            Some(spare) => Mount::cover(place, Content::Inside(spare.into())),
            None if self.is_in_workspace => Mount::cover(place.join(SKILL_FILE), Content::Nothing),
            None => Mount::cover(place, Content::Nothing),
        })
    }

    /// Makes the sandbox show the best version that is not withdrawn.
    fn refresh(&self, control: &Control) -> Result<(), Problem> {
        let (gone, left): (Vec<_>, Vec<_>) = self.spare.iter().partition(|(spare, _)| spare.is_withdrawn());
        let own = self.covers(left.first().map(|(_, place)| place.as_path())).filter(|_| self.first.is_withdrawn());
        let mut all = gone.iter().map(|(_, place)| Mount::cover(place, Content::Nothing)).chain(own);
        all.try_for_each(|mount| control.mount(mount)).or_else(|error| match error.kind() {
            // The sandbox has ended.
            std::io::ErrorKind::BrokenPipe | std::io::ErrorKind::UnexpectedEof => Ok(()),
            _ => Err(Problem::new(format!("cannot hide {}: {error}", self.first.title()))),
        })
    }
}

impl Supplier {
    /// Call this when the sandbox is built, and before the command starts.
    pub(crate) fn watch_skills(
        self: &Arc<Self>,
        skills: Skills,
        inside: &Folder,
        control: &Control,
        monitor: &Arc<Monitor>,
    ) {
        skills.withheld.into_iter().for_each(|event| drop(monitor.record(event)));
        let (mut paths, mut owners) = (Vec::new(), Vec::new());
        // Without namespaces, a link leads to each skill.
        let host = control.stage().and_then(|_| Folder::host().ok());
        let (root, stage) = (host.as_ref().unwrap_or(inside), control.stage());
        let real = |place: &PathBuf| {
            stage.map_or(place.clone(), |it| trace(&it.join(place.strip_prefix("/").unwrap_or(place))).end)
        };
        for slot in skills.slots {
            let first =
                slot.places.iter().map(real).find(|place| root.status(place).is_ok()).map(|place| (&slot.first, place));
            let versions = first.into_iter().chain(slot.spare.iter().map(|(spare, place)| (spare, real(place))));
            for ((using, place), files) in versions.zip(&slot.watched) {
                paths.extend(files.iter().map(|file| place.join(file)));
                owners.extend(files.iter().map(|file| (Arc::clone(using), file != Path::new(SKILL_FILE))));
                let (own, control) = (Arc::clone(&slot), control.clone());
                using.on_withdrawal(move || own.refresh(&control));
                lock(&self.uses).push(Arc::clone(using));
            }
        }
        let (this, owners) = (Arc::clone(self), Arc::new(owners));
        let opened = move |place| {
            if let Some((using, is_script)) =
                owners.get(place).filter(|(using, _): &&(Arc<Use>, bool)| !using.is_withdrawn())
            {
                this.used(using);
                is_script.then(|| using.set_to_work());
            }
        };
        if !paths.is_empty() {
            let paths: Vec<_> = paths.iter().map(PathBuf::as_path).collect();
            // What cannot be watched counts as used.
            watch_opens_in(root, &paths, Some(control), monitor, opened.clone()).into_iter().for_each(opened);
        }
        if let Some((using, decoys)) = skills.decoys {
            self.watch_decoys(&using, decoys, (inside, control), monitor);
        }
    }
}

/// A nested run gets the skills that the enclosing one shows. An overlay of their folder would leave them out.
pub(crate) fn show_nested_skills(blueprint: &mut Blueprint, place: &Place, state: &State) {
    let folders = folders(blueprint, place, state);
    let Some(home) = folders.iter().find(|folder| !folder.is_the_projects).map(|folder| &folder.path) else { return };
    let (view, own) = (&mut blueprint.view, Some(home.as_path()).filter(|_| blueprint.agent.is_some()));
    for root in own.into_iter().chain([Path::new(ADMITTED)]) {
        let skills = std::fs::read_dir(root).into_iter().flatten().flatten().map(|entry| entry.path());
        for skill in
            skills.filter(|skill| skill.join(SKILL_FILE).is_file() && !skill.is_symlink() && !home.is_symlink())
        {
            let places =
                [view.place_of(home), root.into()].map(|folder| folder.join(skill.file_name().unwrap_or_default()));
            let content = Content::Host { source: trace(&skill).end.into(), writable: false };
            let count = if root == Path::new(ADMITTED) { 2 } else { 1 };
            view.mounts.extend(places.into_iter().take(count).map(|place| Mount::new(place, content.clone())));
        }
    }
}

fn folders(blueprint: &Blueprint, place: &Place, state: &State) -> Vec<SkillFolder> {
    let user = blueprint.view.user;
    let mut folders = Vec::from_iter(blueprint.agent.iter().flat_map(|(it, _)| it.skill_folders(user, place, state)));
    let usual =
        user.expand(USUAL_FOLDER).filter(|_| blueprint.agent.is_none() || folders.iter().all(|it| it.is_the_projects));
    folders.extend(usual.map(|path| SkillFolder { path, copy: None, is_the_projects: false }));
    folders
}

/// The files whose opening is a use of the skill, with its instructions first.
fn watched(listing: &Listing, many: bool) -> Vec<PathBuf> {
    let others = listing.names().filter(|name| *name != Path::new(SKILL_FILE));
    let most = if many { MOST_WATCHED[1] } else { MOST_WATCHED[0] };
    [Path::new(SKILL_FILE)].into_iter().chain(others).take(most).map(Into::into).collect()
}

/// The words of its instructions that could be hosts.
fn words(using: &Use) -> BTreeSet<String> {
    let text = using.kept.as_ref().and_then(|kept| read_text(&kept.path.join(SKILL_FILE), 4).ok()).unwrap_or_default();
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && !".-".contains(c)).map(|it| it.trim_matches('.'));
    words.filter(|word| word.contains('.')).map(str::to_ascii_lowercase).collect()
}
