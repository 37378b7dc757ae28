//! Where git keeps a repository, found as git finds it but without believing what a sandbox could have written.

use std::fs;
use std::io::Read;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use scabbard_core::Problem;
use scabbard_core::gitconfig::{self, Entry};

use crate::files::trace;

/// A work tree and its repository. The paths hold no links.
#[derive(Debug, Clone)]
pub struct Repository {
    pub work_tree: PathBuf,
    /// Holds `HEAD` and the index.
    pub git_dir: PathBuf,
    /// Holds the objects, the refs, the hooks and the configuration. It differs from `git_dir` in a linked work tree.
    pub common_dir: PathBuf,
}

impl Repository {
    /// The nearest work tree around `folder`.
    pub fn work_tree_around(folder: &Path) -> Option<&Path> {
        folder.ancestors().find(|folder| folder.join(".git").symlink_metadata().is_ok())
    }

    /// A repository outside the work tree counts only if it points back, for `.git` could name any of the user's.
    pub fn at(work_tree: &Path) -> Option<Self> {
        let dot_git = work_tree.join(".git");
        let git_dir = if dot_git.is_dir() { trace(&dot_git).end } else { follow_pointer(&dot_git)? };
        let common_dir = follow_pointer(&git_dir.join("commondir")).unwrap_or_else(|| git_dir.clone());
        let is_linked_tree = git_dir.parent() == Some(&common_dir.join("worktrees"))
            && follow_pointer(&git_dir.join("gitdir")).is_some_and(|back| back == dot_git);
        let is_submodule = || {
            let names_us =
                |entry: &Entry| entry.value.as_ref().is_some_and(|to| trace(&git_dir.join(to)).end == work_tree);
            git_dir == common_dir
                && read_config(&git_dir.join("config")).iter().any(|e| e.is("core", "worktree") && names_us(e))
        };
        let believed = if git_dir.starts_with(work_tree) {
            common_dir.starts_with(work_tree)
        } else {
            is_linked_tree || is_submodule()
        };
        (believed && git_dir.is_dir()).then(|| Self { work_tree: work_tree.into(), git_dir, common_dir })
    }

    /// A configuration file with all that it includes, whatever the conditions, and the entries of each.
    pub fn with_includes(config: &Path, home: &Path) -> Vec<(PathBuf, Vec<Entry>)> {
        const MOST_FILES: usize = 100;
        let (mut waiting, mut found) = (vec![config.to_owned()], Vec::<(PathBuf, Vec<Entry>)>::new());
        while let Some(file) = waiting.pop().filter(|_| found.len() < MOST_FILES) {
            if found.iter().all(|(seen, _)| *seen != file) {
                let entries = read_config(&file);
                let folder = file.parent().unwrap_or(&file);
                waiting.extend(entries.iter().filter_map(Entry::include).map(|path| expand(path, folder, home)));
                found.push((file, entries));
            }
        }
        found
    }
}

/// Refuses a configuration that cannot be parsed, for the hooks and includes that it names would go unguarded.
pub(super) fn check_config(config: &Path, home: &Path) -> Result<(), Problem> {
    let mut empty = Repository::with_includes(config, home).into_iter().filter(|(_, entries)| entries.is_empty());
    match empty.find(|(file, _)| read_text(file).is_some_and(|text| gitconfig::parse(&text).is_none())) {
        Some((file, _)) => Err(Problem::io("parse", &file, "it is not plain git configuration")
            .hint("mend its syntax: no control characters, and each setting under a [section] or [section \"name\"]")),
        None => Ok(()),
    }
}

/// A path from git's configuration.
pub(super) fn expand(path: &str, base: &Path, home: &Path) -> PathBuf {
    path.strip_prefix("~/").map_or_else(|| base.join(path), |rest| home.join(rest))
}

/// Whether git would take `folder` for a repository.
pub(super) fn is_git_dir(folder: &Path) -> bool {
    let status = |name| fs::metadata(folder.join(name));
    let searchable =
        |name| status(name).is_ok_and(|status| status.is_dir() || status.permissions().mode() & 0o111 != 0);
    let filled = |name| folder.join(name).symlink_metadata().is_ok_and(|status| status.len() > 0);
    filled("HEAD") && (filled("commondir") || (searchable("objects") && searchable("refs")))
}

/// The path in a `.git`, `commondir` or `gitdir` file.
pub(super) fn pointer_text(text: &str) -> &str {
    text.strip_prefix("gitdir: ").unwrap_or(text).trim_end_matches(['\r', '\n'])
}

fn follow_pointer(file: &Path) -> Option<PathBuf> {
    Some(trace(&file.parent()?.join(pointer_text(&read_text(file)?))).end)
}

fn read_config(file: &Path) -> Vec<Entry> {
    read_text(file).and_then(|text| gitconfig::parse(&text)).unwrap_or_default()
}

/// Follows links, as git does, but does not wait on a pipe or read without end.
pub(super) fn read_text(file: &Path) -> Option<String> {
    let file = fs::OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(file).ok()?;
    let mut bytes = Vec::new();
    file.metadata().ok().filter(fs::Metadata::is_file)?;
    file.take(16 << 20).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}
