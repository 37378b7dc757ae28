//! Name lookups, which are all that UDP is good for here.
//!
//! A program that asks for a UDP socket gets one end of a socket pair, which ignores the address that it is told to
//! send to. The helper carries each packet to the supervisor's resolver, and fills in the addresses that resolvers check.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::sync::OnceLock;

use rustix::fs::OFlags;
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};

use super::call::{Address, Call, Outcome};

const PORT: u16 = 53;
const LARGEST_PACKET: usize = 1500;
const MOST_SOCKETS: usize = 256;
/// Where `msghdr` has these, on 64-bit Linux.
const NAME_SIZE: u64 = 8;
const CONTROL_SIZE: u64 = 40;

/// The helper's end of a pair of UDP sockets that hear only each other.
#[derive(Default)]
pub(super) struct Resolver(OnceLock<UdpSocket>);

#[derive(Default)]
pub(super) struct Lookups {
    /// By the inode of the sandbox's end.
    sockets: HashMap<u64, Lookup>,
    /// For each id that the resolver was sent, the socket that asked and the id that it gave.
    asked: HashMap<u16, (u64, [u8; 2])>,
    latest: u16,
}

pub(super) struct Lookup {
    ours: OwnedFd,
    theirs: OwnedFd,
    /// Its descriptor in the process that opened it. The helper holds it too, and so cannot otherwise tell that it is closed.
    link: PathBuf,
    /// The name server that the program believes it is asking.
    server: SocketAddr,
}

impl Resolver {
    /// Returns the supervisor's end.
    pub(super) fn open(&self) -> io::Result<OwnedFd> {
        let (ours, theirs) = (UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?, UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?);
        ours.connect(theirs.local_addr()?)?;
        theirs.connect(ours.local_addr()?)?;
        ours.set_nonblocking(true)?;
        self.0.set(ours).map_err(|_| Errno::ADDRINUSE)?;
        Ok(theirs.into())
    }

    pub(super) fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.0.get().map(AsFd::as_fd)
    }
}

impl Lookups {
    pub(super) fn open(&mut self, call: &Call, family: AddressFamily, flags: SocketFlags) -> io::Result<Outcome> {
        self.sockets.retain(|inode, lookup| rustix::fs::stat(&lookup.link).is_ok_and(|status| status.st_ino == *inode));
        if self.sockets.len() >= MOST_SOCKETS {
            return Err(Errno::NOBUFS.into());
        }
        let (ours, theirs) =
            net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, flags | SocketFlags::CLOEXEC, None)?;
        let (inode, process) = (rustix::fs::fstat(&theirs)?.st_ino, process_of(call)?);
        let link = process.join(format!("fd/{}", call.give(theirs.as_fd(), flags.contains(SocketFlags::CLOEXEC))?));
        let ip =
            if family == AddressFamily::INET6 { IpAddr::from(Ipv6Addr::LOCALHOST) } else { Ipv4Addr::LOCALHOST.into() };
        self.sockets.insert(inode, Lookup { ours, theirs, link, server: (ip, PORT).into() });
        Ok(Outcome::Taken)
    }

    pub(super) fn get(&mut self, inode: u64) -> Option<&mut Lookup> {
        self.sockets.get_mut(&inode)
    }

    pub(super) fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.sockets.values().map(|lookup| lookup.ours.as_fd())
    }

    /// Passes on a waiting question of each socket, and all waiting answers. What does not fit is lost, as with UDP.
    pub(super) fn carry(&mut self, resolver: &Resolver) {
        let mut packet = [0; LARGEST_PACKET];
        self.sockets.retain(|inode, lookup| match net::recv(&lookup.ours, &mut packet, RecvFlags::DONTWAIT) {
            Ok((0, _)) => false,
            Ok((size, _)) => {
                if let Some(((id, rest), resolver)) =
                    packet.get(..size).and_then(<[_]>::split_first_chunk).zip(resolver.0.get())
                {
                    self.latest = self.latest.wrapping_add(1);
                    self.asked.insert(self.latest, (*inode, *id));
                    let _ = resolver.send(&[&self.latest.to_be_bytes(), rest].concat());
                }
                true
            }
            Err(error) => error == Errno::AGAIN,
        });
        while let Some(Ok(size)) = resolver.0.get().map(|resolver| resolver.recv(&mut packet)) {
            if let Some((id, rest)) = packet.get(..size).and_then(<[_]>::split_first_chunk)
                && let Some((inode, id)) = self.asked.remove(&u16::from_be_bytes(*id))
                && let Some(lookup) = self.sockets.get(&inode)
            {
                let _ = net::send(&lookup.ours, &[&id, rest].concat(), SendFlags::DONTWAIT | SendFlags::NOSIGNAL);
            }
        }
    }
}

impl Lookup {
    pub(super) fn answer(&mut self, call: &Call) -> io::Result<Outcome> {
        let done = |()| Outcome::Value(0);
        match call.name() {
            libc::SYS_connect => self.aim(call.address(1)?).map(done),
            libc::SYS_sendto => self.aim(call.address(4)?).map(|()| Outcome::GoOn),
            libc::SYS_getpeername => call.write_address(call.word(1), call.word(2), self.server).map(done),
            libc::SYS_getsockname => {
                call.write_address(call.word(1), call.word(2), (self.server.ip(), 0).into()).map(done)
            }
            libc::SYS_recvfrom => {
                self.receive(call, [call.word(1), call.word(2)], [call.word(4), call.word(5)], call.number(3))
            }
            libc::SYS_recvmsg => {
                let header = call.word(1);
                let [name, _, buffers] = call.read_words(header)?;
                // No control data, and no flags.
                call.write(header.wrapping_add(CONTROL_SIZE), &[0; 12])?;
                self.receive(call, call.read_words(buffers)?, [name, header.wrapping_add(NAME_SIZE)], call.number(2))
            }
            libc::SYS_listen => Err(Errno::OPNOTSUPP.into()),
            _ => Ok(done(())),
        }
    }

    fn aim(&mut self, address: Address) -> io::Result<()> {
        match address {
            Address::Internet(server) if server.port() == PORT => self.server = server,
            Address::Other(libc::AF_UNSPEC) => {}
            _ => return Err(Errno::NETUNREACH.into()),
        }
        Ok(())
    }

    fn receive(
        &self,
        call: &Call,
        [buffer, room]: [u64; 2],
        [name, name_size]: [u64; 2],
        flags: i32,
    ) -> io::Result<Outcome> {
        let (mut packet, flags) = ([0; LARGEST_PACKET], RecvFlags::from_bits_retain(flags.cast_unsigned()));
        let waits =
            !flags.contains(RecvFlags::DONTWAIT) && !rustix::fs::fcntl_getfl(&self.theirs)?.contains(OFlags::NONBLOCK);
        let size = match net::recv(&self.theirs, &mut packet, (flags & RecvFlags::PEEK) | RecvFlags::DONTWAIT) {
            Err(Errno::AGAIN) if waits => return Ok(Outcome::GoOn),
            other => other?.0.min(room as usize),
        };
        call.write(buffer, packet.get(..size).unwrap_or_default())?;
        (name != 0).then(|| call.write_address(name, name_size, self.server)).transpose()?;
        Ok(Outcome::Value(size as i64))
    }
}

/// The folder of the caller's process, which outlasts that of its thread.
fn process_of(call: &Call) -> io::Result<PathBuf> {
    let status = std::fs::read(call.process().join("status"))?;
    let status = String::from_utf8_lossy(&status);
    let id = status.lines().find_map(|line| line.strip_prefix("Tgid:")).ok_or(Errno::SRCH)?;
    Ok(format!("/proc/{}", id.trim()).into())
}
