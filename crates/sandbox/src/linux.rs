//! What the supervisor's side of this crate needs of Linux. `elsewhere.rs` has the same names.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};

use rustix::event::{EventfdFlags, eventfd};
pub(crate) use rustix::fs::inotify;
use rustix::net::{RecvFlags, SendFlags};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

pub(crate) use crate::sys::{is_ignored, peer_of, suspend};

pub(crate) const IS_LINUX: bool = true;
pub(crate) const SENDING: SendFlags = SendFlags::NOSIGNAL;
pub(crate) const RECEIVING: RecvFlags = RecvFlags::CMSG_CLOEXEC;

/// The descriptor is readable once the process has ended.
pub(crate) fn open_process(id: Pid) -> io::Result<OwnedFd> {
    Ok(pidfd_open(id, PidfdFlags::empty())?)
}

pub(crate) fn signal_process(process: BorrowedFd, signal: Signal) -> io::Result<()> {
    Ok(pidfd_send_signal(process, signal)?)
}

/// A descriptor to read, and the one to write if that is another. Neither blocks.
pub(crate) fn chime() -> io::Result<(OwnedFd, Option<OwnedFd>)> {
    Ok((eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?, None))
}
