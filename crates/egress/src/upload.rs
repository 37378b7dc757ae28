//! A request's body: the start that is read before the decision, and the rest, which is checked as it streams.
//!
//! Its trailers are dropped. They come after the decision, and some servers take them for headers.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures_util::future::BoxFuture;
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use scabbard_core::action::Fact;
use scabbard_monitor::{Permit, Refusal};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use crate::body::{Outgoing, cut_off};

/// A body that pauses for this long is a stream, whose end may wait for the reply.
const PATIENCE: Duration = Duration::from_secs(2);

pub(crate) struct Upload {
    start: Bytes,
    /// What there was no room for, or what waits for a new decision.
    held: Option<Bytes>,
    rest: Option<Incoming>,
    /// The share of the supervisor's memory that `start` takes, a permit for each byte.
    room: Option<OwnedSemaphorePermit>,
}

/// An upload that is permitted.
struct Checked {
    upload: Upload,
    permit: Arc<Permit>,
    renewal: Option<BoxFuture<'static, Result<(), Box<Refusal>>>>,
}

impl Upload {
    pub(crate) fn new(body: Incoming) -> Self {
        Self { start: Bytes::new(), held: None, rest: Some(body).filter(|body| !body.is_end_stream()), room: None }
    }

    /// Reads until the end, until more than `most` bytes are held, or until there is no more `room`.
    pub(crate) async fn read_ahead(&mut self, most: usize, room: &Arc<Semaphore>, waits: bool) -> hyper::Result<()> {
        let mut start = BytesMut::new();
        while let Some(rest) = self.rest.as_mut().filter(|_| start.len() <= most && self.held.is_none()) {
            let frame = if waits { Ok(rest.frame().await) } else { timeout(PATIENCE, rest.frame()).await };
            let Ok(frame) = frame else { break };
            match frame.transpose()?.map(Frame::into_data) {
                Some(Ok(data)) => {
                    let taken =
                        u32::try_from(data.len()).ok().and_then(|n| Arc::clone(room).try_acquire_many_owned(n).ok());
                    match (taken, &mut self.room) {
                        (Some(more), Some(own)) => own.merge(more),
                        (Some(first), own) => *own = Some(first),
                        (None, _) => {
                            self.held = Some(data);
                            break;
                        }
                    }
                    start.extend_from_slice(&data);
                    self.rest.take_if(|rest| rest.is_end_stream());
                }
                _ => self.rest = None,
            }
        }
        self.start = start.freeze();
        Ok(())
    }

    pub(crate) fn start(&self) -> &Bytes {
        &self.start
    }

    pub(crate) fn is_whole(&self) -> bool {
        self.rest.is_none()
    }

    /// Reads the rest for a while. A client that is still sending would see a broken connection in place of a refusal.
    pub(crate) async fn discard(self) {
        drain(self.rest).await;
    }

    pub(crate) fn under(self, permit: Arc<Permit>) -> Outgoing {
        Checked { upload: self, permit, renewal: None }.boxed_unsync()
    }

    pub(crate) fn is_end_stream(&self) -> bool {
        self.start.is_empty() && self.held.is_none() && self.rest.as_ref().is_none_or(Body::is_end_stream)
    }

    pub(crate) fn size_hint(&self) -> SizeHint {
        let read = (self.start.len() + self.held.as_ref().map_or(0, Bytes::len)) as u64;
        let rest = self.rest.as_ref().map_or(SizeHint::with_exact(0), Body::size_hint);
        let mut hint = SizeHint::new();
        hint.set_lower(rest.lower().saturating_add(read));
        if rest.exact().is_some() {
            hint.set_exact(hint.lower());
        }
        hint
    }

    fn poll_data(&mut self, context: &mut Context) -> Poll<Option<hyper::Result<Bytes>>> {
        if !self.start.is_empty() {
            return Poll::Ready(Some(Ok(std::mem::take(&mut self.start))));
        }
        self.room = None;
        match (self.held.take(), &mut self.rest) {
            (None, Some(rest)) => {
                Pin::new(rest).poll_frame(context).map(|frame| frame?.map(|frame| frame.into_data().ok()).transpose())
            }
            (held, _) => Poll::Ready(held.map(Ok)),
        }
    }
}

impl Body for Checked {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        loop {
            if let Some(renewal) = &mut self.renewal {
                let renewed = ready!(renewal.as_mut().poll(context));
                self.renewal = None;
                renewed.inspect_err(|_| drop(tokio::spawn(drain(self.upload.rest.take())))).map_err(cut_off)?;
            }
            let was_read_ahead = !self.upload.start.is_empty();
            let Some(data) = ready!(self.upload.poll_data(context)) else { return Poll::Ready(None) };
            let data = data.map_err(io::Error::other)?;
            // What was read before the decision holds nothing that the decision did not know of.
            if !was_read_ahead && !self.permit.is_current() {
                let permit = Arc::clone(&self.permit);
                self.upload.held = Some(data);
                self.renewal = Some(Box::pin(async move { permit.renew().await }));
                continue;
            }
            return Poll::Ready(Some(count(&self.permit, data.len()).map(|()| Frame::data(data))));
        }
    }

    fn is_end_stream(&self) -> bool {
        self.upload.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.upload.size_hint()
    }
}

async fn drain(rest: Option<Incoming>) {
    if let Some(rest) = rest {
        let _ = timeout(PATIENCE, futures_util::StreamExt::count(rest.into_data_stream())).await;
    }
}

/// Counts bytes that are about to leave against `--max-upload`.
pub(crate) fn count(permit: &Permit, bytes: usize) -> io::Result<()> {
    if permit.action().is(Fact::Model) || permit.monitor().upload(bytes) {
        return Ok(());
    }
    Err(permit.object(Fact::OverUploadLimit).map_or_else(|| io::Error::other("the upload limit is reached"), cut_off))
}
