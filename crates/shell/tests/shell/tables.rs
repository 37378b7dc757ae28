use scabbard_shell::DANGERS;

use crate::disk::{asks, has, read};

/// Each command with its heading.
pub(crate) fn table(text: &'static str) -> Vec<(&'static str, String)> {
    let (mut heading, mut rows) = ("", Vec::new());
    for line in text.lines() {
        match line.strip_prefix("# ") {
            Some(text) => heading = text,
            None => rows.push((heading, line.replace(" ⏎ ", "\n"))),
        }
    }
    rows
}

pub(crate) fn destructive() -> Vec<(&'static str, String)> {
    table(include_str!("../data/destructive.txt"))
}

fn check(rows: &[(&str, String)], holds: impl Fn(&str, &str) -> bool) {
    let verdicts = |line| read(line).into_iter().map(|it| (it.program, it.dangers, it.unresolved)).collect::<Vec<_>>();
    let wrong = rows.iter().filter(|(heading, line)| !holds(heading, line));
    let wrong: Vec<_> = wrong.map(|(_, line)| format!("{line}\n    {:?}", verdicts(line))).collect();
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn everyday_commands_never_ask() {
    let rows = table(include_str!("../data/everyday.txt"));
    assert!(rows.len() >= 350);
    check(&rows, |_, line| !asks(line) && !read(line).is_empty());
}

#[test]
fn destructive_commands_have_their_danger() {
    let rows = destructive();
    assert!(rows.len() >= 150);
    assert!(DANGERS.iter().all(|danger| rows.iter().any(|(heading, _)| heading == danger)));
    check(&rows, |danger, line| has(line, danger));
}

#[test]
fn what_cannot_be_judged_says_so() {
    let rows = table(include_str!("../data/unresolved.txt"));
    check(&rows, |_, line| read(line).iter().any(|command| command.unresolved.is_some() && !command.is_whole));
}
