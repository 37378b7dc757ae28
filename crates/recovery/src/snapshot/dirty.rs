//! The paths that may have changed since a checkpoint.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

/// By folder, and then by name. As in a checkpoint, the roots are the entries of the empty path.
#[derive(Default)]
pub(crate) struct Dirty(BTreeMap<PathBuf, BTreeMap<OsString, Mark>>);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Mark {
    /// Its mode or its times, or something that lies in it.
    Status,
    /// It was written, made, moved or removed, so nothing is known of what it holds.
    Whole,
}

impl Dirty {
    /// Marks `path`, and the way to it from `root`.
    pub(crate) fn add(&mut self, root: &Path, path: &Path, mut mark: Mark) {
        for path in path.ancestors().take_while(|path| path.starts_with(root)) {
            let inner = path.parent().zip(path.file_name()).filter(|_| path != root);
            let (folder, name) = inner.unwrap_or(("".as_ref(), root.as_os_str()));
            let names = self.0.entry(folder.into()).or_default();
            if let Some(known) = names.get_mut(name) {
                *known = mark.max(*known);
                return;
            }
            names.insert(name.into(), std::mem::replace(&mut mark, Mark::Status));
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn replaced(&self) -> impl Iterator<Item = PathBuf> {
        self.0.iter().flat_map(|(folder, names)| {
            names.iter().filter(|(_, mark)| **mark == Mark::Whole).map(|(name, _)| folder.join(name))
        })
    }

    pub(super) fn mark(&self, folder: &Path, name: &OsStr) -> Option<Mark> {
        self.0.get(folder)?.get(name).copied()
    }
}
