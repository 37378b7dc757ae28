//! Calls on the control sockets.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::Signal;
use scabbard_core::Problem;
use scabbard_sandbox::files::SocketFolder;
use scabbard_sandbox::process::Handle;
use scabbard_store::{State, is_alive};
use serde::de::DeserializeOwned;

use super::Order;
use crate::frames;

const PATIENCE: Duration = Duration::from_secs(5);

pub(crate) struct Sockets {
    folder: SocketFolder,
    state: State,
    /// Who gives the orders, if it is not the user.
    by: Option<String>,
}

/// An order that was sent.
pub(super) struct Call {
    pub run: String,
    stream: UnixStream,
    supervisor: Option<Handle>,
    sent: Instant,
}

impl Sockets {
    pub(crate) fn open(state: &State, by: Option<String>) -> Result<Self, Problem> {
        let folder = state.live()?;
        SocketFolder::open(&folder)
            .map(|folder| Self { folder, state: state.clone(), by })
            .map_err(|error| Problem::io("open", &folder, error))
    }

    pub(crate) fn path(&self, run: &str) -> PathBuf {
        self.folder.path(run)
    }

    /// The outermost runs that seem to be going.
    pub(super) fn runs(&self) -> Result<Vec<String>, Problem> {
        let entries =
            fs::read_dir(self.path("")).map_err(|error| Problem::new(format!("cannot list the runs: {error}")))?;
        Ok(entries.flatten().filter_map(|entry| entry.file_name().into_string().ok()).collect())
    }

    /// Removes the sockets that killed supervisors have left. One that still listens stays, whatever its lock says.
    pub(crate) fn remove_dead(&self) -> Result<(), Problem> {
        for run in self.runs()?.iter().filter(|run| !is_alive(&self.state, run)) {
            if UnixStream::connect(self.path(run)).is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused) {
                let _ = fs::remove_file(self.path(run));
            }
        }
        Ok(())
    }

    /// `None` if the run has ended.
    pub(super) fn call(&self, run: &str, order: &Order) -> Result<Option<Call>, Problem> {
        let path = self.path(run);
        let stream = match UnixStream::connect(&path) {
            Ok(stream) => stream,
            Err(error) if matches!(error.kind(), ErrorKind::ConnectionRefused | ErrorKind::NotFound) => {
                // A run that is alive has bound its socket and is about to listen.
                let _ = (!is_alive(&self.state, run)).then(|| fs::remove_file(&path));
                return Ok(None);
            }
            Err(error) => return Err(Problem::new(format!("cannot reach run {run}: {error}"))),
        };
        let supervisor = Handle::of_peer(&stream).ok();
        let named = self.by.as_ref().map(|by| Order::By(by.clone(), order.clone().into()));
        let sent = frames::write(&stream, named.as_ref().unwrap_or(order)).ok();
        Ok(sent.map(|()| Call { run: run.into(), stream, supervisor, sent: Instant::now() }))
    }
}

impl Call {
    /// `None` if the run ended first.
    pub(super) fn answer<T: DeserializeOwned>(&self) -> Result<Option<T>, Problem> {
        let run = &self.run;
        if !self.is_answered(Duration::from_millis(20)) && self.is_suspended() {
            let problem = Problem::new(format!("run {run} is suspended, and hears this only when it goes on"));
            return Err(problem.hint(format!("bring it back with `fg`, or end it with `scabbard kill {run}`")));
        }
        if !self.is_answered(PATIENCE) {
            return Err(
                Problem::new(format!("run {run} does not answer")).hint(format!("`scabbard kill {run}` ends it"))
            );
        }
        match frames::read::<Result<T, Problem>>(&self.stream) {
            Ok(answer) => answer.map(Some),
            Err(error) if matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset) => Ok(None),
            Err(error) => Err(Problem::new(format!("cannot read the answer of run {run}: {error}"))),
        }
    }

    /// Waits for a kill to be done. A supervisor that does not do it is killed itself, which ends its sandbox too.
    pub(super) fn see_killed(&self) -> Result<(), Problem> {
        if !self.is_answered(Duration::from_millis(100)) && self.is_suspended() {
            let _ = self.signal(Signal::CONT);
        }
        if self.is_answered(PATIENCE / 2) {
            return self.answer::<Vec<String>>().map(drop);
        }
        self.signal(Signal::KILL).map_err(|error| Problem::new(format!("cannot kill run {}: {error}", self.run)))?;
        let _ = self.supervisor.as_ref().map(|process| process.wait(Some(PATIENCE)));
        Ok(())
    }

    /// Whether the answer comes `within` this long of the call.
    fn is_answered(&self, within: Duration) -> bool {
        let left = Timespec::try_from(within.saturating_sub(self.sent.elapsed())).unwrap_or_default();
        poll(&mut [PollFd::new(&self.stream, PollFlags::IN)], Some(&left)) == Ok(1)
    }

    fn is_suspended(&self) -> bool {
        self.supervisor.as_ref().is_some_and(Handle::is_suspended)
    }

    fn signal(&self, signal: Signal) -> io::Result<()> {
        self.supervisor.as_ref().ok_or(ErrorKind::NotFound)?.signal(signal)
    }
}
