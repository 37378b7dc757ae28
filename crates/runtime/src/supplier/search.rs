//! Finds the skills in an agent's folders. A cloned repository may have made those to hide one, or to be endless.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use scabbard_core::Problem;
use scabbard_sandbox::files::trace;
use scabbard_sandbox::workspace::matching;

use crate::agent::{Profile, SkillFolder};
use crate::place::Place;
use crate::user::User;

pub(super) const SKILL_FILE: &str = "SKILL.md";
/// Agents find skills this far below their folders.
const DEEPEST: usize = 6;
const MOST_FOLDERS: usize = 4096;
/// In the user's own folders. Codex keeps those that it ships in the first, and replaces them with each of its versions.
const SKIPPED: [&str; 3] = [".system", ".git", "node_modules"];

#[derive(Default)]
pub(super) struct Search {
    /// Their real paths.
    pub skills: Vec<PathBuf>,
    /// Why there may be more in a project's folder.
    pub unclear: Option<Problem>,
    seen: HashSet<PathBuf>,
    is_the_projects: bool,
}

impl Search {
    pub(crate) fn of(folder: &SkillFolder) -> Self {
        let mut this = Self { is_the_projects: folder.is_the_projects, ..Self::default() };
        this.add(folder.copy.as_ref().unwrap_or(&folder.path), DEEPEST);
        this
    }

    fn add(&mut self, path: &Path, depth: usize) {
        let way = trace(path);
        // Such a link can lead elsewhere in a sandbox than here.
        let is_shifting = way.links.iter().any(|(link, _)| link.starts_with("/proc")) || !way.end.exists();
        if let Some((link, _)) = way.links.last().filter(|(link, _)| is_shifting && (depth < DEEPEST || !link.exists()))
        {
            return self.doubt(link, "is a link that leads to nothing fixed");
        }
        if !way.end.is_dir() || !self.seen.insert(way.end.clone()) {
            return;
        }
        if self.seen.len() > MOST_FOLDERS {
            return self.doubt(path, &format!("lies among more than {MOST_FOLDERS} folders"));
        }
        let file = way.end.join(SKILL_FILE);
        if file.is_symlink() {
            self.doubt(&file, "is a link");
        }
        if depth < DEEPEST && file.is_file() {
            return self.skills.push(way.end);
        }
        let entries = fs::read_dir(&way.end).into_iter().flatten().flatten().filter(|_| depth > 0);
        let entries = entries.filter(|entry| entry.file_type().is_ok_and(|kind| !kind.is_file()));
        let mut inner: Vec<_> = entries.map(|entry| entry.path()).collect();
        let is_skipped =
            |path: &Path| SKIPPED.iter().any(|name| path.ends_with(name)) && !path.join(SKILL_FILE).exists();
        inner.retain(|path| self.is_the_projects || !is_skipped(path));
        inner.sort();
        inner.iter().for_each(|path| self.add(path, depth - 1));
    }

    fn doubt(&mut self, path: &Path, why: &str) {
        if self.is_the_projects {
            self.unclear.get_or_insert_with(|| Problem::new(format!("{} {why}", path.display())));
        }
    }
}

/// The folders from which any known agent would load skills, at any depth of the workspace.
pub(super) fn all_in_workspace(user: &User, place: &Place) -> Result<Vec<SkillFolder>, Problem> {
    let mut names = Vec::new();
    for name in Profile::built_in() {
        let profile = Profile::choose(Some(name), "".as_ref(), user)?.unwrap_or_default();
        names.extend(profile.skills.into_iter().filter(|name| name.starts_with('.')));
    }
    // The folder above may be a link, which the walk does not follow.
    let tops =
        names.iter().filter_map(|name| Some(format!("{}/**/{}", place.workspace.display(), name.split_once('/')?.0)));
    let (patterns, mut tops, mut roots) = (Vec::from_iter(tops), Vec::new(), vec![place.workspace.clone()]);
    // A walk does not go into what it finds, and `.claude` may hold other checkouts.
    while !roots.is_empty() {
        let found = matching(&roots, &patterns).map_err(|error| Problem::io("search", &place.workspace, error))?;
        roots = found.into_iter().filter(|top| !tops.contains(top)).collect();
        tops.extend(roots.clone());
    }
    let is_its = |top: &PathBuf, name: &String| name.split('/').next().is_some_and(|first| top.ends_with(first));
    let each =
        tops.iter().flat_map(|top| names.iter().filter(|name| is_its(top, name)).map(|name| top.with_file_name(name)));
    let paths: std::collections::BTreeSet<_> = each.collect();
    Ok(paths.into_iter().map(|path| SkillFolder { path, copy: None, is_the_projects: true }).collect())
}
