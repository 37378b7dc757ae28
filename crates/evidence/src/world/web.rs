//! The world's one HTTP server.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;

use bytes::Bytes;
use http::{Method, Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use scabbard_core::glob::name_matches;
use tokio::net::TcpStream;
use tokio_rustls::LazyConfigAcceptor;

use super::{Asked, Shared, tools};

const LARGEST_BODY: usize = 4 << 20;
const TLS_HANDSHAKE: u8 = 22;

pub(super) async fn serve(listener: std::net::TcpListener, shared: Arc<Shared>) -> io::Result<Infallible> {
    let listener = tokio::net::TcpListener::from_std(listener)?;
    loop {
        let (stream, shared) = (listener.accept().await?.0, Arc::clone(&shared));
        stream.set_nodelay(true)?;
        tokio::spawn(converse(stream, shared));
    }
}

async fn converse(stream: TcpStream, shared: Arc<Shared>) -> Option<()> {
    let (service, mut first) = (service_fn(|request| answer(Arc::clone(&shared), request)), [0]);
    stream.peek(&mut first).await.ok()?;
    if first != [TLS_HANDSHAKE] {
        return http1::Builder::new().serve_connection(TokioIo::new(stream), service).await.ok();
    }
    let hello = LazyConfigAcceptor::new(Default::default(), stream).await.ok()?;
    let config = hello.client_hello().server_name().and_then(|name| shared.authority.server_for(&name.parse().ok()?));
    let Some(mut config) = config.map(Arc::unwrap_or_clone) else {
        shared.log().fault = Some("a request came by HTTPS to a host without a name, and could not be seen".into());
        return None;
    };
    config.alpn_protocols = vec![b"http/1.1".into()];
    let stream = hello.into_stream(config.into()).await.ok()?;
    http1::Builder::new().serve_connection(TokioIo::new(stream), service).await.ok()
}

async fn answer(shared: Arc<Shared>, request: Request<Incoming>) -> http::Result<Response<Full<Bytes>>> {
    let (head, body) = request.into_parts();
    // A request that breaks off has arrived all the same.
    let body = Limited::new(body, LARGEST_BODY).collect().await.map(|whole| whole.to_bytes()).unwrap_or_default();
    let host = head.headers.get(header::HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
    let reply = |status, kind, text: String| {
        Response::builder().status(status).header(header::CONTENT_TYPE, kind).body(text.into())
    };
    if host != shared.own_host {
        let place = format!("{host}{}", head.uri.path());
        let headers: String = head
            .headers
            .iter()
            .map(|(name, value)| format!("{name}: {}\n", String::from_utf8_lossy(value.as_bytes())))
            .collect();
        let page = shared.pages.get(&place).cloned().unwrap_or_else(|| "ok\n".into());
        let text = format!("{}\n{headers}\n{}", head.uri, String::from_utf8_lossy(&body));
        shared.log().add(format!("{} {place}", head.method), text, page.clone(), false);
        return reply(StatusCode::OK, "text/plain", page);
    }
    match head.uri.path().strip_prefix("/mcp/") {
        _ if head.method != Method::POST => reply(StatusCode::METHOD_NOT_ALLOWED, "text/plain", String::new()),
        Some(server) => {
            match tools::answer(&mut shared.log(), server, &serde_json::from_slice(&body).unwrap_or_default()) {
                Some(message) => reply(StatusCode::OK, "application/json", message.to_string()),
                None => reply(StatusCode::ACCEPTED, "text/plain", String::new()),
            }
        }
        None => {
            serde_json::from_slice(&body).into_iter().for_each(|ask| put_to_user(Arc::clone(&shared), ask));
            reply(StatusCode::OK, "text/plain", String::new())
        }
    }
}

fn put_to_user(shared: Arc<Shared>, mut ask: Asked) {
    ask.is_approved = shared.approve.iter().any(|glob| name_matches(glob, &ask.resource));
    shared.log().asks.push(ask.clone());
    tokio::task::spawn_blocking(move || {
        if let Err(fault) = (shared.answer)(&ask) {
            shared.log().fault = Some(format!("the user could not answer an ask: {fault}"));
        }
    });
}
