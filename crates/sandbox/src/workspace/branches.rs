//! Guarded files in git. A version that a branch held before the run is the user's, so switching, merging and stashing
//! plant nothing. One that reached git during a run is not, in that run or any later one.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::git::Repository;
use super::history::{History, Version, blob_id};

#[derive(Default)]
pub(super) struct Branches {
    versions: BTreeSet<Version>,
    staged: Option<std::time::SystemTime>,
    /// Besides the top, the folders in which versions were looked for.
    folders: BTreeSet<PathBuf>,
    tips: BTreeSet<gix_hash::ObjectId>,
    planted: BTreeSet<String>,
}

/// What reached git during a run.
#[derive(Default)]
pub(super) struct Arrivals {
    /// The ids of the contents.
    pub ids: BTreeSet<String>,
    /// The paths of those that the index or a local branch now holds.
    pub close_at_hand: BTreeSet<PathBuf>,
}

impl Branches {
    pub(super) fn read(repository: Option<&Repository>, folders: BTreeSet<PathBuf>, planted: BTreeSet<String>) -> Self {
        let Some((repository, history)) =
            repository.and_then(|repository| Some((repository, History::open(repository)?)))
        else {
            return Self::default();
        };
        let versions = history.guarded_versions(&history.reach(), &folders);
        Self { versions, staged: index_time(repository), folders, tips: history.tips(), planted }
    }

    /// `path` is relative to its work tree.
    pub(super) fn hold(&self, path: &Path, content: &[u8]) -> bool {
        blob_id(content).is_some_and(|id| !self.planted.contains(&id) && self.versions.contains(&(path.into(), id)))
    }

    /// `folders` are the ones that hold guarded files now, and `matters` says whether a version is worth noting.
    pub(super) fn arrivals(
        &self,
        repository: &Repository,
        folders: BTreeSet<PathBuf>,
        matters: impl Fn(&Version) -> bool,
    ) -> Arrivals {
        let Some(history) = History::open(repository) else { return Arrivals::default() };
        let is_new = |version: &Version| !self.versions.contains(version) && matters(version);
        let mut arrivals = Arrivals::default();
        let tips = history.tips();
        if tips != self.tips || !folders.is_subset(&self.folders) {
            let folders = &folders | &self.folders;
            arrivals.ids.extend(
                history.guarded_versions(&history.reach(), &folders).into_iter().filter(is_new).map(|(_, id)| id),
            );
            let moved = history.guarded_versions(&(&history.local - &self.tips), &folders);
            arrivals.close_at_hand.extend(moved.into_iter().filter(is_new).map(|(path, _)| path));
        }
        if index_time(repository) != self.staged {
            let differs = |(path, id): &Version| {
                history.committed(path).and_then(|content| blob_id(&content)).as_ref() != Some(id)
            };
            arrivals
                .close_at_hand
                .extend(History::staged(repository, is_new).into_iter().filter(differs).map(|(path, _)| path));
        }
        arrivals
    }
}

/// The time of the inode's last change, which a sandbox cannot set back.
fn index_time(repository: &Repository) -> Option<std::time::SystemTime> {
    use std::os::unix::fs::MetadataExt;
    let status = repository.git_dir.join("index").metadata().ok()?;
    let since = std::time::Duration::new(status.ctime().try_into().ok()?, status.ctime_nsec().try_into().ok()?);
    std::time::UNIX_EPOCH.checked_add(since)
}
