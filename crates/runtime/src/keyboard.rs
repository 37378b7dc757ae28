//! Lines that the user types in answer to a question.

use std::io::{self, IsTerminal};
use std::os::fd::AsFd;

use rustix::termios::{QueueSelector, tcflush};
use tokio::net::unix::pipe;

/// The longest line that a terminal holds.
const LONGEST_LINE: usize = 4096;

/// Standard input, where that is a terminal.
pub struct Keyboard(());

impl Keyboard {
    pub fn open() -> Option<Self> {
        io::stdin().is_terminal().then_some(Self(()))
    }

    /// The next line, of which nothing was typed before the question. If it is given up, it leaves no reader behind to
    /// take the answer to another question.
    pub async fn line(&self, show_question: impl FnOnce()) -> Option<String> {
        tcflush(io::stdin(), QueueSelector::IFlush).ok()?;
        show_question();
        // It is only waited on, so the terminal can stay in the blocking mode that the shell expects.
        let input = io::stdin().as_fd().try_clone_to_owned().and_then(pipe::Receiver::from_owned_fd_unchecked);
        input.ok()?.readable().await.ok()?;
        let mut line = [0; LONGEST_LINE];
        let length = rustix::io::read(io::stdin(), &mut line).ok().filter(|length| *length > 0)?;
        Some(String::from_utf8_lossy(line.get(..length)?).trim().into())
    }
}
