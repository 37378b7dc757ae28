//! What the runner says before the guest starts: a byte for whether it can, a size, and that many bytes of new
//! compiled code or of the reason why not.

use std::io::{self, Write};

use scabbard_core::Problem;
use tokio::io::{AsyncRead, AsyncReadExt};

const READY: u8 = 0;
const REFUSED: u8 = 1;
const LONGEST_REASON: u64 = 64 << 10;

pub(crate) fn write(greeting: Result<&[u8], &Problem>) -> io::Result<()> {
    let (kind, content) = match greeting {
        Ok(code) => (READY, code),
        Err(problem) => (REFUSED, &*serde_json::to_vec(problem)?),
    };
    let mut output = io::stdout().lock();
    output.write_all(&[kind])?;
    output.write_all(&(content.len() as u64).to_be_bytes())?;
    output.write_all(content)?;
    output.flush()
}

/// Returns the size of the code that follows.
pub(crate) async fn read(output: &mut (impl AsyncRead + Unpin)) -> Result<u64, Problem> {
    let (kind, size) = (output.read_u8().await.map_err(broken)?, output.read_u64().await.map_err(broken)?);
    if kind == READY {
        return Ok(size);
    }
    let mut reason = Vec::new();
    output.take(size.min(LONGEST_REASON)).read_to_end(&mut reason).await.map_err(broken)?;
    Err(serde_json::from_slice(&reason).map_err(|error| broken(error.into()))?)
}

pub(crate) fn broken(error: io::Error) -> Problem {
    Problem::new(format!("its runner ended before it was ready: {error}"))
        .hint("Scabbard's own messages have the cause")
}
