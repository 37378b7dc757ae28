//! The thread that answers the calls which the filter stops.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::sync::Arc;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{AddressFamily, SocketFlags};
use rustix::process::Signal;

use super::call::{Address, Call, Outcome};
use super::lookups::{Lookups, Resolver};
use super::rules::Access;
use super::tcp::{Doors, Tcp};
use super::{Family, attributes, local};

/// What the supervisor has opened for the sandbox.
#[derive(Default)]
pub(super) struct Network {
    pub doors: Doors,
    pub resolver: Resolver,
}

pub(super) struct Broker {
    listener: Arc<OwnedFd>,
    access: Access,
    /// Where the ask socket really lies.
    asks: PathBuf,
    network: Arc<Network>,
    family: Family,
    tcp: Tcp,
    lookups: Lookups,
}

impl Broker {
    pub(super) fn new(listener: OwnedFd, access: Access, asks: PathBuf, network: Arc<Network>, family: Family) -> Self {
        Self {
            listener: listener.into(),
            access,
            asks,
            network,
            family,
            tcp: Tcp::default(),
            lookups: Lookups::default(),
        }
    }

    pub(super) fn serve(mut self) {
        while let Ok(true) = self.turn() {}
        // Nothing that they ask would be answered.
        self.family.signal_all(Signal::KILL);
    }

    /// Says whether any process is left.
    fn turn(&mut self) -> io::Result<bool> {
        let others = self.network.resolver.descriptor().into_iter().chain(self.lookups.descriptors());
        let all = [self.listener.as_fd()].into_iter().chain(others);
        let mut watched: Vec<_> = all.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        retry_on_intr(|| poll(&mut watched, None))?;
        let ready: Vec<_> = watched.iter().map(PollFd::revents).collect();
        let (calls, others) = ready.split_first().ok_or(Errno::INVAL)?;
        if others.iter().any(|events| !events.is_empty()) {
            self.lookups.carry(&self.network.resolver);
        }
        // A call is gone again if a signal has interrupted it.
        if let Some(Ok(call)) = calls.contains(PollFlags::IN).then(|| Call::receive(&self.listener)) {
            call.finish(self.answer(&call));
        }
        Ok(!calls.contains(PollFlags::HUP))
    }

    fn answer(&mut self, call: &Call) -> io::Result<Outcome> {
        match call.name() {
            libc::SYS_socket => self.socket(call),
            libc::SYS_connect
            | libc::SYS_bind
            | libc::SYS_listen
            | libc::SYS_getsockname
            | libc::SYS_getpeername
            | libc::SYS_sendto
            | libc::SYS_recvfrom
            | libc::SYS_recvmsg
            | libc::SYS_setsockopt => self.on_socket(call, call.socket()?),
            libc::SYS_ioctl => terminal_of(call),
            libc::SYS_kill => self.family.kill(call),
            libc::SYS_tkill
            | libc::SYS_tgkill
            | libc::SYS_rt_sigqueueinfo
            | libc::SYS_rt_tgsigqueueinfo
            | libc::SYS_prlimit64 => self.family.check_target(call),
            _ => attributes::change(call, &self.access),
        }
    }

    fn socket(&mut self, call: &Call) -> io::Result<Outcome> {
        let family = AddressFamily::from_raw(call.number(0) as _);
        let flags = SocketFlags::from_bits_truncate(call.number(1).cast_unsigned())
            & (SocketFlags::CLOEXEC | SocketFlags::NONBLOCK);
        match (call.number(1) & !flags.bits().cast_signed(), call.number(2)) {
            (libc::SOCK_STREAM, 0 | libc::IPPROTO_TCP) => self.tcp.open(call, family, flags),
            (libc::SOCK_DGRAM, 0 | libc::IPPROTO_UDP) => self.lookups.open(call, family, flags),
            _ => Err(Errno::PROTONOSUPPORT.into()),
        }
    }

    /// Only `connect` never goes on to the kernel. The others cannot reach out, whatever they are given: every TCP
    /// socket is tied to the loopback interface, and no other sends to an address that a call names.
    fn on_socket(&mut self, call: &Call, socket: u64) -> io::Result<Outcome> {
        if let Some(lookup) = self.lookups.get(socket) {
            return lookup.answer(call);
        }
        match call.name() {
            libc::SYS_connect => match call.address(1)? {
                Address::Internet(address) => self.tcp.connect(call, socket, address, &self.network.doors),
                // The kernel is the only peer that such a socket can have, and has it from the start.
                Address::Other(libc::AF_NETLINK) => Ok(Outcome::Value(0)),
                Address::Other(_) => Err(Errno::AFNOSUPPORT.into()),
                address => local::connect(call, address, (&self.access, &self.asks), self.family),
            },
            libc::SYS_bind | libc::SYS_listen => {
                self.tcp.let_go(socket, call.name() == libc::SYS_listen).map(|()| Outcome::GoOn)
            }
            _ => Ok(Outcome::GoOn),
        }
    }
}

/// Opens the other end of a terminal that the caller has made. Landlock has no rule that fits only those.
fn terminal_of(call: &Call) -> io::Result<Outcome> {
    let (index, asked) = (call.detail("tty-index", 10)?, OFlags::from_bits_retain(call.number(2).cast_unsigned()));
    let flags = (asked & (OFlags::RWMODE | OFlags::NONBLOCK)) | OFlags::NOCTTY | OFlags::CLOEXEC;
    let peer = rustix::fs::open(format!("/dev/pts/{index}"), flags, Mode::empty())?;
    // Had it closed the master meanwhile, the number could be another terminal's.
    if call.detail("tty-index", 10)? != index {
        return Err(Errno::IO.into());
    }
    call.give(peer.as_fd(), asked.contains(OFlags::CLOEXEC)).map(|_| Outcome::Taken)
}
