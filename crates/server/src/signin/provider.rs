//! Sign-in by OpenID Connect: the authorization code flow, with PKCE and a nonce.

use std::error::Error;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use bytes::Bytes;
use http::{Request, StatusCode, header};
use http_body_util::{BodyExt, Limited};
use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use jsonwebtoken::{Algorithm, DecodingKey, Validation};
use scabbard_core::{Problem, digest};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

use super::{denied, page, with_cookie};
use crate::call::Call;
use crate::caller::{Caller, Kind, Session};
use crate::db::Tenant;
use crate::fleet::Fleet;
use crate::fleet::credentials::{PROVIDER, check_name};
use crate::fleet::settings::{Provider, check_url};
use crate::http::{Answer, Failure, Reply};

const PATIENCE: Duration = Duration::from_secs(10);
const LARGEST_ANSWER: usize = 1 << 20;

type Claims = Map<String, Value>;

#[derive(Deserialize)]
struct Discovered {
    issuer: String,
    authorization_endpoint: String,
    token_endpoint: String,
    jwks_uri: String,
    userinfo_endpoint: Option<String>,
    token_endpoint_auth_methods_supported: Option<Vec<String>>,
    authorization_response_iss_parameter_supported: Option<bool>,
}

#[derive(Deserialize)]
struct Tokens {
    id_token: String,
    access_token: Option<String>,
}

/// Keys of a kind that is not known here must not hide the others.
#[derive(Deserialize)]
struct Keys {
    keys: Vec<Value>,
}

pub(super) async fn begin(call: &Call<'_>) -> Reply<Answer> {
    let (fleet, tenant) = (call.fleet()?, Tenant::parse(call.value("tenant").trim())?);
    let provider = fleet.settings(&tenant).await?.provider.ok_or_else(no_provider)?;
    let mut url = url::Url::parse(&discover(fleet, &provider).await?.authorization_endpoint).map_err(failed)?;
    let verifier = crate::random_hex::<32>()?;
    let (challenge, nonce) = (URL_SAFE_NO_PAD.encode(Sha256::digest(&verifier)), nonce(&verifier));
    let cookie = fleet.begin_login(&tenant, verifier).await?;
    url.query_pairs_mut().extend_pairs([
        ("response_type", "code"),
        ("client_id", &provider.client_id),
        ("redirect_uri", &way_back(call, &tenant)),
        ("scope", &provider.scopes),
        ("state", &state(&cookie)),
        ("nonce", &nonce),
        ("code_challenge", &challenge),
        ("code_challenge_method", "S256"),
    ]);
    with_cookie(page::onward(url.as_str()), call.app, "login", &cookie)
}

pub(super) async fn finish(call: &Call<'_>) -> Reply<Session> {
    let (fleet, cookie) = (call.fleet()?, call.cookie("login").unwrap_or_default());
    let is_its = |login: &Caller| {
        login.kind == Kind::Login && login.tenant.name() == call.value("tenant") && call.value("state") == state(cookie)
    };
    let stale = || denied("This sign-in did not begin in this browser, or is out of date. Begin again.");
    let login = fleet.recognise(cookie).await?.filter(is_its).ok_or_else(stale)?;
    if !fleet.end(&login).await? {
        return Err(stale());
    }
    let settings = fleet.settings(&login.tenant).await?;
    let provider = settings.provider.as_ref().ok_or_else(no_provider)?;
    let found = discover(fleet, provider).await?;
    // This comes before the code is spent, or an error is believed (RFC 9207, section 2.4).
    let names_itself = found.authorization_response_iss_parameter_supported == Some(true);
    if call.optional("iss").map_or(names_itself, |named| named != provider.issuer) {
        return Err(denied("The answer is not from the identity provider that was asked. Begin again."));
    } else if let Some(error) = call.optional("error") {
        return Err(denied(format!("The identity provider says no: {error:.100}")));
    }
    let claims = claims(call, provider, found, &login).await?;
    // Some providers let people give any address.
    let is_vouched =
        provider.name_claim != "email" || claims.get("email_verified").is_some_and(|it| *it == true || *it == "true");
    let name = claims.get(&provider.name_claim).and_then(Value::as_str).filter(|_| is_vouched);
    let name =
        check_name(name.ok_or_else(|| {
            denied(format!("The identity provider vouches for no {} of yours.", provider.name_claim))
        })?)?;
    let groups = claims.get(&provider.groups_claim).and_then(Value::as_array).into_iter().flatten();
    let roles = settings.roles_of(name, &Vec::from_iter(groups.filter_map(Value::as_str)));
    if roles.is_empty() {
        return Err(Failure::forbidden(Problem::new(format!("{name} has no role here")).hint("ask an admin")));
    }
    fleet.begin_session(&Caller { id: PROVIDER.into(), name: name.into(), roles, expires: i64::MAX, ..login }).await
}

async fn claims(call: &Call<'_>, provider: &Provider, found: Discovered, login: &Caller) -> Reply<Claims> {
    let (fleet, Provider { client_id, client_secret, .. }) = (call.fleet()?, provider);
    let mut request =
        Request::post(&found.token_endpoint).header(header::CONTENT_TYPE, "application/x-www-form-urlencoded");
    let (code, back) = (call.value("code"), way_back(call, &login.tenant));
    let mut form = vec![
        ("grant_type", "authorization_code"),
        ("code", &code),
        ("redirect_uri", &back),
        ("code_verifier", &login.extra),
    ];
    let takes_basic =
        found.token_endpoint_auth_methods_supported.is_none_or(|all| all.iter().any(|it| it == "client_secret_basic"));
    if takes_basic && !client_secret.is_empty() {
        let pair =
            [client_id, client_secret].map(|part| String::from_iter(form_urlencoded::byte_serialize(part.as_bytes())));
        request = request.header(header::AUTHORIZATION, format!("Basic {}", STANDARD.encode(pair.join(":"))));
    } else {
        form.extend(
            [("client_id", client_id.as_str()), ("client_secret", client_secret)]
                .into_iter()
                .filter(|(_, value)| !value.is_empty()),
        );
    }
    let form = form_urlencoded::Serializer::new(String::new()).extend_pairs(form).finish();
    let tokens: Tokens = fetch(fleet, request, form).await?;
    let keys: Keys = fetch(fleet, Request::get(&found.jwks_uri), String::new()).await?;
    let claims = check(&tokens.id_token, &keys, provider, &nonce(&login.extra));
    let mut claims = claims.map_err(|why| denied(format!("The identity provider's token is not good: {why}")))?;
    let lacks_some = [&provider.name_claim, &provider.groups_claim].iter().any(|name| !claims.contains_key(*name));
    if let Some((url, token)) = found.userinfo_endpoint.zip(tokens.access_token).filter(|_| lacks_some) {
        let more: Claims =
            fetch(fleet, Request::get(url).header(header::AUTHORIZATION, format!("Bearer {token}")), String::new())
                .await?;
        if more.get("sub") == claims.get("sub") {
            claims = merge(claims, more);
        }
    }
    Ok(claims)
}

/// The token's own claims come first. `email_verified` speaks only of the address that it came with.
fn merge(mut own: Claims, mut more: Claims) -> Claims {
    if own.get("email") != more.get("email") {
        let passed_over = if own.contains_key("email") { &mut more } else { &mut own };
        passed_over.remove("email_verified");
    }
    more.into_iter().chain(own).collect()
}

fn check(token: &str, keys: &Keys, provider: &Provider, nonce: &str) -> Result<Claims, Box<dyn Error>> {
    let head = jsonwebtoken::decode_header(token)?;
    if [Algorithm::HS256, Algorithm::HS384, Algorithm::HS512].contains(&head.alg) {
        return Err("it is not signed with a public key".into());
    }
    let mut validation = Validation::new(head.alg);
    validation.set_issuer(&[&provider.issuer]);
    validation.set_audience(&[&provider.client_id]);
    validation.set_required_spec_claims(&["iss", "aud", "exp", "sub"]);
    validation.validate_nbf = true;
    let keys = keys
        .keys
        .iter()
        .filter_map(|key| Jwk::deserialize(key).ok())
        .filter(|key| key.common.public_key_use.as_ref().is_none_or(|it| *it == PublicKeyUse::Signature))
        .filter(|key| head.kid.is_none() || key.common.key_id == head.kid);
    let tried = keys.map(|key| jsonwebtoken::decode::<Claims>(token, &DecodingKey::from_jwk(&key)?, &validation));
    let claims = tried.reduce(Result::or).ok_or("the provider has no such key")??.claims;
    // The library is content with a list that has the issuer, or the audience, among others.
    let is = |name: &str, wanted: &str| claims.get(name).is_some_and(|own| own == wanted);
    let is_shared = claims.get("aud").and_then(Value::as_array).is_some_and(|all| all.len() > 1);
    let is_for_us = is("azp", &provider.client_id) || !(is_shared || claims.contains_key("azp"));
    if is_for_us && is("iss", &provider.issuer) && is("nonce", nonce) {
        Ok(claims)
    } else {
        Err("it is for another sign-in".into())
    }
}

async fn discover(fleet: &Fleet, provider: &Provider) -> Reply<Discovered> {
    let url = format!("{}/.well-known/openid-configuration", provider.issuer.trim_end_matches('/'));
    let found: Discovered = fetch(fleet, Request::get(url), String::new()).await?;
    let urls = [&found.authorization_endpoint, &found.token_endpoint, &found.jwks_uri];
    urls.into_iter()
        .chain(&found.userinfo_endpoint)
        .try_for_each(|url| check_url(url))
        .map_err(|problem| failed(problem.in_short()))?;
    if found.issuer == provider.issuer {
        Ok(found)
    } else {
        Err(failed("it calls itself by another issuer than the settings do"))
    }
}

async fn fetch<T: DeserializeOwned>(fleet: &Fleet, request: http::request::Builder, body: String) -> Reply<T> {
    let exchange = async {
        let (head, body) = fleet
            .outside
            .send(request.header(header::ACCEPT, "application/json").body(Bytes::from(body))?)
            .await?
            .into_parts();
        if !head.status.is_success() {
            return Err(format!("it answered {}", head.status).into());
        }
        let body = Limited::new(body, LARGEST_ANSWER).collect().await?.to_bytes();
        Ok::<_, Box<dyn Error + Send + Sync>>(serde_json::from_slice(&body).map_err(|_| "its answer cannot be read")?)
    };
    tokio::time::timeout(PATIENCE, exchange).await.map_err(failed)?.map_err(failed)
}

/// Each tenant has its own, so that one tenant's provider cannot be handed another's code.
fn way_back(call: &Call, tenant: &Tenant) -> String {
    format!("{}/signin/{}/callback", call.app.url, tenant.name())
}

fn state(cookie: &str) -> String {
    digest(format!("state {cookie}").as_bytes())
}

fn nonce(verifier: &str) -> String {
    digest(format!("nonce {verifier}").as_bytes())
}

fn no_provider() -> Failure {
    Failure::missing(Problem::new("no organisation by that name has single sign-on").hint("sign in with a token"))
}

fn failed(cause: impl std::fmt::Display) -> Failure {
    let problem = Problem::new(format!("the identity provider failed: {cause}"));
    Failure::new(
        StatusCode::BAD_GATEWAY,
        problem.hint("check its settings; one at a private address needs `scabbard serve --allow-private`"),
    )
}
