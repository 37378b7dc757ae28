//! Reports the entries of some folders that have changed, so that a checkpoint need look at no other.

use std::ffi::OsStr;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;

use rustix::io::Errno;

use crate::Control;
use crate::files::by_descriptor;
use crate::system::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use crate::wire::Request;

/// A file that stays open raises only `MODIFY`, and one that is written through a mapping only `CLOSE_WRITE`.
const EVENTS: WatchFlags = WatchFlags::CREATE
    .union(WatchFlags::DELETE)
    .union(WatchFlags::MOVE)
    .union(WatchFlags::ATTRIB)
    .union(WatchFlags::MODIFY)
    .union(WatchFlags::CLOSE_WRITE)
    .union(WatchFlags::MOVE_SELF)
    .union(WatchFlags::EXCL_UNLINK)
    // To replace the mask of a watch that is added again, the kernel first clears it.
    .union(WatchFlags::MASK_ADD);

/// The kernel queues an event before the call that caused it returns, so no thread needs to wait for them.
pub struct Changes(OwnedFd);

impl Changes {
    pub fn new(control: Option<&Control>) -> io::Result<Self> {
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        // The last close of an inotify descriptor waits for the kernel for many milliseconds.
        let _ = control.map(|control| control.tell(&Request::Keep, &[inotify.as_fd()]));
        Ok(Self(inotify))
    }

    /// Watches a folder, or else its `entry`, which is not opened. One inode has one number, however often it is added.
    pub fn add(&self, folder: BorrowedFd, entry: Option<&OsStr>) -> io::Result<i32> {
        Ok(match entry {
            Some(name) => {
                inotify::add_watch(&self.0, by_descriptor(folder).join(name), EVENTS | WatchFlags::DONT_FOLLOW)?
            }
            None => inotify::add_watch(&self.0, by_descriptor(folder), EVENTS)?,
        })
    }

    pub fn remove(&self, watch: i32) {
        let _ = inotify::remove_watch(&self.0, watch);
    }

    /// Tells `each` of every change so far: the watch, the entry unless it is the watched thing itself, and whether only
    /// its status changed. Says whether none was lost.
    pub fn drain(&self, each: &mut dyn FnMut(i32, Option<&OsStr>, bool)) -> bool {
        let (mut buffer, mut is_whole) = ([MaybeUninit::uninit(); 16 << 10], true);
        let mut events = inotify::Reader::new(&self.0, &mut buffer);
        // A process that writes without pause must not keep this going. What it adds meanwhile can wait.
        let mut left = rustix::io::ioctl_fionread(&self.0).map_or(u64::MAX, |bytes| bytes / 16);
        while left > 0 || !events.is_buffer_empty() {
            match events.next() {
                Ok(event) if event.events().intersects(ReadFlags::QUEUE_OVERFLOW | ReadFlags::UNMOUNT) => {
                    is_whole = false;
                }
                Ok(event) => {
                    let name = event.file_name().map(|name| OsStr::from_bytes(name.to_bytes()));
                    each(event.wd(), name, event.events().contains(ReadFlags::ATTRIB));
                }
                Err(Errno::INTR) => continue,
                Err(error) => return is_whole && error == Errno::AGAIN,
            }
            left = left.saturating_sub(1);
        }
        is_whole
    }
}
