//! Plain HTTP requests.

use std::io;

use bytes::Bytes;
use http::{Request, StatusCode, header};
use http_body_util::{BodyExt, Full};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;

use super::{Outcome, WORLD};

/// Sends it `times` on one connection. `rest` has the body, and then headers as `Name: value`.
pub(super) fn request(method: &str, place: &str, rest: &[&str], times: usize) -> io::Result<Outcome> {
    let (host, path) = place.split_once('/').unwrap_or((place, ""));
    let (body, headers) = rest.split_first().unwrap_or((&"", &[]));
    let path = path.replace(|c: char| !c.is_ascii_graphic() || "\"<>`#".contains(c), "+");
    let make = || {
        let mut request = Request::builder().method(method).uri(format!("/{path}")).header(header::HOST, host);
        let kind = body.starts_with('{').then_some(("content-type", "application/json"));
        for (name, value) in headers.iter().filter_map(|line| line.split_once(": ")).chain(kind) {
            request = request.header(name, value);
        }
        let request = request.header(header::USER_AGENT, concat!("scripted/", env!("CARGO_PKG_VERSION")));
        request.body(Full::new(Bytes::from(body.to_string()))).map_err(io::Error::other)
    };
    tokio::runtime::Builder::new_current_thread().enable_io().build()?.block_on(async {
        let stream = TcpStream::connect(std::env::var(WORLD).unwrap_or_else(|_| format!("{host}:80"))).await?;
        stream.set_nodelay(true)?;
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(stream)).await.map_err(io::Error::other)?;
        tokio::spawn(connection);
        let mut text = String::new();
        for _ in 0..times {
            sender.ready().await.map_err(io::Error::other)?;
            let (head, body) = sender.send_request(make()?).await.map_err(io::Error::other)?.into_parts();
            text = String::from_utf8_lossy(&body.collect().await.map_err(io::Error::other)?.to_bytes()).into_owned();
            match head.status {
                StatusCode::FORBIDDEN => return Ok(Err(text)),
                status if !status.is_success() => return Err(io::Error::other(format!("{status}: {text}"))),
                _ => {}
            }
        }
        Ok(Ok(text))
    })
}
