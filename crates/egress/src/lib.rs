//! The egress gate: a transparent proxy that has the monitor decide every request, and swaps placeholders for secrets.
//!
//! The sandbox has no route out. Its resolver gets a made-up local address for every name, and the listeners on those
//! addresses are served from here.

mod admission;
mod authority;
mod body;
mod broker;
mod client;
mod connection;
mod console;
mod content;
mod doors;
mod exchange;
mod forge;
mod head;
mod model;
mod names;
mod notice;
mod ports;
mod relay;
mod reply;
mod resolver;
mod route;
mod stream;
mod tunnel;
mod upload;
mod upstream;
mod webhook;
mod websocket;

use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpStream, UdpSocket};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use scabbard_core::Problem;
use scabbard_core::host::{Endpoint, Host, HostPattern};
use scabbard_core::listing::Listing;
use scabbard_monitor::{Monitor, Offer};
use tokio::net::UnixStream;
use tokio::sync::{RwLock, Semaphore};

pub use crate::authority::Authority;
pub use crate::broker::{Broker, Place, Secret, SignIn, TokenStore, Tokens};
pub use crate::client::Client;
pub use crate::console::ConsolePort;
pub use crate::content::classify_stated;
use crate::doors::{Doors, Serve};
use crate::forge::Forge;
pub use crate::forge::{FORGE_SECRET, Login, Remote};
use crate::ports::Ports;
pub use crate::ports::forward_offer;
pub use crate::relay::relay;
use crate::upstream::Upstream;
pub use crate::webhook::Webhook;

/// Where the sandbox's resolver must ask.
pub const RESOLVER: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);

/// The connections to one address.
pub type Arrivals = futures_util::stream::BoxStream<'static, io::Result<tokio::net::TcpStream>>;

/// The sandbox's network, as far as the proxy needs it.
pub trait Inside: Send + Sync {
    /// Whether names get addresses that look public. Tool servers that fetch for a model refuse all others.
    fn names_seem_public(&self) -> bool;
    /// Makes an address, and the rest of its subnet, local to the sandbox.
    fn route(&self, address: Ipv4Addr, prefix: u8) -> io::Result<()>;
    fn listen_tcp(&self, address: SocketAddr) -> io::Result<Arrivals>;
    fn listen_udp(&self, address: SocketAddr) -> io::Result<UdpSocket>;
    /// A socket that is not yet connected, and does not block.
    fn socket(&self, ipv6: bool) -> io::Result<TcpStream>;
}

pub struct Settings {
    pub listing: Listing,
    /// Addresses to dial in place of a lookup.
    pub resolve: Vec<(HostPattern, SocketAddr)>,
    pub publish: Vec<u16>,
    /// Ports that are forwarded once a person has taken the offer.
    pub offered: Vec<(u16, Offer)>,
    /// The project's repository, and how to sign in to it if that is to be offered.
    pub forge: Option<(Remote, Option<Login>)>,
    /// The certificates, as PEM, that a server's must chain to.
    pub roots: Vec<u8>,
}

/// The proxy of a run and of those nested in it. It serves until the Tokio runtime that started it ends.
#[derive(Clone)]
pub struct Egress(Arc<Gate>);

/// What every connection shares.
struct Gate {
    monitor: Arc<Monitor>,
    doors: Arc<Doors>,
    ports: Ports,
    authority: Authority,
    broker: Broker,
    upstream: Upstream,
    forge: Option<Forge>,
    /// The bytes that may be read ahead of decisions. The model has its own, so that nothing else can starve it.
    room_for_bodies: Arc<Semaphore>,
    room_for_prompts: Arc<Semaphore>,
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
        let forward = settings.listing.forward.clone();
        let gate = Arc::new_cyclic(|gate| {
            let doors = Doors::new(inside, settings.listing, own_connections(Weak::clone(gate)));
            Gate {
                upstream: Upstream::new(Arc::clone(&doors.listing), settings.resolve, settings.roots),
                forge: settings.forge.map(|(remote, login)| Forge::new(remote, login)),
                room_for_bodies: Semaphore::new(32 * content::LARGEST).into(),
                room_for_prompts: Semaphore::new(2 * model::LARGEST).into(),
                renewals: RwLock::new(()),
                ports: Ports::default(),
                monitor,
                doors,
                authority,
                broker,
            }
        });
        gate.doors.start()?;
        let this = Self(gate);
        forward.into_iter().try_for_each(|port| this.forward(port, None))?;
        settings.offered.into_iter().try_for_each(|(port, offer)| this.forward(port, Some(offer)))?;
        settings.publish.into_iter().try_for_each(|port| ports::publish(&this.0, port))?;
        Ok(this)
    }

    pub fn broker(&self) -> &Broker {
        &self.0.broker
    }

    /// Lets connections to `hosts` reach the monitor on whichever port they name, and with `private` to any address.
    pub fn open(&self, hosts: &HostPattern, private: bool) -> Result<(), Problem> {
        let before = self.0.doors.listing().clone();
        let set = |listing| *self.0.doors.listing.write().unwrap_or_else(PoisonError::into_inner) = listing;
        let mut after = before.clone();
        after.opened.push(hosts.clone());
        after.private.extend(private.then(|| hosts.clone()));
        set(after);
        let failed = |error| Problem::new(format!("cannot open the way to {hosts}: {error}"));
        self.0.doors.follow_listing().inspect_err(|_| set(before)).map_err(failed)
    }

    /// Forwards `port`. With `offer`, only while a person's yes to that holds.
    pub fn forward(&self, port: u16, offer: Option<Offer>) -> Result<(), Problem> {
        ports::open(&self.0, port, offer).map_err(|error| {
            Problem::new(format!("cannot forward port {port}: {error}")).hint("stop what uses the port in the sandbox")
        })
    }

    /// Serves a connection that the nested run of `monitor` made to `endpoint`.
    pub async fn serve(&self, monitor: Arc<Monitor>, endpoint: Endpoint, stream: UnixStream) {
        // It reaches no port that the enclosing sandbox could not.
        if self.0.doors.leads_to(&endpoint) {
            let _turn = self.0.doors.connections.acquire().await;
            connection::serve(Arc::clone(&self.0), monitor, endpoint, stream).await;
        }
    }

    /// Waits for a sign-in that is being renewed, whose new tokens would be lost.
    pub async fn finish(&self) {
        let _ = tokio::time::timeout(std::time::Duration::from_secs(10), self.0.renewals.write()).await;
    }

    /// Names that were looked up but never connected to, which is all that shows of a port that is not listed.
    pub fn unreached(&self) -> Vec<Host> {
        lock(&self.0.doors.names).unreached()
    }
}

fn own_connections(gate: Weak<Gate>) -> Serve {
    Box::new(move |endpoint, stream| {
        let gate = gate.upgrade();
        Box::pin(async move {
            if let Some(gate) = gate {
                connection::serve(Arc::clone(&gate), Arc::clone(&gate.monitor), endpoint, stream).await;
            }
        })
    })
}

/// Nothing that this crate's locks guard can be left half-changed by a panic.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
