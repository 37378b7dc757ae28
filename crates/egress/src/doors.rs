//! The listening sockets inside a sandbox. Each stands for one endpoint.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::{Arc, Mutex, PoisonError, RwLock, RwLockReadGuard};
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::{StreamExt, poll_fn};
use scabbard_core::Problem;
use scabbard_core::host::{Endpoint, Host};
use scabbard_core::listing::Listing;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::Semaphore;
use tokio::task::AbortHandle;

use crate::names::{Names, USUAL_PORTS, is_local};
use crate::stream::quick;
use crate::{Arrivals, Inside, lock};

pub(crate) const LOOPBACK: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];
/// Connections from the sandbox that are served at once. More wait their turn.
const MOST_CONNECTIONS: usize = 1024;

pub(crate) type Serve = Box<dyn Fn(Endpoint, TcpStream) -> BoxFuture<'static, ()> + Send + Sync>;

pub(crate) struct Doors {
    pub inside: Box<dyn Inside>,
    pub listing: Arc<RwLock<Listing>>,
    pub names: Mutex<Names>,
    pub connections: Arc<Semaphore>,
    open: Mutex<BTreeMap<SocketAddr, AbortHandle>>,
    serve: Serve,
}

impl Doors {
    pub(crate) fn new(inside: Box<dyn Inside>, listing: Listing, serve: Serve) -> Arc<Self> {
        let (listing, connections) = (Arc::new(listing.into()), Arc::new(Semaphore::new(MOST_CONNECTIONS)));
        Arc::new(Self { inside, listing, connections, serve, names: Mutex::default(), open: Mutex::default() })
    }

    pub(crate) fn listing(&self) -> RwLockReadGuard<'_, Listing> {
        self.listing.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// Opens what the listing names and is not yet open.
    pub(crate) fn follow_listing(self: &Arc<Self>) -> io::Result<()> {
        let listing = self.listing().clone();
        for host in listing.patterns().filter_map(|pattern| pattern.host()) {
            let addresses = match host.address() {
                Some(address) if address.is_loopback() => vec![address],
                Some(IpAddr::V4(address)) => {
                    let is_routed = lock(&self.open).keys().any(|open| open.ip() == address);
                    if is_routed { Ok(()) } else { self.inside.route(address, 32) }.map(|()| vec![address.into()])?
                }
                Some(_) => {
                    return Err(io::Error::other(format!("{host} is an IPv6 address; give it a name with --resolve")));
                }
                None if host.is_loopback() => LOOPBACK.into(),
                None => continue,
            };
            for port in listing.ports(host) {
                on_each(&addresses, port, |address| self.open(address, Endpoint { host: host.clone(), port }))?;
            }
        }
        let known = lock(&self.names).addresses();
        known.into_iter().for_each(|(host, address)| self.open_name(&host, address));
        Ok(())
    }

    pub(crate) fn open_name(self: &Arc<Self>, host: &Host, address: Ipv4Addr) {
        let ports = self.listing().ports(host);
        for port in ports.into_iter().chain(USUAL_PORTS) {
            // A server of the sandbox's own may have the port on every address. It then gets these connections.
            let _ = self.open((address, port).into(), Endpoint { host: host.clone(), port });
        }
    }

    /// Frees the descriptors of a name. Connections that were made to it go on.
    pub(crate) fn close_name(&self, address: Ipv4Addr) {
        let ports = SocketAddr::from((address, 0))..=SocketAddr::from((address, u16::MAX));
        lock(&self.open).extract_if(ports, |_, _| true).for_each(|(_, task)| task.abort());
    }

    pub(crate) fn open_loopback(self: &Arc<Self>, port: u16) -> io::Result<()> {
        on_each(&LOOPBACK, port, |address| self.open(address, Endpoint { host: Host::localhost(), port }))
    }

    /// Leaves the port to the sandbox's own servers.
    pub(crate) fn close_loopback(&self, port: u16) {
        LOOPBACK
            .iter()
            .filter_map(|address| lock(&self.open).remove(&(*address, port).into()))
            .for_each(|task| task.abort());
    }

    /// Whether a program in the sandbox could connect to `endpoint`.
    pub(crate) fn leads_to(&self, endpoint: &Endpoint) -> bool {
        let Endpoint { host, port } = endpoint;
        match host.address().or(host.is_loopback().then_some(Ipv4Addr::LOCALHOST.into())) {
            Some(address) => lock(&self.open).contains_key(&(address, *port).into()),
            None => !is_local(host) && (USUAL_PORTS.contains(port) || self.listing().ports(host).contains(port)),
        }
    }

    /// Has `serve` take the connections to `port` on this process's localhost.
    pub(crate) fn publish<F>(
        self: &Arc<Self>,
        port: u16,
        serve: impl Fn(TcpStream) -> F + Send + Clone + 'static,
    ) -> Result<(), Problem>
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let listen = |address| {
            let listener = std::net::TcpListener::bind(address)?;
            listener.set_nonblocking(true)?;
            let listener = TcpListener::from_std(listener)?;
            let arrivals = poll_fn(move |context| listener.poll_accept(context).map(|it| Some(it.map(|it| it.0))));
            self.accept(arrivals.boxed(), serve.clone());
            Ok(())
        };
        on_each(&LOOPBACK, port, listen).map_err(|error| {
            Problem::new(format!("cannot publish port {port}: {error}"))
                .hint("stop what uses the port, or choose another")
        })
    }

    /// Connects to `port` on the sandbox's localhost.
    pub(crate) async fn enter(&self, port: u16) -> io::Result<TcpStream> {
        let dial = async |address: IpAddr| {
            TcpSocket::from_std_stream(self.inside.socket(address.is_ipv6())?).connect((address, port).into()).await
        };
        let [v4, v6] = LOOPBACK;
        if let Ok(stream) = dial(v4).await { Ok(quick(stream)) } else { dial(v6).await.map(quick) }
    }

    fn open(self: &Arc<Self>, address: SocketAddr, endpoint: Endpoint) -> io::Result<()> {
        if lock(&self.open).contains_key(&address) {
            return Ok(());
        }
        let this = Arc::clone(self);
        let task = self.accept(self.inside.listen_tcp(address)?, move |stream| {
            lock(&this.names).reached(&endpoint.host);
            (this.serve)(endpoint.clone(), stream)
        });
        lock(&self.open).insert(address, task);
        Ok(())
    }

    fn accept<F>(&self, mut arrivals: Arrivals, serve: impl Fn(TcpStream) -> F + Send + 'static) -> AbortHandle
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let connections = Arc::clone(&self.connections);
        let task = tokio::spawn(async move {
            while let Some(arrival) = arrivals.next().await {
                let Ok(stream) = arrival else {
                    // Out of descriptors: some may come free.
                    tokio::time::sleep(Duration::from_millis(50)).await;
                    continue;
                };
                let turn = Arc::clone(&connections).acquire_owned().await;
                let work = serve(quick(stream));
                tokio::spawn(async move {
                    work.await;
                    drop(turn);
                });
            }
        });
        task.abort_handle()
    }
}

/// A machine without IPv6 does without that address.
fn on_each(addresses: &[IpAddr], port: u16, listen: impl Fn(SocketAddr) -> io::Result<()>) -> io::Result<()> {
    addresses.iter().try_for_each(|address| match listen((*address, port).into()) {
        Err(error) if address.is_ipv6() && error.kind() != ErrorKind::AddrInUse => Ok(()),
        other => other,
    })
}
