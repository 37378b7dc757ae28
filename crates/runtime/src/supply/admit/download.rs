//! Fetches one file over HTTPS.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, LOCATION, USER_AGENT};
use http_body_util::BodyExt;
use scabbard_core::Problem;
use scabbard_core::host::WebUrl;
use scabbard_egress::Client;
use tokio::time::timeout;
use url::Url;

use crate::config::Settings;
use crate::user::User;

const MOST_REDIRECTS: usize = 10;
const LONGEST_SILENCE: Duration = Duration::from_secs(60);

pub(super) struct Download<'a> {
    pub user: &'a User,
    pub settings: &'a Settings,
    /// The user named the URL, so its host may have a private address.
    pub is_chosen: bool,
}

impl Download<'_> {
    /// Says whether the server has such a file.
    pub(super) fn fetch(&self, address: &str, into: &Path) -> Result<bool, Problem> {
        let failed = |error: io::Error| {
            Problem::new(format!("cannot fetch {address}: {error}"))
                .hint("check the URL, or download the file yourself")
        };
        let tasks = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(failed)?;
        let found = tasks.block_on(self.follow(address, into));
        tasks.shutdown_background();
        found.map_err(failed)
    }

    async fn follow(&self, address: &str, into: &Path) -> io::Result<bool> {
        let (mut url, mut client) = (Url::parse(address).map_err(io::Error::other)?, None);
        for _ in 0..MOST_REDIRECTS {
            let is_safe =
                |it: &WebUrl| it.tls || (self.is_chosen && client.is_none() && it.endpoint.host.is_loopback());
            let safe = WebUrl::parse(url.as_str()).filter(is_safe);
            let endpoint = safe.ok_or_else(|| io::Error::other("only HTTPS is safe for code"))?.endpoint;
            let private = self.settings.listing.private.iter().cloned().chain(self.is_chosen.then(|| endpoint.into()));
            let new = || Client::reaching(private.collect(), self.settings.resolve.clone(), self.user.authorities());
            let request = http::Request::get(url.as_str()).header(USER_AGENT, "scabbard").header(ACCEPT, "*/*");
            let request = request.body(Bytes::new()).map_err(io::Error::other)?;
            let response = timeout(LONGEST_SILENCE, client.get_or_insert_with(new).send(request)).await??;
            match (response.status(), response.headers().get(LOCATION).and_then(|next| next.to_str().ok())) {
                (status, Some(next)) if status.is_redirection() => url = url.join(next).map_err(io::Error::other)?,
                (status, _) if status.is_success() => return save(response.into_body(), into).await.map(|()| true),
                (status, _) if [403, 404, 410].contains(&status.as_u16()) => return Ok(false),
                (status, _) => return Err(io::Error::other(format!("the server answered {status}"))),
            }
        }
        Err(io::Error::other("it redirects too often"))
    }
}

async fn save(mut body: hyper::body::Incoming, into: &Path) -> io::Result<()> {
    let (mut file, mut size) = (File::create(into)?, 0);
    while let Some(frame) = timeout(LONGEST_SILENCE, body.frame()).await? {
        let bytes = frame.map_err(io::Error::other)?.into_data().unwrap_or_default();
        size += bytes.len() as u64;
        if size > scabbard_supply::MOST_BYTES {
            return Err(io::Error::other("it is larger than the limit of 1 GiB"));
        }
        file.write_all(&bytes)?;
    }
    Ok(())
}
