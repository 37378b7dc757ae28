//! Connections that are decided once and then carried as bytes.

use std::io;

use scabbard_core::action::{Action, Fact};
use scabbard_monitor::{Outcome, Permit};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::Gate;
use crate::broker::Scrubber;
use crate::stream::Stream;
use crate::upstream::is_private_address;
use crate::websocket;

const CHUNK: usize = 32 << 10;

/// Decides `action`, and only then calls `connect`, which gives the sandbox's end and the far end.
pub(crate) async fn carry<I: Stream, O: Stream>(
    gate: &Gate,
    mut action: Action,
    connect: impl AsyncFnOnce(&Permit) -> io::Result<(I, O)>,
) {
    if !gate.meter.has_room(1) {
        action = action.with(Fact::OverUploadLimit);
    }
    let Ok(permit) = gate.monitor.decide(action) else { return };
    let outcome = match connect(&permit).await {
        Ok((inner, outer)) => relay(gate, &permit, inner, outer, None).await,
        Err(error) => {
            if is_private_address(&error) {
                let _ = gate.monitor.decide(permit.action().clone().with(Fact::PrivateAddress));
            }
            Outcome { failure: Some(error.to_string()), ..Outcome::default() }
        }
    };
    gate.monitor.report(permit, outcome);
}

/// Copies both ways until both are done or one fails. With `frames`, what comes in is WebSocket frames to scrub.
pub(crate) async fn relay(
    gate: &Gate,
    permit: &Permit,
    inner: impl Stream,
    outer: impl Stream,
    frames: Option<Scrubber>,
) -> Outcome {
    let ((from_inner, mut to_inner), (mut from_outer, to_outer)) = (tokio::io::split(inner), tokio::io::split(outer));
    let mut received = 0;
    let counted = !permit.action().facts.contains(&Fact::Model);
    let send = copy(from_inner, to_outer, |count| {
        if counted && !gate.meter.take(count) {
            let _ = gate.monitor.decide(permit.action().clone().with(Fact::OverUploadLimit));
            return Err(io::Error::other("the upload limit is reached"));
        }
        Ok(())
    });
    let receive = async {
        match frames {
            Some(scrubber) => websocket::relay(&mut from_outer, &mut to_inner, scrubber, &mut received).await,
            None => {
                let count = |count| {
                    received += count as u64;
                    Ok(())
                };
                copy(from_outer, to_inner, count).await
            }
        }
    };
    let failure = tokio::try_join!(send, receive).err().map(|error| error.to_string());
    Outcome { output_size: received, failure, ..Outcome::default() }
}

async fn copy(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    mut admit: impl FnMut(usize) -> io::Result<()>,
) -> io::Result<()> {
    let mut buffer = Vec::with_capacity(CHUNK);
    while from.read_buf(&mut buffer).await? > 0 {
        admit(buffer.len())?;
        to.write_all(&buffer).await?;
        to.flush().await?;
        buffer.clear();
    }
    to.shutdown().await
}
