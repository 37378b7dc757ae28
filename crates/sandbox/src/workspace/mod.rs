//! The folders that a sandbox shares with the host: which files in them are masked or hidden, and the guard that takes
//! back whatever would run code later.

mod bare;
mod branches;
mod classify;
pub mod commits;
mod covers;
mod git;
mod guard;
mod history;
mod judge;
mod links;
mod masks;
mod memory;
mod node;
mod rules;
mod shadow;
mod survey;
mod unfinished;
mod walk;
mod watcher;

use std::path::{Path, PathBuf};

use scabbard_core::glob::path_matches;
use scabbard_core::secret::Placeholders;

pub use self::git::Repository;
pub use self::survey::Survey;
pub use self::watcher::{Aftermath, Watcher};

/// Whether a path in the workspace has the name of a guarded file or folder in it.
pub fn has_guarded_name(path: &Path) -> bool {
    path.iter().any(classify::Classifier::is_anchor)
}

/// Whether the guard would look at a change to the file with this path, by its name alone.
pub fn runs_later(path: &Path) -> bool {
    classify::runs_later(path)
}

/// What lies in `roots` and fits one of `patterns`. No file is opened.
pub fn matching(roots: &[PathBuf], patterns: &[String]) -> std::io::Result<Vec<PathBuf>> {
    let (host, mut found) = (crate::files::Folder::host()?, Vec::new());
    let fits = |path: &PathBuf| patterns.iter().any(|pattern| path_matches(pattern, &path.to_string_lossy()));
    for root in roots.iter().filter(|root| !patterns.is_empty() && guard::is_folder(&host, root)) {
        walk::Walk { host: &host, watches: None, count_links: false }.run(root, |folder, entries| {
            // What cannot be looked through cannot be shown.
            found.extend(entries.is_err().then(|| folder.to_owned()));
            let paths = entries.into_iter().flatten().map(|entry| (folder.join(entry.name), entry.kind.is_dir()));
            let (hidden, shown): (Vec<_>, Vec<_>) = paths.partition(|(path, _)| fits(path));
            found.extend(hidden.into_iter().map(|(path, _)| path));
            shown.into_iter().filter_map(|(path, is_folder)| is_folder.then_some(path)).collect()
        });
    }
    Ok(found)
}

/// What is shared, and on which terms. Every path is absolute and holds no links.
#[derive(Clone)]
pub struct Terms {
    pub workspace: PathBuf,
    pub repository: Option<Repository>,
    /// Shown writable: the workspace, its repository, and what `--write` names.
    pub writable: Vec<PathBuf>,
    /// What `--read` names.
    pub readable: Vec<PathBuf>,
    /// The paths of both flags as the user spelt them, links and all.
    pub spellings: Vec<PathBuf>,
    /// Globs on absolute paths.
    pub hide: Vec<String>,
    /// Kept read-only, and in place, wherever they lie in a writable folder.
    pub pinned: Vec<PathBuf>,
    /// The user's files that run code. They are guarded if they, or links to them, lie in a writable folder.
    pub startup_files: Vec<PathBuf>,
    /// The user's own git configuration files.
    pub git_configs: Vec<PathBuf>,
    pub home: PathBuf,
    /// Scabbard's state folder, and the part of it for this workspace.
    pub state: PathBuf,
    pub project_state: PathBuf,
    pub placeholders: Placeholders,
    /// Text that the sandbox is given anyway, such as its environment. A token in it is a placeholder.
    pub given: String,
    /// The sandbox can put nothing over a file in the workspace or in a writable folder.
    pub is_bare: bool,
}

impl Terms {
    /// The outermost writable folder that holds `path`.
    fn root_of(&self, path: &Path) -> Option<&Path> {
        let holding = self.writable.iter().filter(|root| path.starts_with(root));
        holding.min_by_key(|root| root.as_os_str().len()).map(PathBuf::as_path)
    }

    /// Whether the sandbox will see what is at `path` as it is, whatever should cover it.
    fn leaves_bare(&self, path: &Path) -> bool {
        self.is_bare && (self.root_of(path).is_some() || path.starts_with(&self.workspace))
    }

    /// Whether the user named exactly this path, which shows it as it is.
    fn names(&self, path: &Path) -> bool {
        self.readable.iter().chain(&self.writable).any(|named| named == path)
    }

    /// How messages name `path`.
    fn display(&self, path: &Path) -> String {
        path.strip_prefix(&self.workspace).unwrap_or(path).to_string_lossy().into_owned()
    }
}
