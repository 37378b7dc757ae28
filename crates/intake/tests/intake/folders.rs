use std::fs;
use std::os::unix::fs::symlink;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::fs::{CWD, FileType, Mode, RenameFlags};
use scabbard_intake::{Limits, copy_folder, find_skills};

use crate::{assert_refused, folder_with, listing};

const FILES: [(&str, &str); 4] =
    [("from/SKILL.md", "text"), ("from/docs/a.md", "inside"), ("from/.git/config", "git"), ("private/a.md", "secret")];

#[test]
fn links_inside_become_their_content() {
    let scratch = folder_with(&FILES);
    let (from, into) = (scratch.path().join("from"), scratch.path().join("into"));
    symlink("docs", from.join("more")).unwrap();
    symlink(from.join("SKILL.md"), from.join("docs/b.md")).unwrap();
    copy_folder(&from, &into, Limits::SKILL).unwrap();
    assert_eq!(listing(&into), ["SKILL.md", "docs/", "docs/a.md", "docs/b.md", "more/", "more/a.md", "more/b.md"]);
    assert_eq!(fs::read_to_string(into.join("more/b.md")).unwrap(), "text");
}

#[test]
fn other_links_are_refused_and_named() {
    for (target, why) in [
        ("../../private/a.md", "leads outside"),
        ("../../private", "leads outside"),
        ("missing", "leads nowhere"),
        ("../.git/config", "git's metadata"),
        ("..", "a folder that holds it"),
    ] {
        let scratch = folder_with(&FILES);
        let (from, into) = (scratch.path().join("from"), scratch.path().join("into"));
        symlink(target, from.join("docs/odd")).unwrap();
        let result = copy_folder(&from, &into, Limits::SKILL);
        assert_refused(result.clone(), why);
        assert_refused(result, "docs/odd");
        assert!(!into.exists());
    }
}

#[test]
fn a_pipe_too_much_and_a_copy_into_itself_are_refused() {
    let scratch = folder_with(&FILES);
    let (from, into) = (scratch.path().join("from"), scratch.path().join("into"));
    assert_refused(copy_folder(&from, &into, Limits { files: 1, bytes: 100 }), "limit of 1 files");
    assert_refused(copy_folder(&from, &into, Limits { files: 2, bytes: 9 }), "limit of 9 bytes");
    assert_refused(copy_folder(&from, &from.join("docs/new"), Limits::SKILL), "into itself");
    rustix::fs::mknodat(CWD, from.join("pipe"), FileType::Fifo, Mode::RWXU, 0).unwrap();
    assert_refused(copy_folder(&from, &into, Limits::SKILL), "`pipe` is a special file");
    assert!(!into.exists());
}

#[test]
fn a_link_that_is_swapped_in_brings_nothing_from_outside() {
    let scratch = folder_with(&FILES);
    let at = |name: &str| scratch.path().join(name);
    symlink(at("private"), at("link")).unwrap();
    let is_done = AtomicBool::new(false);
    let copied: Vec<_> = std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Ordering::Relaxed) {
                rustix::fs::renameat_with(CWD, at("link"), CWD, at("from/docs"), RenameFlags::EXCHANGE).unwrap();
            }
        });
        let copy = |round| {
            let into = at(&format!("into{round}"));
            let result = copy_folder(&at("from"), &into, Limits::SKILL);
            (result.is_ok(), into.exists(), fs::read_to_string(into.join("docs/a.md")).ok())
        };
        let copied = (0..500).map(copy).collect();
        is_done.store(true, Ordering::Relaxed);
        copied
    });
    for outcome in copied {
        assert!(outcome == (false, false, None) || outcome == (true, true, Some("inside".into())), "{outcome:?}");
    }
}

#[test]
fn skills_are_found_where_repositories_keep_them() {
    let names = ["r/.claude/skills/a", "r/skills/b", "r/skills/b/examples/c", "r/node_modules/d", "1/2/3/4/5/6/7"];
    let files = names.map(|name| format!("{name}/SKILL.md"));
    let scratch = folder_with(&files.each_ref().map(|name| (name.as_str(), "")));
    let at = |name: &str| scratch.path().join(name);
    symlink(at("r/skills"), at("link")).unwrap();
    assert_eq!(find_skills(scratch.path()), [at(names[0]), at(names[1])]);
    assert_eq!(find_skills(&at(names[1])), [at(names[1])]);
}
