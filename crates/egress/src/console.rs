//! Keeps every sandbox from a console's port, whatever forwards or resolves to it.
//!
//! A console holds a name in the kernel's abstract namespace, which is gone with its process and which no sandbox sees.
//! Only Linux has that, so elsewhere no console starts.

use std::io;
use std::net::SocketAddr;
use std::os::unix::net::{self, UnixDatagram};

/// Marks a port of localhost as a console's, until it is dropped.
pub struct ConsolePort(#[expect(dead_code, reason = "it only holds the name")] UnixDatagram);

impl ConsolePort {
    pub fn claim(port: u16) -> io::Result<Self> {
        UnixDatagram::bind_addr(&name(port)?).map(Self)
    }
}

/// Fails if a console listens at `address`.
pub(crate) fn check(address: SocketAddr) -> io::Result<()> {
    let ip = address.ip().to_canonical();
    if (ip.is_loopback() || ip.is_unspecified())
        && let Ok(name) = name(address.port())
        && UnixDatagram::unbound()?.connect_addr(&name).is_ok()
    {
        return Err(io::Error::other("that is the port of Scabbard's console, which no sandbox may reach"));
    }
    Ok(())
}

#[cfg(target_os = "linux")]
fn name(port: u16) -> io::Result<net::SocketAddr> {
    use std::os::linux::net::SocketAddrExt;
    net::SocketAddr::from_abstract_name(format!("scabbard console {port}"))
}

#[cfg(not(target_os = "linux"))]
fn name(_: u16) -> io::Result<net::SocketAddr> {
    Err(io::Error::new(io::ErrorKind::Unsupported, "that needs Linux; use a Linux virtual machine, or a container"))
}
