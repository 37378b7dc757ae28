//! Reads the ledger a page at a time, for those who follow it or leaf through it.

use rusqlite::params;
use scabbard_core::Problem;
use scabbard_core::event::Event;

use crate::Reader;
use crate::database::rows;
use crate::reader::damaged;

/// A chain's last event.
#[derive(Debug, Clone)]
pub struct Tip {
    /// The chain's place among all.
    pub number: i64,
    pub run: String,
    pub seq: u64,
    pub hash: String,
}

/// An action, a decision, whether it is held, and how many such events there are.
type Tallied = (String, Option<String>, bool, u64);

impl Reader {
    /// Of up to `most` chains, from the one with this number on.
    pub fn tips(&self, from: i64, most: u32) -> Result<Vec<Tip>, Problem> {
        let sql = "SELECT number, id, seq, hash FROM runs CROSS JOIN events ON run = number \
                   AND seq = (SELECT max(seq) FROM events WHERE run = number) WHERE number >= ? ORDER BY number LIMIT ?";
        let read = |row: &rusqlite::Row| {
            Ok(Tip {
                number: row.get(0)?,
                run: row.get(1)?,
                seq: row.get::<_, i64>(2)?.cast_unsigned(),
                hash: row.get(3)?,
            })
        };
        rows(&self.db, sql, params![from, most], read).map_err(damaged)
    }

    /// Up to `most` events after number `after`, as they were hashed, each with its number.
    pub fn lines(&self, run: &str, after: u64, most: u32) -> Result<Vec<(u64, String)>, Problem> {
        let sql =
            "SELECT seq, body FROM events JOIN runs ON run = number WHERE id = ? AND seq > ? ORDER BY seq LIMIT ?";
        let read = |row: &rusqlite::Row| Ok((row.get::<_, i64>(0)?.cast_unsigned(), row.get(1)?));
        rows(&self.db, sql, params![run, after.cast_signed(), most], read).map_err(damaged)
    }

    /// Up to `most` events after number `after`.
    pub fn some_events(&self, run: &str, after: u64, most: u32) -> Result<Vec<Event>, Problem> {
        self.lines(run, after, most)?.iter().map(|(_, body)| serde_json::from_str(body).map_err(damaged)).collect()
    }

    /// Up to `most` chains that began before the chain `before` and whose first event holds `text`, newest first.
    pub fn search(&self, text: &str, before: Option<&str>, upkeep: bool, most: u32) -> Result<Vec<String>, Problem> {
        let sql = "SELECT id FROM runs CROSS JOIN events ON run = number AND seq = 1 \
                   WHERE number < ifnull((SELECT number FROM runs WHERE id = ?2), 1 << 62) \
                   AND (instr(body, '\"upkeep\":true') > 0) = ?3 AND instr(lower(id || ' ' || workspace || ' ' \
                   || (body ->> 'resource') || ' ' || ifnull(body ->> 'task', '')), lower(?1)) ORDER BY number DESC LIMIT ?4";
        self.texts(sql, params![text, before, upkeep, most])
    }

    /// It reads every event.
    pub fn tally(&self) -> Result<Vec<Tallied>, Problem> {
        let sql = "SELECT body ->> 'action', body ->> 'decision', body ->> 'held' IS NOT NULL, count(*) FROM events GROUP BY 1, 2, 3";
        rows(&self.db, sql, [], |row| {
            Ok((row.get(0)?, row.get(1)?, row.get(2)?, row.get::<_, i64>(3)?.cast_unsigned()))
        })
        .map_err(damaged)
    }

    /// Those of the chains, the latest used first.
    pub fn workspaces(&self) -> Result<Vec<String>, Problem> {
        self.texts("SELECT workspace FROM runs WHERE workspace <> '' GROUP BY workspace ORDER BY max(number) DESC", [])
    }
}
