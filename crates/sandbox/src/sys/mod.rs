//! The system calls that `rustix` does not offer safely. All of the project's `unsafe` is here.
#![expect(unsafe_code, reason = "these calls have no safe wrapper")]

pub(crate) mod notices;

use std::ffi::{CStr, c_int, c_long};
use std::io;
use std::mem::zeroed;
use std::net::Ipv4Addr;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::ptr::null_mut;

use rustix::process::{Pid, Signal};
use rustix::thread::UnshareFlags;

/// Proof that the process is the helper, which starts no threads.
pub(crate) struct SingleThreaded(());

impl SingleThreaded {
    /// Moves the process into new namespaces. The kernel gives a user namespace only to a process with one thread.
    pub(crate) fn enter_namespaces() -> io::Result<Self> {
        use UnshareFlags as New;
        let flags = New::NEWUSER | New::NEWNS | New::NEWPID | New::NEWNET | New::NEWIPC | New::NEWUTS;
        // SAFETY: Only `FILES` is unsafe to unshare, and it is not among the flags.
        unsafe { rustix::thread::unshare_unsafe(flags) }?;
        Ok(Self(()))
    }

    /// For a helper that makes no namespaces.
    pub(crate) fn check() -> io::Result<Self> {
        if std::fs::read_dir("/proc/self/task")?.count() == 1 { Ok(Self(())) } else { Err(io::ErrorKind::Other.into()) }
    }

    /// Returns the child's id in the parent, and `None` in the child.
    pub(crate) fn fork(&self) -> io::Result<Option<Pid>> {
        // SAFETY: With one thread no lock is held, so the child may do anything.
        check(unsafe { libc::fork() }.into()).map(|pid| Pid::from_raw(pid as c_int))
    }

    /// Has `command`'s process call `prepare` just before it executes.
    pub(crate) fn before_exec(
        &self,
        command: &mut Command,
        prepare: impl FnMut() -> io::Result<()> + Send + Sync + 'static,
    ) {
        // SAFETY: As for `fork`.
        unsafe { command.pre_exec(prepare) };
    }

    /// Closes every descriptor above the standard streams. Call it before opening any.
    pub(crate) fn close_inherited(&self) -> io::Result<()> {
        // SAFETY: Nothing in this process owns a descriptor above 2 yet.
        check(unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) }).map(drop)
    }
}

/// Sets `MOUNT_ATTR_*` flags on a mount, and with `recursive` on those below it.
pub(crate) fn restrict_mount(mount: BorrowedFd, attributes: u64, recursive: bool) -> io::Result<()> {
    let change = libc::mount_attr { attr_set: attributes, attr_clr: 0, propagation: 0, userns_fd: 0 };
    let flags = libc::AT_EMPTY_PATH | if recursive { libc::AT_RECURSIVE } else { 0 };
    let (fd, size) = (mount.as_raw_fd(), size_of_val(&change));
    // SAFETY: The path and the structure outlive the call, and the size is the structure's.
    check(unsafe { libc::syscall(libc::SYS_mount_setattr, fd, c"".as_ptr(), flags, &raw const change, size) }).map(drop)
}

pub(crate) fn bring_up(socket: BorrowedFd, interface: &CStr) -> io::Result<()> {
    configure(socket, interface, libc::SIOCSIFFLAGS, |request| request.ifr_ifru.ifru_flags = libc::IFF_UP as _)
}

pub(crate) fn add_address(socket: BorrowedFd, interface: &CStr, address: Ipv4Addr, mask: Ipv4Addr) -> io::Result<()> {
    for (operation, value) in [(libc::SIOCSIFADDR, address), (libc::SIOCSIFNETMASK, mask)] {
        let mut data = [0; 14];
        // The port comes first.
        data.iter_mut().skip(2).zip(value.octets()).for_each(|(slot, byte)| *slot = byte as _);
        let value = libc::sockaddr { sa_family: libc::AF_INET as _, sa_data: data };
        configure(socket, interface, operation, |request| request.ifr_ifru.ifru_addr = value)?;
    }
    Ok(())
}

fn configure(
    socket: BorrowedFd,
    name: &CStr,
    operation: libc::c_ulong,
    fill: impl Fn(&mut libc::ifreq),
) -> io::Result<()> {
    // SAFETY: All zeroes is a valid `ifreq`.
    let mut request: libc::ifreq = unsafe { zeroed() };
    let name = name.to_bytes().iter().take(libc::IFNAMSIZ - 1);
    request.ifr_name.iter_mut().zip(name).for_each(|(slot, byte)| *slot = *byte as _);
    fill(&mut request);
    // SAFETY: Each operation used here reads one `ifreq`.
    check(unsafe { libc::ioctl(socket.as_raw_fd(), operation as _, &raw const request) }.into()).map(drop)
}

/// Blocks exactly `signals`.
pub(crate) fn block_only(signals: &[Signal]) -> io::Result<()> {
    let set = signal_set(signals);
    // SAFETY: The set is initialised, and the old one is not asked for.
    check(unsafe { libc::sigprocmask(libc::SIG_SETMASK, &raw const set, null_mut()) }.into()).map(drop)
}

/// A descriptor that is readable while the blocked `signal` is pending.
pub(crate) fn signal_descriptor(signal: Signal) -> io::Result<OwnedFd> {
    let set = signal_set(&[signal]);
    // SAFETY: The set is initialised.
    let fd = check(unsafe { libc::signalfd(-1, &raw const set, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK) }.into())?;
    // SAFETY: The descriptor is new, so nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd as c_int) })
}

/// Whether the process was started with `signal` ignored, as `nohup` does.
pub(crate) fn is_ignored(signal: Signal) -> bool {
    // SAFETY: All zeroes is a valid `sigaction`, and with a null action the call only reads.
    unsafe {
        let mut current: libc::sigaction = zeroed();
        libc::sigaction(signal.as_raw(), null_mut(), &raw mut current);
        current.sa_sigaction == libc::SIG_IGN
    }
}

/// Stops this process, or its whole group, as Ctrl-Z does, and returns when it continues. The kernel ignores this
/// where no shell could bring the group back.
pub(crate) fn suspend(group: bool) {
    // SAFETY: All zeroes is the default action, and the handler that is put back is the one that was there.
    unsafe {
        let (default, mut handler): (libc::sigaction, libc::sigaction) = (zeroed(), zeroed());
        libc::sigaction(libc::SIGTSTP, &raw const default, &raw mut handler);
        libc::kill(if group { 0 } else { libc::getpid() }, libc::SIGTSTP);
        libc::sigaction(libc::SIGTSTP, &raw const handler, null_mut());
    }
}

/// Sends `signal` to every other process of the caller's PID namespace. Only PID 1 does anything.
pub(crate) fn signal_namespace(signal: Signal) {
    if rustix::process::getpid().is_init() {
        // SAFETY: The call takes no pointers.
        unsafe { libc::kill(-1, signal.as_raw()) };
    }
}

/// Sends `signal` to every other process of the caller's Landlock domain, in one step. Does nothing, and says so, unless
/// the kernel shows that it keeps the caller's signals from its parent.
pub(crate) fn signal_domain(signal: Signal) -> bool {
    let is_scoped = rustix::process::getppid().filter(|parent| !parent.is_init()).is_some_and(|parent| {
        let owner = rustix::fs::stat(format!("/proc/{}", parent.as_raw_pid())).map(|status| status.st_uid);
        owner == Ok(rustix::process::geteuid().as_raw())
            && rustix::process::test_kill_process(parent) == Err(rustix::io::Errno::PERM)
    });
    // SAFETY: The call takes no pointers.
    is_scoped && unsafe { libc::kill(-1, signal.as_raw()) } == 0
}

/// Any signal, or 0 to test.
pub(crate) fn send_signal(process: Pid, signal: c_int) -> io::Result<()> {
    // SAFETY: The call takes no pointers.
    check(unsafe { libc::kill(process.as_raw_pid(), signal) }.into()).map(drop)
}

pub(crate) fn landlock_version() -> io::Result<i64> {
    const VERSION: c_int = 1;
    // SAFETY: With this flag, the call takes no structure.
    check(unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, null_mut::<u8>(), 0, VERSION) })
}

pub(crate) fn tie_to_interface(socket: BorrowedFd, interface: &CStr) -> io::Result<()> {
    let (fd, name, size) = (socket.as_raw_fd(), interface.as_ptr().cast(), interface.count_bytes() as _);
    // SAFETY: The name outlives the call, and the size is its own.
    check(unsafe { libc::setsockopt(fd, libc::SOL_SOCKET, libc::SO_BINDTODEVICE, name, size) }.into()).map(drop)
}

/// The process that listens at the other end of a Unix socket. It is 0 if that lies in another PID namespace.
pub(crate) fn peer_of(socket: BorrowedFd) -> io::Result<c_int> {
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let (fd, mut size) = (socket.as_raw_fd(), size_of_val(&peer) as libc::socklen_t);
    // SAFETY: The option writes one `ucred`, and the size is that.
    let got =
        unsafe { libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_PEERCRED, (&raw mut peer).cast(), &raw mut size) };
    check(got.into()).map(|_| peer.pid)
}

fn signal_set(signals: &[Signal]) -> libc::sigset_t {
    // SAFETY: `sigemptyset` initialises the set, and every `Signal` is a valid number.
    unsafe {
        let mut set = zeroed();
        libc::sigemptyset(&raw mut set);
        for signal in signals {
            libc::sigaddset(&raw mut set, signal.as_raw());
        }
        set
    }
}

fn check(result: c_long) -> io::Result<c_long> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}
