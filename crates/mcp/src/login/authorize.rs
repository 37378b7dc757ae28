//! The sign-in itself: an authorization code with PKCE, which the user's browser brings back to a loopback port.

use std::collections::HashMap;
use std::convert::Infallible;
use std::net::Ipv4Addr;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use http::{Request, Response, header};
use hyper_util::rt::TokioIo;
use scabbard_core::{Problem, digest};
use serde_json::json;
use tokio::net::TcpListener;
use tokio::sync::mpsc;

use super::{Login, OAuth, Stored, VERSION, discovery, fetch, text};
use crate::{Web, nonce};

const PATIENCE: Duration = Duration::from_secs(600);

impl Login {
    /// `show` gets the address that the user must open.
    pub async fn sign_in(&self, web: &dyn Web, settings: &OAuth, show: &dyn Fn(&str)) -> Result<(), Problem> {
        let authority = discovery::find(web, &self.url).await?;
        // An id that is an address holds at any authorization server, and any other only where it was registered.
        let is_reused = |old: &Stored| {
            settings.client_id.as_ref() == Some(&old.client_id) && !old.client_id.starts_with("https://")
        };
        if let Some(old) = self.read().ok().flatten().filter(|old| is_reused(old) && old.issuer != authority.issuer) {
            let (new, old) = (&authority.issuer, old.issuer);
            let problem = format!("the server now names {new:.200}, and `oauth.client_id` is registered at {old:.200}");
            let hint = format!("if that is right, run `scabbard mcp login {} --out` first", self.server);
            return Err(Problem::new(problem).hint(hint));
        }
        let busy = |error| {
            Problem::new(format!("cannot listen for the browser: {error}"))
                .hint("free the port, or change `oauth.port`")
        };
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, settings.port)).await.map_err(busy)?;
        let redirect = format!("http://{}/callback", listener.local_addr().map_err(busy)?);
        let client = match (&settings.client_id, &authority.registration) {
            (Some(id), _) => json!({"client_id": id}),
            (None, Some(place)) => {
                let wish = json!({
                    "client_name": "Scabbard", "application_type": "native", "redirect_uris": [redirect],
                    "grant_types": ["authorization_code", "refresh_token"], "response_types": ["code"],
                    "token_endpoint_auth_method": "none",
                });
                fetch(
                    web,
                    Request::post(place.as_str()).header(header::CONTENT_TYPE, "application/json"),
                    wish.to_string(),
                )
                .await?
                .1
            }
            (None, None) => json!({}),
        };
        let unregistered = || {
            let said = text(&client, "error_description").or_else(|| text(&client, "error"));
            let why = said.map(|why| format!(": {why:.200}")).unwrap_or_default();
            Problem::new(format!("the authorization server did not register Scabbard{why}"))
                .hint("register a client there, and give the server `oauth.client_id`")
        };
        let client_id = text(&client, "client_id").ok_or_else(unregistered)?;
        let (state, verifier) = (nonce()?, nonce()? + &nonce()?);
        let challenge = BASE64_URL_SAFE_NO_PAD.encode(hex::decode(digest(verifier.as_bytes())).unwrap_or_default());
        let scope = Some(settings.scopes.join(" ")).filter(|scope| !scope.is_empty()).or(authority.scope);
        let mut address = authority.authorization;
        let query = [
            ("response_type", "code"),
            ("client_id", &client_id),
            ("redirect_uri", &redirect),
            ("state", &state),
            ("code_challenge", &challenge),
            ("code_challenge_method", "S256"),
            ("resource", &authority.resource),
        ];
        address.query_pairs_mut().extend_pairs(query).extend_pairs(scope.map(|scope| ("scope", scope)));
        show(address.as_str());

        let answer = tokio::time::timeout(PATIENCE, await_browser(listener, state)).await.ok().flatten();
        let answer =
            answer.ok_or_else(|| Problem::new("the browser did not come back in ten minutes").hint("try again"))?;
        if answer.get("iss").map_or(authority.names_itself, |named| *named != authority.issuer) {
            return Err(Problem::new("the answer is not from the authorization server that was asked"));
        }
        let refused = || {
            Problem::new(format!("the sign-in was refused: {:.200}", answer.get("error").map_or("", String::as_str)))
        };
        let code = answer.get("code").ok_or_else(refused)?;
        let stored = Stored {
            v: VERSION,
            issuer: authority.issuer,
            token_endpoint: authority.token.into(),
            resource: authority.resource,
            client_secret: text(&client, "client_secret"),
            secret_in_form: text(&client, "token_endpoint_auth_method").is_some_and(|how| how != "client_secret_basic"),
            client_id,
            access_token: String::new(),
            refresh_token: None,
            renew_at: None,
        };
        let grant = [
            ("grant_type", "authorization_code"),
            ("code", code),
            ("redirect_uri", &redirect),
            ("code_verifier", &verifier),
        ];
        self.redeem(web, stored, &grant).await.map(drop)
    }
}

/// The query of the first request that has `state`.
async fn await_browser(listener: TcpListener, state: String) -> Option<HashMap<String, String>> {
    let (sender, mut answers) = mpsc::channel(1);
    loop {
        let connection = tokio::select! {
            answer = answers.recv() => return answer,
            accepted = listener.accept() => accepted.ok()?.0,
        };
        let (sender, state) = (sender.clone(), state.clone());
        tokio::spawn(async move {
            let found = std::sync::OnceLock::new();
            let service = hyper::service::service_fn(|request: Request<_>| {
                let query: HashMap<_, _> =
                    form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes()).into_owned().collect();
                let is_it = query.get("state") == Some(&state) && found.set(query).is_ok();
                let words = if is_it {
                    "You can close this page and go back to the terminal."
                } else {
                    "This is not the sign-in that Scabbard waits for."
                };
                std::future::ready(Ok::<_, Infallible>(Response::new(words.to_owned())))
            });
            let _ = hyper::server::conn::http1::Builder::new()
                .keep_alive(false)
                .serve_connection(TokioIo::new(connection), service)
                .await;
            found.into_inner().map(|query| sender.try_send(query).is_ok())
        });
    }
}
