//! PID 1: serves the supervisor's requests, reaps orphans, and ends every process when the command ends.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::process::{self, DumpableBehavior, Pid, Signal, WaitOptions};

use super::command::{self, Terminal};
use super::network::Network;
use super::root::Root;
use super::{NAMESPACE_STEPS, seccomp, usage};
use crate::sys::{self, SingleThreaded};
use crate::wire::{self, Failure, Report, Request, Step};

struct Init {
    alone: SingleThreaded,
    root: Root,
    network: Network,
    terminal: Option<Terminal>,
    command: Option<(Pid, UnixStream)>,
    kept: Vec<OwnedFd>,
    stamp: Option<File>,
}

type Answer = ((u64, u64), Vec<OwnedFd>);
const DONE: Answer = ((0, 0), Vec::new());

pub(super) fn serve(socket: &UnixStream, alone: SingleThreaded) -> io::Result<()> {
    process::set_parent_process_death_signal(Some(Signal::KILL))?;
    // Handing over the terminal from the background would raise TTOU.
    sys::block_only(&[Signal::CHILD, Signal::TTOU])?;
    let children = sys::signal_descriptor(Signal::CHILD)?;
    // This much needs no instructions, and is done while the supervisor plans.
    let mut init = match Init::prepare(alone) {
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
    fn prepare(alone: SingleThreaded) -> Result<Self, Failure> {
        let [.., first_use] = NAMESPACE_STEPS;
        process::setsid().step("start a session")?;
        let network = Network::new().step(first_use)?;
        let root = Root::new()?;
        command::forgo_privileges().step("drop privileges")?;
        seccomp::install().step("install the system call filter")?;
        // This keeps the sandbox from tracing PID 1 or opening its descriptors.
        process::set_dumpable_behavior(DumpableBehavior::NotDumpable).step("protect the first process")?;
        Ok(Self { alone, root, network, terminal: None, command: None, kept: Vec::new(), stamp: None })
    }

    fn answer(&mut self, request: Request, mut fds: Vec<OwnedFd>) -> Result<Answer, Failure> {
        let with = |fd| ((0, 0), vec![fd]);
        let signal = |number| Signal::from_named_raw(number).ok_or(Errno::INVAL).step("send a signal");
        let command = self.command.as_ref().map(|(pid, _)| *pid);
        match request {
            Request::Build(mounts) => return self.root.build(mounts).map(|fds| ((0, 0), fds)),
            Request::Mount(mount) => self.root.add(&mount)?,
            Request::Cover(path) => return self.root.cover(path.as_ref()).step("cover a secret file").map(with),
            Request::Route(address, prefix) => {
                self.network.route(address, prefix).step(format_args!("route {address}"))?
            }
            Request::ListenTcp(at) => return Network::listen_tcp(at).step(format_args!("listen on {at}")).map(with),
            Request::ListenUdp(at) => return Network::listen_udp(at).step(format_args!("listen on {at}")).map(with),
            Request::Socket { ipv6 } => return Network::socket(ipv6).step("open a socket").map(with),
            Request::Terminal => {
                let (terminal, master) = Terminal::open().step("open a terminal")?;
                self.terminal = Some(terminal);
                return Ok(with(master));
            }
            Request::Start(start) => {
                let reports = fds.pop().ok_or(Errno::BADF).step("receive the streams")?;
                let pid = command::start(&self.alone, start, fds, self.terminal.as_ref())?;
                self.command = Some((pid, reports.into()));
            }
            Request::Signal { signal: number, group } => {
                let (signal, send) =
                    (signal(number)?, if group { process::kill_process_group } else { process::kill_process });
                // The command may have just ended.
                let _ = command.map(|pid| send(pid, signal));
            }
            Request::Foreground => {
                if let Some((terminal, pid)) = self.terminal.as_ref().zip(command) {
                    terminal.give_to(pid);
                    let _ = process::kill_process_group(pid, Signal::CONT);
                }
            }
            Request::SignalAll(number) => sys::signal_namespace(signal(number)?),
            Request::Usage { careful_above } => {
                return Ok((usage::measure(self.root.in_memory(), careful_above), Vec::new()));
            }
            Request::Keep => self.kept.append(&mut fds),
            Request::Stamp => self.stamp = fds.pop().map(File::from),
        }
        Ok(DONE)
    }

    fn reap(&mut self) -> io::Result<()> {
        while let Ok(Some((pid, status))) = process::wait(WaitOptions::NOHANG | WaitOptions::UNTRACED) {
            let Some((_, reports)) = self.command.as_mut().filter(|(command, _)| *command == pid) else { continue };
            if let Some(signal) = status.stopping_signal() {
                reports.write_all(&Report::Stopped(signal as u8).encode())?;
                continue;
            }
            end_all(self.stamp.take());
            // With its last holder gone, the master reads to the end of the output and then fails.
            self.terminal = None;
            let code = status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal));
            reports.write_all(&Report::Ended(code.unwrap_or(128) as u8).encode())?;
            self.command = None;
        }
        Ok(())
    }
}

/// The supervisor is gone.
impl Drop for Init {
    fn drop(&mut self) {
        end_all(self.stamp.take());
    }
}

/// Returns when every other process is gone, and `stamp` says so.
fn end_all(stamp: Option<File>) {
    sys::signal_namespace(Signal::KILL);
    while retry_on_intr(|| process::wait(WaitOptions::empty())).is_ok() {}
    let _ = stamp.map(|mut file| file.write_all(b"ended\n"));
}
