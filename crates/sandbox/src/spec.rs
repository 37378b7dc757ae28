//! What a sandbox's file system is made of.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// Where Scabbard's own files appear inside.
pub const OWN_FOLDER: &str = "/run/scabbard";
/// Where the sandbox reaches its supervisor.
pub const ASK_SOCKET: &str = "/run/scabbard/ask.sock";

/// One piece of the view. Paths are absolute and hold no links. Of two pieces at one place, the later shows.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Mount {
    target: OsString,
    pub(crate) content: Content,
    pub(crate) covers: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Content {
    /// A file or folder of the host.
    Host { source: OsString, writable: bool },
    /// A writable folder in memory.
    Scratch,
    /// A read-only file.
    File(#[serde(with = "serde_bytes")] Vec<u8>),
    /// A read-only file that can be run.
    Script(String),
    /// An ordinary file, in a folder that is not the host's.
    Copy(#[serde(with = "serde_bytes")] Vec<u8>),
    /// A symbolic link.
    Link(OsString),
    /// A folder of the host whose changes go to `changes`, or to memory.
    Overlay { lower: OsString, changes: Option<OsString> },
    /// An empty folder, or a file that cannot be opened.
    Nothing,
    /// What is there, but read-only.
    ReadOnly,
    /// What lies at this path inside, read-only. Unlike the host's, that can be reached once the sandbox is built.
    Inside(OsString),
    /// The host's file under its own path, beside the copy of it that a sandbox without namespaces has elsewhere.
    Original,
}

impl Mount {
    /// Puts `content` at `target`, making the place if it is missing.
    pub fn new(target: impl Into<PathBuf>, content: Content) -> Self {
        Self { target: target.into().into(), content, covers: false }
    }

    /// Puts `content` over what is at `target`, and does nothing if nothing is.
    pub fn cover(target: impl Into<PathBuf>, content: Content) -> Self {
        Self { covers: true, ..Self::new(target, content) }
    }

    /// Shows a path of the host in its own place.
    pub fn show(path: &Path, writable: bool) -> Self {
        Self::new(path, Content::Host { source: path.into(), writable })
    }

    pub fn is_link(&self) -> bool {
        matches!(self.content, Content::Link(_))
    }

    pub fn target(&self) -> &Path {
        Path::new(&self.target)
    }
}
