//! A run's flags.

use std::path::{Path, PathBuf};

use scabbard_core::Problem;
use scabbard_core::tool::Manifest;
use scabbard_recovery::Progress;

use super::code::{LAUNCHERS, package_of};
use super::key::Key;
use super::server::ServerSettings;
use super::setter::Setter;
use crate::place::Place;
use crate::user::User;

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

    pub(super) fn values(&self) -> impl Iterator<Item = (Key, &Path)> {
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

impl ServerSettings {
    /// The one that the command line gives. It gets what the flags name, and nothing from a config file.
    pub(crate) fn of_flags(
        options: &Options,
        manifest: Option<&str>,
        command: &[String],
        user: &User,
        place: &Place,
    ) -> Result<Self, Problem> {
        let mut this = Self::named("server")?;
        this.command = command.into();
        manifest
            .map(|name| this.set_manifest(name, &place.folder, user).map_err(|problem| problem.within("--manifest")))
            .transpose()?;
        if manifest.is_none() {
            let mut words = command.iter().filter(|word| !word.starts_with('-')).map(|word| package_of(word));
            let program = words.next().unwrap_or_default();
            let runs_another = LAUNCHERS.contains(&program)
                || ["python", "node", "sh", "bash"].iter().any(|own| program.starts_with(own));
            let named =
                Path::new(words.find(|word| runs_another && !["run", "dlx", "exec"].contains(word)).unwrap_or(program));
            this.manifest = Manifest::bare(&named.file_stem().unwrap_or_default().to_string_lossy());
            this.identity = command.join("\0");
        }
        this.name = Self::plain_name(&this.manifest.server.name);
        this.sandbox.server = Some(this.name.clone());
        let mut setter = Setter { settings: &mut this.sandbox, user, place, base: &place.folder, trusted: true };
        for (key, value) in options.values().filter(|(key, _)| key.shapes_a_sandbox()) {
            setter.set(key, value).map_err(|problem| problem.within(format!("--{}", key.flag())))?;
        }
        this.settle(Some(place.folder.clone()), false, &place.folder, user, place)?;
        Ok(this)
    }
}
