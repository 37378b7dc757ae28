use std::time::Duration;

use rustix::net::sockopt;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

/// A server that is silent for this long is probed, and given up after as long again.
const SILENCE: Duration = Duration::from_secs(60);
const PROBES: u32 = 4;

pub(crate) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// Both ends have done their own batching.
pub(crate) fn quick(stream: TcpStream) -> TcpStream {
    let _ = stream.set_nodelay(true);
    stream
}

/// When a router forgets a connection, no word of it comes. A long poll would then hold its descriptors for good.
pub(crate) fn probed(stream: TcpStream) -> TcpStream {
    let _ = sockopt::set_tcp_keepidle(&stream, SILENCE);
    let _ = sockopt::set_tcp_keepintvl(&stream, SILENCE / PROBES);
    let _ = sockopt::set_tcp_keepcnt(&stream, PROBES);
    let _ = sockopt::set_socket_keepalive(&stream, true);
    stream
}
