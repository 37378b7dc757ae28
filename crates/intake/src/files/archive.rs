//! Reads the entries of zip and tar files.

use std::cell::Cell;
use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};

use flate2::read::MultiGzDecoder;
use rustix::fs::FileType;
use scabbard_core::Problem;
use tar::EntryType;
use zip::ZipArchive;

use super::Limits;
use super::tree::{Tree, refusal};

/// The libraries keep headers in memory. One entry's may be this large, and all may have `USUAL_HEADER` each on top.
const LARGEST_HEADER: u64 = 1 << 20;
const USUAL_HEADER: u64 = 2 << 10;

pub(super) fn read(mut file: &File, tree: &mut Tree, limits: Limits) -> Result<(), Problem> {
    let mut start = Vec::new();
    file.rewind().and_then(|()| file.take(512).read_to_end(&mut start)).and_then(|_| file.rewind()).map_err(damaged)?;
    let headers = limits.entries().saturating_mul(USUAL_HEADER).saturating_add(LARGEST_HEADER);
    let file = BufReader::new(file);
    if start.starts_with(b"PK\x03\x04") || start.starts_with(b"PK\x05\x06") {
        read_zip(file, tree, headers)
    } else if start.starts_with(b"\x1f\x8b") {
        read_tar(MultiGzDecoder::new(file), tree, headers)
    } else if start.get(257..262) == Some(b"ustar") {
        read_tar(file, tree, headers)
    } else {
        Err(Problem::new("this is not a zip, tar or tar.gz file").hint("unpack it yourself, and name the folder"))
    }
}

fn read_zip(file: impl Read + Seek, tree: &mut Tree, headers: u64) -> Result<(), Problem> {
    let allowance = Cell::new(headers);
    let mut archive = ZipArchive::new(Metered { inner: file, allowance: &allowance }).map_err(damaged)?;
    allowance.set(u64::MAX);
    // The library keeps only the last entry of a name, and another program may show the first.
    if archive.has_duplicate_names() {
        return Err(damaged("a name is there twice"));
    }
    if archive.has_overlapping_entries().map_err(damaged)? {
        return Err(damaged("its entries overlap"));
    }
    for index in 0..archive.len() {
        let entry = archive.by_index_data(index).map_err(damaged)?;
        // Many archivers write UTF-8 and do not say so.
        let name = match str::from_utf8(entry.name_raw()) {
            Ok(name) => name.to_owned(),
            Err(_) => entry.name().map_err(damaged)?.into_owned(),
        };
        if entry.encrypted() {
            return Err(refusal(&name, "is encrypted"));
        }
        let mode = entry.unix_mode().unwrap_or_default();
        match FileType::from_raw_mode(mode as _) {
            FileType::Symlink => return Err(refusal(&name, "is a link")),
            FileType::RegularFile | FileType::Directory | FileType::Unknown => {}
            _ => return Err(refusal(&name, "is a special file")),
        }
        if name.ends_with('/') {
            add_folder(tree, &name)?;
        } else {
            add_file(tree, &name, mode, archive.by_index(index).map_err(damaged)?)?;
        }
    }
    Ok(())
}

fn read_tar(stream: impl Read, tree: &mut Tree, mut headers: u64) -> Result<(), Problem> {
    let allowance = Cell::new(0);
    let mut archive = tar::Archive::new(Metered { inner: stream, allowance: &allowance });
    let mut entries = archive.entries().map_err(damaged)?;
    loop {
        let allowed = headers.min(LARGEST_HEADER);
        allowance.set(allowed);
        let Some(mut entry) = entries.next().transpose().map_err(damaged)? else { break };
        headers -= allowed - allowance.replace(u64::MAX);
        let kind = entry.header().entry_type();
        if kind == EntryType::XGlobalHeader {
            continue;
        }
        let name = String::from_utf8(entry.path_bytes().into_owned())
            .map_err(|error| refusal(&String::from_utf8_lossy(error.as_bytes()), "has a name that is not UTF-8"))?;
        let mut extensions = entry.pax_extensions().map_err(damaged)?.into_iter().flatten().flatten();
        if extensions.any(|extension| extension.key_bytes().starts_with(b"GNU.sparse.")) {
            return Err(refusal(&name, "is a special file"));
        }
        match kind {
            EntryType::Directory => add_folder(tree, &name)?,
            EntryType::Regular if name.ends_with('/') => add_folder(tree, &name)?,
            EntryType::Regular => add_file(tree, &name, entry.header().mode().map_err(damaged)?, entry)?,
            EntryType::Symlink | EntryType::Link => return Err(refusal(&name, "is a link")),
            _ => return Err(refusal(&name, "is a special file")),
        }
    }
    // The checksum of gzip comes last.
    io::copy(&mut archive.into_inner(), &mut io::sink()).map(drop).map_err(damaged)
}

fn add_folder(tree: &mut Tree, name: &str) -> Result<(), Problem> {
    if is_in_git(name) || parts(name).next() == Some("__MACOSX") {
        tree.skip(name, &mut io::empty())
    } else {
        tree.folder(name)
    }
}

fn add_file(tree: &mut Tree, name: &str, mode: u32, mut content: impl Read) -> Result<(), Problem> {
    let mut start = Vec::new();
    content.by_ref().take(8).read_to_end(&mut start).map_err(damaged)?;
    // A file that only has the name of such litter is kept, and so is reviewed.
    let is_litter = parts(name).last().is_some_and(|last| {
        last.starts_with("._") && start.starts_with(b"\0\x05\x16\x07")
            || last == ".DS_Store" && start == b"\0\0\0\x01Bud1"
    });
    let mut content = start.as_slice().chain(content);
    if is_litter || is_in_git(name) { tree.skip(name, &mut content) } else { tree.file(name, mode, &mut content) }
}

/// At the top or in a wrapping folder. No signature covers git's metadata, and its settings can run programs.
fn is_in_git(name: &str) -> bool {
    parts(name).take(2).any(|part| part == ".git")
}

fn parts(name: &str) -> impl Iterator<Item = &str> {
    name.split('/').filter(|part| !matches!(*part, "" | "."))
}

fn damaged(cause: impl Display) -> Problem {
    Problem::new(format!("cannot unpack it: {cause}")).hint("download it again, or ask the publisher to pack it anew")
}

/// Fails once its allowance of bytes is used up.
struct Metered<'a, R> {
    inner: R,
    allowance: &'a Cell<u64>,
}

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        let left = self.allowance.get().checked_sub(count as u64);
        self.allowance.set(left.unwrap_or_default());
        left.map(|_| count).ok_or_else(|| io::Error::other("its headers and padding are larger than the limit"))
    }
}

impl<R: Seek> Seek for Metered<'_, R> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.inner.seek(to)
    }
}
