//! One connection from the sandbox: finds out what it speaks, and serves that.

use std::convert::Infallible;
use std::io::{self, Cursor};
use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use scabbard_core::action::{Fact, Request};
use scabbard_core::host::{Endpoint, Host};
use scabbard_monitor::Monitor;
use tokio::io::AsyncReadExt;
use tokio_rustls::LazyConfigAcceptor;

use crate::names::SSH;
use crate::notice::notice;
use crate::route::Route;
use crate::stream::Stream;
use crate::{Gate, exchange, ports, tunnel};

const LARGEST_HEAD: u32 = 64 << 10;
/// Past this hyper answers by itself, with the same status and no words.
const LARGEST_READ: u32 = 2 * LARGEST_HEAD;
/// How long a client has to speak before the server is taken to speak first, as SMTP and MySQL do.
const PATIENCE: Duration = Duration::from_millis(200);
const TLS_HANDSHAKE: &[u8] = b"\x16\x03";
const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Protocol {
    Tls,
    Http1,
    Http2,
    Other,
}

pub(crate) async fn serve(gate: Arc<Gate>, monitor: Arc<Monitor>, endpoint: Endpoint, stream: impl Stream + 'static) {
    if endpoint.host.is_loopback() && gate.ports.is_forwarded(endpoint.port) {
        return ports::forward(&gate, &monitor, endpoint.port, stream).await;
    }
    // A client that hangs up or talks nonsense has had no effect.
    let _ = open(gate, Route { monitor, endpoint, tls: false, misnamed: false }, stream).await;
}

async fn open(gate: Arc<Gate>, mut route: Route, stream: impl Stream + 'static) -> io::Result<()> {
    // On a host's web ports a tunnel could reach any other site behind the same address.
    let may_tunnel = gate.doors.listing().names_port(&route.endpoint) && !gate.broker.guards(&route.endpoint);
    let (protocol, stream) = sniff(stream, may_tunnel || route.endpoint.port == SSH).await?;
    if protocol != Protocol::Tls {
        return speak(gate, route, protocol, stream, may_tunnel).await;
    }
    let handshake = LazyConfigAcceptor::new(rustls::server::Acceptor::default(), stream).await?;
    let name = handshake.client_hello().server_name().and_then(|name| name.parse::<Host>().ok());
    // The handshake goes on under a wrong name too, so that the refusal can be read.
    let name = name.unwrap_or_else(|| route.endpoint.host.clone());
    (route.tls, route.misnamed) = (true, !route.leads_to(&name));
    let server = gate.authority.server_for(&name).ok_or(io::ErrorKind::InvalidInput)?;
    let (protocol, stream) = sniff(handshake.into_stream(server).await?, may_tunnel).await?;
    speak(gate, route, protocol, stream, may_tunnel).await
}

async fn speak(
    gate: Arc<Gate>,
    route: Route,
    protocol: Protocol,
    stream: impl Stream + 'static,
    may_tunnel: bool,
) -> io::Result<()> {
    if matches!(protocol, Protocol::Tls | Protocol::Other) {
        let mut action = gate.doors.listing().action(Request::tcp(route.endpoint.clone()));
        action.facts.extend(route.misnamed.then_some(Fact::Misdirected));
        // A person can approve SSH to a host, but no tunnel on a port that carries its web sites or its secret.
        let is_shared = route.endpoint.is_web_port() || gate.broker.guards(&route.endpoint);
        let is_opaque = !may_tunnel && (is_shared || action.is(Fact::Listed));
        action.facts.extend(is_opaque.then_some(Fact::Opaque));
        tunnel::carry(&route.monitor, action, async |permit| {
            Ok((stream, gate.upstream.stream(permit, &route.endpoint, route.tls).await?))
        })
        .await;
        return Ok(());
    }
    let route = Arc::new(route);
    let service = service_fn(move |request| {
        let (gate, route) = (Arc::clone(&gate), Arc::clone(&route));
        async move {
            if head_size(&request) > LARGEST_HEAD as usize {
                let why =
                    format!("scabbard: the request's head is larger than the limit of {} KiB", LARGEST_HEAD >> 10);
                return Ok(notice(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE, &why));
            }
            Ok::<_, Infallible>(exchange::serve(gate, &route, request).await)
        }
    });
    let served = if protocol == Protocol::Http2 {
        let mut server = http2::Builder::new(TokioExecutor::new());
        server.max_header_list_size(LARGEST_READ).max_send_buf_size(128 << 10).auto_date_header(false);
        server.serve_connection(TokioIo::new(stream), service).await
    } else {
        let mut server = http1::Builder::new();
        server.max_buf_size(LARGEST_READ as usize).half_close(true).auto_date_header(false);
        server.serve_connection(TokioIo::new(stream), service).with_upgrades().await
    };
    served.map_err(io::Error::other)
}

/// As HTTP/1.1 spells it.
fn head_size<B>(request: &http::Request<B>) -> usize {
    let target = request.uri().path_and_query().map_or(0, |target| target.as_str().len());
    let fields = request.headers().iter().map(|(name, value)| name.as_str().len() + value.len() + ": \r\n".len());
    request.method().as_str().len() + target + "  HTTP/1.1\r\n\r\n".len() + fields.sum::<usize>()
}

/// Reads just enough to know the protocol, and returns the stream with those bytes put back.
async fn sniff<S: Stream>(mut stream: S, may_be_silent: bool) -> io::Result<(Protocol, impl Stream + use<S>)> {
    let mut start = Vec::with_capacity(512);
    let protocol = loop {
        let read = stream.read_buf(&mut start);
        let count = if may_be_silent { tokio::time::timeout(PATIENCE, read).await.ok() } else { Some(read.await) };
        match (count.transpose()?, recognise(&start)) {
            (Some(0), _) if start.is_empty() => return Err(io::ErrorKind::UnexpectedEof.into()),
            (_, Some(protocol)) => break protocol,
            (None | Some(0), None) => break Protocol::Other,
            _ => {}
        }
    };
    let (reader, writer) = tokio::io::split(stream);
    Ok((protocol, tokio::io::join(Cursor::new(start).chain(reader), writer)))
}

/// `None` while it could still be several.
fn recognise(start: &[u8]) -> Option<Protocol> {
    for (mark, protocol) in [(TLS_HANDSHAKE, Protocol::Tls), (HTTP2_PREFACE, Protocol::Http2)] {
        if start.starts_with(mark) {
            return Some(protocol);
        }
    }
    let line = start.split(|byte| *byte == b'\n').next().unwrap_or_default();
    let method = line.split(|byte| *byte == b' ').next().unwrap_or_default();
    let is_method = method.len() < 24 && method.iter().all(|byte| byte.is_ascii_alphabetic() || *byte == b'-');
    if line.len() < start.len() {
        let version = line.trim_ascii_end().rsplit(|byte| *byte == b' ').next().unwrap_or_default();
        Some(if is_method && version.starts_with(b"HTTP/1.") { Protocol::Http1 } else { Protocol::Other })
    } else if is_method || TLS_HANDSHAKE.starts_with(start) {
        (line.len() > LARGEST_HEAD as usize).then_some(Protocol::Http1)
    } else {
        Some(Protocol::Other)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn protocols_are_told_apart_by_their_first_bytes() {
        for (start, expected) in [
            (&b"\x16"[..], None),
            (b"\x16\x03\x01", Some(Protocol::Tls)),
            (b"GET /a HT", None),
            (b"GET /a HTTP/1.1\r\n", Some(Protocol::Http1)),
            (b"PRI * HTTP/2.0\r\n", Some(Protocol::Http2)),
            (b"SSH-2.0-OpenSSH\r\n", Some(Protocol::Other)),
            (b"GET key\r\n", Some(Protocol::Other)),
            (b"\0\0\0\x08\x04\xd2\x16/", Some(Protocol::Other)),
        ] {
            assert_eq!(recognise(start), expected, "{start:?}");
        }
    }
}
