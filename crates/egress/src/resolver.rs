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
/// Each name costs descriptors. Names that are not listed get only the first half, so they cannot crowd out the rest.
const MOST_NAMES: usize = 2048;
pub(crate) const SSH: u16 = 22;
/// Every name has listeners on these, for a refusal needs one too.
pub(crate) const USUAL_PORTS: [u16; 3] = [SSH, 80, 443];
const SECONDS_TO_LIVE: u32 = 3600;

#[derive(Default)]
pub(crate) struct Names {
    /// Each name's address, and whether anything has connected to it.
    known: BTreeMap<Host, (Ipv4Addr, bool)>,
}

impl Names {
    pub(crate) fn reached(&mut self, host: &Host) {
        self.known.get_mut(host).into_iter().for_each(|(_, reached)| *reached = true);
    }

    pub(crate) fn addresses(&self) -> Vec<(Host, Ipv4Addr)> {
        self.known.iter().map(|(host, (address, _))| (host.clone(), *address)).collect()
    }

    pub(crate) fn unreached(&self) -> Vec<Host> {
        self.known.iter().filter(|(_, (_, reached))| !reached).map(|(host, _)| host.clone()).collect()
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
        Some(host) => match address_of(doors, host) {
            Some(address) => {
                reply.add_answer(Record::from_rdata(query.name().clone(), SECONDS_TO_LIVE, RData::A(address.into())));
            }
            None => reply.metadata.response_code = ResponseCode::ServFail,
        },
    }
    reply.to_vec().ok()
}

/// The address of `host`, with listeners on it.
fn address_of(doors: &Arc<Doors>, host: Host) -> Option<Ipv4Addr> {
    if is_local(&host) {
        return Some(Ipv4Addr::LOCALHOST);
    }
    let mut names = lock(&doors.names);
    if let Some((address, _)) = names.known.get(&host) {
        return Some(*address);
    }
    if names.known.len() >= if doors.listing().ports(&host).is_empty() { MOST_NAMES / 2 } else { MOST_NAMES } {
        return None;
    }
    let first = if doors.inside.names_seem_public() { SEEMS_PUBLIC.0 } else { RESOLVER };
    let address = Ipv4Addr::from(first.to_bits() + 1 + u32::try_from(names.known.len()).ok()?);
    doors.open_name(&host, address);
    names.known.insert(host, (address, false));
    Some(address)
}

pub(crate) fn is_local(host: &Host) -> bool {
    host.is_loopback() || host.bare().ends_with(".localhost")
}
