//! Removes secrets from the frames that a server sends (RFC 6455, section 5).

use std::io;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::broker::Scrubber;

const FINAL: u8 = 0x80;
const RESERVED: u8 = 0x70;
const OPCODE: u8 = 0x0f;
const CONTROL: u8 = 0x08;
const MASKED: u8 = 0x80;
/// A longer frame goes on in fragments of this size.
const PIECE: u64 = 256 << 10;

pub(crate) async fn relay(
    from: &mut (impl AsyncRead + Unpin),
    to: &mut (impl AsyncWrite + Unpin),
    mut scrubber: Scrubber,
    received: &mut u64,
) -> io::Result<()> {
    loop {
        let first = match from.read_u8().await {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return to.shutdown().await,
            other => other?,
        };
        let second = from.read_u8().await?;
        let mut left = match second & !MASKED {
            126 => from.read_u16().await?.into(),
            127 => from.read_u64().await?,
            short => u64::from(short),
        };
        let is_control = first & CONTROL != 0;
        // No extension was offered, and a server does not mask. Either would hide the payload.
        if first & RESERVED != 0 || second & MASKED != 0 || (is_control && left > 125) {
            return Err(io::Error::other("the server sent a WebSocket frame that cannot be checked for secrets"));
        }
        let mut opcode = first & OPCODE;
        loop {
            let mut piece = vec![0; left.min(PIECE) as usize];
            from.read_exact(&mut piece).await?;
            left -= piece.len() as u64;
            *received += piece.len() as u64;
            let ends = left == 0 && first & FINAL != 0;
            let payload = if is_control { scrubber.whole(&piece) } else { scrubber.push(piece.into(), ends) };
            to.write_all(
                &[header(if ends { FINAL | opcode } else { opcode }, payload.len()).as_slice(), &payload].concat(),
            )
            .await?;
            to.flush().await?;
            opcode = 0;
            if left == 0 {
                break;
            }
        }
    }
}

fn header(first: u8, length: usize) -> Vec<u8> {
    match u16::try_from(length) {
        Ok(short @ ..126) => vec![first, short as u8],
        Ok(medium) => [[first, 126], medium.to_be_bytes()].concat(),
        Err(_) => [[first, 127].as_slice(), &(length as u64).to_be_bytes()].concat(),
    }
}
