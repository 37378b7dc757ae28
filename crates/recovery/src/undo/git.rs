//! Keeps a repository whole when only some of a run's changes to it can be taken back.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use gix_index::decode::Options;
use scabbard_store::snapshots::Snapshots;

use crate::snapshot::Node;

/// The files that together say what is committed and staged.
const HISTORY: [&str; 7] = ["HEAD", "ORIG_HEAD", "index", "refs", "packed-refs", "reftable", "logs"];

/// What happened to the repositories after a run.
#[derive(Default)]
pub(super) struct Repositories {
    /// Those that changed at all. What the user did there may rest on the run's objects.
    used: BTreeSet<PathBuf>,
    /// Those in which the user has built on the run's commits or staging.
    built_on: BTreeSet<PathBuf>,
}

impl Repositories {
    /// Notes a change that was made after the run. `by_run_too` says that the run had changed the same path.
    pub(super) fn note(&mut self, path: &Path, by_run_too: bool) {
        if let Some((repository, top)) = split(path) {
            self.used.insert(repository.into());
            self.built_on.extend((by_run_too && HISTORY.contains(&top)).then(|| repository.into()));
        }
    }

    /// Whether an object that the run added must stay.
    pub(super) fn may_need(&self, path: &Path) -> bool {
        split(path).is_some_and(|(repository, _)| self.used.contains(repository) && is_object(path))
    }

    /// The repository, if `path` is a part of its history that must stay as it is.
    pub(super) fn history_of<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        split(path)
            .filter(|(repository, top)| self.built_on.contains(*repository) && HISTORY.contains(top))
            .map(|(repository, _)| repository)
    }
}

/// Whether two versions of git's index differ only in the files' times, as after `git status`.
pub(super) fn is_refreshed(store: &Snapshots, path: &Path, [a, b]: [Option<&Node>; 2]) -> bool {
    let staged = |node: Option<&Node>| {
        let options = Options { alloc_limit_bytes: Some(256 << 20), ..Options::default() };
        let (bytes, time) = (store.get(node?.content()?).ok()?, std::time::UNIX_EPOCH.into());
        let (index, _) = gix_index::State::from_bytes(&bytes, time, gix_hash::Kind::Sha1, options).ok()?;
        Some(
            index
                .entries()
                .iter()
                .map(|entry| (entry.path(&index).to_vec(), entry.id, entry.mode, entry.stage()))
                .collect::<Vec<_>>(),
        )
    };
    path.ends_with("index") && split(path).is_some() && staged(a).is_some_and(|a| Some(a) == staged(b))
}

fn is_object(path: &Path) -> bool {
    path.iter().skip_while(|part| !is_git_name(part)).any(|part| part == "objects")
}

fn is_git_name(name: &std::ffi::OsStr) -> bool {
    name.as_encoded_bytes().ends_with(b".git")
}

/// The repository that holds `path`, and the entry of it that does. A linked work tree's files count as its own.
fn split(path: &Path) -> Option<(&Path, &str)> {
    let repository = path.ancestors().skip(1).find(|folder| folder.file_name().is_some_and(is_git_name))?;
    let mut parts = path.strip_prefix(repository).ok()?.iter().map(|part| part.to_str().unwrap_or_default());
    let top = parts.next()?;
    Some((repository, if top == "worktrees" { parts.nth(1).unwrap_or(top) } else { top }))
}
