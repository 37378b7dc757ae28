//! The database as one file. Readers go side by side, and writers take turns.

use std::fs::OpenOptions;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rusqlite::types::ValueRef;
use rusqlite::{Connection, ToSql, params, params_from_iter};
use scabbard_core::Problem;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::block_in_place;

use super::{Cell, Events, Row, Tenant, UPGRADES, upgrades};
use crate::http::{Failure, Reply};
use crate::lock;

const MOST_READERS: usize = 16;

pub(super) struct Pool {
    path: PathBuf,
    idle: Mutex<Vec<Connection>>,
    readers: Arc<Semaphore>,
    writer: Arc<Semaphore>,
}

pub(super) struct Tx {
    /// It is taken only to be given back.
    db: Option<Connection>,
    pool: Arc<Pool>,
    _turn: OwnedSemaphorePermit,
}

impl Pool {
    pub(super) fn open(path: PathBuf) -> Result<Arc<Self>, Problem> {
        let failed = |error: &dyn std::fmt::Display| {
            Problem::io("open", &path, error).hint("name a file that you can write, with --database")
        };
        OpenOptions::new().append(true).create(true).mode(0o600).open(&path).map_err(|error| failed(&error))?;
        let db = connect(&path).map_err(|error| failed(&error))?;
        let begin = || {
            db.execute_batch("PRAGMA journal_mode = WAL; BEGIN IMMEDIATE")?;
            db.pragma_query_value(None, "user_version", |row| row.get(0))
        };
        let steps = upgrades(begin().map_err(|error| failed(&error))?)?.concat();
        db.execute_batch(&format!("{steps} PRAGMA user_version = {}; COMMIT", UPGRADES.len()))
            .map_err(|error| failed(&error))?;
        let [readers, writer] = [MOST_READERS, 1].map(|most| Arc::new(Semaphore::new(most)));
        Ok(Arc::new(Self { path, idle: vec![db].into(), readers, writer }))
    }

    pub(super) async fn begin(self: &Arc<Self>, writes: bool) -> Reply<Tx> {
        let turn = Arc::clone(if writes { &self.writer } else { &self.readers }).acquire_owned().await;
        let _turn = turn.map_err(Failure::unavailable)?;
        let idle = lock(&self.idle).pop();
        let tx = Tx {
            db: Some(idle.map_or_else(|| connect(&self.path), Ok).map_err(failed)?),
            pool: Arc::clone(self),
            _turn,
        };
        tx.with(|db| db.execute_batch(if writes { "BEGIN IMMEDIATE" } else { "BEGIN" })).map(|()| tx)
    }
}

impl Tx {
    pub(super) fn rows(&mut self, sql: &str, values: &[Cell]) -> Reply<Vec<Row>> {
        let cell = |value: ValueRef| match value {
            ValueRef::Text(bytes) => Cell::Text(String::from_utf8_lossy(bytes).into_owned()),
            other => Cell::Int(other.as_i64().unwrap_or(0)),
        };
        self.with(|db| {
            let mut statement = db.prepare_cached(&sql.replace('$', "?"))?;
            let (width, values) = (statement.column_count(), values.iter().take(statement.parameter_count()));
            let values = values.map(|cell| match cell {
                Cell::Int(number) => number as &dyn ToSql,
                Cell::Text(text) => text,
            });
            let read = |row: &rusqlite::Row| {
                (0..width).map(|place| row.get_ref(place).map(cell)).collect::<Result<_, _>>().map(Row)
            };
            statement.query_map(params_from_iter(values), read)?.collect()
        })
    }

    pub(super) fn add_events(&mut self, tenant: &Tenant, run: &str, events: &Events) -> Reply<()> {
        self.with(|db| {
            let mut add = db.prepare_cached("INSERT INTO events VALUES (?, ?, ?, ?, ?)")?;
            events.iter().try_for_each(|(seq, is_key, body)| {
                add.execute(params![tenant.name(), run, seq, is_key, body]).map(drop)
            })
        })
    }

    pub(super) fn commit(self) -> Reply<()> {
        self.with(|db| db.execute_batch("COMMIT"))
    }

    fn with<T>(&self, work: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Reply<T> {
        block_in_place(|| self.db.as_ref().ok_or(rusqlite::Error::InvalidQuery).and_then(work)).map_err(failed)
    }
}

impl Drop for Tx {
    fn drop(&mut self) {
        lock(&self.pool.idle)
            .extend(self.db.take().filter(|db| db.is_autocommit() || db.execute_batch("ROLLBACK").is_ok()));
    }
}

fn connect(path: &std::path::Path) -> rusqlite::Result<Connection> {
    let db = Connection::open(path)?;
    db.set_prepared_statement_cache_capacity(128);
    db.busy_timeout(Duration::from_secs(10))?;
    db.execute_batch("PRAGMA synchronous = FULL; PRAGMA secure_delete = ON").map(|()| db)
}

fn failed(error: rusqlite::Error) -> Failure {
    Failure::unavailable(format!("the database failed: {error}"))
}
