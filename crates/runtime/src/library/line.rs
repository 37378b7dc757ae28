//! The way from a program to its run's monitor.

use std::io;
use std::sync::Arc;

use scabbard_core::Problem;

use super::Error;
use super::exchange::Exchange;
use super::host::Host;
use super::order::{Order, Reply};
use super::wire::Wire;
use crate::nest;

#[derive(Clone)]
pub(super) enum Way {
    Own(Host),
    /// Through the ask socket, with this token.
    Joined(Arc<str>),
}

/// For one call, one run within a run, or one other order.
pub(super) enum Line {
    Own(Box<Exchange>),
    Joined(Wire),
}

impl Way {
    pub(super) fn line(&self) -> Result<Line, Error> {
        Ok(match self {
            Self::Own(host) => Line::Own(Exchange::with(host.clone()).into()),
            Self::Joined(token) => Line::Joined(Wire::open(token)?),
        })
    }

    pub(super) fn line_for_a_call(&self) -> Result<Line, Error> {
        let spare = if let Self::Joined(token) = self { Wire::spare(token) } else { None };
        spare.map_or_else(|| self.line(), |wire| Ok(Line::Joined(wire)))
    }

    pub(super) fn tell(&self, order: Order) -> Result<Reply, Error> {
        self.line()?.tell(order)
    }
}

impl Line {
    pub(super) async fn ask(&mut self, order: Order) -> Result<Reply, Error> {
        match self {
            Self::Own(exchange) => exchange.serve(order).await,
            Self::Joined(wire) => wire.ask(&order).await.map_err(broken)?,
        }
    }

    /// The same for orders that never wait, which need no Tokio runtime.
    pub(super) fn tell(&mut self, order: Order) -> Result<Reply, Error> {
        match self {
            Self::Own(exchange) => futures_util::FutureExt::now_or_never(exchange.serve(order)).unwrap_or(Err(odd())),
            Self::Joined(wire) => wire.tell(&order).map_err(broken)?,
        }
    }

    /// Sends the order that ends a call, after which the line can serve the next.
    pub(super) async fn end_call(mut self, order: Order) -> Result<Reply, Error> {
        let reply = self.ask(order).await?;
        if let Self::Joined(wire) = self {
            wire.keep();
        }
        Ok(reply)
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
