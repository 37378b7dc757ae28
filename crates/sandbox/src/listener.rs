//! Where the connections to one address of a sandbox's network arrive.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use tokio::io::Interest;
use tokio::net::{TcpListener, TcpStream, UnixStream};

use crate::wire;

pub struct Listener(Source);

enum Source {
    /// A socket in the sandbox's network namespace.
    Bound(TcpListener),
    /// The helper of a sandbox that has none sends each connection here.
    Handed(UnixStream),
}

impl Listener {
    /// Call this within a Tokio runtime.
    pub(crate) fn new(socket: OwnedFd, is_handed: bool) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(&socket, true)?;
        Ok(Self(match is_handed {
            true => Source::Handed(UnixStream::from_std(socket.into())?),
            false => Source::Bound(TcpListener::from_std(socket.into())?),
        }))
    }

    pub async fn accept(&self) -> io::Result<TcpStream> {
        match &self.0 {
            Source::Bound(listener) => Ok(listener.accept().await?.0),
            Source::Handed(door) => {
                let stream = door.async_io(Interest::READABLE, || wire::receive_descriptor(door.as_fd())).await?;
                rustix::io::ioctl_fionbio(&stream, true)?;
                TcpStream::from_std(stream.into())
            }
        }
    }
}
