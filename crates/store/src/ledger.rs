//! Writing the ledger: one hash chain per run, in a database that many runs share.

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;

use ed25519_dalek::SigningKey;
use rusqlite::{Connection, OptionalExtension, params};
use scabbard_core::Problem;
use scabbard_core::digest;
use scabbard_core::event::{self, Event};

use crate::database::{self, fold_log, log_of};
use crate::head::{Head, HeadFile};
use crate::mentions::{self, Indexer};
use crate::{State, random};

/// Events have row ids, with which a commit only appends, and so writes fewer pages. A ledger may also be without them.
const SCHEMA: &str = "
    CREATE TABLE runs (number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, workspace TEXT NOT NULL, head TEXT);
    CREATE TABLE events (run INTEGER NOT NULL, seq INTEGER NOT NULL, hash TEXT NOT NULL, body TEXT NOT NULL,
                         PRIMARY KEY (run, seq));";

/// A run's end of the ledger.
pub struct Chain {
    db: Connection,
    number: i64,
    tip: Tip,
    signed: u64,
    indexer: Indexer,
    sealer: Arc<Sealer>,
}

#[derive(Clone)]
struct Tip {
    seq: u64,
    hash: String,
}

/// The slow half of keeping a chain, which can run beside the writer: syncing, and writing the head file.
pub struct Sealer {
    run: String,
    key: SigningKey,
    file: HeadFile,
    database: PathBuf,
}

/// A head that is in the database but not yet in its file.
pub struct Unsealed(Head);

impl Chain {
    /// Starts a run with its first event, which names the run before so that a missing run shows.
    pub fn begin(state: &State, mut first: Event) -> Result<Self, Problem> {
        let run = hex::encode(random::<6>()?);
        let (db, key, file) = (connect(state)?, state.key_or_new()?, HeadFile::create(state, &run)?);
        let sealer = Arc::new(Sealer { run, key, file, database: state.database() });
        let tip = Tip { seq: 0, hash: String::new() };
        let mut chain = Self { db, number: 0, tip, signed: 0, indexer: Indexer::default(), sealer };
        let head = chain.transaction(|chain| {
            let last = "SELECT id, (SELECT hash FROM events WHERE run = number AND seq = 1) \
                        FROM runs ORDER BY number DESC LIMIT 1";
            let before = chain.db.query_row(last, [], |row| Ok((row.get(0)?, row.get::<_, Option<String>>(1)?)));
            if let Some((id, hash)) = before.optional()? {
                (first.previous_run, chain.tip.hash) = (Some(id), hash.unwrap_or_default());
            }
            // Events of a removed run must not be taken for this one's.
            let add = "INSERT INTO runs (number, id, workspace) VALUES (1 + max(\
                       (SELECT ifnull(max(number), 0) FROM runs), (SELECT ifnull(max(run), 0) FROM events)), ?, ?)";
            chain.db.execute(add, params![chain.sealer.run, first.workspace.as_deref().unwrap_or_default()])?;
            chain.number = chain.db.last_insert_rowid();
            chain.insert(first)?;
            chain.store_head()
        })?;
        chain.sealer.file.write(&head)?;
        Ok(chain)
    }

    pub fn run(&self) -> &str {
        &self.sealer.run
    }

    pub fn sealer(&self) -> Arc<Sealer> {
        Arc::clone(&self.sealer)
    }

    /// Commits the events together, and returns the id of the last. They then survive the death of this process.
    pub fn append(&mut self, events: impl IntoIterator<Item = Event>) -> Result<String, Problem> {
        self.transaction(|chain| events.into_iter().try_for_each(|event| chain.insert(event)))?;
        Ok(format!("{}-{}", self.run(), self.tip.seq))
    }

    /// Signs the chain as it stands, unless that is done already. Pass the result to [`Sealer::seal`].
    pub fn sign(&mut self) -> Result<Option<Unsealed>, Problem> {
        if self.signed == self.tip.seq { Ok(None) } else { self.transaction(Self::store_head).map(Unsealed).map(Some) }
    }

    /// Commits the run's last events and signs them.
    pub fn finish(&mut self, events: impl IntoIterator<Item = Event>) -> Result<(), Problem> {
        let head = self.transaction(|chain| {
            events.into_iter().try_for_each(|event| chain.insert(event))?;
            chain.store_head()
        })?;
        self.sealer.file.write(&head)?;
        fold_log(&self.db, &self.sealer.database);
        Ok(())
    }

    fn transaction<T>(&mut self, work: impl FnOnce(&mut Self) -> rusqlite::Result<T>) -> Result<T, Problem> {
        let before = (self.tip.clone(), self.signed);
        let step = |chain: &Self, sql| chain.db.prepare_cached(sql)?.execute([]);
        let result = step(self, "BEGIN IMMEDIATE").and_then(|_| work(self));
        result.and_then(|value| step(self, "COMMIT").map(|_| value)).map_err(|error| {
            // SQLite has often rolled back by itself, and then this fails.
            let _ = step(self, "ROLLBACK");
            (self.tip, self.signed) = before;
            self.indexer = Indexer::default();
            Problem::io("write", &self.sealer.database, error).hint("free some disk space, or run `scabbard verify`")
        })
    }

    fn insert(&mut self, mut event: Event) -> rusqlite::Result<()> {
        event.v = event::FORMAT;
        event.seq = self.tip.seq + 1;
        event.id = format!("{}-{}", self.run(), event.seq);
        event.run = self.run().into();
        event.prev = std::mem::take(&mut self.tip.hash);
        let body = event.canonical().map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))?;
        self.tip = Tip { seq: event.seq, hash: digest(body.as_bytes()) };
        let mut add = self.db.prepare_cached("INSERT INTO events VALUES (?, ?, ?, ?)")?;
        add.execute(params![self.number, event.seq.cast_signed(), self.tip.hash, body])?;
        self.indexer.add(&self.db, self.number, &event)
    }

    fn store_head(&mut self) -> rusqlite::Result<Head> {
        let head = Head::sign(&self.sealer.key, self.run(), self.tip.seq, &self.tip.hash);
        self.db
            .prepare_cached("UPDATE runs SET head = ? WHERE number = ?")?
            .execute(params![head.encode(), self.number])?;
        self.signed = head.seq;
        Ok(head)
    }
}

impl Sealer {
    /// A key for one `purpose`, which is the same in every run.
    pub fn derive_key(&self, purpose: &str) -> [u8; 32] {
        blake3::derive_key(&format!("scabbard v1 {purpose}"), self.key.as_bytes())
    }

    /// Makes what is committed survive a power cut.
    pub fn sync(&self) -> Result<(), Problem> {
        // SQLite locks the database and its index, never the log, so closing this descriptor releases nothing.
        let log = log_of(&self.database);
        File::open(&log).and_then(|file| file.sync_data()).map_err(|error| Problem::io("write", &log, error))
    }

    /// Syncs the events and then their head, so that a head never outlives what it signs.
    pub fn seal(&self, head: &Unsealed) -> Result<(), Problem> {
        self.sync()?;
        self.file.write(&head.0)?;
        self.file.sync()
    }
}

pub(crate) fn connect(state: &State) -> Result<Connection, Problem> {
    database::connect(&state.database(), &[|db| db.execute_batch(SCHEMA), mentions::create])
}
