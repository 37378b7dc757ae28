//! Mutated archives, archives of mutated entries, and mutated skills.

use std::fs;
use std::io::Write;
use std::os::unix::fs::MetadataExt;

use scabbard_fuzz::{Target, assert_readable};
use scabbard_intake::{Limits, Skill};
use tar::EntryType;
use zip::write::SimpleFileOptions;

use crate::archives::{gzip, in_each_format, unpacked};
use crate::{folder_with, listing};

const LIMITS: Limits = Limits { files: 8, bytes: 2000 };

/// Each name with its content, if the archive is accepted. `unpacked` checks that nothing appears outside.
fn contents(archive: &[u8]) -> Option<Vec<(String, Vec<u8>)>> {
    let scratch = unpacked(archive, LIMITS).inspect_err(assert_readable).ok()?;
    let into = scratch.path().join("a/into");
    let all = Vec::from_iter(listing(&into).into_iter().map(|name| {
        assert!(!name.contains(char::is_control) && !name.split('/').take(2).any(|part| part == ".git"), "{name}");
        assert_eq!(fs::metadata(into.join(&name)).unwrap().mode() & 0o7022, 0);
        let content = fs::read(into.join(&name)).unwrap_or_default();
        (name, content)
    }));
    assert!(all.iter().map(|(_, content)| content.len() as u64).sum::<u64>() <= LIMITS.bytes);
    assert!(all.iter().filter(|(name, _)| !name.ends_with('/')).count() as u64 <= LIMITS.files);
    Some(all)
}

/// Mends the checksum of each block that looks like a header, or few mutations would get past it.
fn with_checksums(bytes: &[u8]) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    for block in bytes.chunks_exact_mut(512).filter(|block| block[257..].starts_with(b"ustar")) {
        let mut header = tar::Header::from_byte_slice(block).clone();
        header.set_cksum();
        block.copy_from_slice(header.as_bytes());
    }
    bytes
}

/// A line is a tar file's letter for the kind of entry, a name, and after a bar any content or the target of a link.
fn entries(text: &str) -> impl Iterator<Item = (u8, &str, &str)> {
    let lines = text.split('\n').filter_map(|line| line.split_at_checked(1));
    lines.take(50).map(|(kind, rest)| {
        let (name, content) = rest.split_once('|').unwrap_or((rest, ""));
        (kind.as_bytes()[0], name, content)
    })
}

fn as_tar(text: &str) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for (kind, name, content) in entries(text) {
        let (mut header, kind) = (tar::Header::new_ustar(), EntryType::new(kind));
        builder.append_pax_extensions([("path", name.as_bytes())]).unwrap();
        drop(header.set_link_name_literal(if kind.is_file() { "" } else { content }));
        let content = if kind.is_file() { content } else { "" };
        header.set_entry_type(kind);
        header.set_mode(0o6777);
        header.set_size(content.len() as u64);
        header.set_cksum();
        builder.append(&header, content.as_bytes()).unwrap();
    }
    builder.into_inner().unwrap()
}

fn as_zip(text: &str) -> Option<Vec<u8>> {
    let (mut writer, options) = (zip::ZipWriter::new(std::io::Cursor::new(Vec::new())), SimpleFileOptions::default());
    for (kind, name, content) in entries(text) {
        match kind {
            b'0' => writer.start_file(name, options).ok().and_then(|()| writer.write_all(content.as_bytes()).ok()),
            b'2' => writer.add_symlink(name, content, options).ok(),
            b'5' => writer.start_file(format!("{name}/"), options).ok().filter(|()| !name.is_empty()),
            _ => None,
        }?;
    }
    Some(writer.finish().ok()?.into_inner())
}

#[test]
fn archive_entries() {
    Target::new("archive-entries", 400).run_text(|text| {
        let from_tar = contents(&as_tar(text));
        if let (Some(from_tar), Some(from_zip)) = (&from_tar, as_zip(text).and_then(|zip| contents(&zip))) {
            assert_eq!(*from_tar, from_zip);
        }
        from_tar.is_some()
    });
}

#[test]
fn archive_bytes() {
    let text = "5a\n0a/SKILL.md|text\n0é.sh|echo";
    let made = [as_tar(text), as_zip(text).unwrap(), as_zip("0a|b\n2link|a").unwrap()];
    let seeds = in_each_format(&[("SKILL.md", b"text"), ("scripts/run.sh", &[b'x'; 600])]).into_iter().chain(made);
    Target::new("archive-bytes", 800).seeds(seeds).run(|bytes| {
        let bytes = with_checksums(bytes);
        let plain = contents(&bytes);
        if plain.is_some() && bytes.get(257..262) == Some(b"ustar") && !bytes.starts_with(b"PK") {
            assert_eq!(plain, contents(&gzip(&bytes)));
        }
        plain.is_some()
    });
}

#[test]
fn skills() {
    Target::new("skills", 500).run(|bytes| {
        let scratch = folder_with(&[("notes/SKILL.md", bytes)]);
        Skill::read(&scratch.path().join("notes")).inspect_err(assert_readable).is_ok()
    });
}
