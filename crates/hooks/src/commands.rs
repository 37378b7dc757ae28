//! The commands of a shell line, as actions.

use std::path::Path;
use std::sync::Arc;

use scabbard_core::action::{Action, Effect, Fact};
use scabbard_core::exec::Exec;
use scabbard_shell::{Command, Surroundings};

use crate::Ground;

/// Of a line, for a person to see.
const LONGEST_SHOWN: usize = 16 << 10;

impl Ground {
    /// One action for each command that `line` would run from `folder`.
    pub fn commands(&self, line: &str, folder: &Path) -> Vec<Action> {
        let shown = shown(line);
        self.read(line, folder).into_iter().map(|command| self.command(command, &shown)).collect()
    }

    pub(crate) fn read(&self, line: &str, folder: &Path) -> Vec<Command> {
        scabbard_shell::read(line, &Surroundings { workspace: &self.workspace, folder, home: &self.home, disk: self })
    }

    pub(crate) fn command(&self, command: Command, line: &Arc<str>) -> Action {
        let Command { program, arguments, folder, dangers, unresolved, is_whole, requests, fetches, .. } = command;
        // Requests that are all known are judged one by one.
        let is_outgoing = fetches && (requests.is_empty() || !is_whole);
        let exec = Exec {
            program,
            arguments,
            folder: folder.map(|folder| self.name(&folder)),
            dangers: dangers.into_iter().map(Into::into).collect(),
            fault: unresolved.map(Into::into),
            is_whole: is_whole && unresolved.is_none(),
            line: Arc::clone(line),
        };
        // A line that cannot be read has no words, and the ledger must still say what it was.
        let exec = if exec.program.is_empty() && unresolved.is_some() {
            Exec { program: "sh".into(), arguments: vec!["-c".into(), line.to_string()], ..exec }
        } else {
            exec
        };
        let facts = [(Fact::Unresolved, unresolved.is_some()), (Fact::Outgoing, is_outgoing)];
        self.announced(Effect::Exec(exec), facts.into_iter().filter_map(|(fact, holds)| holds.then_some(fact)))
    }

    pub(crate) fn announced(&self, effect: Effect, facts: impl IntoIterator<Item = Fact>) -> Action {
        let always = [Fact::Announced].into_iter().chain(self.shared.is_some().then_some(Fact::Sandboxed));
        Action { effect, facts: facts.into_iter().chain(always).collect() }
    }
}

pub(crate) fn shown(line: &str) -> Arc<str> {
    match line.split_at_checked(line.floor_char_boundary(LONGEST_SHOWN)) {
        Some((start, rest)) if !rest.is_empty() => format!("{start}… and {} more bytes", rest.len()).into(),
        _ => line.into(),
    }
}
