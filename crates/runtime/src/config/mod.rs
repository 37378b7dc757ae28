//! A run's settings, from the user's file, the workspace's file, `--config` and the flags, in that order.

mod code;
mod edit;
mod file;
mod flow;
#[cfg(test)]
mod fuzz;
mod guarding;
mod imposed;
mod key;
mod options;
mod packs;
mod plan_file;
mod rules;
mod server;
mod setter;
mod settings;
mod terms;
mod trust;
mod values;
mod versions;
mod wasm;

use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use scabbard_core::Problem;
use scabbard_sandbox::files::trace;

pub(crate) use self::edit::Editor;
use self::file::ConfigFile;
pub(crate) use self::file::Scalar;
use self::flow::CI;
pub(crate) use self::flow::{Asking, parse_autonomy};
pub(crate) use self::guarding::{DetectorSetting, Guarding};
pub use self::options::Options;
pub(crate) use self::plan_file::{parse_grant, read_plan};
pub(crate) use self::server::{BUILT_IN, ServerSettings, is_launcher, read_manifest, recognise};
use self::setter::Setter;
pub(crate) use self::settings::{SecretSetting, Settings, Source};
pub(crate) use self::trust::check_project;
pub use self::trust::trust;
pub(crate) use self::values::{parse_secret, size as parse_size};
pub(crate) use self::versions::{Files, MANIFEST, idle_pins, in_package, pins_of};
pub(crate) use self::wasm::WasmSettings;
use crate::place::Place;
use crate::user::User;

const FILE_NAME: &str = "scabbard.toml";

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
        let is_ci = settings.flow.is_ci() || packs.contains(&Some(CI));
        if present(&project) && is_ci {
            settings.fixed.push(project);
            settings
                .notices
                .push(format!("the ci pack takes no settings from the checkout, so its {FILE_NAME} is left aside"));
        } else if present(&project) {
            let file = ConfigFile::read(&project)?;
            if file.pack() == Some(CI) {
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
        versions::add_versions(&mut settings, user, place, state)?;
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
