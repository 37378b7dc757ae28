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
    sealer: Arc<Sealer>,
    background: Mutex<Option<(mpsc::Sender<()>, JoinHandle<()>)>>,
}

struct Shared {
    chain: Chain,
    deferred: Vec<Event>,
    finished: bool,
}

pub(crate) fn event(action: &str, resource: String) -> Event {
    let time = humantime::format_rfc3339_micros(SystemTime::now().max(SystemTime::UNIX_EPOCH)).to_string();
    Event { time, action: action.into(), resource, ..Event::default() }
}

impl Recorder {
    pub(crate) fn begin(state: &State, first: Event) -> Result<Self, Problem> {
        let chain = Chain::begin(state, first)?;
        let (run, sealer) = (chain.run().to_owned(), chain.sealer());
        let shared = Arc::new(Mutex::new(Shared { chain, deferred: Vec::new(), finished: false }));
        let (stop, stopped) = mpsc::channel();
        let (for_thread, thread_sealer) = (Arc::clone(&shared), Arc::clone(&sealer));
        let thread = thread::Builder::new().name("sealer".into()).spawn(move || {
            while stopped.recv_timeout(SEAL_EVERY) == Err(RecvTimeoutError::Timeout) {
                // A failure here also fails the next decision, which reports it.
                let _ = seal(&for_thread, &thread_sealer);
            }
        });
        let thread = thread.map_err(|error| Problem::new(format!("cannot start a thread: {error}")))?;
        Ok(Self { run, shared, sealer, background: Mutex::new(Some((stop, thread))) })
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
        lock(&self.shared).deferred.push(event);
    }

    pub(crate) fn finish(&self, last: Event) -> Result<(), Problem> {
        // An older head must not be written over the final one.
        if let Some((stop, thread)) = lock(&self.background).take() {
            drop(stop);
            let _ = thread.join();
        }
        let mut shared = lock(&self.shared);
        shared.finished = true;
        let events = std::mem::take(&mut shared.deferred);
        shared.chain.finish(events.into_iter().chain([last]))
    }
}

impl Shared {
    fn write(&mut self, event: Option<Event>) -> Result<String, Problem> {
        if self.finished {
            return Err(Problem::new("the run has ended"));
        }
        self.chain.append(self.deferred.drain(..).chain(event))
    }
}

fn seal(shared: &Mutex<Shared>, sealer: &Sealer) -> Result<(), Problem> {
    let head = {
        let mut shared = lock(shared);
        if !shared.deferred.is_empty() {
            shared.write(None)?;
        }
        shared.chain.sign()?
    };
    head.map_or(Ok(()), |head| sealer.seal(&head))
}
