//! Reads a `scabbard.toml`, and applies it to the settings.

mod content;
mod guarding;
mod sandbox;
mod secrets;
mod servers;
mod supply;
mod value;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use scabbard_core::Problem;
use scabbard_core::text::shell_word;

use self::content::Content;
pub(crate) use self::value::Scalar;
use super::Settings;
use super::key::Key;
use super::setter::Setter;
use super::values::LARGEST_FILE;
use crate::place::Place;
use crate::toml_error::explain;
use crate::user::{User, read_text};

const VERSION: u32 = 1;

pub(super) struct ConfigFile {
    pub path: PathBuf,
    pub text: Arc<str>,
    content: Content,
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
        self.content
            .values()
            .into_iter()
            .try_for_each(|(key, value, at)| setter.set(key, value.as_ref()).map_err(self.locate(at)))
    }

    /// What the file does once it is trusted, a line each.
    pub(super) fn widenings(&self) -> Vec<String> {
        let wide = self.content.values().into_iter().filter(|(key, value, _)| !key.only_narrows(value));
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

    fn locate(&self, offset: usize) -> impl Fn(Problem) -> Problem + Send + Sync + use<> {
        let (name, text) = (self.path.display().to_string(), Arc::clone(&self.text));
        move |problem| problem.at(&name, &text, offset)
    }
}
