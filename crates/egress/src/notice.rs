//! Scabbard's own responses.

use http::{HeaderValue, Response, StatusCode, header};
use scabbard_monitor::Refusal;

use crate::body::{self, Outgoing};

pub(crate) fn refused(refusal: &Refusal) -> Response<Outgoing> {
    notice(StatusCode::FORBIDDEN, &refusal.to_string())
}

pub(crate) fn notice(status: StatusCode, text: &str) -> Response<Outgoing> {
    let mut response = Response::new(body::full(format!("{text}\n")));
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    response.headers_mut().insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}
