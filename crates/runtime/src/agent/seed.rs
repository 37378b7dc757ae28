//! The seed of a run's placeholders.
//!
//! Runs of one agent in one project share the files that hold its placeholders, so they share the seed while they
//! overlap. The first run after a pause draws a new one, and every earlier placeholder is then dead.

use std::fs::{self, File};
use std::path::Path;

use scabbard_core::Problem;
use scabbard_core::secret::Placeholders;
use scabbard_store::random;

pub(crate) struct Seed {
    pub placeholders: Placeholders,
    pub(super) is_first: bool,
    /// Shared by the runs that are going.
    _going: Option<File>,
    /// Held by one run at a time, while it sets the agent's files up.
    turn: Option<File>,
}

impl Seed {
    /// `store` is the agent's folder in the project's state, if the run has an agent.
    pub(crate) fn draw(store: Option<&Path>) -> Result<Self, Problem> {
        let mut seed = random()?;
        let Some(store) = store else {
            return Ok(Self { placeholders: Placeholders::new(seed), is_first: true, _going: None, turn: None });
        };
        let mut join = || {
            fs::create_dir_all(store)?;
            let turn = File::open(store)?;
            turn.lock()?;
            let path = store.join("seed");
            let going = File::options().create(true).append(true).open(&path)?;
            let is_first = going.try_lock().is_ok();
            if is_first {
                fs::write(&path, seed)?;
                going.unlock()?;
            } else {
                seed = fs::read(&path)?.try_into().or(Err(std::io::ErrorKind::InvalidData))?;
            }
            going.lock_shared()?;
            std::io::Result::Ok(Self {
                placeholders: Placeholders::new(seed),
                is_first,
                _going: Some(going),
                turn: Some(turn),
            })
        };
        join().map_err(|error| Problem::io("prepare", store, error))
    }

    /// Lets the next run set up.
    pub(crate) fn end_turn(&mut self) {
        self.turn = None;
    }
}
