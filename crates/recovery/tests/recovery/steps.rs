//! Going back to a step, telling its story, and keeping steps bounded. With no watch, each looks at every file.

use std::{fs, io};

use scabbard_core::event::Event;
use scabbard_recovery::{Limits, Point, Run, Undo, Witness};
use scabbard_store::snapshots::{Snapshots, Step};

use crate::project::{Going, Project};

const MEGABYTE: u64 = 1 << 20;

fn begin(project: &Project) -> Going {
    let going = project.begin();
    going.session.track(|| Err(io::ErrorKind::Unsupported.into()));
    going
}

fn store(project: &Project) -> Snapshots {
    Snapshots::open(&project.recovery.state).unwrap()
}

fn steps(project: &Project, run: &str) -> Vec<Step> {
    store(project).steps(run).unwrap()
}

fn read(project: &Project, name: &str) -> Option<String> {
    fs::read_to_string(project.root.join(name)).ok()
}

fn why(project: &Project, name: &str) -> String {
    project.recovery.why_path(&project.root.join(name), name, "").unwrap().unwrap().lines().join("\n")
}

fn prompt(going: &Going, hash: &str) {
    let (intent, reason) = (Some(hash.into()), Some("it counts as the user's".into()));
    going.run.record(Event { action: "prompt".into(), intent, reason, ..Event::default() }).unwrap();
}

#[test]
fn undo_goes_to_the_last_step_before_an_event_of_a_nested_run_too() {
    let project = Project::new();
    let going = begin(&project);
    let nested = project.chain(Some(going.run.id()));
    let first = going.call(|| project.write("a", "1"));
    let second = going.call_in(&nested, || project.write("a", "2"));
    let third = going.call(|| project.write("a", "3"));
    let run = going.finish();
    for (call, content, which) in
        [(&third, Some("2"), "step 2"), (&second, Some("1"), "step 1"), (&first, None, "start")]
    {
        let mut undo = Undo::default();
        undo.force = true;
        let undone = project.recovery.undo(&run, &Point::Before(project.event(call)), &undo).unwrap();
        assert_eq!(read(&project, "a").as_deref(), content);
        assert!(undone.notices[0].contains(which), "{:?}", undone.notices);
    }
}

#[test]
fn the_later_of_a_step_and_the_untrusted_checkpoint_counts() {
    let project = Project::new();
    let going = begin(&project);
    going.call(|| project.write("a", ""));
    project.write("b", "");
    going.session.before_untrusted(&going.run).unwrap();
    let label = going.run.record(Event { action: "label".into(), ..Event::default() }).unwrap();
    going.call(|| project.write("c", ""));
    let last = going.call(|| project.write("d", ""));
    let run = going.finish();
    assert_eq!(project.diff(&run, &Point::Before(project.event(&label))), ["added c", "added d"]);
    assert_eq!(project.diff(&run, &Point::Before(project.event(&last))), ["added d"]);
}

#[test]
fn one_step_is_taken_back_alone_and_later_edits_stay() {
    let project = Project::new();
    let going = begin(&project);
    going.call(|| project.write("early", "1"));
    let call = going.call(|| ["early", "own", "shared"].iter().for_each(|name| project.write(name, "2")));
    let idle = going.call(|| ());
    going.call(|| ["shared", "late"].iter().for_each(|name| project.write(name, "3")));
    let step = Point::Step(project.event(&call));
    assert_eq!(project.diff(going.run.id(), &step), ["modified early", "added own", "added shared"]);
    let run = going.finish();
    assert_eq!(steps(&project, &run).len(), 3);
    assert_eq!(project.diff(&run, &Point::Step(project.event(&idle))), [""; 0]);
    let own_event = format!("{run}-{}", steps(&project, &run)[0].mark.seq);
    assert_eq!(project.diff(&run, &Point::Step(project.event(&own_event))), ["added early"]);

    let undone = project.recovery.undo(&run, &step, &Undo::default()).unwrap();
    let found = ["early", "own", "shared", "late"].map(|name| read(&project, name).unwrap_or_default());
    assert_eq!(found, ["1", "", "3", "3"]);
    assert!(matches!(&undone.left[..], [left] if left.path == "shared" && left.why.contains("after that step")));
}

#[test]
fn why_names_the_call_and_the_prompt_during_the_run_and_after_its_checkpoints_are_gone() {
    let project = Project::new();
    let going = begin(&project);
    let nested = project.chain(Some(going.run.id()));
    prompt(&going, "aaaa");
    let own = going.call(|| project.write("a", "1"));
    prompt(&going, "bbbb");
    let inner = going.call_in(&nested, || project.write("b", "1"));
    prompt(&going, "cccc");
    project.write("c", "1");
    going.call(|| ());
    let check = || {
        for (name, call, hash) in [("a", &own, "aaaa"), ("b", &inner, "bbbb")] {
            let story = why(&project, name);
            let parts = [&format!("effect: exec make, allowed  [{call}]"), "rule: commands", hash, "as the user's"];
            assert!(parts.iter().all(|part| story.contains(part)), "{story}");
            assert_eq!((story.matches("change: ").count(), story.matches("intent: ").count()), (1, 1), "{story}");
        }
        assert!(why(&project, "c").contains("added between tool calls"));
    };
    check();
    project.write("d", "1");
    let run = going.finish();
    assert!(why(&project, "d").contains("not judged one by one"));
    assert_eq!(project.recovery.collect(0, None).unwrap().given_up, [run.as_str()]);
    assert_eq!((steps(&project, &run).len(), store(&project).size().unwrap()), (0, 0));
    check();
}

#[test]
fn steps_outlast_collecting_and_a_supervisor_that_dies() {
    let project = Project::new();
    let going = begin(&project);
    let calls = ["1", "2", "3"].map(|content| going.call(|| project.write("a", content)));
    project.recovery.collect(u64::MAX, None).unwrap();
    let run = going.run.id().to_owned();
    drop(going);
    project.recovery.collect(u64::MAX, None).unwrap();
    project.recovery.undo(&run, &Point::Before(project.event(&calls[1])), &Undo::default()).unwrap();
    assert_eq!(read(&project, "a").unwrap(), "1");
}

#[test]
fn where_a_step_was_given_up_undo_goes_further_back_and_says_so() {
    let project = Project::new();
    let going = begin(&project);
    let calls = ["1", "2", "3", "4"].map(|content| going.call(|| project.write("a", content)));
    let run = going.finish();
    store(&project).give_up(&[], &[(&run, 3)]).unwrap();
    let fourth = project.event(&calls[3]);
    let refused = project.recovery.diff(&run, &Point::Step(fourth.clone()), &[], false).unwrap_err();
    assert!(refused.to_string().contains("given up"));
    let undone = project.recovery.undo(&run, &Point::Before(fourth), &Undo::default()).unwrap();
    assert_eq!(read(&project, "a"), None);
    assert!(undone.notices[1].contains("given up"));
}

#[test]
fn a_run_keeps_within_the_cap_by_giving_up_older_runs_and_then_its_oldest_steps() {
    let mut project = Project::new();
    project.scope.undo = Some(Limits { max_size: MEGABYTE, ..Limits::default() });
    let write = |byte: u8| project.write("a", vec![byte; 100_000]);
    write(b'o');
    let older = project.begin();
    write(b's');
    let older = older.finish();
    let going = begin(&project);
    write(b'u');
    going.session.before_untrusted(&going.run).unwrap();
    let label = going.run.record(Event { action: "label".into(), ..Event::default() }).unwrap();
    let mut calls = Vec::new();
    for byte in b'A'..=b'Z' {
        calls.push(going.call(|| write(byte)));
        assert!(store(&project).size().unwrap() <= MEGABYTE);
        let is_whole = steps(&project, going.run.id())[0].number == 1;
        assert!(is_whole || project.recovery.diff(&older, &Point::Start, &[], false).is_err());
    }
    let run = going.finish();
    assert!(steps(&project, &run)[0].number > 15);
    let points = [Point::Before(project.event(&calls[24])), Point::Before(project.event(&label)), Point::Start];
    for (point, content) in points.iter().zip(["X", "u", "s"]) {
        let mut undo = Undo::default();
        undo.force = true;
        project.recovery.undo(&run, point, &undo).unwrap();
        assert_eq!(read(&project, "a").unwrap(), content.repeat(100_000));
    }
}

#[test]
fn a_run_without_checkpoints_takes_no_steps() {
    let mut project = Project::new();
    project.scope.undo = None;
    let going = project.begin();
    going.session.track(|| panic!("nothing is to be watched"));
    going.call(|| project.write("a", ""));
    assert!(!project.recovery.state.root().join("snapshots").exists());
}
