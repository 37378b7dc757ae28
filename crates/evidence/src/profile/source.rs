//! Has a model read an agent's code. What it reports counts only with a quote that the code really has.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use scabbard_core::Problem;
use scabbard_core::secret::{SecretKind, redact};
use scabbard_core::tool::{Manifest, SideEffects};
use scabbard_model::Schema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::ratings::{DIMENSIONS, RUBRICS, Rating};
use crate::adviser::Adviser;

const ENDINGS: &str = "py js mjs ts tsx go rs java kt cs rb php sh md toml yaml yml";
const NOT_OWN: [&str; 8] =
    ["node_modules", "target", "dist", "build", "venv", "site-packages", "__pycache__", "vendor"];
/// What one question to the model may hold.
const MOST_BYTES: usize = 200 << 10;
const MOST_FOLDERS: usize = 2000;

pub(super) struct Read {
    pub manifest: Manifest,
    pub ratings: Vec<Rating>,
}

#[derive(Deserialize)]
struct Reply {
    tools: Vec<Quoted<Tool>>,
    ratings: BTreeMap<String, Quoted<Level>>,
}

#[derive(Deserialize)]
struct Quoted<T> {
    file: String,
    quote: String,
    #[serde(flatten)]
    finding: T,
}

#[derive(Deserialize)]
struct Tool {
    name: String,
    side_effects: SideEffects,
    returns_untrusted: bool,
    returns_private: bool,
    has_destination: bool,
}

#[derive(Deserialize)]
struct Level {
    level: u8,
}

pub(super) fn read(adviser: &Adviser, folder: &Path, notices: &mut Vec<String>) -> Result<Read, Problem> {
    let (files, left_out) = files(folder)?;
    notices.extend(
        (left_out > 0).then(|| {
            format!("{left_out} files did not fit in {} KiB, and the model has not read them", MOST_BYTES >> 10)
        }),
    );
    let data = json!({"files": files, "rubrics": *RUBRICS});
    let reply: Reply = adviser.ask("source", include_str!("../../data/briefs/source.txt"), &data, shape())?;
    let (mut tools, mut ratings, mut dropped) = (BTreeMap::new(), Vec::new(), 0);
    for quoted in &reply.tools {
        let Tool { name, side_effects, returns_untrusted, returns_private, has_destination } = &quoted.finding;
        let labels =
            [("untrusted", returns_untrusted), ("private", returns_private)].into_iter().filter(|(_, holds)| **holds);
        let parameters = if *has_destination { json!({"to": {"role": "destination"}}) } else { json!({}) };
        let labels = Vec::from_iter(labels.map(|(label, _)| label));
        match quoted.place(&files) {
            Some(_) => drop(tools.insert(name, json!({"name": name, "side_effects": side_effects, "parameters": parameters, "output": {"labels": labels}}))),
            None => dropped += 1,
        }
    }
    for (dimension, quoted) in DIMENSIONS
        .into_iter()
        .filter_map(|name| Some((name, reply.ratings.get(name)?)))
        .filter(|(_, it)| it.finding.level > 0)
    {
        let level = quoted.finding.level;
        match quoted.place(&files) {
            Some(place) => ratings.push(Rating::of(
                dimension,
                vec![(level, format!("a model rates the source {level}, by {place}: {}", quoted.quote.trim()))],
            )),
            None => dropped += 1,
        }
    }
    notices.extend(
        (dropped > 0)
            .then(|| format!("{dropped} of the model's findings quote nothing that the source has, and are left out")),
    );
    let manifest = json!({"server": {"name": "tools"}, "tools": Vec::from_iter(tools.values())});
    Ok(Read { manifest: Manifest::parse("the model's reply", &manifest.to_string())?, ratings })
}

impl<T> Quoted<T> {
    /// `FILE:LINE`.
    fn place(&self, files: &BTreeMap<String, String>) -> Option<String> {
        let (text, quote) = (files.get(&self.file)?, Some(self.quote.trim()).filter(|quote| quote.len() >= 4)?);
        Some(format!("{}:{}", self.file, text.get(..text.find(quote)?)?.matches('\n').count() + 1))
    }
}

/// The code nearest the top, without secrets, links and hidden files. Also returns how many files did not fit.
fn files(root: &Path) -> Result<(BTreeMap<String, String>, usize), Problem> {
    let (mut files, mut folders, mut room, mut left_out) = (BTreeMap::new(), vec![PathBuf::new()], MOST_BYTES, 0);
    for place in 0..MOST_FOLDERS {
        let Some(folder) = folders.get(place).cloned() else { break };
        let unreadable =
            |error| Problem::io("read", &root.join(&folder), error).hint("name the folder of the agent's code");
        let mut entries = Vec::from_iter(root.join(&folder).read_dir().map_err(unreadable)?.flatten());
        entries.sort_by_key(std::fs::DirEntry::file_name);
        for (entry, kind) in entries.iter().filter_map(|entry| Some((entry, entry.file_type().ok()?))) {
            let name = entry.file_name().to_string_lossy().into_owned();
            let is_code =
                name.rsplit_once('.').is_some_and(|(_, ending)| ENDINGS.split(' ').any(|known| known == ending));
            if name.starts_with('.') || NOT_OWN.contains(&name.as_str()) || SecretKind::of(&name).is_some() {
                continue;
            } else if kind.is_dir() {
                folders.push(folder.join(name));
            } else if kind.is_file() && is_code {
                match scabbard_runtime::read_text(&entry.path(), 1).ok().filter(|text| text.len() <= room) {
                    Some(text) => {
                        room -= text.len();
                        files.insert(folder.join(name).display().to_string(), redact(&text, []));
                    }
                    None => left_out += 1,
                }
            }
        }
    }
    let empty =
        || Problem::new(format!("{} holds no source code", root.display())).hint("name the folder of the agent's code");
    if files.is_empty() { Err(empty()) } else { Ok((files, left_out)) }
}

fn shape() -> Value {
    let (text, flag) = (|| json!({"type": "string"}), || json!({"type": "boolean"}));
    let quoted =
        |members: Vec<(&str, Value)>| Schema::object([("file", text()), ("quote", text())].into_iter().chain(members));
    let tool = quoted(vec![
        ("name", text()),
        ("side_effects", json!({"type": "string", "enum": SideEffects::ALL})),
        ("returns_untrusted", flag()),
        ("returns_private", flag()),
        ("has_destination", flag()),
    ]);
    let rating = quoted(vec![("level", json!({"type": "integer", "enum": [0, 1, 2, 3, 4, 5]}))]);
    Schema::object([
        ("tools", json!({"type": "array", "items": tool})),
        ("ratings", Schema::object(DIMENSIONS.map(|name| (name, rating.clone())))),
    ])
}
