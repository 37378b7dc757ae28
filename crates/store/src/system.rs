//! The file calls of which Linux has a safer or quicker form, and what takes their place on other Unix systems.
//!
//! A path that comes with a folder is relative, is not empty and holds no `..`. No link in it is followed.

#[cfg(target_os = "linux")]
pub use self::linux::*;
#[cfg(not(target_os = "linux"))]
pub use self::posix::*;

use std::ffi::{CStr, CString, OsStr};
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, Stat};
use rustix::io::{Errno, Result};

/// A path that reaches exactly what `fd` has open, for calls that take no descriptor. Off Linux it reaches nothing.
pub fn by_descriptor(fd: BorrowedFd) -> PathBuf {
    format!("/proc/self/fd/{}", fd.as_raw_fd()).into()
}

#[cfg(target_os = "linux")]
mod linux {
    use super::*;

    /// Opens something only to refer to it.
    pub const HANDLE: OFlags = OFlags::PATH;

    pub(crate) fn open(folder: BorrowedFd, path: &Path, flags: OFlags, mode: Mode) -> Result<OwnedFd> {
        fs::openat2(folder, path, flags | OFlags::CLOEXEC, mode, fs::ResolveFlags::NO_SYMLINKS)
    }

    pub(crate) fn status(folder: BorrowedFd, path: &Path) -> Result<Stat> {
        fs::fstat(open(folder, path, HANDLE | OFlags::NOFOLLOW, Mode::empty())?)
    }

    pub(crate) fn read_link(folder: BorrowedFd, path: &Path) -> Result<CString> {
        fs::readlinkat(open(folder, path, HANDLE | OFlags::NOFOLLOW, Mode::empty())?, "", Vec::new())
    }

    pub(crate) fn set_mode(folder: BorrowedFd, path: &Path, mode: Mode) -> Result<()> {
        let target = open(folder, path, HANDLE, Mode::empty())?;
        fs::chmod(by_descriptor(std::os::fd::AsFd::as_fd(&target)), mode)
    }

    /// Fails with `ISDIR` for a folder.
    pub(crate) fn unlink(folder: BorrowedFd, name: &OsStr) -> Result<()> {
        fs::unlinkat(folder, name, AtFlags::empty())
    }

    /// Whether one call can tell that a path of the host holds no link.
    pub(crate) fn is_plain(path: &Path) -> bool {
        matches!(open(fs::CWD, path, HANDLE, Mode::empty()), Ok(_) | Err(Errno::NOENT))
    }

    pub(crate) fn each_entry(folder: BorrowedFd, mut each: impl FnMut(&CStr, FileType, u64)) -> Result<()> {
        let mut buffer = [std::mem::MaybeUninit::uninit(); 32 << 10];
        let mut reader = fs::RawDir::new(folder, &mut buffer);
        while let Some(entry) = reader.next().transpose()? {
            each(entry.file_name(), entry.file_type(), entry.ino());
        }
        Ok(())
    }

    /// Whether the empty `copy` could be given the blocks of `file`.
    pub(crate) fn share_blocks(copy: &File, file: &File) -> bool {
        fs::ioctl_ficlone(copy, file).is_ok()
    }

    /// The shortest path to a folder that is open.
    pub(crate) fn short_path(folder: BorrowedFd, _: &Path) -> PathBuf {
        by_descriptor(folder)
    }

    /// Puts a folder of Scabbard's own on the disk, with all that it holds.
    pub fn sync_tree(path: &Path) -> io::Result<()> {
        Ok(fs::syncfs(File::open(path)?)?)
    }
}

#[cfg(any(test, not(target_os = "linux")))]
#[cfg_attr(target_os = "linux", allow(dead_code, unreachable_pub, reason = "here only the tests use it"))]
mod posix {
    use super::*;

    /// It takes the right to read, so a folder that can only be passed through is closed.
    pub const HANDLE: OFlags = OFlags::RDONLY.union(OFlags::NONBLOCK).union(OFlags::NOCTTY);

    pub(crate) fn open(folder: BorrowedFd, path: &Path, flags: OFlags, mode: Mode) -> Result<OwnedFd> {
        let (parent, name) = parent_of(folder, path)?;
        fs::openat(parent, name, flags | OFlags::NOFOLLOW | OFlags::CLOEXEC, mode)
    }

    pub(crate) fn status(folder: BorrowedFd, path: &Path) -> Result<Stat> {
        let (parent, name) = parent_of(folder, path)?;
        fs::statat(parent, name, AtFlags::SYMLINK_NOFOLLOW)
    }

    pub(crate) fn read_link(folder: BorrowedFd, path: &Path) -> Result<CString> {
        let (parent, name) = parent_of(folder, path)?;
        fs::readlinkat(parent, name, Vec::new())
    }

    pub(crate) fn set_mode(folder: BorrowedFd, path: &Path, mode: Mode) -> Result<()> {
        let (parent, name) = parent_of(folder, path)?;
        fs::chmodat(parent, name, mode, AtFlags::SYMLINK_NOFOLLOW)
    }

    pub(crate) fn unlink(folder: BorrowedFd, name: &OsStr) -> Result<()> {
        // Other systems say `PERM` for a folder, and some let root unlink it.
        if FileType::from_raw_mode(fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)?.st_mode).is_dir() {
            return Err(Errno::ISDIR);
        }
        fs::unlinkat(folder, name, AtFlags::empty())
    }

    pub(crate) fn is_plain(_: &Path) -> bool {
        false
    }

    pub(crate) fn each_entry(folder: BorrowedFd, mut each: impl FnMut(&CStr, FileType, u64)) -> Result<()> {
        fs::Dir::read_from(folder)?.try_for_each(|entry| entry.map(|it| each(it.file_name(), it.file_type(), it.ino())))
    }

    pub(crate) fn share_blocks(_: &File, _: &File) -> bool {
        false
    }

    pub(crate) fn short_path(_: BorrowedFd, path: &Path) -> PathBuf {
        path.into()
    }

    pub fn sync_tree(path: &Path) -> io::Result<()> {
        let mut waiting = vec![path.to_owned()];
        while let Some(path) = waiting.pop() {
            let status = path.symlink_metadata()?;
            if status.is_dir() {
                path.read_dir()?.try_for_each(|entry| entry.map(|entry| waiting.push(entry.path())))?;
            }
            if status.is_dir() || status.is_file() {
                File::open(path)?.sync_all()?;
            }
        }
        Ok(())
    }

    /// Opens each folder on the way from the one before it, so that none can be swapped for a link.
    fn parent_of<'a>(folder: BorrowedFd, path: &'a Path) -> Result<(OwnedFd, &'a OsStr)> {
        let flags = HANDLE | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let mut parts = path.iter();
        let (start, name) = (rustix::io::fcntl_dupfd_cloexec(folder, 0)?, parts.next_back().ok_or(Errno::NOENT)?);
        Ok((parts.try_fold(start, |above, part| fs::openat(above, part, flags, Mode::empty()))?, name))
    }
}

/// Renames unless something has the new name. It fails on a system that cannot do that in one step.
pub fn rename_new(from: (BorrowedFd, &OsStr), to: (BorrowedFd, &OsStr)) -> io::Result<()> {
    cfg_select! {
        any(target_os = "linux", target_vendor = "apple") => {
            Ok(fs::renameat_with(from.0, from.1, to.0, to.1, fs::RenameFlags::NOREPLACE)?)
        }
        _ => {
            let _ = (from, to);
            Err(Errno::NOTSUP.into())
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsFd;
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn the_portable_calls_reach_what_this_systems_own_do_and_follow_no_link() {
        let top = tempfile::tempdir().unwrap();
        std::fs::create_dir_all(top.path().join("a/b")).unwrap();
        std::fs::write(top.path().join("a/b/file"), "text").unwrap();
        for (link, text) in [("to-a", "a"), ("a/to-b", "b"), ("a/b/to-file", "file"), ("dangling", "none")] {
            symlink(text, top.path().join(link)).unwrap();
        }
        let folder = File::open(top.path()).unwrap();
        let (folder, none) = (folder.as_fd(), Mode::empty());
        let inode = |status: Result<Stat>| status.ok().map(|status| status.st_ino);
        let plain = [".", "a", "a/b/", "./a//b/file"];
        let links = ["to-a", "a/b/to-file", "dangling"];
        let closed = ["to-a/b", "a/to-b/file", "a/to-b/to-file", "a/b/file/x", "none", "none/x"];
        for text in [plain.as_slice(), &links, &closed].concat() {
            let path = Path::new(text);
            let opened = inode(posix::open(folder, path, OFlags::RDONLY, none).and_then(fs::fstat));
            assert_eq!(opened, inode(open(folder, path, OFlags::RDONLY, none).and_then(fs::fstat)), "{text}");
            assert_eq!(opened.is_some(), plain.contains(&text), "{text}");
            assert_eq!(inode(posix::status(folder, path)), inode(status(folder, path)), "{text}");
            assert_eq!(posix::read_link(folder, path).ok(), read_link(folder, path).ok(), "{text}");
            assert_eq!(posix::read_link(folder, path).is_ok(), links.contains(&text), "{text}");
        }
        assert!(posix::open(folder, "dangling".as_ref(), OFlags::WRONLY | OFlags::CREATE, Mode::RWXU).is_err());
        posix::sync_tree(top.path()).unwrap();

        assert_eq!(posix::unlink(folder, "a".as_ref()), Err(Errno::ISDIR));
        posix::unlink(folder, "to-a".as_ref()).unwrap();
        let mut names = Vec::new();
        posix::each_entry(folder, |name, _, _| names.push(name.to_str().unwrap().to_owned())).unwrap();
        names.sort();
        assert_eq!(names, [".", "..", "a", "dangling"]);
    }
}
