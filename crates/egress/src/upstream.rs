//! The way out: checked lookups, the user's proxy, TLS, and a pool of connections.

use std::error::Error;
use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::{Arc, OnceLock, RwLock};
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::stream::{FuturesUnordered, StreamExt};
use http::{Request, Response, Uri, header};
use hyper::body::Incoming;
use hyper::rt::{Read, ReadBufCursor, Write};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::legacy::connect::{Connected, Connection};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use scabbard_core::host::{Endpoint, HostPattern, is_public};
use scabbard_core::listing::Listing;
use scabbard_monitor::Permit;
use tokio::io::BufReader;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tower_service::Service;

use crate::body::Outgoing;
use crate::stream::{Stream, probed, quick};

const CONNECT_WITHIN: Duration = Duration::from_secs(30);
/// How long one address has before the next is tried beside it (RFC 8305).
const HEAD_START: Duration = Duration::from_millis(250);
/// rustls asks the kernel for 4 KiB at a time.
const READ_AHEAD: usize = 64 << 10;

pub(crate) struct Upstream {
    dialer: Arc<Dialer>,
    any_version: Client<Connector, Outgoing>,
    /// Only HTTP/1.1 can be upgraded to a WebSocket.
    first_version: Client<Connector, Outgoing>,
}

struct Dialer {
    listing: Arc<RwLock<Listing>>,
    resolve: Vec<(HostPattern, SocketAddr)>,
    proxies: Matcher,
    roots: Vec<u8>,
    tls: OnceLock<Option<ClientConfig>>,
}

#[derive(Clone)]
enum Connector {
    /// To servers, offering these protocols.
    Server(Arc<Dialer>, &'static [&'static str]),
    /// To the user's own proxy, wherever it is.
    Proxy(Arc<Dialer>),
}

struct Link {
    io: TokioIo<Box<dyn Stream>>,
    http2: bool,
    /// The other end is a proxy, which wants whole URLs.
    proxied: bool,
}

#[derive(Debug)]
struct PrivateAddress;

impl Upstream {
    pub(crate) fn new(listing: Arc<RwLock<Listing>>, resolve: Vec<(HostPattern, SocketAddr)>, roots: Vec<u8>) -> Self {
        let dialer = Arc::new(Dialer { listing, resolve, proxies: Matcher::from_env(), roots, tls: OnceLock::new() });
        let client = |protocols| {
            let mut builder = Client::builder(TokioExecutor::new());
            builder.pool_timer(TokioTimer::new()).pool_idle_timeout(Duration::from_secs(30)).pool_max_idle_per_host(32);
            builder
                .http1_max_headers(256)
                .http1_max_buf_size(128 << 10)
                .http2_max_send_buf_size(256 << 10)
                .http2_max_header_list_size(64 << 10);
            builder.build(Connector::Server(Arc::clone(&dialer), protocols))
        };
        Self { any_version: client(&["h2", "http/1.1"]), first_version: client(&["http/1.1"]), dialer }
    }

    pub(crate) async fn send(&self, _: &Permit, request: Request<Outgoing>) -> io::Result<Response<Incoming>> {
        self.send_own(request).await
    }

    /// For a request of the supervisor's own, which no run made.
    pub(crate) async fn send_own(&self, mut request: Request<Outgoing>) -> io::Result<Response<Incoming>> {
        if request.uri().scheme_str() == Some("http")
            && let Some(login) = self.dialer.proxy_for(request.uri())?.as_ref().and_then(Intercept::basic_auth)
        {
            request.headers_mut().insert(header::PROXY_AUTHORIZATION, login.clone());
        }
        let client =
            if request.headers().contains_key(header::UPGRADE) { &self.first_version } else { &self.any_version };
        client.request(request).await.map_err(io::Error::other)
    }

    /// A connection for bytes that are not HTTP.
    pub(crate) async fn stream(&self, _: &Permit, endpoint: &Endpoint, tls: bool) -> io::Result<Box<dyn Stream>> {
        let uri = format!("https://{}:{}", endpoint.host, endpoint.port).parse().map_err(io::Error::other)?;
        let stream = self.dialer.reach(&uri).await?;
        Ok(if tls { self.dialer.secure(endpoint, stream, &[]).await? } else { Link::plain(stream, false) }
            .io
            .into_inner())
    }
}

impl Dialer {
    async fn connect(self: &Arc<Self>, uri: &Uri, protocols: &[&str]) -> io::Result<Link> {
        if uri.scheme_str() == Some("https") {
            return self.secure(&endpoint_of(uri)?, self.reach(uri).await?, protocols).await;
        }
        match self.proxy_for(uri)? {
            Some(proxy) => Ok(Link { proxied: true, ..self.connect_proxy(proxy.uri()).await? }),
            None => Ok(Link::plain(self.reach(uri).await?, false)),
        }
    }

    /// A byte stream to the host, through the user's proxy if one applies.
    async fn reach(self: &Arc<Self>, uri: &Uri) -> io::Result<Box<dyn Stream>> {
        let endpoint = endpoint_of(uri)?;
        if let Some(proxy) = self.proxy_for(uri)? {
            // The proxy does its own lookup. This one only catches a name that is plainly private.
            if self.addresses(&endpoint).await.is_err_and(|error| is_private_address(&error)) {
                return Err(io::Error::other(PrivateAddress));
            }
            let mut tunnel = Tunnel::new(proxy.uri().clone(), Connector::Proxy(Arc::clone(self)));
            if let Some(login) = proxy.basic_auth() {
                tunnel = tunnel.with_auth(login.clone());
            }
            return Ok(tunnel.call(uri.clone()).await.map_err(io::Error::other)?.io.into_inner());
        }
        Ok(Box::new(race(self.addresses(&endpoint).await?).await?))
    }

    async fn connect_proxy(&self, uri: &Uri) -> io::Result<Link> {
        let endpoint = endpoint_of(uri)?;
        let stream =
            Box::new(race(tokio::net::lookup_host((endpoint.host.bare(), endpoint.port)).await?.collect()).await?);
        match uri.scheme_str() {
            Some("http") => Ok(Link::plain(stream, false)),
            Some("https") => self.secure(&endpoint, stream, &[]).await,
            _ => Err(io::Error::other("only http and https proxies are supported")),
        }
    }

    /// The addresses that may be dialled. These very ones are, so a second lookup cannot change them.
    async fn addresses(&self, endpoint: &Endpoint) -> io::Result<Vec<SocketAddr>> {
        if let Some(address) = self.pinned(endpoint) {
            return Ok(vec![address]);
        }
        let found = tokio::net::lookup_host((endpoint.host.bare(), endpoint.port)).await?;
        usable(found.collect(), self.listing.read().is_ok_and(|listing| listing.may_be_private(&endpoint.host)))
    }

    fn pinned(&self, endpoint: &Endpoint) -> Option<SocketAddr> {
        let fits =
            |hosts: &HostPattern| hosts.covers(&endpoint.host) && hosts.port().is_none_or(|port| port == endpoint.port);
        let fitting = self.resolve.iter().filter(|(hosts, _)| fits(hosts));
        fitting.max_by_key(|(hosts, _)| hosts.port().is_some()).map(|(_, address)| *address)
    }

    fn proxy_for(&self, uri: &Uri) -> io::Result<Option<Intercept>> {
        let Some(proxy) = self.proxies.intercept(uri) else { return Ok(None) };
        let endpoint = endpoint_of(uri)?;
        Ok((self.pinned(&endpoint).is_none() && !endpoint.host.is_loopback()).then_some(proxy))
    }

    async fn secure(&self, endpoint: &Endpoint, stream: Box<dyn Stream>, protocols: &[&str]) -> io::Result<Link> {
        let config = self.tls.get_or_init(|| {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(CertificateDer::pem_slice_iter(&self.roots).flatten());
            let builder = ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
            Some(
                builder.with_safe_default_protocol_versions().ok()?.with_root_certificates(roots).with_no_client_auth(),
            )
        });
        let mut config = config.clone().ok_or(io::ErrorKind::Unsupported)?;
        config.alpn_protocols = protocols.iter().map(|protocol| protocol.as_bytes().into()).collect();
        let name = ServerName::try_from(endpoint.host.bare()).map_err(io::Error::other)?;
        let stream =
            TlsConnector::from(Arc::new(config)).connect(name, BufReader::with_capacity(READ_AHEAD, stream)).await?;
        let http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
        Ok(Link::plain(Box::new(stream), http2))
    }
}

fn usable(mut found: Vec<SocketAddr>, may_be_private: bool) -> io::Result<Vec<SocketAddr>> {
    found.retain(|address| may_be_private || is_public(address.ip()));
    if found.is_empty() { Err(io::Error::other(PrivateAddress)) } else { Ok(found) }
}

async fn race(addresses: Vec<SocketAddr>) -> io::Result<TcpStream> {
    let attempt = async |(place, address): (u32, SocketAddr)| {
        if place > 0 {
            tokio::time::sleep(HEAD_START * place).await;
        }
        crate::console::check(address)?;
        TcpStream::connect(address).await
    };
    let mut attempts: FuturesUnordered<_> = (0..).zip(addresses).map(attempt).collect();
    let mut result = Err(io::ErrorKind::NotFound.into());
    while result.is_err()
        && let Some(next) = attempts.next().await
    {
        result = next;
    }
    result.map(quick).map(probed)
}

fn endpoint_of(uri: &Uri) -> io::Result<Endpoint> {
    let port = uri.port_u16().unwrap_or(if uri.scheme_str() == Some("https") { 443 } else { 80 });
    Ok(Endpoint { host: uri.host().unwrap_or_default().parse().map_err(io::Error::other)?, port })
}

/// `error` and what led to it.
pub(crate) fn causes(error: &io::Error) -> impl Iterator<Item = &(dyn Error + 'static)> {
    std::iter::successors(Some(error as &(dyn Error + 'static)), |error| match error.downcast_ref::<io::Error>() {
        Some(wrapper) => wrapper.get_ref().map(|inner| inner as _),
        None => (*error).source(),
    })
}

pub(crate) fn is_private_address(error: &io::Error) -> bool {
    causes(error).any(<dyn Error>::is::<PrivateAddress>)
}

impl std::fmt::Display for PrivateAddress {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("the name has no public address")
    }
}

impl Error for PrivateAddress {}

impl Service<Uri> for Connector {
    type Response = Link;
    type Error = io::Error;
    type Future = Pin<Box<dyn Future<Output = io::Result<Link>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        let this = self.clone();
        let connect = async move {
            match this {
                Self::Server(dialer, protocols) => dialer.connect(&uri, protocols).await,
                Self::Proxy(dialer) => dialer.connect_proxy(&uri).await,
            }
        };
        Box::pin(async { tokio::time::timeout(CONNECT_WITHIN, connect).await? })
    }
}

impl Link {
    fn plain(stream: Box<dyn Stream>, http2: bool) -> Self {
        Self { io: TokioIo::new(stream), http2, proxied: false }
    }
}

impl Connection for Link {
    fn connected(&self) -> Connected {
        let connected = Connected::new().proxy(self.proxied);
        if self.http2 { connected.negotiated_h2() } else { connected }
    }
}

impl Read for Link {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: ReadBufCursor) -> Poll<io::Result<()>> {
        // Many servers end a reply by closing without TLS's farewell. HTTP's own framing notices a real cut.
        Pin::new(&mut self.io).poll_read(context, buffer).map(|result| match result {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(()),
            other => other,
        })
    }
}

impl Write for Link {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn private_addresses_are_dropped_unless_the_user_allows_them() {
        let [public, private] = ["93.184.216.34:443", "169.254.169.254:443"].map(|text| text.parse().unwrap());
        assert_eq!(usable(vec![private, public], false).unwrap(), [public]);
        assert!(is_private_address(&usable(vec![private], false).unwrap_err()));
        assert_eq!(usable(vec![private], true).unwrap(), [private]);
    }
}
