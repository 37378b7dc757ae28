//! Hard links that lead out of the writable folders. pnpm and uv link packages to a store that other projects share,
//! and a write through such a link would change them all.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::{Stat, Timespec, Timestamps, futimens};

use crate::files::{Folder, permissions};

#[derive(Default)]
pub(super) struct Links {
    /// By device and inode: how many names the file has, and those that were found.
    files: HashMap<(u64, u64), (u64, Vec<PathBuf>)>,
}

impl Links {
    pub(super) fn note(&mut self, path: PathBuf, status: &Stat) {
        // Another user's file that the sandbox cannot write is safe as it is.
        if status.st_uid == rustix::process::geteuid().as_raw() || status.st_mode & 0o022 != 0 {
            let names = status.st_nlink as _;
            self.files.entry((status.st_dev as _, status.st_ino)).or_insert((names, Vec::new())).1.push(path);
        }
    }

    /// Gives each file with a name elsewhere a copy of its own. Returns how many, and the paths where that failed.
    pub(super) fn detach(self, host: &Folder) -> (usize, Vec<PathBuf>) {
        let leading_out = self.files.into_values().filter(|(names, found)| *names > found.len() as u64);
        let (done, failed): (Vec<_>, _) =
            leading_out.flat_map(|(_, found)| found).partition(|path| copy(host, path).is_ok());
        (done.len(), failed)
    }
}

fn copy(host: &Folder, path: &Path) -> io::Result<()> {
    let mut original = host.file(path)?;
    let status = rustix::fs::fstat(&original)?;
    host.replace(path, permissions(&status), |copy| {
        // Between two files this shares the blocks, where the file system can.
        io::copy(&mut original, copy)?;
        let time = Timespec { tv_sec: status.st_mtime, tv_nsec: status.st_mtime_nsec as _ };
        Ok(futimens(copy, &Timestamps { last_access: time, last_modification: time })?)
    })
}
