//! What an undo must know, and no checkpoint says.

use std::path::Path;

use scabbard_store::files::{Folder, kind};

use crate::nanoseconds;
use crate::snapshot::Stamp;

/// When what is at `path` was made, if the file system keeps that.
pub(crate) fn born(path: &Path) -> Option<i64> {
    path.symlink_metadata().ok()?.created().ok().map(nanoseconds)
}

/// Whether anything in a folder has changed after `time`, as far as it can be looked through.
pub(super) fn has_changed(folder: &Path, time: i64) -> bool {
    let (Ok(host), mut waiting) = (Folder::host(), vec![folder.to_owned()]) else { return true };
    while let Some(path) = waiting.pop() {
        let Ok(status) = host.status(&path) else { continue };
        if Stamp::of(&status, 0).changed > time {
            return true;
        }
        let inner = kind(&status).is_dir().then(|| host.list(&path)).into_iter().flatten().flatten();
        waiting.extend(inner.map(|(name, _)| path.join(name)));
    }
    false
}
