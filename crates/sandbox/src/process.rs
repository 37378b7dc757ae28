//! The agent that started a hook, where no sandbox holds it.

use std::os::fd::OwnedFd;
use std::path::Path;
use std::{fs, io};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, Signal, getppid, pidfd_open, pidfd_send_signal};
use tokio::sync::watch;

/// A client starts its hooks and servers through one of these, which does not last.
const SHELLS: [&str; 9] = ["sh", "bash", "dash", "ash", "zsh", "fish", "ksh", "timeout", "env"];

/// A process. With the time of its start, its id cannot come to mean another.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Process {
    pub id: i32,
    pub started: u64,
}

/// A process that can be waited for.
pub struct Held(OwnedFd, watch::Receiver<()>);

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
        let handle = pidfd_open(Pid::from_raw(self.id).ok_or(io::ErrorKind::NotFound)?, PidfdFlags::empty())?;
        if status(self.id)?.2 != self.started {
            return Err(io::ErrorKind::NotFound.into());
        }
        let (watched, (alive, ended)) = (handle.try_clone()?, watch::channel(()));
        let wait = move || {
            while poll(&mut [PollFd::new(&watched, PollFlags::IN)], None) == Err(Errno::INTR) {}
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
        let _ = pidfd_send_signal(&self.0, Signal::TERM);
        if tokio::time::timeout(std::time::Duration::from_secs(1), self.ended()).await.is_err() {
            let _ = pidfd_send_signal(&self.0, Signal::KILL);
        }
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
