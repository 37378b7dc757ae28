//! Runs a command in a sandbox for a program, and gathers its output.

use std::ffi::OsString;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Child, Command};

use scabbard_core::Problem;
use scabbard_sandbox::OWN_FOLDER;
use scabbard_sandbox::process::Handle;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe;

use super::host::LARGEST_TEXT;
use super::line::Way;
use crate::launch::Commands;
use crate::nest;

/// How a command went.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Output {
    /// As `scabbard run` would exit.
    pub status: u8,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

pub(super) enum Sandboxes {
    /// `None` if the program has no way to set one up.
    Own(Option<Commands>),
    Nested {
        flags: Vec<OsString>,
        folder: PathBuf,
    },
}

/// Kills a nested `scabbard run`, whose sandbox dies with it.
struct Nested(Child);

impl Sandboxes {
    pub(super) async fn run(&self, way: &Way, arguments: Vec<OsString>, input: &[u8]) -> Result<Output, Problem> {
        let [(stdin, feed), (output, stdout), (errors, stderr)] =
            [io::pipe().map_err(failed)?, io::pipe().map_err(failed)?, io::pipe().map_err(failed)?];
        let streams = [stdin.into(), stdout.into(), stderr.into()];
        let feed = async {
            // A command need not read its input.
            let _ = pipe::Sender::from_owned_fd(feed.into()).map_err(failed)?.write_all(input).await;
            Ok(())
        };
        let ((status, ending), (), stdout, mut stderr) =
            tokio::try_join!(self.start(way, arguments, streams), feed, gather(output.into()), gather(errors.into()))?;
        stderr.extend(ending.map(|problem| format!("scabbard: {problem}\n")).unwrap_or_default().bytes());
        Ok(Output { status, stdout, stderr })
    }

    async fn start(
        &self,
        way: &Way,
        arguments: Vec<OsString>,
        streams: [OwnedFd; 3],
    ) -> Result<(u8, Option<Problem>), Problem> {
        match (self, way) {
            (Self::Own(Some(commands)), Way::Own(host)) => {
                commands.run(&host.monitor, arguments, streams).await.map(|summary| (summary.status, summary.ending))
            }
            (Self::Nested { flags, folder }, Way::Joined(token)) => {
                let (mut command, [stdin, stdout, stderr]) =
                    (Command::new(nest::from_inside(OWN_FOLDER).unwrap_or_default().join("bin/scabbard")), streams);
                command
                    .args(["run", "--quiet", "--agent=none"])
                    .args(flags)
                    .arg("--")
                    .args(arguments)
                    .current_dir(folder);
                let child = command.env(nest::TOKEN, &**token).stdin(stdin).stdout(stdout).stderr(stderr).spawn();
                drop(command);
                Nested(child.map_err(failed)?).wait().await.map(|status| (status, None)).map_err(failed)
            }
            _ => Err(Problem::new("this program cannot set up a sandbox")
                .hint("begin its `main` with `scabbard_runtime::helper()`, or name a `scabbard` in `Setup::program`")),
        }
    }
}

impl Nested {
    async fn wait(mut self) -> io::Result<u8> {
        let process = Handle::open(self.0.id().cast_signed())?;
        tokio::task::spawn_blocking(move || process.wait(None)).await??;
        let status = self.0.wait()?;
        Ok(status
            .code()
            .or(status.signal().map(|signal| 128 + signal))
            .and_then(|code| code.try_into().ok())
            .unwrap_or(u8::MAX))
    }
}

impl Drop for Nested {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

async fn gather(from: OwnedFd) -> Result<Vec<u8>, Problem> {
    let (mut all, most) = (Vec::new(), LARGEST_TEXT << 20);
    pipe::Receiver::from_owned_fd(from)
        .map_err(failed)?
        .take(most as u64 + 1)
        .read_to_end(&mut all)
        .await
        .map_err(failed)?;
    let too_much = || {
        Problem::new(format!("the command was stopped: its output passed the limit of {LARGEST_TEXT} MiB"))
            .hint("have it write to a file")
    };
    if all.len() > most { Err(too_much()) } else { Ok(all) }
}

fn failed(error: io::Error) -> Problem {
    Problem::new(format!("cannot run the command: {error}"))
}
