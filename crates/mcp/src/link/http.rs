//! A server on Streamable HTTP, in either era.

use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderName, HeaderValue, Method, Response, StatusCode, header};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::time::{sleep, timeout};

use super::Link;
use crate::client::{Client, NEW};
use crate::wire::headers::{self, EVENT_STREAM, Mirrored};
use crate::wire::{Events, Gathered, Message};
use crate::{Login, Web};

const TELL_WITHIN: Duration = Duration::from_secs(10);
const PAUSE: Duration = Duration::from_secs(1);
const SESSION_ENDED: &str = "has ended the session";
const LAST_EVENT: HeaderName = HeaderName::from_static("last-event-id");

pub(super) struct Remote {
    link: Weak<Link>,
    url: url::Url,
    /// Where the server has redirected that to.
    moved: OnceLock<url::Url>,
    headers: Vec<(String, String)>,
    web: Arc<dyn Web>,
    login: Login,
    session: OnceLock<HeaderValue>,
    /// What the handshake of the old era agreed on.
    pub version: OnceLock<String>,
}

/// A response, and the token that was sent for it.
type Reply = (Response<Incoming>, Option<String>);

impl Remote {
    pub(super) fn new(
        link: Weak<Link>,
        url: url::Url,
        headers: Vec<(String, String)>,
        web: Arc<dyn Web>,
        login: Login,
    ) -> Self {
        let (moved, session, version) = Default::default();
        Self { link, url, moved, headers, web, login, session, version }
    }

    pub(super) async fn request(self: Arc<Self>, id: u64, message: Message, mut mirrored: Mirrored) {
        match &message {
            Message::Request(_, request) if Client::is_in_new_era(request) => {
                mirrored.extend(headers::standard(request));
                mirrored.push((HeaderName::from_static(headers::VERSION), NEW.into()));
            }
            _ => mirrored.clear(),
        }
        let why = match self.send(Method::POST, message.encode().into(), &mirrored).await {
            Ok(reply) => self.follow(id, reply).await,
            Err(why) => why,
        };
        let (Some(link), is_unread) = (self.link.upgrade(), why == SESSION_ENDED) else { return };
        if is_unread {
            // Whoever hears of the failure must not take the link again.
            let _ = link.ended.set(why.clone());
        }
        link.fail(Some(id), why, is_unread).await;
        if is_unread {
            link.end(SESSION_ENDED);
        }
    }

    pub(super) async fn tell(self: Arc<Self>, message: Message) {
        let _ = timeout(TELL_WITHIN, self.send(Method::POST, message.encode().into(), &Vec::new())).await;
    }

    /// Keeps open the stream on which a server of the old era says what belongs to no request, if it has one.
    pub(super) async fn listen(self: Arc<Self>) {
        let mut events = Events::default();
        loop {
            match self.resume(&events).await {
                Ok((response, _)) if !is_stream(&response) => return,
                Ok(reply) => self.read_events(reply, &mut events, None).await,
                Err(_) => sleep(PAUSE * 10).await,
            }
            sleep(PAUSE).await;
        }
    }

    pub(super) async fn close(self: Arc<Self>) {
        if self.session.get().is_some() {
            let _ = timeout(TELL_WITHIN, self.send(Method::DELETE, Bytes::new(), &Vec::new())).await;
        }
    }

    /// Reads the reply to request `id`. Returns what went wrong, for the case that it held no answer.
    async fn follow(&self, id: u64, mut reply: Reply) -> String {
        let status = reply.0.status();
        if let Some(session) = reply.0.headers().get(headers::SESSION).filter(|_| status.is_success()) {
            let _ = self.session.set(session.clone());
        }
        if !is_stream(&reply.0) {
            let (mut body, mut bytes) = (reply.0.into_body(), Gathered::default());
            while let Some(Ok(frame)) = body.frame().await {
                bytes.add(frame.data_ref().map_or(&[], |data| data));
            }
            // Many servers say with 400 what they should with 404.
            let is_unknown = status == StatusCode::BAD_REQUEST && bytes.mentions("session");
            if self.session.get().is_some() && (status == StatusCode::NOT_FOUND || is_unknown) {
                return SESSION_ENDED.into();
            }
            let is_message = bytes.is_object() && (status.is_success() || bytes.mentions("jsonrpc"));
            if let Some(link) = self.link.upgrade().filter(|_| is_message) {
                link.receive(bytes, reply.1.as_slice(), Some(id)).await;
            }
            return format!("answered with HTTP status {}", status.as_u16());
        }
        let mut events = Events::default();
        loop {
            self.read_events(reply, &mut events, Some(id)).await;
            // A server of the old era may close the stream, and have the client come back for the rest.
            let is_open = self.link.upgrade().is_some_and(|link| link.is_pending(id));
            if !is_open || events.last_id.is_none() || self.version.get().is_none() {
                return "broke off its answer".into();
            }
            sleep(events.retry_ms.map_or(PAUSE, Duration::from_millis).max(PAUSE / 20)).await;
            match self.resume(&events).await {
                Ok(next) if is_stream(&next.0) => reply = next,
                _ => return "broke off its answer".into(),
            }
        }
    }

    async fn resume(&self, events: &Events) -> Result<Reply, String> {
        self.send(Method::GET, Bytes::new(), &Vec::from_iter(events.last_id.clone().map(|id| (LAST_EVENT, id)))).await
    }

    async fn read_events(&self, (response, token): Reply, events: &mut Events, within: Option<u64>) {
        let mut body = response.into_body();
        while let (Some(Ok(frame)), Some(link)) = (body.frame().await, self.link.upgrade()) {
            for data in events.feed(frame.data_ref().map_or(&[], |data| data)) {
                // What comes on the open stream is about no request.
                link.receive(data, token.as_slice(), within.or(Some(0))).await;
            }
        }
        events.restart();
    }

    /// Renews the sign-in once if the server turns it down.
    async fn send(&self, method: Method, body: Bytes, extra: &Mirrored) -> Result<Reply, String> {
        let has_own = self.headers.iter().any(|(name, _)| name.eq_ignore_ascii_case("authorization"));
        let mut token = if has_own { None } else { self.login.token(&self.web, None).await? };
        let mut is_renewed = false;
        loop {
            let url = self.moved.get().unwrap_or(&self.url);
            let mut request = http::Request::builder().method(&method).uri(url.as_str());
            let usual = [
                (header::ACCEPT.as_str(), Some(format!("application/json, {EVENT_STREAM}"))),
                (header::CONTENT_TYPE.as_str(), (method == Method::POST).then(|| "application/json".into())),
                (header::USER_AGENT.as_str(), Some("scabbard".into())),
                (header::AUTHORIZATION.as_str(), token.as_ref().map(|token| format!("Bearer {token}"))),
                (headers::VERSION, self.version.get().cloned()),
                (headers::SESSION, self.session.get().and_then(|id| Some(id.to_str().ok()?.into()))),
            ];
            let is_set = |name: &str| self.headers.iter().any(|(own, _)| own.eq_ignore_ascii_case(name));
            let usual =
                usual.iter().filter_map(|(name, value)| Some((*name, value.as_ref().filter(|_| !is_set(name))?)));
            for (name, value) in usual.chain(self.headers.iter().map(|(name, value)| (name.as_str(), value))) {
                request = request.header(name, value);
            }
            request = extra.iter().fold(request, |request, (name, text)| request.header(name, headers::encode(text)));
            let request = request.body(body.clone()).map_err(|_| "has a header in its settings that cannot be sent")?;
            let response = self.web.send(request).await.map_err(|error| format!("cannot be reached: {error}"))?;
            if let Some(moved) = redirection(url, &response).filter(|_| *url == self.url) {
                self.moved.get_or_init(|| moved);
                continue;
            }
            if response.status() != StatusCode::UNAUTHORIZED || has_own {
                return Ok((response, token));
            }
            if std::mem::replace(&mut is_renewed, true) || token.is_none() {
                return Err(self.login.needed());
            }
            token = self.login.token(&self.web, token.as_deref()).await?;
        }
    }
}

/// Only within the origin, which is whom the headers and the token are for.
fn redirection(from: &url::Url, response: &Response<Incoming>) -> Option<url::Url> {
    let keeps_request = [StatusCode::TEMPORARY_REDIRECT, StatusCode::PERMANENT_REDIRECT].contains(&response.status());
    let to = from.join(response.headers().get(header::LOCATION)?.to_str().ok()?).ok()?;
    (keeps_request && to.origin() == from.origin() && to != *from).then_some(to)
}

fn is_stream(response: &Response<Incoming>) -> bool {
    let kind = response.headers().get(header::CONTENT_TYPE);
    let start = kind.and_then(|kind| kind.as_bytes().get(..EVENT_STREAM.len()));
    response.status().is_success() && start.is_some_and(|start| start.eq_ignore_ascii_case(EVENT_STREAM.as_bytes()))
}
