//! The `server.json` of the MCP registry, in its present form and the earlier ones.

use std::collections::BTreeMap;

use scabbard_core::Problem;
use serde::Deserialize;
use serde_json::Value;

use super::launcher::{self, Launcher};
use super::template::{Piece, Template};
use super::way::{Argument, Inputs, Plan};
use super::{Input, InputKind, ServerOffer, Source, Way, malformed, text_of};
use crate::ask::is_variable_name;

const MOST_WAYS: usize = 64;

#[derive(Deserialize)]
struct Entry {
    name: String,
    #[serde(default)]
    description: String,
    version: Option<String>,
    #[serde(default, alias = "versionDetail")]
    version_detail: Value,
    #[serde(default)]
    packages: Vec<Package>,
    #[serde(default)]
    remotes: Vec<Transport>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Package {
    #[serde(alias = "registryType", alias = "registry_name")]
    registry_type: String,
    #[serde(alias = "registryBaseUrl")]
    registry_base_url: Option<String>,
    identifier: Option<String>,
    /// The earlier key for `identifier`.
    name: String,
    version: String,
    #[serde(alias = "fileSha256")]
    file_sha256: String,
    transport: Transport,
    #[serde(alias = "runtimeArguments")]
    runtime_arguments: Vec<Field>,
    #[serde(alias = "packageArguments")]
    package_arguments: Vec<Field>,
    #[serde(alias = "environmentVariables")]
    environment_variables: Vec<Field>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Transport {
    #[serde(rename = "type", alias = "transport_type")]
    kind: String,
    url: String,
    headers: Vec<Field>,
    variables: BTreeMap<String, Field>,
}

/// An argument, a variable, a header, or a gap in the value of one.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Field {
    #[serde(rename = "type")]
    kind: String,
    name: String,
    description: String,
    value: Option<Value>,
    default: Option<Value>,
    format: String,
    choices: Vec<Value>,
    #[serde(alias = "valueHint")]
    value_hint: Option<String>,
    #[serde(alias = "isRequired")]
    is_required: bool,
    #[serde(alias = "isSecret")]
    is_secret: bool,
    #[serde(alias = "isRepeated")]
    is_repeated: bool,
    variables: BTreeMap<String, Field>,
}

impl ServerOffer {
    /// The part of a registry's answer, or of a `server.json`, that describes the server.
    pub fn entry_in(document: &Value) -> Result<&Value, Problem> {
        let listed = match document.get("servers").and_then(Value::as_array).map(Vec::as_slice) {
            None => document,
            Some([only]) => only,
            Some(all) => {
                return Err(Problem::new(format!("this lists {} servers", all.len())).hint("give the entry of one"));
            }
        };
        Ok(listed.get("server").unwrap_or(listed))
    }
}

pub(super) fn read(document: Value) -> Result<ServerOffer, Problem> {
    let entry = Entry::deserialize(ServerOffer::entry_in(&document)?).map_err(malformed)?;
    if entry.packages.len() + entry.remotes.len() > MOST_WAYS {
        return Err(malformed(format!("it has more than the limit of {MOST_WAYS} packages and URLs")));
    }
    let packages = entry.packages.iter().map(|package| {
        let place = |reason| format!("the {:.20} package {:.200}: {reason}", package.registry_type, package.id());
        package.way().map_err(place)
    });
    let remotes = entry.remotes.iter().map(|remote| remote.way().map_err(|why| format!("{:.200}: {why}", remote.url)));
    let (mut ways, mut unsupported) = (Vec::new(), Vec::new());
    for way in packages.chain(remotes) {
        way.map_or_else(|reason| unsupported.push(reason), |way| ways.push(way));
    }
    ways.sort_by_key(|way| match way.source {
        Source::Npm { .. } => 0,
        Source::PyPi { .. } => 1,
        Source::Download | Source::Folder => 2,
        Source::Remote => 3,
    });
    Ok(ServerOffer {
        version: entry.version.or_else(|| entry.version_detail.get("version").map(text_of)),
        description: entry.description,
        author: entry.name.split_once('/').map(|(space, _)| space.into()),
        ..ServerOffer::new(entry.name, ways, unsupported)?
    })
}

impl Package {
    fn id(&self) -> &str {
        self.identifier.as_ref().unwrap_or(&self.name)
    }

    fn way(&self) -> Result<Way, String> {
        match self.registry_type.as_str() {
            "oci" | "docker" => Err("a container engine would run it outside the sandbox".into()),
            "npm" | "pypi" | "mcpb" if !matches!(self.transport.kind.as_str(), "" | "stdio") => {
                Err("it listens on a port, and a local server must use stdio".into())
            }
            "npm" | "pypi" => self.launched(),
            "mcpb" if self.file_sha256.len() == 64 && hex::decode(&self.file_sha256).is_ok() => {
                let plan = Plan::Download { url: self.id().into(), sha256: self.file_sha256.to_ascii_lowercase() };
                Way::new(Source::Download, Inputs::default(), plan)
            }
            "mcpb" => Err("it gives no SHA-256 to check the download by".into()),
            _ => Err("only packages of npm and PyPI, and bundles, can be pinned".into()),
        }
    }

    fn launched(&self) -> Result<Way, String> {
        let (source, launcher) = launcher::choose(self.registry_type == "npm", self.id(), &self.version)?;
        let words =
            [launcher.command.clone(), self.launcher_flags(launcher)?, vec![format!("{}@{}", self.id(), self.version)]];
        let words = words.concat().into_iter().map(|word| Template::text(&word).map(Argument::word));
        let (mut arguments, mut inputs) = (words.collect::<Result<Vec<_>, _>>()?, Inputs::default());
        for (index, field) in self.package_arguments.iter().enumerate() {
            arguments.push(field.argument(index, &mut inputs)?);
        }
        let mut env = Vec::new();
        for field @ Field { name, .. } in &self.environment_variables {
            if !is_variable_name(name) {
                return Err(format!("`{name:.80}` is not the name of a variable"));
            }
            let value = field.template(name, &mut inputs)?;
            // The default may be that of an argument with the same name.
            if launcher::steers(name) && (field.fixed().is_some() || field.is_secret || inputs.has_default(name)) {
                return Err(format!("it sets {name}, which can change the code that runs"));
            }
            env.push((name.clone(), value));
        }
        let mut way = Way::new(source, inputs, Plan::Command { arguments, env })?;
        way.registry = self.registry_base_url.clone().filter(|url| !url.is_empty());
        Ok(way)
    }

    fn launcher_flags(&self, launcher: &Launcher) -> Result<Vec<String>, String> {
        let all = self.runtime_arguments.iter().flat_map(|field| {
            [(field.kind == "named").then(|| field.name.clone()), field.fixed().or_else(|| field.preset())]
        });
        let (mut words, mut kept) = (all.flatten(), Vec::new());
        let is_version = |word: &String| word.chars().all(|c| c.is_ascii_digit() || c == '.') && word.starts_with('3');
        while let Some(word) = words.next() {
            if launcher.idle_flags.contains(&word) {
                continue;
            }
            match words.next().filter(|next| launcher.version_flags.contains(&word) && is_version(next)) {
                Some(version) => kept.extend([word, version]),
                None => return Err(format!("it gives its launcher `{word:.80}`, which can change the code that runs")),
            }
        }
        Ok(kept)
    }
}

impl Transport {
    fn way(&self) -> Result<Way, String> {
        if !matches!(self.kind.as_str(), "streamable-http" | "streamable" | "http") {
            return Err(format!("its transport is `{:.20}`, and only Streamable HTTP is supported", self.kind));
        }
        let mut inputs = Inputs::default();
        let url = Template::parse(&self.url, |name, _| {
            self.variables.get(name).map(|field| field.gap(name, true, false, &mut inputs)).transpose()
        })?;
        let mut headers = Vec::new();
        for field @ Field { name, .. } in &self.headers {
            if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c)) {
                return Err(format!("`{name:.80}` is not the name of a header"));
            }
            headers.push((name.clone(), field.template(name, &mut inputs)?));
        }
        Way::new(Source::Remote, inputs, Plan::Remote { url, headers })
    }
}

impl Field {
    fn fixed(&self) -> Option<String> {
        self.value.as_ref().map(text_of).filter(|text| !text.is_empty())
    }

    fn preset(&self) -> Option<String> {
        self.default.as_ref().map(text_of).filter(|text| !text.is_empty())
    }

    fn argument(&self, index: usize, inputs: &mut Inputs) -> Result<Argument, String> {
        if self.kind != "named" {
            let name = self.value_hint.clone().or(Some(self.name.clone())).filter(|name| !name.is_empty());
            return Ok(Argument::word(self.template(&name.unwrap_or(format!("argument{}", index + 1)), inputs)?));
        }
        let flag = Template::text(&self.name)?;
        let takes_value = self.fixed().is_some() || self.preset().is_some() || self.value_hint.is_some();
        let is_described =
            self.is_required || self.is_secret || !self.description.is_empty() || !self.format.is_empty();
        if !takes_value && !is_described && self.choices.is_empty() {
            return Ok(Argument::word(flag));
        }
        Ok(Argument { flag: Some(flag), ..Argument::word(self.template(self.name.trim_start_matches('-'), inputs)?) })
    }

    /// Its value, which is the input `name` unless the entry fixes it.
    fn template(&self, name: &str, inputs: &mut Inputs) -> Result<Template, String> {
        let Some(value) = self.fixed() else { return self.gap(name, false, false, inputs).map(Template) };
        let is_secret = self.is_secret && !self.variables.values().any(|inner| inner.is_secret);
        Template::parse(&value, |name, _| match self.variables.get(name) {
            Some(inner) => inner.gap(name, self.is_required, is_secret, inputs).map(Some),
            // Many entries write `Bearer {token}` for a secret, and declare no more.
            None if is_secret && is_variable_name(name) => {
                Self::default().gap(name, self.is_required, true, inputs).map(Some)
            }
            None => Ok(None),
        })
    }

    fn gap(&self, name: &str, is_required: bool, is_secret: bool, inputs: &mut Inputs) -> Result<Vec<Piece>, String> {
        if let Some(value) = self.fixed() {
            return Ok(vec![Piece::text(&value)?]);
        }
        let input = Input {
            name: name.into(),
            description: self.description.clone(),
            required: is_required || self.is_required,
            secret: is_secret || self.is_secret,
            default: self.preset(),
            kind: if matches!(self.format.as_str(), "filepath" | "file_path") {
                InputKind::File
            } else {
                InputKind::Text
            },
            multiple: self.is_repeated,
            choices: self.choices.iter().map(text_of).collect(),
        };
        let default = input.default.as_deref().filter(|_| !input.secret).map(Template::text).transpose()?;
        Ok(vec![inputs.declare(input, Vec::from_iter(default))?])
    }
}
