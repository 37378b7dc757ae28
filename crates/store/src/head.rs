//! Signed heads. Each is kept in the database and in a file of its own, because damage to SQLite's log drops later
//! commits without a word.

use std::fs::{File, OpenOptions};
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::PathBuf;

use ed25519_dalek::{Signature, Signer, SigningKey, VerifyingKey};
use scabbard_core::Problem;
use serde::{Deserialize, Serialize};

use crate::State;
use crate::state::make_folder;

/// Every head fills one sector, so that writing it in place is all or nothing.
const FILE_SIZE: usize = 512;

/// The last event of a run at some moment, signed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Head {
    v: u32,
    pub run: String,
    pub seq: u64,
    pub hash: String,
    signature: String,
}

/// A run's head file. The supervisor holds its lock, which is how others know that the run is alive.
pub(crate) struct HeadFile {
    file: File,
    path: PathBuf,
}

impl Head {
    pub(crate) fn sign(key: &SigningKey, run: &str, seq: u64, hash: &str) -> Self {
        let mut head = Self { v: 1, run: run.into(), seq, hash: hash.into(), signature: String::new() };
        head.signature = hex::encode(key.sign(head.message().as_bytes()).to_bytes());
        head
    }

    pub(crate) fn is_signed_by(&self, key: &VerifyingKey) -> bool {
        let signature = hex::decode(&self.signature).ok().and_then(|bytes| Signature::from_slice(&bytes).ok());
        signature.is_some_and(|signature| key.verify_strict(self.message().as_bytes(), &signature).is_ok())
    }

    pub(crate) fn encode(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }

    fn message(&self) -> String {
        format!("scabbard head v{}\n{}\n{}\n{}\n", self.v, self.run, self.seq, self.hash)
    }
}

impl HeadFile {
    pub(crate) fn create(state: &State, run: &str) -> Result<Self, Problem> {
        make_folder(&state.heads())?;
        let path = state.heads().join(run);
        let failed = |error| Problem::io("create", &path, error);
        let file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&path).map_err(failed)?;
        file.lock().map_err(failed)?;
        Ok(Self { file, path })
    }

    pub(crate) fn write(&self, head: &Head) -> Result<(), Problem> {
        let line = format!("{:width$}\n", head.encode(), width = FILE_SIZE - 1);
        self.file.write_all_at(line.as_bytes(), 0).map_err(|error| Problem::io("write", &self.path, error))
    }

    pub(crate) fn sync(&self) -> Result<(), Problem> {
        self.file.sync_data().map_err(|error| Problem::io("write", &self.path, error))
    }

    /// The text of a run's head file. It is empty until the run's first event is in the database.
    pub(crate) fn read(state: &State, run: &str) -> io::Result<String> {
        let mut text = String::new();
        File::open(state.heads().join(run))?.take(FILE_SIZE as u64).read_to_string(&mut text)?;
        Ok(text)
    }

    /// A lock that cannot be tried counts as held, so that nobody clears up after a run that is going.
    pub(crate) fn is_held(state: &State, run: &str) -> bool {
        let file = File::open(state.heads().join(run));
        file.map_or_else(|error| error.kind() != io::ErrorKind::NotFound, |file| file.try_lock_shared().is_err())
    }
}
