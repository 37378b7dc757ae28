//! The sandbox's name server. It asks nobody: a real lookup happens only after a request is allowed.

use std::collections::BTreeMap;
use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;

use hickory_proto::op::{Message, MessageType, ResponseCode};
use hickory_proto::rr::{RData, Record, RecordType};
use scabbard_core::host::Host;
use tokio::net::UdpSocket;

use crate::doors::Doors;
use crate::{RESOLVER, lock};

/// 198.18.0.0/15 is set aside for testing networks, so no real host is there.
const PREFIX: u8 = 15;
/// No range is both set aside and taken for public, so this is a corner of one that serves nothing on the internet.
const SEEMS_PUBLIC: (Ipv4Addr, u8) = (Ipv4Addr::new(28, 0, 0, 1), 20);
/// Each name costs descriptors. Listed names and others have this many each, so neither crowds out the other.
const MOST_NAMES: usize = 1024;
pub(crate) const SSH: u16 = 22;
/// Every name has listeners on these, for a refusal needs one too.
pub(crate) const USUAL_PORTS: [u16; 3] = [SSH, 80, 443];
const SECONDS_TO_LIVE: u32 = 3600;

#[derive(Default)]
pub(crate) struct Names {
    known: BTreeMap<Host, Name>,
    /// Counts lookups and connections.
    clock: u64,
    /// The number of the address that was given out last.
    latest: u32,
}

struct Name {
    address: Ipv4Addr,
    is_listed: bool,
    /// Whether anything has connected to it.
    reached: bool,
    used: u64,
}

impl Names {
    pub(crate) fn reached(&mut self, host: &Host) {
        self.touch(host).into_iter().for_each(|name| name.reached = true);
    }

    pub(crate) fn addresses(&self) -> Vec<(Host, Ipv4Addr)> {
        self.known.iter().map(|(host, name)| (host.clone(), name.address)).collect()
    }

    pub(crate) fn unreached(&self) -> Vec<Host> {
        self.known.iter().filter(|(_, name)| !name.reached).map(|(host, _)| host.clone()).collect()
    }

    fn touch(&mut self, host: &Host) -> Option<&mut Name> {
        let name = self.known.get_mut(host)?;
        self.clock += 1;
        name.used = self.clock;
        Some(name)
    }

    /// If there are too many names of this kind, forgets the one that was unused for longest, and returns its address.
    fn make_room(&mut self, is_listed: bool) -> Option<Ipv4Addr> {
        let alike = self.known.iter().filter(|(_, name)| name.is_listed == is_listed);
        let is_full = alike.clone().count() >= MOST_NAMES;
        let stalest = alike.min_by_key(|(_, name)| name.used).filter(|_| is_full)?.0.clone();
        self.known.remove(&stalest).map(|name| name.address)
    }

    /// Addresses are given out in turn, for a client may remember that of a forgotten name for a while.
    fn free_address(&mut self, (first, prefix): (Ipv4Addr, u8)) -> Ipv4Addr {
        loop {
            self.latest = self.latest % ((u32::MAX >> prefix) - 2) + 1;
            let address = Ipv4Addr::from(first.to_bits() + self.latest);
            if self.known.values().all(|name| name.address != address) {
                return address;
            }
        }
    }
}

pub(crate) fn start(doors: &Arc<Doors>) -> io::Result<()> {
    doors.inside.route(RESOLVER, PREFIX)?;
    if doors.inside.names_seem_public() {
        doors.inside.route(SEEMS_PUBLIC.0, SEEMS_PUBLIC.1)?;
    }
    let socket = doors.inside.listen_udp((RESOLVER, 53).into())?;
    socket.set_nonblocking(true)?;
    let (socket, doors) = (UdpSocket::from_std(socket)?, Arc::clone(doors));
    tokio::spawn(async move {
        let mut packet = [0; 1500];
        loop {
            if let Ok((length, sender)) = socket.recv_from(&mut packet).await
                && let Some(reply) = packet.get(..length).and_then(|packet| answer(&doors, packet))
            {
                let _ = socket.send_to(&reply, sender).await;
            }
        }
    });
    Ok(())
}

fn answer(doors: &Arc<Doors>, packet: &[u8]) -> Option<Vec<u8>> {
    let request =
        Message::from_vec(packet).ok().filter(|request| request.metadata.message_type == MessageType::Query)?;
    let query = request.queries.first()?;
    let mut reply = Message::response(request.metadata.id, request.metadata.op_code);
    reply.metadata.recursion_desired = request.metadata.recursion_desired;
    reply.metadata.recursion_available = true;
    reply.add_query(query.clone());
    match query.name().to_ascii().parse::<Host>().ok().filter(|host| host.address().is_none()) {
        None => reply.metadata.response_code = ResponseCode::NXDomain,
        Some(_) if query.query_type() != RecordType::A => {}
        Some(host) => {
            let address = RData::A(address_of(doors, host).into());
            reply.add_answer(Record::from_rdata(query.name().clone(), SECONDS_TO_LIVE, address));
        }
    }
    reply.to_vec().ok()
}

/// The address of `host`, with listeners on it.
fn address_of(doors: &Arc<Doors>, host: Host) -> Ipv4Addr {
    if is_local(&host) {
        return Ipv4Addr::LOCALHOST;
    }
    let mut names = lock(&doors.names);
    if let Some(name) = names.touch(&host) {
        return name.address;
    }
    let is_listed = !doors.listing().ports(&host).is_empty();
    let address = names.free_address(if doors.inside.names_seem_public() { SEEMS_PUBLIC } else { (RESOLVER, PREFIX) });
    names.make_room(is_listed).into_iter().for_each(|stale| doors.close_name(stale));
    doors.open_name(&host, address);
    names.known.insert(host.clone(), Name { address, is_listed, reached: false, used: 0 });
    names.touch(&host);
    address
}

pub(crate) fn is_local(host: &Host) -> bool {
    host.is_loopback() || host.bare().ends_with(".localhost")
}
