//! The `manifest.json` of an MCP bundle.

use std::collections::BTreeMap;
use std::path::{Component, Path};

use scabbard_core::Problem;
use serde::Deserialize;
use serde_json::Value;

use super::template::{Piece, Template};
use super::way::{Argument, Inputs, Plan};
use super::{Input, InputKind, ServerOffer, Source, Way, malformed, text_of};
use crate::ask::is_variable_name;

const VERSIONS: [&str; 4] = ["0.1", "0.2", "0.3", "0.4"];

#[derive(Deserialize)]
struct Manifest {
    manifest_version: Option<String>,
    /// The earlier key for `manifest_version`.
    dxt_version: Option<String>,
    name: String,
    version: Option<String>,
    #[serde(default)]
    description: String,
    #[serde(default)]
    author: Value,
    server: Server,
    #[serde(default)]
    user_config: BTreeMap<String, Setting>,
    #[serde(default)]
    compatibility: Compatibility,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Compatibility {
    platforms: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Server {
    #[serde(rename = "type")]
    kind: String,
    entry_point: String,
    mcp_config: Config,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Config {
    command: Option<String>,
    args: Option<Vec<String>>,
    env: Option<BTreeMap<String, String>>,
    platform_overrides: BTreeMap<String, Config>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Setting {
    #[serde(rename = "type")]
    kind: String,
    title: String,
    description: Option<String>,
    required: bool,
    sensitive: bool,
    multiple: bool,
    default: Option<Value>,
}

pub(super) fn read(document: Value, dir: &Path) -> Result<ServerOffer, Problem> {
    let manifest = Manifest::deserialize(document).map_err(malformed)?;
    let (ways, unsupported) = match manifest.way(dir) {
        Ok(way) => (vec![way], Vec::new()),
        Err(reason) => (Vec::new(), vec![reason]),
    };
    Ok(ServerOffer {
        version: manifest.version,
        description: manifest.description,
        author: manifest.author.get("name").unwrap_or(&manifest.author).as_str().map(Into::into),
        ..ServerOffer::new(manifest.name, ways, unsupported)?
    })
}

impl Manifest {
    fn way(&self, dir: &Path) -> Result<Way, String> {
        let version = self.manifest_version.as_ref().or(self.dxt_version.as_ref()).map_or("none", String::as_str);
        if !VERSIONS.contains(&version) {
            return Err(format!("its manifest_version is {version:.20}, and not one of {}", VERSIONS.join(", ")));
        }
        let platforms = &self.compatibility.platforms;
        if !platforms.is_empty() && !platforms.iter().any(|platform| platform == "linux") {
            return Err(format!("it runs only on {}", platforms.join(" and ")));
        }
        let (mut inputs, mut gaps) = (Inputs::default(), BTreeMap::new());
        for (name, setting) in &self.user_config {
            gaps.insert(name.as_str(), setting.declare(name, &mut inputs)?);
        }
        let mut arguments = Vec::new();
        for word in self.server.words(dir)? {
            let value = template(&word, &gaps)?;
            let is_list = |name| self.user_config.get(name).is_some_and(|setting| setting.multiple);
            // The word before it may be a flag, which would take the next word for its value.
            arguments.push(Argument { keeps_place: !value.only_input().is_some_and(is_list), flag: None, value });
        }
        let mut env = Vec::new();
        for (name, value) in self.server.config(|config| config.env.as_ref()).into_iter().flatten() {
            if !is_variable_name(name) {
                return Err(format!("`{name:.80}` is not the name of a variable"));
            }
            env.push((name.clone(), template(value, &gaps)?));
        }
        Way::new(Source::Folder, inputs, Plan::Command { arguments, env })
    }
}

impl Server {
    /// A key for Linux replaces the general one whole.
    fn config<'a, T>(&'a self, key: impl Fn(&'a Config) -> Option<T>) -> Option<T> {
        self.mcp_config.platform_overrides.get("linux").and_then(&key).or_else(|| key(&self.mcp_config))
    }

    fn words(&self, dir: &Path) -> Result<Vec<String>, String> {
        let own = |path: &str| {
            let path = path.strip_prefix("${__dirname}/").unwrap_or(path).trim_start_matches("./");
            let is_inside = Path::new(path).components().all(|part| matches!(part, Component::Normal(_)));
            Some(format!("${{__dirname}}/{path}"))
                .filter(|_| is_inside && dir.join(path).is_file())
                .ok_or_else(|| format!("it has no file `{path:.200}`"))
        };
        let mut words = match (self.config(|config| config.command.as_deref()), self.kind.as_str()) {
            // Many systems have no `python`.
            (Some("python"), _) => vec!["python3".into()],
            (Some(command), kind) => {
                let command = command.replace("${/}", "/").replace("${pathSeparator}", "/");
                if command.starts_with(['-', ' ']) || command.is_empty() {
                    return Err(format!("`{command:.80}` is not a command"));
                }
                let is_own = command.contains('/') && !command.starts_with(['/', '$'])
                    || command.starts_with("${__dirname}/")
                    || kind == "binary" && own(&command).is_ok();
                vec![if is_own { own(&command)? } else { command }]
            }
            (None, "node") => vec!["node".into(), own(&self.entry_point)?],
            (None, "python") => vec!["python3".into(), own(&self.entry_point)?],
            (None, "uv") => {
                vec!["uv".into(), "run".into(), "--directory".into(), "${__dirname}".into(), own(&self.entry_point)?]
            }
            (None, "binary") => vec![own(&self.entry_point)?],
            (None, other) => return Err(format!("its type is `{other:.20}`, and it gives no command")),
        };
        for word in self.config(|config| config.args.as_ref()).into_iter().flatten() {
            words.push(if *word == self.entry_point { own(word)? } else { word.clone() });
        }
        Ok(words)
    }
}

impl Setting {
    fn declare(&self, name: &str, inputs: &mut Inputs) -> Result<Piece, String> {
        let mut defaults = match self.default.as_ref().filter(|_| !self.sensitive) {
            Some(Value::Array(items)) => items.iter().map(text_of).collect(),
            other => Vec::from_iter(other.map(text_of)),
        };
        defaults.retain(|default| !default.is_empty());
        let input = Input {
            name: name.into(),
            description: self.description.clone().unwrap_or_else(|| self.title.clone()),
            required: self.required,
            secret: self.sensitive,
            default: (!defaults.is_empty()).then(|| defaults.join(",")),
            kind: match self.kind.as_str() {
                "directory" => InputKind::Folder,
                "file" => InputKind::File,
                _ => InputKind::Text,
            },
            multiple: self.multiple,
            choices: if self.kind == "boolean" { vec!["true".into(), "false".into()] } else { Vec::new() },
        };
        inputs.declare(input, defaults.iter().map(|text| template(text, &BTreeMap::new())).collect::<Result<_, _>>()?)
    }
}

fn template(text: &str, gaps: &BTreeMap<&str, Piece>) -> Result<Template, String> {
    Template::parse(text, |name, has_dollar| {
        Ok(match name {
            _ if !has_dollar => None,
            "__dirname" => Some(vec![Piece::Folder]),
            "/" | "pathSeparator" => Some(vec![Piece::text("/")?]),
            "HOME" => Some(vec![Piece::Home]),
            "DESKTOP" => Some(vec![Piece::Home, Piece::text("/Desktop")?]),
            "DOCUMENTS" => Some(vec![Piece::Home, Piece::text("/Documents")?]),
            "DOWNLOADS" => Some(vec![Piece::Home, Piece::text("/Downloads")?]),
            _ => name.strip_prefix("user_config.").and_then(|name| gaps.get(name)).map(|gap| vec![gap.clone()]),
        })
    })
}
