//! From fields to paths, on the disk as the line so far has left it.

use std::ffi::OsStr;
use std::path::{Component, Path, PathBuf};

use crate::Surroundings;
use crate::glob;
use crate::hole::{self, Kind};
use crate::limit::{Budget, Result};
use crate::reader::Reader;
use crate::world::{Field, World};

/// No system call takes a longer path.
pub(crate) const LONGEST_PATH: usize = 4096;
/// What a question to the disk costs from the budget for text, for each part of its path.
const LOOKUP: usize = 32;

pub(crate) struct Place<'a> {
    pub around: &'a Surroundings<'a>,
    budget: &'a Budget,
    /// What the line does to paths, oldest first.
    changes: Vec<(PathBuf, Change)>,
}

pub(crate) enum Change {
    Folder,
    Removed,
    Link(PathBuf),
}

impl<'a> Place<'a> {
    pub(crate) fn new(around: &'a Surroundings<'a>, budget: &'a Budget) -> Self {
        Self { around, budget, changes: Vec::new() }
    }

    pub(crate) fn change(&mut self, path: PathBuf, change: Change) {
        self.changes.push((path, change));
    }

    fn charge(&self, path: &Path) -> Result<()> {
        self.budget.text(path.as_os_str().len() + LOOKUP * path.components().count())
    }

    pub(crate) fn exists(&self, path: &Path) -> Result<bool> {
        self.charge(path)?;
        Ok(is_known(path) && self.around.disk.exists(path))
    }

    pub(crate) fn is_folder(&self, path: &Path) -> Result<bool> {
        self.budget.text(self.changes.len() * 8)?;
        let latest = self.changes.iter().rev().find_map(|(changed, change)| match change {
            Change::Folder => changed.starts_with(path).then_some(true),
            Change::Removed | Change::Link(_) => path.starts_with(changed).then_some(false),
        });
        latest.map_or_else(|| self.exists(&path.join(".")), Ok)
    }

    pub(crate) fn resolve(&self, path: &Path) -> Result<PathBuf> {
        self.charge(path)?;
        if !path.is_absolute() {
            return Ok(path.to_owned());
        }
        let mut real = self.around.disk.resolve(path);
        self.budget.text(self.changes.len())?;
        for (link, change) in self.changes.iter().rev() {
            if let Change::Link(target) = change
                && let Ok(rest) = real.strip_prefix(link)
            {
                self.charge(&real)?;
                real = self.around.disk.resolve(&target.join(rest));
            }
        }
        Ok(real.components().collect())
    }

    /// Follows every link but the last, as `rm` does.
    pub(crate) fn resolve_parent(&self, path: &Path) -> Result<PathBuf> {
        match (path.parent(), path.file_name()) {
            (Some(parent), Some(name)) => Ok(self.resolve(parent)?.join(name)),
            _ => Ok(path.to_owned()),
        }
    }

    /// With `is_logical`, `..` drops the last name as `cd` does; without, it goes up from where that name leads.
    fn walk(&self, from: &Path, field: &Field, is_logical: bool) -> Result<Vec<PathBuf>> {
        let mut paths = vec![from.to_owned()];
        for component in Path::new(&field.text).components() {
            let pattern = component.as_os_str().to_str().filter(|it| field.is_glob && it.contains(glob::is_special));
            let mut next = Vec::new();
            for mut path in paths.iter().cloned() {
                self.budget.text(path.as_os_str().len())?;
                match (component, pattern) {
                    (_, Some(pattern)) => {
                        self.matching(&path, pattern, &mut next)?;
                        continue;
                    }
                    (Component::CurDir, _) => {}
                    (Component::ParentDir, _) if has_wild(&path) => path = Kind::Any.blank().to_string().into(),
                    (Component::ParentDir, _) => {
                        path = if is_logical { path } else { self.resolve(&path)? };
                        path.pop();
                    }
                    _ => path.push(component),
                }
                next.push(path);
            }
            // A glob that matches nothing stays as written.
            paths =
                if next.is_empty() { paths.iter().take(1).map(|path| path.join(component)).collect() } else { next };
        }
        Ok(paths)
    }

    fn matching(&self, folder: &Path, pattern: &str, found: &mut Vec<PathBuf>) -> Result<()> {
        self.charge(folder)?;
        if pattern == "**" {
            found.push(folder.to_owned());
        }
        let mut names = if is_known(folder) { self.around.disk.list(folder) } else { Vec::new() };
        names.sort();
        for name in names {
            self.budget.text(LOOKUP + name.len() * pattern.len() / 4)?;
            if glob::matches_name(pattern, &name.to_string_lossy()) {
                self.budget.words(1)?;
                self.budget.text(folder.as_os_str().len())?;
                found.push(folder.join(name));
            }
        }
        Ok(())
    }
}

impl Reader<'_> {
    /// The paths that a field may name. They may hold holes, and one that is not absolute may be anywhere.
    pub(crate) fn paths(&self, field: &Field, world: &World) -> Result<Vec<PathBuf>> {
        self.locate(field, world, false)
    }

    pub(crate) fn logical_paths(&self, field: &Field, world: &World) -> Result<Vec<PathBuf>> {
        self.locate(field, world, true)
    }

    fn locate(&self, field: &Field, world: &World, is_logical: bool) -> Result<Vec<PathBuf>> {
        let mut paths = Vec::new();
        for field in self.sampled(field)?.iter().filter(|field| !world.is_remote && !field.text.is_empty()) {
            let from = if field.text.starts_with(hole::is_wild) { Path::new("") } else { &world.folder };
            if field.text.len() <= LONGEST_PATH {
                paths.extend(self.place.walk(from, field, is_logical)?);
            } else if field.is_glob {
                paths.push(Kind::Any.blank().to_string().into());
            }
        }
        Ok(paths)
    }

    /// The field with each sample in place of a leading hole that has some.
    pub(crate) fn sampled(&self, field: &Field) -> Result<Vec<Field>> {
        let mut rest = field.text.trim_start_matches("./").chars();
        let Some(c) = rest.next().filter(|c| matches!(Kind::of(*c), Some(Kind::Path | Kind::Found))) else {
            return Ok(vec![field.clone()]);
        };
        let fill = |sample: &String| {
            self.budget.text(sample.len() + field.text.len() + LOOKUP)?;
            let is_glob = field.is_glob || sample.contains(['*', '?']);
            Ok(Field { text: format!("{sample}{}", rest.as_str()), is_glob })
        };
        self.holes.samples(c).iter().map(fill).collect()
    }
}

pub(crate) fn is_known(path: &Path) -> bool {
    path.is_absolute() && hole::is_known(&path.to_string_lossy())
}

pub(crate) fn has_wild(path: impl AsRef<OsStr>) -> bool {
    path.as_ref().to_string_lossy().contains(hole::is_wild)
}
