//! What a person is shown of a server's definitions, and their accepting it.

use std::collections::HashSet;
use std::path::Path;

use scabbard_core::Problem;
use scabbard_store::State;
use serde::Serialize;
use serde_json::Value;

use super::{FOLDER, Kind, Pin, Pins, Record, read, suspicion};

/// One server's definitions that no person has accepted.
pub struct Review {
    pub findings: Vec<Finding>,
    pins: Pins,
}

#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Finding {
    pub server: String,
    /// `instructions`, `tool`, `prompt` or `template`.
    kind: Kind,
    pub name: String,
    /// `withheld`, or `unreviewed` for what is offered as it was at first use.
    pub state: &'static str,
    pub flags: Vec<String>,
    pub definition: Value,
    /// From the pinned definition, as lines that start with `+`, `-` or a space. All of it, if there is none.
    pub difference: Vec<String>,
}

impl Review {
    /// Of the user's own servers and those of `workspace`.
    pub fn all(state: &State, workspace: Option<&Path>) -> Result<Vec<Self>, Problem> {
        let folder = state.folder(FOLDER)?;
        let entries = std::fs::read_dir(&folder).map_err(|error| Problem::io("read", &folder, error))?;
        let mut all = Vec::new();
        for path in entries.flatten().map(|entry| entry.path()).filter(|path| path.extension() == Some("json".as_ref()))
        {
            let is_here =
                |record: &Record| record.workspace.as_ref().is_none_or(|own| Some(Path::new(own)) == workspace);
            if let Some(record) = read(&path)?.filter(is_here) {
                let pins = Pins { path, server: record.server.clone(), workspace: record.workspace.clone() };
                all.push(Self { findings: findings(&record), pins });
            }
        }
        all.sort_by(|a, b| a.server().cmp(b.server()));
        Ok(all)
    }

    pub fn of(pins: &Pins) -> Result<Self, Problem> {
        Ok(Self { findings: read(&pins.path)?.iter().flat_map(findings).collect(), pins: pins.clone() })
    }

    pub fn is_of(&self, pins: &Pins) -> bool {
        self.pins.path == pins.path
    }

    pub fn server(&self) -> &str {
        &self.pins.server
    }

    /// Pins the definitions that were shown, whatever the server has said since.
    pub fn accept(&self) -> Result<(), Problem> {
        self.pins.edit(|record| {
            for Finding { kind, name, definition, .. } in &self.findings {
                record
                    .pinned
                    .entry(*kind)
                    .or_default()
                    .insert(name.clone(), Pin { definition: definition.clone(), reviewed: true });
                record
                    .withheld
                    .entry(*kind)
                    .or_default()
                    .retain(|other, withheld| other != name || withheld.definition != *definition);
            }
            record.reviews += 1;
        })
    }
}

impl Finding {
    pub fn kind(&self) -> &'static str {
        self.kind.word()
    }

    pub fn is_withheld(&self) -> bool {
        self.state == WITHHELD
    }

    pub fn has_hidden_text(&self) -> bool {
        suspicion::has_hidden(&self.definition)
    }
}

const WITHHELD: &str = "withheld";

fn findings(record: &Record) -> Vec<Finding> {
    let tools: HashSet<_> =
        record.pinned.get(&Kind::Tool).into_iter().flat_map(|tools| tools.keys().cloned()).collect();
    let finding = |kind: Kind, name: &String, definition: &Value, why: Option<&String>| {
        let old = record
            .pinned
            .get(&kind)
            .and_then(|pins| pins.get(name))
            .map(|pin| &pin.definition)
            .filter(|old| *old != definition);
        let hidden = suspicion::has_hidden(definition).then(|| "it holds hidden characters".to_owned());
        let others =
            suspicion::mentioned(definition, &tools).into_iter().filter(|other| other != name && kind == Kind::Tool);
        let mut flags: Vec<_> = why
            .cloned()
            .into_iter()
            .chain(hidden)
            .chain(others.map(|other| format!("it talks about the tool {other}")))
            .collect();
        flags.dedup();
        let (old, new) = (old.map(|old| format!("{old:#}\n")).unwrap_or_default(), format!("{definition:#}\n"));
        let lines = similar::TextDiff::configure().timeout(std::time::Duration::from_secs(2)).diff_lines(&old, &new);
        Finding {
            server: record.server.clone(),
            kind,
            name: name.clone(),
            state: if why.is_some() { WITHHELD } else { "unreviewed" },
            flags,
            definition: definition.clone(),
            difference: lines
                .iter_all_changes()
                .map(|line| format!("{}{}", line.tag(), line.value().trim_end_matches('\n')))
                .collect(),
        }
    };
    let withheld = record
        .withheld
        .iter()
        .flat_map(|(kind, all)| all.iter().map(|(name, one)| finding(*kind, name, &one.definition, Some(&one.why))));
    let pinned = record.pinned.iter().flat_map(|(kind, all)| all.iter().map(move |(name, pin)| (*kind, name, pin)));
    let is_offered = |kind, name| record.withheld.get(&kind).is_none_or(|all| !all.contains_key(name));
    let unreviewed = pinned.filter(|(kind, name, pin)| !pin.reviewed && is_offered(*kind, *name));
    withheld.chain(unreviewed.map(|(kind, name, pin)| finding(kind, name, &pin.definition, None))).collect()
}
