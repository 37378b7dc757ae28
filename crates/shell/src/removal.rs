//! Whether removing a path costs the repository, or something outside the workspace.

use std::path::{Path, PathBuf};

use crate::hole::{self, Kind};
use crate::limit::Result;
use crate::place::{Change, has_wild};
use crate::reader::Reader;
use crate::world::{Field, World};
use crate::{Command, glob};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Removal {
    File,
    Tree,
    /// It lives on elsewhere, so only the repository is missed.
    Move,
}

/// With links followed.
struct Landmarks {
    workspace: PathBuf,
    repository: PathBuf,
    home: PathBuf,
}

impl Reader<'_> {
    fn landmarks(&self) -> Result<Landmarks> {
        let workspace = self.place.resolve(self.place.around.workspace)?;
        Ok(Landmarks {
            repository: workspace.join(".git"),
            workspace,
            home: self.place.resolve(self.place.around.home)?,
        })
    }

    pub(crate) fn remove(&mut self, field: &Field, how: Removal, world: &World, command: &mut Command) -> Result<()> {
        let marks = self.landmarks()?;
        let is_found = field.text.contains(|c| Kind::of(c) == Some(Kind::Found));
        let how = if is_found && how == Removal::File { Removal::Tree } else { how };
        for field in self.sampled(field)? {
            let trimmed = field.text.trim_end_matches('/');
            let (parent, last) = trimmed.rfind('/').map_or((".", trimmed), |at| trimmed.split_at(at + 1));
            if field.is_glob && how == Removal::Tree && glob::matches_all(last) {
                for folder in self.paths(&Field { text: parent.into(), is_glob: true }, world)? {
                    if marks.holds_repository(&self.place.resolve(&folder)?) {
                        command.dangers.insert("remove-repository");
                    }
                }
            }
            let follows = trimmed.len() < field.text.len() || matches!(last, "." | "..");
            for path in self.paths(&field, world)? {
                let real = if follows { self.place.resolve(&path)? } else { self.place.resolve_parent(&path)? };
                // The workspace may be known by a link, which the agent would miss as much.
                let real = if path == self.place.around.workspace { marks.workspace.clone() } else { real };
                self.judge(&real, how, &marks, command);
                if how != Removal::File && self.place.is_folder(&path)? {
                    self.place.change(path, Change::Removed);
                }
            }
        }
        Ok(())
    }

    /// A redirection empties its target.
    pub(crate) fn overwrite(&self, paths: &[PathBuf], command: &mut Command) -> Result<()> {
        for path in paths.iter().filter(|path| !self.facts.paths.sinks.covers(path)) {
            if self.is_vital(&self.place.resolve(path)?, &self.landmarks()?) {
                command.dangers.insert("remove-repository");
            }
        }
        Ok(())
    }

    /// Whether the current folder could be removed whole without asking, and shares no checkout with the workspace.
    pub(crate) fn is_scratch(&self, world: &World) -> Result<bool> {
        let marks = self.landmarks()?;
        let mut folders = Vec::new();
        for field in self.sampled(&Field::plain(world.folder.to_string_lossy()))? {
            for path in self.paths(&field, world)? {
                folders.push(self.place.resolve(&path)?);
            }
        }
        let is_apart = |it: &Path| !has_wild(it) && !it.starts_with(&marks.workspace) && !marks.holds_repository(it);
        let is_scratch =
            |it: &PathBuf| is_apart(it) && self.facts.paths.temporary.covers(it) && self.is_disposable(it, &marks);
        Ok(!folders.is_empty() && folders.iter().all(is_scratch) && self.place.exists(&marks.repository)?)
    }

    fn judge(&self, path: &Path, how: Removal, marks: &Landmarks, command: &mut Command) {
        let is_lost = if how == Removal::File { path == marks.repository } else { marks.holds_repository(path) };
        if is_lost || self.is_vital(path, marks) {
            command.dangers.insert("remove-repository");
        }
        if how != Removal::Tree {
            return;
        }
        if has_wild(path) && may_reach(path, marks) {
            command.unresolved = Some("it removes a folder that is not known");
        } else if !path.starts_with(&marks.workspace) && !self.is_disposable(path, marks) {
            command.dangers.insert("remove-outside");
        }
    }

    fn is_vital(&self, path: &Path, marks: &Landmarks) -> bool {
        let facts = &self.facts.paths;
        path.strip_prefix(&marks.repository).is_ok_and(|part| facts.vital.covers(part) && !facts.spare.covers(part))
    }

    fn is_disposable(&self, path: &Path, marks: &Landmarks) -> bool {
        let facts = &self.facts.paths;
        let is_rebuilt = path.iter().any(|name| facts.rebuilt.has(&name.to_string_lossy()));
        // The home folder may itself lie in a temporary one.
        match path.strip_prefix(&marks.home) {
            Ok(part) if marks.home.parent().is_some() => is_rebuilt || facts.home_caches.covers(part),
            _ => !marks.home.starts_with(path) && (is_rebuilt || facts.temporary.covers(path)),
        }
    }
}

impl Landmarks {
    fn holds_repository(&self, path: &Path) -> bool {
        path.is_absolute() && self.repository.starts_with(path)
    }
}

/// Whether some name in place of the first unknown part makes it the repository, home, or a folder above them.
fn may_reach(path: &Path, marks: &Landmarks) -> bool {
    let text = path.to_string_lossy();
    let known = text.split(hole::is_wild).next().unwrap_or_default();
    let is_in_git = Path::new(known).starts_with(&marks.repository);
    is_in_git || [&marks.repository, &marks.home].iter().any(|mark| mark.to_string_lossy().starts_with(known))
}
