//! Keeps a watch on each folder that the latest step covers, and turns their reports into paths.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::io;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use crate::snapshot::{Dirty, Mark};

/// What the system tells of changes to files.
pub trait Watch: Send + Sync {
    /// Watches a folder, or else its `entry`, which is not opened. One inode has one number, however often it is added.
    fn add(&self, folder: BorrowedFd, entry: Option<&OsStr>) -> io::Result<i32>;
    fn remove(&self, watch: i32);
    /// Tells `each` of every change so far: the watch, the entry unless it is the watched thing itself, and whether only
    /// its status changed. Says whether none was lost.
    fn drain(&self, each: &mut dyn FnMut(i32, Option<&OsStr>, bool)) -> bool;
}

pub(super) struct Watches {
    watch: Box<dyn Watch>,
    roots: Vec<PathBuf>,
    paths: HashMap<i32, PathBuf>,
    numbers: BTreeMap<PathBuf, i32>,
    /// What the scan that is under way has added.
    added: Mutex<Vec<(PathBuf, io::Result<i32>)>>,
    /// `None` if anything may have changed.
    dirty: Option<Dirty>,
}

impl Watches {
    pub(super) fn new(watch: Box<dyn Watch>, roots: Vec<PathBuf>) -> Self {
        Self { watch, roots, paths: HashMap::new(), numbers: BTreeMap::new(), added: Mutex::default(), dirty: None }
    }

    /// What has changed since the last call. `None` if that is not known.
    pub(super) fn drain(&mut self) -> Option<Dirty> {
        let mut dirty = self.dirty.replace(Dirty::default());
        let is_whole = self.watch.drain(&mut |number, name, is_status| {
            let Some((dirty, path)) = dirty.as_mut().zip(self.paths.get(&number)) else { return };
            let Some(root) = self.roots.iter().find(|root| path.starts_with(root)) else { return };
            // Of any other folder, the one above tells. A file that is replaced only loses a link.
            match name {
                Some(name) => dirty.add(root, &path.join(name), if is_status { Mark::Status } else { Mark::Whole }),
                None if path == root => dirty.add(root, root, Mark::Whole),
                None => {}
            }
        });
        let mut dirty = dirty.filter(|_| is_whole)?;
        let is_new = |root: &&PathBuf| !self.numbers.contains_key(*root) && root.symlink_metadata().is_ok();
        self.roots.iter().filter(is_new).for_each(|root| dirty.add(root, root, Mark::Whole));
        Some(dirty)
    }

    /// Call this before `path` is read, and [`Self::settle`] after the scan.
    pub(super) fn add(&self, path: &Path, folder: BorrowedFd, entry: Option<&OsStr>) {
        let number = self.watch.add(folder, entry);
        self.added.lock().unwrap_or_else(PoisonError::into_inner).push((path.into(), number));
    }

    /// Drops the watches on what a scan of `dirty` found gone, or `left_out`. After an error, call [`Self::release`].
    pub(super) fn settle<'a>(
        &mut self,
        dirty: Option<&Dirty>,
        left_out: impl Iterator<Item = &'a PathBuf>,
    ) -> io::Result<()> {
        let (mut loose, mut failure) = (Vec::new(), None);
        for top in dirty.map_or_else(|| self.roots.clone(), |dirty| dirty.replaced().collect()) {
            loose.extend(self.forget(&top));
        }
        for (path, number) in std::mem::take(self.added.get_mut().unwrap_or_else(PoisonError::into_inner)) {
            let Ok(number) = number.map_err(|error| failure = Some(error)) else { continue };
            if let Some(other) = self.paths.insert(number, path.clone()).filter(|other| *other != path) {
                // It was moved during the scan, or it is mounted in two places.
                self.numbers.remove(&other);
                self.lose();
            }
            let replaced = self.numbers.insert(path, number).filter(|other| *other != number);
            loose.extend(replaced.inspect(|other| drop(self.paths.remove(other))));
        }
        for path in left_out.filter(|path| !self.roots.contains(path)).collect::<Vec<_>>() {
            loose.extend(self.forget(path));
        }
        loose
            .into_iter()
            .filter(|number| !self.paths.contains_key(number))
            .for_each(|number| self.watch.remove(number));
        failure.map_or(Ok(()), Err)
    }

    /// Has the next scan look at `path` again.
    pub(super) fn retry(&mut self, path: &Path) {
        let root = self.roots.iter().find(|root| path.starts_with(root));
        self.dirty.as_mut().zip(root).into_iter().for_each(|(dirty, root)| dirty.add(root, path, Mark::Whole));
    }

    /// Has the next scan look at everything.
    pub(super) fn lose(&mut self) {
        self.dirty = None;
    }

    /// The user has only so many watches, and the guard of the workspace needs some.
    pub(super) fn release(self) {
        self.paths.into_keys().for_each(|number| self.watch.remove(number));
    }

    /// Returns the watches at or below `top`.
    fn forget(&mut self, top: &Path) -> Vec<i32> {
        let below = self.numbers.range(top.to_owned()..).take_while(|(path, _)| path.starts_with(top));
        let below: Vec<_> = below.map(|(path, _)| path.clone()).collect();
        let numbers = below.iter().filter_map(|path| self.numbers.remove(path));
        numbers.inspect(|number| drop(self.paths.remove(number))).collect()
    }
}
