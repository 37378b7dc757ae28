//! Runs the command to its end: passes signals on, suspends with it, and holds it to its limits.

use std::ffi::OsString;
use std::future::poll_fn;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::task::Poll;
use std::time::Duration;

use rustix::process::Signal;
use scabbard_core::Problem;
use scabbard_monitor::Monitor;
use tokio::io::AsyncReadExt;
use tokio::signal::unix::{self as signals, SignalKind};
use tokio::time::{Instant, sleep_until};

use crate::cgroup::Cgroups;
use crate::handle::broken;
use crate::streams::Streams;
use crate::terminal::Terminal;
use crate::wire::{EXECUTE, Report, Request, Start};
use crate::{Control, Limits, Sandbox, system};

const MEASURE_EVERY: Duration = Duration::from_millis(50);
/// How long a command has to save its work once its time is up.
const GRACE: Duration = Duration::from_secs(2);
const PASSED_ON: [Signal; 8] =
    [Signal::INT, Signal::QUIT, Signal::HUP, Signal::TERM, Signal::USR1, Signal::USR2, Signal::WINCH, Signal::TSTP];

pub struct Command {
    pub arguments: Vec<OsString>,
    pub environment: Vec<(OsString, OsString)>,
    pub folder: PathBuf,
    pub limits: Limits,
    /// Whose asks to show, if there is a terminal.
    pub prompt: Option<Arc<Monitor>>,
    /// Who learns of each line that the user types, if there is a terminal.
    pub listener: Option<Arc<Monitor>>,
    /// In place of this process's standard streams. Such a command gets none of its signals either.
    pub streams: Option<[OwnedFd; 3]>,
}

/// How a command ended. In every case no process is left.
#[derive(Debug)]
pub enum Ending {
    /// With this status; 128 + N for signal N.
    Exited(u8),
    NotStarted(io::Error),
    TimedOut,
    OutOfMemory,
    TooManyTasks,
    /// By a [`Stopper`], for this reason.
    Stopped(String),
    /// As `Stopped`, but because a person said so.
    Killed(String),
}

/// Ends a run from any thread.
#[derive(Clone)]
pub struct Stopper {
    control: Control,
    reason: Arc<OnceLock<(String, bool)>>,
}

struct Supervisor {
    control: Control,
    terminal: Option<Terminal>,
    cgroups: Cgroups,
    limits: Limits,
    /// Set when a limit is passed.
    ending: Option<Ending>,
}

impl Stopper {
    pub fn new(control: Control) -> Self {
        Self { control, reason: Arc::default() }
    }

    pub fn stop(&self, reason: String) {
        self.end(reason, false);
    }

    /// No process runs an instruction of its own after this returns.
    pub fn kill(&self, reason: String) {
        self.end(reason, true);
    }

    /// Asks every process to end.
    pub fn terminate(&self) {
        self.control.signal_all(Signal::TERM);
    }

    fn end(&self, reason: String, on_purpose: bool) {
        let _ = self.reason.set((reason, on_purpose));
        self.control.signal_all(Signal::KILL);
    }
}

impl Sandbox {
    /// Runs `command` to its end. `notice` is told of a limit that is only a best effort.
    pub async fn run(
        &mut self,
        command: Command,
        stopper: &Stopper,
        notice: impl Fn(String),
    ) -> Result<Ending, Problem> {
        let cgroups = Cgroups::confine(self.init, command.limits);
        let limits = cgroups.unenforced(command.limits);
        if limits.memory.is_some() || limits.tasks.is_some() {
            notice("no cgroup is delegated to you, so memory and process limits are a best effort".into());
        }
        let mut supervisor = Supervisor { control: self.control(), terminal: None, cgroups, limits, ending: None };
        let result = self.supervise(command, &mut supervisor, stopper).await;
        if result.is_err() {
            self.destroy();
        }
        self.cgroups = std::mem::take(&mut supervisor.cgroups);
        let ending = result.map_err(|error| broken(&error))?;
        Ok(match stopper.reason.get().cloned() {
            Some((reason, true)) => Ending::Killed(reason),
            Some((reason, false)) => Ending::Stopped(reason),
            None => ending,
        })
    }

    async fn supervise(
        &mut self,
        command: Command,
        supervisor: &mut Supervisor,
        stopper: &Stopper,
    ) -> io::Result<Ending> {
        let wanted = PASSED_ON.into_iter().filter(|signal| command.streams.is_none() && !system::is_ignored(*signal));
        let listen = |signal: Signal| Ok((signal, signals::signal(SignalKind::from_raw(signal.as_raw()))?));
        let listeners = wanted.map(listen).collect::<io::Result<Vec<_>>>()?;
        let Streams { on_terminal, passed, writers, input: _input } =
            command.streams.map_or_else(Streams::of_this_process, |own| Ok(Streams::own(own)))?;
        if on_terminal.contains(&true) {
            supervisor.terminal =
                Some(Terminal::relay(self.control.descriptor(&Request::Terminal)?, command.listener)?);
        }
        let foreground = supervisor.terminal.is_some() && Terminal::is_ours_alone();
        if let Some(terminal) = supervisor.terminal.as_ref().filter(|_| foreground) {
            terminal.attach()?;
        }
        if let Some((terminal, monitor)) = supervisor.terminal.as_ref().zip(command.prompt) {
            terminal.prompt_for(monitor)?;
        }
        let start = Start {
            arguments: command.arguments,
            environment: command.environment,
            folder: command.folder.into(),
            on_terminal,
            foreground,
            max_tasks: supervisor.limits.tasks,
            max_open_files: self.max_open_files,
        };
        let (reports, theirs) = UnixStream::pair()?;
        let fds: Vec<_> = passed.iter().map(AsFd::as_fd).chain([theirs.as_fd()]).collect();
        match self.control.call(&Request::Start(start), &fds)?.0 {
            Err(failure) if failure.step == EXECUTE => {
                return Ok(Ending::NotStarted(io::Error::from_raw_os_error(failure.errno)));
            }
            other => other?,
        };
        drop((passed, theirs));
        // It was stopped before there was anything to kill.
        if stopper.reason.get().is_some() {
            self.control.signal_all(Signal::KILL);
        }
        reports.set_nonblocking(true)?;
        let status = supervisor.wait(tokio::net::UnixStream::from_std(reports)?, listeners).await?;
        if status.is_none() {
            self.destroy();
        }
        supervisor.terminal.iter_mut().for_each(Terminal::drain);
        writers.into_iter().try_for_each(|writer| writer.join().unwrap_or(Ok(0)).map(drop))?;
        let killed = supervisor.cgroups.ran_out_of_memory().then_some(Ending::OutOfMemory);
        let exited = Ending::Exited(status.unwrap_or(128 + Signal::KILL.as_raw() as u8));
        Ok(supervisor.ending.take().or(killed).unwrap_or(exited))
    }
}

impl Supervisor {
    /// The command's status, or `None` if PID 1 itself was killed.
    async fn wait(
        &mut self,
        mut reports: tokio::net::UnixStream,
        mut listeners: Vec<(Signal, signals::Signal)>,
    ) -> io::Result<Option<u8>> {
        let mut deadline = self.limits.time.and_then(|time| Instant::now().checked_add(time));
        let measured = self.limits.memory.is_some() || self.limits.tasks.is_some() || !self.cgroups.is_empty();
        let mut next_measure = measured.then(Instant::now);
        let at = async |time: Option<Instant>| match time {
            Some(time) => sleep_until(time).await,
            None => std::future::pending().await,
        };
        loop {
            let signalled = poll_fn(|context| {
                let mut all = listeners.iter_mut();
                let raised =
                    all.find_map(|(signal, listener)| listener.poll_recv(context).is_ready().then_some(*signal));
                raised.map_or(Poll::Pending, Poll::Ready)
            });
            let mut report = [0; 2];
            tokio::select! {
                // A report is written whole, so one read gets it.
                count = reports.read(&mut report) => match (count, Report::decode(report)) {
                    (Ok(2), Report::Ended(status)) => return Ok(Some(status)),
                    (Ok(2), Report::Stopped(signal)) => self.on_stop(signal.into())?,
                    _ => return Ok(None),
                },
                signal = signalled => self.on_signal(signal),
                () = at(deadline) => {
                    let first = self.ending.is_none();
                    self.ending.get_or_insert(Ending::TimedOut);
                    self.control.signal_all(if first { Signal::TERM } else { Signal::KILL });
                    deadline = first.then(|| Instant::now() + GRACE);
                }
                () = at(next_measure) => {
                    self.measure();
                    next_measure = Some(Instant::now() + MEASURE_EVERY);
                }
            }
        }
    }

    fn on_signal(&self, signal: Signal) {
        match (signal, &self.terminal) {
            (Signal::TSTP, _) => return self.suspend(false),
            (Signal::WINCH, Some(terminal)) => return terminal.copy_size(),
            _ => {}
        }
        // A terminal signals a whole job, and `kill` one process.
        let group = matches!(signal, Signal::INT | Signal::QUIT | Signal::HUP | Signal::WINCH);
        let _ = self.control.tell(&Request::Signal { signal: signal.as_raw(), group }, &[]);
    }

    fn on_stop(&self, signal: i32) -> io::Result<()> {
        let Some(terminal) = &self.terminal else { return Ok(()) };
        if signal == Signal::TTIN.as_raw() || signal == Signal::TTOU.as_raw() {
            terminal.attach()?;
        } else if terminal.take_suspend_key() {
            // Only the user may suspend the supervisor: it watches nothing meanwhile.
            self.suspend(true);
            // A second SIGCONT would have a full-screen program draw itself twice.
            return Ok(());
        }
        self.control.tell(&Request::Foreground, &[])
    }

    fn suspend(&self, whole_job: bool) {
        self.control.signal_all(Signal::STOP);
        match &self.terminal {
            Some(terminal) => terminal.lend(|| system::suspend(whole_job)),
            None => system::suspend(whole_job),
        }
        self.control.signal_all(Signal::CONT);
    }

    fn measure(&mut self) {
        let mut passed = self.cgroups.ran_out_of_memory().then_some(Ending::OutOfMemory);
        if self.limits.memory.is_some() || self.limits.tasks.is_some() {
            let [most_bytes, most_tasks] =
                [self.limits.memory, self.limits.tasks].map(|limit| limit.unwrap_or(u64::MAX));
            match self.control.call(&Request::Usage { careful_above: most_bytes }, &[]) {
                Ok((Ok((bytes, _)), _)) if bytes > most_bytes => passed = Some(Ending::OutOfMemory),
                Ok((Ok((_, tasks)), _)) if tasks > most_tasks => passed = Some(Ending::TooManyTasks),
                _ => {}
            }
        }
        if let Some(ending) = passed {
            self.ending.get_or_insert(ending);
            self.control.signal_all(Signal::KILL);
        }
    }
}

impl Control {
    /// This fails only when PID 1 is gone, and so is everything else.
    fn signal_all(&self, signal: Signal) {
        let _ = self.tell(&Request::SignalAll(signal.as_raw()), &[]);
    }
}
