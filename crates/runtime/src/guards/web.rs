//! Reaches the one server that the user chose for a model or a detector.

use std::io;
use std::net::SocketAddr;
use std::sync::OnceLock;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http_body_util::BodyExt;
use scabbard_core::Problem;
use scabbard_core::host::{Endpoint, HostPattern};
use scabbard_egress::Client;
use scabbard_model::{Address, Body, Web};

use crate::config::Settings;
use crate::user::User;

pub(super) struct Line {
    endpoint: Endpoint,
    resolve: Vec<(HostPattern, SocketAddr)>,
    user: User,
    /// Made at first use, because it reads the certificates.
    client: OnceLock<Client>,
}

impl Line {
    /// Refuses a port at which the sandbox itself would answer.
    pub(super) fn to(address: &Address, settings: &Settings, user: &User) -> Result<Self, Problem> {
        let endpoint = address.endpoint().clone();
        if endpoint.host.is_loopback() && settings.publish.contains(&endpoint.port) {
            let problem = Problem::new(format!("{address} is published, so the agent would answer there"));
            return Err(problem.hint("serve it outside the sandbox, on another port"));
        }
        Ok(Self { endpoint, resolve: settings.resolve.clone(), user: user.clone(), client: OnceLock::new() })
    }
}

impl Web for Line {
    fn send(&self, request: http::Request<Bytes>) -> BoxFuture<'_, io::Result<http::Response<Body>>> {
        // The chosen name may have a private address, as every name has in a sandbox.
        let new = || Client::new(self.endpoint.clone(), self.resolve.clone(), self.user.authorities());
        let client = self.client.get_or_init(new);
        Box::pin(async { Ok(client.send(request).await?.map(|body| body.map_err(io::Error::other).boxed_unsync())) })
    }
}
