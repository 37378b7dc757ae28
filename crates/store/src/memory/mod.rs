//! Memory entries, signed and searchable.

mod entry;
mod keys;

use std::cell::{OnceCell, RefCell};
use std::fs::File;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use rusqlite::{Connection, Params, params};
use scabbard_core::{Problem, digest};

pub use self::entry::{Entry, EntryState, Kind, Provenance, Shape};
use self::keys::Keys;
use crate::cipher::Cipher;
use crate::{State, database, random, timestamp};

/// The columns before `body` repeat parts of it, to search by. A record's content is its row in `words`.
const SCHEMA: &str = "
    CREATE TABLE entries (number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, project TEXT NOT NULL, state TEXT NOT NULL,
                          place TEXT NOT NULL, hash TEXT NOT NULL, run TEXT, purge TEXT, body TEXT NOT NULL,
                          signature TEXT NOT NULL, recalls INTEGER NOT NULL DEFAULT 0, recalled TEXT, stamp TEXT);
    CREATE INDEX entries_of_project ON entries (project, state, place);
    CREATE INDEX entries_at_place ON entries (place);
    CREATE INDEX entries_with_hash ON entries (hash);
    CREATE INDEX entries_of_run ON entries (run);
    CREATE INDEX entries_to_purge ON entries (purge) WHERE purge IS NOT NULL;
    CREATE TABLE contents (hash TEXT PRIMARY KEY, sealed BLOB NOT NULL);
    CREATE TABLE planted (hash TEXT PRIMARY KEY, run TEXT NOT NULL) WITHOUT ROWID;
    CREATE VIRTUAL TABLE words USING fts5 (content, tokenize = 'porter unicode61 remove_diacritics 2');
    INSERT INTO words (words, rank) VALUES ('secure-delete', 1);";
const FORMAT: u32 = 1;
/// How long a version of a file is kept after another has replaced it.
const HISTORY: Duration = Duration::from_secs(90 * 86_400);

/// The open store. Whoever else opens it waits until this is dropped.
pub struct Memory {
    db: Connection,
    path: PathBuf,
    state: State,
    cipher: OnceCell<Cipher>,
    keys: RefCell<Option<Keys>>,
    _turn: File,
}

/// Which entries to look up. They come oldest first.
#[derive(Clone, Copy)]
pub enum Lookup<'a> {
    /// Those whose id starts with this.
    Id(&'a str),
    Project(&'a str),
    /// The versions that a project's files have now.
    Current(&'a str),
    Place(&'a str),
    Hash(&'a str),
    Run(&'a str),
}

impl Memory {
    /// Whether anything was ever stored.
    pub fn exists(state: &State) -> bool {
        state.root().join("memory/entries.db").exists()
    }

    pub fn open(state: &State) -> Result<Self, Problem> {
        let folder = state.folder("memory")?;
        let (path, lock) = (folder.join("entries.db"), folder.join("lock"));
        let turn = File::options().append(true).create(true).open(&lock).and_then(|file| file.lock().map(|()| file));
        let turn = turn.map_err(|error| Problem::io("lock", &lock, error))?;
        let db = database::connect(&path, &[|db| db.execute_batch(SCHEMA)])?;
        Ok(Self { db, path, state: state.clone(), cipher: OnceCell::new(), keys: RefCell::default(), _turn: turn })
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    /// The entries as they are stored, with no signature checked.
    pub fn find(&self, lookup: Lookup) -> Result<Vec<Entry>, Problem> {
        let (condition, value) = match lookup {
            Lookup::Id(start) => ("id BETWEEN ?1 AND ?1 || '~'", start),
            Lookup::Project(project) => ("project = ? AND state != 'purged'", project),
            Lookup::Current(project) => ("project = ? AND state = 'active' AND place > ''", project),
            Lookup::Place(place) => ("place = ?", place),
            Lookup::Hash(hash) => ("hash = ? AND state != 'purged'", hash),
            Lookup::Run(run) => ("run = ?", run),
        };
        self.entries(&format!("WHERE {condition} ORDER BY +number"), [value])
    }

    /// A project's records that hold any of the words in `query`, the best first. With no word, the newest come first.
    pub fn search(&self, project: &str, query: &str) -> Result<Vec<Entry>, Problem> {
        let words = query.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).take(64);
        match words.map(|word| format!("\"{word}\"")).collect::<Vec<_>>().join(" OR ") {
            none if none.is_empty() => {
                self.entries("WHERE project = ? AND place = '' AND state != 'purged' ORDER BY number DESC", [project])
            }
            words => self.entries(
                "JOIN words ON words.rowid = number WHERE words MATCH ? AND project = ? ORDER BY rank, number DESC",
                [&words, project],
            ),
        }
    }

    /// How many records a project has.
    pub fn records(&self, project: &str) -> Result<u32, Problem> {
        let counts = self.rows(
            "SELECT count(*) FROM entries WHERE project = ? AND place = '' AND state != 'purged'",
            [project],
            |row| row.get(0),
        )?;
        Ok(counts.first().copied().unwrap_or(0))
    }

    /// Gives the entry its id, time and signature, and stores it. The version that it `replaces` expires.
    pub fn add(&self, entry: &mut Entry, content: Option<&[u8]>, replaces: Option<&mut Entry>) -> Result<(), Problem> {
        (entry.v, entry.id, entry.created) =
            (FORMAT, format!("m{}", hex::encode(random::<5>()?)), timestamp(SystemTime::now()));
        let (text, file) =
            (content.filter(|_| entry.kind == Kind::Record), content.filter(|_| entry.kind != Kind::Record));
        let sealed = file.map(|content| self.cipher()?.seal(entry.hash.as_bytes(), content.into())).transpose()?;
        let old = replaces.map(|old| {
            old.state = EntryState::Expired;
            self.sign(old).map(|body| (old, body))
        });
        let (old, body) = (old.transpose()?, self.sign(entry)?);
        self.write(|db| {
            old.map(|(old, body)| put(db, old, &body)).transpose()?;
            put(db, entry, &body)?;
            let number = db.last_insert_rowid();
            let add_text = |text| db.execute("INSERT INTO words (rowid, content) VALUES (?, ?)", params![number, text]);
            text.map(String::from_utf8_lossy).map(add_text).transpose()?;
            let add_file =
                |sealed| db.execute("INSERT OR REPLACE INTO contents VALUES (?, ?)", params![entry.hash, sealed]);
            sealed.map(add_file).transpose().map(drop)
        })
    }

    /// Stores a change of state, and signs it. Check the entry first, or this vouches for what was done to it.
    pub fn update(&self, entry: &mut Entry) -> Result<(), Problem> {
        let body = self.sign(entry)?;
        self.write(|db| put(db, entry, &body))
    }

    /// Stores the fields that the signature leaves out.
    pub fn touch(&self, entry: &Entry) -> Result<(), Problem> {
        let sql = "UPDATE entries SET recalls = ?, recalled = ?, stamp = ? WHERE id = ?";
        self.write(|db| db.execute(sql, params![entry.recalls, entry.recalled, entry.stamp, entry.id]).map(drop))
    }

    /// Whether the entry is as one of this store's keys signed it.
    pub fn is_signed(&self, entry: &Entry) -> Result<bool, Problem> {
        self.with_keys(|keys| keys.verify(&entry.signer, &canonical(entry), &entry.signature))
    }

    /// The content as it is stored. Compare it with the entry's hash before you believe it.
    pub fn raw_content(&self, entry: &Entry) -> Result<Option<Vec<u8>>, Problem> {
        if entry.kind == Kind::Record {
            let sql = "SELECT content FROM words WHERE rowid = (SELECT number FROM entries WHERE id = ?)";
            return Ok(self.rows(sql, [&entry.id], |row| row.get::<_, String>(0))?.pop().map(String::into_bytes));
        }
        self.unseal(&entry.hash)
    }

    /// The content, if it was kept and matches the entry's hash.
    pub fn content(&self, entry: &Entry) -> Result<Option<Vec<u8>>, Problem> {
        Ok(self.raw_content(entry)?.filter(|content| digest(content) == entry.hash))
    }

    /// Keeps more bytes with an entry's content, under `name`.
    pub fn attach(&self, entry: &Entry, name: &str, bytes: Vec<u8>) -> Result<(), Problem> {
        let key = format!("{} {name}", entry.hash);
        let sealed = self.cipher()?.seal(key.as_bytes(), bytes)?;
        self.write(|db| db.execute("INSERT OR REPLACE INTO contents VALUES (?, ?)", params![key, sealed]).map(drop))
    }

    pub fn attachment(&self, entry: &Entry, name: &str) -> Result<Option<Vec<u8>>, Problem> {
        self.unseal(&format!("{} {name}", entry.hash))
    }

    /// Notes that a run with untrusted input committed content with this hash.
    pub fn plant(&self, hash: &str, run: &str) -> Result<(), Problem> {
        self.write(|db| db.execute("INSERT OR IGNORE INTO planted VALUES (?, ?)", [hash, run]).map(drop))
    }

    pub fn planter(&self, hash: &str) -> Result<Option<String>, Problem> {
        Ok(self.rows("SELECT run FROM planted WHERE hash = ?", [hash], |row| row.get(0))?.pop())
    }

    /// Removes the content of what has expired, and returns how much that was. The provenance stays, or a run could break
    /// the chain behind it by remembering for a second.
    pub fn purge(&self) -> Result<usize, Problem> {
        let read = |row: &rusqlite::Row| Ok((row.get::<_, i64>(0)?, row.get::<_, String>(1)?));
        let due =
            self.rows("SELECT number, hash FROM entries WHERE purge <= ?", [timestamp(SystemTime::now())], read)?;
        if !due.is_empty() {
            let _ = self.db.execute_batch("PRAGMA secure_delete = ON");
            self.write(|db| {
                due.iter().try_for_each(|(number, hash)| {
                    db.execute("UPDATE entries SET state = 'purged', purge = NULL WHERE number = ?", [number])?;
                    db.execute("DELETE FROM words WHERE rowid = ?", [number])?;
                    db.execute(
                        "DELETE FROM contents WHERE hash BETWEEN ?1 AND ?1 || '~' AND ?1 > '' \
                         AND NOT EXISTS (SELECT 1 FROM entries WHERE hash = ?1 AND state != 'purged')",
                        [hash],
                    )
                    .map(drop)
                })
            })?;
            // The log holds the old pages too.
            let _ = self.db.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)");
        }
        Ok(due.len())
    }

    /// Signs with a new key from now on, and returns its public half.
    pub fn rotate_key(&self) -> Result<String, Problem> {
        let keys = Keys::load(&self.key_file())?.rotate(&self.key_file())?;
        Ok(self.keys.borrow_mut().insert(keys).signer())
    }

    fn unseal(&self, key: &str) -> Result<Option<Vec<u8>>, Problem> {
        let sealed = self.rows("SELECT sealed FROM contents WHERE hash = ?", [key], |row| row.get(0))?.pop();
        let cipher = self.cipher()?;
        Ok(sealed.and_then(|sealed| cipher.open(key.as_bytes(), sealed)))
    }

    fn sign(&self, entry: &mut Entry) -> Result<String, Problem> {
        self.with_keys(|keys| {
            entry.signer = keys.signer();
            let body = canonical(entry);
            entry.signature = keys.sign(&body);
            body
        })
    }

    fn with_keys<T>(&self, work: impl FnOnce(&Keys) -> T) -> Result<T, Problem> {
        let mut keys = self.keys.borrow_mut();
        let loaded = keys.take().map_or_else(|| Keys::load(&self.key_file()), Ok)?;
        Ok(work(keys.insert(loaded)))
    }

    fn key_file(&self) -> PathBuf {
        self.path.with_file_name("keys")
    }

    fn cipher(&self) -> Result<&Cipher, Problem> {
        match self.cipher.get() {
            Some(cipher) => Ok(cipher),
            None => Cipher::of(&self.state).map(|cipher| self.cipher.get_or_init(|| cipher)),
        }
    }

    /// What cannot be read, or disagrees with the columns that found it, comes back as an entry that no key has signed.
    fn entries(&self, rest: &str, values: impl Params) -> Result<Vec<Entry>, Problem> {
        let sql = format!("SELECT body, id, project, state, signature, recalls, recalled, stamp FROM entries {rest}");
        self.rows(&sql, values, |row| {
            let (mut entry, state): (Entry, String) =
                (serde_json::from_str(&row.get::<_, String>(0)?).unwrap_or_default(), row.get(3)?);
            let agrees = state == entry.state.name();
            if state == "purged" {
                (entry.state, entry.reason) = (EntryState::Expired, Some("it was purged".into()));
            }
            let signature = if agrees { row.get(4)? } else { String::new() };
            Ok(Entry {
                id: row.get(1)?,
                project: row.get(2)?,
                signature,
                recalls: row.get(5)?,
                recalled: row.get(6)?,
                stamp: row.get(7)?,
                ..entry
            })
        })
    }

    fn rows<T>(
        &self,
        sql: &str,
        values: impl Params,
        read: impl FnMut(&rusqlite::Row) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>, Problem> {
        database::rows(&self.db, sql, values, read)
            .map_err(|error| Problem::io("read", &self.path, error).hint("restore it from a backup"))
    }

    fn write(&self, work: impl FnOnce(&Connection) -> rusqlite::Result<()>) -> Result<(), Problem> {
        database::write(&self.db, &self.path, work)
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        database::fold_log(&self.db, &self.path);
    }
}

fn put(db: &Connection, entry: &Entry, body: &str) -> rusqlite::Result<()> {
    let Entry { id, project, state, place, hash, signature, stamp, .. } = entry;
    let replaced = (*state == EntryState::Expired).then(|| timestamp(SystemTime::now() + HISTORY));
    let sql = "INSERT INTO entries (id, project, state, place, hash, run, purge, body, signature, stamp) \
               VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10) \
               ON CONFLICT (id) DO UPDATE SET state = ?3, purge = ?7, body = ?8, signature = ?9, stamp = ?10 \
               WHERE state != 'purged'";
    let purge = entry.expires.clone().or(replaced);
    let values = params![id, project, state.name(), place, hash, entry.provenance.run, purge, body, signature, stamp];
    db.prepare_cached(sql)?.execute(values).map(drop)
}

/// RFC 8785.
fn canonical(entry: &Entry) -> String {
    serde_json_canonicalizer::to_string(entry).unwrap_or_default()
}
