//! Random changes to a tree, and what it then holds.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use proptest::prelude::*;
use scabbard_store::files::Folder;

const NAMES: [&[u8]; 6] = [b"a", b"b", b".git", b"with space\n", b"\xff\xfe", b"-\xc3\xa9"];

#[derive(Debug, Clone)]
pub(crate) enum Change {
    Write(Vec<u8>),
    Folder,
    Link(PathBuf),
    HardLink(PathBuf),
    Move(PathBuf),
    Mode(u32),
    Remove,
}

fn path() -> impl Strategy<Value = PathBuf> {
    prop::collection::vec(prop::sample::select(&NAMES[..]), 1..4)
        .prop_map(|names| names.into_iter().map(OsStr::from_bytes).collect())
}

pub(crate) fn changes() -> impl Strategy<Value = Vec<(PathBuf, Change)>> {
    let change = prop_oneof![
        4 => prop::collection::vec(any::<u8>(), 0..40).prop_map(Change::Write),
        1 => Just(Change::Folder),
        1 => path().prop_map(Change::Link),
        1 => path().prop_map(Change::HardLink),
        2 => path().prop_map(Change::Move),
        2 => (0..0o2000_u32).prop_map(Change::Mode),
        2 => Just(Change::Remove),
    ];
    prop::collection::vec((path(), change), 0..40)
}

/// Many changes make no sense where they fall, and fail. All stays readable to its owner, so that it can be compared.
pub(crate) fn apply(root: &Path, changes: &[(PathBuf, Change)]) {
    for (path, change) in changes {
        let path = root.join(path);
        let _ = fs::create_dir_all(path.parent().unwrap());
        let _ = match change {
            Change::Write(content) => fs::write(&path, content),
            Change::Folder => fs::create_dir(&path),
            Change::Link(to) => symlink(to, &path),
            Change::HardLink(to) => fs::hard_link(root.join(to), &path),
            Change::Move(to) => fs::rename(&path, root.join(to)),
            Change::Mode(mode) => {
                fs::set_permissions(&path, PermissionsExt::from_mode(mode | if path.is_dir() { 0o500 } else { 0o400 }))
            }
            Change::Remove => Folder::host().unwrap().remove(&path),
        };
    }
}

/// Each path's type and mode, and its content or the text of its link.
pub(crate) fn listing(root: &Path) -> BTreeMap<PathBuf, (u32, Vec<u8>)> {
    let (mut found, mut waiting) = (BTreeMap::new(), vec![root.to_owned()]);
    while let Some(path) = waiting.pop() {
        let status = path.symlink_metadata().unwrap();
        let mut content = Vec::new();
        if status.is_dir() {
            waiting.extend(fs::read_dir(&path).unwrap().map(|entry| entry.unwrap().path()));
        } else {
            content = fs::read_link(&path)
                .map_or_else(|_| fs::read(&path).unwrap(), |text| text.as_os_str().as_bytes().into());
        }
        found.insert(path, (status.permissions().mode(), content));
    }
    found
}
