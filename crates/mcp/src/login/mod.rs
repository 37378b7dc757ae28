//! A remote server's OAuth tokens. They stay in the state folder, and no client or sandbox sees them.

mod authorize;
mod discovery;

use std::fs::{File, TryLockError};
use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use http::header;
use http_body_util::{BodyExt, Limited};
use scabbard_core::{Problem, digest};
use scabbard_store::{State, replace_file};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::Url;

use crate::Web;

/// What a failure says of a server that the user has not signed in to.
pub const NEEDS_SIGN_IN: &str = "needs a sign-in";
const VERSION: u32 = 1;
const ANSWER_WITHIN: Duration = Duration::from_secs(30);
/// A token is renewed this many seconds before it ends, or after half its life if that is later.
const MARGIN: u64 = 60;

#[derive(Clone)]
pub struct Login {
    server: String,
    url: Url,
    path: PathBuf,
}

/// What a server's settings say of its sign-in.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct OAuth {
    /// Without one, Scabbard registers itself.
    pub client_id: Option<String>,
    pub scopes: Vec<String>,
    /// Of the loopback address that the browser comes back to.
    pub port: u16,
}

#[derive(Clone, Serialize, Deserialize)]
struct Stored {
    v: u32,
    issuer: String,
    token_endpoint: String,
    resource: String,
    client_id: String,
    client_secret: Option<String>,
    /// The secret goes in the form, not in a header.
    secret_in_form: bool,
    access_token: String,
    refresh_token: Option<String>,
    /// In seconds since 1970.
    renew_at: Option<u64>,
}

impl Login {
    /// A token belongs to a URL, so that no change to the settings can send it elsewhere.
    pub fn new(state: &State, server: &str, url: &Url) -> Result<Self, Problem> {
        let path = state.folder("logins/v1")?.join(format!("{:.24}.json", digest(url.as_str().as_bytes())));
        Ok(Self { server: server.into(), url: url.clone(), path })
    }

    /// Forgets the tokens, and says whether there were any.
    pub fn forget(&self) -> Result<bool, Problem> {
        match std::fs::remove_file(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
            other => other.map(|()| true).map_err(|error| Problem::io("remove", &self.path, error)),
        }
    }

    pub(crate) fn needed(&self) -> String {
        format!("{NEEDS_SIGN_IN}; have a person run `scabbard mcp login {}`", self.server)
    }

    /// The access token, if the user has signed in. It is renewed if it is old, or is the one that was `refused`.
    pub(crate) async fn token(&self, web: &Arc<dyn Web>, refused: Option<&str>) -> Result<Option<String>, String> {
        let Some(stored) = self.read()? else { return Ok(None) };
        let is_due = stored.refresh_token.is_some() && stored.renew_at.is_some_and(|time| time <= now());
        if !is_due && refused != Some(&stored.access_token) {
            return Ok(Some(stored.access_token));
        }
        // It goes on if the request is cancelled, for the server has by then retired the old token.
        let renewal = tokio::spawn(self.clone().renew(Arc::clone(web), stored.access_token.clone()));
        match renewal.await.unwrap_or_else(|_| Err(self.needed())) {
            // It is renewed early, so it may well still be good.
            Err(_) if refused.is_none() => Ok(Some(stored.access_token)),
            other => other.map(Some),
        }
    }

    /// A refresh token may be good for one use only, so every request of every gateway takes its turn here.
    async fn renew(self, web: Arc<dyn Web>, old: String) -> Result<String, String> {
        let _turn = self.turn().await.map_err(|error| format!("has a sign-in that cannot be locked: {error}"))?;
        let stored = self.read()?.ok_or_else(|| self.needed())?;
        if stored.access_token != old {
            return Ok(stored.access_token);
        }
        let token = stored.refresh_token.clone().ok_or_else(|| self.needed())?;
        let renewed = self.redeem(&*web, stored, &[("grant_type", "refresh_token"), ("refresh_token", &token)]).await;
        renewed.map_err(|_| format!("did not renew its sign-in, and so {}", self.needed()))
    }

    async fn turn(&self) -> std::io::Result<File> {
        let file = File::create(self.path.with_extension("lock"))?;
        loop {
            match file.try_lock() {
                Err(TryLockError::WouldBlock) => tokio::time::sleep(Duration::from_millis(20)).await,
                other => return other.map(|()| file).map_err(Into::into),
            }
        }
    }

    /// Trades a grant for tokens, keeps them, and returns the access token.
    async fn redeem(&self, web: &dyn Web, mut stored: Stored, grant: &[(&str, &str)]) -> Result<String, Problem> {
        let mut request = http::Request::post(&stored.token_endpoint)
            .header(header::CONTENT_TYPE, "application/x-www-form-urlencoded");
        let mut pairs = [grant, &[("client_id", &stored.client_id), ("resource", &stored.resource)]].concat();
        match &stored.client_secret {
            Some(secret) if stored.secret_in_form => pairs.push(("client_secret", secret)),
            Some(secret) => {
                let [id, secret] = [&stored.client_id, secret]
                    .map(|text| String::from_iter(form_urlencoded::byte_serialize(text.as_bytes())));
                let login = base64::Engine::encode(&base64::prelude::BASE64_STANDARD, format!("{id}:{secret}"));
                request = request.header(header::AUTHORIZATION, format!("Basic {login}"));
            }
            None => {}
        }
        let form = form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
        let (response, tokens) = fetch(web, request, form).await?;
        let refused = || {
            Problem::new(format!(
                "the authorization server gave no token: {} {:.200}",
                response.status,
                text(&tokens, "error").unwrap_or_default()
            ))
        };
        let given = text(&tokens, "access_token").filter(|token| !token.is_empty() && response.status.is_success());
        stored.access_token = given.ok_or_else(refused)?;
        // A client must not use a token of a type that it does not know (RFC 6749, section 7.1).
        if let Some(kind) = text(&tokens, "token_type").filter(|kind| !kind.eq_ignore_ascii_case("bearer")) {
            let problem = Problem::new(format!("the authorization server gave a token of the type {kind:.40}"));
            return Err(problem.hint("have it issue bearer tokens to this client"));
        }
        stored.refresh_token = text(&tokens, "refresh_token").or(stored.refresh_token);
        stored.renew_at = tokens
            .get("expires_in")
            .and_then(Value::as_u64)
            .map(|life| now().saturating_add(life - MARGIN.min(life / 2)));
        replace_file(
            &self.path,
            &serde_json::to_vec(&stored).map_err(|error| Problem::io("write", &self.path, error))?,
        )?;
        Ok(stored.access_token)
    }

    fn read(&self) -> Result<Option<Stored>, String> {
        let bytes = match std::fs::read(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            other => other.map_err(|error| format!("has a sign-in that cannot be read: {error}"))?,
        };
        serde_json::from_slice(&bytes)
            .ok()
            .filter(|stored: &Stored| stored.v == VERSION)
            .map(Some)
            .ok_or_else(|| self.needed())
    }
}

/// The head of the response, and its body if that is JSON. No redirect is followed.
async fn fetch(
    web: &dyn Web,
    request: http::request::Builder,
    body: String,
) -> Result<(http::response::Parts, Value), Problem> {
    let host = request.uri_ref().and_then(|uri| uri.host()).unwrap_or_default().to_owned();
    let send = async {
        let request = request
            .header(header::ACCEPT, "application/json, text/event-stream")
            .header(header::USER_AGENT, "scabbard");
        let (head, body) = web.send(request.body(body.into()).map_err(std::io::Error::other)?).await?.into_parts();
        let bytes = Limited::new(body, 1 << 20).collect().await.map_err(std::io::Error::other)?.to_bytes();
        std::io::Result::Ok((head, serde_json::from_slice(&bytes).unwrap_or_default()))
    };
    let sent = tokio::time::timeout(ANSWER_WITHIN, send).await.unwrap_or_else(|late| Err(late.into()));
    sent.map_err(|error| Problem::new(format!("cannot reach {host}: {error}")))
}

fn text(document: &Value, key: &str) -> Option<String> {
    document.get(key)?.as_str().map(Into::into)
}

fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}
