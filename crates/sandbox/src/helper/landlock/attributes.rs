//! Changes of a file's mode, owner and times, which Landlock would allow on every file of the user's.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use rustix::fs::{self, AtFlags, Gid, Mode, Timespec, Timestamps, UTIME_NOW, Uid};
use rustix::io::Errno;

use super::call::{Call, Outcome};
use super::rules::Access;
use crate::files::by_descriptor;

enum Change {
    Mode,
    Owner,
    Times,
}

pub(super) fn change(call: &Call, access: &Access) -> io::Result<Outcome> {
    // The folder, the place of the path, the flags, and the place of the first new value.
    let (change, folder, path, flags, values) = match call.name() {
        libc::SYS_fchmod => (Change::Mode, call.number(0), None, 0, 1),
        libc::SYS_fchmodat => (Change::Mode, call.number(0), Some(1), 0, 2),
        libc::SYS_fchown => (Change::Owner, call.number(0), None, 0, 1),
        libc::SYS_fchownat => (Change::Owner, call.number(0), Some(1), call.number(4), 2),
        libc::SYS_utimensat => (Change::Times, call.number(0), (call.word(1) != 0).then_some(1), call.number(3), 2),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_chmod => (Change::Mode, libc::AT_FDCWD, Some(0), 0, 1),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_chown => (Change::Owner, libc::AT_FDCWD, Some(0), 0, 1),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_lchown => (Change::Owner, libc::AT_FDCWD, Some(0), libc::AT_SYMLINK_NOFOLLOW, 1),
        _ => return Err(Errno::NOSYS.into()),
    };
    let path = match path.map(|place| call.path(place)).transpose()? {
        Some(path) if path.as_os_str().is_empty() && flags & libc::AT_EMPTY_PATH == 0 => {
            return Err(Errno::NOENT.into());
        }
        path => path.unwrap_or_else(PathBuf::new),
    };
    let place = call.find(folder, &path, flags & libc::AT_SYMLINK_NOFOLLOW == 0)?;
    let is_nameless = !place.path.is_absolute() || place.path.as_os_str().as_bytes().starts_with(b"/memfd:");
    if !is_nameless && !access.is_writable(&place.path) {
        return Err(Errno::PERM.into());
    }
    let id = |place| Some(call.number(place).cast_unsigned()).filter(|id| *id != u32::MAX);
    match change {
        Change::Mode => fs::chmod(by_descriptor(place.handle.as_fd()), Mode::from(call.word(values) as u32 & 0o7777)),
        Change::Owner => {
            let (user, group) = (id(values).map(Uid::from_raw), id(values + 1).map(Gid::from_raw));
            fs::chownat(&place.handle, "", user, group, AtFlags::EMPTY_PATH)
        }
        Change::Times => {
            let [a, b, c, d] = match call.word(values) {
                0 => [0, UTIME_NOW, 0, UTIME_NOW],
                at => call.read_words(at)?.map(u64::cast_signed),
            };
            let time = |tv_sec, tv_nsec| Timespec { tv_sec, tv_nsec };
            let times = Timestamps { last_access: time(a, b), last_modification: time(c, d) };
            fs::utimensat(&place.handle, "", &times, AtFlags::EMPTY_PATH)
        }
    }?;
    Ok(Outcome::Value(0))
}
