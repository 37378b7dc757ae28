//! Walks trees, and watches each folder before it lists it, so that nothing made meanwhile is missed.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::thread;

use rustix::fs::{AtFlags, FileType, OFlags, Stat, fstat, statat};
use rustix::io::Errno;

use crate::files::{Folder, HANDLE, by_descriptor, entries, kind};
use crate::system::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

/// Paths below a longer one might not fit a system call.
const LONGEST_PATH: usize = 3500;
/// Folders listed at a time. A full batch is shared among threads.
const BATCH: usize = 256;

pub(super) struct Entry {
    pub name: OsString,
    pub kind: FileType,
    pub inode: u64,
    /// For a file that has other names, if the walk looks for those.
    pub shared: Option<Box<Stat>>,
}

/// The inotify watches: on every writable folder for new names, and on guarded files for writes. Asking a folder for
/// its files' writes would slow down every read in it.
pub(super) struct Watches {
    fd: Option<OwnedFd>,
    paths: HashMap<i32, PathBuf>,
    /// Some folder is not watched, so the guard must walk again and again.
    pub incomplete: bool,
}

pub(super) enum Change {
    /// Something was made at, moved to, or written at this path.
    At { path: PathBuf, is_folder: bool },
    /// The kernel dropped events.
    Unknown,
}

impl Watches {
    pub(super) fn new() -> Self {
        let fd = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok();
        Self { incomplete: fd.is_none(), fd, paths: HashMap::new() }
    }

    pub(super) fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.fd.as_ref().map(AsFd::as_fd)
    }

    /// Watches the file at `path` for writes, under any of its names. Without the watch, the next sweep finds them.
    pub(super) fn add_file(&mut self, host: &Folder, path: &Path) {
        let is_file = |file: &OwnedFd| fstat(file).is_ok_and(|status| kind(&status) == FileType::RegularFile);
        if let Some((fd, file)) = self.fd.as_ref().zip(host.open(path, HANDLE).ok().filter(is_file))
            && let Ok(watch) = inotify::add_watch(fd, by_descriptor(file.as_fd()), WatchFlags::CLOSE_WRITE)
        {
            self.paths.insert(watch, path.into());
        }
    }

    /// Some of the changes that are waiting; none if none is.
    pub(super) fn changes(&mut self) -> Vec<Change> {
        let Some(fd) = &self.fd else { return Vec::new() };
        let mut buffer = [MaybeUninit::uninit(); 32 << 10];
        let mut reader = inotify::Reader::new(fd, &mut buffer);
        let mut changes = Vec::new();
        while let Ok(event) = reader.next() {
            let flags = event.events();
            if flags.contains(ReadFlags::QUEUE_OVERFLOW) {
                changes.push(Change::Unknown);
            } else if flags.contains(ReadFlags::IGNORED) {
                self.paths.remove(&event.wd());
            } else if let Some(watched) = self.paths.get(&event.wd()) {
                let name = event.file_name().map(|name| OsStr::from_bytes(name.to_bytes()));
                let path = name.map_or_else(|| watched.clone(), |name| watched.join(name));
                changes.push(Change::At { path, is_folder: flags.contains(ReadFlags::ISDIR) });
            }
            if reader.is_buffer_empty() && !changes.is_empty() {
                break;
            }
        }
        changes
    }
}

pub(super) struct Walk<'a> {
    pub host: &'a Folder,
    pub watches: Option<&'a mut Watches>,
    /// Whether to look for files with other names, which takes a call for each file.
    pub count_links: bool,
}

type Listed = io::Result<(Option<i32>, Vec<Entry>)>;

impl Walk<'_> {
    /// Shows `visit` each folder from `start` down, parents first. It returns the folders to go on into.
    pub(super) fn run(mut self, start: &Path, mut visit: impl FnMut(&Path, io::Result<Vec<Entry>>) -> Vec<PathBuf>) {
        let mut waiting = vec![start.to_owned()];
        while !waiting.is_empty() {
            let batch = waiting.split_off(waiting.len().saturating_sub(BATCH));
            for (folder, listed) in batch.iter().zip(self.list_all(&batch)) {
                let entries = listed.map(|(watch, entries)| {
                    match (self.watches.as_deref_mut(), watch) {
                        (Some(watches), Some(watch)) => drop(watches.paths.insert(watch, folder.clone())),
                        (Some(watches), None) => watches.incomplete = true,
                        (None, _) => {}
                    }
                    entries
                });
                waiting.extend(visit(folder, entries));
            }
        }
    }

    fn list_all(&self, folders: &[PathBuf]) -> Vec<Listed> {
        let list_some = |some: &[PathBuf]| some.iter().map(|folder| self.list(folder)).collect::<Vec<_>>();
        if folders.len() < BATCH / 4 {
            return list_some(folders);
        }
        let threads = thread::available_parallelism().map_or(1, usize::from).min(8);
        thread::scope(|scope| {
            let start = |some| (some, thread::Builder::new().spawn_scoped(scope, move || list_some(some)));
            let started: Vec<_> = folders.chunks(folders.len().div_ceil(threads)).map(start).collect();
            let results = started.into_iter().map(|(some, thread)| (some, thread.ok().and_then(|t| t.join().ok())));
            results.flat_map(|(some, listed)| listed.unwrap_or_else(|| list_some(some))).collect()
        })
    }

    fn list(&self, path: &Path) -> Listed {
        if path.as_os_str().len() > LONGEST_PATH {
            return Err(Errno::NAMETOOLONG.into());
        }
        let folder = self.host.open(path, OFlags::RDONLY | OFlags::DIRECTORY)?;
        // What a folder lists but does not let us reach could be opened up later.
        if statat(&folder, ".", AtFlags::empty()).is_err() {
            return Err(ErrorKind::PermissionDenied.into());
        }
        let events = WatchFlags::CREATE | WatchFlags::MOVED_TO;
        let inotify = self.watches.as_ref().and_then(|watches| watches.descriptor());
        let watch = inotify.and_then(|fd| inotify::add_watch(fd, by_descriptor(folder.as_fd()), events).ok());
        let entry = |(name, kind, inode): (OsString, FileType, u64)| {
            let counted = self.count_links && kind == FileType::RegularFile;
            let status = counted.then(|| statat(&folder, &name, AtFlags::SYMLINK_NOFOLLOW).ok()).flatten();
            Entry { shared: status.filter(|status| status.st_nlink > 1).map(Box::new), name, kind, inode }
        };
        Ok((watch, entries(folder.as_fd())?.into_iter().map(entry).collect()))
    }
}
