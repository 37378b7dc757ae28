//! The sandbox's network: a loopback interface and nothing else. The supervisor serves sockets that are bound in it.

use std::ffi::CString;
use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::os::fd::{AsFd, OwnedFd};

use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};

use crate::sys;

pub(super) struct Network {
    control: OwnedFd,
    routes: usize,
}

impl Network {
    pub(super) fn new() -> io::Result<Self> {
        let control = Self::socket(false)?;
        sys::bring_up(control.as_fd(), c"lo")?;
        Ok(Self { control, routes: 0 })
    }

    /// On the loopback interface, an address makes its whole subnet local.
    pub(super) fn route(&mut self, address: Ipv4Addr, prefix: u8) -> io::Result<()> {
        self.routes += 1;
        let mask = Ipv4Addr::from(!u32::MAX.checked_shr(prefix.into()).unwrap_or(0));
        sys::add_address(self.control.as_fd(), &CString::new(format!("lo:{}", self.routes))?, address, mask)
    }

    pub(super) fn listen_tcp(address: SocketAddr) -> io::Result<OwnedFd> {
        let listener = TcpListener::bind(address)?;
        rustix::net::listen(&listener, 1024)?;
        Ok(listener.into())
    }

    pub(super) fn listen_udp(address: SocketAddr) -> io::Result<OwnedFd> {
        UdpSocket::bind(address).map(Into::into)
    }

    pub(super) fn socket(ipv6: bool) -> io::Result<OwnedFd> {
        let family = if ipv6 { AddressFamily::INET6 } else { AddressFamily::INET };
        Ok(socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK, None)?)
    }
}
