//! Feeds a run's chain, and signs and syncs it in the background.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, SystemTime};

use scabbard_core::Problem;
use scabbard_core::event::Event;
use scabbard_store::{Chain, Sealer, State};

use crate::lock;

const SEAL_EVERY: Duration = Duration::from_secs(1);

pub(crate) struct Recorder {
    run: String,
    shared: Arc<Mutex<Shared>>,
    deferred: Deferred,
    sealer: Arc<Sealer>,
    background: Mutex<Option<(mpsc::Sender<()>, JoinHandle<()>)>>,
}

/// It has a lock of its own, so that adding to it never waits for the database.
type Deferred = Arc<Mutex<Vec<Event>>>;

struct Shared {
    chain: Chain,
    deferred: Deferred,
    finished: bool,
}

pub(crate) fn event(action: &str, resource: String) -> Event {
    Event { time: timestamp(), action: action.into(), resource, ..Event::default() }
}

pub(crate) fn timestamp() -> String {
    scabbard_store::timestamp(SystemTime::now())
}

impl Recorder {
    pub(crate) fn begin(state: &State, first: Event) -> Result<Self, Problem> {
        let chain = Chain::begin(state, first)?;
        let (run, sealer) = (chain.run().to_owned(), chain.sealer());
        let deferred = Deferred::default();
        let shared = Arc::new(Mutex::new(Shared { chain, deferred: Arc::clone(&deferred), finished: false }));
        let (stop, stopped) = mpsc::channel();
        let (for_thread, thread_sealer) = (Arc::clone(&shared), Arc::clone(&sealer));
        let thread = thread::Builder::new().name("sealer".into()).spawn(move || {
            while stopped.recv_timeout(SEAL_EVERY) == Err(RecvTimeoutError::Timeout) {
                // A failure here also fails the next decision, which reports it.
                let _ = seal(&for_thread, &thread_sealer);
            }
        });
        let thread = thread.map_err(|error| Problem::new(format!("cannot start a thread: {error}")))?;
        Ok(Self { run, shared, deferred, sealer, background: Mutex::new(Some((stop, thread))) })
    }

    pub(crate) fn run(&self) -> &str {
        &self.run
    }

    /// Returns the event's id once it is committed, and with `sync` once it is on the disk.
    pub(crate) fn append(&self, event: Event, sync: bool) -> Result<String, Problem> {
        let id = lock(&self.shared).write(Some(event))?;
        if sync {
            self.sealer.sync()?;
        }
        Ok(id)
    }

    pub(crate) fn defer(&self, event: Event) {
        lock(&self.deferred).push(event);
    }

    pub(crate) fn flush(&self) -> Result<(), Problem> {
        lock(&self.shared).flush()
    }

    pub(crate) fn derive_key(&self, purpose: &str) -> [u8; 32] {
        self.sealer.derive_key(purpose)
    }

    pub(crate) fn finish(&self, last: Event) -> Result<(), Problem> {
        // An older head must not be written over the final one.
        if let Some((stop, thread)) = lock(&self.background).take() {
            drop(stop);
            let _ = thread.join();
        }
        let mut shared = lock(&self.shared);
        shared.finished = true;
        let events = std::mem::take(&mut *lock(&self.deferred));
        shared.chain.finish(events.into_iter().chain([last]))
    }
}

impl Shared {
    fn write(&mut self, event: Option<Event>) -> Result<String, Problem> {
        if self.finished {
            return Err(Problem::new("the run has ended"));
        }
        let deferred = std::mem::take(&mut *lock(&self.deferred));
        self.chain.append(deferred.into_iter().chain(event))
    }

    fn flush(&mut self) -> Result<(), Problem> {
        let is_empty = lock(&self.deferred).is_empty();
        if is_empty { Ok(()) } else { self.write(None).map(drop) }
    }
}

fn seal(shared: &Mutex<Shared>, sealer: &Sealer) -> Result<(), Problem> {
    let head = {
        let mut shared = lock(shared);
        shared.flush()?;
        shared.chain.sign()?
    };
    head.map_or(Ok(()), |head| sealer.seal(&head))
}
