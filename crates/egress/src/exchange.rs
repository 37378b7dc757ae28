//! One HTTP request: decided, sent on with its secret, and answered without it.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Response, StatusCode, Uri, Version, header};
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use scabbard_core::action::{Action, Fact, Request};
use scabbard_core::host::Endpoint;
use scabbard_core::secret::redact;
use scabbard_monitor::{Outcome, Permit};

use crate::body::{self, Download, Outgoing, Refused, Upload};
use crate::broker::{Refresh, Scrubber};
use crate::route::Route;
use crate::upstream::{causes, is_private_address};
use crate::{Gate, classify, tunnel};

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

pub(crate) async fn serve(gate: Arc<Gate>, route: &Route, request: http::Request<Incoming>) -> Response<Outgoing> {
    let (mut head, body) = request.into_parts();
    let mut action = gate.listing.action(Request {
        endpoint: route.endpoint.clone(),
        method: head.method.to_string(),
        path: head.uri.path().into(),
        query: head.uri.query().map(Into::into),
        write: classify::is_write(&head, !body.is_end_stream()),
        size: body.size_hint().exact().unwrap_or(0),
    });
    action.facts.extend((!is_addressed_to(route, &head)).then_some(Fact::Misdirected));
    let head_size =
        head.uri.path_and_query().map_or(0, |target| target.as_str().len()) + body::size_of_headers(&head.headers);
    let counted = !action.facts.contains(&Fact::Model);
    if counted && !gate.meter.has_room(body.size_hint().lower().saturating_add(head_size as u64)) {
        action.facts.insert(Fact::OverUploadLimit);
    }
    let expects = head.headers.contains_key(header::EXPECT);
    let upgrade = head.extensions.remove::<OnUpgrade>().filter(|_| classify::is_websocket(&head));
    strip_connection_headers(&mut head.headers, upgrade.is_some());
    // The action holds the request as the sandbox wrote it, so no real value reaches the policy or the ledger.
    action.facts.extend(gate.broker.authenticate(route, &mut head, &gate.monitor).err());
    if let Some(sign_in) = gate.broker.sign_in_at(&action) {
        return refresh(Arc::clone(&gate), route.clone(), sign_in, action, head, body).await;
    }
    let permit = match gate.monitor.decide(action) {
        Ok(permit) => permit,
        Err(refusal) => {
            // A client that is still sending would see a broken connection in place of the refusal.
            if !expects {
                let drain = body.into_data_stream();
                let _ = tokio::time::timeout(Duration::from_secs(2), futures_util::StreamExt::count(drain)).await;
            }
            return notice(StatusCode::FORBIDDEN, &refusal.to_string());
        }
    };
    // A server may close an idle connection just as it is reused. Trying a plain read again does no harm.
    let spare = (body.is_end_stream() && permit.action().kind() == "net.read" && head.method != Method::POST)
        .then(|| head.clone());
    let body = if counted && gate.meter.take(head_size) {
        Upload { body, gate: Arc::clone(&gate), action: permit.action().clone() }.boxed_unsync()
    } else {
        body::plain(body)
    };
    let mut response = send(&gate, &permit, route, head, body).await;
    if let Some(head) = spare.filter(|_| response.as_ref().is_err_and(was_reused)) {
        response = send(&gate, &permit, route, head, body::full("")).await;
    }
    match response {
        Ok(response) => answer(gate, permit, &route.endpoint, response, upgrade),
        Err(error) => failure(&gate, permit, &route.endpoint, &error),
    }
}

/// Renews a sign-in. It goes on if the client hangs up, for the server has by then retired the old token.
async fn refresh(
    gate: Arc<Gate>,
    route: Route,
    sign_in: usize,
    mut action: Action,
    mut head: Parts,
    body: Incoming,
) -> Response<Outgoing> {
    let work = async move {
        let request = Refresh::prepare(&gate.broker, sign_in, &gate.monitor, &mut head, body).await;
        action.facts.extend(request.is_none().then_some(Fact::ForeignCredential));
        let (permit, (refresh, body)) = match (gate.monitor.decide(action), request) {
            (Ok(permit), Some(request)) => (permit, request),
            (refused, _) => {
                return notice(StatusCode::FORBIDDEN, &refused.err().map(|r| r.to_string()).unwrap_or_default());
            }
        };
        let _under_way = gate.renewals.read().await;
        let renewed = refresh.finish(&gate.monitor, send(&gate, &permit, &route, head, body));
        // Other runs wait for their turn meanwhile.
        match tokio::time::timeout(Duration::from_secs(60), renewed).await.unwrap_or_else(|late| Err(late.into())) {
            Ok(response) => deliver(Arc::clone(&gate), permit, gate.broker.scrubber_for(&route.endpoint), response),
            Err(error) => failure(&gate, permit, &route.endpoint, &error),
        }
    };
    tokio::spawn(work)
        .await
        .unwrap_or_else(|_| notice(StatusCode::BAD_GATEWAY, "scabbard: the sign-in could not be renewed"))
}

async fn send(
    gate: &Gate,
    permit: &Permit,
    route: &Route,
    mut head: Parts,
    body: Outgoing,
) -> io::Result<Response<Incoming>> {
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
    // Without this, hyper takes a GET of unknown length to have no body.
    if head.method == Method::GET && !body.is_end_stream() && !head.headers.contains_key(header::CONTENT_LENGTH) {
        head.headers.insert(header::TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
    }
    gate.upstream.send(permit, http::Request::from_parts(head, body)).await
}

fn answer(
    gate: Arc<Gate>,
    permit: Permit,
    endpoint: &Endpoint,
    mut response: Response<Incoming>,
    upgrade: Option<OnUpgrade>,
) -> Response<Outgoing> {
    let scrubber = gate.broker.scrubber_for(endpoint);
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        let Some(inner) = upgrade else {
            return failure(&gate, permit, endpoint, &io::Error::other("the server switched protocols unasked"));
        };
        let outer = hyper::upgrade::on(&mut response);
        let mut response = response.map(|_| body::full(""));
        clean_head(&mut response, scrubber.as_ref());
        tokio::spawn(async move {
            let outcome = match tokio::try_join!(inner, outer) {
                Ok((inner, outer)) => {
                    tunnel::relay(&gate, &permit, TokioIo::new(inner), TokioIo::new(outer), scrubber).await
                }
                Err(error) => Outcome { failure: Some(error.to_string()), ..Outcome::default() },
            };
            gate.monitor.report(permit, Outcome { status: Some(StatusCode::SWITCHING_PROTOCOLS.as_u16()), ..outcome });
        });
        return response;
    }
    let (mut head, body) = response.into_parts();
    match if scrubber.is_some() { body::decoded(body, &mut head.headers) } else { Ok(body::plain(body)) } {
        Ok(body) => deliver(gate, permit, scrubber, Response::from_parts(head, body)),
        Err(error) => failure(&gate, permit, endpoint, &error),
    }
}

fn deliver(
    gate: Arc<Gate>,
    permit: Permit,
    scrubber: Option<Scrubber>,
    mut response: Response<Outgoing>,
) -> Response<Outgoing> {
    clean_head(&mut response, scrubber.as_ref());
    let status = response.status().as_u16();
    response.map(|body| Download::new(body, scrubber, gate, permit, status).boxed_unsync())
}

fn clean_head(response: &mut Response<Outgoing>, scrubber: Option<&Scrubber>) {
    let switching = response.status() == StatusCode::SWITCHING_PROTOCOLS;
    strip_connection_headers(response.headers_mut(), switching);
    // It advertises HTTP/3, which has no way out.
    response.headers_mut().remove(header::ALT_SVC);
    *response.version_mut() = Version::HTTP_11;
    if let Some(scrubber) = scrubber {
        scrubber.headers(response.headers_mut());
        // The server's own words for the status are in here.
        response.extensions_mut().clear();
    }
}

fn failure(gate: &Gate, permit: Permit, endpoint: &Endpoint, error: &io::Error) -> Response<Outgoing> {
    let cause = causes(error).last().map(ToString::to_string).unwrap_or_default();
    let cause = gate
        .broker
        .scrubber_for(endpoint)
        .map_or(cause.clone(), |s| String::from_utf8_lossy(&s.whole(cause.as_bytes())).into());
    let private = is_private_address(error)
        .then(|| gate.monitor.decide(permit.action().clone().with(Fact::PrivateAddress)).err());
    let response = match private.flatten() {
        Some(refusal) => notice(StatusCode::FORBIDDEN, &refusal.to_string()),
        None if causes(error).any(|cause| cause.is::<Refused>()) => notice(StatusCode::FORBIDDEN, &cause),
        None => {
            notice(StatusCode::BAD_GATEWAY, &format!("scabbard: no answer from {endpoint}: {}", redact(&cause, [])))
        }
    };
    gate.monitor.report(permit, Outcome { failure: Some(cause), ..Outcome::default() });
    response
}

fn notice(status: StatusCode, text: &str) -> Response<Outgoing> {
    let mut response = Response::new(body::full(format!("{text}\n")));
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    response.headers_mut().insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

/// Whether every name that the request gives for its host is the connection's.
fn is_addressed_to(route: &Route, head: &Parts) -> bool {
    let headers = head.headers.get_all(header::HOST).iter().map(|host| host.to_str().unwrap_or_default());
    let mut names = head.uri.authority().map(|authority| authority.as_str()).into_iter().chain(headers);
    let port = route.endpoint.port;
    let agrees =
        |name| Endpoint::parse(name, port).is_ok_and(|named| named.port == port && route.leads_to(&named.host));
    !route.misnamed && head.method != Method::CONNECT && names.all(agrees)
}

fn strip_connection_headers(headers: &mut HeaderMap, websocket: bool) {
    let lists = headers.get_all(header::CONNECTION).iter().filter_map(|list| list.to_str().ok());
    let named: Vec<HeaderName> =
        lists.flat_map(|list| list.split(',')).filter_map(|name| name.trim().parse().ok()).collect();
    named.into_iter().for_each(|name| drop(headers.remove(name)));
    HOP_BY_HOP.into_iter().for_each(|name| drop(headers.remove(name)));
    if websocket {
        headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
        headers.insert(header::UPGRADE, HeaderValue::from_static("websocket"));
    }
}

fn was_reused(error: &io::Error) -> bool {
    causes(error)
        .filter_map(|cause| cause.downcast_ref::<hyper_util::client::legacy::Error>())
        .any(|error| !error.is_connect())
}
