//! Adds servers to a `scabbard.toml` and takes them out, and keeps all else in it as it is.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use scabbard_core::Problem;
use scabbard_core::settings::{Format, changes};
use scabbard_store::{State, replace_file};
use serde_json::{Map, Value, json};

use super::file::ConfigFile;
use super::values::LARGEST_FILE;
use super::{FILE_NAME, ServerSettings, Settings, trust};
use crate::place::Place;
use crate::user::{User, read_exactly};

pub(crate) struct Editor {
    pub path: PathBuf,
    /// By name, each as its table.
    pub servers: Map<String, Value>,
    text: String,
}

impl Editor {
    pub(crate) fn path(for_user: bool, user: &User, place: &Place) -> PathBuf {
        if for_user { user.config_folder() } else { place.workspace.clone() }.join(FILE_NAME)
    }

    pub(crate) fn open(path: &Path) -> Result<Self, Problem> {
        let text = match read_exactly(path, LARGEST_FILE) {
            Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
            other => other.map_err(|error| Problem::io("read", path, error))?,
        };
        ConfigFile::parse(path, scabbard_core::text::without_bom(&text))?;
        let servers = servers_in(&text).as_object().cloned().unwrap_or_default();
        Ok(Self { path: path.into(), servers, text })
    }

    /// One server as a run would have it, with the file as it would be saved.
    pub(crate) fn server(&self, name: &str, user: &User, place: &Place) -> Result<Option<ServerSettings>, Problem> {
        let (only, mut settings) =
            (Map::from_iter(self.servers.get(name).map(|table| (name.into(), table.clone()))), Settings::default());
        let text = Self { path: self.path.clone(), servers: only, text: String::new() }.edited()?;
        ConfigFile::parse(&self.path, &text)?.apply(&mut settings, user, place, true)?;
        Ok(settings.servers.remove(name))
    }

    /// Whether the file widens runs as it is on the disk. It does if it is the user's own, or is not there yet.
    pub(crate) fn is_trusted(&self, user: &User, place: &Place, state: &State) -> Result<bool, Problem> {
        if !self.is_the_projects(place) || self.text.is_empty() {
            return Ok(true);
        }
        let file = ConfigFile::read(&self.path)?;
        Ok(trust::is_trusted(&file, user, place, state)?
            || (file.widenings().is_empty() && file.named_files(user).next().is_none()))
    }

    /// With `is_trusted`, the workspace's file stays so. A file that nothing is left of is removed.
    pub(crate) fn save(&self, is_trusted: bool, user: &User, place: &Place, state: &State) -> Result<(), Problem> {
        let text = self.edited()?;
        let file = ConfigFile::parse(&self.path, scabbard_core::text::without_bom(&text))?;
        if text.trim().is_empty() {
            return if self.text.is_empty() {
                Ok(())
            } else {
                std::fs::remove_file(&self.path).map_err(|error| Problem::io("remove", &self.path, error))
            };
        }
        if self.is_the_projects(place) {
            place.check_way(&self.path, &place.roots())?
        }
        replace_file(&self.path, text.as_bytes())?;
        if is_trusted && self.is_the_projects(place) { trust::keep_trusted(&file, user, place, state) } else { Ok(()) }
    }

    fn is_the_projects(&self, place: &Place) -> bool {
        self.path == place.workspace.join(FILE_NAME)
    }

    fn edited(&self) -> Result<String, Problem> {
        let (before, after) = (json!({"servers": servers_in(&self.text)}), json!({"servers": self.servers}));
        let edited = Format::Toml.edit(
            &self.text,
            &changes(&before, &after).into_iter().map(|change| change.with_emptied(&after)).collect::<Vec<_>>(),
        );
        edited.map_err(|why| Problem::io("edit", &self.path, why))
    }
}

fn servers_in(text: &str) -> Value {
    Format::Toml.parse(text).ok().and_then(|tree| tree.get("servers").cloned()).unwrap_or(json!({}))
}
