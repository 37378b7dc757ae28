//! Finds the credentials in a request, and swaps those that are placeholders.

use std::cell::Cell;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::request::Parts;
use http::{HeaderValue, Uri};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use scabbard_core::action::Fact;

use super::Place;
use crate::head::usual_spelling;

/// The headers that a secret goes into. A server may store any other, as object stores do with metadata.
const USUAL_HEADERS: [&str; 11] = [
    "authorization",
    "x-api-key",
    "api-key",
    "apikey",
    "x-goog-api-key",
    "private-token",
    "job-token",
    "x-auth-token",
    "x-access-token",
    "x-vault-token",
    "ocp-apim-subscription-key",
];
/// A header whose name ends like this is taken for a credential.
const HEADER_ENDINGS: [&str; 12] = [
    "authorization",
    "authentication",
    "auth",
    "token",
    "api-key",
    "apikey",
    "auth-key",
    "access-key",
    "subscription-key",
    "secret",
    "secret-key",
    "password",
];
/// Headers that end like a credential's, but belong to one request or page.
const HEADER_EXCEPTIONS: [&str; 7] = ["csrf", "xsrf", "idempotency", "continuation", "page", "client-token", "sync"];
/// Google takes its own with a `$` too, and any headers in `$httpHeaders`.
const PARAMETERS: [&str; 13] = [
    "auth",
    "key",
    "apikey",
    "api_key",
    "api-key",
    "token",
    "access_token",
    "private_token",
    "oauth_token",
    "bearer_token",
    "httpheaders",
    "client_secret",
    "password",
];

pub(super) const IN_QUERY: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
const IN_PATH: &AsciiSet = &IN_QUERY.remove(b':').remove(b'@').remove(b'=').remove(b'+');

/// A secret of the request's host.
pub(super) struct Offer<'a> {
    pub name: &'a str,
    pub placeholder: &'a str,
    pub real: &'a str,
    pub place: &'a Place,
    /// The connection is fit to carry it.
    pub usable: bool,
    pub used: Cell<bool>,
}

pub(super) fn swap(head: &mut Parts, offers: &[Offer]) -> Result<(), Fact> {
    for (name, value) in &mut head.headers {
        let (name, spelt) = (name.as_str(), usual_spelling(name));
        let is_usual = USUAL_HEADERS.contains(&name);
        let is_credential = HEADER_ENDINGS.iter().any(|end| spelt.ends_with(end))
            && !HEADER_EXCEPTIONS.iter().any(|e| name.contains(e));
        let fits = |place: &Place| match place {
            Place::Header(own) => is_usual || own == name,
            Place::Usual | Place::Query(_) => is_usual,
            Place::Path(_) | Place::Nowhere => false,
        };
        if !value.is_empty() && (is_credential || offers.iter().any(|offer| fits(offer.place))) {
            let real =
                swap_header(value.to_str().or(Err(Fact::ForeignCredential))?, |given| real_for(given, offers, fits))?;
            *value = HeaderValue::from_str(&real).or(Err(Fact::ForeignCredential))?;
            value.set_sensitive(true);
        }
    }
    let path = swap_path(head.uri.path(), offers)?;
    let query = head.uri.query().map(|query| swap_query(query, offers)).transpose()?;
    let target = query.map_or(path.clone(), |query| format!("{path}?{query}"));
    head.uri = Uri::builder().path_and_query(target).build().or(Err(Fact::ForeignCredential))?;
    Ok(())
}

fn real_for<'a>(given: &str, offers: &[Offer<'a>], fits: impl Fn(&Place) -> bool) -> Result<&'a str, Fact> {
    let mut matching = offers.iter().filter(|offer| offer.placeholder == given && fits(offer.place)).peekable();
    matching.peek().ok_or(Fact::ForeignCredential)?;
    let offer = matching.find(|offer| offer.usable).ok_or(Fact::ExposedCredential)?;
    offer.used.set(true);
    Ok(offer.real)
}

/// The value may be the credential alone, a scheme and the credential, or Basic with it as either half.
fn swap_header<'a>(value: &str, real_for: impl Fn(&str) -> Result<&'a str, Fact>) -> Result<String, Fact> {
    let or_else = |first: Result<String, Fact>, next: &dyn Fn() -> Result<String, Fact>| match first {
        Err(Fact::ForeignCredential) => next(),
        settled => settled,
    };
    or_else(real_for(value).map(Into::into), &|| {
        let (scheme, given) = value.split_once(' ').ok_or(Fact::ForeignCredential)?;
        if scheme.len() > 16 || !scheme.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'-') {
            return Err(Fact::ForeignCredential);
        }
        or_else(real_for(given.trim()).map(|real| format!("{scheme} {real}")), &|| {
            let decoded = BASE64_STANDARD.decode(given.trim()).ok().filter(|_| scheme.eq_ignore_ascii_case("basic"));
            let login = decoded.and_then(|bytes| String::from_utf8(bytes).ok()).ok_or(Fact::ForeignCredential)?;
            Ok(format!("{scheme} {}", BASE64_STANDARD.encode(swap_login(&login, &real_for)?)))
        })
    })
}

/// Servers take a token from either half, so the other half must not be able to be one.
fn swap_login<'a>(login: &str, real_for: impl Fn(&str) -> Result<&'a str, Fact>) -> Result<String, Fact> {
    let (user, password) = login.split_once(':').ok_or(Fact::ForeignCredential)?;
    match (real_for(user), real_for(password)) {
        (Err(Fact::ExposedCredential), _) | (_, Err(Fact::ExposedCredential)) => Err(Fact::ExposedCredential),
        (Ok(user), Ok(password)) => Ok(format!("{user}:{password}")),
        (Ok(user), _) if ["", "x", "X", "x-oauth-basic", "api_token"].contains(&password) => {
            Ok(format!("{user}:{password}"))
        }
        (_, Ok(password)) if !scabbard_core::secret::is_token(user) => Ok(format!("{user}:{password}")),
        _ => Err(Fact::ForeignCredential),
    }
}

fn swap_query(query: &str, offers: &[Offer]) -> Result<String, Fact> {
    let is_credential = |name: &str, value: &str| {
        // `?key=colour` and `?token=page2` are words, not credentials.
        (PARAMETERS.iter().any(|usual| name.trim_start_matches('$').eq_ignore_ascii_case(usual))
            && value.len() >= if name == "password" { 1 } else { 16 })
            || offers.iter().any(|o| matches!(o.place, Place::Query(own) if own == name))
    };
    let swap_pair = |pair: &str| {
        // Some servers split at semicolons too.
        let mut parts = pair.split(';').flat_map(|part| form_urlencoded::parse(part.as_bytes()));
        let Some((name, value)) = parts.find(|(name, value)| is_credential(name, value) && !value.is_empty()) else {
            return Ok(pair.into());
        };
        let real = real_for(&value, offers, |place| matches!(place, Place::Query(own) if *own == name))?;
        Ok(format!("{}={}", utf8_percent_encode(&name, IN_QUERY), utf8_percent_encode(real, IN_QUERY)))
    };
    Ok(query.split('&').map(swap_pair).collect::<Result<Vec<String>, Fact>>()?.join("&"))
}

fn swap_path(path: &str, offers: &[Offer]) -> Result<String, Fact> {
    let starts =
        offers.iter().filter_map(|offer| if let Place::Path(start) = offer.place { Some(start) } else { None });
    let mut starts = starts.peekable();
    if starts.peek().is_some() && !scabbard_core::url_path::is_plain_path(path) {
        return Err(Fact::ForeignCredential);
    }
    let decoded = percent_encoding::percent_decode_str(path).decode_utf8_lossy();
    let Some(start) = starts.find(|start| decoded.to_ascii_lowercase().starts_with(&start.to_ascii_lowercase())) else {
        return Ok(path.into());
    };
    let rest = path.strip_prefix(start.as_str()).ok_or(Fact::ForeignCredential)?;
    let given = rest.split('/').next().unwrap_or_default();
    let real = real_for(given, offers, |place| matches!(place, Place::Path(own) if own == start))?;
    Ok(format!("{start}{}{}", utf8_percent_encode(real, IN_PATH), rest.strip_prefix(given).unwrap_or_default()))
}
