use std::path::Path;

use rusqlite::{Connection, OpenFlags};

/// The first value that `query` finds in another program's SQLite database, which is opened read-only.
pub fn read_foreign(database: &Path, query: &str) -> Option<String> {
    let db = Connection::open_with_flags(database, OpenFlags::SQLITE_OPEN_READ_ONLY).ok()?;
    db.query_row(query, [], |row| row.get(0)).ok()
}
