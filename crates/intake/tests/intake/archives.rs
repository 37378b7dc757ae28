use std::fs;
use std::io::{Cursor, Write};
use std::os::unix::fs::MetadataExt;

use flate2::write::GzEncoder;
use proptest::prelude::*;
use scabbard_core::Problem;
use scabbard_intake::{Limits, unpack};
use tar::EntryType::{self, Regular};
use tempfile::TempDir;
use zip::ZipWriter;
use zip::write::SimpleFileOptions;

use crate::{assert_refused, folder_with, listing, seeded};

const SMALL: Limits = Limits { files: 5, bytes: 1000 };

fn tar_of(entries: &[(&str, EntryType, &[u8])]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for (name, kind, content) in entries {
        let mut header = tar::Header::new_ustar();
        // The library's own setter refuses the names that matter here.
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_entry_type(*kind);
        header.set_mode(if name.ends_with(".sh") { 0o6777 } else { 0o666 });
        header.set_size(content.len() as u64);
        header.set_cksum();
        builder.append(&header, *content).unwrap();
    }
    builder.into_inner().unwrap()
}

fn zip_with(fill: impl FnOnce(&mut ZipWriter<Cursor<Vec<u8>>>), files: &[(&str, &[u8])]) -> Vec<u8> {
    let mut writer = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, content) in files {
        let mode = if name.ends_with(".sh") { 0o777 } else { 0o666 };
        writer.start_file(name, SimpleFileOptions::default().unix_permissions(mode)).unwrap();
        writer.write_all(content).unwrap();
    }
    fill(&mut writer);
    writer.finish().unwrap().into_inner()
}

pub(crate) fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

pub(crate) fn in_each_format(files: &[(&str, &[u8])]) -> [Vec<u8>; 3] {
    let tar = tar_of(&files.iter().map(|(name, content)| (*name, Regular, *content)).collect::<Vec<_>>());
    [zip_with(|_| {}, files), gzip(&tar), tar]
}

/// Sets the bytes at `offset` of each header of a zip file that starts with `signature`.
fn patch(zip: &mut [u8], signature: &[u8], offset: usize, bytes: &[u8]) {
    for at in 0..zip.len() {
        if zip[at..].starts_with(signature) {
            zip[at + offset..][..bytes.len()].copy_from_slice(bytes);
        }
    }
}

/// Unpacks to `a/into`, and checks that nothing else appears, and after a refusal nothing at all.
pub(crate) fn unpacked(archive: &[u8], limits: Limits) -> Result<TempDir, Problem> {
    let scratch = folder_with(&[("a/package", archive)]);
    let result = unpack(&scratch.path().join("a/package"), &scratch.path().join("a/into"), limits);
    let mut rest = listing(scratch.path());
    rest.retain(|name| result.is_err() || !name.starts_with("a/into/") || name.ends_with('@'));
    assert_eq!(rest, ["a/", "a/package"]);
    result.map(|()| scratch)
}

#[test]
fn each_format_gives_the_same_files_and_only_the_executable_bit() {
    for archive in in_each_format(&[("./SKILL.md", b"text"), ("scripts/é.sh", b"echo")]) {
        let scratch = unpacked(&archive, SMALL).unwrap();
        let into = scratch.path().join("a/into");
        assert_eq!(listing(&into), ["SKILL.md", "scripts/", "scripts/é.sh"]);
        assert_eq!(fs::read(into.join("SKILL.md")).unwrap(), b"text");
        let mode = |name| fs::metadata(into.join(name)).unwrap().mode() & 0o7122;
        assert_eq!((mode("SKILL.md"), mode("scripts/é.sh")), (0, 0o100));
    }
}

#[test]
fn a_bad_name_refuses_the_whole_archive() {
    for (name, why) in [
        ("../out", "leads outside"),
        ("b/../../out", "leads outside"),
        ("/proc/out", "absolute"),
        ("C:/out", "absolute"),
        ("..\\out", "backslash"),
        ("a\nb", "control character"),
        ("a\u{202e}dm.sh", "control character"),
        ("./first", "twice"),
        ("first/inner", "both a file and a folder"),
        ("folder", "both a file and a folder"),
        (".git/../../out", "leads outside"),
    ] {
        for archive in in_each_format(&[("first", b"1"), ("folder/second", b"2"), (name, b"3")]) {
            assert_refused(unpacked(&archive, SMALL), why);
        }
    }
    assert_refused(unpacked(&zip_with(|_| {}, &[(&"a/".repeat(70), b"")]), Limits::SKILL), "deeper than");
}

#[test]
fn nothing_is_written_before_the_last_entry_is_checked() {
    let scratch = folder_with(&[("package", tar_of(&[("good", Regular, b"1"), ("../bad", Regular, b"2")]))]);
    let into = scratch.path().join("into");
    fs::create_dir(&into).unwrap();
    fs::File::open(&into).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    assert_refused(unpack(&scratch.path().join("package"), &into, SMALL), "../bad");
    assert_eq!(fs::metadata(&into).unwrap().mtime(), 0);
}

#[test]
fn links_and_special_files_are_refused() {
    use EntryType::{Block, Char, Fifo, Link, Symlink};
    for (kind, why) in
        [(Symlink, "a link"), (Link, "a link"), (Char, "a special"), (Block, "a special"), (Fifo, "a special")]
    {
        assert_refused(
            unpacked(&tar_of(&[("good", Regular, b"1"), ("odd", kind, b"")]), SMALL),
            &format!("`odd` is {why}"),
        );
    }
    let zip = zip_with(|zip| zip.add_symlink("odd", "good", SimpleFileOptions::default()).unwrap(), &[("good", b"1")]);
    assert_refused(unpacked(&zip, SMALL), "`odd` is a link");
}

#[test]
fn limits_hold_to_the_byte_and_the_file() {
    let empty = ["1", "2", "3", "4", "5", "6"].map(|name| (name, &b""[..]));
    for (fits, exceeds, limit) in [
        (&[("a", &[0; 500][..]), ("b", &[0; 500])][..], &[("a", &[0; 500][..]), ("b", &[0; 501])][..], "1000 bytes"),
        (&empty[..5], &empty, "5 files"),
        (&[("a/b/c/d/e/f", b"")], &[("a/b/c/d/e/f/g", b"")], "5 folders"),
        (&[(".git/a", &[0; 1000])], &[(".git/a", &[0; 1001])], "1000 bytes"),
    ] {
        for (fits, exceeds) in in_each_format(fits).iter().zip(in_each_format(exceeds)) {
            unpacked(fits, SMALL).unwrap();
            assert_refused(unpacked(&exceeds, SMALL), limit);
        }
    }
}

#[test]
fn a_zip_that_lies_is_refused() {
    let mut small = zip_with(|_| {}, &[("bomb", &[0; 100_000])]);
    patch(&mut small, b"PK\x03\x04", 22, &10_u32.to_le_bytes());
    patch(&mut small, b"PK\x01\x02", 24, &10_u32.to_le_bytes());
    assert!(unpacked(&small, SMALL).is_err());

    let shared = zip_with(|zip| zip.shallow_copy_file("a", "b").unwrap(), &[("a", b"1")]);
    assert_refused(unpacked(&shared, SMALL), "overlap");

    let mut twice = zip_with(|_| {}, &[("a", b"1"), ("b", b"2")]);
    patch(&mut twice, b"PK\x03\x04", 30, b"a");
    patch(&mut twice, b"PK\x01\x02", 46, b"a");
    assert_refused(unpacked(&twice, SMALL), "twice");

    let mut locked = zip_with(|_| {}, &[("a", b"1")]);
    patch(&mut locked, b"PK\x03\x04", 6, &[1]);
    patch(&mut locked, b"PK\x01\x02", 8, &[1]);
    assert_refused(unpacked(&locked, SMALL), "encrypted");
}

#[test]
fn a_long_name_is_checked_like_any_other_and_a_huge_header_is_refused() {
    let named = |header: &[u8]| tar_of(&[("x", EntryType::XHeader, header), ("short", Regular, b"1")]);
    assert_eq!(listing(&unpacked(&named(b"13 path=long\n"), SMALL).unwrap().path().join("a/into")), ["long"]);
    assert_refused(unpacked(&named(b"13 path=../x\n"), SMALL), "leads outside");
    for kind in [EntryType::XHeader, EntryType::XGlobalHeader, EntryType::GNULongName, EntryType::Directory] {
        let archive = tar_of(&[("x", kind, &vec![b'a'; 2 << 20]), ("short", Regular, b"1")]);
        assert_refused(unpacked(&archive, Limits::SKILL), "larger than the limit");
    }
}

#[test]
fn litter_is_dropped_only_if_it_is_what_its_name_says() {
    let archive = tar_of(&[
        ("pax_global_header", EntryType::XGlobalHeader, b"15 comment=abc\n"),
        ("__MACOSX/", EntryType::Directory, b""),
        ("__MACOSX/s/._SKILL.md", Regular, b"\0\x05\x16\x07\0\x02\0\0"),
        ("s/.DS_Store", Regular, b"\0\0\0\x01Bud1"),
        ("s/.git/config", Regular, b"[core]"),
        ("s/._script", Regular, b"echo"),
        ("s/SKILL.md", Regular, b"text"),
    ]);
    assert_eq!(listing(&unpacked(&archive, SMALL).unwrap().path().join("a/into")), ["s/", "s/._script", "s/SKILL.md"]);
}

#[test]
fn a_damaged_archive_is_refused() {
    for archive in in_each_format(&[("a", &[7; 900])]) {
        assert!(unpacked(&archive[..archive.len() / 2], SMALL).is_err());
    }
    let mut wrong_sum = gzip(&tar_of(&[("a", Regular, b"1")]));
    *wrong_sum.iter_mut().nth_back(6).unwrap() ^= 1;
    assert_refused(unpacked(&wrong_sum, SMALL), "checksum");
    assert_refused(unpacked(b"<html>Not found</html>", SMALL), "not a zip, tar or tar.gz");
}

#[test]
fn a_folder_that_holds_something_is_left_alone() {
    let scratch = folder_with(&[("package", tar_of(&[("a", Regular, b"1")])), ("into/old", Vec::new())]);
    assert_refused(unpack(&scratch.path().join("package"), &scratch.path().join("into"), SMALL), "not empty");
    assert_eq!(listing(&scratch.path().join("into")), ["old"]);
}

proptest! {
    #![proptest_config(seeded(120))]

    #[test]
    fn no_name_leads_outside(names in prop::collection::btree_set(r"(a|b|\.|\.\.|\\|\.git)(/(a|b|\.|\.\.|)){0,2}", 1..4)) {
        let files: Vec<_> = names.iter().map(|name| (name.as_str(), &b"x"[..])).collect();
        let escapes = names.iter().any(|name| name.split('/').any(|part| part == ".."));
        for archive in in_each_format(&files) {
            prop_assert!(unpacked(&archive, SMALL).is_err() || !escapes);
        }
    }

    #[test]
    fn changed_bytes_never_take_it_past_the_limit(changes in prop::collection::vec(any::<(usize, u8)>(), 1..4)) {
        for mut archive in in_each_format(&[("b/one", &[1; 400]), ("two", &[2; 400])]) {
            let length = archive.len();
            changes.iter().for_each(|(at, byte)| archive[at % length] = *byte);
            if let Ok(scratch) = unpacked(&archive, SMALL) {
                let into = scratch.path().join("a/into");
                let files = listing(&into).into_iter().filter_map(|name| fs::read(into.join(name)).ok());
                prop_assert!(files.map(|content| content.len()).sum::<usize>() <= 1000);
            }
        }
    }
}
