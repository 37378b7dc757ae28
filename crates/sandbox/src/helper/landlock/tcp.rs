//! TCP connections. Each goes to a door of the supervisor's, to a server of the sandbox's own, or nowhere.

use std::collections::{HashMap, VecDeque};
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::OFlags;
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};

use super::call::{Call, Outcome};
use crate::{lock, sys, wire};

/// How many sockets that are not yet used are held, and how many of each other kind are remembered.
const MOST_FRESH: usize = 128;
const MOST_KNOWN: usize = 4096;
const LISTENING: &str = "0A";

/// The addresses that the supervisor serves. Nothing listens on them, where other users could connect too: the helper
/// hands each connection over a socket pair.
#[derive(Default)]
pub(super) struct Doors(Mutex<HashMap<SocketAddr, Arc<UnixStream>>>);

/// Sockets go by their inode.
#[derive(Default)]
pub(super) struct Tcp {
    /// The helper connects these very sockets, so their options and their places in `epoll` last. Any other is replaced.
    fresh: VecDeque<(u64, OwnedFd)>,
    connected: VecDeque<u64>,
    listening: VecDeque<u64>,
}

impl Doors {
    /// Returns the supervisor's end. The door lasts as long as that.
    pub(super) fn open(&self, address: SocketAddr) -> io::Result<OwnedFd> {
        let ((ours, theirs), mut doors) = (UnixStream::pair()?, lock(&self.0));
        ours.set_nonblocking(true)?;
        if doors.len() == doors.capacity() {
            doors.retain(|_, door| is_open(door));
        }
        doors.insert(address, ours.into());
        Ok(theirs.into())
    }

    fn get(&self, address: SocketAddr) -> Option<Arc<UnixStream>> {
        lock(&self.0).get(&address).filter(|door| is_open(door)).cloned()
    }
}

impl Tcp {
    pub(super) fn open(&mut self, call: &Call, family: AddressFamily, flags: SocketFlags) -> io::Result<Outcome> {
        let socket = on_loopback(family, flags.contains(SocketFlags::NONBLOCK))?;
        let inode = rustix::fs::fstat(&socket)?.st_ino;
        call.give(socket.as_fd(), flags.contains(SocketFlags::CLOEXEC))?;
        remember(&mut self.fresh, (inode, socket), MOST_FRESH);
        Ok(Outcome::Taken)
    }

    /// A socket that the helper held would keep its port after the sandbox has closed it.
    pub(super) fn let_go(&mut self, inode: u64, listens: bool) -> io::Result<()> {
        self.take(inode);
        // Inodes wrap round, so this one could be that of a listener of the user's.
        if listens && !self.listening.contains(&inode) && listeners()?.iter().all(|(_, other)| *other != inode) {
            remember(&mut self.listening, inode, MOST_KNOWN);
        }
        Ok(())
    }

    pub(super) fn connect(&mut self, call: &Call, inode: u64, asked: SocketAddr, doors: &Doors) -> io::Result<Outcome> {
        let family = match (call.protocol()?.as_str(), asked) {
            ("TCP", SocketAddr::V4(_)) => AddressFamily::INET,
            ("TCPv6", SocketAddr::V6(_)) => AddressFamily::INET6,
            _ => return Err(Errno::AFNOSUPPORT.into()),
        };
        if self.connected.contains(&inode) {
            return Err(Errno::ISCONN.into());
        }
        let ip = match asked.ip().to_canonical() {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
            other => other,
        };
        let (fresh, flags) = (self.take(inode), call.flags()?);
        let door = match ip.is_loopback() && self.serves(asked.port())? {
            true => None,
            false => Some(doors.get((ip, asked.port()).into()).ok_or(Errno::CONNREFUSED)?),
        };
        let is_new = fresh.is_none();
        let socket = fresh.map_or_else(|| on_loopback(family, flags.contains(OFlags::NONBLOCK)), Ok)?;
        let inode = rustix::fs::fstat(&socket)?.st_ino;
        is_new.then(|| call.replace(socket.as_fd(), flags)).transpose()?;
        let Some(door) = door else {
            // A full backlog would hold this up.
            return call.finish_later(move |_| Ok(net::connect(&socket, &asked).map(|()| Outcome::Value(0))?));
        };
        hand_over(socket.as_fd(), family, &door).map_err(|_| Errno::CONNREFUSED)?;
        remember(&mut self.connected, inode, MOST_KNOWN);
        Ok(Outcome::Value(0))
    }

    fn take(&mut self, inode: u64) -> Option<OwnedFd> {
        let place = self.fresh.iter().rposition(|(known, _)| *known == inode)?;
        self.fresh.remove(place).map(|(_, socket)| socket)
    }

    /// Whether the sandbox listens on `port`, and nobody else does.
    fn serves(&self, port: u16) -> io::Result<bool> {
        let mut there = if self.listening.is_empty() { Vec::new() } else { listeners()? };
        there.retain(|(other, _)| *other == port);
        Ok(!there.is_empty() && there.iter().all(|(_, inode)| self.listening.contains(inode)))
    }
}

/// The port and the inode of each TCP listener on the machine.
fn listeners() -> io::Result<Vec<(u16, u64)>> {
    let mut found = Vec::new();
    for table in ["/proc/net/tcp", "/proc/net/tcp6"] {
        let table = match File::open(table) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            other => other?,
        };
        for line in BufReader::new(table).lines().skip(1) {
            let line = line?;
            // The listeners come first.
            let [_, local, _, LISTENING, _, _, _, _, _, inode, ..] = Vec::from_iter(line.split_whitespace())[..] else {
                break;
            };
            let port = local.rsplit(':').next().and_then(|port| u16::from_str_radix(port, 16).ok());
            found.push(port.zip(inode.parse().ok()).ok_or(Errno::INVAL)?);
        }
    }
    Ok(found)
}

/// A socket that no other machine can reach, whatever it is bound to. Undoing that takes a capability.
fn on_loopback(family: AddressFamily, never_blocks: bool) -> io::Result<OwnedFd> {
    let waiting = if never_blocks { SocketFlags::NONBLOCK } else { SocketFlags::empty() };
    let socket = net::socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC | waiting, None)?;
    sys::tie_to_interface(socket.as_fd(), c"lo").map(|()| socket)
}

/// Connects `socket` to a listener that lasts for just that, and sends the other end through `door`.
fn hand_over(socket: BorrowedFd, family: AddressFamily, door: &UnixStream) -> io::Result<()> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let mut address = listener.local_addr()?;
    if family == AddressFamily::INET6 {
        sockopt::set_ipv6_v6only(socket, false)?;
        address.set_ip(Ipv4Addr::LOCALHOST.to_ipv6_mapped().into());
    }
    net::connect(socket, &address).or_else(|error| if error == Errno::INPROGRESS { Ok(()) } else { Err(error) })?;
    let own = SocketAddr::try_from(net::getsockname(socket)?)?;
    while poll(&mut [PollFd::new(&listener, PollFlags::IN)], Some(&Timespec { tv_sec: 5, tv_nsec: 0 }))? > 0 {
        let (stream, peer) = listener.accept()?;
        if (peer.ip(), peer.port()) == (own.ip().to_canonical(), own.port()) {
            return wire::send_descriptor(door, stream.as_fd());
        }
    }
    Err(Errno::TIMEDOUT.into())
}

fn is_open(door: &UnixStream) -> bool {
    poll(&mut [PollFd::new(door, PollFlags::RDHUP)], Some(&Timespec::default())) == Ok(0)
}

fn remember<T>(known: &mut VecDeque<T>, new: T, most: usize) {
    known.push_back(new);
    known.drain(..known.len().saturating_sub(most));
}
