//! The socket of the supervisor for one client that runs without a sandbox, in one folder.

use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use scabbard_core::{Problem, digest};
use scabbard_hooks::Client;
use scabbard_sandbox::files::SocketFolder;
use scabbard_sandbox::probe;
use scabbard_sandbox::process::Process;

use crate::user::User;

pub(crate) const SUPERVISOR_ARGUMENT: &str = "__supervisor";

pub(super) struct Door {
    pub client: &'static Client,
    pub process: Process,
    project: PathBuf,
    folder: SocketFolder,
}

impl Door {
    /// That of the client which started this process.
    pub(super) fn of_caller(client: &'static Client, user: &User) -> Result<Self, Problem> {
        probe::check_linux()?;
        let process =
            Process::caller().map_err(|error| Problem::new(format!("cannot find the client's process: {error}")))?;
        Self::of(client, process, user)
    }

    /// That of a client's `process`, for the project in which this one was started.
    pub(super) fn of(client: &'static Client, process: Process, user: &User) -> Result<Self, Problem> {
        let named = client.wiring.project.as_ref().and_then(|name| user.variable(name)).map(fs::canonicalize);
        let project = named.and_then(Result::ok).map_or_else(std::env::current_dir, Ok);
        Self::new(client, process, project.unwrap_or_else(|_| "/".into()), user)
    }

    pub(super) fn new(
        client: &'static Client,
        process: Process,
        project: PathBuf,
        user: &User,
    ) -> Result<Self, Problem> {
        let path = user.state()?.folder("hooked")?;
        let folder = SocketFolder::open(&path).map_err(|error| Problem::io("open", &path, error))?;
        Ok(Self { client, process, project, folder })
    }

    /// `None` if no supervisor is there.
    pub(super) fn knock(&self) -> Option<UnixStream> {
        UnixStream::connect(self.path()).ok()
    }

    /// Starts a supervisor unless there is one. It is given its socket, so nobody has to wait until it listens.
    pub(super) fn open(&self) -> Result<UnixStream, Problem> {
        let open = || {
            let _turn = self.take_turn()?;
            if let Some(stream) = self.knock() {
                return Ok(stream);
            }
            let _ = fs::remove_file(self.path());
            let (listener, stream) = (UnixListener::bind(self.path())?, UnixStream::connect(self.path())?);
            let mut command = Command::new(std::env::current_exe()?);
            command.args([
                SUPERVISOR_ARGUMENT,
                &self.client.name,
                &self.process.id.to_string(),
                &self.process.started.to_string(),
            ]);
            // A client waits for as long as anything holds its hook's output.
            command.stdin(OwnedFd::from(listener)).stdout(Stdio::null()).stderr(Stdio::null());
            command.current_dir(&self.project).process_group(0).spawn().map(|_| stream)
        };
        open().map_err(|error: io::Error| {
            Problem::new(format!("cannot start a supervisor: {error}"))
                .hint("set SCABBARD_HOME to a folder on a local disk")
        })
    }

    /// The next hook then starts a new supervisor. Sockets that dead ones have left go too.
    pub(super) fn close(&self) {
        let _turn = self.take_turn();
        let is_dead = |path: &PathBuf| {
            UnixStream::connect(path).is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
        };
        let all = fs::read_dir(self.folder.path("")).into_iter().flatten().flatten().map(|entry| entry.path());
        all.filter(|path| *path == self.path() || is_dead(path)).for_each(|path| drop(fs::remove_file(path)));
    }

    fn take_turn(&self) -> io::Result<File> {
        File::open(self.folder.path("")).and_then(|folder| folder.lock().map(|()| folder))
    }

    fn path(&self) -> PathBuf {
        let (Process { id, started }, project) = (self.process, digest(self.project.as_os_str().as_encoded_bytes()));
        self.folder.path(&format!("{}-{id}-{started}-{project:.16}", self.client.name))
    }
}
