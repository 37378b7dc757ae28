//! The checkpoints that follow a run's turns and tool calls, and the paths that each changed.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rusqlite::{Connection, params};
use scabbard_core::Problem;

use super::spans::read_change;
use super::{FileChange, ObjectId, Snapshots};

/// The resource of a step's `checkpoint` event.
pub const STEP: &str = "step";

pub(super) const SCHEMA: &str = "
    CREATE TABLE steps (span INTEGER NOT NULL, number INTEGER NOT NULL, id BLOB NOT NULL, time INTEGER NOT NULL,
                        seq INTEGER NOT NULL, cause TEXT, PRIMARY KEY (span, number)) WITHOUT ROWID;
    CREATE TABLE step_changes (path BLOB NOT NULL, time INTEGER NOT NULL, span INTEGER NOT NULL, change TEXT NOT NULL,
                               labels TEXT NOT NULL, content BLOB, seq INTEGER NOT NULL, cause TEXT,
                               PRIMARY KEY (path, time, span)) WITHOUT ROWID;
    CREATE INDEX step_changes_of_span ON step_changes (span, time);";
const MOST_STEPS: u32 = 1000;
const MOST_CHANGES_OF_A_PATH: u32 = 3;
const MOST_CHANGES_OF_A_STEP: usize = 10_000;
const MOST_CHANGES_OF_A_RUN: u32 = 50_000;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Step {
    /// Counts from 1, so a missing number shows that a step was given up.
    pub number: u32,
    pub id: ObjectId,
    pub mark: StepMark,
}

/// A step's place in the ledger.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StepMark {
    /// In nanoseconds since the Unix epoch.
    pub time: i64,
    /// The number of its event in the run's chain.
    pub seq: u64,
    /// The decision on the tool call that it followed.
    pub cause: Option<String>,
}

impl Snapshots {
    /// Adds a step to a run's span, and forgets what is then too much.
    pub fn add_step(&self, run: &str, Step { number, id, mark }: &Step, changes: &[FileChange]) -> Result<(), Problem> {
        let (time, seq, cause) = (mark.time, mark.seq.cast_signed(), &mark.cause);
        self.write(|db| {
            let span: i64 = db.query_row("SELECT number FROM spans WHERE run = ?", [run], |row| row.get(0))?;
            db.execute("INSERT INTO steps VALUES (?, ?, ?, ?, ?, ?)", params![span, number, id.0, time, seq, cause])?;
            let mut add = db.prepare("INSERT OR REPLACE INTO step_changes VALUES (?, ?, ?, ?, ?, ?, ?, ?)")?;
            let mut forget = db.prepare(
                "DELETE FROM step_changes WHERE path = ?1 AND time <= \
                 (SELECT time FROM step_changes WHERE path = ?1 ORDER BY time DESC LIMIT 1 OFFSET ?2)",
            )?;
            for FileChange { path, change, labels, content, .. } in changes.iter().take(MOST_CHANGES_OF_A_STEP) {
                let (path, labels) = (path.as_os_str().as_bytes(), labels.names().join(" "));
                add.execute(params![path, time, span, change, labels, content.map(|id| id.0), seq, cause])?;
                forget.execute(params![path, MOST_CHANGES_OF_A_PATH])?;
            }
            // This walks all of the run's changes, so a small step seldom does it.
            if number.is_multiple_of(64) || changes.len() > 64 {
                let forget = "DELETE FROM step_changes WHERE span = ?1 AND time <= \
                              (SELECT time FROM step_changes WHERE span = ?1 ORDER BY time DESC LIMIT 1 OFFSET ?2)";
                db.execute(forget, params![span, MOST_CHANGES_OF_A_RUN])?;
            }
            if *number > MOST_STEPS { thin(db, span) } else { Ok(()) }
        })
    }

    /// The steps of a run that are kept, oldest first.
    pub fn steps(&self, run: &str) -> Result<Vec<Step>, Problem> {
        let sql = "SELECT number, id, time, seq, cause FROM steps \
                   WHERE span = (SELECT number FROM spans WHERE run = ?) ORDER BY number";
        self.rows(sql, [run], |row| {
            Ok(Step { number: row.get(0)?, id: ObjectId(row.get(1)?), mark: read_mark(row, 2)? })
        })
    }

    /// The latest changes that steps made to a path, newest first. They outlast the steps.
    pub fn step_changes_to(&self, path: &Path) -> Result<Vec<(FileChange, StepMark)>, Problem> {
        let sql = "SELECT path, run, change, labels, content, time, seq, cause \
                   FROM step_changes JOIN spans ON span = number WHERE path = ? ORDER BY time DESC";
        self.rows(sql, [path.as_os_str().as_bytes()], |row| Ok((read_change(row)?, read_mark(row, 5)?)))
    }
}

/// Every second step of the older half goes, so the gaps grow with age.
fn thin(db: &Connection, span: i64) -> rusqlite::Result<()> {
    if db.query_row("SELECT count(*) FROM steps WHERE span = ?", [span], |row| row.get::<_, u32>(0))? <= MOST_STEPS {
        return Ok(());
    }
    let sql = "DELETE FROM steps WHERE span = ?1 AND number IN (SELECT number FROM \
               (SELECT number, row_number() OVER (ORDER BY number) AS place FROM steps WHERE span = ?1) \
               WHERE place % 2 AND place < ?2)";
    db.execute(sql, params![span, MOST_STEPS / 2]).map(drop)
}

fn read_mark(row: &rusqlite::Row, first: usize) -> rusqlite::Result<StepMark> {
    Ok(StepMark {
        time: row.get(first)?,
        seq: row.get::<_, i64>(first + 1)?.cast_unsigned(),
        cause: row.get(first + 2)?,
    })
}
