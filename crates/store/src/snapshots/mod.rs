//! The content-addressed store behind undo. Objects lie in packs, which never change once they are written, and an index
//! says where. `docs/undo.md` describes the format.

mod loose;
mod spans;
mod steps;
mod sweep;
mod writer;

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use rusqlite::{Connection, OptionalExtension};
use scabbard_core::Problem;
use serde::{Deserialize, Serialize};

pub use self::spans::{FileChange, Span};
pub use self::steps::{STEP, Step, StepMark};
pub use self::writer::Writer;
use crate::cipher::Cipher;
use crate::{State, database, lock};

const SCHEMA: &str = "
    CREATE TABLE packs (name TEXT PRIMARY KEY, size INTEGER NOT NULL) WITHOUT ROWID;
    CREATE TABLE objects (id BLOB PRIMARY KEY, pack TEXT NOT NULL, start INTEGER NOT NULL, size INTEGER NOT NULL,
                          sealed INTEGER NOT NULL) WITHOUT ROWID;
    CREATE TABLE spans (number INTEGER PRIMARY KEY, run TEXT NOT NULL UNIQUE, workspace BLOB NOT NULL, body TEXT NOT NULL,
                        began INTEGER NOT NULL, ended INTEGER NOT NULL, kept INTEGER NOT NULL, sound INTEGER NOT NULL);
    CREATE INDEX spans_by_time ON spans (ended, began);
    CREATE INDEX spans_of_workspace ON spans (workspace, number);
    CREATE TABLE changes (path BLOB NOT NULL, span INTEGER NOT NULL, change TEXT NOT NULL, labels TEXT NOT NULL,
                          content BLOB, PRIMARY KEY (path, span)) WITHOUT ROWID;";
const UPGRADES: [database::Upgrade; 2] =
    [|db| db.execute_batch(SCHEMA), |db| db.execute_batch(&[steps::SCHEMA, loose::SCHEMA].concat())];
const MOST_OPEN_PACKS: usize = 64;

/// The hash that names an object.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ObjectId([u8; 32]);

/// The open store. Nothing is collected from it meanwhile.
pub struct Snapshots {
    db: Mutex<Connection>,
    index: PathBuf,
    packs: PathBuf,
    cipher: Cipher,
    open: Mutex<HashMap<String, Arc<File>>>,
    turn: File,
}

/// Where an object lies.
struct Place {
    pack: String,
    start: u64,
    size: u64,
    sealed: bool,
    /// The object itself, if it is in no pack yet.
    loose: Option<Vec<u8>>,
}

impl Snapshots {
    pub fn open(state: &State) -> Result<Self, Problem> {
        let (packs, index) = (state.folder("snapshots/packs")?, state.root().join("snapshots/index.db"));
        let turn = File::open(&packs).and_then(|folder| folder.lock_shared().map(|()| folder));
        let turn = turn.map_err(|error| Problem::io("lock", &packs, error))?;
        let db = Mutex::new(database::connect(&index, &UPGRADES)?);
        Ok(Self { db, index, packs, cipher: Cipher::of(state)?, open: Mutex::default(), turn })
    }

    /// Forgets the packs that somebody has removed, so that their content is stored anew.
    pub fn notice_losses(&self) -> Result<(), Problem> {
        // Asked first, because a pack is on the disk before it is in the index.
        let known = self.rows("SELECT name FROM packs", [], |row| row.get::<_, String>(0))?;
        let present = self.packs_on_disk()?;
        for pack in known.iter().filter(|pack| !present.contains(*pack)) {
            self.write(|db| {
                db.execute("DELETE FROM objects WHERE pack = ?", [pack])?;
                db.execute("DELETE FROM packs WHERE name = ?", [pack])?;
                db.execute_batch(DISTRUST)
            })?;
        }
        Ok(())
    }

    pub fn writer(&self) -> Writer<'_> {
        Writer::new(self, 0)
    }

    /// For what is written often and is mostly small.
    pub fn quick_writer(&self) -> Writer<'_> {
        Writer::new(self, loose::OF_A_WRITER)
    }

    /// An object that is small enough to hold in memory.
    pub fn get(&self, id: ObjectId) -> Result<Vec<u8>, Problem> {
        let mut content = Vec::new();
        self.copy(id, &mut content).map(|()| content)
    }

    /// Writes an object to `sink`, and fails if it does not match its hash.
    pub fn copy(&self, id: ObjectId, sink: &mut impl Write) -> Result<(), Problem> {
        let place = self.place(id)?.ok_or_else(|| self.damaged(id))?;
        let is_sound = if place.sealed {
            let content = self.raw(&place).ok().and_then(|sealed| self.cipher.open(&id.0, sealed));
            content
                .filter(|content| self.name(content) == id)
                .map(|content| sink.write_all(&content))
                .transpose()
                .map(|done| done.is_some())
        } else {
            let pack = File::open(self.packs.join(&place.pack)).ok();
            pack.map_or(Ok(false), |pack| self.pour(pack, sink).map(|(found, _)| found == id))
        };
        is_sound.map_err(|error| Problem::new(error.to_string()))?.then_some(()).ok_or_else(|| self.damaged(id))
    }

    /// The name and size of what `source` holds, which is written to `sink` on the way.
    pub fn pour(&self, mut source: impl Read, sink: &mut impl Write) -> io::Result<(ObjectId, u64)> {
        let (mut hasher, mut buffer) = (blake3::Hasher::new_keyed(&self.cipher.naming), vec![0; 128 << 10]);
        loop {
            let size = source.read(&mut buffer)?;
            let Some(chunk) = buffer.get(..size).filter(|chunk| !chunk.is_empty()) else {
                return Ok((ObjectId(hasher.finalize().into()), hasher.count()));
            };
            hasher.update(chunk);
            sink.write_all(chunk)?;
        }
    }

    /// The name that `content` has or would have.
    pub fn name(&self, content: &[u8]) -> ObjectId {
        ObjectId(blake3::keyed_hash(&self.cipher.naming, content).into())
    }

    /// The bytes in all objects.
    pub fn size(&self) -> Result<u64, Problem> {
        let sum = self.rows("SELECT ifnull(sum(size), 0) FROM packs", [], |row| row.get::<_, i64>(0))?;
        Ok(sum.first().map_or(0, |sum| sum.cast_unsigned()) + self.loose_size()?)
    }

    /// The bytes that an object takes.
    pub fn size_of(&self, id: ObjectId) -> Result<u64, Problem> {
        Ok(self.place(id)?.map_or(0, |place| place.size))
    }

    fn place(&self, id: ObjectId) -> Result<Option<Place>, Problem> {
        let number = |row: &rusqlite::Row, column| row.get::<_, i64>(column).map(i64::cast_unsigned);
        let read = |row: &rusqlite::Row| {
            Ok(Place {
                pack: row.get(0)?,
                start: number(row, 1)?,
                size: number(row, 2)?,
                sealed: row.get(3)?,
                loose: row.get(4)?,
            })
        };
        let db = lock(&self.db);
        let query = db.prepare_cached(
            "SELECT pack, start, size, sealed, NULL FROM objects WHERE id = ?1 \
             UNION ALL SELECT '', 0, length(sealed), 1, sealed FROM loose WHERE id = ?1",
        );
        query.and_then(|mut query| query.query_row([id.0], read).optional()).map_err(|error| self.unreadable(error))
    }

    /// An object as it lies in its pack.
    fn raw(&self, place: &Place) -> io::Result<Vec<u8>> {
        if let Some(sealed) = &place.loose {
            return Ok(sealed.clone());
        }
        let pack = {
            let mut open = lock(&self.open);
            if open.len() > MOST_OPEN_PACKS {
                open.clear();
            }
            match open.get(&place.pack) {
                Some(pack) => Arc::clone(pack),
                None => {
                    let pack = Arc::new(File::open(self.packs.join(&place.pack))?);
                    open.insert(place.pack.clone(), Arc::clone(&pack));
                    pack
                }
            }
        };
        let mut bytes = Vec::new();
        let size = usize::try_from(place.size).unwrap_or(usize::MAX);
        bytes.try_reserve_exact(size)?;
        bytes.resize(size, 0);
        pack.read_exact_at(&mut bytes, place.start).map(|()| bytes)
    }

    /// Forgets the object, so that the next snapshot reads every file and stores it anew.
    fn damaged(&self, id: ObjectId) -> Problem {
        let _ = self.write(|db| {
            db.execute("DELETE FROM loose WHERE id = ?", [id.0])?;
            db.execute("DELETE FROM objects WHERE id = ?", [id.0]).and_then(|_| db.execute_batch(DISTRUST))
        });
        Problem::new(format!("the snapshot is damaged: object {id:.12} is missing or does not match its hash"))
    }

    fn packs_on_disk(&self) -> Result<HashSet<String>, Problem> {
        let entries = fs::read_dir(&self.packs).map_err(|error| Problem::io("read", &self.packs, error))?;
        Ok(entries.flatten().filter_map(|entry| entry.file_name().into_string().ok()).collect())
    }

    fn rows<T>(
        &self,
        sql: &str,
        values: impl rusqlite::Params,
        read: impl FnMut(&rusqlite::Row) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>, Problem> {
        database::rows(&lock(&self.db), sql, values, read).map_err(|error| self.unreadable(error))
    }

    fn write<T>(&self, work: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T, Problem> {
        database::write(&lock(&self.db), &self.index, work)
    }

    fn unreadable(&self, cause: impl std::fmt::Display) -> Problem {
        Problem::io("read", &self.index, cause).hint("move its folder aside to start anew, without the old snapshots")
    }
}

/// No checkpoint so far may stand in for reading a file.
const DISTRUST: &str = "UPDATE spans SET sound = 0 WHERE sound";

impl Drop for Snapshots {
    fn drop(&mut self) {
        database::fold_log(&lock(&self.db), &self.index);
    }
}

impl std::fmt::Display for ObjectId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(&hex::encode(self.0))
    }
}
