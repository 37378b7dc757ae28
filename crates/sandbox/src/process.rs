//! Processes that no sandbox holds, such as the agent that started a hook. Off Linux, none can be found or held.

use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;
use rustix::process::{Pid, Signal, getppid};
use tokio::sync::watch;

use crate::system;

/// A client starts its hooks and servers through one of these, which does not last.
const SHELLS: [&str; 9] = ["sh", "bash", "dash", "ash", "zsh", "fish", "ksh", "timeout", "env"];

/// A process. With the time of its start, its id cannot come to mean another.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Process {
    pub id: i32,
    pub started: u64,
}

/// A process that can be waited for.
pub struct Held(Arc<Handle>, watch::Receiver<()>);

/// Refers to one process, even once another has its id.
pub struct Handle(i32, OwnedFd);

impl Process {
    /// The nearest ancestor of this process that is no shell.
    pub fn caller() -> io::Result<Self> {
        let found = Self::past_shells(Pid::as_raw(getppid()))?;
        // An orphan's parent is the system's or the login's first process, which must never pass for a client. A
        // process closes its files before its children are adopted, so nobody reads an orphan's output.
        let output = io::stdout();
        let is_orphan = poll(&mut [PollFd::new(&output, PollFlags::empty())], Some(&Timespec::default())) == Ok(1);
        if is_orphan { Err(io::Error::other("it has ended")) } else { Ok(found) }
    }

    /// Its own nearest ancestor that is no shell.
    pub fn parent(self) -> io::Result<Self> {
        Self::past_shells(status(self.id)?.1)
    }

    fn past_shells(mut id: i32) -> io::Result<Self> {
        loop {
            let (name, parent, started) = status(id)?;
            if !SHELLS.contains(&name.as_str()) || parent <= 1 {
                return Ok(Self { id, started });
            }
            id = parent;
        }
    }

    /// The names of the files among the first words of its command line.
    pub fn names(self) -> Vec<String> {
        let line = fs::read(format!("/proc/{}/cmdline", self.id)).unwrap_or_default();
        let words = String::from_utf8_lossy(&line).into_owned();
        let words = words.split('\0').filter(|word| !word.starts_with('-')).take(2);
        words.filter_map(|word| Path::new(word).file_stem()?.to_str()).map(Into::into).collect()
    }

    pub fn hold(self) -> io::Result<Held> {
        let handle = Arc::new(Handle::open(self.id)?);
        if status(self.id)?.2 != self.started {
            return Err(io::ErrorKind::NotFound.into());
        }
        let (watched, (alive, ended)) = (Arc::clone(&handle), watch::channel(()));
        let wait = move || {
            let _ = watched.wait(None);
            drop(alive);
        };
        std::thread::Builder::new().spawn(wait).map(|_| Held(handle, ended))
    }
}

impl Held {
    pub async fn ended(&self) {
        let _ = self.1.clone().changed().await;
    }

    /// Gives it a moment to put its terminal in order.
    pub async fn end(&self) {
        let _ = self.0.signal(Signal::TERM);
        if tokio::time::timeout(Duration::from_secs(1), self.ended()).await.is_err() {
            let _ = self.0.signal(Signal::KILL);
        }
    }
}

impl Handle {
    pub fn open(id: i32) -> io::Result<Self> {
        system::open_process(Pid::from_raw(id).ok_or(io::ErrorKind::NotFound)?).map(|process| Self(id, process))
    }

    /// The process at the other end of a Unix socket.
    pub fn of_peer(socket: impl AsFd) -> io::Result<Self> {
        Self::open(system::peer_of(socket.as_fd())?)
    }

    pub fn signal(&self, signal: Signal) -> io::Result<()> {
        system::signal_process(self.1.as_fd(), signal)
    }

    /// Blocks until it has ended, or for `at_most`.
    pub fn wait(&self, at_most: Option<Duration>) -> io::Result<()> {
        let at_most = at_most.and_then(|time| Timespec::try_from(time).ok());
        Ok(retry_on_intr(|| poll(&mut [PollFd::new(&self.1, PollFlags::IN)], at_most.as_ref())).map(drop)?)
    }

    pub fn is_suspended(&self) -> bool {
        let status = fs::read_to_string(format!("/proc/{}/status", self.0));
        status.is_ok_and(|status| status.lines().any(|line| line.starts_with("State:\tT")))
    }
}

/// Its name, its parent, and the time of its start.
fn status(id: i32) -> io::Result<(String, i32, u64)> {
    let text = String::from_utf8_lossy(&fs::read(format!("/proc/{id}/stat"))?).into_owned();
    let parse = || {
        let (name, rest) = text.split_once('(')?.1.rsplit_once(") ")?;
        let mut fields = rest.split(' ');
        Some((name.into(), fields.nth(1)?.parse().ok()?, fields.nth(17)?.parse().ok()?))
    };
    parse().ok_or(io::ErrorKind::InvalidData.into())
}
