//! Notices when the files that agents load are opened. The sandbox sees the real ones, so any program's open counts.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::{Arc, Mutex};

use rustix::io::Errno;
use scabbard_monitor::Monitor;

use crate::files::{Folder, HANDLE, by_descriptor};
use crate::reads::follow;
use crate::system::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use crate::{Control, lock};

/// A file that is replaced loses a link, which changes its attributes.
const USES: WatchFlags =
    WatchFlags::OPEN.union(WatchFlags::ATTRIB).union(WatchFlags::MODIFY).union(WatchFlags::MOVE_SELF);

/// Calls `opened` with the place in `files` of each that is opened, moved or replaced from now on. One that cannot be watched
/// counts as opened.
pub fn watch_opens(
    files: &[&Path],
    control: Option<&Control>,
    monitor: &Arc<Monitor>,
    opened: impl Fn(usize) + Send + Sync + 'static,
) {
    let opened = Arc::new(opened);
    let shared = Arc::clone(&opened);
    let unwatched = match Folder::host() {
        _ if files.is_empty() => return,
        Ok(host) => watch_opens_in(&host, files, control, monitor, move |place| shared(place)),
        Err(_) => (0..files.len()).collect(),
    };
    unwatched.into_iter().for_each(|place| opened(place));
}

/// As [`watch_opens`], for paths below `root`. Returns the places of those that cannot be watched.
pub fn watch_opens_in(
    root: &Folder,
    files: &[&Path],
    control: Option<&Control>,
    monitor: &Arc<Monitor>,
    opened: impl Fn(usize) + Send + Sync + 'static,
) -> Vec<usize> {
    let watch = || {
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        let (mut places, mut unwatched) = (HashMap::<_, Vec<_>>::new(), Vec::new());
        for (place, path) in files.iter().enumerate() {
            let add = |file: OwnedFd| inotify::add_watch(&inotify, by_descriptor(file.as_fd()), USES).ok();
            match root.open(path, HANDLE).ok().and_then(add) {
                Some(watch) => places.entry(watch).or_default().push(place),
                None => unwatched.push(place),
            }
        }
        let (ready, inotify) = (inotify.try_clone()?, Mutex::new(inotify));
        // The lock is held until the labels are set, so that no decision can come in between.
        follow(ready, control, monitor, move |_| {
            let inotify = lock(&inotify);
            drain(&inotify, &places).into_iter().for_each(&opened);
        })?;
        io::Result::Ok(unwatched)
    };
    watch().unwrap_or_else(|_| (0..files.len()).collect())
}

fn drain(inotify: &OwnedFd, places: &HashMap<i32, Vec<usize>>) -> BTreeSet<usize> {
    let (mut buffer, mut found) = ([MaybeUninit::uninit(); 4096], BTreeSet::new());
    let mut events = inotify::Reader::new(inotify, &mut buffer);
    loop {
        match events.next() {
            // The end of a sandbox's own file system is no use of a file.
            Ok(event) if event.events().intersects(ReadFlags::UNMOUNT | ReadFlags::IGNORED) => {}
            Ok(event) if !event.events().contains(ReadFlags::QUEUE_OVERFLOW) => {
                found.extend(places.get(&event.wd()).into_iter().flatten())
            }
            Err(Errno::INTR) => {}
            Err(Errno::AGAIN) => return found,
            _ => return places.values().flatten().copied().collect(),
        }
    }
}
