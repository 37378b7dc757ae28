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
use hyper::body::{Body, Frame, Incoming};
use scabbard_core::label::Label;
use scabbard_monitor::{Outcome, Permit, Refusal};
use tokio::io::{AsyncBufRead, BufReader};
use tokio_util::io::{ReaderStream, StreamReader};

use crate::broker::Scrubber;

pub(crate) type Outgoing = UnsyncBoxBody<Bytes, io::Error>;
type Polled = Poll<Option<io::Result<Frame<Bytes>>>>;

const DECODED_CHUNK: usize = 32 << 10;
/// What a reply holds once the model has searched the provider's copy of the web. In text its quotes are escaped.
const SEARCHED: &[u8] = b"\"web_search_call\"";

pub(crate) fn full(bytes: impl Into<Bytes>) -> Outgoing {
    Full::new(bytes.into()).map_err(|never| match never {}).boxed_unsync()
}

pub(crate) fn plain(body: Incoming) -> Outgoing {
    body.map_err(io::Error::other).boxed_unsync()
}

/// Undoes the encodings that `headers` declare, and removes those headers.
pub(crate) fn decoded(body: Outgoing, headers: &mut HeaderMap) -> io::Result<Outgoing> {
    let declared = [header::CONTENT_ENCODING, header::TRANSFER_ENCODING].map(|name| headers.get_all(name).iter());
    let lists =
        declared.into_iter().flatten().map(|list| String::from_utf8_lossy(list.as_bytes()).to_ascii_lowercase());
    let mut codings: Vec<String> =
        lists.flat_map(|list| list.split(',').map(|c| c.trim().into()).collect::<Vec<_>>()).collect();
    codings.retain(|coding| !["", "identity", "chunked"].contains(&coding.as_str()));
    if codings.is_empty() || body.is_end_stream() {
        return Ok(body);
    }
    let mut reader: Pin<Box<dyn AsyncBufRead + Send>> = Box::pin(StreamReader::new(body.into_data_stream()));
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

/// A response's body. It is scrubbed if its host knows a secret, and reported to the monitor when it is dropped.
pub(crate) struct Download {
    body: Outgoing,
    scrubber: Option<Scrubber>,
    trailers: Option<Frame<Bytes>>,
    ended: bool,
    permit: Arc<Permit>,
    /// While the reply is watched for a search by the provider, its last bytes.
    tail: Option<Vec<u8>>,
    outcome: Outcome,
    hash: blake3::Hasher,
}

/// What a body fails with when it is cut off.
#[derive(Debug)]
pub(crate) struct Refused(pub Box<Refusal>);

impl std::fmt::Display for Refused {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

impl std::error::Error for Refused {}

impl Download {
    pub(crate) fn new(
        body: Outgoing,
        scrubber: Option<Scrubber>,
        permit: Arc<Permit>,
        status: u16,
        may_search: bool,
    ) -> Self {
        let (outcome, tail) = (Outcome { status: Some(status), ..Outcome::default() }, may_search.then(Vec::new));
        Self { body, scrubber, trailers: None, ended: false, permit, tail, outcome, hash: blake3::Hasher::new() }
    }

    fn watch(&mut self, data: &[u8]) {
        let Some(tail) = &mut self.tail else { return };
        tail.extend_from_slice(data);
        if tail.windows(SEARCHED.len()).any(|word| word == SEARCHED) {
            self.permit.monitor().label(Label::Untrusted, "a web search by the model's provider");
            self.tail = None;
        } else {
            tail.drain(..tail.len().saturating_sub(SEARCHED.len()));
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
                this.watch(&data);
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
        self.permit.report(std::mem::take(&mut self.outcome));
    }
}

/// The error of an effect that was stopped on its way.
pub(crate) fn cut_off(refusal: Box<Refusal>) -> io::Error {
    io::Error::other(Refused(refusal))
}
