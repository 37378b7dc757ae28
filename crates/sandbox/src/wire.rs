//! The messages between the supervisor and PID 1. Both are the same binary, so the format needs no version.

use std::ffi::OsString;
use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use rustix::io::retry_on_intr;
use rustix::net::{self, RecvAncillaryBuffer, RecvAncillaryMessage, SendAncillaryBuffer, SendAncillaryMessage};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Mount, system};

/// The argument with which a binary that starts sandboxes must call [`crate::helper_main`], before anything else.
pub const HELPER_ARGUMENT: &str = "__sandbox";
pub(crate) const LANDLOCK_ARGUMENT: &str = "landlock";
/// A lower version to work as, so that tests can take the ways of older kernels.
pub(crate) const VERSION_VARIABLE: &str = "SCABBARD_TEST_LANDLOCK_VERSION";
/// The steps that a machine which restricts user namespaces fails at.
pub(crate) const NAMESPACE_STEPS: [&str; 3] = ["create namespaces", "map the user", "use the new namespaces"];
const MOST_DESCRIPTORS: usize = 4;

#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    /// Builds the file system and enters it. Replies with its root, and with the listener on the ask socket.
    Build(Vec<Mount>),
    /// Adds to the file system of a sandbox that is running.
    Mount(Mount),
    /// Puts an empty, read-only file over this one. Replies with a descriptor to fill it by.
    Cover(OsString),
    /// Makes a range of addresses local.
    Route(Ipv4Addr, u8),
    ListenTcp(SocketAddr),
    ListenUdp(SocketAddr),
    /// Replies with a TCP socket of the sandbox's network.
    Socket {
        ipv6: bool,
    },
    /// Replies with a new terminal's master.
    Terminal,
    /// Comes with the socket for [`Report`]s, and each standard stream that is not the terminal.
    Start(Start),
    Signal {
        signal: i32,
        group: bool,
    },
    /// Gives the terminal to the command, and lets it continue.
    Foreground,
    /// Sends a signal to every process.
    SignalAll(i32),
    /// Replies with the bytes and the tasks in use. Shared pages are counted once only above `careful_above`.
    Usage {
        careful_above: u64,
    },
    /// Comes with a descriptor that is slow to close, so that the user need not wait for that.
    Keep,
    /// Comes with a file to hold until every other process is gone, and then to add a line to.
    Stamp,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Start {
    pub arguments: Vec<OsString>,
    pub environment: Vec<(OsString, OsString)>,
    pub folder: OsString,
    pub on_terminal: [bool; 3],
    pub foreground: bool,
    pub max_tasks: Option<u64>,
    pub max_open_files: Option<u64>,
}

/// Every reply. The first message has the number of PID 1 as the host sees it, and that of the stage if there is one.
pub(crate) type Reply = Result<(u64, u64), Failure>;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Failure {
    /// What was being done, to follow "cannot".
    pub step: String,
    pub errno: i32,
}

/// The step of a [`Failure`] that is the command's and not Scabbard's.
pub(crate) const EXECUTE: &str = "execute the command";
/// How the step starts at which Landlock cannot do what a mount would.
pub(crate) const COVER: &str = "hide or replace";

/// What PID 1 says unasked, as two bytes.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Report {
    /// The command was stopped by this signal.
    Stopped(u8),
    /// The command ended with this status, and no process is left.
    Ended(u8),
}

impl Report {
    pub(crate) fn encode(self) -> [u8; 2] {
        match self {
            Self::Stopped(signal) => [0, signal],
            Self::Ended(status) => [1, status],
        }
    }

    pub(crate) fn decode([kind, value]: [u8; 2]) -> Self {
        if kind == 0 { Self::Stopped(value) } else { Self::Ended(value) }
    }
}

/// Names the step that an error belongs to.
pub(crate) trait Step<T> {
    fn step(self, step: impl std::fmt::Display) -> Result<T, Failure>;
}

impl<T, E: Into<io::Error>> Step<T> for Result<T, E> {
    fn step(self, step: impl std::fmt::Display) -> Result<T, Failure> {
        let errno = |error: io::Error| error.raw_os_error().unwrap_or(libc::EINVAL);
        self.map_err(|error| Failure { step: step.to_string(), errno: errno(error.into()) })
    }
}

impl From<Failure> for io::Error {
    fn from(failure: Failure) -> Self {
        let cause = Self::from_raw_os_error(failure.errno);
        Self::new(cause.kind(), format!("cannot {}: {cause}", failure.step))
    }
}

/// The stage with this number. A short path leaves room for the names of sockets in it.
pub(crate) fn stage_path(number: u64) -> PathBuf {
    crate::files::trace("/tmp".as_ref()).end.join(format!("scabbard-{number:08x}"))
}

pub(crate) fn send(mut socket: &UnixStream, message: &impl Serialize, fds: &[BorrowedFd]) -> io::Result<()> {
    let body = postcard::to_stdvec(message).map_err(io::Error::other)?;
    let frame = [&body.len().to_ne_bytes(), body.as_slice()].concat();
    let sent = send_some(socket.as_fd(), &frame, fds)?;
    socket.write_all(frame.get(sent..).unwrap_or_default())
}

pub(crate) fn receive<T: DeserializeOwned>(mut socket: &UnixStream) -> io::Result<(T, Vec<OwnedFd>)> {
    let mut length = [0; size_of::<usize>()];
    let (got, fds) = receive_some(socket.as_fd(), &mut length)?;
    socket.read_exact(length.get_mut(got..).unwrap_or_default())?;
    let mut body = vec![0; usize::from_ne_bytes(length)];
    socket.read_exact(&mut body)?;
    Ok((postcard::from_bytes(&body).map_err(io::Error::other)?, fds))
}

/// For a socket that carries nothing else, and need not block.
pub(crate) fn send_descriptor(socket: &UnixStream, fd: BorrowedFd) -> io::Result<()> {
    send_some(socket.as_fd(), &[0], &[fd]).map(drop)
}

pub(crate) fn receive_descriptor(socket: BorrowedFd) -> io::Result<OwnedFd> {
    receive_some(socket, &mut [0])?.1.pop().ok_or_else(|| io::ErrorKind::UnexpectedEof.into())
}

fn send_some(socket: BorrowedFd, bytes: &[u8], fds: &[BorrowedFd]) -> io::Result<usize> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_DESCRIPTORS))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !fds.is_empty() && !control.push(SendAncillaryMessage::ScmRights(fds)) {
        return Err(io::Error::other("too many descriptors"));
    }
    Ok(retry_on_intr(|| net::sendmsg(socket, &[IoSlice::new(bytes)], &mut control, system::SENDING))?)
}

fn receive_some(socket: BorrowedFd, bytes: &mut [u8]) -> io::Result<(usize, Vec<OwnedFd>)> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_DESCRIPTORS))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let flags = system::RECEIVING;
    let got = retry_on_intr(|| net::recvmsg(socket, &mut [IoSliceMut::new(bytes)], &mut control, flags))?.bytes;
    let mut fds = Vec::new();
    for message in control.drain() {
        if let RecvAncillaryMessage::ScmRights(rights) = message {
            fds.extend(rights);
        }
    }
    Ok((got, fds))
}
