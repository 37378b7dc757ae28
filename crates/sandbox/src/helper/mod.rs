//! The re-executed binary. It makes the namespaces and forks: the child is PID 1, and the parent stays outside its
//! reach to kill it when the supervisor is gone.

mod command;
mod init;
mod network;
mod root;
mod seccomp;
mod usage;

use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::process::ExitCode;
use std::{fs, io};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;
use rustix::process::{self, Pid, PidfdFlags, Signal, WaitOptions};

use crate::sys::SingleThreaded;
use crate::wire::{self, Failure, Reply, Step};

/// The argument with which a binary that starts sandboxes must call [`helper_main`], before anything else.
pub const HELPER_ARGUMENT: &str = "__sandbox";

/// The steps that a machine which restricts user namespaces fails at.
pub(crate) const NAMESPACE_STEPS: [&str; 3] = ["create namespaces", "map the user", "use the new namespaces"];

pub fn helper_main() -> ExitCode {
    // Process lists would call it `exe`.
    let _ = rustix::thread::set_name(c"scabbard");
    let (user, group) = (process::geteuid().as_raw(), process::getegid().as_raw());
    let alone = SingleThreaded::enter_namespaces().and_then(|alone| alone.close_inherited().map(|()| alone));
    let Ok(socket) = io::stdin().as_fd().try_clone_to_owned().map(UnixStream::from) else { return ExitCode::FAILURE };
    let [create, map, _] = NAMESPACE_STEPS;
    let forked = alone.step(create).and_then(|alone| {
        fs::write("/proc/self/setgroups", "deny").step(map)?;
        fs::write("/proc/self/uid_map", format!("{user} {user} 1")).step(map)?;
        fs::write("/proc/self/gid_map", format!("{group} {group} 1")).step(map)?;
        Ok((alone.fork().step("start the first process")?, alone))
    });
    let result = match forked {
        Ok((None, alone)) => init::serve(&socket, alone),
        Ok((Some(init), _)) => watch(&socket, init),
        Err(failure) => wire::send(&socket, &Err::<(u64, u64), Failure>(failure), &[]),
    };
    if result.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn watch(socket: &UnixStream, init: Pid) -> io::Result<()> {
    let until_either_ends = || {
        let hello: Reply = Ok((init.as_raw_pid().unsigned_abs().into(), 0));
        wire::send(socket, &hello, &[])?;
        let ended = process::pidfd_open(init, PidfdFlags::empty())?;
        let mut watched = [PollFd::new(socket, PollFlags::RDHUP), PollFd::new(&ended, PollFlags::IN)];
        retry_on_intr(|| poll(&mut watched, None))?;
        // PID 1 sees the socket close too, and ends the others sooner than its own death would.
        let patience = Timespec { tv_sec: 0, tv_nsec: 200_000_000 };
        io::Result::Ok(poll(&mut [PollFd::new(&ended, PollFlags::IN)], Some(&patience))?)
    };
    let waited = until_either_ends();
    process::kill_process(init, Signal::KILL)?;
    retry_on_intr(|| process::waitpid(Some(init), WaitOptions::empty()))?;
    waited.map(drop)
}
