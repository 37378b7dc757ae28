//! The first half of a checkpoint: lists the folders, and finds the files that must be read.

use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;

use rustix::fs::{Access, AtFlags, FileType, OFlags, Stat, accessat, readlinkat, statat};
use scabbard_core::Problem;
use scabbard_core::glob::path_matches;
use scabbard_store::files::{Folder, entries, is_absent, kind, permissions, split};
use scabbard_store::snapshots::ObjectId;

use super::rebuildable::is_rebuildable;
use super::tree::{Tree, find, read_tree};
use super::{Gap, Kind, Mark, Moment, Node, Scan, Stamp};
use crate::parallel;

/// Paths below a longer one might not fit a system call.
const LONGEST_PATH: usize = 3500;

/// One folder. Until the second half, what is still to be read or listed stands there as unreadable.
pub(super) struct Listing {
    pub path: PathBuf,
    pub tree: Tree,
    /// The number of the listing that holds it, and its place in there.
    pub parent: Option<(usize, usize)>,
    /// Its object in the base, if that can be believed.
    pub base: Option<ObjectId>,
    /// The places of the files to read.
    pub unread: Vec<usize>,
    inner: Vec<(usize, Earlier)>,
}

/// A folder to list.
struct Job {
    path: PathBuf,
    parent: (usize, usize),
    earlier: Earlier,
}

/// What earlier checkpoints have in a folder's place.
struct Earlier {
    base: Option<Node>,
    /// In the one that says which folders count.
    first: Option<Node>,
    /// It is the base's very folder, and has been watched since.
    is_followed: bool,
}

/// The same of its entries.
struct Known {
    base: Tree,
    /// Unless it is the base's.
    first: Option<Tree>,
    is_followed: bool,
}

impl Scan<'_> {
    /// Every folder, each after the one that holds it. The first holds the roots.
    pub(super) fn list(&self, host: &Folder) -> Result<Vec<Listing>, Problem> {
        let mut listings = vec![self.list_roots(host)?];
        let mut done = 0;
        loop {
            let mut jobs = Vec::new();
            for (number, listing) in listings.iter_mut().enumerate().skip(done) {
                for (place, earlier) in std::mem::take(&mut listing.inner) {
                    let path = listing.tree.get(place).map(|(name, _)| listing.path.join(name));
                    jobs.extend(path.map(|path| Job { path, parent: (number, place), earlier }));
                }
            }
            if jobs.is_empty() {
                return Ok(listings);
            }
            done = listings.len();
            for (job, listed) in jobs.iter().zip(parallel::map(&jobs, |job| self.list_folder(host, job))) {
                let gap = match listed {
                    Ok(Ok(listing)) => {
                        listings.push(listing);
                        continue;
                    }
                    Ok(Err(gap)) => gap,
                    Err(error) => self.excuse(&job.path, &error)?,
                };
                let entry = listings.get_mut(job.parent.0).and_then(|parent| parent.tree.get_mut(job.parent.1));
                entry.into_iter().for_each(|(_, node)| node.kind = Kind::Unkept(gap));
            }
        }
    }

    /// Runs `work`. After a run, it opens up what the run has closed.
    pub(super) fn reach<T>(
        &self,
        host: &Folder,
        path: &Path,
        mut work: impl FnMut() -> io::Result<T>,
    ) -> io::Result<T> {
        match self.moment {
            Moment::Start => work(),
            Moment::Later => parallel::insist(host, self.scope, path, work),
        }
    }

    /// Why something is not kept, unless that must stop the run.
    pub(super) fn excuse(&self, path: &Path, error: &io::Error) -> Result<Gap, Problem> {
        if self.moment == Moment::Later || is_absent(error) {
            return Ok(Gap::Unreadable);
        }
        let name = scabbard_core::text::shell_word(&path.to_string_lossy()).into_owned();
        let hint = format!("make it readable, or run with --undo-skip {name} or --no-undo");
        Err(Problem::io("take a snapshot of", path, error).hint(hint))
    }

    fn list_roots(&self, host: &Folder) -> Result<Listing, Problem> {
        let (base, is_followed) =
            (self.base.map(|(id, _)| id), self.following.is_some_and(|step| step.dirty.is_some()));
        let first = self.following.map(|step| step.start).or(base);
        let (mut listing, known) = self.begin(PathBuf::new(), None, [base, first], is_followed);
        for root in self.scope.roots() {
            let mut add = || {
                let (parent, name) = split(root)?;
                let folder = host.folder(parent)?;
                if let Some(step) = self.following {
                    // That it is missing must not count as a watch that failed.
                    statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW)?;
                    (step.watch)(root, folder.as_fd(), Some(name));
                }
                self.add(&mut listing, folder.as_fd(), (name, root.into()), &known, &[])
            };
            add().or_else(|error| {
                if is_absent(&error) { Ok(()) } else { Err(Problem::io("take a snapshot of", root, error)) }
            })?;
        }
        Ok(listing)
    }

    fn list_folder(&self, host: &Folder, job: &Job) -> io::Result<Result<Listing, Gap>> {
        let (path, base, first) = (&job.path, job.earlier.base.as_ref(), job.earlier.first.as_ref());
        if path.as_os_str().len() > LONGEST_PATH {
            return Ok(Err(Gap::Deep));
        }
        let was_left_out = first.and_then(Node::gap) == Some(Gap::Rebuildable);
        if self.moment == Moment::Later && was_left_out {
            return Ok(Err(Gap::Rebuildable));
        }
        let hidden = self.scope.hidden.iter().filter(|hidden| hidden.parent() == Some(path));
        let hidden: Vec<_> = hidden.filter_map(|hidden| hidden.file_name()).collect();
        self.reach(host, path, || {
            let folder = host.open(path, OFlags::RDONLY | OFlags::DIRECTORY)?;
            let trees = [base, first].map(|node| node.and_then(Node::tree));
            let (mut listing, known) = self.begin(path.clone(), Some(job.parent), trees, job.earlier.is_followed);
            // What changes from here on is reported, and what changed before is listed.
            self.following.filter(|_| !known.is_followed).inspect(|step| (step.watch)(path, folder.as_fd(), None));
            let mut names: Vec<_> = entries(folder.as_fd())?.into_iter().map(|(name, ..)| name).collect();
            names.sort_unstable();
            let is_free = self.moment == Moment::Start || first.and_then(Node::tree).is_none();
            if is_free
                && is_rebuildable(path, !known.first().is_empty(), &names)
                && !self.scope.writable.iter().any(|named| named.starts_with(path))
            {
                return Ok(Err(Gap::Rebuildable));
            }
            listing.tree.reserve_exact(names.len());
            for name in names {
                match self.add(&mut listing, folder.as_fd(), (&name, name.clone()), &known, &hidden) {
                    Err(error) if error.kind() == ErrorKind::NotFound => {}
                    other => other?,
                }
            }
            Ok(Ok(listing))
        })
    }

    /// An empty listing, and the earlier trees. One that is damaged only means that all is read anew.
    fn begin(
        &self,
        path: PathBuf,
        parent: Option<(usize, usize)>,
        [base, first]: [Option<ObjectId>; 2],
        is_followed: bool,
    ) -> (Listing, Known) {
        let read = |id: Option<ObjectId>| read_tree(self.store, id?).ok();
        let (old, first) = (read(base), (first != base).then(|| read(first).unwrap_or_default()));
        let base = base.filter(|_| old.is_some() && self.base.is_some_and(|(_, sound)| sound));
        (
            Listing { path, tree: Tree::new(), parent, base, unread: Vec::new(), inner: Vec::new() },
            Known { base: old.unwrap_or_default(), first, is_followed: is_followed && base.is_some() },
        )
    }

    /// Adds the entry `name` of `folder` under the name `key`.
    fn add(
        &self,
        listing: &mut Listing,
        folder: BorrowedFd,
        (name, key): (&OsStr, OsString),
        known: &Known,
        hidden: &[&OsStr],
    ) -> io::Result<()> {
        let (old, place) = (find(&known.base, &key), listing.tree.len());
        let mark = self.following.and_then(|step| step.dirty?.mark(&listing.path, &key));
        if let Some(old) = old.filter(|_| known.is_followed && mark.is_none()) {
            listing.tree.push((key, old.clone()));
            return Ok(());
        }
        let (status, first) = (statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)?, find(known.first(), &key));
        let mut stamp = Stamp::of(&status, self.settled_before);
        if kind(&status).is_dir() {
            stamp = Stamp { inode: stamp.inode, ..Stamp::default() };
        }
        let is_skipped = |pattern: &String| path_matches(pattern, &listing.path.join(&key).to_string_lossy());
        let content = self.content(&status, &mut stamp, old.filter(|_| listing.base.is_some()), mark);
        let is_spared = || content.is_none() && self.scope.secrets.contains(&listing.path.join(&key));
        if let Some(old) = old.or(first).filter(|_| self.spares_secrets && kind(&status).is_file() && is_spared()) {
            listing.tree.push((key, old.clone()));
            return Ok(());
        }
        let kind = match (kind(&status), content) {
            _ if hidden.contains(&name) => Kind::Unkept(Gap::Hidden),
            _ if self.limits.skip.iter().any(is_skipped) => Kind::Unkept(Gap::Skipped),
            (FileType::RegularFile, _) if stamp.size > self.limits.max_file => Kind::Unkept(Gap::Large),
            (FileType::RegularFile, Some(content)) => Kind::File(content),
            (FileType::RegularFile | FileType::Directory, _) if is_foreign(folder, name, &status) => {
                Kind::Unkept(Gap::Foreign)
            }
            (FileType::RegularFile, None) => {
                listing.unread.push(place);
                Kind::Unkept(Gap::Unreadable)
            }
            (FileType::Directory, _) => {
                let is_same = mark == Some(Mark::Status) && old.is_some_and(|old| old.stamp.inode == stamp.inode);
                let is_followed = known.is_followed && is_same;
                listing.inner.push((place, Earlier { base: old.cloned(), first: first.cloned(), is_followed }));
                Kind::Unkept(Gap::Unreadable)
            }
            (FileType::Symlink, _) => {
                Kind::Link(OsString::from_vec(readlinkat(folder, name, Vec::new())?.into_bytes()))
            }
            (FileType::Fifo, _) => Kind::Pipe,
            _ => Kind::Socket,
        };
        listing.tree.push((key, Node { kind, mode: permissions(&status), stamp }));
        Ok(())
    }

    /// A file's content, if it need not be read. `old` can be believed.
    fn content(&self, status: &Stat, stamp: &mut Stamp, old: Option<&Node>, mark: Option<Mark>) -> Option<ObjectId> {
        // A write through a mapping can leave the status as it was, but only that of a file which the run has touched.
        let is_written = mark == Some(Mark::Whole) && self.following.is_some_and(|step| stamp.changed >= step.began);
        if let Some(content) = old.filter(|old| !is_written && stamp.vouched_by(old.stamp)).and_then(Node::content) {
            stamp.settled = true;
            return Some(content);
        }
        let step = self.following.filter(|_| kind(status).is_file())?;
        step.met_link.fetch_or(status.st_nlink > 1, Ordering::Relaxed);
        let unwritten = old.filter(|old| mark == Some(Mark::Status) && stamp.looks_like(old.stamp));
        unwritten.and_then(Node::content).or_else(|| (step.spared)(*stamp))
    }
}

impl Known {
    fn first(&self) -> &Tree {
        self.first.as_ref().unwrap_or(&self.base)
    }
}

/// Whether it is another user's file that cannot be read, or their folder that cannot be changed.
fn is_foreign(folder: BorrowedFd, name: &OsStr, status: &Stat) -> bool {
    let needed =
        if kind(status).is_dir() { Access::READ_OK | Access::WRITE_OK | Access::EXEC_OK } else { Access::READ_OK };
    status.st_uid != rustix::process::geteuid().as_raw() && accessat(folder, name, needed, AtFlags::empty()).is_err()
}
