//! Where a run takes place.

use std::path::{Path, PathBuf};

use scabbard_core::Problem;
use scabbard_sandbox::workspace::Repository;

use crate::User;

/// Folders that every program shares. None can be given to a sandbox whole.
const COMMON: [&str; 8] = ["/tmp", "/var/tmp", "/run", "/dev", "/etc", "/usr", "/proc", "/sys"];

pub(crate) struct Place {
    pub folder: PathBuf,
    pub workspace: PathBuf,
    pub repository: Option<Repository>,
}

impl Place {
    pub(crate) fn current(user: &User) -> Result<Self, Problem> {
        let folder = std::env::current_dir()
            .map_err(|error| Problem::new(format!("cannot find the current folder: {error}")))?;
        Self::around(folder, user)
    }

    pub(crate) fn around(folder: PathBuf, user: &User) -> Result<Self, Problem> {
        // A home folder that is kept in git does not make every folder in it one project.
        let work_tree = Repository::work_tree_around(&folder).filter(|tree| too_wide(user, tree).is_none());
        let workspace = work_tree.unwrap_or(&folder).to_owned();
        if let Some(what) = too_wide(user, &workspace) {
            let problem = Problem::new(format!("{} cannot be the workspace: it is {what}", workspace.display()));
            return Err(problem.hint("change to a project's folder, or make one"));
        }
        Ok(Self { repository: work_tree.and_then(Repository::at), folder, workspace })
    }

    /// The workspace, and its repository if that lies outside.
    pub(crate) fn roots(&self) -> Vec<PathBuf> {
        let outside = self
            .repository
            .iter()
            .map(|repository| &repository.common_dir)
            .filter(|git| !git.starts_with(&self.workspace));
        [&self.workspace].into_iter().chain(outside).cloned().collect()
    }
}

/// Says what `path` is, if showing it would undo the sandbox.
pub(crate) fn too_wide(user: &User, path: &Path) -> Option<&'static str> {
    if path == user.real_home {
        Some("the home folder")
    } else if path.parent().is_none() {
        Some("the root folder")
    } else if user.real_home.starts_with(path) {
        Some("above the home folder")
    } else if COMMON.iter().any(|common| Path::new(common).starts_with(path)) || path.starts_with("/proc") {
        Some("a system folder")
    } else {
        None
    }
}
