//! The files of admitted versions, kept by their hash, and the check that a folder is still as it was.

use std::collections::BTreeSet;
use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use scabbard_core::{Problem, digest};
use scabbard_store::State;
use sha2::{Digest, Sha256};

use super::{FOLDER, Item, Release, Shelf, Stage, now};

/// A server's dependencies are many.
const MOST_FILES: usize = 200_000;
/// What git, Python and the Finder leave in a folder that is in use.
const LITTER: [&str; 3] = [".git", "__pycache__", ".DS_Store"];
/// A file may change again within the same tick of the clock, and its status would not show that.
const SETTLED_AFTER: i64 = 2;
/// Of each item's versions that are out of use.
const MOST_KEPT: usize = 3;

/// The files of a folder, in order. Links are not followed.
pub(crate) struct Listing {
    root: PathBuf,
    files: Vec<(PathBuf, Metadata)>,
}

/// One version's files, which are not removed while this lasts.
pub(crate) struct Kept {
    pub path: PathBuf,
    pub(crate) listing: Listing,
    /// That of the files when they were checked.
    pub(crate) stamp: Option<String>,
    _lock: File,
}

impl Listing {
    pub(crate) fn of(root: &Path, skips_litter: bool) -> Result<Self, Problem> {
        let (mut files, mut folders) = (Vec::new(), vec![root.to_owned()]);
        while let Some(folder) = folders.pop() {
            let failed = |error| Problem::io("read", &folder, error);
            for entry in fs::read_dir(&folder).map_err(failed)? {
                let (entry, status) = entry.and_then(|entry| entry.metadata().map(|it| (entry, it))).map_err(failed)?;
                match entry.path() {
                    path if skips_litter && LITTER.iter().any(|name| path.ends_with(name)) => {}
                    path if status.is_dir() => folders.push(path),
                    path => files.push((path, status)),
                }
                if files.len() + folders.len() > MOST_FILES {
                    return Err(Problem::io("check", root, format!("it has more than {MOST_FILES} files")));
                }
            }
        }
        files.sort_by(|(a, _), (b, _)| a.cmp(b));
        Ok(Self { root: root.into(), files })
    }

    pub(crate) fn files(&self) -> impl Iterator<Item = &Path> {
        self.files.iter().filter(|(_, status)| status.is_file()).map(|(path, _)| path.as_path())
    }

    /// The same, relative to the folder.
    pub(crate) fn names(&self) -> impl Iterator<Item = &Path> {
        self.files().filter_map(|path| path.strip_prefix(&self.root).ok())
    }

    /// A hash of the files' status, which any change alters. `None` if they are too new for that.
    pub(crate) fn stamp(&self) -> Option<String> {
        let settled = now().cast_signed() - SETTLED_AFTER;
        let line = |(path, status): &(PathBuf, Metadata)| {
            let numbers = (status.ino(), status.size(), status.ctime(), status.ctime_nsec());
            (status.ctime() <= settled).then(|| format!("{path:?} {numbers:?}\n"))
        };
        Some(digest(self.files.iter().map(line).collect::<Option<String>>()?.as_bytes()))
    }

    /// The hash of the files' names, contents and right to be run. It reads nothing if `known` has this stamp.
    pub(crate) fn hash(&self, known: Option<&Release>) -> Result<String, Problem> {
        let unchanged = known.filter(|known| known.stamp.is_some() && known.stamp == self.stamp());
        if let Some(content) = unchanged.and_then(|known| known.content.clone()) {
            return Ok(content);
        }
        let mut all = Sha256::new();
        for (path, status) in &self.files {
            let (kind, content) = match status {
                _ if status.is_file() => (if status.mode() & 0o100 == 0 { "file" } else { "program" }, hash_file(path)),
                _ if status.is_symlink() => {
                    ("link", fs::read_link(path).map(|text| digest(text.as_os_str().as_encoded_bytes())))
                }
                _ => ("other", Ok(String::new())),
            };
            let content = content.map_err(|error| Problem::io("read", path, error))?;
            all.update(path.strip_prefix(&self.root).unwrap_or(path).as_os_str().as_encoded_bytes());
            all.update(format!("\0{kind} {content}\0"));
        }
        Ok(hex::encode(all.finalize()))
    }
}

impl Kept {
    /// Moves `folder` into the store, in place of any damaged copy. Also returns its hash.
    pub(crate) fn keep(state: &State, folder: &Path) -> Result<(Self, String), Problem> {
        let hash = Listing::of(folder, false)?.hash(None)?;
        let release = Release { content: Some(hash.clone()), ..Release::default() };
        if let Ok(kept) = Self::open(state, &release) {
            return Ok((kept, hash));
        }
        let path = store(state)?.join(&hash);
        let put = || {
            let lock = File::open(folder).and_then(|lock| lock.lock_shared().map(|()| lock))?;
            // The shelf must not name files that a power cut would take.
            scabbard_store::files::sync_tree(folder)?;
            let _ = fs::remove_dir_all(&path);
            fs::rename(folder, &path).map(|()| lock)
        };
        let lock = put().map_err(|error| Problem::io("write", &path, error))?;
        Ok((Self { listing: Listing::of(&path, false)?, path, stamp: None, _lock: lock }, hash))
    }

    /// Checks that the files are as they were admitted.
    pub(crate) fn open(state: &State, release: &Release) -> Result<Self, Problem> {
        let (path, gone) = (Self::place(state, release), |_| Problem::new("its files are gone"));
        let lock = File::open(&path).and_then(|lock| lock.lock_shared().map(|()| lock)).map_err(gone)?;
        let listing = Listing::of(&path, false)?;
        let stamp = listing.stamp();
        if Some(listing.hash(Some(release))?) != release.content {
            return Err(Problem::new("its files have changed since it was admitted"));
        }
        Ok(Self { path, listing, stamp, _lock: lock })
    }

    pub(crate) fn place(state: &State, release: &Release) -> PathBuf {
        state.root().join(FOLDER).join("content").join(release.content.as_deref().unwrap_or("none"))
    }
}

/// A folder to work in, from which a rename reaches the store.
pub(crate) fn scratch(state: &State) -> Result<(tempfile::TempDir, File), Problem> {
    let store = store(state)?;
    let make = || {
        let folder = tempfile::Builder::new().prefix("new-").tempdir_in(&store)?;
        let lock = File::open(folder.path())?;
        lock.lock_shared().map(|()| (folder, lock))
    };
    make().map_err(|error: io::Error| Problem::io("write in", &store, error))
}

/// Removes the files that no version needs, and that no run or command is using.
pub(crate) fn sweep(state: &State) -> Result<(), Problem> {
    let entries: Vec<_> = fs::read_dir(store(state)?).into_iter().flatten().flatten().collect();
    // Whoever adds a folder holds it until the shelf names it, so the shelves are read after the locks are taken.
    let hold = |path: PathBuf| File::open(&path).ok().filter(|lock| lock.try_lock().is_ok()).map(|lock| (path, lock));
    let is_settled = |entry: &&fs::DirEntry| {
        !entry.file_name().as_encoded_bytes().starts_with(b"new-")
            || entry.metadata().is_ok_and(|status| status.ctime() < now().cast_signed() - 60)
    };
    let unneeded = |entries: Vec<PathBuf>| {
        let shelves = Shelf::all(state)?;
        let items = shelves.iter().flat_map(|shelf| &shelf.items);
        let needed: BTreeSet<_> = items.flat_map(needed).map(|release| Kept::place(state, release)).collect();
        Ok::<_, Problem>(Vec::from_iter(entries.into_iter().filter(|path| !needed.contains(path))))
    };
    let held: Vec<_> = unneeded(entries.iter().filter(is_settled).map(fs::DirEntry::path).collect())?
        .into_iter()
        .filter_map(hold)
        .collect();
    for path in unneeded(held.iter().map(|(path, _)| path.clone()).collect())? {
        let _ = fs::remove_dir_all(path);
    }
    Ok(())
}

pub(crate) fn hash_file(path: &Path) -> io::Result<String> {
    // A run that is going could have put a pipe there since the listing.
    let file = scabbard_sandbox::files::Folder::host()?.file(path)?;
    let (mut reader, mut hash) = (io::BufReader::with_capacity(1 << 16, file), Sha256::new());
    loop {
        let count = match io::BufRead::fill_buf(&mut reader)? {
            [] => return Ok(hex::encode(hash.finalize())),
            bytes => {
                hash.update(bytes);
                bytes.len()
            }
        };
        io::BufRead::consume(&mut reader, count);
    }
}

fn needed(item: &Item) -> impl Iterator<Item = &Release> {
    let last = |stage, most| item.releases.iter().rev().filter(move |release| release.stage == stage).take(most);
    let in_use = item.releases.iter().filter(|release| release.is_candidate() || release.stage == Stage::Stable);
    in_use.chain(last(Stage::Retired, MOST_KEPT)).chain(last(Stage::RolledBack, 1))
}

fn store(state: &State) -> Result<PathBuf, Problem> {
    state.folder(&format!("{FOLDER}/content"))
}
