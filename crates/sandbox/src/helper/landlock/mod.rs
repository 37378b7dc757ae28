//! The sandbox for machines that restrict user namespaces.
//!
//! Landlock limits which files open. What it does not cover, such as connections and changes of a file's mode, stops in
//! a seccomp filter, and the helper does it on the caller's behalf or refuses. Nothing can be mounted, so what a mount
//! would show at a path lies in a private folder, the stage, and the command's variables point there.

mod attributes;
mod broker;
mod call;
mod family;
mod filter;
mod local;
mod lookups;
mod rules;
mod stage;
mod tcp;

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::Arc;

use rustix::io::Errno;
use rustix::process::{self, Signal};

use self::broker::{Broker, Network};
pub(super) use self::family::Family;
use self::filter::Filters;
use self::stage::Stage;
use super::command::{Confine, drop_capabilities};
use super::usage;
use crate::files::{Folder, unguessable};
use crate::wire::{self, Failure, Request, Start, Step, VERSION_VARIABLE, stage_path};
use crate::{ASK_SOCKET, sys};

/// Linux 6.2. Before it, Landlock lets a program empty any file of the user's.
const OLDEST_VERSION: i64 = 3;
/// Linux 6.12, which keeps signals within a domain.
const SCOPES_SIGNALS: i64 = 6;

pub(super) struct Landlocked {
    stage: Stage,
    pub family: Family,
    network: Arc<Network>,
    /// On which the command's process sends the filter's listener.
    handover: Option<UnixStream>,
}

/// Checks the kernel and makes a stage. Returns its number, and whether signals can be scoped.
pub(super) fn begin() -> Result<(u64, bool), Failure> {
    let most = std::env::var(VERSION_VARIABLE).ok().and_then(|text| text.parse().ok()).unwrap_or(i64::MAX);
    let version = sys::landlock_version().step("use Landlock")?.min(most);
    if version < OLDEST_VERSION {
        return Err(Errno::NOSYS).step("use Landlock before Linux 6.2");
    }
    let number = unguessable() >> 32;
    let path = stage_path(number);
    rustix::fs::mkdir(&path, 0o700.into()).step(format_args!("create {}", path.display()))?;
    Ok((number, version >= SCOPES_SIGNALS))
}

pub(super) fn remove_stage(number: u64) -> io::Result<()> {
    Folder::host()?.remove(&stage_path(number))
}

impl Landlocked {
    pub(super) fn new(number: u64, is_scoped: bool) -> Result<Self, Failure> {
        // Without new privileges, not even root gets back what is dropped here.
        rustix::thread::set_no_new_privs(true).step("drop privileges")?;
        drop_capabilities().step("drop privileges")?;
        let family = Family::found(is_scoped).step("keep the sandbox's processes together")?;
        let stage = Stage::new(stage_path(number))?;
        Ok(Self { stage, family, network: Arc::default(), handover: None })
    }

    /// Answers what is about files and the network.
    pub(super) fn answer(&mut self, request: Request) -> Result<Vec<OwnedFd>, Failure> {
        match request {
            Request::Build(mounts) => {
                let root = self.stage.build(mounts)?;
                let asks = UnixListener::bind(self.stage.locate(ASK_SOCKET.as_ref())).step("listen for hooks")?;
                Ok(vec![root, asks.into()])
            }
            Request::Route(..) => Ok(Vec::new()),
            Request::ListenTcp(at) => Ok(vec![self.network.doors.open(at).step(format_args!("listen on {at}"))?]),
            Request::ListenUdp(_) => Ok(vec![self.network.resolver.open().step("start the resolver")?]),
            // Landlock's rules are fixed once the command has started.
            _ => Err(Errno::OPNOTSUPP).step("change what a sandbox without namespaces sees"),
        }
    }

    /// Points `start` to the stage. Returns what the command's process must do last.
    pub(super) fn prepare(&mut self, start: &mut Start, terminal: Option<BorrowedFd>) -> Result<Confine, Failure> {
        self.stage.redirect(start);
        // The limit would count all of the user's processes, so the supervisor measures instead.
        start.max_tasks = None;
        let mut rules = Some(rules::of(&self.stage.access, terminal, self.family.is_scoped()).step("write the rules")?);
        let filters = Filters::new(self.family.is_scoped()).step("write the system call filter")?;
        let (ours, theirs) = UnixStream::pair().step("open a socket")?;
        self.handover = Some(ours);
        Ok(Box::new(move || {
            process::set_parent_process_death_signal(Some(Signal::KILL))?;
            rules::enforce(rules.take().ok_or(Errno::INVAL)?)?;
            wire::send(&theirs, &(), &[filters.install()?.as_fd()])
        }))
    }

    /// Call this when the command has started.
    pub(super) fn serve(&mut self) -> io::Result<()> {
        let ((), mut fds) = wire::receive(&self.handover.take().ok_or(Errno::INVAL)?)?;
        let (access, asks) = (self.stage.access.clone(), self.stage.locate(Path::new(ASK_SOCKET)));
        let broker = Broker::new(fds.pop().ok_or(Errno::MFILE)?, access, asks, Arc::clone(&self.network), self.family);
        std::thread::Builder::new().name("calls".into()).spawn(move || broker.serve()).map(drop)
    }

    pub(super) fn usage(&self, careful_above: u64) -> (u64, u64) {
        let members = self.family.members().into_iter().map(|member| member.id.as_raw_pid());
        usage::measure(members, std::iter::empty(), careful_above)
    }
}
