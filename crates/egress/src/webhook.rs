//! Posts to the user's own webhook. No sandbox has a say in where that is.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use http::{Request, Uri, header};
use scabbard_core::Problem;
use scabbard_core::host::{HostPattern, WebUrl};

use crate::Client;

const PATIENCE: Duration = Duration::from_secs(10);

pub struct Webhook {
    url: Uri,
    client: Client,
}

impl Webhook {
    pub fn new(url: &str, resolve: Vec<(HostPattern, SocketAddr)>, roots: Vec<u8>) -> Result<Self, Problem> {
        // The URL may be a secret, so it is not repeated.
        let bad = || Problem::new("the webhook is not a URL").hint("start it with https://, and leave out any login");
        let (place, url) = WebUrl::parse(url).zip(url.trim().parse::<Uri>().ok()).ok_or_else(bad)?;
        url.authority().filter(|authority| !authority.as_str().contains('@')).ok_or_else(bad)?;
        Ok(Self { url, client: Client::new(place.endpoint, resolve, roots) })
    }

    /// The error says why the server did not take it.
    pub async fn post(&self, json: String) -> Result<(), String> {
        let request = Request::post(self.url.clone()).header(header::CONTENT_TYPE, "application/json");
        let send = async {
            let request = request.body(json.into()).map_err(io::Error::other)?;
            tokio::time::timeout(PATIENCE, self.client.send(request)).await?
        };
        match send.await {
            Ok(response) if response.status().is_success() => Ok(()),
            Ok(response) => Err(format!("it answered {}", response.status())),
            Err(error) => Err(error.to_string()),
        }
    }
}
