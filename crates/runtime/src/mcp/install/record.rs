//! What `mcp install` did to one of a client's files, which is what it takes to revert it.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use scabbard_core::settings::KeyPath;
use scabbard_core::{Problem, digest};
use scabbard_store::{State, replace_file};
use serde::{Deserialize, Serialize};
use serde_json::Value;

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub(super) struct Record {
    v: u32,
    /// The file as it was, and the hash of the file as it was left. While that holds, reverting is exact.
    pub before: Option<String>,
    pub after: String,
    pub moved: Vec<Moved>,
    /// The gateway's entries that were not there before.
    pub gateways: Vec<KeyPath>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Moved {
    /// Where the server stood in the client's file, and all that it said there.
    pub key: KeyPath,
    pub entry: Value,
    /// Where it is now.
    pub config: PathBuf,
    pub name: String,
}

impl Record {
    /// For a file that now holds `text`.
    pub(crate) fn open(state: &State, file: &Path, text: &str) -> Result<Self, Problem> {
        let path = place(state, file)?;
        let bytes = match std::fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                let (after, moved, gateways) = Default::default();
                return Ok(Self { v: VERSION, before: Some(text.into()), after, moved, gateways });
            }
            other => other.map_err(|error| Problem::io("read", &path, error))?,
        };
        let this: Self = serde_json::from_slice(&bytes).map_err(|error| Problem::io("read", &path, error))?;
        if this.v != VERSION {
            return Err(Problem::io("read", &path, "a newer Scabbard wrote it").hint("upgrade Scabbard"));
        }
        Ok(Self {
            before: this.before.filter(|before| before == text || this.after == digest(text.as_bytes())),
            ..this
        })
    }

    pub(super) fn keep(&self, state: &State, file: &Path) -> Result<(), Problem> {
        let path = place(state, file)?;
        replace_file(&path, &serde_json::to_vec(self).map_err(|error| Problem::io("write", &path, error))?)
    }

    pub(super) fn forget(state: &State, file: &Path) -> Result<(), Problem> {
        let path = place(state, file)?;
        std::fs::remove_file(&path).map_err(|error| Problem::io("remove", &path, error))
    }
}

fn place(state: &State, file: &Path) -> Result<PathBuf, Problem> {
    Ok(state.folder("installs/v1")?.join(format!("{:.24}.json", digest(file.as_os_str().as_encoded_bytes()))))
}
