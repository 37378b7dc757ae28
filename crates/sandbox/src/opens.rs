//! Notices when the files that agents load are opened. The sandbox sees the real ones, so any program's open counts.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::{Arc, Mutex};

use rustix::fs::OFlags;
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;
use scabbard_monitor::Monitor;

use crate::files::{Folder, by_descriptor};
use crate::reads::follow;
use crate::{Control, lock};

/// Calls `opened` with the place in `files` of each that is opened, moved or replaced from now on. One that cannot be watched
/// counts as opened.
pub fn watch_opens(
    files: &[&Path],
    control: Option<&Control>,
    monitor: &Arc<Monitor>,
    opened: impl Fn(usize) + Send + Sync + 'static,
) {
    let (opened, all) = (Arc::new(opened), 0..files.len());
    let watch = || {
        let (inotify, host) = (inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?, Folder::host()?);
        let mut places = HashMap::<_, Vec<_>>::new();
        for (place, path) in files.iter().enumerate() {
            // A file that is replaced loses a link.
            let add = |file: OwnedFd| {
                inotify::add_watch(
                    &inotify,
                    by_descriptor(file.as_fd()),
                    WatchFlags::OPEN | WatchFlags::ATTRIB | WatchFlags::MODIFY | WatchFlags::MOVE_SELF,
                )
                .ok()
            };
            match host.open(path, OFlags::PATH).ok().and_then(add) {
                Some(watch) => places.entry(watch).or_default().push(place),
                None => opened(place),
            }
        }
        let (ready, inotify, opened) = (inotify.try_clone()?, Mutex::new(inotify), Arc::clone(&opened));
        // The lock is held until the labels are set, so that no decision can come in between.
        follow(ready, control, monitor, move |_| {
            let inotify = lock(&inotify);
            drain(&inotify, &places).into_iter().for_each(|place| opened(place));
        })
    };
    if !files.is_empty() && io::Result::is_err(&watch()) {
        all.for_each(|place| opened(place));
    }
}

fn drain(inotify: &OwnedFd, places: &HashMap<i32, Vec<usize>>) -> BTreeSet<usize> {
    let (mut buffer, mut found) = ([MaybeUninit::uninit(); 4096], BTreeSet::new());
    let mut events = inotify::Reader::new(inotify, &mut buffer);
    loop {
        match events.next() {
            Ok(event) if !event.events().contains(ReadFlags::QUEUE_OVERFLOW) => {
                found.extend(places.get(&event.wd()).into_iter().flatten())
            }
            Err(Errno::INTR) => {}
            Err(Errno::AGAIN) => return found,
            _ => return places.values().flatten().copied().collect(),
        }
    }
}
