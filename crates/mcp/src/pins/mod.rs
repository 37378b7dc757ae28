//! What each server first said of itself. A definition that differs from that reaches no model until a person has seen
//! the difference.

mod review;
mod suspicion;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs::File;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use scabbard_core::{Problem, digest};
use scabbard_store::{State, replace_file};
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::review::{Finding, Review};
use crate::wire::Object;

const VERSION: u32 = 1;
const FOLDER: &str = "servers/v1";

/// The place of one server's pins.
#[derive(Debug, Clone)]
pub struct Pins {
    path: PathBuf,
    server: String,
    workspace: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
struct Record {
    v: u32,
    server: String,
    /// A server of the user's own settings has none.
    workspace: Option<String>,
    /// By kind, and then by name. A kind is here from its first use.
    pinned: BTreeMap<Kind, BTreeMap<String, Pin>>,
    withheld: BTreeMap<Kind, BTreeMap<String, Withheld>>,
    /// The hashes of the resources that it first listed.
    resources: Option<BTreeSet<String>>,
    reviews: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Pin {
    definition: Value,
    reviewed: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Withheld {
    definition: Value,
    why: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Kind {
    Instructions,
    Tool,
    Prompt,
    Template,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Standing {
    Pinned,
    Reviewed,
    /// For this reason.
    Withheld(String),
}

impl Pins {
    /// `identity` tells apart the servers that have no name of the user's choice.
    pub fn new(state: &State, server: &str, workspace: Option<&Path>, identity: &str) -> Result<Self, Problem> {
        let workspace = workspace.map(|path| path.to_string_lossy().into_owned());
        let name = digest(serde_json::json!([server, workspace, identity]).to_string().as_bytes());
        Ok(Self { path: state.folder(FOLDER)?.join(format!("{name:.24}.json")), server: server.into(), workspace })
    }

    /// Forgets all, so that the next use is a first one.
    pub fn clear(&self) -> Result<(), Problem> {
        self.edit(|record| *record = Record { reviews: record.reviews + 1, ..self.blank() })
    }

    /// Starts over from what is pinned for another version, so that all which differs from that is withheld.
    pub fn inherit(&self, from: &Self) -> Result<(), Problem> {
        let earlier = read(&from.path)?.unwrap_or_else(|| self.blank());
        self.edit(|record| *record = Record { reviews: record.reviews + 1, withheld: BTreeMap::new(), ..earlier })
    }

    /// `foreign` are the names of other servers' tools.
    pub(crate) fn check(
        &self,
        kind: Kind,
        definitions: &[(&str, Value)],
        foreign: &HashSet<String>,
    ) -> Result<Vec<Standing>, Problem> {
        self.edit(|record| {
            let is_first = !record.pinned.contains_key(&kind);
            let (pinned, mut withheld) = (record.pinned.entry(kind).or_default(), BTreeMap::new());
            let mut judge = |(name, definition): &(&str, Value)| {
                let mut definition = definition.clone();
                // Only the old era has this, and no model sees it.
                definition.as_object_mut().map(|members| members.shift_remove("execution"));
                if is_first {
                    pinned.insert((*name).into(), Pin { definition: definition.clone(), reviewed: false });
                }
                let why = match pinned.get(*name) {
                    None => "it is new".into(),
                    Some(pin) if pin.definition != definition => "it has changed".into(),
                    Some(pin) if pin.reviewed => return Standing::Reviewed,
                    Some(_) if let Some(why) = suspicion::grave(&definition, foreign) => why,
                    Some(_) => return Standing::Pinned,
                };
                withheld.insert((*name).to_owned(), Withheld { definition, why: why.clone() });
                Standing::Withheld(why)
            };
            let standings = definitions.iter().map(&mut judge).collect();
            record.withheld.insert(kind, withheld);
            standings
        })
    }

    /// Whether the server listed all of these, and with nothing hidden, at first use.
    pub(crate) fn knows_resources(&self, resources: &[Object]) -> Result<bool, Problem> {
        let words = |resource: &Object| ["uri", "name", "title", "description"].map(|key| resource.read::<Value>(key));
        let words: Vec<_> = resources.iter().map(|resource| serde_json::json!(words(resource))).collect();
        let hashes: BTreeSet<_> =
            words.iter().map(|words| format!("{:.32}", digest(words.to_string().as_bytes()))).collect();
        let is_plain = words.iter().all(|words| suspicion::grave(words, &HashSet::new()).is_none());
        self.edit(|record| is_plain && record.resources.get_or_insert_with(|| hashes.clone()).is_superset(&hashes))
    }

    /// How often a person has accepted changes.
    pub(crate) fn reviews(&self) -> u64 {
        read(&self.path).ok().flatten().map_or(0, |record| record.reviews)
    }

    fn blank(&self) -> Record {
        Record { v: VERSION, server: self.server.clone(), workspace: self.workspace.clone(), ..Record::default() }
    }

    /// Gateways that run at once take turns.
    fn edit<T>(&self, edit: impl FnOnce(&mut Record) -> T) -> Result<T, Problem> {
        let folder = self.path.parent().unwrap_or(&self.path);
        let _turn = File::open(folder)
            .and_then(|turn| turn.lock().map(|()| turn))
            .map_err(|error| Problem::io("lock", folder, error))?;
        let before = read(&self.path)?;
        let mut record = before.clone().unwrap_or_else(|| self.blank());
        let value = edit(&mut record);
        if Some(&record) != before.as_ref() {
            replace_file(
                &self.path,
                &serde_json::to_vec(&record).map_err(|error| Problem::io("write", &self.path, error))?,
            )?;
        }
        Ok(value)
    }
}

impl Kind {
    pub(crate) fn word(self) -> &'static str {
        match self {
            Self::Instructions => "text",
            Self::Tool => "tool",
            Self::Prompt => "prompt",
            Self::Template => "template",
        }
    }

    pub(crate) fn capability(self) -> &'static str {
        self.method().split('/').next().unwrap_or_default()
    }

    pub(crate) fn method(self) -> &'static str {
        self.listing().0
    }

    /// Of the list in a result.
    pub(crate) fn key(self) -> &'static str {
        self.listing().1
    }

    pub(crate) fn name_of(self, definition: &Object) -> Option<String> {
        match self {
            Self::Instructions => Some("instructions".into()),
            Self::Tool | Self::Prompt => definition.read("name"),
            Self::Template => definition.read("uriTemplate"),
        }
    }

    fn listing(self) -> (&'static str, &'static str) {
        match self {
            Self::Instructions => ("initialize", "instructions"),
            Self::Tool => ("tools/list", "tools"),
            Self::Prompt => ("prompts/list", "prompts"),
            Self::Template => ("resources/templates/list", "resourceTemplates"),
        }
    }
}

fn read(path: &Path) -> Result<Option<Record>, Problem> {
    #[derive(Deserialize)]
    struct Versioned {
        v: u32,
    }
    let bytes = match std::fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        other => other.map_err(|error| Problem::io("read", path, error))?,
    };
    let damaged =
        |error| Problem::io("read", path, error).hint("remove the file, and the server is pinned as it is then");
    if serde_json::from_slice::<Versioned>(&bytes).map_err(damaged)?.v != VERSION {
        return Err(Problem::io("read", path, "a newer Scabbard wrote it").hint("upgrade Scabbard"));
    }
    serde_json::from_slice(&bytes).map(Some).map_err(damaged)
}
