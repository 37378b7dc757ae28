//! Walks a skill's folder. The kernel follows no link here: links are resolved among the names that the walk found.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{self, AtFlags, Dir, FileType, Mode, OFlags};
use scabbard_core::Problem;

use crate::change::{Change, tell};
use crate::hashing::{Hashed, Hashing};
use crate::input::READING;
use crate::{MOST_BYTES, MOST_FILES, SIGNATURE_FILE};

pub(crate) const GIT: &str = ".git";
const DEEPEST: usize = 100;
/// As many as Linux follows.
const MOST_HOPS: usize = 40;

#[derive(Default)]
pub(crate) struct Scan {
    /// A link to a file inside is here with that file's content.
    pub files: BTreeMap<String, Hashed>,
    /// Each link, with its text.
    pub links: BTreeMap<String, String>,
    /// What no signature can cover.
    pub faults: BTreeMap<String, Change>,
    folders: BTreeSet<String>,
    hashing: Hashing,
    size: u64,
}

impl Scan {
    pub(crate) fn of(root: &Path, hashing: Hashing) -> Result<Self, Problem> {
        let mut this = Self { hashing, ..Self::default() };
        this.walk(root, &open(root)?, "", 0)?;
        let ends: Vec<_> = this.links.keys().map(|link| (link.clone(), this.resolve(link))).collect();
        for (link, end) in ends {
            match end {
                Ok(file) => {
                    // A copy of the skill may hold a file for each link.
                    this.spend(file.size).map_err(|error| Problem::io("read", root, error))?;
                    this.files.insert(link, file);
                }
                Err(fault) => _ = this.faults.insert(link, fault),
            }
        }
        Ok(this)
    }

    pub(crate) fn faultless(root: &Path) -> Result<Self, Problem> {
        let this = Self::of(root, Hashing::default())?;
        if this.faults.is_empty() {
            return Ok(this);
        }
        let problem = Problem::new(tell(&Vec::from_iter(this.faults))).within(root.to_string_lossy());
        Err(problem.hint("a skill holds only files, folders and relative links to its own files, named in UTF-8"))
    }

    fn walk(&mut self, root: &Path, folder: &OwnedFd, prefix: &str, depth: usize) -> Result<(), Problem> {
        let unreadable = |error| Problem::io("read", &root.join(prefix), io::Error::from(error));
        for entry in Dir::read_from(folder).map_err(unreadable)? {
            let entry = entry.map_err(unreadable)?;
            let path = format!("{prefix}{}", entry.file_name().to_string_lossy());
            match entry.file_name().to_str() {
                Ok("." | "..") => {}
                Ok(name) => {
                    let inner = self.visit(folder, name, &path, depth);
                    if let Some(inner) = inner.map_err(|error| Problem::io("read", &root.join(&path), error))? {
                        self.walk(root, &inner, &format!("{path}/"), depth + 1)?;
                    }
                }
                Err(_) => _ = self.faults.insert(path, Change::Misnamed),
            }
            let files = self.files.len() + self.links.len() + self.faults.len();
            if files > MOST_FILES || self.folders.len() > MOST_FILES {
                let what = if files > MOST_FILES { "files" } else { "folders" };
                return Err(Problem::io("read", root, format!("it has more than the limit of 10,000 {what}")));
            }
        }
        Ok(())
    }

    /// Returns the entry, opened, if it is a folder to walk.
    fn visit(&mut self, folder: &OwnedFd, name: &str, path: &str, depth: usize) -> io::Result<Option<OwnedFd>> {
        let open = |flags| fs::openat(folder, name, READING | OFlags::NOFOLLOW | flags, Mode::empty());
        match (FileType::from_raw_mode(fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)?.st_mode), path) {
            (FileType::Directory | FileType::RegularFile, GIT) | (FileType::RegularFile, SIGNATURE_FILE) => {}
            (FileType::Symlink, GIT | SIGNATURE_FILE) => _ = self.faults.insert(path.into(), Change::Link),
            (FileType::Directory, _) if depth >= DEEPEST => {
                return Err(io::Error::other(format!("folders nest deeper than the limit of {DEEPEST}")));
            }
            (FileType::Directory, _) => {
                self.folders.insert(path.into());
                return Ok(Some(open(OFlags::DIRECTORY)?));
            }
            (FileType::RegularFile, _) => {
                let hashed = self.hash(&open(OFlags::empty())?.into())?;
                self.files.insert(path.into(), hashed);
            }
            (FileType::Symlink, _) => match fs::readlinkat(folder, name, Vec::new())?.into_string() {
                Ok(text) => _ = self.links.insert(path.into(), text),
                Err(_) => _ = self.faults.insert(path.into(), Change::Link),
            },
            _ => _ = self.faults.insert(path.into(), Change::Special),
        }
        Ok(None)
    }

    fn hash(&mut self, file: &File) -> io::Result<Hashed> {
        let changed = || io::Error::other("it changed while it was read");
        let status = Some(file.metadata()?).filter(|status| status.is_file()).ok_or_else(changed)?;
        self.spend(status.len())?;
        Some(self.hashing.hash(file.take(status.len() + 1))?)
            .filter(|file| file.size == status.len())
            .ok_or_else(changed)
    }

    fn spend(&mut self, size: u64) -> io::Result<()> {
        self.size = self.size.saturating_add(size);
        match self.size > MOST_BYTES {
            true => Err(io::Error::other("the skill is larger than the limit of 1 GiB")),
            false => Ok(()),
        }
    }

    /// A link that leaves the folder and comes back depends on where the folder is, so it leads outside too.
    fn resolve(&self, link: &str) -> Result<Hashed, Change> {
        let mut path = link.to_owned();
        for _ in 0..=MOST_HOPS {
            let Some(text) = self.links.get(&path) else {
                return self.files.get(&path).cloned().ok_or(Change::Link);
            };
            if text.starts_with('/') {
                return Err(Change::Outside);
            }
            let mut parts: Vec<_> = path.split('/').collect();
            parts.pop();
            for part in text.split('/') {
                if !parts.is_empty() && !self.folders.contains(&parts.join("/")) {
                    return Err(Change::Link);
                }
                match part {
                    "" | "." => {}
                    ".." => _ = parts.pop().ok_or(Change::Outside)?,
                    name => parts.push(name),
                }
            }
            path = parts.join("/");
        }
        Err(Change::Link)
    }
}

pub(crate) fn open(root: &Path) -> Result<OwnedFd, Problem> {
    fs::open(root, READING | OFlags::DIRECTORY, Mode::empty())
        .map_err(|error| Problem::io("read", root, io::Error::from(error)).hint("name the skill's folder"))
}
