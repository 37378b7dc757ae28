//! How a run went.

use std::io::ErrorKind;
use std::path::PathBuf;

use scabbard_core::Problem;
use scabbard_monitor::Refusals;
use scabbard_sandbox::Ending;

pub(crate) const REFUSED: u8 = 123;
const TIMED_OUT: u8 = 124;
pub(crate) const FAILED: u8 = 125;
const CANNOT_EXECUTE: u8 = 126;
const NOT_FOUND: u8 = 127;
const KILLED: u8 = 137;

#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Summary {
    pub run: String,
    /// The status to exit with.
    pub status: u8,
    /// Why the command did not run to its own end.
    pub ending: Option<Problem>,
    pub refusals: Refusals,
    /// What the flow rules would have stopped, under `--observe`.
    pub observed: Refusals,
    /// The files that showed placeholders.
    pub masked: Vec<String>,
    /// Where the changes that were taken back are kept.
    pub held: Option<PathBuf>,
    /// Hosts that were looked up but never connected to on a listed port.
    pub unreached: Vec<String>,
    pub notices: Vec<String>,
    /// The settings ask for no summary.
    pub quiet: bool,
}

impl Summary {
    pub(crate) fn of(ending: Ending, program: &str) -> Self {
        let (status, ending) = conclude(ending, program);
        Self { status, ending, ..Self::default() }
    }

    /// For `--fail-on-refusal`. A failure of Scabbard's own, or a limit, says more.
    pub(crate) fn fail_if_refused(&mut self) {
        if self.refusals.total > 0 && self.ending.is_none() {
            self.status = REFUSED;
        }
    }

    /// Why Scabbard ended the run, if it did, in one line.
    pub(crate) fn reason(&self) -> Option<String> {
        self.ending.as_ref()?.to_string().lines().next().map(Into::into)
    }
}

fn conclude(ending: Ending, program: &str) -> (u8, Option<Problem>) {
    let stopped = |why: &str| Problem::new(format!("stopped the run: {why}"));
    let (status, problem) = match ending {
        Ending::Exited(status) => return (status, None),
        Ending::NotStarted(error) if error.kind() == ErrorKind::NotFound => {
            let hint =
                "check its name and PATH; if it or its interpreter lies outside what the sandbox shows, add --read";
            (NOT_FOUND, Problem::new(format!("{program}: command not found")).hint(hint))
        }
        Ending::NotStarted(error) => (
            CANNOT_EXECUTE,
            Problem::new(format!("cannot execute {program}: {error}")).hint("check that it is a program"),
        ),
        Ending::TimedOut => (TIMED_OUT, stopped("its time is up").hint("raise --timeout")),
        Ending::OutOfMemory => (KILLED, stopped("it passed its memory limit").hint("raise --max-memory")),
        Ending::TooManyTasks => (KILLED, stopped("it passed its process limit").hint("raise --max-procs")),
        Ending::Stopped(why) => (FAILED, stopped(&why)),
        Ending::Killed(why) => (KILLED, stopped(&why)),
    };
    (status, Some(problem))
}
