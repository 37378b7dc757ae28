//! Bodies on their way through. They stream: no more than a few frames are ever held.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use async_compression::tokio::bufread::{BrotliDecoder, GzipDecoder, ZlibDecoder, ZstdDecoder};
use bytes::Bytes;
use futures_util::TryStreamExt;
use http::{HeaderMap, header};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Body, Frame, Incoming, SizeHint};
use scabbard_core::action::{Action, Fact};
use scabbard_monitor::{Outcome, Permit};
use tokio::io::{AsyncBufRead, BufReader};
use tokio_util::io::{ReaderStream, StreamReader};

use crate::Gate;
use crate::broker::Scrubber;

pub(crate) type Outgoing = UnsyncBoxBody<Bytes, io::Error>;
type Polled = Poll<Option<io::Result<Frame<Bytes>>>>;

const DECODED_CHUNK: usize = 32 << 10;

pub(crate) fn full(bytes: impl Into<Bytes>) -> Outgoing {
    Full::new(bytes.into()).map_err(|never| match never {}).boxed_unsync()
}

pub(crate) fn plain(body: Incoming) -> Outgoing {
    body.map_err(io::Error::other).boxed_unsync()
}

/// Undoes the encodings that `headers` declare, and removes those headers.
pub(crate) fn decoded(body: Incoming, headers: &mut HeaderMap) -> io::Result<Outgoing> {
    let declared = [header::CONTENT_ENCODING, header::TRANSFER_ENCODING].map(|name| headers.get_all(name).iter());
    let lists =
        declared.into_iter().flatten().map(|list| String::from_utf8_lossy(list.as_bytes()).to_ascii_lowercase());
    let mut codings: Vec<String> =
        lists.flat_map(|list| list.split(',').map(|c| c.trim().into()).collect::<Vec<_>>()).collect();
    codings.retain(|coding| !["", "identity", "chunked"].contains(&coding.as_str()));
    if codings.is_empty() || body.is_end_stream() {
        return Ok(plain(body));
    }
    let mut reader: Pin<Box<dyn AsyncBufRead + Send>> = Box::pin(StreamReader::new(plain(body).into_data_stream()));
    for (depth, coding) in codings.iter().rev().enumerate() {
        reader = match (coding.as_str(), depth) {
            ("gzip" | "x-gzip", ..3) => {
                let mut decoder = GzipDecoder::new(reader);
                decoder.multiple_members(true);
                Box::pin(BufReader::new(decoder))
            }
            ("deflate", ..3) => Box::pin(BufReader::new(ZlibDecoder::new(reader))),
            ("br", ..3) => Box::pin(BufReader::new(BrotliDecoder::new(reader))),
            ("zstd", ..3) => {
                // RFC 9659 limits the window to 8 MiB.
                let mut decoder =
                    ZstdDecoder::with_params(reader, &[async_compression::zstd::DParameter::window_log_max(23)]);
                decoder.multiple_members(true);
                Box::pin(BufReader::new(decoder))
            }
            _ => return Err(io::Error::other("the reply is in an encoding that cannot be checked for secrets")),
        };
    }
    headers.remove(header::CONTENT_ENCODING);
    headers.remove(header::CONTENT_LENGTH);
    Ok(StreamBody::new(ReaderStream::with_capacity(reader, DECODED_CHUNK).map_ok(Frame::data)).boxed_unsync())
}

/// A request's body, counted against the upload limit.
pub(crate) struct Upload {
    pub body: Incoming,
    pub gate: Arc<Gate>,
    pub action: Action,
}

/// A response's body. It is scrubbed if its host knows a secret, and reported to the monitor when it is dropped.
pub(crate) struct Download {
    body: Outgoing,
    scrubber: Option<Scrubber>,
    trailers: Option<Frame<Bytes>>,
    ended: bool,
    gate: Arc<Gate>,
    permit: Option<Permit>,
    outcome: Outcome,
    hash: blake3::Hasher,
}

/// What a body fails with when it is cut off for its size.
#[derive(Debug)]
pub(crate) struct Refused(pub String);

impl std::fmt::Display for Refused {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Refused {}

impl Body for Upload {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context) -> Polled {
        let Some(frame) = ready!(Pin::new(&mut self.body).poll_frame(context)) else { return Poll::Ready(None) };
        let frame = frame.map_err(io::Error::other)?;
        let size = frame.data_ref().map_or_else(|| frame.trailers_ref().map_or(0, size_of_headers), Bytes::len);
        if self.gate.meter.take(size) {
            return Poll::Ready(Some(Ok(frame)));
        }
        let refusal = self.gate.monitor.decide(self.action.clone().with(Fact::OverUploadLimit)).err();
        Poll::Ready(Some(Err(io::Error::other(Refused(
            refusal.map(|refusal| refusal.to_string()).unwrap_or_default(),
        )))))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

pub(crate) fn size_of_headers(headers: &HeaderMap) -> usize {
    headers.iter().map(|(name, value)| name.as_str().len() + value.len()).sum()
}

impl Download {
    pub(crate) fn new(
        body: Outgoing,
        scrubber: Option<Scrubber>,
        gate: Arc<Gate>,
        permit: Permit,
        status: u16,
    ) -> Self {
        let outcome = Outcome { status: Some(status), ..Outcome::default() };
        Self {
            body,
            scrubber,
            trailers: None,
            ended: false,
            gate,
            permit: Some(permit),
            outcome,
            hash: blake3::Hasher::new(),
        }
    }
}

impl Body for Download {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context) -> Polled {
        let this = &mut *self;
        while !this.ended {
            let frame = ready!(Pin::new(&mut this.body).poll_frame(context)).transpose();
            let frame = frame.inspect_err(|error| this.outcome.failure = Some(error.to_string()))?;
            let mut data = match frame.map(Frame::into_data) {
                Some(Ok(data)) => data,
                last => {
                    (this.ended, this.trailers) = (true, last.and_then(Result::err));
                    Bytes::new()
                }
            };
            if let Some(scrubber) = &mut this.scrubber {
                data = scrubber.push(data, this.ended);
                this.trailers
                    .iter_mut()
                    .filter_map(Frame::trailers_mut)
                    .for_each(|trailers| scrubber.headers(trailers));
            }
            if !data.is_empty() {
                this.outcome.output_size += data.len() as u64;
                this.hash.update(&data);
                return Poll::Ready(Some(Ok(Frame::data(data))));
            }
        }
        Poll::Ready(this.trailers.take().map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        let holds = self.scrubber.as_ref().is_some_and(Scrubber::is_holding);
        self.trailers.is_none() && (self.ended || (!holds && self.body.is_end_stream()))
    }
}

impl Drop for Download {
    fn drop(&mut self) {
        self.outcome.output_hash = Some(format!("blake3:{}", self.hash.finalize()));
        if let Some(permit) = self.permit.take() {
            self.gate.monitor.report(permit, std::mem::take(&mut self.outcome));
        }
    }
}
