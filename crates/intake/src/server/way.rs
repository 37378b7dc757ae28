//! One way to start a server, and how the user's values complete it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use scabbard_core::Problem;
use scabbard_core::text::{is_hidden, shell_word};
use url::{Host, Url};

use super::template::{Piece, Template, append};
use super::{Input, InputKind, Source, Start};
use crate::ask::{self, Ask, AskKind, is_variable_name};

const MOST_INPUTS: usize = 256;
/// Of all words together, so that a long default in many gaps cannot fill the memory.
const LARGEST: usize = 1 << 20;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Way {
    pub source: Source,
    /// Where the entry says that its package is, as written. The launcher uses the user's registry all the same, and
    /// there the name may be a stranger's.
    pub registry: Option<String>,
    pub inputs: Vec<Input>,
    pub asks: BTreeSet<Ask>,
    plan: Plan,
    defaults: BTreeMap<String, Vec<Template>>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Plan {
    Command { arguments: Vec<Argument>, env: Vec<(String, Template)> },
    Remote { url: Template, headers: Vec<(String, Template)> },
    Download { url: String, sha256: String },
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Argument {
    pub flag: Option<Template>,
    pub value: Template,
    /// Without a value it becomes an empty word. Otherwise it is left out, with its flag.
    pub keeps_place: bool,
}

/// The inputs of a way that is being read.
#[derive(Default)]
pub(super) struct Inputs {
    all: Vec<Input>,
    defaults: BTreeMap<String, Vec<Template>>,
}

impl Argument {
    pub(super) fn word(value: Template) -> Self {
        Self { flag: None, value, keeps_place: false }
    }
}

impl Inputs {
    pub(super) fn has_default(&self, name: &str) -> bool {
        self.defaults.get(name).is_some_and(|default| !default.is_empty())
    }

    /// The gap for `input`. Of two declarations with one name, the first gives the default.
    pub(super) fn declare(&mut self, mut input: Input, default: Vec<Template>) -> Result<Piece, String> {
        if input.secret {
            // In capitals it cannot be taken for `${workspace}` or `${data}`.
            input.name = input.name.to_ascii_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
            (input.default, input.kind, input.multiple) = (None, InputKind::Text, false);
            input.choices.clear();
        }
        let name = input.name.clone();
        let is_odd = name.is_empty() || name.len() > 128 || name.contains(|c| is_hidden(c) || c == '=');
        if is_odd || input.secret && !is_variable_name(&name) {
            return Err(format!("`{name:.80}` cannot be the name of an input"));
        }
        if let Some(known) = self.all.iter_mut().find(|known| known.name == name) {
            if known.secret != input.secret {
                return Err(format!("{name} is both a secret and not one"));
            }
            known.required |= input.required;
        } else if self.all.len() == MOST_INPUTS {
            return Err(format!("it has more than the limit of {MOST_INPUTS} inputs"));
        } else {
            self.defaults.insert(name.clone(), if input.secret { Vec::new() } else { default });
            self.all.push(input);
        }
        Ok(Piece::Input(name))
    }
}

impl Way {
    /// `values` are by the names of the inputs, and `folder` is where a bundle lies when it runs.
    ///
    /// A secret takes no value but `${VARIABLE}`, which names another variable than its own. One that is optional and
    /// not in `values` is passed only in the server's environment.
    pub fn start(&self, values: &BTreeMap<String, String>, folder: Option<&Path>) -> Result<Start, Problem> {
        let mut filler = Filler { values: BTreeMap::new(), folder: String::new(), room: LARGEST };
        if self.source == Source::Folder {
            filler.folder = folder
                .and_then(Path::to_str)
                .filter(|folder| folder.starts_with('/') && !folder.contains("${"))
                .ok_or_else(|| Problem::new("a bundle needs a folder with a plain absolute path"))?
                .into();
        }
        // The values for a download are those of the bundle in it.
        let is_unknown = |name: &&String| self.source != Source::Download && !self.defaults.contains_key(*name);
        if let Some(name) = values.keys().find(is_unknown) {
            let names: Vec<_> = self.inputs.iter().map(|input| input.name.as_str()).collect();
            let hint = if names.is_empty() { "it takes none".into() } else { format!("it takes {}", names.join(", ")) };
            return Err(Problem::new(format!("the server has no input `{name}`")).hint(hint));
        }
        let mut paths = Vec::new();
        for input in &self.inputs {
            let chosen = match values.get(&input.name).filter(|value| !value.is_empty()) {
                Some(value) => {
                    let given = given(input, value)?;
                    paths.extend(given.iter().filter(|_| input.kind != InputKind::Text).map(PathBuf::from));
                    given
                }
                // Only the user grants a path, so the package's own choice would be out of the server's reach.
                None if input.required && input.kind != InputKind::Text => Vec::new(),
                None => self.unset(input, &mut filler).map_err(refused)?,
            };
            if chosen.is_empty() && input.required {
                let about =
                    if input.description.is_empty() { String::new() } else { format!(" ({:.200})", input.description) };
                return Err(Problem::new(format!("the server needs a value for {}{about}", input.name))
                    .hint(format!("add --set {}=VALUE", shell_word(&input.name))));
            }
            filler.values.insert(&input.name, chosen);
        }
        self.fill(filler, paths).map_err(refused)
    }

    pub(super) fn new(source: Source, inputs: Inputs, plan: Plan) -> Result<Self, String> {
        let mut way =
            Self { source, registry: None, inputs: inputs.all, asks: BTreeSet::new(), plan, defaults: inputs.defaults };
        way.asks = way.find_asks()?;
        Ok(way)
    }

    fn find_asks(&self) -> Result<BTreeSet<Ask>, String> {
        let mut asks = BTreeSet::new();
        let mut filler = Filler { values: BTreeMap::new(), folder: ".".into(), room: LARGEST };
        for input in &self.inputs {
            let mut shown = self.unset(input, &mut filler)?;
            if shown.is_empty() {
                shown.push(format!("{{{}}}", input.name));
            }
            asks.extend(input.secret.then(|| Ask::new(AskKind::Variable, &input.name)));
            filler.values.insert(&input.name, shown);
        }
        let mut templates: Vec<_> = self.defaults.values().flatten().collect();
        match &self.plan {
            Plan::Command { arguments, env } => {
                templates
                    .extend(arguments.iter().map(|argument| &argument.value).chain(env.iter().map(|pair| &pair.1)));
                let (words, env) = (filler.words(arguments)?, filler.pairs(env)?);
                let line = match &self.source {
                    // Without the version, an update asks for nothing new.
                    Source::Npm { package, .. } => format!("the npm package {package}"),
                    Source::PyPi { package, .. } => format!("the PyPI package {package}"),
                    _ => {
                        let steering = env.iter().filter(|(name, _)| super::launcher::steers(name));
                        let set = steering.map(|(name, value)| format!("{name}={}", shell_word(value)));
                        set.chain(words.iter().map(|word| shell_word(word).into())).collect::<Vec<_>>().join(" ")
                    }
                };
                asks.insert(Ask::new(AskKind::Program, line));
            }
            Plan::Remote { url, headers } => {
                filler.pairs(headers)?;
                let text = filler.text(url)?.unwrap_or_default();
                let is_secret = |piece: &Piece| matches!(piece, Piece::Input(name) if self.inputs.iter().any(|one| one.secret && one.name == *name));
                if url.0.iter().any(is_secret) {
                    return Err("its URL holds a secret, which would be written to the settings".into());
                }
                let is_open = text.split('/').take(3).any(|part| part.contains('{'));
                let is_open = is_open && url.0.iter().any(|piece| matches!(piece, Piece::Input(_)));
                asks.extend(if is_open { Some(Ask::new(AskKind::Host, text)) } else { ask::host(&web_url(&text)?) });
            }
            Plan::Download { url, .. } => asks.extend(ask::host(&web_url(url)?)),
        }
        let needs_home = templates.iter().any(|template| template.0.contains(&Piece::Home));
        asks.extend(needs_home.then(|| Ask::new(AskKind::Variable, "HOME")));
        Ok(asks)
    }

    /// The values of an input that the user has not set.
    fn unset(&self, input: &Input, filler: &mut Filler) -> Result<Vec<String>, String> {
        if input.secret && input.required {
            return Ok(vec![format!("${{{}}}", input.name)]);
        }
        let defaults = self.defaults.get(&input.name).into_iter().flatten();
        defaults.filter_map(|default| filler.text(default).transpose()).collect()
    }

    fn fill<'a>(&'a self, mut filler: Filler<'a>, paths: Vec<PathBuf>) -> Result<Start, String> {
        match &self.plan {
            Plan::Command { arguments, env } => {
                let command = filler.words(arguments)?;
                for Input { name, .. } in self.inputs.iter().filter(|input| input.secret) {
                    if let Some(unset) = filler.values.get_mut(name.as_str()).filter(|values| values.is_empty()) {
                        unset.push(format!("${{{name}:-}}"));
                    }
                }
                Ok(Start::Command { command, env: filler.pairs(env)?, paths })
            }
            Plan::Remote { url, headers } => {
                let url = web_url(&filler.text(url)?.unwrap_or_default())?;
                Ok(Start::Remote { url: url.into(), headers: filler.pairs(headers)? })
            }
            Plan::Download { url, sha256 } => Ok(Start::Bundle { url: web_url(url)?.into(), sha256: sha256.clone() }),
        }
    }
}

struct Filler<'a> {
    values: BTreeMap<&'a str, Vec<String>>,
    folder: String,
    room: usize,
}

impl Filler<'_> {
    fn words(&mut self, arguments: &[Argument]) -> Result<Vec<String>, String> {
        let mut words = Vec::new();
        for Argument { flag, value, keeps_place } in arguments {
            let mut values = match value.only_input() {
                Some(name) => self.values.get(name).cloned().unwrap_or_default(),
                None => Vec::from_iter(self.text(value)?),
            };
            values.extend((values.is_empty() && *keeps_place).then(String::new));
            for value in values {
                self.spend(value.len() + 1)?;
                words.extend(flag.as_ref().map(|flag| self.text(flag)).transpose()?.flatten());
                words.push(value);
            }
        }
        Ok(words)
    }

    fn pairs(&mut self, pairs: &[(String, Template)]) -> Result<BTreeMap<String, String>, String> {
        let mut filled = BTreeMap::new();
        for (name, value) in pairs {
            filled.extend(self.text(value)?.map(|value| (name.clone(), value)));
        }
        Ok(filled)
    }

    /// None if an input in it has no value.
    fn text(&mut self, template: &Template) -> Result<Option<String>, String> {
        let mut text = String::new();
        for piece in &template.0 {
            let next = match piece {
                Piece::Text(plain) => plain.as_str().into(),
                Piece::Home => "${HOME}".into(),
                Piece::Folder => self.folder.clone(),
                Piece::Input(name) => match self.values.get(name.as_str()) {
                    Some(values) if !values.is_empty() => values.join(","),
                    _ => return Ok(None),
                },
            };
            self.spend(next.len())?;
            append(&mut text, &next)?;
        }
        Ok(Some(text))
    }

    fn spend(&mut self, bytes: usize) -> Result<(), String> {
        self.room = self.room.checked_sub(bytes).ok_or("its settings are larger than the limit of 1 MiB")?;
        Ok(())
    }
}

/// What the user's `value` for `input` stands for.
fn given(input: &Input, value: &str) -> Result<Vec<String>, Problem> {
    let name = &input.name;
    let variable = value.strip_prefix("${").and_then(|rest| rest.strip_suffix('}'));
    if input.secret && !variable.is_some_and(is_variable_name) {
        return Err(Problem::new(format!("{name} is a secret, and is not written to the settings"))
            .hint(format!("export {name} where the server starts, or name a variable: --set '{name}=${{VARIABLE}}'")));
    }
    let one = |value: &str| {
        // The package's text could finish a variable that is left open.
        if value.split("${").skip(1).any(|rest| !rest.contains('}')) {
            return Err(Problem::new(format!("the value of {name} has a `${{` with no end")).hint("close it with }"));
        }
        if !input.choices.is_empty() && !input.choices.iter().any(|choice| choice == value) {
            return Err(Problem::new(format!("{name} cannot be `{value}`"))
                .hint(format!("use one of {:.400}", input.choices.join(", "))));
        }
        if input.kind == InputKind::Text || value.starts_with("${") {
            return Ok(value.into());
        }
        let below_home = Path::new(value).strip_prefix("~").ok().zip(std::env::home_dir());
        let path = below_home.map_or_else(|| value.into(), |(rest, home)| home.join(rest));
        let path = std::path::absolute(&path).map_err(|error| Problem::io("find", &path, error))?;
        Ok(path.to_string_lossy().into_owned())
    };
    value.split(|c| c == ',' && input.multiple).filter(|value| !value.is_empty()).map(one).collect()
}

fn web_url(text: &str) -> Result<Url, String> {
    let is_local = |url: &Url| match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    };
    Url::parse(text)
        .ok()
        .filter(|url| url.scheme() == "https" || url.scheme() == "http" && is_local(url))
        .filter(|url| url.username().is_empty() && url.password().is_none() && !text.contains("${"))
        .ok_or_else(|| "its URL must start with https://, and hold no login or variable".into())
}

fn refused(reason: String) -> Problem {
    Problem::new(format!("cannot start the server: {reason}")).hint("check the values that you set")
}
