//! One HTTP request: decided, and sent on with its secret.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use http::request::Parts;
use http::{Method, Response, StatusCode};
use hyper::body::{Body, Incoming};
use hyper::upgrade::OnUpgrade;
use scabbard_core::action::{Action, Fact};
use scabbard_monitor::{Manner, Permit};

use crate::admission::{self, Admitted};
use crate::body::{self, Outgoing, cut_off};
use crate::broker::Refresh;
use crate::notice::{notice, refused};
use crate::reply::Reply;
use crate::route::Route;
use crate::upload::Upload;
use crate::upstream::causes;
use crate::{Gate, content, head};

pub(crate) async fn serve(gate: Arc<Gate>, route: &Route, request: http::Request<Incoming>) -> Response<Outgoing> {
    let (mut head, body) = request.into_parts();
    if let Some((status, why)) = head::fault(&head) {
        Upload::new(body).discard().await;
        return notice(status, why);
    }
    let upgrade = head.extensions.remove::<OnUpgrade>().filter(|_| content::is_websocket(&head));
    head::strip_request(&mut head.headers, upgrade.is_some());
    let mut action = admission::action(&gate, route, &head, &body);
    if let Some(sign_in) = gate.broker.sign_in_at(&action) {
        head::strip_connection_headers(&mut head.headers, false);
        action.facts.extend(gate.broker.authenticate(route, &mut head).err());
        return refresh(Arc::clone(&gate), route.clone(), sign_in, action, head, body).await;
    }
    if upgrade.is_some() && action.is(Fact::Model) {
        // Its messages could not be read for what they have the provider fetch. Clients fall back on this status.
        return notice(StatusCode::UPGRADE_REQUIRED, "scabbard: the model is reached by plain requests only");
    }
    let mut upload = Upload::new(body);
    let admitted = match admission::admit(&gate, route, action, &mut head, &mut upload).await {
        Ok(admitted) => admitted,
        Err(response) => {
            upload.discard().await;
            // Over HTTP/2, a client takes a body in the reply to HEAD for a broken stream.
            return response.map(|body| if head.method == Method::HEAD { body::full("") } else { body });
        }
    };
    let Admitted { permit, .. } = &admitted;
    // A server may close an idle connection just as it is reused. Trying a plain read again does no harm.
    let spare = (upload.is_end_stream() && permit.action().kind() == "net.read" && head.method != Method::POST)
        .then(|| head.clone());
    let mut response = send(&gate, permit, route, head, upload.under(Arc::clone(permit))).await;
    if let Some(head) = spare.filter(|_| response.as_ref().is_err_and(was_reused)) {
        response = send(&gate, permit, route, head, body::full("")).await;
    }
    let reply = Reply::new(&gate, route, admitted);
    match response {
        Ok(response) => reply.answer(response, upgrade).await,
        Err(error) => reply.failure(&error),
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
        let request = Refresh::prepare(&gate.broker, sign_in, &route.monitor, &mut head, body).await;
        action.facts.extend(request.is_none().then_some(Fact::ForeignCredential));
        let (permit, (refresh, body)) = match (route.monitor.decide(action, Manner::Ask).await, request) {
            (Ok(permit), Some(request)) => (permit, request),
            (Err(refusal), _) => return refused(&refusal),
            (Ok(_), None) => return notice(StatusCode::FORBIDDEN, "scabbard: this does not renew the run's sign-in"),
        };
        let _under_way = gate.renewals.read().await;
        let renewed = refresh.finish(&route.monitor, async {
            // Nothing cancels this once it has left, or the new token would be lost.
            permit.start(async {}).await.map_err(cut_off)?;
            gate.upstream.send(&permit, http::Request::from_parts(head::for_upstream(&route, head, true)?, body)).await
        });
        // Other runs wait for their turn meanwhile.
        let renewed = tokio::time::timeout(Duration::from_secs(60), renewed).await;
        let reply = Reply::new(&gate, &route, Admitted::plain(permit));
        match renewed.unwrap_or_else(|late| Err(late.into())) {
            Ok(response) => reply.deliver(response),
            Err(error) => reply.failure(&error),
        }
    };
    let failed = |_| notice(StatusCode::BAD_GATEWAY, "scabbard: the sign-in could not be renewed");
    tokio::spawn(work).await.unwrap_or_else(failed)
}

async fn send(
    gate: &Gate,
    permit: &Permit,
    route: &Route,
    head: Parts,
    body: Outgoing,
) -> io::Result<Response<Incoming>> {
    let request = http::Request::from_parts(head::for_upstream(route, head, !body.is_end_stream())?, body);
    permit.start(gate.upstream.send(permit, request)).await.map_err(cut_off)?
}

fn was_reused(error: &io::Error) -> bool {
    causes(error)
        .filter_map(|cause| cause.downcast_ref::<hyper_util::client::legacy::Error>())
        .any(|error| !error.is_connect())
}
