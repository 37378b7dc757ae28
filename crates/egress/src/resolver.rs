//! The sandbox's name server. It asks nobody: a real lookup happens only after a request is allowed.

use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;

use hickory_proto::op::{Message, MessageType, ResponseCode};
use hickory_proto::rr::{RData, Record, RecordType};
use scabbard_core::Problem;
use scabbard_core::host::Host;
use tokio::net::UdpSocket;

use crate::doors::Doors;
use crate::names::is_local;
use crate::{RESOLVER, lock};

/// 198.18.0.0/15 is set aside for testing networks, so no real host is there.
const PREFIX: u8 = 15;
/// No range is both set aside and taken for public, so this is a corner of one that serves nothing on the internet.
const SEEMS_PUBLIC: (Ipv4Addr, u8) = (Ipv4Addr::new(28, 0, 0, 1), 20);
const SECONDS_TO_LIVE: u32 = 3600;

impl Doors {
    pub(crate) fn start(self: &Arc<Self>) -> Result<(), Problem> {
        let started = start(self).and_then(|()| self.follow_listing());
        started.map_err(|error| Problem::new(format!("cannot set up the sandbox's network: {error}")))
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
    if let Some(address) = names.address(&host) {
        return address;
    }
    let is_listed = !doors.listing().ports(&host).is_empty();
    let address = names.free_address(if doors.inside.names_seem_public() { SEEMS_PUBLIC } else { (RESOLVER, PREFIX) });
    names.make_room(is_listed).into_iter().for_each(|stale| doors.close_name(stale));
    doors.open_name(&host, address);
    names.add(&host, address, is_listed);
    address
}
