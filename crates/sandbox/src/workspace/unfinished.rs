//! A killed supervisor takes nothing back. Each run leaves a note of the guarded files, and removes it after its last
//! look, so that the next run can tell the user what to review.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct Note {
    v: u32,
    /// A hash of each guarded file, by its name in messages.
    files: BTreeMap<String, String>,
}

/// This run's note. It is locked while the run lasts.
pub(super) struct Unfinished {
    path: PathBuf,
    _lock: File,
}

impl Unfinished {
    /// Also returns the files that differ from the notes of runs that never finished.
    pub(super) fn begin(project_state: &Path, files: BTreeMap<String, String>) -> io::Result<(Self, BTreeSet<String>)> {
        let folder = project_state.join("unfinished");
        let mut changed = BTreeSet::new();
        for entry in fs::read_dir(&folder)
            .or_else(|_| fs::create_dir_all(&folder).and_then(|()| fs::read_dir(&folder)))?
            .flatten()
        {
            let abandoned = File::open(entry.path()).ok().filter(|note| note.try_lock().is_ok());
            // A note is empty until it is locked.
            let Some(Ok(note)) = abandoned.map(|note| serde_json::from_reader::<_, Note>(io::BufReader::new(note)))
            else {
                continue;
            };
            if fs::remove_file(entry.path()).is_ok() {
                changed.extend(
                    files
                        .iter()
                        .filter(|(name, hash)| note.files.get(*name) != Some(hash))
                        .map(|(name, _)| name.clone()),
                );
            }
        }
        let path = folder.join(format!("{:x}.json", crate::files::unguessable()));
        let mut lock = File::create_new(&path)?;
        lock.lock()?;
        lock.write_all(&serde_json::to_vec(&Note { v: 1, files })?)?;
        Ok((Self { path, _lock: lock }, changed))
    }

    pub(super) fn finish(&self) {
        let _ = fs::remove_file(&self.path);
    }
}
