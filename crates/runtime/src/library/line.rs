//! The way from a program to its run's monitor.

use std::io;
use std::sync::Arc;

use scabbard_core::Problem;

use super::Error;
use super::exchange::Exchange;
use super::host::Host;
use super::order::{LARGEST_MESSAGE, Order, Reply};
use crate::{frames, nest};

#[derive(Clone)]
pub(super) enum Way {
    Own(Host),
    /// Through the ask socket, with this token.
    Joined(Arc<str>),
}

/// For one call, one run within a run, or one other order.
pub(super) enum Line {
    Own(Box<Exchange>),
    Joined(tokio::net::UnixStream),
}

/// The same for orders that never wait, which need no Tokio runtime.
pub(super) enum PlainLine {
    Own(Box<Exchange>),
    Joined(std::os::unix::net::UnixStream),
}

impl Way {
    pub(super) fn line(&self) -> Result<Line, Error> {
        Ok(match self.plain_line()? {
            PlainLine::Own(exchange) => Line::Own(exchange),
            PlainLine::Joined(stream) => Line::Joined(
                stream.set_nonblocking(true).and_then(|()| tokio::net::UnixStream::from_std(stream)).map_err(broken)?,
            ),
        })
    }

    pub(super) fn plain_line(&self) -> Result<PlainLine, Error> {
        Ok(match self {
            Self::Own(host) => PlainLine::Own(Exchange::with(host.clone()).into()),
            Self::Joined(token) => PlainLine::Joined(nest::open_program(token)?),
        })
    }

    pub(super) fn tell(&self, order: Order) -> Result<Reply, Error> {
        self.plain_line()?.tell(order)
    }
}

impl Line {
    pub(super) async fn ask(&mut self, order: Order) -> Result<Reply, Error> {
        match self {
            Self::Own(exchange) => exchange.serve(order).await,
            Self::Joined(stream) => {
                // If the token is refused, the answer says so.
                let _ = frames::send(stream, &order).await;
                frames::receive(stream, LARGEST_MESSAGE).await.map_err(broken)?
            }
        }
    }
}

impl PlainLine {
    pub(super) fn tell(&mut self, order: Order) -> Result<Reply, Error> {
        match self {
            Self::Own(exchange) => futures_util::FutureExt::now_or_never(exchange.serve(order)).unwrap_or(Err(odd())),
            Self::Joined(stream) => {
                let _ = frames::write(&*stream, &order);
                frames::read(&*stream).map_err(broken)?
            }
        }
    }
}

impl Reply {
    pub(super) fn lines(self) -> Result<Vec<String>, Error> {
        if let Self::Lines(lines) = self { Ok(lines) } else { Err(odd()) }
    }
}

pub(super) fn odd() -> Error {
    Problem::new("the monitor's answer does not fit the order")
        .hint("use the same version of Scabbard inside and outside")
        .into()
}

fn broken(error: io::Error) -> Error {
    nest::broken(error).into()
}
