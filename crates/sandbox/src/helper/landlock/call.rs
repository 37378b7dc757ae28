//! One system call that waits for the helper's answer.
//!
//! The caller's other threads can change its memory and its descriptors at any moment. So what is read here is a copy,
//! the helper acts on that copy itself, and a call goes on to the kernel only where any arguments would be safe.

use std::ffi::{OsString, c_long};
use std::fs::{self, File};
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{FileType, Mode, OFlags};
use rustix::io::Errno;

use crate::files::{by_descriptor, kind};
use crate::sys::notices;

const LONGEST_PATH: usize = 4096;
const LONGEST_ADDRESS: usize = 128;
const SOCKET_FILE_SYSTEM: rustix::fs::FsWord = 0x534f_434b;
/// Of calls that threads are working on.
const MOST_WAITING: usize = 128;

#[derive(Clone)]
pub(super) struct Call {
    listener: Arc<OwnedFd>,
    notice: libc::seccomp_notif,
}

pub(super) enum Outcome {
    Value(i64),
    /// The kernel makes the call as it stands.
    GoOn,
    /// It is answered, or another thread will answer it.
    Taken,
}

/// What a program gives as a socket's address.
pub(super) enum Address {
    Internet(SocketAddr),
    Path(PathBuf),
    Abstract(Vec<u8>),
    /// Of this family.
    Other(i32),
}

/// What a descriptor has open. It lets no one read or write.
pub(super) struct Place {
    pub handle: OwnedFd,
    pub path: PathBuf,
}

impl Call {
    pub(super) fn receive(listener: &Arc<OwnedFd>) -> io::Result<Self> {
        Ok(Self { listener: Arc::clone(listener), notice: notices::receive(listener.as_fd())? })
    }

    pub(super) fn finish(&self, result: io::Result<Outcome>) {
        let (value, error, flags) = match result {
            Ok(Outcome::Taken) => return,
            Ok(Outcome::Value(value)) => (value, 0, 0),
            Ok(Outcome::GoOn) => (0, 0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            Err(error) => (0, -error.raw_os_error().unwrap_or(libc::EINVAL), 0),
        };
        // The caller may have been killed.
        let _ = notices::answer(
            self.listener.as_fd(),
            libc::seccomp_notif_resp { id: self.notice.id, val: value, error, flags },
        );
    }

    /// Has a thread do `work`, which may block.
    pub(super) fn finish_later(
        &self,
        work: impl FnOnce(&Self) -> io::Result<Outcome> + Send + 'static,
    ) -> io::Result<Outcome> {
        if Arc::strong_count(&self.listener) > MOST_WAITING {
            return Err(Errno::AGAIN.into());
        }
        let this = self.clone();
        std::thread::Builder::new().spawn(move || this.finish(work(&this))).map(|_| Outcome::Taken)
    }

    pub(super) fn name(&self) -> c_long {
        self.notice.data.nr.into()
    }

    pub(super) fn thread(&self) -> i32 {
        self.notice.pid.cast_signed()
    }

    pub(super) fn word(&self, place: usize) -> u64 {
        self.notice.data.args.get(place).copied().unwrap_or(0)
    }

    /// An argument of the type `int`.
    pub(super) fn number(&self, place: usize) -> i32 {
        self.word(place) as i32
    }

    pub(super) fn read<const N: usize>(&self, at: u64) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        self.memory()?.read_exact_at(&mut bytes, at).map_err(|_| Errno::FAULT)?;
        Ok(bytes)
    }

    /// Consecutive 64-bit fields of a structure.
    pub(super) fn read_words<const N: usize>(&self, at: u64) -> io::Result<[u64; N]> {
        let mut words = [[0; 8]; N];
        self.memory()?.read_exact_at(words.as_flattened_mut(), at).map_err(|_| Errno::FAULT)?;
        Ok(words.map(u64::from_ne_bytes))
    }

    pub(super) fn write(&self, at: u64, bytes: &[u8]) -> io::Result<()> {
        self.memory()?.write_all_at(bytes, at).map_err(|_| Errno::FAULT.into())
    }

    pub(super) fn path(&self, place: usize) -> io::Result<PathBuf> {
        let mut bytes = vec![0; LONGEST_PATH];
        let count = self.memory()?.read_at(&mut bytes, self.word(place)).map_err(|_| Errno::FAULT)?;
        bytes.truncate(bytes.iter().take(count).position(|byte| *byte == 0).ok_or(Errno::NAMETOOLONG)?);
        Ok(OsString::from_vec(bytes).into())
    }

    /// The address that the argument at `place` points to, whose length is the next.
    pub(super) fn address(&self, place: usize) -> io::Result<Address> {
        let length = usize::try_from(self.number(place + 1)).ok().filter(|length| *length <= LONGEST_ADDRESS);
        let mut bytes = vec![0; length.ok_or(Errno::INVAL)?];
        self.memory()?.read_exact_at(&mut bytes, self.word(place)).map_err(|_| Errno::FAULT)?;
        Address::parse(&bytes).ok_or_else(|| Errno::INVAL.into())
    }

    /// Fills the caller's buffer for an address, whose size lies at `size_at`.
    pub(super) fn write_address(&self, at: u64, size_at: u64, address: SocketAddr) -> io::Result<()> {
        let (family, rest) = match address.ip() {
            IpAddr::V4(ip) => (libc::AF_INET, [&ip.octets()[..], &[0; 8]].concat()),
            IpAddr::V6(ip) => (libc::AF_INET6, [&[0; 4][..], &ip.octets(), &[0; 4]].concat()),
        };
        let mut bytes = [&(family as u16).to_ne_bytes()[..], &address.port().to_be_bytes(), &rest].concat();
        let (room, size) = (u32::from_ne_bytes(self.read(size_at)?), bytes.len() as u32);
        bytes.truncate(room as usize);
        self.write(at, &bytes).and_then(|()| self.write(size_at, &size.to_ne_bytes()))
    }

    /// The caller's folder in `/proc`.
    pub(super) fn process(&self) -> PathBuf {
        format!("/proc/{}", self.notice.pid).into()
    }

    /// The link to the descriptor that is the first argument.
    pub(super) fn descriptor(&self) -> PathBuf {
        self.process().join(format!("fd/{}", self.number(0)))
    }

    /// The inode of the socket that is the first argument.
    pub(super) fn socket(&self) -> io::Result<u64> {
        let status = rustix::fs::stat(self.descriptor()).map_err(|_| Errno::BADF)?;
        // A socket's file in a folder has that type too, and whichever inode the sandbox has waited for.
        let is_socket = rustix::fs::statfs(self.descriptor()).is_ok_and(|system| system.f_type == SOCKET_FILE_SYSTEM);
        if is_socket && kind(&status) == FileType::Socket { Ok(status.st_ino) } else { Err(Errno::NOTSOCK.into()) }
    }

    /// The kernel's name for that socket's protocol, such as `TCPv6`.
    pub(super) fn protocol(&self) -> io::Result<String> {
        let mut name = [0; 32];
        rustix::fs::getxattr(self.descriptor(), "system.sockprotoname", &mut name)?;
        Ok(String::from_utf8_lossy(&name).trim_end_matches('\0').into())
    }

    /// A field of the kernel's description of the first argument.
    pub(super) fn detail(&self, field: &str, radix: u32) -> io::Result<u32> {
        let text = fs::read_to_string(self.process().join(format!("fdinfo/{}", self.number(0))))?;
        let value = text.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
        value.and_then(|value| u32::from_str_radix(value.trim(), radix).ok()).ok_or_else(|| Errno::INVAL.into())
    }

    pub(super) fn flags(&self) -> io::Result<OFlags> {
        self.detail("flags", 8).map(OFlags::from_bits_retain)
    }

    /// Finds `path` as the caller would from its descriptor `folder`. An empty one names that descriptor's own file.
    pub(super) fn find(&self, folder: i32, path: &Path, follows: bool) -> io::Result<Place> {
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        let own = [("/proc/self", ""), ("/proc/thread-self", ""), ("/dev/fd", "fd")]
            .iter()
            .find_map(|(start, inner)| Some(self.process().join(inner).join(path.strip_prefix(start).ok()?)));
        let start = if folder == libc::AT_FDCWD || path.is_absolute() { "cwd".into() } else { format!("fd/{folder}") };
        let mut handle = rustix::fs::open(self.process().join(start), flags, Mode::empty()).map_err(|_| Errno::BADF)?;
        if !path.as_os_str().is_empty() {
            let flags = if follows { flags } else { flags | OFlags::NOFOLLOW };
            handle = rustix::fs::openat(&handle, own.as_deref().unwrap_or(path), flags, Mode::empty())?;
        }
        Ok(Place { path: fs::read_link(by_descriptor(handle.as_fd()))?, handle })
    }

    /// Gives the caller `file` as a new descriptor, which is the call's result too. Returns its number.
    pub(super) fn give(&self, file: BorrowedFd, closes_on_exec: bool) -> io::Result<i32> {
        self.add(file, libc::SECCOMP_ADDFD_FLAG_SEND as u32, 0, closes_on_exec)
    }

    /// Puts `file` in the place of the first argument, which had `flags`.
    pub(super) fn replace(&self, file: BorrowedFd, flags: OFlags) -> io::Result<()> {
        let (kind, number) = (libc::SECCOMP_ADDFD_FLAG_SETFD as u32, self.number(0).cast_unsigned());
        self.add(file, kind, number, flags.contains(OFlags::CLOEXEC)).map(drop)
    }

    fn add(&self, file: BorrowedFd, flags: u32, newfd: u32, closes_on_exec: bool) -> io::Result<i32> {
        let newfd_flags = if closes_on_exec { OFlags::CLOEXEC.bits() } else { 0 };
        let order = libc::seccomp_notif_addfd { id: self.notice.id, flags, srcfd: 0, newfd, newfd_flags };
        notices::add_descriptor(self.listener.as_fd(), file, order)
    }

    fn memory(&self) -> io::Result<File> {
        let memory = File::options().read(true).write(true).open(self.process().join("mem"))?;
        // While the call still waits, the number has not come to mean another process.
        notices::check_waiting(self.listener.as_fd(), self.notice.id).map(|()| memory)
    }
}

impl Address {
    fn parse(bytes: &[u8]) -> Option<Self> {
        let (family, rest) = bytes.split_first_chunk()?;
        let port = || rest.first_chunk().copied().map(u16::from_be_bytes);
        Some(match i32::from(u16::from_ne_bytes(*family)) {
            libc::AF_INET => Self::Internet((*rest.get(2..)?.first_chunk::<4>()?, port()?).into()),
            libc::AF_INET6 => Self::Internet((*rest.get(6..)?.first_chunk::<16>()?, port()?).into()),
            libc::AF_UNIX => match rest.split_first()? {
                (0, name) => Self::Abstract(name.into()),
                _ => Self::Path(OsString::from_vec(rest.split(|byte| *byte == 0).next()?.into()).into()),
            },
            other => Self::Other(other),
        })
    }
}
