//! What is at a guarded path, read and written without trusting the tree around it.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use rustix::fs::FileType;

use crate::files::{Folder, is_absent, kind, permissions};

const LARGEST: u64 = 4 << 20;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Node {
    Missing,
    Folder,
    File {
        content: Vec<u8>,
        mode: u32,
    },
    Link(PathBuf),
    /// A pipe, a socket, or a file too large to keep, known by its inode and the time of its last change.
    Other(u64, i64, i64),
}

impl Node {
    pub(super) fn read(host: &Folder, path: &Path) -> io::Result<Self> {
        let read = || {
            let status = host.status(path)?;
            Ok(match kind(&status) {
                FileType::Directory => Self::Folder,
                FileType::Symlink => Self::Link(host.read_link(path)?),
                FileType::RegularFile if status.st_size.unsigned_abs() <= LARGEST => {
                    Self::File { content: host.read(path, LARGEST)?, mode: permissions(&status) & 0o777 }
                }
                _ => Self::Other(status.st_ino, status.st_ctime, status.st_ctime_nsec as _),
            })
        };
        read().or_else(|error: io::Error| if is_absent(&error) { Ok(Self::Missing) } else { Err(error) })
    }

    /// Puts this at `path`. What cannot be put back is removed.
    pub(super) fn write(&self, host: &Folder, path: &Path) -> io::Result<()> {
        match self.replace(host, path) {
            // A run can fill the disk, and must not keep its change by that. The blocks that the change has may do.
            Err(error) if matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) => {
                self.overwrite(host, path).or_else(|_| host.remove(path).and_then(|()| self.replace(host, path)))
            }
            other => other,
        }
    }

    fn overwrite(&self, host: &Folder, path: &Path) -> io::Result<()> {
        match self {
            Self::File { content, mode } if host.status(path)?.st_nlink == 1 => {
                host.overwrite(path, content).and_then(|()| host.set_mode(path, *mode))
            }
            _ => Err(ErrorKind::Unsupported.into()),
        }
    }

    fn replace(&self, host: &Folder, path: &Path) -> io::Result<()> {
        match self {
            Self::File { content, mode } => host.write(path, content, *mode),
            Self::Link(text) => host.link(path, text),
            Self::Missing | Self::Folder | Self::Other(..) => host.remove(path),
        }
    }

    pub(super) fn text(&self) -> Option<&str> {
        match self {
            Self::File { content, .. } => std::str::from_utf8(content).ok(),
            _ => None,
        }
    }

    /// A file with this text, and this one's mode.
    pub(super) fn with_text(&self, text: String) -> Self {
        let mode = if let Self::File { mode, .. } = self { *mode } else { 0o644 };
        Self::File { content: text.into_bytes(), mode }
    }

    /// Whether this does nothing that `known` does not: it is the same, but for permissions other than to execute.
    pub(super) fn is_within(&self, known: &Self) -> bool {
        match (self, known) {
            (Self::File { content, mode }, Self::File { content: old, mode: old_mode }) => {
                content == old && mode & !old_mode & 0o100 == 0
            }
            _ => self == known,
        }
    }
}
