//! From a request as the sandbox wrote it to the permits that it needs.

use std::sync::Arc;

use http::request::Parts;
use http::{HeaderValue, Method, Response, StatusCode, header};
use hyper::body::{Body, Incoming};
use scabbard_core::action::{Action, Effect, Fact, Request};
use scabbard_monitor::{Manner, Permit};

use crate::body::Outgoing;
use crate::content::graphql::Operations;
use crate::model::{Hosted, Prompt};
use crate::notice::{notice, refused};
use crate::route::Route;
use crate::upload::Upload;
use crate::{FORGE_SECRET, Gate, content, head, model};

pub(crate) struct Admitted {
    pub permit: Arc<Permit>,
    /// For what the model's provider will fetch.
    pub hosted: Vec<Permit>,
    pub searches_copy: bool,
    /// A request to the forge whose reply names objects of the repository.
    pub operations: Option<Operations>,
}

type Refused = Box<Response<Outgoing>>;

impl Admitted {
    pub(crate) fn plain(permit: Permit) -> Self {
        Self { permit: permit.into(), hosted: Vec::new(), searches_copy: false, operations: None }
    }
}

/// What the head alone says. It holds placeholders, so no real value reaches the policy or the ledger.
pub(crate) fn action(gate: &Gate, route: &Route, head: &Parts, body: &Incoming) -> Action {
    let mut action = gate.doors.listing().action(Request {
        method: head.method.to_string(),
        path: head.uri.path().into(),
        query: head.uri.query().map(Into::into),
        write: content::is_write(head, !body.is_end_stream()),
        size: body.size_hint().exact().unwrap_or(0),
        ..Request::tcp(route.endpoint.clone())
    });
    action.facts.extend((!head::is_addressed_to(route, head)).then_some(Fact::Misdirected));
    if head::overrides::method_override(head).is_some() {
        action.facts.remove(&Fact::Model);
    }
    action
}

/// Decides on the request, and makes `head` ready to leave.
pub(crate) async fn admit(
    gate: &Gate,
    route: &Route,
    mut action: Action,
    head: &mut Parts,
    upload: &mut Upload,
) -> Result<Admitted, Refused> {
    let (monitor, is_model) = (&route.monitor, action.is(Fact::Model));
    let forge = gate.forge.as_ref().filter(|forge| forge.serves(&route.endpoint) && !is_model);
    let (mut hosted, mut operations, mut is_within) = (Hosted::default(), None, true);
    if is_model {
        let prompt = read_model_request(gate, route, head, upload).await?;
        hosted = prompt.hosted;
        if let Effect::Net(request) = &mut action.effect {
            (request.client, request.model) = (model::client(head), prompt.model);
        }
    } else if let Effect::Net(request) = &mut action.effect {
        if !request.write && head.method == Method::POST {
            upload.read_ahead(content::LARGEST, &gate.room_for_bodies, true).await.map_err(broken)?;
            let plain = model::decoded(upload.start(), &mut head.headers.clone(), content::LARGEST * 8).await;
            request.write = !plain.is_some_and(|body| content::is_fetch_or_audit(head, &body, upload.is_whole()));
        } else if let Some(most) = content::worth_reading(request, head) {
            upload.read_ahead(most, &gate.room_for_bodies, false).await.map_err(broken)?;
        }
        let content = content::read(request, head, upload.start(), upload.is_whole());
        is_within = forge.is_none_or(|forge| forge.place(request, content.operations.as_ref()));
        operations = content.operations.filter(|found| forge.is_some() && (is_within || found.mutations.is_empty()));
        action.facts.extend(content.unreadable.then_some(Fact::Unreadable));
        action.facts.extend((!upload.is_whole() && upload.size_hint().exact().is_none()).then_some(Fact::Unsized));
    }
    let head_size =
        head.uri.path_and_query().map_or(0, |target| target.as_str().len()) + head::size_of_headers(&head.headers);
    if !is_model && !monitor.may_upload(upload.size_hint().lower().saturating_add(head_size as u64)) {
        action.facts.insert(Fact::OverUploadLimit);
    }
    let is_signed_in = match forge {
        Some(forge) => forge.sign_in(&gate.broker, monitor, &action, head).await,
        None => false,
    };
    match (gate.broker.authenticate(route, head), &mut action.effect) {
        (Ok(names), Effect::Net(request)) => request.secrets = names,
        (fault, _) => action.facts.extend(fault.err()),
    }
    let carries_login = action.request().is_some_and(|request| request.secrets.iter().any(|name| name == FORGE_SECRET));
    action.facts.extend((is_signed_in && carries_login && !is_within).then_some(Fact::OutsideRepository));
    let mut permits = Vec::new();
    for request in hosted.requests {
        let mut fetch = gate.doors.listing().action(request).with(Fact::Hosted);
        // The provider's localhost is not the user's.
        fetch.facts.remove(&Fact::Forwarded);
        permits.push(monitor.decide(fetch, Manner::Ask).await.map_err(|refusal| refused(&refusal))?);
    }
    let manner = if content::is_from_package_manager(head) { Manner::AskOnce } else { Manner::Ask };
    let permit = monitor.decide(action, manner).await.map_err(|refusal| refused(&refusal))?;
    // The run may have read more while a person was asked.
    while let Some(stale) = permits.iter().chain(permits.first().map(|_| &permit)).find(|permit| !permit.is_current()) {
        stale.renew().await.map_err(|refusal| refused(&refusal))?;
    }
    if !is_model {
        monitor.upload(head_size);
    }
    if hosted.searches_copy {
        head.headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    }
    Ok(Admitted { hosted: permits, searches_copy: hosted.searches_copy, operations, ..Admitted::plain(permit) })
}

async fn read_model_request(gate: &Gate, route: &Route, head: &Parts, upload: &mut Upload) -> Result<Prompt, Refused> {
    upload.read_ahead(model::LARGEST, &gate.room_for_prompts, true).await.map_err(broken)?;
    if !upload.is_whole() {
        let (status, why) = match upload.size_hint().lower() > model::LARGEST as u64 {
            true => (StatusCode::PAYLOAD_TOO_LARGE, "a request to the model may hold 64 MiB"),
            false => (StatusCode::SERVICE_UNAVAILABLE, "too many large requests to the model are under way; try again"),
        };
        return Err(notice(status, &format!("scabbard: {why}")).into());
    }
    let mut prompt = model::read(head, upload.start()).await;
    prompt.returned.iter().for_each(|returned| route.monitor.saw(returned));
    let failed = |problem| notice(StatusCode::FORBIDDEN, &format!("scabbard: {problem}"));
    route.monitor.converse(std::mem::take(&mut prompt.marks)).map_err(failed)?;
    Ok(prompt)
}

fn broken(error: hyper::Error) -> Response<Outgoing> {
    notice(StatusCode::BAD_REQUEST, &format!("scabbard: the request's body broke off: {error}"))
}
