//! Opens a database that many runs share, and brings its format up to date.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::config::DbConfig;
use rusqlite::{Connection, Params, Row, Transaction, TransactionBehavior};
use scabbard_core::Problem;

/// The first connection replays SQLite's log, so whoever leaves a longer one folds it in.
const LONG_LOG: u64 = 512 << 10;

/// Takes a database from one version of its format to the next.
pub(crate) type Upgrade = fn(&Connection) -> rusqlite::Result<()>;

/// The format's version is the number of `upgrades`.
pub(crate) fn connect(path: &Path, upgrades: &[Upgrade]) -> Result<Connection, Problem> {
    let failed = |error| Problem::io("open", path, error).hint("restore it from a backup, or move it aside");
    let db = Connection::open(path).map_err(failed)?;
    db.busy_timeout(Duration::from_secs(10)).map_err(failed)?;
    db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true).map_err(failed)?;
    let version = || db.pragma_query_value(None, "user_version", |row| row.get::<_, u32>(0)).map(|v| v as usize);
    if version().ok().is_none_or(|version| version < upgrades.len()) {
        // Switching to a log does not wait for other connections, so first runs take turns.
        let folder = path.parent().unwrap_or(path);
        let turn = File::open(folder).and_then(|folder| folder.lock().map(|()| folder));
        let _turn = turn.map_err(|error| Problem::io("lock", folder, error))?;
        let upgrade = || {
            for (next, step) in (1..).zip(upgrades).skip(version()?) {
                db.execute_batch("PRAGMA journal_mode = WAL; BEGIN IMMEDIATE")?;
                step(&db)?;
                db.execute_batch(&format!("PRAGMA user_version = {next}; COMMIT"))?;
            }
            Ok::<_, rusqlite::Error>(())
        };
        upgrade().map_err(|error| Problem::io("write", path, error).hint("free some disk space, or move it aside"))?;
    }
    if version().map_err(failed)? != upgrades.len() {
        return Err(Problem::io("open", path, "a newer Scabbard wrote it").hint("upgrade Scabbard"));
    }
    db.execute_batch("PRAGMA synchronous = NORMAL; PRAGMA wal_autocheckpoint = 4000; PRAGMA cache_size = -512")
        .map_err(failed)?;
    Ok(db)
}

pub(crate) fn rows<T>(
    db: &Connection,
    sql: &str,
    values: impl Params,
    read: impl FnMut(&Row) -> rusqlite::Result<T>,
) -> rusqlite::Result<Vec<T>> {
    db.prepare_cached(sql)?.query_map(values, read)?.collect()
}

/// Does all of `work`, or none.
pub(crate) fn write<T>(
    db: &Connection,
    path: &Path,
    work: impl FnOnce(&Connection) -> rusqlite::Result<T>,
) -> Result<T, Problem> {
    let all = || {
        let transaction = Transaction::new_unchecked(db, TransactionBehavior::Immediate)?;
        let result = work(db)?;
        transaction.commit().map(|()| result)
    };
    all().map_err(|error| Problem::io("write", path, error).hint("free some disk space"))
}

/// Call this last on a connection that has written.
pub(crate) fn fold_log(db: &Connection, path: &Path) {
    if fs::metadata(log_of(path)).is_ok_and(|log| log.len() > LONG_LOG) {
        // Another run may be using the log; then a later one does this.
        let _ = db.busy_timeout(Duration::ZERO);
        let _ = db.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)");
    }
}

pub(crate) fn log_of(database: &Path) -> PathBuf {
    database.with_extension("db-wal")
}
