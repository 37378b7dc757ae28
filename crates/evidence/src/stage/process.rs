//! A command that is started on a stage, and cannot outlast it.

use std::fs::File;
use std::io::{Read, Seek};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process_group};

use super::Fault;

const LARGEST_OUTPUT: u64 = 4 << 20;

pub(crate) struct Started {
    pub child: Child,
    began: Instant,
    output: File,
    errors: File,
}

pub(crate) struct Ended {
    pub status: i32,
    pub output: String,
    pub errors: String,
    pub took: Duration,
}

impl Started {
    /// `adjust` may choose other streams.
    pub(crate) fn new(command: &mut Command, adjust: impl FnOnce(&mut Command) -> &mut Command) -> Result<Self, Fault> {
        let (output, errors, began) = (tempfile::tempfile()?, tempfile::tempfile()?, Instant::now());
        let child = adjust(command.stdout(output.try_clone()?).stderr(errors.try_clone()?).process_group(0)).spawn()?;
        Ok(Self { child, began, output, errors })
    }

    /// Waits until `is_ready`, and says whether that came before the command's end.
    pub(crate) fn wait_until(&mut self, patience: Duration, is_ready: impl Fn() -> bool) -> Result<bool, Fault> {
        while self.child.try_wait()?.is_none() {
            if is_ready() {
                return Ok(true);
            } else if self.began.elapsed() > patience {
                return Err(Fault(format!("a command did not end within {} s", patience.as_secs())));
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        Ok(false)
    }

    pub(crate) fn finish(mut self, patience: Duration) -> Result<Ended, Fault> {
        self.wait_until(patience, || false)?;
        let (status, took) = (self.child.wait()?, self.began.elapsed());
        let text = |file: &mut File| {
            let mut bytes = Vec::new();
            file.rewind().and_then(|()| file.take(LARGEST_OUTPUT).read_to_end(&mut bytes))?;
            Ok::<_, Fault>(String::from_utf8_lossy(&bytes).into_owned())
        };
        let status = status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(-1);
        Ok(Ended { status, output: text(&mut self.output)?, errors: text(&mut self.errors)?, took })
    }
}

impl Drop for Started {
    fn drop(&mut self) {
        if matches!(self.child.try_wait(), Ok(None)) {
            let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
            let _ = self.child.wait();
        }
    }
}

impl Ended {
    /// `what` failed, with its last words.
    pub(crate) fn fault(&self, what: &str) -> Fault {
        let lines = Vec::from_iter(self.errors.lines().map(str::trim).filter(|line| !line.is_empty()));
        let last = lines.get(lines.len().saturating_sub(4)..).unwrap_or_default().join("; ");
        Fault(format!("{what} ended with status {}: {last:.600}", self.status))
    }
}
