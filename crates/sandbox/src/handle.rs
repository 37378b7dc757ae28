//! The supervisor's end of a sandbox.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpStream, UdpSocket};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{self, Child, Stdio};
use std::sync::{Arc, Mutex, OnceLock};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use scabbard_core::Problem;

use crate::cgroup::Cgroups;
use crate::files::Folder;
use crate::wire::{
    self, COVER, Failure, LANDLOCK_ARGUMENT, NAMESPACE_STEPS, Reply, Request, VERSION_VARIABLE, stage_path,
};
use crate::{HELPER_ARGUMENT, Listener, Mount, lock, probe};

/// A sandbox. Dropping it kills everything inside.
pub struct Sandbox {
    pub(crate) control: Control,
    pub(crate) helper: Option<Child>,
    /// PID 1, as the host numbers it. It is 0 until the helper has been heard.
    pub(crate) init: u64,
    /// The limit that the user set. The supervisor raises its own, for it holds two descriptors per connection.
    pub(crate) max_open_files: Option<u64>,
    pub(crate) cgroups: Cgroups,
}

/// Asks things of a sandbox's PID 1, from any thread.
#[derive(Clone)]
pub struct Control {
    socket: Arc<UnixStream>,
    turn: Arc<Mutex<()>>,
    stage: Option<Arc<Path>>,
}

/// What a sandbox is made of.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Namespaces,
    /// Weaker, but it needs no user namespace.
    Landlock,
}

/// Set in a process that is not Scabbard's own.
static PROGRAM: OnceLock<PathBuf> = OnceLock::new();

/// Names the `scabbard` of this same version that sets sandboxes up. The first call counts.
pub fn use_program(path: PathBuf) {
    let _ = PROGRAM.set(path);
}

/// The file that a sandbox knows as `scabbard`.
pub fn program() -> io::Result<PathBuf> {
    PROGRAM.get().cloned().map_or_else(std::env::current_exe, Ok)
}

impl Sandbox {
    /// Starts making the namespaces, which goes on while the caller plans what they will hold.
    pub fn prepare() -> Result<Self, Problem> {
        probe::check_linux()?;
        let open_files = getrlimit(Resource::Nofile);
        let _ = setrlimit(Resource::Nofile, Rlimit { current: open_files.maximum, ..open_files });
        let (helper, control) = start_helper(Kind::Namespaces)?;
        Ok(Self {
            control,
            helper: Some(helper),
            init: 0,
            max_open_files: open_files.current,
            cgroups: Cgroups::default(),
        })
    }

    /// Takes Landlock if that is wanted, or if nothing is and the machine does not allow namespaces.
    pub fn settle(&mut self, wanted: Option<Kind>) -> Result<(), Problem> {
        // Waiting for the helper adds a tenth to the start.
        if wanted.is_none() && !probe::may_restrict() {
            return Ok(());
        }
        let mut hello = wire::receive::<Reply>(&self.control.socket);
        let is_restricted = matches!(&hello, Ok((Err(failure), _)) if NAMESPACE_STEPS.contains(&failure.step.as_str()));
        if wanted.map_or(is_restricted, |kind| kind == Kind::Landlock) {
            self.destroy();
            let (helper, control) = start_helper(Kind::Landlock)?;
            hello = wire::receive(&control.socket);
            let stage = hello.as_ref().ok().and_then(|(reply, _)| Some(stage_path(reply.as_ref().ok()?.1).into()));
            (self.helper, self.control) = (Some(helper), Control { stage, ..control });
        }
        settle(hello).map(|((init, _), _)| self.init = init)
    }

    /// Sends the plan of the file system, once the kind is settled. The caller can do other work before [`Self::built`].
    pub fn build(&mut self, mounts: Vec<Mount>) -> Result<(), Problem> {
        if self.init == 0 {
            (self.init, _) = settle(wire::receive(&self.control.socket))?.0;
        }
        wire::send(&self.control.socket, &Request::Build(mounts), &[]).map_err(|error| broken(&error))
    }

    /// Waits for the file system, and returns its root and the listener on [`crate::ASK_SOCKET`].
    pub fn built(&self) -> Result<(Folder, UnixListener), Problem> {
        let (_, fds) = settle(wire::receive(&self.control.socket))?;
        let [root, asks] = fds.try_into().map_err(|_| broken(&io::ErrorKind::InvalidData.into()))?;
        Ok((root.into(), asks.into()))
    }

    pub fn control(&self) -> Control {
        self.control.clone()
    }

    /// Kills everything inside, and returns when it is all gone.
    pub fn destroy(&mut self) {
        let _ = self.control.socket.shutdown(std::net::Shutdown::Both);
        let _ = self.helper.take().map(|mut helper| helper.wait());
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        // A group can be removed only once it is empty.
        if !self.cgroups.is_empty() {
            return self.destroy();
        }
        let _ = self.control.socket.shutdown(std::net::Shutdown::Both);
        // The kernel takes milliseconds to tear namespaces down, which nobody needs to wait for.
        let _ = self.helper.take().map(|mut helper| std::thread::Builder::new().spawn(move || helper.wait()));
    }
}

impl Control {
    /// With Landlock, the private folder that holds what was made for the sandbox, each thing below its own path.
    pub fn stage(&self) -> Option<&Path> {
        self.stage.as_deref()
    }

    /// Makes `address`, and the rest of its subnet, local to the sandbox.
    pub fn route(&self, address: Ipv4Addr, prefix: u8) -> io::Result<()> {
        self.tell(&Request::Route(address, prefix), &[])
    }

    /// Adds to the view of a sandbox that is built.
    pub fn mount(&self, mount: Mount) -> io::Result<()> {
        self.tell(&Request::Mount(mount), &[])
    }

    /// Call this within a Tokio runtime.
    pub fn listen_tcp(&self, address: SocketAddr) -> io::Result<Listener> {
        Listener::new(self.descriptor(&Request::ListenTcp(address))?, self.stage.is_some())
    }

    pub fn listen_udp(&self, address: SocketAddr) -> io::Result<UdpSocket> {
        self.descriptor(&Request::ListenUdp(address)).map(Into::into)
    }

    /// A socket of the sandbox's network that is not yet connected, and does not block.
    pub fn socket(&self, ipv6: bool) -> io::Result<TcpStream> {
        self.descriptor(&Request::Socket { ipv6 }).map(Into::into)
    }

    /// Has the sandbox hold `file` until its last process is gone, and then add a line to it, even if the supervisor is
    /// dead by then.
    pub fn stamp_at_end(&self, file: &std::fs::File) -> Result<(), Problem> {
        self.tell(&Request::Stamp, &[std::os::fd::AsFd::as_fd(file)]).map_err(|error| broken(&error))
    }

    pub(crate) fn tell(&self, request: &Request, fds: &[BorrowedFd]) -> io::Result<()> {
        self.call(request, fds)?.0.map(drop).map_err(Into::into)
    }

    pub(crate) fn descriptor(&self, request: &Request) -> io::Result<OwnedFd> {
        let (reply, mut fds) = self.call(request, &[])?;
        reply?;
        fds.pop().ok_or_else(|| io::Error::other("too many files are open"))
    }

    pub(crate) fn call(&self, request: &Request, fds: &[BorrowedFd]) -> io::Result<(Reply, Vec<OwnedFd>)> {
        let _turn = lock(&self.turn);
        wire::send(&self.socket, request, fds)?;
        wire::receive(&self.socket)
    }
}

fn start_helper(kind: Kind) -> Result<(Child, Control), Problem> {
    let start = || {
        let (ours, theirs) = UnixStream::pair()?;
        let mut helper = process::Command::new(PROGRAM.get().map_or("/proc/self/exe".as_ref(), PathBuf::as_path));
        helper.arg0("scabbard").arg(HELPER_ARGUMENT).env_clear().process_group(0);
        if kind == Kind::Landlock {
            helper
                .arg(LANDLOCK_ARGUMENT)
                .envs(std::env::var_os(VERSION_VARIABLE).map(|value| (VERSION_VARIABLE, value)));
        }
        helper.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).stderr(Stdio::null());
        io::Result::Ok((helper.spawn()?, Control { socket: Arc::new(ours), turn: Arc::default(), stage: None }))
    };
    start().map_err(|error| broken(&error))
}

fn settle(received: io::Result<(Reply, Vec<OwnedFd>)>) -> Result<((u64, u64), Vec<OwnedFd>), Problem> {
    let (reply, fds) = received.map_err(|error| broken(&error))?;
    Ok((reply.map_err(refused)?, fds))
}

fn refused(failure: Failure) -> Problem {
    if failure.errno == libc::EOPNOTSUPP && failure.step.starts_with(COVER) {
        let problem = Problem::new(format!("without user namespaces, the sandbox cannot {}", failure.step));
        return problem.hint(
            "move it out of the folders that the run can write; `scabbard doctor` prints how to allow namespaces",
        );
    }
    let restricted = NAMESPACE_STEPS.contains(&failure.step.as_str());
    let problem = broken(&failure.into());
    if restricted {
        problem
            .hint("this machine restricts user namespaces; `scabbard doctor` prints the fix, or try --sandbox landlock")
    } else {
        problem
    }
}

pub(crate) fn broken(error: &io::Error) -> Problem {
    Problem::new(format!("the sandbox failed: {error}")).hint("`scabbard doctor` checks this machine")
}
