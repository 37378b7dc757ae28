//! What is known of the skills and servers of one project, or of the user's own: each version, and how far it has come.

pub(crate) mod content;
pub(crate) mod lock;
pub(crate) mod pace;
pub(crate) mod package;
pub(crate) mod publishers;
pub(crate) mod review;
pub(crate) mod revoked;
pub(crate) mod rollout;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::fs::File;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use scabbard_core::event::Event;
use scabbard_core::{Problem, digest};
use scabbard_store::{State, replace_file};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use self::package::Package;
use self::publishers::Signed;

const VERSION: u32 = 1;
pub(crate) const FOLDER: &str = "supply/v1";
const SHELVES: &str = "shelves";

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Shelf {
    /// The user's own has none.
    pub workspace: Option<PathBuf>,
    pub items: Vec<Item>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Item {
    pub kind: Kind,
    pub name: String,
    /// Set if it was not admitted: a skill's folder, or what tells a server from others of its name.
    pub found: Option<String>,
    /// In the order in which they came.
    pub releases: Vec<Release>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Skill,
    Server,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Release {
    pub version: Option<String>,
    /// What it calls itself, whatever the settings or its folder call it.
    pub own_name: Option<String>,
    /// What names it on every machine.
    pub hash: String,
    pub stage: Stage,
    /// When it came to that stage, in seconds since the Unix epoch, and why.
    pub since: u64,
    pub reason: Option<String>,
    pub source: Option<Source>,
    pub package: Option<Package>,
    /// How a server starts, if its package says so and not the settings.
    pub launch: Option<Launch>,
    pub signed: Option<Signed>,
    /// Whom its signature names, verified or not. That is enough to revoke it by.
    pub claimed_signer: Option<String>,
    /// The hash of its files on this machine, and of their status when they were last found to have that.
    pub content: Option<String>,
    pub stamp: Option<String>,
    pub asks: BTreeSet<String>,
    /// The hosts and the paths among those.
    pub hosts: BTreeSet<String>,
    pub paths: BTreeSet<String>,
    pub findings: Vec<Flag>,
    /// The percentage of runs that a person chose for it as a canary.
    pub share: Option<u8>,
    /// The runs that could have had it as a canary.
    pub chances: u64,
    pub tally: Tally,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Stage {
    /// It becomes a canary when its time has come.
    Staged,
    /// It waits for a person.
    Held,
    Canary,
    #[default]
    Stable,
    /// It was stable once, and takes over if all later versions fail.
    Retired,
    RolledBack,
    /// It was removed, or overtaken before it was stable.
    Dropped,
}

/// Where a version came from.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Source {
    /// A path or a URL. A repository's may end in `#REF`.
    pub place: String,
    /// The folder within a repository or an archive.
    pub path: Option<String>,
    pub commit: Option<String>,
    /// That commit's time.
    pub time: Option<u64>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Launch {
    pub command: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub url: Option<String>,
    pub headers: BTreeMap<String, String>,
}

/// A finding of the review.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Flag {
    /// It stays the same when lines only move.
    pub key: String,
    pub text: String,
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    v: u32,
    #[serde(flatten)]
    content: T,
}

/// How a version has done in the runs that used it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Tally {
    pub runs: u64,
    /// Those that counted towards its promotion.
    pub clean: u64,
    pub runs_with_refusals: u64,
    pub runs_with_errors: u64,
    /// What it tried that its manifest does not name.
    pub reach: BTreeSet<String>,
}

impl Shelf {
    pub(crate) fn read(state: &State, workspace: Option<&Path>) -> Result<Self, Problem> {
        Ok(Self { workspace: workspace.map(Into::into), ..read(&Self::path(state, workspace))? })
    }

    /// Those of the user and of every project.
    pub(crate) fn all(state: &State) -> Result<Vec<Self>, Problem> {
        let entries = std::fs::read_dir(state.root().join(FOLDER).join(SHELVES)).into_iter().flatten().flatten();
        let files = entries.map(|entry| entry.path()).filter(|path| path.extension() == Some("json".as_ref()));
        files.map(|path| read(&path)).collect()
    }

    pub(crate) fn edit<T>(
        state: &State,
        workspace: Option<&Path>,
        change: impl FnOnce(&mut Self) -> Result<T, Problem>,
    ) -> Result<T, Problem> {
        edit(state, &Self::path(state, workspace), |shelf: &mut Self| {
            let value = change(shelf)?;
            shelf.workspace = workspace.filter(|_| !shelf.items.is_empty()).map(Into::into);
            Ok(value)
        })
    }

    pub(crate) fn item(&self, kind: Kind, name: &str, found: Option<&str>) -> Option<&Item> {
        self.items.iter().find(|item| item.is(kind, name, found))
    }

    /// The item, which is made if it is new.
    pub(crate) fn entry(&mut self, kind: Kind, name: &str, found: Option<&str>) -> Result<&mut Item, Problem> {
        if self.item(kind, name, found).is_none() {
            self.items.push(Item::new(kind, name, found));
        }
        let item = self.items.iter_mut().find(|item| item.is(kind, name, found));
        item.ok_or_else(|| Problem::new(format!("the {kind} {name} is gone")))
    }

    pub(crate) fn replace(&mut self, item: Item) -> Result<(), Problem> {
        let (kind, name, found) = (item.kind, item.name.clone(), item.found.clone());
        self.entry(kind, &name, found.as_deref()).map(|known| *known = item)
    }

    fn path(state: &State, workspace: Option<&Path>) -> PathBuf {
        let name = workspace.map_or("user".into(), |path| digest(path.as_os_str().as_encoded_bytes()));
        state.root().join(FOLDER).join(SHELVES).join(format!("{name:.24}.json"))
    }
}

impl Item {
    pub(crate) fn new(kind: Kind, name: &str, found: Option<&str>) -> Self {
        Self { kind, name: name.into(), found: found.map(Into::into), releases: Vec::new() }
    }

    pub(crate) fn release(&self, hash: &str) -> Option<&Release> {
        self.releases.iter().find(|release| release.hash == hash)
    }

    pub(crate) fn release_mut(&mut self, hash: &str) -> Option<&mut Release> {
        self.releases.iter_mut().find(|release| release.hash == hash)
    }

    /// As in "the skill notes 1.2.0".
    pub(crate) fn title(&self, release: &Release) -> String {
        format!("the {} {} {}", self.kind, self.name, release.label())
    }

    /// All the names that a version goes by.
    pub(crate) fn names<'a>(&'a self, release: &'a Release) -> Vec<&'a str> {
        let package = release.package.as_ref().map(|package| &package.name);
        [&self.name].into_iter().chain(package).chain(&release.own_name).map(String::as_str).collect()
    }

    fn is(&self, kind: Kind, name: &str, found: Option<&str>) -> bool {
        (self.kind, self.name.as_str(), self.found.as_deref()) == (kind, name, found)
    }
}

impl Release {
    /// Its version, or else the start of its hash.
    pub(crate) fn label(&self) -> String {
        self.version.clone().unwrap_or_else(|| format!("{:.12}", self.hash.trim_start_matches("sha256:")))
    }
}

impl Kind {
    /// The command that adds and updates one.
    pub(crate) fn command(self) -> &'static str {
        match self {
            Self::Skill => "scabbard skill",
            Self::Server => "scabbard mcp",
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Skill { "skill" } else { "server" })
    }
}

/// The time in seconds since the Unix epoch.
pub(crate) fn now() -> u64 {
    std::time::SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

/// One of the supply chain's files in the state folder. A missing one is empty.
pub(crate) fn read<T: DeserializeOwned + Default>(path: &Path) -> Result<T, Problem> {
    #[derive(Deserialize)]
    struct Start {
        v: u32,
    }
    let bytes = match std::fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(T::default()),
        other => other.map_err(|error| Problem::io("read", path, error))?,
    };
    let damaged = |error| Problem::io("read", path, error).hint("restore it from a backup, or move it aside");
    if serde_json::from_slice::<Start>(&bytes).map_err(damaged)?.v != VERSION {
        return Err(Problem::io("read", path, "a newer Scabbard wrote it").hint("upgrade Scabbard"));
    }
    serde_json::from_slice(&bytes).map_err(damaged)
}

/// Changes such a file in one step. All who do so take turns.
pub(crate) fn edit<F: DeserializeOwned + Serialize + Default + Clone + PartialEq, T>(
    state: &State,
    path: &Path,
    change: impl FnOnce(&mut F) -> Result<T, Problem>,
) -> Result<T, Problem> {
    let folder = state.folder(FOLDER)?;
    let turn = File::open(&folder).and_then(|turn| turn.lock().map(|()| turn));
    let _turn = turn.map_err(|error| Problem::io("lock", &folder, error))?;
    let before: F = read(path)?;
    let mut content = before.clone();
    let value = change(&mut content)?;
    if content != before {
        let bytes = serde_json::to_vec(&Versioned { v: VERSION, content });
        replace_file(path, &bytes.map_err(|error| Problem::io("write", path, error))?)?;
    }
    Ok(value)
}

pub(crate) fn event(action: &str, item: &Item, release: &Release) -> Event {
    let (resource, output_hash) = (item.title(release), Some(release.hash.clone()));
    Event { action: action.into(), resource, output_hash, ..Event::default() }
}
