//! Reads other programs' SQLite databases.

use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags};

const PATIENCE: Duration = Duration::from_secs(2);
const LONGEST: usize = 16 << 20;

/// The first value that `query` finds in another program's SQLite database, which is opened read-only.
pub fn read_foreign(database: &Path, query: &str) -> Option<String> {
    let db = Connection::open_with_flags(database, OpenFlags::SQLITE_OPEN_READ_ONLY).ok()?;
    db.query_row(query, [], |row| row.get(0)).ok()
}

/// The texts that `query` finds in a database that a sandbox wrote, a line each. It is read from a copy of the bytes of its
/// file and its log.
pub fn read_hostile(state: &crate::State, [file, log]: [&[u8]; 2], query: &str) -> Option<String> {
    let folder = tempfile::tempdir_in(state.root()).ok()?;
    std::fs::write(folder.path().join("copy"), file).and(std::fs::write(folder.path().join("copy-wal"), log)).ok()?;
    let db = Connection::open(folder.path().join("copy")).ok()?;
    db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true).ok()?;
    // A view could compute without end.
    db.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_VIEW, false).ok()?;
    db.set_db_config(DbConfig::SQLITE_DBCONFIG_TRUSTED_SCHEMA, false).ok()?;
    let ((_alive, ended), handle) = (mpsc::channel::<()>(), db.get_interrupt_handle());
    let watch = move || (ended.recv_timeout(PATIENCE) == Err(RecvTimeoutError::Timeout)).then(|| handle.interrupt());
    std::thread::Builder::new().spawn(watch).ok()?;
    let (mut query, mut text) = (db.prepare(query).ok()?, String::new());
    for row in query.query_map([], |row| row.get::<_, String>(0)).ok()? {
        text += &(row.ok().filter(|row| text.len() + row.len() < LONGEST)? + "\n");
    }
    Some(text)
}
