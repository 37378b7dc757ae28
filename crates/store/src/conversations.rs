//! The labels of conversations, kept under marks: hashes of what shows in a model request and is a conversation's own.

use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::{Connection, params};
use scabbard_core::Problem;
use scabbard_core::label::{Label, Labels};

use crate::State;
use crate::state::make_folder;

const VERSION: u32 = 1;
const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS marks (mark TEXT NOT NULL, label TEXT NOT NULL, run TEXT NOT NULL,
                                      PRIMARY KEY (mark, label)) WITHOUT ROWID;
    PRAGMA user_version = 1;";

pub struct Conversations {
    db: Connection,
    path: PathBuf,
}

impl Conversations {
    pub fn open(state: &State, workspace: &Path) -> Result<Self, Problem> {
        let folder = state.project(workspace);
        make_folder(&folder)?;
        let path = folder.join("conversations.db");
        let failed = |error| Problem::io("open", &path, error).hint("remove it, and start new conversations");
        let db = Connection::open(&path).map_err(failed)?;
        db.busy_timeout(Duration::from_secs(10)).map_err(failed)?;
        match db.pragma_query_value(None, "user_version", |row| row.get(0)).map_err(failed)? {
            0 => db.execute_batch(&format!("BEGIN IMMEDIATE; {SCHEMA} COMMIT")).map_err(failed)?,
            VERSION => {}
            _ => return Err(Problem::io("open", &path, "a newer Scabbard wrote it").hint("upgrade Scabbard")),
        }
        Ok(Self { db, path })
    }

    /// Each label that one of `marks` has, with the run that gave it.
    pub fn labels_of(&self, marks: &[String]) -> Result<Vec<(Label, String)>, Problem> {
        let read = || {
            let _snapshot = self.db.unchecked_transaction()?;
            let mut query = self.db.prepare_cached("SELECT label, run FROM marks WHERE mark = ?")?;
            let mut found = Vec::new();
            for mark in marks {
                for row in query.query_map([mark], |row| Ok((row.get::<_, String>(0)?, row.get(1)?)))? {
                    let (label, run) = row?;
                    found.extend(label.parse().map(|label| (label, run)));
                }
            }
            Ok::<_, rusqlite::Error>(found)
        };
        read().map_err(|error| Problem::io("read", &self.path, error))
    }

    pub fn add(&self, marks: &[String], labels: Labels, run: &str) -> Result<(), Problem> {
        let write = || {
            let transaction = self.db.unchecked_transaction()?;
            let mut add = self.db.prepare_cached("INSERT OR IGNORE INTO marks VALUES (?, ?, ?)")?;
            for (mark, label) in marks.iter().flat_map(|mark| labels.iter().map(move |label| (mark, label))) {
                add.execute(params![mark, label.name(), run])?;
            }
            transaction.commit()
        };
        write().map_err(|error| Problem::io("write", &self.path, error).hint("free some disk space"))
    }
}
