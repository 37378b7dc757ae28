//! The transports that clients come by.

mod admission;
mod http;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{FusedFuture, FutureExt};
use scabbard_core::Problem;
use scabbard_monitor::Monitor;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::mpsc;

pub use self::http::HttpFront;
use crate::Gateway;
use crate::session::Session;
use crate::wire::{Message, read_line};

/// How long the requests that are under way have once the client has closed its end.
const LAST_ANSWERS: Duration = Duration::from_secs(5);

/// Gives up a session's requests, which hold on to it, when its client is no longer served.
struct Served(Arc<Session>);

impl Drop for Served {
    fn drop(&mut self) {
        self.0.abandon();
    }
}

/// Writes what is already due when the run ends, such as the answer that says why it was halted.
struct Writing<F: FusedFuture + Unpin>(F);

impl<F: FusedFuture + Unpin> Drop for Writing<F> {
    fn drop(&mut self) {
        if !self.0.is_terminated() {
            (&mut self.0).now_or_never();
        }
    }
}

/// Serves one client, a message on each line, until it closes its end.
pub async fn serve_stdio(
    gateway: &Arc<Gateway>,
    monitor: &Arc<Monitor>,
    input: impl AsyncRead + Unpin,
    mut output: impl AsyncWrite + Unpin,
) -> Result<(), Problem> {
    let session = Served(Session::new(gateway, monitor, None)?);
    let (outbox, mut messages) = mpsc::channel::<Message>(32);
    session.0.send_news_to(outbox.clone());
    let read = async move {
        let mut input = BufReader::with_capacity(64 << 10, input);
        while let Ok(Some(line)) = read_line(&mut input).await {
            if !line.is_blank() {
                session.0.receive(line.parse(), &outbox).await;
            }
        }
        session.0.close(LAST_ANSWERS).await;
        drop((session, outbox));
        tokio::time::sleep(LAST_ANSWERS).await;
    };
    let write = async {
        while let Some(message) = messages.recv().await {
            let mut line = message.encode();
            drop(message);
            line.push(b'\n');
            output.write_all(&line).await?;
        }
        output.flush().await
    };
    let mut write = Writing(Box::pin(write.fuse()));
    tokio::select! {
        () = read => {}
        _ = &mut write.0 => {}
    }
    Ok(())
}
