//! What steps leave in the store stays bounded, and an older store opens whole.
#![cfg(test)]

use std::collections::HashSet;
use std::fs;
use std::path::Path;

use scabbard_core::label::Labels;
use scabbard_store::State;
use scabbard_store::snapshots::{FileChange, Snapshots, Span, Step, StepMark};

const RUN: &str = "3f9c";

/// With one run.
fn store() -> (tempfile::TempDir, State, Snapshots) {
    let folder = tempfile::tempdir().unwrap();
    let state = State::open(folder.path()).unwrap();
    let store = Snapshots::open(&state).unwrap();
    let mut writer = store.writer();
    let start = writer.put(b"start".into()).unwrap();
    writer.finish().unwrap();
    let (untrusted, end, ended) = (None, None, None);
    let span = Span {
        run: RUN.into(),
        scope: (),
        start,
        untrusted,
        end,
        began: 0,
        ended,
        late: false,
        kept: true,
        sound: true,
    };
    store.save("/project".as_ref(), &span, &[change("/old")]).unwrap();
    (folder, state, store)
}

fn change(path: &str) -> FileChange {
    FileChange { path: path.into(), run: RUN.into(), change: "added".into(), labels: Labels::default(), content: None }
}

fn add_step(store: &Snapshots, number: u32, changes: &[FileChange]) {
    let mark = StepMark { time: number.into(), seq: number.into(), cause: None };
    store.add_step(RUN, &Step { number, id: store.name(b""), mark }, changes).unwrap();
}

fn index(state: &State) -> rusqlite::Connection {
    rusqlite::Connection::open(state.root().join("snapshots/index.db")).unwrap()
}

#[test]
fn a_store_of_the_first_version_keeps_what_it_has_and_takes_steps() {
    let (_folder, state, store) = store();
    drop(store);
    index(&state)
        .execute_batch("DROP TABLE steps; DROP TABLE step_changes; DROP TABLE loose; PRAGMA user_version = 1")
        .unwrap();
    let store = Snapshots::open(&state).unwrap();
    assert_eq!(store.get(store.span::<()>(RUN).unwrap().unwrap().start).unwrap(), b"start");
    assert_eq!(store.changes_to("/old".as_ref(), 3).unwrap().len(), 1);
    add_step(&store, 1, &[]);
    assert_eq!(store.steps(RUN).unwrap().len(), 1);
}

#[test]
fn old_steps_are_thinned_out() {
    let (_folder, _, store) = store();
    let numbers = || Vec::from_iter(store.steps(RUN).unwrap().iter().map(|step| step.number));
    (1..=1000).for_each(|number| add_step(&store, number, &[]));
    assert_eq!(numbers().len(), 1000);
    add_step(&store, 1001, &[]);
    assert_eq!(numbers(), Vec::from_iter((2..=500).step_by(2).chain(501..=1001)));
    (1002..=2000).for_each(|number| add_step(&store, number, &[]));
    assert!(numbers().len() <= 1000 && numbers()[0] < 100 && numbers().ends_with(&Vec::from_iter(1501..=2000)));
}

#[test]
fn only_the_latest_changes_of_a_path_and_of_a_run_are_remembered() {
    let (_folder, state, store) = store();
    let steps_of =
        |path: &str| Vec::from_iter(store.step_changes_to(Path::new(path)).unwrap().iter().map(|(_, mark)| mark.seq));
    (1..=5).for_each(|number| add_step(&store, number, &[change("/hot")]));
    assert_eq!(steps_of("/hot"), [5, 4, 3]);
    for number in 6..=11 {
        add_step(&store, number, &Vec::from_iter((0..10_001).map(|file| change(&format!("/{number}/{file}")))));
    }
    let count: u32 = index(&state).query_row("SELECT count(*) FROM step_changes", [], |row| row.get(0)).unwrap();
    assert_eq!((count, steps_of("/6/0"), steps_of("/11/0")), (50_000, vec![], vec![11]));
}

#[test]
fn small_objects_share_a_pack_and_are_swept_wherever_they_lie() {
    let (_folder, state, store) = store();
    let put = |byte| {
        let mut writer = store.quick_writer();
        let id = writer.put(vec![byte; 10_000]).unwrap();
        writer.finish().map(|()| id).unwrap()
    };
    let ids = Vec::from_iter((0..150).map(put));
    assert_eq!(fs::read_dir(state.root().join("snapshots/packs")).unwrap().count(), 2);
    store.sweep(&HashSet::from([ids[0], ids[149]])).unwrap();
    assert_eq!([ids[0], ids[149]].map(|id| store.get(id).unwrap()), [vec![0; 10_000], vec![149; 10_000]]);
    assert!(store.size().unwrap() < 21_000);
}
