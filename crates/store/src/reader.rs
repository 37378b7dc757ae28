//! Reading the ledger.

use rusqlite::{Connection, Params, params};
use scabbard_core::Problem;
use scabbard_core::event::{Event, RUN_END, RUN_NESTED};

use crate::head::HeadFile;
use crate::ledger::connect;
use crate::{Mention, State};

pub struct Reader {
    pub(crate) db: Connection,
    pub(crate) state: State,
}

/// A run, as its first and latest events tell it.
#[derive(Debug, Clone)]
pub struct RunRecord {
    pub id: String,
    pub state: RunState,
    pub first: Event,
    pub latest: Event,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RunState {
    Running,
    Finished,
    /// Its supervisor died before it could write the end.
    Interrupted,
}

impl RunState {
    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Finished => "finished",
            Self::Interrupted => "interrupted",
        }
    }
}

impl Reader {
    pub fn open(state: &State) -> Result<Self, Problem> {
        Ok(Self { db: connect(state)?, state: state.clone() })
    }

    /// The ids of up to `limit` runs, newest first: those of one workspace, or all.
    pub fn runs(&self, workspace: Option<&str>, limit: Option<u32>) -> Result<Vec<String>, Problem> {
        self.chains(workspace, limit, false)
    }

    /// As [`Self::runs`], and with `upkeep` the records of Scabbard's own commands too.
    pub fn chains(&self, workspace: Option<&str>, limit: Option<u32>, upkeep: bool) -> Result<Vec<String>, Problem> {
        let sql = "SELECT id FROM runs WHERE (?1 IS NULL OR workspace = ?1) AND (?3 OR NOT EXISTS \
                   (SELECT 1 FROM events WHERE run = number AND seq = 1 AND instr(body, '\"upkeep\":true'))) \
                   ORDER BY number DESC LIMIT ifnull(?2, -1)";
        self.texts(sql, params![workspace, limit, upkeep])
    }

    /// The full id of the one run whose id starts with `prefix`.
    pub fn find(&self, prefix: &str) -> Result<String, Problem> {
        let sql = "SELECT id FROM runs WHERE id BETWEEN ?1 AND ?1 || '~' LIMIT 2";
        match self.texts(sql, [prefix])?.as_slice() {
            [id] => Ok(id.clone()),
            [] => Err(Problem::new(format!("there is no run `{prefix}`")).hint("`scabbard runs` lists them")),
            _ => Err(Problem::new(format!("several runs start with `{prefix}`")).hint("give more of the id")),
        }
    }

    pub fn run(&self, id: &str) -> Result<RunRecord, Problem> {
        // Asked first: a run that ends in between then shows its end, and is not taken for interrupted.
        let alive = HeadFile::is_held(&self.state, id);
        let edge = |order| {
            let sql =
                format!("SELECT body FROM events JOIN runs ON run = number WHERE id = ? ORDER BY seq {order} LIMIT 1");
            let body = self.texts(&sql, [id])?.pop();
            decode(&body.ok_or_else(|| damaged(format!("run {id} has no events")))?)
        };
        let (first, latest) = (edge("ASC")?, edge("DESC")?);
        let state = match (latest.action == RUN_END, alive) {
            (true, _) => RunState::Finished,
            (false, true) => RunState::Running,
            (false, false) => RunState::Interrupted,
        };
        Ok(RunRecord { id: id.into(), state, first, latest })
    }

    /// The next events of a run after number `after`. It returns them a page at a time; an empty page is the end.
    pub fn events(&self, run: &str, after: u64) -> Result<Vec<Event>, Problem> {
        let sql = "SELECT body FROM events JOIN runs ON run = number WHERE id = ? AND seq > ? ORDER BY seq LIMIT 1000";
        let events = self.decoded(sql, params![run, after.cast_signed()])?;
        if events.iter().any(|event| event.seq <= after) {
            return Err(damaged(format!("the events of run {run} are out of order")));
        }
        Ok(events)
    }

    /// The event with this id, in which the run's may be shortened.
    pub fn event(&self, id: &str) -> Result<Event, Problem> {
        let missing = || Problem::new(format!("there is no event `{id}`")).hint("`scabbard log` lists them");
        let (run, seq) =
            id.split_once('-').and_then(|(run, seq)| Some((run, seq.parse::<i64>().ok()?))).ok_or_else(missing)?;
        let sql = "SELECT body FROM events JOIN runs ON run = number WHERE id = ? AND seq = ?";
        self.decoded(sql, params![self.find(run)?, seq])?.pop().ok_or_else(missing)
    }

    /// Every event of a run.
    pub fn all_events(&self, run: &str) -> Result<Vec<Event>, Problem> {
        let mut all = self.events(run, 0)?;
        while let Some(more) =
            all.last().map(|last| self.events(run, last.seq)).transpose()?.filter(|more| !more.is_empty())
        {
            all.extend(more);
        }
        Ok(all)
    }

    /// `run`, and every run that was nested in it.
    pub fn family(&self, run: &str) -> Result<Vec<String>, Problem> {
        let (mut family, mut done) = (vec![run.to_owned()], 0);
        while let Some(next) = family.get(done) {
            let milestones = self.mentions(next, Mention::Milestone, 0..u64::MAX, i32::MAX)?.into_iter();
            let nested = milestones.filter(|event| event.action == RUN_NESTED).map(|event| event.resource);
            let new: Vec<_> = nested.filter(|run| !family.contains(run)).collect();
            family.extend(new);
            done += 1;
        }
        Ok(family)
    }

    /// A workspace's latest run that is not nested in another.
    pub fn latest(&self, workspace: &str) -> Result<Option<String>, Problem> {
        let sql = "SELECT id FROM runs JOIN events ON run = number AND seq = 1 \
                   WHERE workspace = ? AND body ->> 'parent' IS NULL AND body ->> 'upkeep' IS NULL \
                   ORDER BY number DESC LIMIT 1";
        Ok(self.texts(sql, [workspace])?.pop())
    }

    pub(crate) fn decoded(&self, sql: &str, values: impl Params) -> Result<Vec<Event>, Problem> {
        self.texts(sql, values)?.iter().map(|body| decode(body)).collect()
    }

    pub(crate) fn texts(&self, sql: &str, values: impl Params) -> Result<Vec<String>, Problem> {
        let read = || self.db.prepare_cached(sql)?.query_map(values, |row| row.get(0))?.collect::<Result<_, _>>();
        read().map_err(damaged)
    }
}

fn decode(body: &str) -> Result<Event, Problem> {
    serde_json::from_str(body).map_err(damaged)
}

pub(crate) fn damaged(cause: impl std::fmt::Display) -> Problem {
    Problem::new(format!("cannot read the ledger: {cause}")).hint("`scabbard verify` says what is damaged")
}

/// Whether the run's supervisor is there.
pub fn is_alive(state: &State, run: &str) -> bool {
    HeadFile::is_held(state, run)
}
