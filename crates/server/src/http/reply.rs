//! Answers, and the ways in which a request fails.

use std::convert::Infallible;
use std::fmt::Display;
use std::io;

use bytes::Bytes;
use http::{HeaderValue, Response, StatusCode, header};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::Frame;
use scabbard_core::Problem;
use serde::Serialize;
use tokio::sync::mpsc;

pub(crate) type Answer = Response<UnsyncBoxBody<Bytes, io::Error>>;
pub(crate) type Reply<T> = Result<T, Failure>;

#[derive(Debug)]
pub(crate) struct Failure {
    pub status: StatusCode,
    pub problem: Problem,
    /// For the operator, and not for whoever asked.
    pub cause: Option<Box<str>>,
}

impl Failure {
    pub(crate) fn new(status: StatusCode, problem: Problem) -> Self {
        Self { status, problem, cause: None }
    }

    pub(crate) fn unauthorised() -> Self {
        Self::new(StatusCode::UNAUTHORIZED, Problem::new("this needs a session or a token that is still good"))
    }

    pub(crate) fn forbidden(problem: Problem) -> Self {
        Self::new(StatusCode::FORBIDDEN, problem)
    }

    pub(crate) fn missing(problem: Problem) -> Self {
        Self::new(StatusCode::NOT_FOUND, problem)
    }

    pub(crate) fn conflict(problem: Problem) -> Self {
        Self::new(StatusCode::CONFLICT, problem)
    }

    pub(crate) fn unavailable(cause: impl Display) -> Self {
        let problem = Problem::new("the server cannot do this now").hint("try again; its log has the cause");
        Self { cause: Some(cause.to_string().into()), ..Self::new(StatusCode::SERVICE_UNAVAILABLE, problem) }
    }

    pub(crate) fn answer(&self) -> Answer {
        let mut answer = json(serde_json::json!({"error": self.problem.to_string().replace("\n  hint:", ";")}));
        *answer.status_mut() = self.status;
        answer
    }
}

impl From<Problem> for Failure {
    fn from(problem: Problem) -> Self {
        Self::new(StatusCode::BAD_REQUEST, problem)
    }
}

/// For the operator.
impl From<Failure> for Problem {
    fn from(failure: Failure) -> Self {
        failure.cause.map_or(failure.problem, Self::new)
    }
}

pub(crate) fn json(value: impl Serialize) -> Answer {
    content("application/json", serde_json::to_vec(&value).unwrap_or_default())
}

pub(crate) fn content(kind: &'static str, bytes: impl Into<Bytes>) -> Answer {
    typed(kind, Full::new(bytes.into()).map_err(|never: Infallible| match never {}).boxed_unsync())
}

/// JSON Lines, as they come. An error breaks the answer off, so that nobody takes it for whole.
pub(crate) fn stream() -> (mpsc::Sender<Reply<String>>, Answer) {
    let (lines, mut received) = mpsc::channel::<Reply<String>>(16);
    let frame =
        |text: Reply<String>| text.map(|text| Frame::data(text.into())).map_err(|it| io::Error::other(it.problem));
    let frames = futures_util::stream::poll_fn(move |context| received.poll_recv(context).map(|next| next.map(frame)));
    (lines, typed("application/x-ndjson", StreamBody::new(frames).boxed_unsync()))
}

fn typed(kind: &'static str, body: UnsyncBoxBody<Bytes, io::Error>) -> Answer {
    let mut answer = Response::new(body);
    answer.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(kind));
    answer
}

/// Does work that blocks.
pub(crate) async fn aside<T: Send + 'static>(work: impl FnOnce() -> Reply<T> + Send + 'static) -> Reply<T> {
    tokio::task::spawn_blocking(work).await.map_err(Failure::unavailable)?
}
