//! Connections that are carried as bytes. Each is decided anew when the run has read something new.

use std::io;
use std::sync::Arc;

use scabbard_core::action::{Action, Fact};
use scabbard_monitor::{Manner, Monitor, Outcome, Permit};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::body::cut_off;
use crate::broker::Scrubber;
use crate::stream::Stream;
use crate::upstream::is_private_address;
use crate::{upload, websocket};

const CHUNK: usize = 32 << 10;

/// Decides `action`, and only then awaits `connect`, which gives the sandbox's end and the far end.
pub(crate) async fn carry<I: Stream, O: Stream>(
    monitor: &Arc<Monitor>,
    mut action: Action,
    connect: impl AsyncFnOnce(&Permit) -> io::Result<(I, O)>,
) {
    action.facts.extend((!monitor.may_upload(1)).then_some(Fact::OverUploadLimit));
    let Ok(permit) = monitor.decide(action, Manner::Ask).await else { return };
    let outcome = match permit.start(connect(&permit)).await {
        Ok(Ok((inner, outer))) => relay(&permit, inner, outer, None).await,
        Ok(Err(error)) => {
            drop(is_private_address(&error).then(|| permit.object(Fact::PrivateAddress)));
            Outcome { failure: Some(error.to_string()), ..Outcome::default() }
        }
        Err(_) => return,
    };
    permit.report(outcome);
}

/// Copies both ways until both are done or one fails. With `frames`, what comes in is WebSocket frames to scrub.
pub(crate) async fn relay(
    permit: &Permit,
    inner: impl Stream,
    outer: impl Stream,
    frames: Option<Scrubber>,
) -> Outcome {
    let ((from_inner, mut to_inner), (mut from_outer, to_outer)) = (tokio::io::split(inner), tokio::io::split(outer));
    let mut received = 0;
    let receive = async {
        match frames {
            // The response to the upgrade has labelled the run.
            Some(scrubber) => websocket::relay(&mut from_outer, &mut to_inner, scrubber, &mut received).await,
            None => receive(permit, from_outer, to_inner, &mut received).await,
        }
    };
    let ended = permit.hold(async { tokio::try_join!(send(permit, from_inner, to_outer), receive) }).await;
    let failure =
        ended.map_err(cut_off).flatten().err().and_then(|error| error.to_string().lines().next().map(Into::into));
    Outcome { output_size: received, failure, ..Outcome::default() }
}

async fn send(permit: &Permit, mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) -> io::Result<()> {
    let mut buffer = Vec::with_capacity(CHUNK);
    while from.read_buf(&mut buffer).await? > 0 {
        while !permit.is_current() {
            permit.renew().await.map_err(cut_off)?;
        }
        upload::count(permit, buffer.len())?;
        permit.start(pass_on(&mut buffer, &mut to)).await.map_err(cut_off)??;
    }
    to.shutdown().await
}

async fn receive(
    permit: &Permit,
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    received: &mut u64,
) -> io::Result<()> {
    let mut buffer = Vec::with_capacity(CHUNK);
    while from.read_buf(&mut buffer).await? > 0 {
        if *received == 0 {
            permit.received();
        }
        *received += buffer.len() as u64;
        pass_on(&mut buffer, &mut to).await?;
    }
    to.shutdown().await
}

async fn pass_on(buffer: &mut Vec<u8>, to: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
    to.write_all(buffer).await?;
    buffer.clear();
    to.flush().await
}
