//! What the sandboxes share that a run starts on the side.

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};

use scabbard_core::Problem;
use scabbard_mcp::Notice;
use scabbard_monitor::Monitor;
use scabbard_sandbox::Kind;
use scabbard_store::State;

use crate::place::Place;
use crate::supplier::Supplier;
use crate::user::User;

/// What a run's servers share.
#[derive(Clone)]
pub(crate) struct Launches {
    pub user: User,
    pub place: Place,
    pub state: State,
    pub monitor: Arc<Monitor>,
    pub supplier: Arc<Supplier>,
    pub notice: Notice,
    pub kind: Option<Kind>,
    /// Gets each line of their standard error. Without it, only the last ones of a server that fails are told.
    pub log: Option<fn(&str)>,
    /// The files that are too large for a checkpoint.
    pub read_only: Arc<Mutex<Vec<PathBuf>>>,
    pub threads: Arc<Mutex<Vec<JoinHandle<()>>>>,
}

impl Launches {
    pub(super) fn spawn(&self, name: &str, supervise: impl FnOnce() + Send + 'static) -> Result<(), Problem> {
        let mut threads = self.threads.lock().unwrap_or_else(PoisonError::into_inner);
        threads.retain(|thread| !thread.is_finished());
        thread::Builder::new().name(name.into()).spawn(supervise).map(|thread| threads.push(thread)).map_err(failed)
    }

    /// Waits for the servers, which end when their connections are dropped.
    pub(crate) fn finish(&self) {
        std::mem::take(&mut *self.threads.lock().unwrap_or_else(PoisonError::into_inner))
            .into_iter()
            .for_each(|thread| drop(thread.join()));
    }
}

pub(super) fn failed(error: io::Error) -> Problem {
    Problem::new(format!("cannot supervise it: {error}"))
}
