//! Messages on the ask socket and the control socket: a length in four bytes, and that much JSON.

use std::io::{self, Read, Write};

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

pub(crate) fn write(mut to: impl Write, message: &impl Serialize) -> io::Result<()> {
    to.write_all(&encode(message)?)
}

/// For a peer that is trusted.
pub(crate) fn read<T: DeserializeOwned>(mut from: impl Read) -> io::Result<T> {
    let (mut length, mut body) = ([0; 4], Vec::new());
    from.read_exact(&mut length)?;
    from.take(u32::from_be_bytes(length).into()).read_to_end(&mut body)?;
    Ok(serde_json::from_slice(&body)?)
}

pub(crate) async fn send(to: &mut (impl AsyncWrite + Unpin), message: &impl Serialize) -> io::Result<()> {
    to.write_all(&encode(message)?).await
}

/// Reads no further than the message, which may hold `most` bytes.
pub(crate) async fn receive<T: DeserializeOwned>(from: &mut (impl AsyncRead + Unpin), most: u32) -> io::Result<T> {
    Ok(serde_json::from_slice(&receive_bytes(from, most).await?)?)
}

/// For a message that is passed on as it came.
pub(crate) fn write_bytes(mut to: impl Write, body: &[u8]) -> io::Result<()> {
    to.write_all(&frame(body)?)
}

pub(crate) async fn receive_bytes(from: &mut (impl AsyncRead + Unpin), most: u32) -> io::Result<Vec<u8>> {
    let (length, mut body) = (from.read_u32().await?, Vec::new());
    if length > most {
        return Err(io::Error::other(format!("a message may hold {} KiB", most >> 10)));
    }
    body.reserve(length.min(64 << 10) as usize);
    from.take(length.into()).read_to_end(&mut body).await.map(|_| body)
}

pub(crate) fn encode(message: &impl Serialize) -> io::Result<Vec<u8>> {
    frame(&serde_json::to_vec(message)?)
}

fn frame(body: &[u8]) -> io::Result<Vec<u8>> {
    Ok([&u32::try_from(body.len()).map_err(io::Error::other)?.to_be_bytes(), body].concat())
}
