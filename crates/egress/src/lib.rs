//! The egress gate: a transparent proxy that has the monitor decide every request, and swaps placeholders for secrets.
//!
//! The sandbox has no route out. Its resolver gets a made-up local address for every name, and the listeners on those
//! addresses are served from here.

mod authority;
mod body;
mod broker;
mod classify;
mod connection;
mod exchange;
mod listeners;
mod meter;
mod resolver;
mod route;
mod stream;
mod tunnel;
mod upstream;
mod websocket;

use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use scabbard_core::Problem;
use scabbard_core::host::{Host, HostPattern};
use scabbard_core::listing::Listing;
use scabbard_monitor::Monitor;
use tokio::sync::{RwLock, Semaphore};

pub use crate::authority::Authority;
pub use crate::broker::{Broker, Place, Secret, SignIn, TokenStore, Tokens};
use crate::meter::Meter;
use crate::resolver::Names;
use crate::upstream::Upstream;

/// Where the sandbox's resolver must ask.
pub const RESOLVER: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);

/// Connections from the sandbox that are served at once. More wait their turn.
const MOST_CONNECTIONS: usize = 1024;

/// The sandbox's network, as far as the proxy needs it.
pub trait Inside: Send + Sync {
    /// Makes an address, and the rest of its subnet, local to the sandbox.
    fn route(&self, address: Ipv4Addr, prefix: u8) -> io::Result<()>;
    fn listen_tcp(&self, address: SocketAddr) -> io::Result<TcpListener>;
    fn listen_udp(&self, address: SocketAddr) -> io::Result<UdpSocket>;
    /// A socket that is not yet connected, and does not block.
    fn socket(&self, ipv6: bool) -> io::Result<TcpStream>;
}

pub struct Settings {
    pub listing: Listing,
    /// Addresses to dial in place of a lookup.
    pub resolve: Vec<(HostPattern, SocketAddr)>,
    pub forward: Vec<u16>,
    pub publish: Vec<u16>,
    pub max_upload: Option<u64>,
    /// The certificates, as PEM, that a server's must chain to.
    pub roots: Vec<u8>,
}

/// One run's proxy. It serves until the Tokio runtime that started it ends.
pub struct Egress(Arc<Gate>);

/// What every connection shares.
struct Gate {
    monitor: Arc<Monitor>,
    inside: Box<dyn Inside>,
    listing: Arc<Listing>,
    authority: Authority,
    broker: Broker,
    upstream: Upstream,
    meter: Meter,
    names: Mutex<Names>,
    connections: Arc<Semaphore>,
    /// Held, shared, by each renewal of a sign-in.
    renewals: RwLock<()>,
}

impl Egress {
    pub fn start(
        settings: Settings,
        authority: Authority,
        broker: Broker,
        monitor: Arc<Monitor>,
        inside: Box<dyn Inside>,
    ) -> Result<Self, Problem> {
        let listing = Arc::new(settings.listing);
        let gate = Arc::new(Gate {
            upstream: Upstream::new(Arc::clone(&listing), settings.resolve, settings.roots),
            meter: Meter::new(settings.max_upload),
            names: Mutex::default(),
            connections: Arc::new(Semaphore::new(MOST_CONNECTIONS)),
            renewals: RwLock::new(()),
            monitor,
            inside,
            listing,
            authority,
            broker,
        });
        let failed = |error| Problem::new(format!("cannot set up the sandbox's network: {error}"));
        resolver::start(&gate).map_err(failed)?;
        listeners::for_addresses(&gate).map_err(failed)?;
        settings.forward.into_iter().try_for_each(|port| listeners::forward(&gate, port)).map_err(failed)?;
        settings.publish.into_iter().try_for_each(|port| listeners::publish(&gate, port))?;
        Ok(Self(gate))
    }

    /// Waits for a sign-in that is being renewed, whose new tokens would be lost.
    pub async fn finish(&self) {
        let _ = tokio::time::timeout(std::time::Duration::from_secs(10), self.0.renewals.write()).await;
    }

    /// Names that were looked up but never connected to, which is all that shows of a port that is not listed.
    pub fn unreached(&self) -> Vec<Host> {
        lock(&self.0.names).unreached()
    }
}

/// Nothing that this crate's locks guard can be left half-changed by a panic.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
