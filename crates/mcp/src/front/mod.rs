//! The transports that clients come by.

mod admission;
mod http;

use std::sync::Arc;
use std::time::Duration;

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
    tokio::select! {
        () = read => {}
        _ = write => {}
    }
    Ok(())
}
