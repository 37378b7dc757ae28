//! The kernel's interface for system calls that a filter hands to another process.

use std::ffi::c_int;
use std::io;
use std::mem::zeroed;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use seccompiler::BpfProgram;

use super::check;

/// Installs `program`, and returns the descriptor on which its notices arrive.
pub(crate) fn listen(program: &BpfProgram) -> io::Result<OwnedFd> {
    let length = u16::try_from(program.len()).map_err(io::Error::other)?;
    let program = libc::sock_fprog { len: length, filter: program.as_ptr().cast_mut().cast() };
    // Once a call has been received, only a fatal signal interrupts it, so none is carried out twice.
    let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
    // SAFETY: The instructions have the kernel's layout, and it only reads as many as are given.
    let fd =
        check(unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &raw const program) })?;
    // SAFETY: The descriptor is new, so nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd as c_int) })
}

pub(crate) fn receive(listener: BorrowedFd) -> io::Result<libc::seccomp_notif> {
    // SAFETY: All zeroes is a valid notice, and what the kernel asks for.
    let mut notice: libc::seccomp_notif = unsafe { zeroed() };
    // SAFETY: The operation writes one notice.
    check(unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut notice) }.into())?;
    Ok(notice)
}

pub(crate) fn answer(listener: BorrowedFd, answer: libc::seccomp_notif_resp) -> io::Result<()> {
    // SAFETY: The operation reads one answer.
    check(unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &raw const answer) }.into())
        .map(drop)
}

pub(crate) fn check_waiting(listener: BorrowedFd, id: u64) -> io::Result<()> {
    // SAFETY: The operation reads one id.
    check(unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &raw const id) }.into())
        .map(drop)
}

/// Returns the number that `file` has in the caller's process.
pub(crate) fn add_descriptor(
    listener: BorrowedFd,
    file: BorrowedFd,
    order: libc::seccomp_notif_addfd,
) -> io::Result<c_int> {
    let order = libc::seccomp_notif_addfd { srcfd: file.as_raw_fd().cast_unsigned(), ..order };
    // SAFETY: The operation reads one order, whose descriptor is open.
    let added = unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ADDFD, &raw const order) };
    check(added.into()).map(|_| added)
}
