//! File operations for trees that a sandbox can write. None follows a link or opens a pipe or a device.

use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Component, Path, PathBuf};

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, Stat};
use rustix::io::Errno;

use crate::system;
pub use crate::system::{HANDLE, by_descriptor, rename_new, sync_tree};

/// An open folder. Paths are taken as below it, with or without a leading slash.
#[derive(Debug)]
pub struct Folder(OwnedFd);

/// A folder of sockets. Their paths could be too long for an address, so on Linux they lead through its descriptor.
pub struct SocketFolder {
    path: PathBuf,
    _open: File,
}

/// The way to a path through the host's links.
#[derive(Debug, Default)]
pub struct Trace {
    /// Each link on the way, with its text.
    pub links: Vec<(PathBuf, PathBuf)>,
    /// Every path that was looked at.
    pub steps: Vec<PathBuf>,
    /// Where the way ends. It holds no links, and may not exist.
    pub end: PathBuf,
}

impl Folder {
    /// The host's root folder.
    pub fn host() -> io::Result<Self> {
        Ok(Self(fs::open("/", HANDLE | OFlags::CLOEXEC, Mode::empty())?))
    }

    pub fn folder(&self, path: &Path) -> io::Result<Self> {
        self.open(path, HANDLE | OFlags::DIRECTORY).map(Self)
    }

    /// As [`Self::folder`], making what is missing.
    pub fn make_folder(&self, path: &Path) -> io::Result<Self> {
        match self.folder(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                let (parent, name) = split(path)?;
                let parent = self.make_folder(parent)?;
                match fs::mkdirat(&parent, name, Mode::from(0o755)) {
                    Ok(()) | Err(Errno::EXIST) => parent.folder(name.as_ref()),
                    Err(error) => Err(error.into()),
                }
            }
            other => other,
        }
    }

    /// As [`Self::make_folder`], for a tree of Scabbard's own: whatever a sandbox has put in the way is removed.
    pub fn force_folder(&self, path: &Path) -> io::Result<Self> {
        let usable = self.folder(path).and_then(|folder| folder.grant("".as_ref(), 0o700).map(|_| folder));
        usable.or_else(|_| {
            let (parent, name) = split(path)?;
            let parent = self.force_folder(parent)?;
            match parent.status(name.as_ref()).map(|status| kind(&status)) {
                Ok(FileType::Directory) => drop(parent.grant(name.as_ref(), 0o700)?),
                _ => parent.remove(name.as_ref())?,
            }
            parent.make_folder(name.as_ref())
        })
    }

    /// As [`Self::write`], for such a tree. The file is private.
    pub fn force_write(&self, path: &Path, content: &[u8]) -> io::Result<()> {
        let (parent, name) = split(path)?;
        self.force_folder(parent)?.write(name.as_ref(), content, 0o600)
    }

    /// The status of what is at `path`, which may be a link.
    pub fn status(&self, path: &Path) -> io::Result<Stat> {
        Ok(system::status(self.as_fd(), below(path)?)?)
    }

    /// Opens a regular file for reading.
    pub fn file(&self, path: &Path) -> io::Result<File> {
        self.regular(path, OFlags::RDONLY)
    }

    /// The content of a regular file. One larger than `limit` is an error.
    pub fn read(&self, path: &Path, limit: u64) -> io::Result<Vec<u8>> {
        let mut content = Vec::with_capacity(4096);
        self.file(path)?.take(limit + 1).read_to_end(&mut content)?;
        if content.len() as u64 > limit { Err(Errno::FBIG.into()) } else { Ok(content) }
    }

    pub fn read_link(&self, path: &Path) -> io::Result<PathBuf> {
        Ok(OsString::from_vec(system::read_link(self.as_fd(), below(path)?)?.into_bytes()).into())
    }

    /// Puts a new file at `path` in one step, whatever is there.
    pub fn write(&self, path: &Path, content: &[u8], mode: u32) -> io::Result<()> {
        self.replace(path, mode, |file| file.write_all(content))
    }

    /// As [`Self::write`], with the content and times that `fill` gives the new file.
    pub fn replace(&self, path: &Path, mode: u32, fill: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
        self.put(path, |parent, name| {
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            let mut file = File::from(fs::openat(parent, name, flags, Mode::from(0o600))?);
            fs::fchmod(&file, Mode::from_raw_mode((mode & 0o777) as _))?;
            fill(&mut file)
        })
    }

    /// Rewrites a regular file in place, which keeps what is mounted on it.
    pub fn overwrite(&self, path: &Path, content: &[u8]) -> io::Result<()> {
        let mut file = self.regular(path, OFlags::WRONLY)?;
        file.write_all(content)?;
        file.set_len(content.len() as u64)
    }

    pub fn link(&self, path: &Path, text: &Path) -> io::Result<()> {
        self.put(path, |parent, name| Ok(fs::symlinkat(text, parent, name)?))
    }

    /// Removes what is at `path`, with all that it holds. That nothing is there is no error.
    pub fn remove(&self, path: &Path) -> io::Result<()> {
        let (parent, name) = split(path)?;
        let removed = self.folder(parent).and_then(|parent| match system::unlink(parent.as_fd(), name) {
            Err(Errno::ISDIR) => parent.remove_folder(name),
            other => Ok(other?),
        });
        removed.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
    }

    /// The names in a folder, with their types.
    pub fn list(&self, path: &Path) -> io::Result<Vec<(OsString, FileType)>> {
        let entries = entries(self.open(path, OFlags::RDONLY | OFlags::DIRECTORY)?.as_fd())?;
        Ok(entries.into_iter().map(|(name, kind, _)| (name, kind)).collect())
    }

    /// Adds permission bits to what is at `path`, and returns the mode that it had if that changed it.
    pub fn grant(&self, path: &Path, bits: u32) -> io::Result<Option<u32>> {
        let mode = permissions(&self.status(path)?);
        if mode & bits == bits { Ok(None) } else { self.set_mode(path, mode | bits).map(|()| Some(mode)) }
    }

    pub fn set_mode(&self, path: &Path, mode: u32) -> io::Result<()> {
        Ok(system::set_mode(self.as_fd(), below(path)?, Mode::from_raw_mode(mode as _))?)
    }

    pub fn open(&self, path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
        let mode = if flags.contains(OFlags::CREATE) { Mode::from(0o600) } else { Mode::empty() };
        Ok(system::open(self.as_fd(), below(path)?, flags, mode)?)
    }

    /// Runs `work`, and again with the way from `root` to `path` opened up if a sandbox has closed it.
    pub fn insist<T>(&self, root: &Path, path: &Path, mut work: impl FnMut() -> io::Result<T>) -> io::Result<T> {
        match work() {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                let is_folder = |step: &Path| self.status(step).is_ok_and(|status| kind(&status).is_dir());
                let mut way: Vec<_> = path.ancestors().take_while(|step| step.starts_with(root)).collect();
                way.reverse();
                let open = |step| Some((step, self.grant(step, if is_folder(step) { 0o700 } else { 0o400 }).ok()??));
                let opened: Vec<_> = way.into_iter().filter_map(open).collect();
                let reached = self.status(path).map(|status| status.st_ino).ok();
                let result = work();
                for (step, mode) in opened.into_iter().rev() {
                    // What `work` has put at `path` has a mode of its own.
                    if step != path || self.status(path).map(|status| status.st_ino).ok() == reached {
                        let _ = self.set_mode(step, mode);
                    }
                }
                result
            }
            other => other,
        }
    }

    /// Moves each inner folder up before it empties it, so that no depth can use up the stack or the descriptors.
    fn remove_folder(&self, name: &OsStr) -> io::Result<()> {
        let _ = self.grant(name.as_ref(), 0o700);
        let top = self.folder(name.as_ref())?;
        let mut waiting = vec![OsString::new()];
        while let Some(next) = waiting.pop() {
            let folder = top.folder(next.as_ref())?;
            for (inner, _) in folder.list("".as_ref())? {
                match system::unlink(folder.as_fd(), &inner) {
                    Err(Errno::ISDIR) => {
                        let moved = OsString::from(format!(".scabbard-{:x}", unguessable()));
                        folder.grant(inner.as_ref(), 0o700)?;
                        fs::renameat(&folder, &inner, &top, &moved)?;
                        waiting.push(moved);
                    }
                    other => other?,
                }
            }
            if !next.is_empty() {
                fs::unlinkat(&top, &next, AtFlags::REMOVEDIR)?;
            }
        }
        Ok(fs::unlinkat(self, name, AtFlags::REMOVEDIR)?)
    }

    fn regular(&self, path: &Path, access: OFlags) -> io::Result<File> {
        let file = File::from(self.open(path, access | OFlags::NONBLOCK | OFlags::NOCTTY)?);
        if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("it is not a regular file")) }
    }

    /// Makes something under a temporary name beside `path`, and renames it into place.
    fn put(&self, path: &Path, make: impl FnOnce(&Self, &str) -> io::Result<()>) -> io::Result<()> {
        let (parent, name) = split(path)?;
        let parent = self.make_folder(parent)?;
        // A sandbox that could guess the name could take it first.
        let temporary = format!(".scabbard-{:x}", unguessable());
        let rename = || fs::renameat(&parent, &temporary, &parent, name);
        let placed = make(&parent, &temporary).and_then(|()| match rename() {
            Err(Errno::ISDIR) => parent.remove(name.as_ref()).and_then(|()| Ok(rename()?)),
            other => Ok(other?),
        });
        placed.inspect_err(|_| drop(parent.remove(temporary.as_ref())))
    }
}

impl AsFd for Folder {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl From<OwnedFd> for Folder {
    fn from(fd: OwnedFd) -> Self {
        Self(fd)
    }
}

impl SocketFolder {
    pub fn open(path: &Path) -> io::Result<Self> {
        File::open(path).map(|open| Self { path: system::short_path(open.as_fd(), path), _open: open })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.path.join(name.trim_start_matches('/'))
    }
}

/// Follows an absolute path on the host as the kernel would. Parts that are missing are taken as they are written.
pub fn trace(path: &Path) -> Trace {
    // Most paths hold no link, which one call can tell.
    let is_plain = path.is_absolute() && system::is_plain(path) && path.iter().all(|part| part != "..");
    trace_with(path, |step| if is_plain { None } else { std::fs::read_link(step).ok() })
}

/// As [`trace`], where `link_at` gives the text of the link at a path, if there is one.
pub fn trace_with(path: &Path, link_at: impl Fn(&Path) -> Option<PathBuf>) -> Trace {
    const MOST_LINKS: usize = 40;
    let parts = |path: &Path| path.iter().map(OsStr::to_owned).collect::<VecDeque<_>>();
    let mut trace = Trace { end: "/".into(), ..Trace::default() };
    let mut left = parts(path);
    while let Some(part) = left.pop_front() {
        match part.as_bytes() {
            b"/" => trace.end = "/".into(),
            b"." => {}
            b".." => drop(trace.end.pop()),
            _ => {
                trace.end.push(part);
                trace.steps.push(trace.end.clone());
                if let Some(text) = link_at(&trace.end).filter(|_| trace.links.len() < MOST_LINKS) {
                    left = parts(&text).into_iter().chain(left).collect();
                    trace.links.push((trace.end.clone(), text));
                    trace.end.pop();
                }
            }
        }
    }
    trace
}

/// The names in an open folder, with their types and inode numbers.
pub fn entries(folder: BorrowedFd) -> io::Result<Vec<(OsString, FileType, u64)>> {
    let mut found = Vec::new();
    system::each_entry(folder, |name, listed, inode| {
        let name = OsStr::from_bytes(name.to_bytes());
        let kind = match listed {
            _ if name == "." || name == ".." => return,
            FileType::Unknown => {
                fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW).map_or(FileType::Unknown, |s| kind(&s))
            }
            known => known,
        };
        found.push((name.to_owned(), kind, inode));
    })?;
    Ok(found)
}

/// A number for a file's name. Each `RandomState` has keys of its own, from the kernel's randomness.
pub fn unguessable() -> u64 {
    std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), ())
}

pub fn kind(status: &Stat) -> FileType {
    FileType::from_raw_mode(status.st_mode)
}

/// The mode without the type.
#[allow(clippy::useless_conversion, reason = "the type of the field differs by platform")]
pub fn permissions(status: &Stat) -> u32 {
    u32::from(status.st_mode) & 0o7777
}

/// Whether `error` only says that nothing is at a path, or that a link is on the way to it.
pub fn is_absent(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::NOENT | Errno::NOTDIR | Errno::LOOP))
}

pub fn split(path: &Path) -> io::Result<(&Path, &OsStr)> {
    path.parent().zip(path.file_name()).ok_or_else(|| Errno::INVAL.into())
}

/// `path` as the system takes it together with a folder.
fn below(path: &Path) -> io::Result<&Path> {
    let path = path.strip_prefix("/").unwrap_or(path);
    if path.components().any(|part| part == Component::ParentDir) {
        return Err(Errno::XDEV.into());
    }
    Ok(if path.as_os_str().is_empty() { Path::new(".") } else { path })
}
