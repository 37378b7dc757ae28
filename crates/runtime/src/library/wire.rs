//! A program's connection to the supervisor outside its sandbox.

use std::io::{self, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use scabbard_core::Problem;
use tokio::io::AsyncWriteExt;

use super::Error;
use super::order::{LARGEST_MESSAGE, Order, Reply};
use crate::{frames, nest};

/// An empty socket takes this much without waiting.
const SMALL_MESSAGE: usize = 16 << 10;
/// Most replies take less. Waiting for those in place spares two changes of thread.
const SOON: Timespec = Timespec { tv_sec: 0, tv_nsec: 1_000_000 };

/// That of the latest call, for the next. It is only ever tried, for a fork may have left it locked.
static SPARE: Mutex<Option<Wire>> = Mutex::new(None);

pub(super) struct Wire {
    stream: UnixStream,
    token: Arc<str>,
    process: u32,
}

impl Wire {
    pub(super) fn open(token: &Arc<str>) -> Result<Self, Problem> {
        Ok(Self { stream: nest::open_program(token)?, token: Arc::clone(token), process: std::process::id() })
    }

    /// The supervisor checks at each call that the token still holds.
    pub(super) fn spare(token: &Arc<str>) -> Option<Self> {
        SPARE.try_lock().ok()?.take_if(|wire| wire.token == *token && wire.is_ours())
    }

    /// For one on which nothing is under way.
    pub(super) fn keep(self) {
        let former = SPARE.try_lock().ok().and_then(|mut spare| spare.replace(self));
        // A fork may have closed what it inherited, and given the number to another file.
        std::mem::forget(former.filter(|wire| !wire.is_ours()));
    }

    pub(super) fn tell(&mut self, order: &Order) -> io::Result<Result<Reply, Error>> {
        // If the token is refused, the answer says so.
        let _ = frames::write(&self.stream, order);
        frames::read(&self.stream)
    }

    pub(super) async fn ask(&mut self, order: &Order) -> io::Result<Result<Reply, Error>> {
        let mut unsent = frames::encode(order)?;
        if unsent.len() <= SMALL_MESSAGE {
            let _ = self.stream.write_all(&std::mem::take(&mut unsent));
            if poll(&mut [PollFd::new(&self.stream, PollFlags::IN)], Some(&SOON)) == Ok(1) {
                return frames::read(&self.stream);
            }
        }
        self.stream.set_nonblocking(true)?;
        let mut watched = tokio::net::UnixStream::from_std(self.stream.try_clone()?)?;
        let _ = watched.write_all(&unsent).await;
        let reply = frames::receive(&mut watched, LARGEST_MESSAGE).await?;
        self.stream.set_nonblocking(false).map(|()| reply)
    }

    fn is_ours(&self) -> bool {
        self.process == std::process::id()
    }
}

impl Drop for Wire {
    fn drop(&mut self) {
        // Hanging up takes an ask back and ends a call. Closing would not do that while a fork has the descriptor too.
        if self.is_ours() {
            let _ = self.stream.shutdown(Shutdown::Both);
        }
    }
}
