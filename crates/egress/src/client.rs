//! Makes the supervisor's own requests, to addresses that no sandbox has a say in.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use http::{Request, Response};
use hyper::body::Incoming;
use scabbard_core::host::{Endpoint, HostPattern};
use scabbard_core::listing::Listing;

use crate::body;
use crate::upstream::{Upstream, causes};

pub struct Client(Upstream);

impl Client {
    /// Only the name of `chosen`, which is the user's choice, may resolve to a private address.
    pub fn new(chosen: Endpoint, resolve: Vec<(HostPattern, SocketAddr)>, roots: Vec<u8>) -> Self {
        Self::reaching(vec![chosen.into()], resolve, roots)
    }

    /// Only the names in `private` may resolve to a private address.
    pub fn reaching(private: Vec<HostPattern>, resolve: Vec<(HostPattern, SocketAddr)>, roots: Vec<u8>) -> Self {
        let listing = Listing { private, ..Listing::default() };
        Self(Upstream::new(Arc::new(listing.into()), resolve, roots))
    }

    /// The error has only its first cause.
    pub async fn send(&self, request: Request<Bytes>) -> io::Result<Response<Incoming>> {
        let plain = |error| io::Error::other(causes(&error).last().map(ToString::to_string).unwrap_or_default());
        self.0.send_own(request.map(body::full)).await.map_err(plain)
    }
}
