//! The guest's standard input, which tells the watchdog of each request.

use std::io::{self, BufRead};
use std::sync::Arc;
use std::thread;

use bytes::Bytes;
use serde::Deserialize;
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWriteExt, DuplexStream};
use tokio::sync::mpsc;

use crate::watchdog::Watchdog;

const WAITING_LINES: usize = 64;
const BUFFER: usize = 64 << 10;

#[derive(Deserialize)]
struct Request {
    id: Value,
    method: String,
}

/// Call this within the guest's runtime, which has one thread. Lines move on only while the guest waits, so one that
/// computes gains no time from the requests that queue up behind its own.
pub(crate) fn open(watchdog: &Arc<Watchdog>) -> io::Result<impl AsyncRead + Send + Sync + use<>> {
    let ((sender, lines), (near, far)) = (mpsc::channel(WAITING_LINES), tokio::io::duplex(BUFFER));
    let told = Arc::clone(watchdog);
    thread::Builder::new().name("input".into()).spawn(move || read(&sender, &told))?;
    tokio::spawn(pass_on(lines, near, Arc::clone(watchdog)));
    Ok(far)
}

fn read(lines: &mpsc::Sender<(Bytes, bool)>, watchdog: &Watchdog) -> Option<()> {
    let mut input = io::stdin().lock();
    loop {
        let mut line = Vec::new();
        input.read_until(b'\n', &mut line).ok().filter(|count| *count > 0)?;
        // Answers do not count, for a guest can have as many as it likes by sending pings.
        let request = serde_json::from_slice::<Request>(&line);
        let is_request =
            request.map(|Request { id, method }| watchdog.request_came(id, method == "tools/call")).is_ok();
        lines.blocking_send((line.into(), is_request)).ok()?;
    }
}

async fn pass_on(
    mut lines: mpsc::Receiver<(Bytes, bool)>,
    mut guest: DuplexStream,
    watchdog: Arc<Watchdog>,
) -> io::Result<()> {
    while let Some((line, is_request)) = lines.recv().await {
        if is_request {
            watchdog.request_taken();
        }
        guest.write_all(&line).await?;
    }
    Ok(())
}
