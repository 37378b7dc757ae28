//! The note that a run or an undo leaves while it is under way. If it dies, the note says what is still to be done.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::Duration;

use scabbard_core::Problem;
use scabbard_store::State;
use scabbard_store::snapshots::ObjectId;
use serde::{Deserialize, Serialize};

use crate::{Scope, nanoseconds};

const FORMAT: u32 = 1;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Note {
    v: u32,
    pub run: String,
    pub scope: Scope,
    pub began: i64,
    /// The ids that the repository's refs had.
    pub tips: Vec<String>,
    /// The steps of an undo.
    pub journal: Option<ObjectId>,
}

/// A note's file, locked. The sandbox shares the lock, and adds a line when its last process is gone.
pub(crate) struct Held {
    pub file: File,
    path: PathBuf,
}

impl Note {
    pub(crate) fn new(run: &str, scope: &Scope, began: i64, tips: Vec<String>) -> Self {
        Self { v: FORMAT, run: run.into(), scope: scope.clone(), began, tips, journal: None }
    }

    pub(crate) fn leave(&self, state: &State) -> Result<Held, Problem> {
        let path = folder(state)?.join(&self.run);
        let write = || {
            let mut file = File::options().append(true).create_new(true).open(&path)?;
            file.lock()?;
            file.write_all(&[serde_json::to_vec(self)?, b"\n".into()].concat()).map(|()| file)
        };
        let file = write().inspect_err(|_| drop(fs::remove_file(&path)));
        Ok(Held { file: file.map_err(|error| Problem::io("write", &path, error).hint("free some disk space"))?, path })
    }

    /// Every note there is. One without a whole line is still being written, so its run has done nothing yet.
    pub(crate) fn all(state: &State) -> Result<Vec<Self>, Problem> {
        let (folder, mut notes) = (folder(state)?, Vec::new());
        for entry in fs::read_dir(&folder).map_err(|error| Problem::io("read", &folder, error))?.flatten() {
            let (path, text) = (entry.path(), fs::read_to_string(entry.path()).unwrap_or_default());
            let Some((line, _)) = text.split_once('\n') else { continue };
            let note = serde_json::from_str::<Self>(line).ok().filter(|note| note.v == FORMAT);
            let hint = "upgrade Scabbard, or remove it and review the files that its run could write";
            notes.push(
                note.ok_or_else(|| {
                    Problem::io("read", &path, "it is damaged, or a newer Scabbard wrote it").hint(hint)
                })?,
            );
        }
        notes.sort_by_key(|note| note.began);
        Ok(notes)
    }

    /// Waits until whoever holds the note is done. `None` if they have removed it.
    pub(crate) fn take_over(&self, state: &State) -> Result<Option<Held>, Problem> {
        let path = folder(state)?.join(&self.run);
        let take = || {
            let file = File::open(&path)?;
            file.lock()?;
            io::Result::Ok((file.metadata()?.nlink() > 0).then_some(file))
        };
        match take() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(Problem::io("lock", &path, error)),
            Ok(file) => Ok(file.map(|file| Held { file, path })),
        }
    }

    /// Waits for up to `patience` until a run that was told to end has cleared up.
    pub(crate) fn await_removal(state: &State, run: &str, patience: Duration) -> Result<(), Problem> {
        let (path, began) = (folder(state)?.join(run), std::time::Instant::now());
        while File::open(&path).is_ok_and(|file| file.try_lock_shared().is_err()) && began.elapsed() < patience {
            std::thread::sleep(Duration::from_millis(5));
        }
        Ok(())
    }
}

impl Held {
    /// When the sandbox's last process was gone, if it could still say so.
    pub(crate) fn ended(&self) -> Option<i64> {
        let is_stamped = fs::read_to_string(&self.path).ok()?.lines().count() > 1;
        self.file.metadata().ok()?.modified().ok().filter(|_| is_stamped).map(nanoseconds)
    }

    pub(crate) fn sync(&self) -> Result<(), Problem> {
        self.file.sync_all().map_err(|error| Problem::io("write", &self.path, error))
    }

    pub(crate) fn remove(&self) -> Result<(), Problem> {
        fs::remove_file(&self.path).map_err(|error| Problem::io("remove", &self.path, error))
    }
}

/// A page that a live sandbox has mapped can change with no sign in the file's status, so only what is older than every
/// other run in `scope` counts as settled. `gone` is a run that has no process left.
pub(crate) fn settled_before(notes: &[Note], scope: &Scope, gone: Option<&str>) -> i64 {
    let others = notes.iter().filter(|note| Some(note.run.as_str()) != gone && note.scope.overlaps(scope));
    others.map(|note| note.began).fold(crate::now(), i64::min)
}

fn folder(state: &State) -> Result<PathBuf, Problem> {
    state.folder("open")
}
