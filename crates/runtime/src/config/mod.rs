//! A run's settings, from the user's file, the workspace's file, `--config` and the flags, in that order.

mod file;
mod settings;
mod trust;

use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use scabbard_core::Problem;

use self::file::ConfigFile;
pub(crate) use self::file::explain;
use self::settings::{Key, Setter};
pub(crate) use self::settings::{SecretSetting, Settings, Source};
pub use self::trust::trust;
use crate::User;
use crate::place::Place;

const FILE_NAME: &str = "scabbard.toml";

/// What `scabbard run` takes on its command line, in the same syntax.
#[derive(Debug, Clone, Default)]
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
}

impl Settings {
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
        if present(&project) {
            let file = ConfigFile::read(&project)?;
            let trusted = trust::is_trusted(&file, user, place, state)?;
            file.apply(&mut settings, user, place, trusted)?;
            if !trusted && !file.widenings().is_empty() {
                let notice = format!(
                    "{FILE_NAME} is not trusted, so it can only narrow this run; `scabbard trust` shows and accepts the rest"
                );
                settings.notices.push(notice);
            }
        }
        if let Some(path) = &named {
            ConfigFile::read(path)?.apply(&mut settings, user, place, true)?;
        }
        let mut setter = Setter { settings: &mut settings, user, place, base: &place.folder, trusted: true };
        for (key, value) in options.values() {
            setter.set(key, value).map_err(|problem| problem.within(format!("--{}", key.flag())))?;
        }
        settings.quiet |= options.quiet;
        Ok(settings)
    }
}

impl Options {
    fn values(&self) -> impl Iterator<Item = (Key, &Path)> {
        let paths = [(Key::Read, &self.read), (Key::Write, &self.write), (Key::Policy, &self.policy)];
        let texts = [
            (Key::Hide, self.hide.as_slice()),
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
        ];
        let paths = paths.into_iter().flat_map(|(key, all)| all.iter().map(move |path| (key, path.as_path())));
        paths.chain(texts.into_iter().flat_map(|(key, all)| all.iter().map(move |text| (key, Path::new(text)))))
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
