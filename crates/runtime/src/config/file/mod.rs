//! `scabbard.toml`.

mod guarding;
mod servers;
mod supply;

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use scabbard_core::Problem;
use scabbard_core::text::shell_word;
use scabbard_egress::Place as SecretPlace;
use serde::Deserialize;
use toml::Spanned;

use self::guarding::{GuardTable, ModelTable};
use self::servers::ServerTable;
use self::supply::{PublisherTable, SupplyTable};
use super::settings::{Key, LARGEST_FILE, Setter, secret_host, variable_name};
use super::{SecretSetting, Settings, Source};
use crate::User;
use crate::place::Place;
use crate::user::read_text;

const VERSION: u32 = 1;

pub(super) struct ConfigFile {
    pub path: PathBuf,
    pub text: Arc<str>,
    content: Content,
}

type Text = Spanned<String>;
/// Each value as its flag would take it, and where it stands.
type Values = Vec<(Key, String, usize)>;

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
struct Content {
    version: Option<Spanned<u32>>,
    agent: Option<Text>,
    policy: Vec<Text>,
    quiet: bool,
    pack: Option<Text>,
    sandbox: Option<Text>,
    task: Option<Text>,
    plan: Option<Text>,
    grant: Vec<Text>,
    untrusted: Vec<Text>,
    autonomy: Option<Spanned<Scalar>>,
    observe: bool,
    fail_on_refusal: bool,
    report: Option<Text>,
    approvals: Approvals,
    files: Files,
    network: Network,
    environment: Environment,
    limits: Limits,
    undo: Undo,
    secrets: BTreeMap<Text, SecretTable>,
    servers: BTreeMap<Text, ServerTable>,
    mcp: Mcp,
    guard: GuardTable,
    model: ModelTable,
    supply: SupplyTable,
    publishers: BTreeMap<Text, PublisherTable>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
struct Mcp {
    own_tools: Vec<Text>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
struct Approvals {
    ask: Option<Text>,
    timeout: Option<Spanned<Scalar>>,
    notify: Option<Spanned<Words>>,
    webhook: Option<Text>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
struct Files {
    read: Vec<Text>,
    write: Vec<Text>,
    hide: Vec<Text>,
    labels: bool,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
struct Undo {
    enabled: Option<bool>,
    max_size: Option<Spanned<Scalar>>,
    max_file: Option<Spanned<Scalar>>,
    skip: Vec<Text>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
struct Network {
    allow: Vec<Text>,
    trust: Vec<Text>,
    allow_private: Vec<Text>,
    forward: Vec<Spanned<Scalar>>,
    publish: Vec<Spanned<Scalar>>,
    resolve: BTreeMap<String, Text>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
struct Environment {
    pass: Vec<Text>,
    set: BTreeMap<String, Spanned<Scalar>>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
struct Limits {
    timeout: Option<Spanned<Scalar>>,
    max_memory: Option<Spanned<Scalar>>,
    max_procs: Option<Spanned<Scalar>>,
    max_upload: Option<Spanned<Scalar>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SecretTable {
    #[serde(default)]
    hosts: Vec<Text>,
    env: Option<String>,
    file: Option<PathBuf>,
    command: Option<Vec<String>>,
    header: Option<String>,
    query: Option<String>,
    path: Option<String>,
}

/// People write numbers with quotes and without.
#[derive(Deserialize)]
#[serde(untagged, expecting = "expected text or a whole number")]
pub(crate) enum Scalar {
    Text(String),
    Number(i64),
}

/// A command, as a line or as a list.
#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a command as text, or as a list of words")]
enum Words {
    Line(String),
    List(Vec<String>),
}

impl ConfigFile {
    pub(super) fn read(path: &Path) -> Result<Self, Problem> {
        let unreadable = |error| Problem::io("read", path, error).hint("`scabbard init` writes a config file");
        Self::parse(path, &read_text(path, LARGEST_FILE).map_err(unreadable)?)
    }

    pub(super) fn parse(path: &Path, text: &str) -> Result<Self, Problem> {
        let mut this = Self { path: path.into(), text: text.into(), content: Content::default() };
        this.content = toml::from_str(&this.text)
            .map_err(|error| this.locate(error.span().map_or(0, |s| s.start))(explain(&error)))?;
        match &this.content.version {
            Some(version) if *version.get_ref() != VERSION => {
                let problem = Problem::new(format!("this Scabbard reads version {VERSION} of the format"))
                    .hint("upgrade Scabbard");
                Err(this.locate(version.span().start)(problem))
            }
            _ => Ok(this),
        }
    }

    pub(super) fn apply(
        &self,
        settings: &mut Settings,
        user: &User,
        place: &Place,
        trusted: bool,
    ) -> Result<(), Problem> {
        settings.fixed.push(self.path.clone());
        settings.quiet |= trusted && self.content.quiet;
        for (name, table) in self.content.secrets.iter().filter(|_| trusted) {
            settings.secrets.insert(name.get_ref().clone(), self.secret(name, table, user, false)?);
        }
        if trusted {
            self.add_servers(settings, user, place)?;
        }
        self.add_supply(settings, user, trusted)?;
        self.set_values(settings, user, place, trusted)
    }

    pub(super) fn set_values(
        &self,
        settings: &mut Settings,
        user: &User,
        place: &Place,
        trusted: bool,
    ) -> Result<(), Problem> {
        let mut setter = Setter { settings, user, place, base: self.folder(), trusted };
        self.values()
            .into_iter()
            .try_for_each(|(key, value, at)| setter.set(key, value.as_ref()).map_err(self.locate(at)))
    }

    /// What the file does once it is trusted, a line each.
    pub(super) fn widenings(&self) -> Vec<String> {
        let wide = self.values().into_iter().filter(|(key, value, _)| !key.only_narrows(value));
        let mut lines: Vec<_> = wide
            .map(|(key, value, _)| {
                let is_switch = matches!(key, Key::Observe | Key::NoUndo);
                if is_switch { format!("--{}", key.flag()) } else { format!("--{} {}", key.flag(), shell_word(&value)) }
            })
            .collect();
        lines.extend(self.content.secrets.iter().map(|(name, table)| table.describe(name)));
        lines.extend(self.describe_servers());
        lines.extend(self.describe_supply());
        lines.extend(self.content.quiet.then(|| "--quiet".into()));
        lines
    }

    pub(super) fn pack(&self) -> Option<&str> {
        self.content.pack.as_ref().map(|pack| pack.get_ref().as_str())
    }

    /// The policies, the plan and the publishers' keys that the file names.
    pub(super) fn named_files(&self, user: &User) -> impl Iterator<Item = PathBuf> {
        self.content
            .policy
            .iter()
            .chain(&self.content.plan)
            .map(|path| user.resolve(path.get_ref().as_ref(), self.folder()))
            .chain(self.files_of_publishers(user))
    }

    fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    fn values(&self) -> Values {
        let content @ Content { agent, policy, approvals, files, network, environment, limits, undo, .. } =
            &self.content;
        let switch = |key, on: bool| Vec::from_iter(on.then(|| (key, String::new(), 0)));
        let all = [
            list(Key::Pack, content.pack.as_slice()),
            list(Key::Sandbox, content.sandbox.as_slice()),
            list(Key::Plan, content.plan.as_slice()),
            list(Key::Task, content.task.as_slice()),
            list(Key::Grant, &content.grant),
            list(Key::Untrusted, &content.untrusted),
            list(Key::Autonomy, content.autonomy.as_slice()),
            switch(Key::Observe, content.observe),
            switch(Key::FailOnRefusal, content.fail_on_refusal),
            list(Key::Report, content.report.as_slice()),
            list(Key::Ask, approvals.ask.as_slice()),
            list(Key::AskTimeout, approvals.timeout.as_slice()),
            list(Key::Notify, approvals.notify.as_slice()),
            list(Key::Webhook, approvals.webhook.as_slice()),
            list(Key::Agent, agent.as_slice()),
            list(Key::Policy, policy),
            files.values(),
            network.values(),
            environment.values(),
            list(Key::Timeout, limits.timeout.as_slice()),
            list(Key::MaxMemory, limits.max_memory.as_slice()),
            list(Key::MaxProcs, limits.max_procs.as_slice()),
            list(Key::MaxUpload, limits.max_upload.as_slice()),
            switch(Key::FileLabels, files.labels),
            switch(Key::NoUndo, undo.enabled == Some(false)),
            list(Key::UndoMaxSize, undo.max_size.as_slice()),
            list(Key::UndoMaxFile, undo.max_file.as_slice()),
            list(Key::UndoSkip, &undo.skip),
            content.guard.values(),
            content.model.values(),
        ];
        all.concat()
    }

    /// A remote server's secret needs no hosts.
    fn secret(&self, name: &Text, table: &SecretTable, user: &User, is_remote: bool) -> Result<SecretSetting, Problem> {
        let locate = self.locate(name.span().start);
        let wrong =
            |message: &str, hint: &str| Err(locate(Problem::new(format!("the secret {name} {message}")).hint(hint)));
        let variable = variable_name(name.get_ref()).map_err(&locate)?;
        let source = match (&table.env, &table.file, &table.command) {
            (env, None, None) => Source::Variable(env.clone().unwrap_or(variable)),
            (None, Some(file), None) => Source::File(user.resolve(file, self.folder())),
            (None, None, Some(command)) => Source::Command(command.clone()),
            _ => return wrong("has more than one source", "keep one of `env`, `file` and `command`"),
        };
        let place = match (&table.header, &table.query, &table.path) {
            (None, None, None) => SecretPlace::Usual,
            (Some(header), None, None) => SecretPlace::Header(header.to_ascii_lowercase()),
            (None, Some(query), None) => SecretPlace::Query(query.clone()),
            (None, None, Some(path)) if path.starts_with('/') => SecretPlace::Path(path.clone()),
            (None, None, Some(_)) => {
                return wrong(
                    "has a `path` with no leading slash",
                    "give the part before the secret, such as \"/bot\"",
                );
            }
            _ => return wrong("has more than one place", "keep one of `header`, `query` and `path`"),
        };
        if table.hosts.is_empty() && !is_remote {
            return wrong("has no hosts", "list the hosts that it belongs to");
        }
        let hosts = table.hosts.iter().map(|host| secret_host(host.get_ref()).map_err(self.locate(host.span().start)));
        Ok(SecretSetting { hosts: hosts.collect::<Result<_, _>>()?, source, place, locate: Arc::new(locate) })
    }

    fn locate(&self, offset: usize) -> impl Fn(Problem) -> Problem + Send + Sync + use<> {
        let (name, text) = (self.path.display().to_string(), Arc::clone(&self.text));
        move |problem| problem.at(&name, &text, offset)
    }
}

impl SecretTable {
    fn describe(&self, name: &Text) -> String {
        let hosts: Vec<_> = self.hosts.iter().map(|host| host.get_ref().as_str()).collect();
        let source = match (&self.command, &self.file) {
            (Some(command), _) => format!("running `{}` outside the sandbox", command.join(" ")),
            (_, Some(file)) => format!("the file {}", file.display()),
            _ => format!("${}", self.env.as_ref().unwrap_or(name.get_ref())),
        };
        let hosts = if hosts.is_empty() { "the server".into() } else { hosts.join(", ") };
        format!("sends the secret {name}, from {source}, to {hosts}")
    }
}

impl Files {
    fn values(&self) -> Values {
        [list(Key::Read, &self.read), list(Key::Write, &self.write), list(Key::Hide, &self.hide)].concat()
    }
}

impl Network {
    fn values(&self) -> Values {
        let all = [
            list(Key::Allow, &self.allow),
            list(Key::Trust, &self.trust),
            list(Key::AllowPrivate, &self.allow_private),
            list(Key::Forward, &self.forward),
            list(Key::Publish, &self.publish),
            pairs(Key::Resolve, &self.resolve),
        ];
        all.concat()
    }
}

impl Environment {
    fn values(&self) -> Values {
        [list(Key::Env, &self.pass), pairs(Key::Env, &self.set)].concat()
    }
}

fn list<T: fmt::Display>(key: Key, values: &[Spanned<T>]) -> Values {
    values.iter().map(|value| (key, value.get_ref().to_string(), value.span().start)).collect()
}

fn pairs<T: fmt::Display>(key: Key, table: &BTreeMap<String, Spanned<T>>) -> Values {
    table.iter().map(|(name, value)| (key, format!("{name}={}", value.get_ref()), value.span().start)).collect()
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) => text.fmt(f),
            Self::Number(number) => number.fmt(f),
        }
    }
}

impl fmt::Display for Words {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Line(line) => line.fmt(f),
            Self::List(words) => words.iter().map(|word| shell_word(word)).collect::<Vec<_>>().join(" ").fmt(f),
        }
    }
}

pub fn explain(error: &toml::de::Error) -> Problem {
    let message = error.message().replace("unknown field", "unknown key").replace("missing field", "missing key");
    match message.split_once(", expected ") {
        Some((what, expected)) if what.starts_with("unknown key") => Problem::new(what).hint(format!("use {expected}")),
        Some((what, "a sequence")) => {
            Problem::new(format!("{what}, expected a list")).hint("put the value in brackets: [\"…\"]")
        }
        _ => Problem::new(message).hint("the file is TOML: text goes in quotes, and lists in brackets"),
    }
}
