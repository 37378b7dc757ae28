//! Package caches. Each project has its own, laid over the user's, which it can read but never write.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use scabbard_core::Problem;
use scabbard_core::digest;
use scabbard_sandbox::files::Folder;
use scabbard_sandbox::{Content, Mount};

use super::{DATA, View};

impl View<'_> {
    /// Returns a lock to hold while the run lasts.
    pub(crate) fn add_caches(&mut self, project_state: &Path) -> Result<File, Problem> {
        let failed = |error| Problem::io("prepare the caches in", project_state, error);
        let (store, lock) = free_set(&project_state.join("caches")).map_err(failed)?;
        let Some(general) = self.user.expand(&DATA.cache_folder) else { return Ok(lock) };
        let general_store = self.add_cache(&store, &DATA.cache_folder, &general, false).map_err(failed)?;
        for name in &DATA.in_cache_folder {
            let path = general.join(name);
            if let Some(outer) = general_store.as_ref().filter(|_| path.is_dir()) {
                // An earlier run may have left anything where the inner cache is to be mounted.
                Folder::host().and_then(|host| host.folder(outer)?.force_folder(name.as_ref())).map_err(failed)?;
                let changes = store_for(&store, name).map_err(failed)?;
                let lower = self.safe_way(&path).map(|way| way.end.into());
                let target = self.reach(&general).join(name);
                self.mounts.extend(
                    lower.map(|lower| Mount::new(target, Content::Overlay { lower, changes: Some(changes.into()) })),
                );
            }
        }
        for (pattern, path) in DATA.caches.iter().filter_map(|pattern| Some((pattern, self.user.expand(pattern)?))) {
            self.add_cache(&store, pattern, &path, true).map_err(failed)?;
        }
        Ok(lock)
    }

    /// Returns the folder that takes the writes.
    fn add_cache(&mut self, store: &Path, name: &str, path: &Path, see_through: bool) -> io::Result<Option<PathBuf>> {
        let exists = path.is_dir();
        let usable =
            |end: &PathBuf| (exists || !self.is_shown(end)) && crate::place::too_wide(self.user, end).is_none();
        let Some(lower) = self.safe_way(path).map(|way| way.end).filter(usable) else { return Ok(None) };
        let changes = store_for(store, name)?;
        let upper = changes.join("upper");
        let content = match exists && see_through {
            true => Content::Overlay { lower: lower.into(), changes: Some(changes.into()) },
            false => Content::Host { source: upper.clone().into(), writable: true },
        };
        let target = self.reach(path);
        self.mounts.push(Mount::new(target, content));
        Ok(Some(upper))
    }
}

fn store_for(store: &Path, name: &str) -> io::Result<PathBuf> {
    let folder = store.join(digest(name.as_bytes()).chars().take(8).collect::<String>());
    let upper = folder.join("upper");
    if !upper.exists() {
        fs::create_dir_all(upper)?;
    }
    Ok(folder)
}

/// Two overlays cannot share their changes, so runs that overlap take different sets of caches.
fn free_set(folder: &Path) -> io::Result<(PathBuf, File)> {
    for number in 0_u32.. {
        let set = folder.join(number.to_string());
        let lock = File::open(&set).or_else(|_| fs::create_dir_all(&set).and_then(|()| File::open(&set)))?;
        match lock.try_lock() {
            Ok(()) => return Ok((set, lock)),
            Err(TryLockError::WouldBlock) => {}
            Err(TryLockError::Error(error)) => return Err(error),
        }
    }
    Err(io::ErrorKind::ResourceBusy.into())
}
