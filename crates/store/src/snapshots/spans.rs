//! Each run's checkpoints, and the paths that it changed.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use rusqlite::{Connection, Params, params};
use scabbard_core::Problem;
use scabbard_core::label::Labels;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{ObjectId, Snapshots};

/// The checkpoints of one run, or of one undo. `S` says what they cover.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Span<S> {
    pub run: String,
    pub scope: S,
    pub start: ObjectId,
    /// From just before the first untrusted input.
    pub untrusted: Option<ObjectId>,
    pub end: Option<ObjectId>,
    /// In nanoseconds since the Unix epoch.
    pub began: i64,
    pub ended: Option<i64>,
    /// The supervisor died, so `end` was taken later than `ended`.
    pub late: bool,
    /// False once the objects were collected.
    #[serde(skip)]
    pub kept: bool,
    /// False once the store was found damaged.
    #[serde(skip)]
    pub sound: bool,
}

/// What a run did to one path. It outlasts the run's checkpoints.
#[derive(Debug, Clone)]
pub struct FileChange {
    pub path: PathBuf,
    pub run: String,
    /// `added`, `modified` or `deleted`.
    pub change: String,
    /// Those that the run may have had at the time.
    pub labels: Labels,
    pub content: Option<ObjectId>,
}

const CHANGES: &str = "SELECT path, run, change, labels, content FROM changes JOIN spans ON span = number";

impl Snapshots {
    /// Adds a span or replaces it, with the changes that are now known.
    pub fn save<S: Serialize>(&self, workspace: &Path, span: &Span<S>, changes: &[FileChange]) -> Result<(), Problem> {
        let body = serde_json::to_string(span).map_err(|error| self.unreadable(error))?;
        self.write(|db| {
            let save = "INSERT INTO spans VALUES (NULL, ?1, ?2, ?3, ?4, ?5, 1, 1) \
                        ON CONFLICT (run) DO UPDATE SET body = ?3, ended = ?5 RETURNING number";
            let values =
                params![span.run, workspace.as_os_str().as_bytes(), body, span.began, span.ended.unwrap_or(i64::MAX)];
            let number: i64 = db.query_row(save, values, |row| row.get(0))?;
            for FileChange { path, change, labels, content, .. } in changes {
                let (path, labels) = (path.as_os_str().as_bytes(), labels.names().join(" "));
                let mut add = db.prepare_cached("INSERT OR REPLACE INTO changes VALUES (?, ?, ?, ?, ?)")?;
                add.execute(params![path, number, change, labels, content.map(|id| id.0)])?;
            }
            Ok(())
        })
    }

    pub fn span<S: DeserializeOwned>(&self, run: &str) -> Result<Option<Span<S>>, Problem> {
        Ok(self.spans("run = ?", [run])?.pop())
    }

    /// A workspace's latest spans, newest first: up to `most`, or all.
    pub fn spans_of<S: DeserializeOwned>(&self, workspace: &Path, most: Option<u32>) -> Result<Vec<Span<S>>, Problem> {
        self.spans(
            "workspace = ? ORDER BY number DESC LIMIT ifnull(?, -1)",
            params![workspace.as_os_str().as_bytes(), most],
        )
    }

    /// The spans that were open at some time between `from` and `to`.
    pub fn spans_during<S: DeserializeOwned>(&self, from: i64, to: i64) -> Result<Vec<Span<S>>, Problem> {
        self.spans("ended >= ? AND began <= ?", [from, to])
    }

    /// Every span that still has its objects, newest first.
    pub fn kept_spans<S: DeserializeOwned>(&self) -> Result<Vec<Span<S>>, Problem> {
        self.spans("kept ORDER BY number DESC", [])
    }

    /// Gives up the checkpoints of `runs`, and of each that is `shortened` the steps up to and with that number.
    pub fn give_up(&self, runs: &[&str], shortened: &[(&str, u32)]) -> Result<(), Problem> {
        self.write(|db| {
            for run in runs {
                db.execute("UPDATE spans SET kept = 0 WHERE run = ?", [run])?;
                give_up_steps(db, run, u32::MAX)?;
            }
            shortened.iter().try_for_each(|(run, number)| give_up_steps(db, run, *number))
        })
    }

    /// The latest `most` changes to a path, newest first.
    pub fn changes_to(&self, path: &Path, most: u32) -> Result<Vec<FileChange>, Problem> {
        self.changes("path = ? ORDER BY span DESC LIMIT ?", params![path.as_os_str().as_bytes(), most])
    }

    /// Every change at or below `root`, by path, and for each path the oldest first.
    pub fn changes_below(&self, root: &Path) -> Result<Vec<FileChange>, Problem> {
        let root = root.as_os_str().as_bytes();
        let condition = "path = ?1 OR (path > ?2 AND path < ?3) ORDER BY path, span";
        self.changes(condition, params![root, [root, b"/"].concat(), [root, b"0"].concat()])
    }

    fn spans<S: DeserializeOwned>(&self, condition: &str, values: impl Params) -> Result<Vec<Span<S>>, Problem> {
        let read = |row: &rusqlite::Row| Ok((row.get::<_, String>(0)?, row.get(1)?, row.get(2)?));
        let rows = self.rows(&format!("SELECT body, kept, sound FROM spans WHERE {condition}"), values, read)?;
        let decode =
            |(body, kept, sound): (String, _, _)| serde_json::from_str(&body).map(|span| Span { kept, sound, ..span });
        rows.into_iter().map(decode).collect::<Result<_, _>>().map_err(|error| self.unreadable(error))
    }

    fn changes(&self, condition: &str, values: impl Params) -> Result<Vec<FileChange>, Problem> {
        self.rows(&format!("{CHANGES} WHERE {condition}"), values, read_change)
    }
}

pub(super) fn read_change(row: &rusqlite::Row) -> rusqlite::Result<FileChange> {
    Ok(FileChange {
        path: OsString::from_vec(row.get(0)?).into(),
        run: row.get(1)?,
        change: row.get(2)?,
        labels: row.get::<_, String>(3)?.split(' ').filter_map(|name| name.parse().ok()).collect(),
        content: row.get::<_, Option<_>>(4)?.map(ObjectId),
    })
}

/// Gives up a run's steps, up to and with the one of that number.
fn give_up_steps(db: &Connection, run: &str, number: u32) -> rusqlite::Result<()> {
    let sql = "DELETE FROM steps WHERE span = (SELECT number FROM spans WHERE run = ?) AND number <= ?";
    db.execute(sql, params![run, number]).map(drop)
}
