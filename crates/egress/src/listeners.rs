//! The listening sockets: for the proxy, and for forwarded and published ports.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use scabbard_core::Problem;
use scabbard_core::action::{Fact, Request};
use scabbard_core::host::{Endpoint, Host};
use tokio::net::{TcpListener, TcpSocket, TcpStream};

use crate::stream::quick;
use crate::{Gate, connection, tunnel};

const LOOPBACK: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];

/// Serves connections to `address`, inside, as connections to `endpoint`.
pub(crate) fn proxy(gate: &Arc<Gate>, address: SocketAddr, endpoint: Endpoint) -> io::Result<()> {
    accept(gate, gate.inside.listen_tcp(address)?, move |gate, stream| {
        connection::serve(gate, endpoint.clone(), stream)
    })
}

/// Listens for the listed hosts that are reached without a lookup.
pub(crate) fn for_addresses(gate: &Arc<Gate>) -> io::Result<()> {
    let hosts: BTreeSet<_> = gate.listing.patterns().filter_map(|pattern| pattern.host()).collect();
    let mut taken = BTreeSet::new();
    for host in hosts {
        let addresses = match host.address() {
            Some(address @ IpAddr::V4(v4)) if !v4.is_loopback() => gate.inside.route(v4, 32).map(|()| vec![address])?,
            Some(address) if !address.is_loopback() => {
                return Err(io::Error::other(format!("{host} is an IPv6 address; give it a name with --resolve")));
            }
            Some(address) => vec![address],
            None if host.is_loopback() => LOOPBACK.into(),
            None => continue,
        };
        for port in gate.listing.ports(host) {
            let fresh = addresses.iter().filter(|address| taken.insert((**address, port)));
            on_each(fresh.copied(), port, |address| proxy(gate, address, Endpoint { host: host.clone(), port }))?;
        }
    }
    Ok(())
}

/// Lets the sandbox reach `port` on the user's localhost.
pub(crate) fn forward(gate: &Arc<Gate>, port: u16) -> io::Result<()> {
    on_each(LOOPBACK, port, |address| {
        accept(gate, gate.inside.listen_tcp(address)?, move |gate, inner| async move {
            let addresses = LOOPBACK.map(|address| SocketAddr::new(address, port));
            let dial = TcpStream::connect(addresses.as_slice());
            tunnel::carry(&gate, local_action(&gate, port), async |_| Ok((inner, quick(dial.await?)))).await;
        })
    })
}

/// Lets the user reach the sandbox's `port` on localhost.
pub(crate) fn publish(gate: &Arc<Gate>, port: u16) -> Result<(), Problem> {
    let published = on_each(LOOPBACK, port, |address| {
        accept(gate, std::net::TcpListener::bind(address)?, move |gate, outer| async move {
            let dial = async |address: IpAddr| {
                TcpSocket::from_std_stream(gate.inside.socket(address.is_ipv6())?).connect((address, port).into()).await
            };
            let [v4, v6] = LOOPBACK;
            let inner = async { if let Ok(stream) = dial(v4).await { Ok(stream) } else { dial(v6).await } };
            tunnel::carry(&gate, local_action(&gate, port), async |_| Ok((quick(inner.await?), outer))).await;
        })
    });
    published.map_err(|error| {
        Problem::new(format!("cannot publish port {port}: {error}")).hint("stop what uses the port, or choose another")
    })
}

fn local_action(gate: &Gate, port: u16) -> scabbard_core::action::Action {
    gate.listing.action(Request::tcp(Endpoint { host: Host::localhost(), port })).with(Fact::Forwarded)
}

/// A machine without IPv6 does without that address.
fn on_each(
    addresses: impl IntoIterator<Item = IpAddr>,
    port: u16,
    listen: impl Fn(SocketAddr) -> io::Result<()>,
) -> io::Result<()> {
    addresses.into_iter().try_for_each(|address| match listen((address, port).into()) {
        Err(error) if address.is_ipv6() && error.kind() != ErrorKind::AddrInUse => Ok(()),
        other => other,
    })
}

fn accept<F>(
    gate: &Arc<Gate>,
    listener: std::net::TcpListener,
    serve: impl Fn(Arc<Gate>, TcpStream) -> F + Send + 'static,
) -> io::Result<()>
where
    F: Future<Output = ()> + Send + 'static,
{
    listener.set_nonblocking(true)?;
    let (listener, gate) = (TcpListener::from_std(listener)?, Arc::clone(gate));
    tokio::spawn(async move {
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                // Out of descriptors: some may come free.
                tokio::time::sleep(Duration::from_millis(50)).await;
                continue;
            };
            let turn = Arc::clone(&gate.connections).acquire_owned().await;
            let work = serve(Arc::clone(&gate), quick(stream));
            tokio::spawn(async move {
                work.await;
                drop(turn);
            });
        }
    });
    Ok(())
}
