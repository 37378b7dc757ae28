//! Notices when the sandbox opens a secret file that it is shown unmasked.
//!
//! The kernel queues an inotify event before `open` returns, but does not say who opened. So the sandbox is shown a
//! copy that nobody else can open. Where it sees the real file, because that is writable or an editor has replaced it,
//! every open counts.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use scabbard_core::Problem;
use scabbard_core::label::Label;
use scabbard_monitor::Monitor;

use crate::files::{Folder, HANDLE, by_descriptor, split};
use crate::system::inotify::{self, CreateFlags, ReadFlags as Saw, WatchFlags};
use crate::wire::Request;
use crate::{Content, Control, Mount, lock};

const LARGEST: u64 = 16 << 20;

/// A secret file that the user named.
#[derive(Debug, Clone)]
pub struct Unmasked {
    pub path: PathBuf,
    /// How messages name it.
    pub name: String,
    pub writable: bool,
    /// The folders and links that lead to it.
    pub way: Vec<PathBuf>,
}

struct Reads {
    inotify: OwnedFd,
    control: Control,
    files: Vec<Watched>,
    /// The watches on copies and real files, with the place in `files` of each.
    inodes: HashMap<i32, usize>,
    /// The same for each step of the way to a file, by its folder's watch and its name.
    steps: HashMap<(i32, OsString), usize>,
}

struct Watched {
    file: Unmasked,
    folder: Folder,
    folder_watch: i32,
    /// The sandbox sees the folder, and so would see a new file of this name.
    is_in_view: bool,
    /// While the sandbox sees a copy.
    copy: Option<File>,
    change: Change,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Change {
    None,
    Written,
    /// There is a new file of this name, whose inode is not yet watched.
    Replaced,
}

/// Has `monitor` learn of every open of `files` from now on. `inside` is the sandbox's root.
pub fn watch_reads(
    files: Vec<Unmasked>,
    inside: &Folder,
    control: Control,
    monitor: &Arc<Monitor>,
) -> Result<(), Problem> {
    if files.is_empty() {
        return Ok(());
    }
    let hint = "raise fs.inotify.max_user_instances and max_user_watches, or leave the file masked";
    let failed = |error: io::Error| Problem::new(format!("cannot watch the secret files: {error}")).hint(hint);
    let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).map_err(|error| failed(error.into()))?;
    let ready = inotify.try_clone().map_err(failed)?;
    // With Landlock, a shared folder is the host's own.
    let host = control.stage().map(|_| Folder::host()).transpose().map_err(failed)?;
    let inside = host.as_ref().unwrap_or(inside);
    let mut reads = Reads { inotify, control, files: Vec::new(), inodes: HashMap::new(), steps: HashMap::new() };
    for file in files {
        let path = file.path.clone();
        reads.add(file, inside).map_err(|error| Problem::io("watch", &path, error).hint(hint))?;
    }
    let (control, reads) = (reads.control.clone(), Mutex::new(reads));
    follow(ready, Some(&control), monitor, move |monitor| lock(&reads).drain(monitor)).map_err(failed)
}

/// Has `monitor` call `drain` before each decision, and whenever `inotify` has events.
pub(crate) fn follow(
    inotify: OwnedFd,
    control: Option<&Control>,
    monitor: &Arc<Monitor>,
    drain: impl Fn(&Monitor) + Send + Sync + 'static,
) -> io::Result<()> {
    // The last close of an inotify descriptor waits for the kernel for many milliseconds.
    control.map(|control| control.tell(&Request::Keep, &[inotify.as_fd()])).transpose()?;
    monitor.watch_with(drain);
    // Decisions do not depend on this thread. It keeps the copies fresh, and the labels prompt.
    let monitor = Arc::downgrade(monitor);
    let follow = move || {
        while let (_, Some(monitor)) = (poll(&mut [PollFd::new(&inotify, PollFlags::IN)], None), monitor.upgrade()) {
            monitor.drain();
        }
    };
    std::thread::Builder::new().name("reads".into()).spawn(follow).map(drop)
}

impl Reads {
    fn add(&mut self, file: Unmasked, inside: &Folder) -> io::Result<()> {
        let (parent, name) = split(&file.path)?;
        let (host, place) = (Folder::host()?, self.files.len());
        let folder = host.folder(parent)?;
        let copy = (!file.writable).then(|| self.control.descriptor(&Request::Cover(file.path.clone().into())));
        let copy = copy.transpose()?.map(File::from);
        match &copy {
            Some(copy) => self.watch_inode(copy.as_fd(), place)?,
            None => self.watch_inode(folder.open(name.as_ref(), HANDLE)?.as_fd(), place)?,
        }
        let names = WatchFlags::CREATE | WatchFlags::MOVE | WatchFlags::MASK_ADD;
        let watch = |folder: &Folder, events| inotify::add_watch(&self.inotify, by_descriptor(folder.as_fd()), events);
        let folder_watch = watch(&folder, names | WatchFlags::OPEN | WatchFlags::CLOSE_WRITE)?;
        let is_shared = |folder: &Path| {
            let identity = |root: &Folder| root.status(folder).ok().map(|status| (status.st_dev, status.st_ino));
            identity(inside) == identity(&host)
        };
        for (above, name) in file.way.iter().flat_map(|step| split(step)).filter(|(above, _)| is_shared(above)) {
            self.steps.insert((watch(&host.folder(above)?, names)?, name.into()), place);
        }
        let is_in_view = is_shared(parent);
        let watched = Watched { file, folder, folder_watch, is_in_view, copy, change: Change::None };
        watched.refresh_copy()?;
        self.files.push(watched);
        Ok(())
    }

    fn drain(&mut self, monitor: &Monitor) {
        let opened = |watched: &Watched| monitor.label_late(Label::Secret, &format!("the file {}", watched.file.name));
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut events = inotify::Reader::new(&self.inotify, &mut buffer);
        let is_lost = loop {
            let event = match events.next() {
                Ok(event) if !event.events().contains(Saw::QUEUE_OVERFLOW) => event,
                Err(Errno::INTR) => continue,
                other => break other.err() != Some(Errno::AGAIN),
            };
            let (saw, name) = (event.events(), event.file_name().map(|name| OsStr::from_bytes(name.to_bytes())));
            let by_inode =
                self.inodes.get(&event.wd()).filter(|_| saw.intersects(Saw::OPEN | Saw::MOVE_SELF | Saw::ATTRIB));
            by_inode.and_then(|place| self.files.get(*place)).into_iter().for_each(opened);
            // Whatever now lies behind a new folder or link is not watched.
            let is_carried_off = self.control.stage().is_some() && saw.contains(Saw::MOVED_FROM);
            let step = name
                .filter(|_| is_carried_off || saw.intersects(Saw::CREATE | Saw::MOVED_TO))
                .map(|name| (event.wd(), name.into()));
            if let Some(watched) = step.and_then(|step| self.files.get(*self.steps.get(&step)?)) {
                monitor.label_late(
                    Label::Secret,
                    &format!("the file {}, as far as can be told: its folder or link was replaced", watched.file.name),
                );
            }
            let is_named =
                |watched: &&mut Watched| watched.folder_watch == event.wd() && watched.file.path.file_name() == name;
            for watched in self.files.iter_mut().filter(is_named) {
                if saw.intersects(Saw::CREATE | Saw::MOVED_TO) && watched.is_in_view {
                    (watched.copy, watched.change) = (None, Change::Replaced);
                } else if watched.copy.is_some() {
                    watched.change = if saw.contains(Saw::OPEN) { watched.change } else { Change::Written };
                } else if saw.contains(Saw::OPEN)
                    || (saw.contains(Saw::MOVED_FROM) && watched.change == Change::Replaced)
                {
                    opened(watched);
                }
            }
        };
        if is_lost {
            monitor.label_late(Label::Secret, "a secret file, as far as can be told: the kernel dropped events");
        }
        for place in 0..self.files.len() {
            if let Some((_, watched)) = self.follow_change(place).err().zip(self.files.get(place)) {
                opened(watched);
            }
        }
    }

    /// On an error, opens of the file can no longer be seen.
    fn follow_change(&mut self, place: usize) -> io::Result<()> {
        let Some(watched) = self.files.get_mut(place) else { return Ok(()) };
        match std::mem::replace(&mut watched.change, Change::None) {
            Change::None => {}
            // The copy stays as it was if the file is gone.
            Change::Written => drop(watched.refresh_copy()),
            Change::Replaced => {
                let real = watched.folder.open(split(&watched.file.path)?.1.as_ref(), HANDLE)?;
                let fixed = (!watched.file.writable).then(|| Mount::cover(&watched.file.path, Content::ReadOnly));
                fixed.map(|mount| self.control.tell(&Request::Mount(mount), &[])).transpose()?;
                self.watch_inode(real.as_fd(), place)?;
            }
        }
        Ok(())
    }

    fn watch_inode(&mut self, file: BorrowedFd, place: usize) -> io::Result<()> {
        // Where no mount holds a file in its place, a move or a new link could leave it to a later run under another name.
        let moves = if self.control.stage().is_some() {
            WatchFlags::MOVE_SELF | WatchFlags::ATTRIB
        } else {
            WatchFlags::empty()
        };
        self.inodes.insert(inotify::add_watch(&self.inotify, by_descriptor(file), WatchFlags::OPEN | moves)?, place);
        Ok(())
    }
}

impl Watched {
    fn refresh_copy(&self) -> io::Result<()> {
        let Some(copy) = &self.copy else { return Ok(()) };
        let content = self.folder.read(Path::new(split(&self.file.path)?.1), LARGEST)?;
        copy.write_all_at(&content, 0).and_then(|()| copy.set_len(content.len() as u64))
    }
}
