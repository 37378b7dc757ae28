//! What one run must tell the next about a workspace, so that an attack cannot be spread over two.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use rustix::fs::Stat;
use scabbard_core::Problem;
use scabbard_core::secret::SecretKind;
use serde::{Deserialize, Serialize};

use crate::files::Folder;

const VERSION: u32 = 1;
const MOST_COVERED: usize = 4096;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Memory {
    v: u32,
    /// A nested mount namespace can rename a file from under its mask, so masks follow the inode, not only the name.
    pub covered: Vec<Covered>,
    /// The ids of guarded files' contents that reached a branch during a run. No branch vouches for these.
    pub planted: BTreeSet<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Covered {
    pub inode: u64,
    /// Tells the file from a later one with its number. A sandbox cannot touch what is covered.
    pub modified: (i64, i64),
    pub why: Why,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Why {
    Secret(SecretKind),
    /// By this `--hide` pattern.
    Hidden(String),
}

impl Covered {
    pub(super) fn new(status: &Stat, why: Why) -> Self {
        Self { inode: status.st_ino, modified: (status.st_mtime, status.st_mtime_nsec as _), why }
    }
}

impl Memory {
    pub(super) fn load(project_state: &Path) -> Result<Self, Problem> {
        let path = file(project_state);
        let damaged = |cause: &dyn std::fmt::Display| {
            Problem::io("read", &path, cause).hint("upgrade Scabbard, or remove the file")
        };
        match std::fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Self { v: VERSION, ..Self::default() }),
            Err(error) => Err(damaged(&error)),
            Ok(bytes) => match serde_json::from_slice::<Self>(&bytes).map_err(|error| damaged(&error))? {
                memory if memory.v == VERSION => Ok(memory),
                _ => Err(damaged(&"a newer Scabbard wrote it")),
            },
        }
    }

    /// Adds to what is stored, which other runs may be adding to as well.
    pub(super) fn add(
        host: &Folder,
        project_state: &Path,
        covered: &[Covered],
        planted: BTreeSet<String>,
    ) -> Result<(), Problem> {
        if covered.is_empty() && planted.is_empty() {
            return Ok(());
        }
        let path = file(project_state);
        let failed = |error| Problem::io("write", &path, error);
        host.make_folder(project_state).map_err(failed)?;
        let turn = std::fs::File::open(project_state).map_err(failed)?;
        turn.lock().map_err(failed)?;
        let before = Self::load(project_state)?;
        let mut after = before.clone();
        after.covered.retain(|old| covered.iter().all(|new| new.inode != old.inode));
        after.covered.drain(..after.covered.len().saturating_sub(MOST_COVERED));
        after.covered.extend_from_slice(covered);
        after.planted.extend(planted);
        if after == before {
            return Ok(());
        }
        let bytes = serde_json::to_vec(&after).map_err(|error| failed(error.into()))?;
        host.write(&path, &bytes, 0o600).map_err(failed)
    }
}

fn file(project_state: &Path) -> PathBuf {
    project_state.join("guard.json")
}
