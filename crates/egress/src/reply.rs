//! What the sandbox gets back: the server's response without secrets, or why there is none.

use std::io;

use http::{Response, StatusCode, Version, header};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use scabbard_core::action::Fact;
use scabbard_core::host::Endpoint;
use scabbard_core::secret::redact;
use scabbard_monitor::{Outcome, Permit};

use crate::admission::Admitted;
use crate::body::{self, Download, Outgoing, Refused};
use crate::broker::Scrubber;
use crate::head::strip_connection_headers;
use crate::notice::{notice, refused};
use crate::route::Route;
use crate::upstream::{causes, is_private_address};
use crate::{Gate, tunnel};

const LARGEST_FROM_FORGE: usize = 32 << 20;

pub(crate) struct Reply<'a> {
    gate: &'a Gate,
    endpoint: &'a Endpoint,
    admitted: Admitted,
    scrubber: Option<Scrubber>,
}

impl<'a> Reply<'a> {
    pub(crate) fn new(gate: &'a Gate, route: &'a Route, admitted: Admitted) -> Self {
        Self { gate, endpoint: &route.endpoint, admitted, scrubber: gate.broker.scrubber_for(&route.endpoint) }
    }

    pub(crate) async fn answer(self, response: Response<Incoming>, upgrade: Option<OnUpgrade>) -> Response<Outgoing> {
        self.admitted.hosted.iter().chain([&*self.admitted.permit]).for_each(Permit::received);
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            return match upgrade {
                Some(inner) => self.switch(response, inner),
                None => self.failure(&io::Error::other("the server switched protocols unasked")),
            };
        }
        let (mut head, body) = response.into_parts();
        let study = self.gate.forge.as_ref().zip(self.admitted.operations.as_ref());
        let body = async {
            let is_read = self.scrubber.is_some() || study.is_some() || self.admitted.searches_copy;
            let body = if is_read { body::decoded(body::plain(body), &mut head.headers)? } else { body::plain(body) };
            let Some((forge, operations)) = study else { return Ok(body) };
            let whole = Limited::new(body, LARGEST_FROM_FORGE).collect().await.map_err(io::Error::other)?.to_bytes();
            forge.learn(operations, &whole);
            io::Result::Ok(body::full(whole))
        };
        match body.await {
            Ok(body) => self.deliver(Response::from_parts(head, body)),
            Err(error) => self.failure(&error),
        }
    }

    pub(crate) fn deliver(self, mut response: Response<Outgoing>) -> Response<Outgoing> {
        self.clean_head(&mut response);
        let (status, Admitted { permit, searches_copy, .. }) = (response.status().as_u16(), self.admitted);
        response.map(|body| Download::new(body, self.scrubber, permit, status, searches_copy).boxed_unsync())
    }

    pub(crate) fn failure(self, error: &io::Error) -> Response<Outgoing> {
        let permit = &self.admitted.permit;
        let cause = causes(error).last().map(ToString::to_string).unwrap_or_default();
        let cause = self.scrubber.map_or(cause.clone(), |s| String::from_utf8_lossy(&s.whole(cause.as_bytes())).into());
        let private = is_private_address(error).then(|| permit.object(Fact::PrivateAddress)).flatten();
        let stopped = causes(error).find_map(|cause| cause.downcast_ref::<Refused>()).map(|cause| &cause.0);
        let (response, cause) = match private.as_ref().or(stopped) {
            Some(refusal) => (refused(refusal), refusal.verdict.reason.clone()),
            None => {
                // This one quotes the names in the server's certificate.
                if cause.contains("only valid for") {
                    permit.received();
                }
                let text = format!("scabbard: no answer from {}: {}", self.endpoint, redact(&cause, []));
                (notice(StatusCode::BAD_GATEWAY, &text), cause)
            }
        };
        permit.report(Outcome { failure: Some(cause), ..Outcome::default() });
        response
    }

    fn switch(self, mut response: Response<Incoming>, inner: OnUpgrade) -> Response<Outgoing> {
        let outer = hyper::upgrade::on(&mut response);
        let mut response = response.map(|_| body::full(""));
        self.clean_head(&mut response);
        let (permit, scrubber) = (self.admitted.permit, self.scrubber);
        tokio::spawn(async move {
            let outcome = match tokio::try_join!(inner, outer) {
                Ok((inner, outer)) => tunnel::relay(&permit, TokioIo::new(inner), TokioIo::new(outer), scrubber).await,
                Err(error) => Outcome { failure: Some(error.to_string()), ..Outcome::default() },
            };
            permit.report(Outcome { status: Some(StatusCode::SWITCHING_PROTOCOLS.as_u16()), ..outcome });
        });
        response
    }

    fn clean_head(&self, response: &mut Response<Outgoing>) {
        let switching = response.status() == StatusCode::SWITCHING_PROTOCOLS;
        strip_connection_headers(response.headers_mut(), switching);
        // It advertises HTTP/3, which has no way out.
        response.headers_mut().remove(header::ALT_SVC);
        *response.version_mut() = Version::HTTP_11;
        if let Some(scrubber) = &self.scrubber {
            scrubber.headers(response.headers_mut());
            // The server's own words for the status are in here.
            response.extensions_mut().clear();
        }
    }
}
