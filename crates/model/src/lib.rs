//! The one client for the models that Scabbard itself asks. A reply is hostile input, so none of it, and nothing else
//! that the server says, goes into an error or an event.

mod address;
mod anthropic;
mod api;
mod openai;
mod reply;
mod retry;
mod schema;

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant, SystemTime};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::header::{ACCEPT, CONTENT_TYPE, USER_AGENT};
use http::{HeaderName, HeaderValue, Response};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use scabbard_core::event::Event;
use scabbard_core::{Problem, digest};
use secrecy::{ExposeSecret, SecretString};
use serde::de::DeserializeOwned;

pub use crate::address::Address;
pub use crate::api::Api;
use crate::reply::{Reply, Usage};
pub use crate::schema::Schema;

/// The action of the event that each question leaves.
pub const CALL: &str = "model.call";
pub const PATIENCE: Duration = Duration::from_secs(120);
/// In MiB.
const LARGEST_REPLY: usize = 4;

pub struct Model {
    name: String,
    api: Api,
    address: Address,
    key: Option<SecretString>,
    patience: Duration,
    web: Arc<dyn Web>,
    /// The server takes only the parameters of OpenAI's reasoning models.
    is_particular: AtomicBool,
}

/// Makes one request, and follows no redirect.
pub trait Web: Send + Sync {
    fn send(&self, request: http::Request<Bytes>) -> BoxFuture<'_, io::Result<Response<Body>>>;
}

pub type Body = UnsyncBoxBody<Bytes, io::Error>;
pub type Record<'a> = &'a (dyn Fn(Event) + Sync);

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Message {
    System(String),
    User(String),
    Assistant(String),
}

pub struct Question<'a> {
    /// What it is for, as the ledger says it.
    pub purpose: &'a str,
    pub messages: &'a [Message],
    /// A reply that needs more is an error.
    pub most_tokens: usize,
}

impl Model {
    pub fn new(name: &str, api: Api, address: Address, web: Arc<dyn Web>) -> Self {
        let is_particular = (Api::at(&address) == Some(Api::OpenAi)).into();
        Self { name: name.into(), api, address, key: None, patience: PATIENCE, web, is_particular }
    }

    pub fn with_key(mut self, key: &str) -> Result<Self, Problem> {
        let key = key.trim();
        if key.is_empty() || !key.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(Problem::new("the model's key cannot go in a header").hint("set the variable to the key alone"));
        }
        self.key = Some(key.into());
        Ok(self)
    }

    /// Bounds each question, with all its retries.
    #[must_use]
    pub fn within(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Asks for plain text.
    pub async fn text(&self, question: &Question<'_>, record: Record<'_>) -> Result<String, Problem> {
        self.ask(question, None, Ok, record).await
    }

    /// Asks for JSON that fits `schema`. `read` may still reject it, in words that quote none of it.
    pub async fn structured<Raw: DeserializeOwned, T>(
        &self,
        question: &Question<'_>,
        schema: &Schema,
        read: impl FnOnce(Raw) -> Result<T, &'static str>,
        record: Record<'_>,
    ) -> Result<T, Problem> {
        self.ask(question, Some(schema), |text| read(schema.read(&text)?), record).await
    }

    /// The same for a caller that tries again: `None` is a reply that does not fit.
    pub async fn fitting<T: DeserializeOwned>(
        &self,
        question: &Question<'_>,
        schema: &Schema,
        record: Record<'_>,
    ) -> Result<Option<T>, Problem> {
        self.ask(question, Some(schema), |text| Ok(schema.read(&text).ok()), record).await
    }

    async fn ask<T>(
        &self,
        question: &Question<'_>,
        schema: Option<&Schema>,
        read: impl FnOnce(String) -> Result<T, &'static str>,
        record: Record<'_>,
    ) -> Result<T, Problem> {
        let began = Instant::now();
        let reply = tokio::time::timeout(self.patience, self.insist(question, schema, began)).await;
        let reply = reply.unwrap_or_else(|_| {
            let problem = self.problem(&format!("gave no answer in {:?}", self.patience));
            Err(problem.hint("raise --model-timeout, or choose a faster model"))
        });
        let (usage, output_hash) = match &reply {
            Ok(Reply { usage, text }) => (*usage, text.as_ref().ok().map(|text| digest(text.as_bytes()))),
            Err(_) => (Usage::default(), None),
        };
        let unusable = |why| self.problem(why).hint("try again, or choose a more capable model");
        let result = reply.and_then(|reply| reply.text.map(|text| self.scrub(text)).and_then(read).map_err(unusable));
        let failure = result.as_ref().err().map(|problem| format!(" failed: {}", problem.in_short()));
        record(Event {
            action: CALL.into(),
            resource: self.address.to_string(),
            reason: Some(format!("{}{}", question.purpose, failure.unwrap_or_default())),
            model: Some(self.name.clone()),
            input_tokens: usage.input,
            output_tokens: usage.output,
            latency_us: began.elapsed().as_micros().try_into().ok(),
            output_hash: output_hash.map(|hash| format!("sha256:{hash}")),
            ..Event::default()
        });
        result
    }

    async fn insist(&self, question: &Question<'_>, schema: Option<&Schema>, began: Instant) -> Result<Reply, Problem> {
        let mut pauses = retry::PAUSES.into_iter();
        loop {
            let is_particular = self.is_particular.load(Ordering::Relaxed);
            let (problem, asked) = match self.exchange(self.request(question, schema, is_particular)?).await {
                Ok(response) if response.status().is_success() => return Ok(self.api.reply(response.body())),
                Ok(response) if self.api == Api::OpenAi && !is_particular && openai::is_particular(&response) => {
                    self.is_particular.store(true, Ordering::Relaxed);
                    continue;
                }
                Ok(response) => {
                    let status = response.status();
                    let problem = self.problem(&format!("answered {status}")).hint(retry::advice(status));
                    if !retry::is_passing(&response) {
                        return Err(problem);
                    }
                    (problem, retry::asked_pause(response.headers(), SystemTime::now()))
                }
                Err(error) if error.kind() == io::ErrorKind::FileTooLarge => {
                    let problem = self.problem(&format!("sent more than the limit of {LARGEST_REPLY} MiB"));
                    return Err(problem.hint("check --model-url"));
                }
                Err(error) => {
                    let problem = self.problem(&format!("cannot be reached: {error}"));
                    (problem.hint("start its server, or check --model-url"), None)
                }
            };
            let Some(pause) = pauses.next().map(|usual| asked.unwrap_or(usual)) else { return Err(problem) };
            if pause >= self.patience.saturating_sub(began.elapsed()) {
                let advice = format!("it asks for a pause of {} s; wait, or raise --model-timeout", pause.as_secs());
                return Err(if asked.is_some() { problem.hint(advice) } else { problem });
            }
            tokio::time::sleep(pause).await;
        }
    }

    fn request(
        &self,
        question: &Question<'_>,
        schema: Option<&Schema>,
        is_particular: bool,
    ) -> Result<http::Request<Bytes>, Problem> {
        let (path, body) = match self.api {
            Api::OpenAi => ("chat/completions", openai::body(&self.name, question, schema, is_particular)),
            Api::Anthropic => ("messages", anthropic::body(&self.name, question, schema)),
        };
        let mut request = http::Request::post(self.api.url(&self.address, path))
            .header(USER_AGENT, "scabbard")
            .header(ACCEPT, "application/json")
            .header(CONTENT_TYPE, "application/json");
        if self.api == Api::Anthropic {
            request = request.header("anthropic-version", anthropic::VERSION);
        }
        let unfit = || self.problem("cannot be asked at this address").hint("check --model-url");
        if let Some(key) = &self.key {
            let (name, scheme) = self.api.key_header();
            let mut value = HeaderValue::try_from(format!("{scheme}{}", key.expose_secret())).map_err(|_| unfit())?;
            value.set_sensitive(true);
            request = request.header(HeaderName::from_static(name), value);
        }
        request.body(body.to_string().into()).map_err(|_| unfit())
    }

    async fn exchange(&self, request: http::Request<Bytes>) -> io::Result<Response<Bytes>> {
        let (head, body) = self.web.send(request).await?.into_parts();
        Ok(Response::from_parts(head, read_body(body, LARGEST_REPLY << 20).await?))
    }

    /// Local servers take any key, and a short one is an ordinary word.
    fn scrub(&self, text: String) -> String {
        match self.key.as_ref().map(ExposeSecret::expose_secret).filter(|key| key.len() >= 12) {
            Some(key) => text.replace(key, "[secret]"),
            None => text,
        }
    }

    fn problem(&self, what: &str) -> Problem {
        Problem::new(format!("the model {} at {} {what}", self.name, self.address))
    }
}

/// All of `body`, unless it has more than `most` bytes.
pub async fn read_body(body: Body, most: usize) -> io::Result<Bytes> {
    match Limited::new(body, most).collect().await {
        Ok(whole) => Ok(whole.to_bytes()),
        Err(error) if error.is::<LengthLimitError>() => Err(io::ErrorKind::FileTooLarge.into()),
        Err(_) => Err(io::Error::other("the reply broke off")),
    }
}
