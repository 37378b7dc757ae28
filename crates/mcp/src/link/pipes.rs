//! A server on its standard streams.

use std::sync::Weak;

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::mpsc;

use super::Link;
use crate::Task;
use crate::wire::read_line;

/// Returns where to put the lines for the server. Reading never waits for writing, so neither can hold the other up.
pub(super) fn start(
    link: Weak<Link>,
    mut input: Box<dyn AsyncWrite + Send + Unpin>,
    output: Box<dyn AsyncRead + Send + Unpin>,
) -> (mpsc::UnboundedSender<Vec<u8>>, Vec<Task>) {
    let (sender, mut lines) = mpsc::unbounded_channel::<Vec<u8>>();
    // This goes on until the sender is dropped, so that a last cancellation still arrives.
    tokio::spawn(async move {
        while let Some(mut line) = lines.recv().await {
            line.push(b'\n');
            input.write_all(&line).await?;
        }
        input.shutdown().await
    });
    let read = async move {
        let mut output = BufReader::with_capacity(64 << 10, output);
        while let (Ok(Some(line)), Some(link)) = (read_line(&mut output).await, link.upgrade()) {
            link.receive(line, &[], None).await;
        }
        link.upgrade().into_iter().for_each(|link| link.end("ended"));
    };
    (sender, vec![Task::spawn(read)])
}
