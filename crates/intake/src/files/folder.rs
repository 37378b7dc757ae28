//! Walks a folder that someone else may be changing, and never leaves it.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags, openat, statat};
use scabbard_core::Problem;

use super::tree::{DEEPEST, refusal};

pub(crate) enum Node {
    Folder,
    File { content: File, mode: u32 },
}

type Visit<'a> = dyn FnMut(&str, Node) -> Result<(), Problem> + 'a;

/// Visits all but the top `.git`, in the order of the names. Links can multiply a tree, so `visit` must count.
pub(crate) fn walk(root: &Path, visit: &mut Visit) -> Result<(), Problem> {
    let unreadable = |error: io::Error| Problem::io("read", root, error);
    let path = root.canonicalize().map_err(unreadable)?;
    let handle = rustix::fs::open(&path, OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty());
    let root = Root { path, handle: handle.map_err(|error| unreadable(error.into()))? };
    root.descend("", Path::new(""), &mut Vec::new(), visit)
}

struct Root {
    path: PathBuf,
    handle: OwnedFd,
}

impl Root {
    /// `prefix` is the folder's name as the visitor sees it, and `real` is where it lies, with no link on the way.
    fn descend(&self, prefix: &str, real: &Path, above: &mut Vec<PathBuf>, visit: &mut Visit) -> Result<(), Problem> {
        if above.iter().any(|folder| folder == real) {
            return Err(refusal(prefix, "is a link to a folder that holds it"));
        }
        if above.len() > DEEPEST {
            return Err(refusal(prefix, &format!("lies deeper than the limit of {DEEPEST} folders")));
        }
        above.push(real.into());
        for entry in self.list(real).map_err(|error| Problem::io("read", &self.path.join(real), error))? {
            if prefix.is_empty() && entry == b".git" {
                continue;
            }
            let name = format!("{prefix}{}", String::from_utf8_lossy(&entry));
            if str::from_utf8(&entry).is_err() {
                return Err(refusal(&name, "has a name that is not UTF-8"));
            }
            let unreadable = |error| Problem::io("read", name.as_ref(), error);
            let mut real = real.join(OsStr::from_bytes(&entry));
            let mut kind = self.kind(&real).map_err(unreadable)?;
            if kind == FileType::Symlink {
                real = self.follow(&real).map_err(|reason| refusal(&name, reason))?;
                kind = self.kind(&real).map_err(unreadable)?;
            }
            if kind == FileType::Directory {
                visit(&name, Node::Folder)?;
                self.descend(&format!("{name}/"), &real, above, visit)?;
                continue;
            }
            // Opening a device can have an effect, so the kind is checked both before and after.
            let special = || refusal(&name, "is a special file");
            if kind != FileType::RegularFile {
                return Err(special());
            }
            let content = File::from(self.open(&real).map_err(unreadable)?);
            let status = content.metadata().map_err(unreadable)?;
            if !status.is_file() {
                return Err(special());
            }
            visit(&name, Node::File { content, mode: status.mode() })?;
        }
        above.pop();
        Ok(())
    }

    /// The answer may be out of date at once. That is harmless, for [`Self::open`] follows no link.
    fn follow(&self, link: &Path) -> Result<PathBuf, &'static str> {
        let end = self.path.join(link).canonicalize().map_err(|_| "is a link that leads nowhere")?;
        let inside = end.strip_prefix(&self.path).map_err(|_| "is a link that leads outside the folder")?;
        if inside.starts_with(".git") { Err("is a link into git's metadata") } else { Ok(inside.into()) }
    }

    fn open(&self, real: &Path) -> io::Result<OwnedFd> {
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let step = |folder: OwnedFd, part| openat(folder, part, flags, Mode::empty());
        Ok(real.iter().try_fold(self.handle.try_clone()?, step)?)
    }

    fn kind(&self, real: &Path) -> io::Result<FileType> {
        let status = statat(&self.handle, Path::new(".").join(real), AtFlags::SYMLINK_NOFOLLOW)?;
        Ok(FileType::from_raw_mode(status.st_mode))
    }

    fn list(&self, real: &Path) -> io::Result<Vec<Vec<u8>>> {
        let entries = Dir::read_from(self.open(real)?)?.map(|entry| Ok(entry?.file_name().to_bytes().to_vec()));
        let mut names = entries.collect::<io::Result<Vec<_>>>()?;
        names.retain(|name| name != b"." && name != b"..");
        names.sort();
        Ok(names)
    }
}
