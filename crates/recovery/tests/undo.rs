//! Whatever is done to a tree, undo brings back every byte, and undoing that brings back the changes.
#![cfg(test)]

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use scabbard_core::Problem;
use scabbard_core::event::{Event, RUN_END};
use scabbard_core::label::Labels;
use scabbard_recovery::{Commits, Edit, Limits, Point, Recovery, Run, Scope, Undo, Witness};
use scabbard_store::files::Folder;
use scabbard_store::memory::Provenance;
use scabbard_store::{Chain, State};

const NAMES: [&[u8]; 6] = [b"a", b"b", b".git", b"with space\n", b"\xff\xfe", b"-\xc3\xa9"];

#[derive(Debug, Clone)]
enum Change {
    Write(Vec<u8>),
    Folder,
    Link(PathBuf),
    HardLink(PathBuf),
    Move(PathBuf),
    Mode(u32),
    Remove,
}

struct Recorded(String, RefCell<Chain>);
struct NoGit;

fn path() -> impl Strategy<Value = PathBuf> {
    prop::collection::vec(prop::sample::select(&NAMES[..]), 1..4)
        .prop_map(|names| names.into_iter().map(OsStr::from_bytes).collect())
}

fn changes() -> impl Strategy<Value = Vec<(PathBuf, Change)>> {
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
fn apply(root: &Path, changes: &[(PathBuf, Change)]) {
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
fn listing(root: &Path) -> BTreeMap<PathBuf, (u32, Vec<u8>)> {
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

/// Returns the run's id.
fn run(recovery: &Recovery, root: &Path, changes: &[(PathBuf, Change)]) -> String {
    let scope = Scope {
        workspace: root.into(),
        writable: vec![root.into()],
        undo: Some(Limits::default()),
        ..Scope::default()
    };
    let start = recovery.start(scope, false, None).unwrap();
    let chain = Chain::begin(&recovery.state, Event::default()).unwrap();
    let run = Recorded(chain.run().into(), chain.into());
    let session = start.begin(&run).unwrap();
    apply(root, changes);
    session.finish(&run).unwrap();
    run.1.borrow_mut().finish([Event { action: RUN_END.into(), ..Event::default() }]).unwrap();
    run.0
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..Config::with_cases(150) })]

    #[test]
    fn runs_are_undone_to_the_byte_and_so_is_an_undo(tree in changes(), first in changes(), second in changes()) {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap().join("project");
        let recovery = Recovery { state: State::open(&folder.path().join("state")).unwrap(), user: "ada".into(), commits: &NoGit };
        let undo = |run: &str| {
            let undone = recovery.undo(run, &Point::Start, &Undo::default()).unwrap();
            assert_eq!(undone.left, []);
            undone.id
        };
        fs::create_dir(&root).unwrap();
        apply(&root, &tree);
        let start = listing(&root);
        let (first, between) = (run(&recovery, &root, &first), listing(&root));
        undo(&run(&recovery, &root, &second));
        prop_assert_eq!(&listing(&root), &between);
        let undoing = undo(&first);
        prop_assert_eq!(&listing(&root), &start);
        undoing.map(|id| undo(&id));
        prop_assert_eq!(&listing(&root), &between);
        Folder::host().unwrap().remove(&root).unwrap();
    }
}

impl Witness for Recorded {
    fn record(&self, event: Event) -> Result<String, Problem> {
        self.1.borrow_mut().append([event])
    }
}

impl Run for Recorded {
    fn id(&self) -> &str {
        &self.0
    }

    fn labels(&self) -> Labels {
        Labels::default()
    }

    fn judge_write(&self, _: &str, _: bool) -> Result<Provenance, Box<Provenance>> {
        Ok(Provenance::default())
    }
}

impl Commits for NoGit {
    fn tips(&self, _: &Path) -> Vec<String> {
        Vec::new()
    }

    fn explain(&self, _: &[String], edits: Vec<Edit>) -> Vec<bool> {
        vec![false; edits.len()]
    }

    fn committed_since(&self, _: &Path, _: &[String], _: Vec<PathBuf>) -> Vec<Vec<u8>> {
        Vec::new()
    }
}
