//! The folder around the workspace. Inside it is private memory, so work that is put there would vanish with the run,
//! as after `git worktree add ../feature`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use scabbard_sandbox::files::Folder;

use crate::place::too_wide;
use crate::view::View;

pub(super) enum Beside {
    /// It is the host's own.
    Shown,
    /// It exists only to hold the workspace, and can refuse new entries.
    Made(PathBuf),
    /// It is the home folder, which must stay writable, with the names that it started with.
    Home(PathBuf, Vec<OsString>),
}

impl Beside {
    pub(super) fn new(workspace: &Path, view: &View) -> Self {
        match workspace.parent() {
            Some(parent) if parent == view.user.real_home => Self::Home(parent.into(), Vec::new()),
            Some(parent)
                if !view.is_shown(parent) && too_wide(view.user, parent).is_none() && !is_hidden(parent, view) =>
            {
                Self::Made(parent.into())
            }
            _ => Self::Shown,
        }
    }

    /// Call this before the command starts. It guards against accidents only, for the command can undo it.
    pub(super) fn close(&mut self, inside: &Folder) {
        match self {
            Self::Shown => {}
            Self::Made(folder) => drop(inside.set_mode(folder, 0o555)),
            Self::Home(folder, names) => *names = visible(inside, folder),
        }
    }

    /// A notice if the run left something in the home folder.
    pub(super) fn lost(&self, inside: &Folder) -> Option<String> {
        let Self::Home(folder, before) = self else { return None };
        let name = visible(inside, folder).into_iter().find(|name| !before.contains(name))?;
        Some(format!(
            "{} was made outside the workspace and is gone; --write shares a folder",
            folder.join(name).display()
        ))
    }
}

/// Programs keep their state in the home's hidden folders, and must be able to write there.
fn is_hidden(folder: &Path, view: &View) -> bool {
    folder.strip_prefix(&view.user.real_home).is_ok_and(|inner| inner.as_os_str().as_encoded_bytes().starts_with(b"."))
}

fn visible(inside: &Folder, folder: &Path) -> Vec<OsString> {
    let names = inside.list(folder).unwrap_or_default().into_iter().map(|(name, _)| name);
    names.filter(|name| !name.as_encoded_bytes().starts_with(b".")).collect()
}
