//! Turns an archive or a folder into a tree of plain files.

mod archive;
pub(crate) mod folder;
mod tree;

use std::fs::File;
use std::io::Read;
use std::path::Path;

use rustix::fs::{Mode, OFlags};
use scabbard_core::Problem;

use self::folder::Node;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Limits {
    /// There may be as many folders again.
    pub files: u64,
    /// Of all files together, as unpacked.
    pub bytes: u64,
}

impl Limits {
    pub const SKILL: Self = Self { files: 10_000, bytes: 1 << 30 };

    /// Files, folders, and what an archiver may add for each.
    fn entries(self) -> u64 {
        self.files.saturating_add(1).saturating_mul(4)
    }
}

/// Unpacks a zip, tar or tar.gz file. `into` must be missing or empty, and is as it was after a failure. Nobody else
/// may be able to write there.
pub fn unpack(archive: &Path, into: &Path, limits: Limits) -> Result<(), Problem> {
    let file = open_file(archive)?;
    tree::build(into, limits, |tree| archive::read(&file, tree, limits))
        .map_err(|problem| problem.within(archive.display().to_string()))
}

/// Copies a folder but for its own `.git`, with the guarantees of [`unpack`]. A link becomes what it leads to.
pub fn copy_folder(from: &Path, into: &Path, limits: Limits) -> Result<(), Problem> {
    let real = from.canonicalize().map_err(|error| Problem::io("read", from, error))?;
    let target = std::path::absolute(into).map_err(|error| Problem::io("make", into, error))?;
    if target.ancestors().find_map(|path| path.canonicalize().ok()).is_some_and(|path| path.starts_with(&real)) {
        return Err(Problem::new(format!("cannot copy {} into itself", from.display()))
            .hint("name the folder that holds only the skill or server"));
    }
    let copy = |tree: &mut tree::Tree| {
        folder::walk(&real, &mut |name, node| match node {
            Node::Folder => tree.folder(name),
            Node::File { mut content, mode } => tree.file(name, mode, &mut content),
        })
    };
    tree::build(into, limits, copy).map_err(|problem| problem.within(from.display().to_string()))
}

/// The text of a file of at most `mebibytes`. Bytes that are not UTF-8 are replaced, as clients do.
pub(crate) fn read_text(path: &Path, mebibytes: u64) -> Result<String, Problem> {
    let (mut bytes, limit) = (Vec::new(), mebibytes << 20);
    open_file(path)?.take(limit + 1).read_to_end(&mut bytes).map_err(|error| Problem::io("read", path, error))?;
    if bytes.len() as u64 > limit {
        return Err(Problem::io("read", path, format!("it is larger than the limit of {mebibytes} MiB")));
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

fn open_file(path: &Path) -> Result<File, Problem> {
    // A pipe would block an ordinary open for ever.
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let opened = rustix::fs::open(path, flags, Mode::empty()).map_err(|error| Problem::io("read", path, error));
    Some(File::from(opened?))
        .filter(|file| file.metadata().is_ok_and(|status| status.is_file()))
        .ok_or_else(|| Problem::io("read", path, "it is not an ordinary file"))
}
