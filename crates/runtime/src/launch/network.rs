//! A sandbox's network, as the egress gate knows it.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpStream, UdpSocket};

use futures_util::StreamExt;
use scabbard_egress::{Arrivals, Inside};
use scabbard_sandbox::{Control, Listener};

/// Joins the two gates, which do not know each other.
pub(crate) struct Network {
    pub control: Control,
    pub is_a_servers: bool,
}

impl Inside for Network {
    fn names_seem_public(&self) -> bool {
        self.is_a_servers
    }

    fn route(&self, address: Ipv4Addr, prefix: u8) -> io::Result<()> {
        self.control.route(address, prefix)
    }

    fn listen_tcp(&self, address: SocketAddr) -> io::Result<Arrivals> {
        let next = async |listener: Listener| Some((listener.accept().await, listener));
        Ok(futures_util::stream::unfold(self.control.listen_tcp(address)?, next).boxed())
    }

    fn listen_udp(&self, address: SocketAddr) -> io::Result<UdpSocket> {
        self.control.listen_udp(address)
    }

    fn socket(&self, ipv6: bool) -> io::Result<TcpStream> {
        self.control.socket(ipv6)
    }
}
