//! What a registry entry or a bundle offers, and how to start it.

mod bundle;
mod launcher;
mod registry;
mod template;
mod way;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use scabbard_core::Problem;
use scabbard_core::text::without_bom;
use serde::Serialize;
use serde_json::Value;

pub use self::way::Way;
use crate::Ask;

const LARGEST_MIB: u64 = 4;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ServerOffer {
    /// At most 64 small ASCII letters, digits, hyphens and underscores.
    pub name: String,
    /// This and the next three are as written, so they may hold anything.
    pub full_name: String,
    pub version: Option<String>,
    pub description: String,
    /// Only a claim. For a registry entry it is the namespace.
    pub author: Option<String>,
    /// Those of the first way.
    pub inputs: Vec<Input>,
    /// Those of the first way.
    pub asks: BTreeSet<Ask>,
    /// At least one, the preferred first.
    pub ways: Vec<Way>,
    /// Each way that is left out, with the reason.
    pub unsupported: Vec<String>,
}

/// A value that the user gives.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct Input {
    /// That of a secret is the name of the user's variable.
    pub name: String,
    pub description: String,
    pub required: bool,
    pub secret: bool,
    pub default: Option<String>,
    pub kind: InputKind,
    /// It takes several values, with commas between them.
    pub multiple: bool,
    /// If there are any, the value must be one of them.
    pub choices: Vec<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum InputKind {
    #[default]
    Text,
    /// A registry entry says this of folders too.
    File,
    Folder,
}

/// Where the code of a way comes from, in order of preference.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Source {
    Npm {
        package: String,
        version: String,
    },
    PyPi {
        package: String,
        version: String,
    },
    Download,
    Remote,
    /// The unpacked bundle. Its command must start in that folder.
    Folder,
}

/// A server's settings. Each `${…}` in them is one that `asks` shows, or that the user wrote.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Start {
    /// `paths` are the files and folders that the user's own values name, never a default.
    Command {
        command: Vec<String>,
        env: BTreeMap<String, String>,
        paths: Vec<PathBuf>,
    },
    Remote {
        url: String,
        headers: BTreeMap<String, String>,
    },
    /// Download it, check it, unpack it, and read it with [`ServerOffer::from_bundle`].
    Bundle {
        url: String,
        sha256: String,
    },
}

impl ServerOffer {
    /// Reads a `server.json`, bare or as the registry's API returns it.
    pub fn from_registry(json_text: &str) -> Result<Self, Problem> {
        registry::read(parse(json_text)?)
    }

    /// Reads an unpacked `.mcpb`.
    pub fn from_bundle(dir: &Path) -> Result<Self, Problem> {
        let path = dir.join("manifest.json");
        let text = crate::files::read_text(&path, LARGEST_MIB)
            .map_err(|problem| problem.or_hint("a bundle has a manifest.json at its top"))?;
        parse(&text)
            .and_then(|manifest| bundle::read(manifest, dir))
            .map_err(|problem| problem.within(path.display().to_string()))
    }

    /// [`Way::start`] of the preferred way.
    pub fn start(&self, values: &BTreeMap<String, String>, folder: Option<&Path>) -> Result<Start, Problem> {
        self.ways.first().ok_or_else(|| Problem::new("it names no way to start it"))?.start(values, folder)
    }

    fn new(full_name: String, ways: Vec<Way>, unsupported: Vec<String>) -> Result<Self, Problem> {
        let Some(first) = ways.first() else {
            let reasons =
                if unsupported.is_empty() { "it names no package or URL".into() } else { unsupported.join("; ") };
            return Err(Problem::new(format!("cannot start {full_name:.200}: {reasons:.2000}"))
                .hint("give its command or URL to `scabbard mcp add` yourself"));
        };
        Ok(Self {
            name: short_name(&full_name)?,
            full_name,
            version: None,
            description: String::new(),
            author: None,
            inputs: first.inputs.clone(),
            asks: first.asks.clone(),
            ways,
            unsupported,
        })
    }
}

fn short_name(full_name: &str) -> Result<String, Problem> {
    let (space, last) = full_name.rsplit_once('/').unwrap_or(("", full_name));
    // `com.example/mcp` is known by its publisher.
    let is_generic = !space.is_empty() && matches!(last, "mcp" | "server" | "mcp-server");
    let telling = if is_generic { space.rsplit('.').next().unwrap_or(space) } else { last };
    let words = telling.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').filter(|word| !word.is_empty());
    Some(format!("{:.64}", words.collect::<Vec<_>>().join("-").to_ascii_lowercase()))
        .filter(|name| !name.is_empty())
        .ok_or_else(|| {
            Problem::new(format!("`{full_name:.80}` cannot be the name of a server")).hint("give it a `name` in ASCII")
        })
}

fn parse(text: &str) -> Result<Value, Problem> {
    if text.len() as u64 > LARGEST_MIB << 20 {
        return Err(malformed(format!("it is larger than the limit of {LARGEST_MIB} MiB")));
    }
    scabbard_core::json::check(without_bom(text)).map_err(malformed)?;
    let mut value = serde_json::from_str(without_bom(text)).map_err(malformed)?;
    drop_nulls(&mut value);
    Ok(value)
}

/// Go writes null for an empty list.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(members) => members.retain(|_, inner| {
            drop_nulls(inner);
            !inner.is_null()
        }),
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

fn malformed(cause: impl std::fmt::Display) -> Problem {
    Problem::new(format!("this does not describe a server: {:.300}", cause.to_string()))
        .hint("give a registry's server.json or an .mcpb file")
}

/// A default or a fixed value, which authors also write as a number, a truth value or a list.
fn text_of(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(text_of).collect::<Vec<_>>().join(","),
        other => other.to_string(),
    }
}
