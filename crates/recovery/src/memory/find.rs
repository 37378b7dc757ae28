//! Finds the files that agents load: by their names, and through the links and imports of versions that were accepted.
//!
//! What a change would link to is not followed until the change stands. Otherwise one planted link could make any folder
//! look like new instructions, to be taken off the disk.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use rustix::fs::FileType;
use scabbard_core::glob::name_matches;
use scabbard_store::files::{Folder, kind, trace_with};
use scabbard_store::memory::{Entry, Kind, Shape};
use serde::Deserialize;

use crate::undo::born;
use crate::{Scope, parallel};

const LONGEST_PATH: usize = 3500;

/// `data/memory.toml`, parsed.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Names {
    instructions: Vec<PathBuf>,
    instruction_folders: Vec<PathBuf>,
    notes: Vec<PathBuf>,
    note_folders: Vec<PathBuf>,
    packages: Vec<PathBuf>,
    databases: BTreeMap<String, String>,
    /// The last part of each pattern for a file, with the rest.
    #[serde(skip)]
    files: Vec<(String, PathBuf, Kind)>,
}

#[expect(clippy::expect_used, reason = "the file is compiled in, and every run in the tests parses it")]
static NAMES: LazyLock<Names> = LazyLock::new(|| {
    let mut names: Names = toml::from_str(include_str!("../../data/memory.toml")).expect("memory.toml is valid");
    let all = [(&names.instructions, Kind::Instructions), (&names.notes, Kind::Notes)];
    let all = all.into_iter().flat_map(|(patterns, kind)| patterns.iter().map(move |pattern| (pattern, kind)));
    names.files = all
        .filter_map(|(path, kind)| Some((path.file_name()?.to_str()?.into(), path.parent()?.into(), kind)))
        .collect();
    names.files.extend(names.databases.keys().map(|name| (name.clone(), PathBuf::new(), Kind::Notes)));
    names
});

/// A place on the host, and what it is to an agent that comes to it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Spot {
    path: PathBuf,
    /// The path that the agent takes to it, from the top of the folder that it is given.
    seen_as: PathBuf,
    /// If it is a file, or a link.
    kind: Option<Kind>,
    /// If it is a folder: what its content is, besides what the names say.
    holds: Option<Kind>,
}

pub(super) struct Finder<'a> {
    host: &'a Folder,
    scope: &'a Scope,
    named: Vec<Spot>,
}

impl<'a> Finder<'a> {
    pub(super) fn new(host: &'a Folder, scope: &'a Scope) -> Self {
        let mut this = Self { host, scope, named: Vec::new() };
        let tops = scope.roots().into_iter().chain(scope.copies.iter().map(|copy| copy.host.as_path()));
        let top = |path: &Path| {
            // A folder that is given by name may be `.claude/skills` itself.
            let (inside, parts) = (scope.inside(path), if path == scope.workspace { 0 } else { 3 });
            let seen_as: Vec<_> = inside.iter().rev().take(parts).collect();
            let step = |above: Spot, name: &&OsStr| above.child(name);
            let start = Spot { path: PathBuf::new(), seen_as: PathBuf::new(), kind: None, holds: None };
            let spot = seen_as.iter().rev().fold(start, step);
            Spot {
                path: path.into(),
                holds: spot.holds.filter(|kind| *kind == Kind::Instructions || is_note_folder(&inside)),
                ..spot
            }
        };
        let (folders, files): (Vec<_>, Vec<_>) =
            tops.filter(|path| !is_package(path)).map(top).partition(|spot| this.is_folder(&spot.path));
        this.named = this.walk(folders);
        this.named.extend(files.into_iter().filter(|spot| spot.kind.is_some()));
        this
    }

    pub(super) fn is_empty(&self) -> bool {
        self.named.is_empty()
    }

    /// Every path that agents would load if it were there, given the versions that are `current`. The runs that
    /// are going `began` no earlier than this.
    pub(super) fn reach(&self, current: &BTreeMap<PathBuf, Entry>, began: i64) -> BTreeMap<PathBuf, Kind> {
        let (mut found, mut seen, mut waiting) = (BTreeMap::new(), BTreeSet::new(), self.named.clone());
        while let Some(spot) = waiting.pop() {
            if !seen.insert((spot.path.clone(), spot.kind, spot.holds)) {
                continue;
            }
            let entry = current.get(&spot.path);
            if entry.is_none_or(|entry| entry.shape == Shape::Deleted)
                && self.is_folder(&spot.path)
                && spot.kind.is_none_or(|_| spot.holds.is_some())
            {
                waiting.extend(self.walk(vec![spot]));
                continue;
            }
            let is_link = entry.map_or_else(|| self.is_link(&spot.path), |entry| entry.shape == Shape::Link);
            let Some(kind) = spot.kind.or(is_link.then(|| spot.holds.unwrap_or(Kind::Instructions))) else { continue };
            found.entry(spot.path.clone()).and_modify(|known: &mut Kind| *known = kind.max(*known)).or_insert(kind);
            let [path, seen_as] = [&spot.path, &spot.seen_as].map(|path| path.parent().unwrap_or(path).to_owned());
            // A folder that a run has just made holds nothing of the user's.
            let stands = || entry.is_some_and(|entry| entry.shape != Shape::Deleted) || born(&path) > Some(began);
            if is_skill(&spot.seen_as) && spot.path.ends_with("SKILL.md") && stands() {
                waiting.push(Spot { path, seen_as, kind: None, holds: Some(Kind::Instructions) });
            }
            let (Some(entry), Some(folder)) = (entry, self.scope.inside(&spot.path).parent().map(Path::to_owned))
            else {
                continue;
            };
            for text in entry.imports.iter().filter(|_| is_link || kind == Kind::Instructions) {
                let import = Spot { kind: Some(kind), holds: None, ..spot.clone() };
                let named = text
                    .strip_prefix("~/")
                    .filter(|_| !is_link)
                    .map_or_else(|| folder.join(text), |rest| self.scope.home.join(rest));
                let (links, end) = self.follow(&named, current);
                found.extend(links.into_iter().map(|link| (link, kind)));
                let is_wanted = |path: &PathBuf| is_link || !self.is_folder(path);
                waiting.extend(
                    end.filter(is_wanted).map(|path| Spot { path, ..if is_link { spot.clone() } else { import } }),
                );
            }
        }
        found
    }

    /// The links on the way to a path that the sandbox sees, and its end, as far as the run can change them. The way
    /// stops at a link that has no accepted version.
    fn follow(&self, inside: &Path, current: &BTreeMap<PathBuf, Entry>) -> (Vec<PathBuf>, Option<PathBuf>) {
        let stop = Cell::new(None);
        let way = trace_with(inside, |step| {
            let Some(path) = self.scope.on_host(step) else { return std::fs::read_link(step).ok() };
            let accepted = current.get(&path).filter(|entry| entry.shape == Shape::Link);
            if accepted.is_none() && self.is_link(&path) {
                stop.set(stop.take().or(Some(path)));
            }
            accepted.and_then(|entry| entry.imports.first()).map(PathBuf::from)
        });
        let (links, stop) = (way.links.iter().filter_map(|(link, _)| self.scope.on_host(link)), stop.take());
        let end = self.scope.on_host(&way.end).filter(|_| stop.is_none());
        (links.chain(stop).collect(), end)
    }

    /// The files and links below `folders` that agents may come to.
    fn walk(&self, mut folders: Vec<Spot>) -> Vec<Spot> {
        let mut found = Vec::new();
        while !folders.is_empty() {
            let listed = parallel::map(&std::mem::take(&mut folders), |folder| self.list(folder));
            for (spot, is_folder) in listed.into_iter().flatten() {
                if is_folder { &mut folders } else { &mut found }.push(spot);
            }
        }
        found
    }

    fn list(&self, folder: &Spot) -> Vec<(Spot, bool)> {
        let names =
            parallel::insist(self.host, self.scope, &folder.path, || self.host.list(&folder.path)).unwrap_or_default();
        let look = |(name, kind): (std::ffi::OsString, FileType)| {
            let is_plain = !matches!(kind, FileType::Directory | FileType::Symlink);
            if is_plain && folder.kind_of(&name).is_none() {
                return None;
            }
            let spot = folder.child(&name);
            let is_wanted = match kind {
                FileType::Directory => {
                    (spot.holds == Some(Kind::Instructions) || !is_package(&spot.path))
                        && spot.path.as_os_str().len() < LONGEST_PATH
                }
                FileType::Symlink => spot.kind.is_some() || spot.holds.is_some() || is_on_the_way(&spot.seen_as),
                _ => true,
            };
            (is_wanted && !self.scope.hidden.contains(&spot.path)).then_some((spot, kind.is_dir()))
        };
        names.into_iter().filter_map(look).collect()
    }

    fn is_folder(&self, path: &Path) -> bool {
        self.type_of(path) == Some(FileType::Directory)
    }

    fn is_link(&self, path: &Path) -> bool {
        self.type_of(path) == Some(FileType::Symlink)
    }

    fn type_of(&self, path: &Path) -> Option<FileType> {
        parallel::insist(self.host, self.scope, path, || self.host.status(path)).ok().map(|status| kind(&status))
    }
}

impl Spot {
    fn child(&self, name: &OsStr) -> Self {
        let seen_as = self.seen_as.join(name);
        let own = match NAMES.instruction_folders.iter().any(|folder| seen_as.ends_with(folder)) {
            true => Some(Kind::Instructions),
            false => is_note_folder(&seen_as).then_some(Kind::Notes),
        };
        Self { path: self.path.join(name), seen_as, kind: self.kind_of(name), holds: self.holds.max(own) }
    }

    /// What a file of this name in this folder is. It runs on every file of a workspace.
    fn kind_of(&self, name: &OsStr) -> Option<Kind> {
        let bytes = name.as_encoded_bytes();
        let fits = |(pattern, above, _): &&(String, PathBuf, Kind)| {
            pattern.as_bytes().first() == bytes.first()
                && name_matches(pattern, &name.to_string_lossy())
                && self.seen_as.ends_with(above)
        };
        let by_folder = self.holds.filter(|kind| {
            bytes.ends_with(b".md") || (*kind == Kind::Instructions && !self.seen_as.ancestors().any(is_package))
        });
        let as_skill = (name == "SKILL.md" && is_skill(&self.seen_as.join(name))).then_some(Kind::Instructions);
        NAMES.files.iter().find(fits).map(|(.., kind)| *kind).max(by_folder).max(as_skill)
    }
}

fn is_package(path: &Path) -> bool {
    NAMES.packages.iter().any(|name| path.file_name() == Some(name.as_os_str()))
}

fn is_note_folder(path: &Path) -> bool {
    NAMES.note_folders.iter().any(|name| path.file_name() == Some(name.as_os_str()))
}

fn is_skill(path: &Path) -> bool {
    path.ends_with("SKILL.md") && path.ancestors().skip(2).any(|folder| folder.ends_with("skills"))
}

/// Whether a link at `path` could lead to memory by being taken for a folder.
fn is_on_the_way(path: &Path) -> bool {
    let mut above =
        NAMES.instruction_folders.iter().chain(&NAMES.instructions).filter_map(|pattern| pattern.parent()?.file_name());
    above.any(|name| path.file_name() == Some(name))
        || path.ancestors().take(2).any(|folder| folder.ends_with("skills"))
}

/// The files that agents load from the top of a workspace.
pub(super) fn usual_names() -> impl Iterator<Item = &'static Path> {
    NAMES.instructions.iter().chain(&NAMES.notes).map(PathBuf::as_path)
}

/// The query for the notes in the file at `path`, if that is a database.
pub(super) fn query_for(path: &Path) -> Option<&'static str> {
    let name = path.file_name()?.to_str()?;
    NAMES.databases.iter().find(|(pattern, _)| name_matches(pattern, name)).map(|(_, query)| query.as_str())
}
