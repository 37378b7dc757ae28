//! The supervisor's side of the cache of compiled code: a file for each program, which no sandbox can write.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use scabbard_core::Problem;
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::greeting;

const MOST_BYTES: u64 = 512 << 20;
const MOST_ENTRIES: usize = 256;

/// The place of one program's code.
pub struct Cache {
    folder: PathBuf,
    entry: PathBuf,
}

impl Cache {
    pub fn new(folder: PathBuf, fingerprint: &str) -> Self {
        Self { entry: folder.join(fingerprint), folder }
    }

    /// The entry, if there is one. It counts as used from now.
    pub fn entry(&self) -> Option<&Path> {
        self.entry.symlink_metadata().ok().filter(fs::Metadata::is_file)?;
        File::open(&self.entry).and_then(|file| file.set_modified(SystemTime::now())).ok()?;
        Some(&self.entry)
    }

    /// Takes the greeting off the runner's output, and keeps the code that comes with it. The runner sends that before
    /// any of the guest has run, so a guest has no say in what is kept. `tell` hears of a cache that cannot be written.
    pub async fn hear(&self, output: &mut (impl AsyncRead + Unpin), tell: impl Fn(&str)) -> Result<(), Problem> {
        let size = greeting::read(output).await?;
        let mut code = output.take(size);
        if size > 0
            && let Err(error) = self.keep(&mut code, size).await
        {
            tell(&format!("{}, so it will be compiled again", Problem::io("keep its code in", &self.folder, error)));
        }
        tokio::io::copy(&mut code, &mut tokio::io::sink()).await.map(drop).map_err(greeting::broken)
    }

    async fn keep(&self, code: &mut (impl AsyncRead + Unpin), size: u64) -> io::Result<()> {
        if size > MOST_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        fs::create_dir_all(&self.folder)?;
        let (mut file, mut part) = (tempfile::NamedTempFile::new_in(&self.folder)?, Vec::with_capacity(64 << 10));
        while code.read_buf(&mut part).await? > 0 {
            file.write_all(&part)?;
            part.clear();
        }
        // It needs no sync, and may be cut short: the runner passes over an entry that fails its checksum.
        file.persist(&self.entry)?;
        trim(&self.folder, MOST_BYTES, MOST_ENTRIES)
    }
}

/// Removes the files that were used longest ago, until the rest fit.
fn trim(folder: &Path, most_bytes: u64, most_entries: usize) -> io::Result<()> {
    let describe = |entry: fs::DirEntry| {
        let status = entry.metadata().ok()?;
        Some((status.modified().ok()?, status.len(), entry.path()))
    };
    let mut files: Vec<_> = fs::read_dir(folder)?.flatten().filter_map(describe).collect();
    files.sort();
    let mut total = 0u64;
    for (newer, (_, size, path)) in files.into_iter().rev().enumerate() {
        total = total.saturating_add(size);
        if total > most_bytes || newer >= most_entries {
            // Another gateway may have been quicker.
            let _ = fs::remove_file(path);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn what_was_used_longest_ago_goes_first() {
        let folder = tempfile::tempdir().unwrap();
        for (second, name) in (1..).zip(["a", "b", "c", "d"]) {
            let file = File::create(folder.path().join(name)).unwrap();
            file.set_len(10).unwrap();
            file.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(second)).unwrap();
        }
        let left = || ["a", "b", "c", "d"].map(|name| folder.path().join(name).exists());
        assert!(Cache::new(folder.path().into(), "a").entry().is_some());
        trim(folder.path(), 39, 4).unwrap();
        assert_eq!(left(), [true, false, true, true]);
        trim(folder.path(), 39, 2).unwrap();
        assert_eq!(left(), [true, false, false, true]);
    }
}
