//! The names of `linux.rs`, for other Unix systems. No sandbox starts there, no process can be held, and no file can be
//! watched, which callers already treat as the worst case.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::ExitCode;

use rustix::net::{RecvFlags, SendFlags};
use rustix::process::{Pid, Signal};

pub(crate) const IS_LINUX: bool = false;
pub(crate) const SENDING: SendFlags = SendFlags::empty();
pub(crate) const RECEIVING: RecvFlags = RecvFlags::empty();

pub fn helper_main() -> ExitCode {
    ExitCode::FAILURE
}

pub(crate) fn open_process(_: Pid) -> io::Result<OwnedFd> {
    Err(needs_linux())
}

pub(crate) fn signal_process(_: BorrowedFd, _: Signal) -> io::Result<()> {
    Err(needs_linux())
}

pub(crate) fn peer_of(_: BorrowedFd) -> io::Result<i32> {
    Err(needs_linux())
}

/// Only the supervisor of a sandbox calls this and [`suspend`].
pub(crate) fn is_ignored(_: Signal) -> bool {
    false
}

pub(crate) fn suspend(_: bool) {}

pub(crate) fn chime() -> io::Result<(OwnedFd, Option<OwnedFd>)> {
    let (heard, rung) = UnixStream::pair()?;
    heard.set_nonblocking(true).and(rung.set_nonblocking(true))?;
    Ok((heard.into(), Some(rung.into())))
}

fn needs_linux() -> io::Error {
    io::Error::new(io::ErrorKind::Unsupported, "that needs Linux")
}

/// As much of `rustix::fs::inotify` as this crate uses. Every call fails.
pub(crate) mod inotify {
    use std::ffi::CStr;
    use std::mem::MaybeUninit;
    use std::os::fd::{AsFd, OwnedFd};
    use std::path::PathBuf;

    use rustix::io::{Errno, Result};

    pub(crate) use self::{WatchFlags as CreateFlags, WatchFlags as ReadFlags};

    macro_rules! flags {
        ($($name:ident)*) => {
            bitflags::bitflags! {
                #[derive(Clone, Copy)]
                pub(crate) struct WatchFlags: u8 { $(const $name = 0;)* }
            }
        };
    }
    flags!(ATTRIB CLOEXEC CLOSE_WRITE CREATE DELETE DONT_FOLLOW EXCL_UNLINK IGNORED ISDIR MASK_ADD MODIFY MOVE MOVE_SELF
        MOVED_FROM MOVED_TO NONBLOCK OPEN QUEUE_OVERFLOW UNMOUNT);

    pub(crate) struct Reader;
    pub(crate) enum Event {}

    pub(crate) fn init(_: CreateFlags) -> Result<OwnedFd> {
        Err(Errno::NOSYS)
    }

    pub(crate) fn add_watch(_: impl AsFd, _: PathBuf, _: WatchFlags) -> Result<i32> {
        Err(Errno::NOSYS)
    }

    pub(crate) fn remove_watch(_: impl AsFd, _: i32) -> Result<()> {
        Err(Errno::NOSYS)
    }

    impl Reader {
        pub(crate) fn new(_: impl AsFd, _: &mut [MaybeUninit<u8>]) -> Self {
            Self
        }

        pub(crate) fn next(&mut self) -> Result<&Event> {
            Err(Errno::NOSYS)
        }

        pub(crate) fn is_buffer_empty(&self) -> bool {
            true
        }
    }

    impl Event {
        pub(crate) fn wd(&self) -> i32 {
            match *self {}
        }

        pub(crate) fn events(&self) -> ReadFlags {
            match *self {}
        }

        pub(crate) fn file_name(&self) -> Option<&CStr> {
            match *self {}
        }
    }
}
