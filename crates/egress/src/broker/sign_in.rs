//! OAuth sign-ins. The agent renews its placeholders as it would its tokens, and the real ones stay in the user's file.

use std::io;
use std::time::Duration;

use http::request::Parts;
use http::{HeaderValue, Response, header};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use scabbard_core::Problem;
use scabbard_core::action::{Action, Effect};
use scabbard_core::host::{Endpoint, HostPattern};
use scabbard_core::listing::Route;
use scabbard_monitor::Monitor;
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Map, Value};

use super::{Broker, Place, Secret};
use crate::body::{self, Outgoing};
use crate::lock;

const LARGEST_BODY: usize = 256 << 10;
/// What the tokens of a sign-in are called in the ledger.
const SIGN_IN: &str = "sign-in";
const FIELDS: [&str; 3] = ["access_token", "refresh_token", "id_token"];
/// All that a renewal needs (RFC 6749, sections 2.3.1 and 6).
const RENEWAL: [&str; 4] = ["grant_type", "refresh_token", "client_id", "client_secret"];

pub struct SignIn {
    /// The hosts that take the access token.
    pub hosts: Vec<HostPattern>,
    pub plain_http: bool,
    /// Where tokens are renewed.
    pub token_endpoints: Vec<Route>,
    pub store: Box<dyn TokenStore>,
}

/// The user's own token file, which the agent outside and other runs renew too.
pub trait TokenStore: Send + Sync {
    fn read(&self) -> Tokens;
    /// Returns a guard once no other run is renewing these tokens, and `None` while one is.
    fn try_lock(&self) -> Option<Box<dyn Send>>;
    fn check_writable(&self) -> Result<(), Problem>;
    /// Saves what a token endpoint replied (RFC 6749, section 5.1).
    fn save(&self, reply: &Map<String, Value>) -> Result<(), Problem>;
}

#[derive(Default, Clone)]
pub struct Tokens {
    pub access: Option<SecretString>,
    pub refresh: Option<SecretString>,
    pub identity: Option<SecretString>,
}

/// A renewal under way.
pub(crate) struct Refresh<'a> {
    broker: &'a Broker,
    index: usize,
    sign_in: &'a SignIn,
    _turn: Box<dyn Send>,
}

impl Broker {
    pub fn add_sign_in(&mut self, sign_in: SignIn) {
        lock(&self.vault)
            .guarded
            .extend(sign_in.hosts.iter().chain(sign_in.token_endpoints.iter().map(|route| &route.hosts)).cloned());
        self.learn(self.sign_ins.len(), &sign_in, None);
        self.sign_ins.push(sign_in);
    }

    /// The sign-in that `action` would renew.
    pub(crate) fn sign_in_at(&self, action: &Action) -> Option<usize> {
        let Effect::Net(request) = &action.effect else { return None };
        self.sign_ins.iter().position(|sign_in| sign_in.token_endpoints.iter().any(|route| route.matches(request)))
    }

    /// Picks up tokens that were renewed elsewhere.
    pub(super) fn follow_sign_ins(&self, endpoint: &Endpoint, monitor: &Monitor) {
        for (index, sign_in) in self.sign_ins.iter().enumerate() {
            if sign_in.hosts.iter().any(|hosts| hosts.matches(endpoint)) {
                self.learn(index, sign_in, Some(monitor));
            }
        }
    }

    fn learn(&self, index: usize, sign_in: &SignIn, monitor: Option<&Monitor>) -> Tokens {
        let tokens = sign_in.store.read();
        let mut vault = lock(&self.vault);
        for (field, real) in FIELDS.into_iter().zip([&tokens.access, &tokens.refresh, &tokens.identity]) {
            let Some(real) = real else { continue };
            let placeholder = self.placeholders.of(real.expose_secret());
            let is_access = field == "access_token";
            if vault
                .secrets
                .iter()
                .any(|known| known.placeholder == placeholder && (!is_access || known.place == Place::Usual))
            {
                continue;
            }
            monitor.iter().for_each(|monitor| monitor.keep_secret(real.expose_secret()));
            let position = vault.secrets.len();
            vault.access_tokens.extend(is_access.then_some((index, position)));
            vault.refresh_tokens.extend((field == "refresh_token").then(|| (index, placeholder.clone())));
            let place = if is_access { Place::Usual } else { Place::Nowhere };
            vault.add(Secret {
                name: SIGN_IN.into(),
                real: real.clone(),
                placeholder,
                hosts: sign_in.hosts.clone(),
                place,
                plain_http: sign_in.plain_http,
            });
        }
        tokens
    }
}

impl<'a> Refresh<'a> {
    /// The request's body with the real refresh token in it. `None` unless it renews this very sign-in: any other
    /// grant would hand the sandbox a real token.
    pub(crate) async fn prepare(
        broker: &'a Broker,
        index: usize,
        monitor: &Monitor,
        head: &mut Parts,
        body: Incoming,
    ) -> Option<(Self, Outgoing)> {
        let sign_in = broker.sign_ins.get(index)?;
        let text = Limited::new(body, LARGEST_BODY).collect().await.ok()?.to_bytes();
        let json = serde_json::from_slice::<Map<String, Value>>(&text).ok();
        let is_json = json.is_some();
        let form = || form_urlencoded::parse(&text).map(|(name, value)| (name.into_owned(), value.into())).collect();
        let mut fields = json.unwrap_or_else(form);
        if *fields.get("grant_type")? != "refresh_token" || head.uri.query().is_some() {
            return None;
        }
        // The new tokens replace the user's, so the sandbox may not narrow them, aim them at another resource, or
        // name another grant in a spelling that the server prefers.
        fields.retain(|name, _| RENEWAL.contains(&name.as_str()));
        // Refresh tokens work once, so runs take turns and each reads the newest.
        let turn = loop {
            match sign_in.store.try_lock() {
                Some(turn) => break turn,
                None => tokio::time::sleep(Duration::from_millis(20)).await,
            }
        };
        let real = broker.learn(index, sign_in, Some(monitor)).refresh?;
        let given = fields.insert("refresh_token".into(), real.expose_secret().into())?;
        lock(&broker.vault).refresh_tokens.iter().find(|(owner, known)| *owner == index && given == *known)?;
        let (kind, text) = if is_json {
            ("application/json", Value::Object(fields).to_string())
        } else {
            let pairs = fields.iter().filter_map(|(name, value)| Some((name, value.as_str()?)));
            (
                "application/x-www-form-urlencoded",
                form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish(),
            )
        };
        head.headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(kind));
        head.headers.insert(header::ACCEPT, HeaderValue::from_static("application/json"));
        head.headers.insert(header::CONTENT_LENGTH, text.len().into());
        Some((Self { broker, index, sign_in, _turn: turn }, body::full(text)))
    }

    /// Awaits `send`, saves the new tokens, and returns the response with their placeholders.
    pub(crate) async fn finish(
        self,
        monitor: &Monitor,
        send: impl Future<Output = io::Result<Response<Incoming>>>,
    ) -> io::Result<Response<Outgoing>> {
        // Sending retires the old token, so the new one must have somewhere to go.
        self.sign_in.store.check_writable().map_err(io::Error::other)?;
        let (mut head, body) = send.await?.into_parts();
        let body = body::decoded(body::plain(body), &mut head.headers)?;
        if !head.status.is_success() {
            return Ok(Response::from_parts(head, body));
        }
        let text = Limited::new(body, LARGEST_BODY).collect().await.map_err(io::Error::other)?.to_bytes();
        let mut reply: Map<String, Value> =
            serde_json::from_slice(&text).map_err(|_| io::Error::other("the reply is not JSON"))?;
        self.sign_in.store.save(&reply).map_err(io::Error::other)?;
        self.broker.learn(self.index, self.sign_in, Some(monitor));
        for (_, value) in reply.iter_mut().filter(|(name, _)| name.ends_with("_token")) {
            if let Value::String(token) = value {
                *token = self.broker.placeholders.of(token);
            }
        }
        let text = Value::Object(reply).to_string();
        head.headers.insert(header::CONTENT_LENGTH, text.len().into());
        Ok(Response::from_parts(head, body::full(text)))
    }
}
