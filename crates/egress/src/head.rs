//! The heads of requests and responses, as they must be for the next hop.

pub(crate) mod overrides;

use std::borrow::Cow;
use std::io;

use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, Uri, Version, header};
use scabbard_core::host::Endpoint;

use crate::route::Route;

const HOP_BY_HOP: [&str; 8] = [
    "connection",
    "keep-alive",
    "proxy-connection",
    "proxy-authorization",
    "transfer-encoding",
    "upgrade",
    "http2-settings",
    "expect",
];
/// Servers and their proxies take these for the host or the path, in place of those that were decided on.
const REROUTING: [&str; 11] = [
    "forwarded",
    "x-forwarded-host",
    "x-forwarded-server",
    "x-forwarded-prefix",
    "x-forwarded-uri",
    "x-host",
    "x-http-host-override",
    "x-original-host",
    "x-original-uri",
    "x-original-url",
    "x-rewrite-url",
];

/// Why a request cannot be passed on as it was meant (RFC 9112, sections 3.2 and 6.1).
pub(crate) fn fault(head: &Parts) -> Option<(StatusCode, &'static str)> {
    let path = head.uri.path();
    let is_about_server = head.method == Method::CONNECT || (head.method == Method::OPTIONS && path == "*");
    let mut codings = head.headers.get_all(header::TRANSFER_ENCODING).iter();
    if !path.starts_with('/') && !is_about_server {
        Some((StatusCode::BAD_REQUEST, "scabbard: the request's target must be a path or a URL"))
    } else if codings.any(|coding| !coding.as_bytes().eq_ignore_ascii_case(b"chunked")) {
        Some((StatusCode::NOT_IMPLEMENTED, "scabbard: the only transfer coding is chunked; use Content-Encoding"))
    } else {
        None
    }
}

/// Removes what is not to reach the server. It comes before the decision, so that what is judged is what is sent.
pub(crate) fn strip_request(headers: &mut HeaderMap, websocket: bool) {
    // gRPC needs to say this, and no other coding could be passed back.
    let takes_trailers = headers.get(header::TE).is_some_and(|codings| codings == "trailers");
    strip_connection_headers(headers, websocket);
    let rerouting = headers.keys().filter(|name| REROUTING.contains(&&*usual_spelling(name))).cloned();
    for name in rerouting.chain([header::TE, header::TRAILER]).collect::<Vec<_>>() {
        headers.remove(name);
    }
    headers.extend(takes_trailers.then_some((header::TE, HeaderValue::from_static("trailers"))));
}

/// To a server that has its headers as variables, by CGI and its heirs, `x_api_key` is `x-api-key`.
pub(crate) fn usual_spelling(name: &HeaderName) -> Cow<'_, str> {
    let name = name.as_str();
    if name.contains(['_', '.']) { name.replace(['_', '.'], "-").into() } else { name.into() }
}

/// Addresses a request to the host of `route`.
pub(crate) fn for_upstream(route: &Route, mut head: Parts, has_body: bool) -> io::Result<Parts> {
    let (scheme, usual_port) = if route.tls { ("https", 443) } else { ("http", 80) };
    let Endpoint { host, port } = &route.endpoint;
    let authority = if *port == usual_port { host.to_string() } else { format!("{host}:{port}") };
    let target = head.uri.path_and_query().map_or("/", |target| target.as_str());
    head.uri =
        Uri::builder().scheme(scheme).authority(authority).path_and_query(target).build().map_err(io::Error::other)?;
    head.headers.remove(header::HOST);
    if head.version == Version::HTTP_2 {
        // HTTP/2 may split the cookie header, and HTTP/1.1 may not.
        let cookies: Vec<_> = head.headers.get_all(header::COOKIE).iter().map(HeaderValue::as_bytes).collect();
        if let Some(joined) = HeaderValue::from_bytes(&cookies.join(&b"; "[..])).ok().filter(|_| cookies.len() > 1) {
            head.headers.insert(header::COOKIE, joined);
        }
    }
    head.version = Version::HTTP_11;
    // Without this, hyper takes a GET or HEAD of unknown length to have no body.
    let is_usually_empty = [Method::GET, Method::HEAD].contains(&head.method);
    if is_usually_empty && has_body && !head.headers.contains_key(header::CONTENT_LENGTH) {
        head.headers.insert(header::TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
    }
    Ok(head)
}

pub(crate) fn size_of_headers(headers: &HeaderMap) -> usize {
    headers.iter().map(|(name, value)| name.as_str().len() + value.len()).sum()
}

/// Whether every name that the request gives for its host is the connection's.
pub(crate) fn is_addressed_to(route: &Route, head: &Parts) -> bool {
    let headers = head.headers.get_all(header::HOST).iter().map(|host| host.to_str().unwrap_or_default());
    let mut names = head.uri.authority().map(|authority| authority.as_str()).into_iter().chain(headers);
    let port = route.endpoint.port;
    let agrees =
        |name| Endpoint::parse(name, port).is_ok_and(|named| named.port == port && route.leads_to(&named.host));
    !route.misnamed && head.method != Method::CONNECT && names.all(agrees)
}

pub(crate) fn strip_connection_headers(headers: &mut HeaderMap, websocket: bool) {
    let options = headers.get_all(header::CONNECTION).iter().flat_map(|list| list.as_bytes().split(|it| *it == b','));
    let named: Vec<_> = options.filter_map(|name| HeaderName::from_bytes(name.trim_ascii()).ok()).collect();
    named.into_iter().for_each(|name| drop(headers.remove(name)));
    HOP_BY_HOP.into_iter().for_each(|name| drop(headers.remove(name)));
    if websocket {
        headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
        headers.insert(header::UPGRADE, HeaderValue::from_static("websocket"));
    }
}
