//! Posts to the user's own webhook. No sandbox has a say in where that is.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use http::{Request, Uri, header};
use scabbard_core::Problem;
use scabbard_core::host::{HostPattern, WebUrl};
use scabbard_core::listing::Listing;

use crate::body;
use crate::upstream::{Upstream, causes};

const PATIENCE: Duration = Duration::from_secs(10);

pub struct Webhook {
    url: Uri,
    upstream: Upstream,
}

impl Webhook {
    pub fn new(url: &str, resolve: Vec<(HostPattern, SocketAddr)>, roots: Vec<u8>) -> Result<Self, Problem> {
        // The URL may be a secret, so it is not repeated.
        let bad = || Problem::new("the webhook is not a URL").hint("start it with https://, and leave out any login");
        let (place, url) = WebUrl::parse(url).zip(url.trim().parse::<Uri>().ok()).ok_or_else(bad)?;
        url.authority().filter(|authority| !authority.as_str().contains('@')).ok_or_else(bad)?;
        let listing = Listing { private: vec![place.endpoint.into()], ..Listing::default() };
        Ok(Self { url, upstream: Upstream::new(Arc::new(listing.into()), resolve, roots) })
    }

    /// The error says why the server did not take it.
    pub async fn post(&self, json: String) -> Result<(), String> {
        let request = Request::post(self.url.clone()).header(header::CONTENT_TYPE, "application/json");
        let send = async {
            let request = request.body(body::full(json)).map_err(io::Error::other)?;
            tokio::time::timeout(PATIENCE, self.upstream.send_own(request)).await?
        };
        match send.await {
            Ok(response) if response.status().is_success() => Ok(()),
            Ok(response) => Err(format!("it answered {}", response.status())),
            Err(error) => Err(causes(&error).last().map(ToString::to_string).unwrap_or_default()),
        }
    }
}
