//! The answers that a person gave for every run of a project: one small file each.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use scabbard_core::plan::Step;
use scabbard_core::{Problem, digest};
use serde::{Deserialize, Serialize};

use crate::{State, replace_file};

const VERSION: u32 = 1;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Remembered {
    v: u32,
    pub id: String,
    /// The rules that no longer ask, or the name of an offer.
    pub rules: Vec<String>,
    pub covers: Step,
    /// An offer that was turned down, and is not made again.
    pub declined: bool,
    pub time: String,
}

impl Remembered {
    pub fn new(rules: Vec<String>, covers: Step, declined: bool, time: String) -> Self {
        let id = digest(format!("{rules:?} {covers}").as_bytes()).chars().take(8).collect();
        Self { v: VERSION, id, rules, covers, declined, time }
    }

    /// A workspace's answers, oldest first.
    pub fn all(state: &State, workspace: &Path) -> Result<Vec<Self>, Problem> {
        let folder = folder(state, workspace);
        let entries = match fs::read_dir(&folder) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            other => other.map_err(|error| Problem::io("read", &folder, error))?,
        };
        let files =
            entries.flatten().map(|entry| entry.path()).filter(|path| path.extension() == Some("json".as_ref()));
        let mut all = files.filter_map(|path| Self::read(&path).transpose()).collect::<Result<Vec<_>, _>>()?;
        all.sort_by(|a, b| a.time.cmp(&b.time));
        Ok(all)
    }

    pub fn keep(&self, state: &State, workspace: &Path) -> Result<(), Problem> {
        let path = self.file(state, workspace);
        replace_file(&path, &serde_json::to_vec(self).map_err(|error| Problem::io("write", &path, error))?)
    }

    pub fn forget(&self, state: &State, workspace: &Path) -> Result<(), Problem> {
        let path = self.file(state, workspace);
        fs::remove_file(&path).map_err(|error| Problem::io("remove", &path, error))
    }

    fn file(&self, state: &State, workspace: &Path) -> PathBuf {
        folder(state, workspace).join(format!("{}.json", self.id))
    }

    fn read(path: &Path) -> Result<Option<Self>, Problem> {
        let bytes = match fs::read(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            other => other.map_err(|error| Problem::io("read", path, error))?,
        };
        let damaged = |error| Problem::io("read", path, error).hint("remove the file, and you will be asked again");
        let this: Self = serde_json::from_slice(&bytes).map_err(damaged)?;
        if this.v != VERSION {
            return Err(Problem::io("read", path, "a newer Scabbard wrote it").hint("upgrade Scabbard"));
        }
        Ok(Some(this))
    }
}

fn folder(state: &State, workspace: &Path) -> PathBuf {
    state.project(workspace).join("approvals")
}
