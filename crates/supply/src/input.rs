//! Reads a file that someone else may have put there: it never waits on a pipe, and stops at a limit.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use rustix::fs::{Mode, OFlags};
use scabbard_core::Problem;

use crate::MOST_BYTES;

pub(crate) const MIB: u64 = 1 << 20;
pub(crate) const READING: OFlags = OFlags::RDONLY.union(OFlags::NONBLOCK).union(OFlags::NOCTTY).union(OFlags::CLOEXEC);

/// A file to sign or verify.
pub fn read_artifact(path: &Path) -> Result<Vec<u8>, Problem> {
    read(path, OFlags::empty(), MOST_BYTES).map_err(|error| Problem::io("read", path, error))
}

/// A key, a certificate or a trusted root. The user names these, so a pipe may bring one that is not on the disk.
pub fn read_text(path: &Path) -> Result<String, Problem> {
    let bytes = File::open(path).and_then(|file| bounded(file, 4 * MIB));
    let bytes = bytes.map_err(|error| Problem::io("read", path, error))?;
    if bytes.starts_with(b"\xff\xfe") || bytes.starts_with(b"\xfe\xff") {
        return Err(Problem::io("read", path, "it is UTF-16; save it as UTF-8"));
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

pub(crate) fn read(path: &Path, flags: OFlags, limit: u64) -> io::Result<Vec<u8>> {
    let file = File::from(rustix::fs::open(path, READING | flags, Mode::empty())?);
    match file.metadata()? {
        status if !status.is_file() => Err(io::Error::other("it is not a file")),
        status if status.len() > limit => Err(too_large(limit)),
        _ => bounded(file, limit),
    }
}

fn bounded(file: File, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    match file.take(limit + 1).read_to_end(&mut bytes)? as u64 > limit {
        true => Err(too_large(limit)),
        false => Ok(bytes),
    }
}

fn too_large(limit: u64) -> io::Error {
    io::Error::other(format!("it is larger than the limit of {} MiB", limit / MIB))
}
