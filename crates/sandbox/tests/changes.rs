//! With the kernel's watch, a step misses nothing that a look at every file finds, and opens only what changed.
#![cfg(test)]

#[path = "../../recovery/tests/recovery/edits.rs"]
mod edits;
#[path = "../../recovery/tests/recovery/project.rs"]
mod project;

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Write};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use scabbard_recovery::{Point, Run, Undo, Watch, Witness};
use scabbard_sandbox::Changes;

use self::edits::{apply, changes, listing};
use self::project::{Going, Project};

/// The watches that are held.
type Held = Arc<Mutex<BTreeSet<i32>>>;

/// It refuses more than `most` watches.
struct Counted {
    changes: Changes,
    held: Held,
    most: usize,
}

/// Sees what is opened in some folders.
struct Opens(OwnedFd);

fn begin(project: &Project, most: usize) -> (Going, Held) {
    let (going, held) = (project.begin(), Held::default());
    going.session.track(|| Ok(Box::new(Counted { changes: Changes::new(None)?, held: held.clone(), most })));
    (going, held)
}

/// What a look at every file finds, and the latest step does not have.
fn missed(project: &Project, going: &Going) -> Vec<String> {
    let now = going.run.record(scabbard_core::event::Event::default()).unwrap();
    project.diff(going.run.id(), &Point::Before(project.event(&now)))
}

fn changed_by(project: &Project, going: &Going, work: impl FnOnce()) -> Vec<String> {
    let call = going.call(work);
    project.diff(going.run.id(), &Point::Step(project.event(&call)))
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::with_cases(60) })]

    #[test]
    fn a_step_equals_a_full_checkpoint(tree in changes(), all in [changes(), changes()], size in 1..12_usize, with_hard_links: bool) {
        let project = Project::new();
        // They make a step look at everything, which would hide its mistakes.
        let [tree, all] = [tree, all.concat()].map(|mut changes| {
            changes.retain(|(_, change)| with_hard_links || !matches!(change, edits::Change::HardLink(_)));
            changes
        });
        apply(&project.root, &tree);
        let ((going, held), mut calls) = (begin(&project, usize::MAX), Vec::new());
        // A name that is written and removed within one step leaves no sign of the file's other names.
        for some in all.chunks(if with_hard_links { 1 } else { size }).take(16) {
            calls.push((listing(&project.root), going.call(|| apply(&project.root, some))));
            prop_assert_eq!(missed(&project, &going), [""; 0]);
            let folders = listing(&project.root).values().filter(|(mode, _)| mode & 0o170_000 == 0o40_000).count();
            prop_assert_eq!(held.lock().unwrap().len(), folders);
        }
        let run = going.finish();
        if let Some((before, call)) = calls.get(calls.len() / 2) {
            project.recovery.undo(&run, &Point::Before(project.event(call)), &Undo::default()).unwrap();
            prop_assert_eq!(&listing(&project.root), before);
        }
    }
}

#[test]
fn a_step_opens_as_much_in_a_large_tree_as_in_a_small_one() {
    for width in [2, 20] {
        let project = Project::new();
        let folders: Vec<_> =
            (0..width * width).map(|count| format!("d{}/e{}", count / width, count % width)).collect();
        folders
            .iter()
            .for_each(|folder| ["a", "b"].iter().for_each(|name| project.write(&format!("{folder}/{name}"), "")));
        let (going, _) = begin(&project, usize::MAX);
        going.call(|| ());
        let opens = Opens::of(listing(&project.root).into_keys().filter(|path| path.is_dir()));
        going.call(|| {
            project.write("d1/e0/a", "new");
            opens.take();
        });
        assert_eq!(opens.take(), ["a", "d1", "e0"]);

        let store = Opens::of([project.recovery.state.root().join("snapshots")]);
        going.call(|| ());
        assert_eq!((opens.take(), store.take()), (vec![], vec![]));
    }
}

#[test]
fn what_changed_before_the_watch_began_is_in_the_first_step() {
    let project = Project::new();
    let going = project.begin();
    project.write("early/a", "");
    going.session.track(|| Ok(Box::new(Counted { changes: Changes::new(None)?, held: Held::default(), most: 9 })));
    assert_eq!(changed_by(&project, &going, || project.write("early/b", "")), ["added early/b"]);
    assert_eq!(missed(&project, &going), [""; 0]);
}

#[test]
fn a_file_that_stays_open_and_roots_that_are_files_are_followed() {
    let mut project = Project::new();
    let [root, late] = ["notes", "late"].map(|name| project.root.with_file_name(name));
    fs::write(&root, "").unwrap();
    project.scope.writable.extend([root.clone(), late.clone()]);
    project.scope.home = project.root.parent().unwrap().into();
    let mut log = File::create(project.root.join("log")).unwrap();
    let (going, _) = begin(&project, usize::MAX);
    assert_eq!(changed_by(&project, &going, || log.write_all(b"line").unwrap()), ["modified log"]);
    assert_eq!(changed_by(&project, &going, || fs::write(&late, "1").unwrap()), ["added ~/late"]);
    assert_eq!(
        changed_by(&project, &going, || fs::rename(&late, &root).unwrap()),
        ["deleted ~/late", "modified ~/notes"]
    );
    assert_eq!(changed_by(&project, &going, || fs::write(&root, "2").unwrap()), ["modified ~/notes"]);
}

#[test]
fn folders_that_are_left_out_are_not_watched() {
    let project = Project::new();
    project.write("node_modules/a/b", "");
    let (going, held) = begin(&project, usize::MAX);
    assert_eq!(changed_by(&project, &going, || project.write("node_modules/c", "")), [""; 0]);
    going.call(|| project.write("cache/inner/a", ""));
    assert_eq!(held.lock().unwrap().len(), 3);
    going.call(|| project.write("cache/CACHEDIR.TAG", ""));
    assert_eq!((held.lock().unwrap().len(), missed(&project, &going)), (1, vec![]));
}

#[test]
fn nothing_is_missed_when_the_queue_overflows() {
    let project = Project::new();
    project.write("quiet/a", "");
    let most: usize = fs::read_to_string("/proc/sys/fs/inotify/max_queued_events").unwrap().trim().parse().unwrap();
    let mut logs = ["x", "y"].map(|name| File::create(project.root.join(name)).unwrap());
    let (going, _) = begin(&project, usize::MAX);
    going.call(|| {
        (0..=most).for_each(|count| logs[count % 2].write_all(b".").unwrap());
        project.write("quiet/new/b", "");
    });
    assert_eq!(missed(&project, &going), [""; 0]);
    assert_eq!(changed_by(&project, &going, || project.write("quiet/new/b", "1")), ["modified quiet/new/b"]);
}

#[test]
fn nothing_is_missed_and_no_watch_is_kept_when_they_run_out() {
    let project = Project::new();
    let (going, held) = begin(&project, 2);
    going.call(|| project.write("a/b/c", ""));
    assert_eq!(changed_by(&project, &going, || project.write("a/b/c", "1")), ["modified a/b/c"]);
    assert!(held.lock().unwrap().is_empty());
}

#[test]
fn a_step_opens_no_secret_and_no_unread_memory_even_if_they_move() {
    let mut project = Project::new();
    let names = ["config/key", "config/AGENTS.md", "config/plain"];
    names.iter().for_each(|name| project.write(name, name));
    project.scope.secrets.push(project.root.join(names[0]));
    let (going, _) = begin(&project, usize::MAX);
    assert!(going.session.watched().eq([project.root.join(names[1]).as_path()]));
    let opens = Opens::of([project.root.join("config")]);
    going.call(|| fs::rename(project.root.join("config"), project.root.join("moved")).unwrap());
    assert_eq!(opens.take(), ["plain"]);
    assert_eq!(missed(&project, &going), [""; 0]);
}

impl Watch for Counted {
    fn add(&self, folder: BorrowedFd, entry: Option<&OsStr>) -> io::Result<i32> {
        let mut held = self.held.lock().unwrap();
        if held.len() >= self.most {
            return Err(io::ErrorKind::StorageFull.into());
        }
        self.changes.add(folder, entry).inspect(|watch| _ = held.insert(*watch))
    }

    fn remove(&self, watch: i32) {
        self.held.lock().unwrap().remove(&watch);
        self.changes.remove(watch);
    }

    fn drain(&self, each: &mut dyn FnMut(i32, Option<&OsStr>, bool)) -> bool {
        self.changes.drain(each)
    }
}

impl Opens {
    fn of(folders: impl IntoIterator<Item = PathBuf>) -> Self {
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).unwrap();
        folders.into_iter().for_each(|folder| _ = inotify::add_watch(&inotify, folder, WatchFlags::OPEN).unwrap());
        Self(inotify)
    }

    /// The names since the last call, in order and each once.
    fn take(&self) -> Vec<String> {
        let (mut buffer, mut names) = ([MaybeUninit::uninit(); 4096], BTreeSet::new());
        let mut events = inotify::Reader::new(&self.0, &mut buffer);
        while let Ok(event) = events.next() {
            names.extend(event.file_name().map(|name| name.to_string_lossy().into_owned()));
        }
        names.into_iter().collect()
    }
}
