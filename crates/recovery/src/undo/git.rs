//! Keeps a repository whole when only some of a run's changes to it can be taken back.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use gix_index::decode::Options;
use scabbard_store::files::Folder;
use scabbard_store::snapshots::Snapshots;

use crate::Scope;
use crate::snapshot::{Change, Node};

/// The files that together say what is committed and staged.
const HISTORY: [&str; 7] = ["HEAD", "ORIG_HEAD", "index", "refs", "packed-refs", "reftable", "logs"];
/// Those that belong to one work tree.
const OF_A_TREE: [&str; 5] = ["HEAD", "ORIG_HEAD", "index", "logs/HEAD", "COMMIT_EDITMSG"];

const BUILT_ON: &str = "what was done in it since the run builds on the run's work; --force resets that";
const OTHER_TREE: &str = "it belongs to another work tree, which was in use during the run; --force resets it";

/// What others did to the repositories, during a run and after it.
#[derive(Default)]
pub(super) struct Repositories {
    /// Those that others changed at all. What they did may rest on the run's objects.
    used: BTreeSet<PathBuf>,
    /// What must stay as it is, each with the place to name and the reason.
    kept: BTreeMap<PathBuf, (PathBuf, &'static str)>,
    /// Those that the run made.
    made: BTreeSet<PathBuf>,
}

impl Repositories {
    /// `changes` are those during the run.
    pub(super) fn new(scope: &Scope, changes: &[Change]) -> Self {
        let mut this = Self::default();
        let repositories: BTreeSet<_> =
            changes.iter().filter_map(|change| split(&change.path)).map(|(repository, _)| repository).collect();
        for repository in repositories {
            let is_new = |change: &Change| change.path == repository && change.before.is_none();
            this.made.extend(changes.iter().any(is_new).then(|| repository.into()));
            for (name, own, branch) in other_trees(scope, repository) {
                if changes.iter().any(|change| own.contains(&change.path) && change.after.is_some()) {
                    this.used.insert(repository.into());
                    this.kept.extend(own.into_iter().chain(branch).map(|path| (path, (name.clone(), OTHER_TREE))));
                }
            }
        }
        this
    }

    /// Notes a change that was made after the run. `by_run_too` says that the run had changed the same path.
    pub(super) fn note(&mut self, path: &Path, by_run_too: bool) {
        let Some((repository, top)) = split(path) else { return };
        self.used.insert(repository.into());
        // A switch may have been to a branch that the run made.
        if HISTORY.contains(&top) && (by_run_too || top == "HEAD") {
            let parts =
                if self.made.contains(repository) { &[""][..] } else { &[&HISTORY[..], &["worktrees"]].concat() };
            self.kept.extend(parts.iter().map(|part| (repository.join(part), (repository.into(), BUILT_ON))));
        }
    }

    /// Whether an object that the run added must stay.
    pub(super) fn may_need(&self, path: &Path) -> bool {
        let is_object = |repository: &Path| {
            path.strip_prefix(repository).is_ok_and(|inner| inner.iter().any(|part| part == "objects"))
        };
        split(path).is_some_and(|(repository, _)| self.used.contains(repository) && is_object(repository))
    }

    /// The place to name and the reason, if `path` must stay as it is.
    pub(super) fn keeps(&self, path: &Path) -> Option<&(PathBuf, &'static str)> {
        path.ancestors().find_map(|place| self.kept.get(place))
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

/// A repository's work trees that the run could not write. Each has a place to name, its own files, and those of its branch.
fn other_trees(scope: &Scope, repository: &Path) -> Vec<(PathBuf, Vec<PathBuf>, Vec<PathBuf>)> {
    let Ok(host) = Folder::host() else { return Vec::new() };
    let text = |path: PathBuf| String::from_utf8_lossy(&host.read(&path, 4096).unwrap_or_default()).trim().to_owned();
    let linked = host.list(&repository.join("worktrees")).unwrap_or_default().into_iter();
    let linked = linked
        .map(|(name, _)| repository.join("worktrees").join(name))
        .map(|own| (own.join(text(own.join("gitdir"))), own));
    let all = [(repository.to_owned(), repository.to_owned())].into_iter().chain(linked);
    let is_others = |(dot_git, _): &(PathBuf, PathBuf)| {
        dot_git.ends_with(".git") && dot_git.parent().is_some_and(|tree| !scope.covers(tree) && tree.exists())
    };
    let describe = |(_, own): (PathBuf, PathBuf)| {
        let head = text(own.join("HEAD"));
        let branch = head
            .strip_prefix("ref: ")
            .into_iter()
            .flat_map(|name| [repository.join(name), repository.join("logs").join(name)]);
        let rest = branch.chain((own != repository).then(|| own.clone())).collect();
        (own.clone(), OF_A_TREE.iter().map(|name| own.join(name)).collect(), rest)
    };
    all.filter(is_others).map(describe).collect()
}

/// The repository that holds `path`, and the entry of it that does. A linked work tree's files count as its own.
fn split(path: &Path) -> Option<(&Path, &str)> {
    let is_git_name = |folder: &Path| folder.file_name().is_some_and(|name| name.as_encoded_bytes().ends_with(b".git"));
    let outer = path.ancestors().skip(1).find(|folder| is_git_name(folder))?;
    let submodules = path.ancestors().skip(1).take_while(|folder| folder.starts_with(outer.join("modules")));
    let repository = submodules
        .into_iter()
        .find(|folder| folder.join("objects").is_dir() && folder.join("HEAD").is_file())
        .unwrap_or(outer);
    let mut parts = path.strip_prefix(repository).ok()?.iter().map(|part| part.to_str().unwrap_or_default());
    let top = parts.next()?;
    Some((repository, if top == "worktrees" { parts.nth(1).unwrap_or(top) } else { top }))
}
