//! The first process, which in namespaces is PID 1: serves the supervisor's requests, reaps orphans, and ends every
//! process when the command ends.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::process::{self, DumpableBehavior, Pid, Signal, WaitOptions};

use super::command::{self, Terminal};
use super::landlock::Landlocked;
use super::namespaces::Namespaces;
use super::seccomp;
use crate::sys::{self, SingleThreaded};
use crate::wire::{self, Failure, Report, Request, Start, Step};

pub(super) enum Walls {
    Namespaces(Namespaces),
    Landlock(Landlocked),
}

struct Init {
    /// Until the command starts.
    alone: Option<SingleThreaded>,
    walls: Walls,
    terminal: Option<Terminal>,
    command: Option<(Pid, UnixStream)>,
    kept: Vec<OwnedFd>,
    stamp: Option<File>,
}

type Answer = ((u64, u64), Vec<OwnedFd>);
const DONE: Answer = ((0, 0), Vec::new());

pub(super) fn serve(
    socket: &UnixStream,
    alone: SingleThreaded,
    walls: impl FnOnce() -> Result<Walls, Failure>,
) -> io::Result<()> {
    process::set_parent_process_death_signal(Some(Signal::KILL))?;
    // Handing over the terminal from the background would raise TTOU. And a process that joins this one's group can have
    // the terminal raise the rest, which only a PID 1 ignores.
    let of_terminal = [Signal::TTOU, Signal::TTIN, Signal::TSTP, Signal::INT, Signal::QUIT, Signal::HUP, Signal::IO];
    sys::block_only(&[of_terminal.as_slice(), &[Signal::CHILD]].concat())?;
    let children = sys::signal_descriptor(Signal::CHILD)?;
    // This much needs no instructions, and is done while the supervisor plans.
    let mut init = match Init::prepare(alone, walls) {
        Ok(init) => init,
        Err(failure) => {
            wire::receive::<Request>(socket)?;
            return wire::send(socket, &wire::Reply::Err(failure), &[]);
        }
    };
    loop {
        let mut watched = [PollFd::new(socket, PollFlags::IN), PollFd::new(&children, PollFlags::IN)];
        retry_on_intr(|| poll(&mut watched, None))?;
        let [asked, signalled] = watched.map(|fd| !fd.revents().is_empty());
        if signalled {
            let _ = rustix::io::read(&children, &mut [0; 128]);
            init.reap()?;
        }
        if asked {
            let (request, fds) = wire::receive(socket)?;
            match init.answer(request, fds) {
                Ok((numbers, fds)) => {
                    wire::send(socket, &wire::Reply::Ok(numbers), &fds.iter().map(AsFd::as_fd).collect::<Vec<_>>())
                }
                Err(failure) => wire::send(socket, &wire::Reply::Err(failure), &[]),
            }?;
        }
    }
}

impl Init {
    fn prepare(alone: SingleThreaded, walls: impl FnOnce() -> Result<Walls, Failure>) -> Result<Self, Failure> {
        process::setsid().step("start a session")?;
        let walls = walls()?;
        seccomp::install().step("install the system call filter")?;
        // This keeps the sandbox from tracing PID 1 or opening its descriptors.
        process::set_dumpable_behavior(DumpableBehavior::NotDumpable).step("protect the first process")?;
        Ok(Self { alone: Some(alone), walls, terminal: None, command: None, kept: Vec::new(), stamp: None })
    }

    fn answer(&mut self, request: Request, mut fds: Vec<OwnedFd>) -> Result<Answer, Failure> {
        let signal = |number| Signal::from_named_raw(number).ok_or(Errno::INVAL).step("send a signal");
        let command = self.command.as_ref().map(|(pid, _)| *pid);
        match (request, &mut self.walls) {
            (Request::Terminal, _) => {
                let (terminal, master) = Terminal::open().step("open a terminal")?;
                self.terminal = Some(terminal);
                return Ok(((0, 0), vec![master]));
            }
            (Request::Start(start), _) => self.start(start, fds)?,
            (Request::Signal { signal: number, group }, _) => {
                let (signal, send) =
                    (signal(number)?, if group { process::kill_process_group } else { process::kill_process });
                // The command may have just ended.
                let _ = command.map(|pid| send(pid, signal));
            }
            (Request::Foreground, _) => {
                if let Some((terminal, pid)) = self.terminal.as_ref().zip(command) {
                    terminal.give_to(pid);
                    let _ = process::kill_process_group(pid, Signal::CONT);
                }
            }
            (Request::SignalAll(number), walls) => walls.signal_all(signal(number)?),
            (Request::Keep, _) => self.kept.append(&mut fds),
            (Request::Stamp, _) => self.stamp = fds.pop().map(File::from),
            (Request::Usage { careful_above }, Walls::Namespaces(it)) => {
                return Ok((it.usage(careful_above), Vec::new()));
            }
            (Request::Usage { careful_above }, Walls::Landlock(it)) => {
                return Ok((it.usage(careful_above), Vec::new()));
            }
            (other, Walls::Namespaces(it)) => return Ok(((0, 0), it.answer(other)?)),
            (other, Walls::Landlock(it)) => return Ok(((0, 0), it.answer(other)?)),
        }
        Ok(DONE)
    }

    fn start(&mut self, mut start: Start, mut fds: Vec<OwnedFd>) -> Result<(), Failure> {
        let reports = fds.pop().ok_or(Errno::BADF).step("receive the streams")?;
        let (alone, terminal) =
            (self.alone.take().ok_or(Errno::BUSY).step("start a second command")?, self.terminal.as_ref());
        let confine = match &mut self.walls {
            Walls::Namespaces(_) => Box::new(|| Ok(())),
            Walls::Landlock(it) => it.prepare(&mut start, terminal.map(|terminal| terminal.0.as_fd()))?,
        };
        self.command = Some((command::start(alone, start, confine, fds, terminal)?, reports.into()));
        match &mut self.walls {
            Walls::Namespaces(_) => Ok(()),
            Walls::Landlock(it) => it.serve().step("answer the command's system calls"),
        }
    }

    fn reap(&mut self) -> io::Result<()> {
        while let Ok(Some((pid, status))) = process::wait(WaitOptions::NOHANG | WaitOptions::UNTRACED) {
            let Some((_, mut reports)) = self.command.take_if(|(command, _)| *command == pid) else { continue };
            if let Some(signal) = status.stopping_signal() {
                reports.write_all(&Report::Stopped(signal as u8).encode())?;
                self.command = Some((pid, reports));
                continue;
            }
            self.end_all();
            // With its last holder gone, the master reads to the end of the output and then fails.
            self.terminal = None;
            let code = status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal));
            reports.write_all(&Report::Ended(code.unwrap_or(128) as u8).encode())?;
        }
        Ok(())
    }

    /// Returns when every other process is gone, and the stamp says so.
    fn end_all(&mut self) {
        end_children(|signal| self.walls.signal_all(signal));
        let _ = self.stamp.take().map(|mut file| file.write_all(b"ended\n"));
    }
}

/// The supervisor is gone.
impl Drop for Init {
    fn drop(&mut self) {
        self.end_all();
    }
}

impl Walls {
    fn signal_all(&self, signal: Signal) {
        match self {
            Self::Namespaces(_) => sys::signal_namespace(signal),
            Self::Landlock(it) => it.family.signal_all(signal),
        }
    }
}

/// For a process that adopts orphans. Returns when it has no descendant left.
pub(super) fn end_children(signal_all: impl Fn(Signal)) {
    signal_all(Signal::KILL);
    while retry_on_intr(|| process::wait(WaitOptions::empty())).is_ok() {
        // One that was forked while the processes were being listed may have been missed.
        if std::iter::repeat_with(|| process::wait(WaitOptions::NOHANG))
            .find(|it| !matches!(it, Ok(Some(_))))
            .is_some_and(|it| it.is_ok())
        {
            signal_all(Signal::KILL);
        }
    }
}
