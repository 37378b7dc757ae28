//! Starts the user's command, without privileges.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::process::{self, Pid, Resource, Rlimit};
use rustix::pty::{self, OpenptFlags};
use rustix::termios;
use rustix::thread::{self, CapabilitiesSecureBits as Bits, CapabilitySet, CapabilitySets};

use crate::sys::{self, SingleThreaded};
use crate::wire::{EXECUTE, Failure, Start, Step};

/// The inner end of the sandbox's terminal, which controls PID 1's session.
pub(super) struct Terminal(pub OwnedFd);

/// What the command's process does last before it executes.
pub(super) type Confine = Box<dyn FnMut() -> io::Result<()> + Send + Sync>;

impl Terminal {
    /// Also returns the master.
    pub(super) fn open() -> io::Result<(Self, OwnedFd)> {
        let master = rustix::fs::open("/dev/ptmx", OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC, Mode::empty())?;
        pty::unlockpt(&master)?;
        let inner = pty::ioctl_tiocgptpeer(&master, OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC)?;
        process::ioctl_tiocsctty(&inner)?;
        Ok((Self(inner), master))
    }

    /// Hands the terminal to `group`, unless the command has passed it on to a job of its own.
    pub(super) fn give_to(&self, group: Pid) {
        if termios::tcgetpgrp(&self.0) == Ok(process::getpid()) {
            let _ = termios::tcsetpgrp(&self.0, group);
        }
    }
}

/// Makes sure that no program executed from here gains a capability, even as root. PID 1 keeps the ones it has.
pub(super) fn forgo_privileges() -> io::Result<()> {
    thread::set_no_new_privs(true)?;
    thread::set_capabilities_secure_bits(Bits::NO_ROOT | Bits::NO_ROOT_LOCKED)?;
    for number in 0..64 {
        match thread::remove_capability_from_bounding_set(CapabilitySet::from_bits_retain(1 << number)) {
            Err(Errno::INVAL) => break,
            other => other?,
        }
    }
    Ok(())
}

pub(super) fn drop_capabilities() -> io::Result<()> {
    let none = CapabilitySet::empty();
    Ok(thread::set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?)
}

pub(super) fn start(
    alone: SingleThreaded,
    start: Start,
    mut confine: Confine,
    streams: Vec<OwnedFd>,
    terminal: Option<&Terminal>,
) -> Result<Pid, Failure> {
    process::chdir(&start.folder).step(format_args!("enter {}", Path::new(&start.folder).display()))?;
    let inner = || terminal.ok_or(Errno::NOTTY.into()).and_then(|terminal| terminal.0.try_clone());
    let mut streams = streams.into_iter();
    let [stdin, stdout, stderr] = start.on_terminal.map(|on_terminal| {
        let stream = if on_terminal { inner() } else { streams.next().ok_or(Errno::BADF.into()) };
        stream.map(Stdio::from).step("pass on the streams")
    });
    let (program, arguments) = start.arguments.split_first().ok_or(Errno::NOENT).step(EXECUTE)?;
    let mut command = Command::new(program);
    command.args(arguments).env_clear().envs(start.environment).process_group(0);
    command.stdin(stdin?).stdout(stdout?).stderr(stderr?);
    let foreground = inner().ok().filter(|_| start.foreground);
    alone.before_exec(&mut command, move || {
        if let Some(terminal) = &foreground {
            termios::tcsetpgrp(terminal, process::getpid())?;
        }
        sys::block_only(&[])?;
        let open_files = Rlimit { current: start.max_open_files, ..process::getrlimit(Resource::Nofile) };
        process::setrlimit(Resource::Nofile, open_files)?;
        if let Some(tasks) = start.max_tasks {
            // The count is per user namespace, which holds the helper's two processes as well.
            let most = process::getrlimit(Resource::Nproc).maximum.unwrap_or(u64::MAX).min(tasks.saturating_add(2));
            process::setrlimit(Resource::Nproc, Rlimit { current: Some(most), maximum: Some(most) })?;
        }
        drop_capabilities().and_then(|()| confine())
    });
    command.spawn().map(|child| Pid::from_child(&child)).step(EXECUTE)
}
