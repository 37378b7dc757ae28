//! Connections to Unix sockets: the sandbox's own, its supervisor's, and those that the user has shown.

use std::io;
use std::os::fd::AsFd;
use std::path::Path;

use rustix::fs::OFlags;
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

use super::Family;
use super::call::{Address, Call, Outcome};
use super::rules::Access;
use crate::ASK_SOCKET;
use crate::files::by_descriptor;

/// `asks` is where the ask socket really lies.
pub(super) fn connect(
    call: &Call,
    address: Address,
    (access, asks): (&Access, &Path),
    family: Family,
) -> io::Result<Outcome> {
    let kind = match call.protocol()?.as_str() {
        "UNIX-STREAM" => SocketType::STREAM,
        "UNIX" => SocketType::SEQPACKET,
        _ => return Err(Errno::AFNOSUPPORT.into()),
    };
    let (address, is_shown, place) = match address {
        Address::Path(path) => {
            let place = call.find(libc::AT_FDCWD, if path == Path::new(ASK_SOCKET) { asks } else { &path }, true)?;
            let is_shown = access.names(&place.path) || place.path == asks;
            if !is_shown && !access.is_writable(&place.path) {
                return Err(Errno::ACCESS.into());
            }
            (SocketAddrUnix::new(by_descriptor(place.handle.as_fd()))?, is_shown, Some(place))
        }
        Address::Abstract(name) => (SocketAddrUnix::new_abstract_name(&name)?, false, None),
        _ => return Err(Errno::INVAL.into()),
    };
    let flags = call.flags()?;
    call.finish_later(move |call| {
        let waiting = if flags.contains(OFlags::NONBLOCK) { SocketFlags::NONBLOCK } else { SocketFlags::empty() };
        let socket = net::socket_with(AddressFamily::UNIX, kind, SocketFlags::CLOEXEC | waiting, None)?;
        net::connect(&socket, &address)?;
        drop(place);
        // A program of the user's may listen in a shared folder too. It sees a connection on which nothing is said.
        if !is_shown && !crate::sys::peer_of(socket.as_fd()).is_ok_and(|peer| family.holds(peer)) {
            return Err(Errno::CONNREFUSED.into());
        }
        call.replace(socket.as_fd(), flags).map(|()| Outcome::Value(0))
    })
}
