//! Where a run takes place.

use std::path::{Path, PathBuf};

use scabbard_core::Problem;
use scabbard_sandbox::files::trace;
use scabbard_sandbox::workspace::Repository;
use scabbard_store::Reader;

use crate::user::User;

/// Folders that every program shares. None can be given to a sandbox whole.
const COMMON: [&str; 8] = ["/tmp", "/var/tmp", "/run", "/dev", "/etc", "/usr", "/proc", "/sys"];

#[derive(Clone)]
pub(crate) struct Place {
    pub folder: PathBuf,
    pub workspace: PathBuf,
    pub repository: Option<Repository>,
}

impl Place {
    pub(crate) fn current(user: &User) -> Result<Self, Problem> {
        let folder = user.folder().map_err(|error| Problem::new(format!("cannot find the current folder: {error}")))?;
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

    /// As [`Self::current`]. Desktop clients start their servers in `/` or the home folder, and get an empty workspace.
    pub(crate) fn current_or_empty(user: &User) -> Result<Self, Problem> {
        Self::current(user).or_else(|_| Self::empty(user))
    }

    pub(crate) fn empty(user: &User) -> Result<Self, Problem> {
        let folder = user.expand("${XDG_DATA_HOME:-~/.local/share}/scabbard/workspace").unwrap_or_default();
        let real = std::fs::create_dir_all(&folder).and_then(|()| folder.canonicalize());
        real.map(|real| Self { folder: real.clone(), workspace: real, repository: None })
            .map_err(|error| Problem::io("create", &folder, error))
    }

    /// Refuses a named path that leads out of the workspace through a link in one of the `writable` folders. An earlier
    /// run could have turned it into a link to anything.
    pub(crate) fn check_way(&self, named: &Path, writable: &[PathBuf]) -> Result<(), Problem> {
        let (way, roots) = (trace(named), self.roots());
        let is_in = |path: &Path, roots: &[PathBuf]| roots.iter().any(|root| path.starts_with(root));
        if way.links.iter().any(|(link, _)| is_in(link, writable)) && !is_in(&way.end, &roots) {
            let problem = Problem::new(format!(
                "{} leads out of the workspace through a link that a run can change",
                named.display()
            ));
            return Err(problem.hint(format!("if you mean {}, name that", way.end.display())));
        }
        Ok(())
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

/// The id of this workspace's latest run.
pub fn latest_run(reader: &Reader) -> Result<String, Problem> {
    let hint = "name a run; `scabbard runs` lists them";
    let workspace = current_workspace().map_err(|problem| problem.hint(hint))?;
    reader.latest(&workspace)?.ok_or_else(|| Problem::new(format!("there is no run in {workspace} yet")).hint(hint))
}

/// The workspace around the current folder, as the ledger names it.
pub fn current_workspace() -> Result<String, Problem> {
    Ok(Place::current(&User::current()?)?.workspace.to_string_lossy().into_owned())
}
