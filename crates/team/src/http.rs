//! Requests to one server that the user has named, for threads that can wait.

use std::time::Duration;

use bytes::Bytes;
use http::{Request, StatusCode, header};
use http_body_util::{BodyExt, Limited};
use scabbard_core::Problem;
use scabbard_core::host::WebUrl;
use scabbard_egress::Client;
use serde::Serialize;
use serde::de::DeserializeOwned;

const PATIENCE: Duration = Duration::from_secs(45);
const LARGEST_ANSWER: usize = 32 << 20;

pub struct Line {
    url: String,
    token: Option<String>,
    client: Client,
    tasks: tokio::runtime::Runtime,
}

pub struct Answered {
    pub status: StatusCode,
    pub body: Bytes,
}

impl Line {
    /// A `token` is sent only over TLS, or on loopback.
    pub fn new(url: &str, token: Option<&str>) -> Result<Self, Problem> {
        let url = url.trim().trim_end_matches('/');
        // The URL may be a secret, so it is not repeated.
        let bad =
            || Problem::new("this is not the URL of a server").hint("start it with https://, and leave out any login");
        let place = WebUrl::parse(url).filter(|_| url.parse::<http::Uri>().is_ok()).ok_or_else(bad)?;
        if token.is_some() && !place.tls && !place.endpoint.host.is_loopback() {
            return Err(Problem::new("a server on another machine must be reached over TLS")
                .hint("start the URL with https://"));
        }
        let tasks = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
        Ok(Self {
            url: url.into(),
            token: token.map(Into::into),
            client: Client::new(place.endpoint, Vec::new(), scabbard_runtime::authorities()),
            tasks: tasks.map_err(|error| Problem::new(format!("cannot start a thread: {error}")))?,
        })
    }

    pub(crate) fn call<T: DeserializeOwned>(&self, path: &str, message: &impl Serialize) -> Result<T, Problem> {
        self.post(path, "application/json", serde_json::json!(message).to_string())?.json()
    }

    /// An answer that is no success is an error.
    pub fn post(&self, path: &str, kind: &str, body: String) -> Result<Answered, Problem> {
        let mut request = Request::post(format!("{}{path}", self.url)).header(header::CONTENT_TYPE, kind);
        if let Some(token) = &self.token {
            request = request.header(header::AUTHORIZATION, format!("Bearer {token}"));
        }
        let exchange = async {
            let (head, body) = self.client.send(request.body(body.into())?).await?.into_parts();
            let body = Limited::new(body, LARGEST_ANSWER).collect().await?.to_bytes();
            Ok::<_, Box<dyn std::error::Error + Send + Sync>>(Answered { status: head.status, body })
        };
        let answered = self.tasks.block_on(async { tokio::time::timeout(PATIENCE, exchange).await? });
        let answered = answered.map_err(|error| Problem::new(format!("cannot reach the server: {error}")))?;
        if answered.status.is_success() {
            return Ok(answered);
        }
        let said = answered
            .json::<serde_json::Value>()
            .ok()
            .and_then(|it| Some(format!(": {:.500}", it.get("error")?.as_str()?)));
        Err(Problem::new(format!("the server answered {}{}", answered.status, said.unwrap_or_default())))
    }
}

impl Answered {
    pub(crate) fn json<T: DeserializeOwned>(&self) -> Result<T, Problem> {
        serde_json::from_slice(&self.body)
            .map_err(|error| Problem::new(format!("cannot read the server's answer: {error}")))
    }
}
