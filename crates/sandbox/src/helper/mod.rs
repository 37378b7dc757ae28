//! The re-executed binary. It forks: the child is the sandbox's first process, and the parent stays outside its reach
//! to kill it when the supervisor is gone.

mod command;
mod init;
mod landlock;
mod namespaces;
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

use self::init::Walls;
use self::landlock::{Family, Landlocked};
use self::namespaces::Namespaces;
use crate::sys::SingleThreaded;
use crate::wire::{self, Failure, LANDLOCK_ARGUMENT, NAMESPACE_STEPS, Reply, Step};

const FORK: &str = "start the first process";

/// A failure to start, which the supervisor must be told, or else how serving it has ended.
type Served = Result<io::Result<()>, Failure>;

pub fn helper_main() -> ExitCode {
    // Process lists would call it `exe`.
    let _ = rustix::thread::set_name(c"scabbard");
    let is_landlock = std::env::args_os().any(|word| word == LANDLOCK_ARGUMENT);
    let identity = (process::geteuid().as_raw(), process::getegid().as_raw());
    let alone = if is_landlock { SingleThreaded::check() } else { SingleThreaded::enter_namespaces() };
    let alone = alone.and_then(|alone| alone.close_inherited().map(|()| alone));
    let Ok(socket) = io::stdin().as_fd().try_clone_to_owned().map(UnixStream::from) else { return ExitCode::FAILURE };
    let served = match is_landlock {
        true => alone.step("read /proc").and_then(|alone| with_landlock(&socket, alone)),
        false => with_namespaces(&socket, alone, identity),
    };
    let result = served.unwrap_or_else(|failure| wire::send(&socket, &Reply::Err(failure), &[]));
    if result.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn with_namespaces(socket: &UnixStream, alone: io::Result<SingleThreaded>, (user, group): (u32, u32)) -> Served {
    let [create, map, first_use] = NAMESPACE_STEPS;
    let alone = alone.step(create)?;
    fs::write("/proc/self/setgroups", "deny").step(map)?;
    fs::write("/proc/self/uid_map", format!("{user} {user} 1")).step(map)?;
    fs::write("/proc/self/gid_map", format!("{group} {group} 1")).step(map)?;
    // AppArmor may grant the namespaces but no capability in them, which this shows while there is time to change course.
    rustix::system::sethostname(rustix::system::uname().nodename().to_bytes()).step(first_use)?;
    Ok(match alone.fork().step(FORK)? {
        None => init::serve(socket, alone, || Namespaces::new().map(Walls::Namespaces)),
        Some(init) => watch(socket, init, 0),
    })
}

fn with_landlock(socket: &UnixStream, alone: SingleThreaded) -> Served {
    let (stage, is_scoped) = landlock::begin()?;
    let forked = Family::found(is_scoped).and_then(|family| Ok((family, alone.fork()?)));
    Ok(match forked.inspect_err(|_| drop(landlock::remove_stage(stage))).step(FORK)? {
        (_, None) => init::serve(socket, alone, || Landlocked::new(stage, is_scoped).map(Walls::Landlock)),
        (family, Some(init)) => {
            let watched = watch(socket, init, stage);
            // No namespace ends with the first process.
            init::end_children(|signal| family.signal_all(signal));
            landlock::remove_stage(stage).and(watched)
        }
    })
}

fn watch(socket: &UnixStream, init: Pid, stage: u64) -> io::Result<()> {
    let until_either_ends = || {
        let hello: Reply = Ok((init.as_raw_pid().unsigned_abs().into(), stage));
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
