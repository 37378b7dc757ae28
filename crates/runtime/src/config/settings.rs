//! Each setting, parsed once, the same way from a flag and from a file.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytesize::ByteSize;
use scabbard_core::Problem;
use scabbard_core::host::{HostPattern, parse_port};
use scabbard_core::listing::Listing;
use scabbard_core::plan::parse_duration;
use scabbard_core::policy::{APPROVER, Layer};
use scabbard_sandbox::files::trace;
use scabbard_sandbox::workspace::has_guarded_name;
use scabbard_sandbox::{Kind, Limits};

use super::flow::{Flow, STDIN, TASK, parse_asking, parse_autonomy, parse_command};
use super::{Guarding, ServerSettings, packs, parse_grant, read_plan};
use crate::User;
use crate::place::{Place, too_wide};
use crate::user::read_text;

/// In MiB.
pub(super) const LARGEST_FILE: u64 = 4;

#[derive(Clone, Default)]
pub(crate) struct Settings {
    /// As the user spelt them, links and all.
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    /// Globs on absolute paths.
    pub hide: Vec<String>,
    /// Those of them that the organisation has set.
    pub imposed_hide: Vec<String>,
    pub listing: Listing,
    pub resolve: Vec<(HostPattern, SocketAddr)>,
    pub publish: Vec<u16>,
    /// Globs on the names of variables to pass as they are.
    pub pass: Vec<String>,
    pub set: Vec<(String, String)>,
    pub secrets: BTreeMap<String, SecretSetting>,
    pub limits: Limits,
    pub max_upload: Option<u64>,
    pub policies: Vec<Layer>,
    pub disabled_secrets: BTreeSet<String>,
    pub agent: Option<String>,
    /// Without it, the stronger one that the machine allows.
    pub kind: Option<Kind>,
    pub quiet: bool,
    pub flow: Flow,
    pub guarding: Guarding,
    pub no_undo: bool,
    pub undo: scabbard_recovery::Limits,
    /// Ordinary files pass on the labels of the run that wrote them.
    pub file_labels: bool,
    /// The files that these settings came from, which no sandbox may change.
    pub fixed: Vec<PathBuf>,
    /// Those of a server's that are its code.
    pub code: Vec<PathBuf>,
    pub notices: Vec<String>,
    pub servers: BTreeMap<String, ServerSettings>,
    /// The groups of Scabbard's own tools that the gateway offers.
    pub own_tools: Vec<String>,
    pub supply: crate::supply::Terms,
    /// Set if these are a tool server's. It sees the workspace read-only, unless `write` names it.
    pub server: Option<String>,
    /// The real paths that the run's other sandboxes can write.
    pub others_write: Vec<PathBuf>,
}

#[derive(Clone)]
pub(crate) struct SecretSetting {
    pub hosts: Vec<HostPattern>,
    pub source: Source,
    pub place: scabbard_egress::Place,
    /// Says where the setting stands, for a problem that shows only when the value is fetched.
    pub locate: Arc<dyn Fn(Problem) -> Problem + Send + Sync>,
}

#[derive(Clone)]
pub(crate) enum Source {
    Variable(String),
    File(PathBuf),
    Command(Vec<String>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[expect(clippy::enum_variant_names, reason = "each variant spells its flag")]
pub(super) enum Key {
    Read,
    Write,
    Hide,
    Allow,
    Trust,
    AllowPrivate,
    Secret,
    Resolve,
    Forward,
    Publish,
    Env,
    Timeout,
    MaxMemory,
    MaxProcs,
    MaxUpload,
    Policy,
    Agent,
    Pack,
    Sandbox,
    Task,
    Plan,
    Grant,
    Untrusted,
    Autonomy,
    Observe,
    Ask,
    AskTimeout,
    Notify,
    Webhook,
    FailOnRefusal,
    Report,
    NoUndo,
    UndoMaxSize,
    UndoMaxFile,
    UndoSkip,
    FileLabels,
    Guard,
    Detector,
    Model,
    ModelUrl,
    ModelApi,
    ModelKey,
    ModelTimeout,
}

/// Applies the values of one layer.
pub(super) struct Setter<'a> {
    pub settings: &'a mut Settings,
    pub user: &'a User,
    pub place: &'a Place,
    /// What relative paths start from.
    pub base: &'a Path,
    /// An untrusted layer can only narrow.
    pub trusted: bool,
}

impl Key {
    pub(super) fn flag(self) -> String {
        let dashed =
            |(place, c): (usize, char)| (place > 0 && c.is_ascii_uppercase()).then_some('-').into_iter().chain([c]);
        format!("{self:?}").chars().enumerate().flat_map(dashed).collect::<String>().to_ascii_lowercase()
    }

    /// Whether it is about what a sandbox sees and may use, and not about the run.
    pub(super) fn shapes_a_sandbox(self) -> bool {
        use Key::{Allow, AllowPrivate, Env, Forward, Hide, MaxMemory, MaxProcs, Publish, Read, Secret, Trust, Write};
        matches!(
            self,
            Read | Write
                | Hide
                | Allow
                | Trust
                | AllowPrivate
                | Secret
                | Forward
                | Publish
                | Env
                | MaxMemory
                | MaxProcs
        )
    }

    pub(super) fn only_narrows(self, value: &str) -> bool {
        match self {
            Self::Hide | Self::Timeout | Self::MaxMemory | Self::MaxProcs | Self::MaxUpload => true,
            Self::Pack | Self::Untrusted | Self::FailOnRefusal | Self::FileLabels => true,
            Self::Autonomy => parse_autonomy(value).is_ok_and(|level| level <= APPROVER),
            Self::Sandbox => value == "namespaces",
            Self::Ask => value == "deny",
            Self::Guard => value.parse().is_ok_and(|guard: scabbard_guard::Guard| !guard.needs_model()),
            _ => false,
        }
    }
}

impl Setter<'_> {
    pub(super) fn set(&mut self, key: Key, value: &Path) -> Result<(), Problem> {
        let text = &*value.to_string_lossy();
        if !self.trusted && !key.only_narrows(text) && key != Key::Policy {
            return Ok(());
        }
        let (path, trusted) = (self.user.resolve(value, self.base), self.trusted);
        let settings = &mut *self.settings;
        match key {
            Key::Read => settings.read.push(shareable(self.user, path)?),
            // Naming a guarded file that is still to be made lets the run make it.
            Key::Write if trace(&path).end.strip_prefix(&self.place.workspace).is_ok_and(has_guarded_name) => {
                settings.write.push(path)
            }
            Key::Write => settings.write.push(shareable(self.user, path)?),
            Key::Hide => settings.hide.push(hide_pattern(text, self.user, self.base, &self.place.workspace)?),
            Key::Allow => settings.listing.allow.push(text.parse()?),
            Key::Trust => settings.listing.trust.push(text.parse()?),
            Key::AllowPrivate => {
                settings.listing.private.push(text.parse()?);
                settings.listing.allow.push(text.parse()?);
            }
            Key::Secret => add_secret(settings, text)?,
            Key::Resolve => settings.resolve.push(resolution(text)?),
            Key::Forward => add_once(&mut settings.listing.forward, parse_port(text)?),
            Key::Publish => add_once(&mut settings.publish, parse_port(text)?),
            Key::Env => match text.split_once('=') {
                Some((name, value)) => settings.set.push((variable_name(name)?, value.into())),
                None => settings.pass.push(variable_name(&text.replace('*', "_")).map(|_| text.into())?),
            },
            Key::Timeout => limit(&mut settings.limits.time, parse_duration(text)?, trusted),
            Key::MaxMemory => limit(&mut settings.limits.memory, size(text, 1 << 20)?, trusted),
            Key::MaxUpload => limit(&mut settings.max_upload, size(text, 0)?, trusted),
            Key::MaxProcs => {
                let bad = || {
                    Problem::new(format!("`{text}` is not a number of processes")).hint("give a whole number from 1 up")
                };
                limit(
                    &mut settings.limits.tasks,
                    text.parse().ok().filter(|count| *count > 0).ok_or_else(bad)?,
                    trusted,
                );
            }
            Key::Policy if !trusted && !trace(&path).end.starts_with(&self.place.workspace) => {}
            Key::Policy => {
                let unreadable = |error| Problem::io("read", &path, error).hint("name a file of Cedar rules");
                let rules = read_text(&path, LARGEST_FILE).map_err(unreadable)?;
                settings.policies.push(Layer::new(text, rules, trusted));
                settings.fixed.push(path);
            }
            Key::Agent => settings.agent = Some(text.into()),
            Key::Pack => packs::apply(text, self)?,
            Key::Sandbox => settings.kind = parse_kind(text)?,
            Key::Task => settings.flow.task = Some(text.into()),
            Key::Plan => {
                let (task, steps) = read_plan(&path, self.place)?;
                settings.flow.task = task.or(settings.flow.task.take());
                settings.flow.plan.0.extend(steps);
                settings.fixed.push(path);
            }
            Key::Grant => settings.flow.plan.0.extend(parse_grant(text, self.place)?),
            Key::Untrusted => settings.flow.untrusted.push(input(text, &path, &self.place.workspace)?),
            Key::Autonomy => {
                let most = if trusted { u8::MAX } else { settings.flow.autonomy() };
                settings.flow.autonomy = Some(parse_autonomy(text)?.min(most));
            }
            Key::Observe => settings.flow.observe = true,
            Key::Ask => settings.flow.ask = Some(parse_asking(text)?),
            Key::AskTimeout => settings.flow.ask_timeout = Some(parse_duration(text)?),
            Key::Notify => settings.flow.notify = Some(parse_command(text)?),
            Key::Webhook => settings.flow.webhook = Some(text.into()),
            Key::FailOnRefusal => settings.flow.fail_on_refusal = true,
            Key::Report => settings.flow.report = Some(path),
            Key::NoUndo => settings.no_undo = true,
            Key::UndoMaxSize => settings.undo.max_size = size(text, 1 << 10)?,
            Key::UndoMaxFile => settings.undo.max_file = size(text, 1 << 10)?,
            Key::UndoSkip => settings.undo.skip.push(hide_pattern(text, self.user, self.base, &self.place.workspace)?),
            Key::FileLabels => settings.file_labels = true,
            Key::Guard => settings.guarding.add(text)?,
            Key::Detector => settings.guarding.detector = Some(text.parse()?),
            Key::Model => settings.guarding.set_model(text)?,
            Key::ModelUrl => settings.guarding.set_url(text)?,
            Key::ModelApi => settings.guarding.set_api(text)?,
            Key::ModelKey => settings.guarding.set_key(text)?,
            Key::ModelTimeout => settings.guarding.timeout = Some(parse_duration(text)?),
        }
        Ok(())
    }
}

fn parse_kind(text: &str) -> Result<Option<Kind>, Problem> {
    match text {
        "auto" => Ok(None),
        "namespaces" => Ok(Some(Kind::Namespaces)),
        "landlock" => Ok(Some(Kind::Landlock)),
        _ => Err(Problem::new(format!("`{text}` is not a kind of sandbox")).hint("use auto, namespaces or landlock")),
    }
}

/// How an untrusted input is named among a label's sources.
fn input(text: &str, path: &Path, workspace: &Path) -> Result<String, Problem> {
    let missing =
        |_| Problem::new(format!("{} does not exist", path.display())).hint("give a file or folder, `task` or `stdin`");
    Ok(match text {
        "task" => TASK.into(),
        "stdin" => STDIN.into(),
        _ => match path.canonicalize().map_err(missing)? {
            real if real == workspace => "the workspace".into(),
            real => real.strip_prefix(workspace).unwrap_or(&real).display().to_string(),
        },
    })
}

fn shareable(user: &User, path: PathBuf) -> Result<PathBuf, Problem> {
    let real = path.canonicalize().map_err(|error| match error.kind() {
        ErrorKind::NotFound => {
            Problem::new(format!("{} does not exist", path.display())).hint("create it, or correct the path")
        }
        _ => Problem::io("find", &path, error).hint("check the path and its permissions"),
    })?;
    match too_wide(user, &real) {
        Some(what) => Err(Problem::new(format!("{} is {what}", real.display()))
            .hint("name the files or folders in it that the run needs")),
        None => Ok(path),
    }
}

/// As in `.gitignore`, a pattern with no slash in it counts at any depth.
fn hide_pattern(text: &str, user: &User, base: &Path, workspace: &Path) -> Result<String, Problem> {
    let trimmed = text.trim_end_matches('/');
    if trimmed.is_empty() || trimmed.contains(['[', '{']) && !base.join(trimmed).exists() {
        return Err(Problem::new(format!("`{text}` is not a pattern that can be used"))
            .hint("use `*`, `?` and `**`, and one pattern for each alternative"));
    }
    let anywhere = !trimmed.contains('/') || trimmed.starts_with("**/");
    let path =
        if anywhere { workspace.join("**").join(trimmed) } else { trace(&user.resolve(trimmed.as_ref(), base)).end };
    Ok(path.to_string_lossy().into_owned())
}

/// Reads `NAME@HOST`.
pub(crate) fn parse_secret(text: &str) -> Result<(String, HostPattern), Problem> {
    // The text may be the secret itself, given by mistake, so it is not repeated.
    let shape = || {
        Problem::new("this is not NAME@HOST")
            .hint("name the variable that holds the secret: --secret GITHUB_TOKEN@api.github.com")
    };
    let (name, host) = text.split_once('@').ok_or_else(shape)?;
    let name = variable_name(name).ok().filter(|name| !scabbard_core::secret::is_token(name)).ok_or_else(shape)?;
    Ok((name, secret_host(host)?))
}

fn add_secret(settings: &mut Settings, text: &str) -> Result<(), Problem> {
    let (name, host) = parse_secret(text)?;
    let fresh = || SecretSetting {
        hosts: Vec::new(),
        source: Source::Variable(name.clone()),
        place: scabbard_egress::Place::Usual,
        locate: Arc::new(|problem| problem.within("--secret")),
    };
    settings.secrets.entry(name.clone()).or_insert_with(fresh).hosts.push(host);
    Ok(())
}

pub(super) fn secret_host(text: &str) -> Result<HostPattern, Problem> {
    let every = || Problem::new("a secret cannot go to every host").hint("name the host that it belongs to");
    Some(text.parse::<HostPattern>()?).filter(|hosts| !hosts.covers_every_name()).ok_or_else(every)
}

pub(super) fn variable_name(name: &str) -> Result<String, Problem> {
    let valid =
        name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') && name.starts_with(|c: char| !c.is_ascii_digit());
    let invalid =
        || Problem::new(format!("`{name}` is not the name of a variable")).hint("use letters, digits and `_`");
    valid.then(|| name.into()).ok_or_else(invalid)
}

fn resolution(text: &str) -> Result<(HostPattern, SocketAddr), Problem> {
    let shape =
        || Problem::new(format!("`{text}` is not HOST=ADDR:PORT")).hint("for example api.example.com=127.0.0.1:8443");
    let (host, address) = text.split_once('=').ok_or_else(shape)?;
    Ok((host.parse()?, address.parse().map_err(|_| shape())?))
}

pub(crate) fn size(text: &str, least: u64) -> Result<u64, Problem> {
    let hint = "for example 500MiB or 2GB";
    match text.parse::<ByteSize>() {
        Ok(size) if size.as_u64() >= least => Ok(size.as_u64()),
        Ok(_) => Err(Problem::new(format!("`{text}` is less than {}", ByteSize(least))).hint(hint)),
        Err(_) => Err(Problem::new(format!("`{text}` is not a size")).hint(hint)),
    }
}

fn limit<T: Ord + Copy>(current: &mut Option<T>, new: T, may_raise: bool) {
    *current = Some(current.filter(|_| !may_raise).map_or(new, |old| old.min(new)));
}

fn add_once(ports: &mut Vec<u16>, port: u16) {
    ports.extend(Some(port).filter(|port| !ports.contains(port)));
}
