//! A run's settings, from the user's file, the workspace's file, `--config` and the flags, in that order.

mod code;
mod edit;
mod file;
mod flow;
#[cfg(test)]
mod fuzz;
mod guarding;
mod imposed;
mod packs;
mod plan_file;
mod rules;
mod server;
mod settings;
mod trust;
mod wasm;

use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use scabbard_core::Problem;
use scabbard_recovery::Progress;
use scabbard_sandbox::files::trace;

pub(crate) use self::edit::Editor;
use self::file::ConfigFile;
pub(crate) use self::file::Scalar;
pub use self::file::explain;
pub(crate) use self::flow::{Asking, parse_autonomy};
pub(crate) use self::guarding::{DetectorSetting, Guarding};
pub(crate) use self::plan_file::{parse_grant, read_plan};
pub(crate) use self::server::{BUILT_IN, ServerSettings, is_launcher, read_manifest, recognise};
use self::settings::{Key, Setter};
pub(crate) use self::settings::{SecretSetting, Settings, Source, parse_secret, size as parse_size};
pub(crate) use self::trust::check_project;
pub use self::trust::trust;
pub(crate) use self::wasm::WasmSettings;
use crate::User;
use crate::place::Place;

const FILE_NAME: &str = "scabbard.toml";

/// What `scabbard run` takes on its command line, in the same syntax.
#[derive(Debug, Clone, Default, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub struct Options {
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    pub hide: Vec<String>,
    pub allow: Vec<String>,
    pub trust: Vec<String>,
    pub allow_private: Vec<String>,
    pub secret: Vec<String>,
    pub resolve: Vec<String>,
    pub forward: Vec<String>,
    pub publish: Vec<String>,
    pub env: Vec<String>,
    pub timeout: Option<String>,
    pub max_memory: Option<String>,
    pub max_procs: Option<String>,
    pub max_upload: Option<String>,
    pub config: Option<PathBuf>,
    pub policy: Vec<PathBuf>,
    pub agent: Option<String>,
    pub quiet: bool,
    pub pack: Option<String>,
    pub sandbox: Option<String>,
    pub task: Option<String>,
    pub plan: Option<PathBuf>,
    pub grant: Vec<String>,
    pub untrusted: Vec<PathBuf>,
    pub autonomy: Option<String>,
    pub observe: bool,
    pub ask: Option<String>,
    pub ask_timeout: Option<String>,
    pub notify: Option<String>,
    pub webhook: Option<String>,
    pub fail_on_refusal: bool,
    pub report: Option<PathBuf>,
    pub no_undo: bool,
    pub undo_max_size: Option<String>,
    pub undo_max_file: Option<String>,
    pub undo_skip: Vec<String>,
    pub file_labels: bool,
    pub guard: Vec<String>,
    pub detector: Option<String>,
    pub model: Option<String>,
    pub model_url: Option<String>,
    pub model_api: Option<String>,
    /// The name of the variable that holds the key.
    pub model_key: Option<String>,
    pub model_timeout: Option<String>,
    /// Has the model draft a plan for a command's run. It is shown the steps, and says whether the user confirms them.
    #[serde(skip)]
    pub draft_plan: Option<fn(&[String]) -> bool>,
    /// Is told how far the first checkpoint has come.
    #[serde(skip)]
    pub progress: Option<Progress>,
}

impl Settings {
    /// Those of the user's own file alone.
    pub(crate) fn of_user(user: &User) -> Result<Self, Problem> {
        let (mut settings, own) = (Self::default(), user.config_folder().join(FILE_NAME));
        let place = Place { folder: user.home.clone(), workspace: user.home.clone(), repository: None };
        own.exists().then(|| ConfigFile::read(&own)?.set_values(&mut settings, user, &place, true)).transpose()?;
        Ok(settings)
    }

    pub(crate) fn load(
        options: &Options,
        user: &User,
        place: &Place,
        state: &scabbard_store::State,
    ) -> Result<Self, Problem> {
        let mut settings = Self::default();
        let (own, project) = (user.config_folder().join(FILE_NAME), place.workspace.join(FILE_NAME));
        let named = options.config.as_ref().map(|path| user.resolve(path, &place.folder));
        settings.fixed.push(user.config_folder());
        let is_named =
            |path: &Path| named.as_ref().is_some_and(|named| named.canonicalize().ok() == path.canonicalize().ok());
        let present = |path: &Path| path.symlink_metadata().is_ok() && !is_named(path);
        if present(&own) {
            ConfigFile::read(&own)?.apply(&mut settings, user, place, true)?;
        }
        let named_file = named.as_deref().map(ConfigFile::read).transpose()?;
        let packs = [options.pack.as_deref(), named_file.as_ref().and_then(ConfigFile::pack)];
        let is_ci = settings.flow.is_ci() || packs.contains(&Some(packs::CI));
        if present(&project) && is_ci {
            settings.fixed.push(project);
            settings
                .notices
                .push(format!("the ci pack takes no settings from the checkout, so its {FILE_NAME} is left aside"));
        } else if present(&project) {
            let file = ConfigFile::read(&project)?;
            if file.pack() == Some(packs::CI) {
                let problem =
                    Problem::new("the ci pack takes no settings from the checkout, so this file cannot choose it");
                return Err(problem.within(FILE_NAME).hint("pass --pack ci in the job"));
            }
            let trusted = trust::is_trusted(&file, user, place, state)?;
            file.apply(&mut settings, user, place, trusted)?;
            if !trusted && !file.widenings().is_empty() {
                let notice = format!(
                    "{FILE_NAME} is not trusted, so it can only narrow this run; `scabbard trust` shows and accepts the rest"
                );
                settings.notices.push(notice);
            }
        }
        if let Some(file) = named_file {
            Some(&file.path).filter(|_| is_ci).map_or(Ok(()), |path| check_outside(path, place))?;
            file.apply(&mut settings, user, place, true)?;
        }
        let mut setter = Setter { settings: &mut settings, user, place, base: &place.folder, trusted: true };
        for (key, value) in options.values() {
            setter.set(key, value).map_err(|problem| problem.within(format!("--{}", key.flag())))?;
        }
        settings.quiet |= options.quiet;
        settings.impose(user, place, state)?;
        crate::supply::add_versions(&mut settings, user, place, state)?;
        settings.join_servers(place)?;
        settings.check_hidden()?;
        let own = place.workspace.join(FILE_NAME);
        let mut read = settings.fixed.iter().filter(|path| is_ci && path.exists() && **path != own);
        read.try_for_each(|path| check_outside(path, place))?;
        Ok(settings)
    }
}

/// Whoever wrote the checkout must have no say in a job's settings.
fn check_outside(path: &Path, place: &Place) -> Result<(), Problem> {
    let way = trace(path);
    if way.links.iter().map(|(link, _)| link).chain([&way.end]).any(|step| step.starts_with(&place.workspace)) {
        let problem =
            Problem::new(format!("{} lies in the checkout, from which the ci pack takes no settings", path.display()));
        return Err(problem.hint("write it outside in the job, or check it out from a branch that you control"));
    }
    Ok(())
}

impl Options {
    /// Whether any of them is about more than one sandbox's view.
    pub(crate) fn is_about_the_run(&self) -> bool {
        self.config.is_some() || self.values().any(|(key, _)| !key.shapes_a_sandbox() && key != Key::Untrusted)
    }

    /// Those that are about one sandbox's view, as a command line gives them.
    pub(crate) fn flags_of_a_sandbox(&self) -> Vec<std::ffi::OsString> {
        let own = self.values().filter(|(key, _)| key.shapes_a_sandbox());
        own.flat_map(|(key, value)| [format!("--{}", key.flag()).into(), value.into()]).collect()
    }

    fn values(&self) -> impl Iterator<Item = (Key, &Path)> {
        let paths = [
            (Key::Read, self.read.as_slice()),
            (Key::Write, &self.write),
            (Key::Policy, &self.policy),
            (Key::Plan, self.plan.as_slice()),
            (Key::Untrusted, &self.untrusted),
            (Key::Report, self.report.as_slice()),
        ];
        let texts = [
            (Key::Pack, self.pack.as_slice()),
            (Key::Sandbox, self.sandbox.as_slice()),
            (Key::Task, self.task.as_slice()),
            (Key::Grant, &self.grant),
            (Key::Autonomy, self.autonomy.as_slice()),
            (Key::Ask, self.ask.as_slice()),
            (Key::AskTimeout, self.ask_timeout.as_slice()),
            (Key::Notify, self.notify.as_slice()),
            (Key::Webhook, self.webhook.as_slice()),
            (Key::Hide, &self.hide),
            (Key::Allow, &self.allow),
            (Key::Trust, &self.trust),
            (Key::AllowPrivate, &self.allow_private),
            (Key::Secret, &self.secret),
            (Key::Resolve, &self.resolve),
            (Key::Forward, &self.forward),
            (Key::Publish, &self.publish),
            (Key::Env, &self.env),
            (Key::Timeout, self.timeout.as_slice()),
            (Key::MaxMemory, self.max_memory.as_slice()),
            (Key::MaxProcs, self.max_procs.as_slice()),
            (Key::MaxUpload, self.max_upload.as_slice()),
            (Key::Agent, self.agent.as_slice()),
            (Key::UndoMaxSize, self.undo_max_size.as_slice()),
            (Key::UndoMaxFile, self.undo_max_file.as_slice()),
            (Key::UndoSkip, &self.undo_skip),
            (Key::Guard, &self.guard),
            (Key::Detector, self.detector.as_slice()),
            (Key::Model, self.model.as_slice()),
            (Key::ModelUrl, self.model_url.as_slice()),
            (Key::ModelApi, self.model_api.as_slice()),
            (Key::ModelKey, self.model_key.as_slice()),
            (Key::ModelTimeout, self.model_timeout.as_slice()),
        ];
        let paths = paths.into_iter().flat_map(|(key, all)| all.iter().map(move |path| (key, path.as_path())));
        let texts = texts.into_iter().flat_map(|(key, all)| all.iter().map(move |text| (key, Path::new(text))));
        let switches = [
            (Key::Observe, self.observe),
            (Key::FailOnRefusal, self.fail_on_refusal),
            (Key::NoUndo, self.no_undo),
            (Key::FileLabels, self.file_labels),
        ];
        paths.chain(texts).chain(switches.into_iter().filter(|(_, on)| *on).map(|(key, _)| (key, Path::new(""))))
    }
}

/// Writes a commented config file for the workspace, or for the user, and returns its path.
pub fn init(for_user: bool) -> Result<PathBuf, Problem> {
    let user = User::current()?;
    let folder = if for_user { user.config_folder() } else { Place::current(&user)?.workspace };
    let path = folder.join(FILE_NAME);
    let mut template = include_str!("../../data/scabbard.toml").to_owned();
    if for_user {
        let general = template.lines().filter(|line| !line.contains("scabbard trust")).flat_map(|line| [line, "\n"]);
        template = general.collect::<String>().replace("for this project", "for every project");
    }
    let written = std::fs::create_dir_all(&folder)
        .and_then(|()| std::fs::File::create_new(&path)?.write_all(template.as_bytes()));
    match written {
        Ok(()) => Ok(path),
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            Err(Problem::new(format!("{} already exists", path.display()))
                .hint("edit it, or move it aside to start again"))
        }
        Err(error) => Err(Problem::io("write", &path, error)),
    }
}
