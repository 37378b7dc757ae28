//! Streamable HTTP. A client of the old era has a session, and those of the new era share one for each run.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use http::request::Parts;
use http::{HeaderValue, Method, Response, StatusCode, header};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper_util::rt::{TokioIo, TokioTimer};
use scabbard_monitor::Monitor;
use serde_json::json;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::Served;
use super::admission::Admission;
use crate::client::{Asker, Client, NEW, OLD, VERSION};
use crate::session::{Session, failed};
use crate::wire::headers::{self, EVENT_STREAM};
use crate::wire::{self, Gathered, Id, Message, Object, Request};
use crate::{Gateway, Task, lock, nonce};

/// Each has its own servers. Past this, the one that has been idle longest ends.
const MOST_SESSIONS: usize = 16;
const KEEP_ALIVE: Duration = Duration::from_secs(15);

pub struct HttpFront {
    gateway: Arc<Gateway>,
    admission: Admission,
    /// The latest to be used is last.
    sessions: Mutex<Vec<Entry>>,
}

struct Entry {
    /// The shared one has none.
    id: Option<String>,
    session: Served,
    /// What it has had to say before its client opened a stream for that.
    early: Option<mpsc::Receiver<Message>>,
}

type Reply = Response<UnsyncBoxBody<Bytes, Infallible>>;
type Refused = (StatusCode, Option<Id>, Object);

impl HttpFront {
    /// Serves the runs within `monitor`'s.
    pub fn new(gateway: Arc<Gateway>, monitor: Arc<Monitor>) -> Arc<Self> {
        Arc::new(Self { gateway, admission: Admission::new(monitor), sessions: Mutex::default() })
    }

    pub async fn serve(self: Arc<Self>, connection: impl AsyncRead + AsyncWrite + Unpin) {
        let service = hyper::service::service_fn(|request| async {
            let answer = self.answer(request).await;
            Ok::<_, Infallible>(
                answer.unwrap_or_else(|(status, id, error)| whole(status, &Message::Response(id, Err(error)))),
            )
        });
        let mut server = hyper::server::conn::http1::Builder::new();
        // A client that hangs up or talks nonsense has had no effect.
        let _ = server
            .timer(TokioTimer::new())
            .max_buf_size(64 << 10)
            .serve_connection(TokioIo::new(connection), service)
            .await;
    }

    async fn answer(&self, request: http::Request<Incoming>) -> Result<Reply, Refused> {
        let (head, mut body) = request.into_parts();
        let run = self.admission.check(&head).map_err(|(status, why)| refused(status, &why))?;
        let named = text(&head, headers::SESSION);
        match (&head.method, named) {
            (&Method::POST, _) => {}
            (&Method::GET, Some(id)) => return self.news(&run, id),
            (&Method::DELETE, Some(id)) => {
                self.find(&run, Some(id))?;
                lock(&self.sessions).retain(|entry| entry.id.as_deref() != Some(id));
                return Ok(empty(StatusCode::OK));
            }
            _ => return Err(refused(StatusCode::METHOD_NOT_ALLOWED, "without a session, only POST is served")),
        }
        let mut bytes = Gathered::default();
        while let Some(frame) = body.frame().await {
            let frame = frame.map_err(|_| refused(StatusCode::BAD_REQUEST, "the body broke off"))?;
            bytes.add(frame.data_ref().map_or(&[], |data| data));
        }
        let message =
            bytes.parse().map_err(|bad| (StatusCode::BAD_REQUEST, bad.id.clone(), bad.error("the message")))?;
        let is_new = text(&head, headers::VERSION).is_some_and(|version| !OLD.contains(&version));
        let (reply, messages) = mpsc::channel(32);
        let (session, new_id) = match &message {
            Message::Request(id, request) if is_new || Client::is_in_new_era(request) => {
                let client =
                    checked(&head, request).map_err(|error| (StatusCode::BAD_REQUEST, Some(id.clone()), error))?;
                let asker = Asker {
                    id: id.clone(),
                    client: client.into(),
                    reply: reply.clone(),
                    headers: Some(head.headers.into()),
                };
                let work = self.find(&run, None).or_else(|_| self.open(&run, None))?.serve(asker, request.clone());
                // Hanging up cancels the request.
                return Ok(
                    respond(messages, Some(Task::spawn(async move { reply.send(work.await).await.is_ok() }))).await
                );
            }
            _ if is_new => return Ok(empty(StatusCode::ACCEPTED)),
            Message::Request(_, request) if request.method == "initialize" => {
                let id = nonce().map_err(internal)?;
                (self.open(&run, Some(id.clone()))?, HeaderValue::from_str(&id).ok())
            }
            _ => (
                self.find(
                    &run,
                    Some(named.ok_or_else(|| refused(StatusCode::BAD_REQUEST, "initialize a session first"))?),
                )?,
                None,
            ),
        };
        let is_request = matches!(message, Message::Request(..));
        session.receive(Ok(message), &reply).await;
        drop(reply);
        let mut response = if is_request { respond(messages, None).await } else { empty(StatusCode::ACCEPTED) };
        response.headers_mut().extend(new_id.map(|id| (http::HeaderName::from_static(headers::SESSION), id)));
        Ok(response)
    }

    fn find(&self, run: &Arc<Monitor>, id: Option<&str>) -> Result<Arc<Session>, Refused> {
        let mut sessions = lock(&self.sessions);
        let place =
            sessions.iter().position(|entry| entry.id.as_deref() == id && Arc::ptr_eq(&entry.session.0.monitor, run));
        let entry = sessions.remove(place.ok_or_else(|| refused(StatusCode::NOT_FOUND, "this session has ended"))?);
        let session = Arc::clone(&entry.session.0);
        sessions.push(entry);
        Ok(session)
    }

    fn open(&self, run: &Arc<Monitor>, id: Option<String>) -> Result<Arc<Session>, Refused> {
        let capabilities = json!({"sampling": {}, "elicitation": {}, "roots": {}});
        let anybody = id.is_none().then(|| Client { version: NEW, capabilities, ..Client::default() });
        let (session, (outbox, early)) =
            (Session::new(&self.gateway, run, anybody).map_err(internal)?, mpsc::channel(256));
        session.send_news_to(outbox);
        let mut sessions = lock(&self.sessions);
        sessions.retain(|entry| entry.session.0.monitor.is_going());
        if sessions.len() >= MOST_SESSIONS {
            let idle = sessions.iter().position(|entry| entry.id.is_some() && !entry.session.0.is_busy());
            let full = || refused(StatusCode::SERVICE_UNAVAILABLE, &format!("{MOST_SESSIONS} sessions are at work"));
            sessions.remove(idle.ok_or_else(full)?);
        }
        sessions.push(Entry { id, session: Served(Arc::clone(&session)), early: Some(early) });
        Ok(session)
    }

    fn news(&self, run: &Arc<Monitor>, id: &str) -> Result<Reply, Refused> {
        let session = self.find(run, Some(id))?;
        let early = lock(&self.sessions).last_mut().and_then(|entry| entry.early.take());
        let messages = early.unwrap_or_else(|| {
            let (outbox, messages) = mpsc::channel(256);
            session.send_news_to(outbox);
            messages
        });
        Ok(stream(None, messages, None))
    }
}

/// The client of a request in the new era, whose headers must say what its body does.
fn checked(head: &Parts, request: &Request) -> Result<Client, Object> {
    let mut wanted = headers::standard(request);
    wanted.extend(
        request.params.meta().read(VERSION).map(|version| (http::HeaderName::from_static(headers::VERSION), version)),
    );
    let client = Client::stated_in(request);
    match headers::mismatch(&wanted, &head.headers) {
        Some(name) if client.is_ok() || name == headers::VERSION => Err(wire::error(
            wire::HEADER_MISMATCH,
            &format!("the header {name} is missing, or does not match the body"),
        )),
        _ => client,
    }
}

/// One JSON object if the answer comes first and soon, and else a stream. `work` is that of a request in the new era.
async fn respond(mut messages: mpsc::Receiver<Message>, work: Option<Task>) -> Reply {
    match timeout(KEEP_ALIVE, messages.recv()).await.ok().flatten() {
        Some(ref answer @ Message::Response(_, ref outcome)) => {
            let status = match outcome.as_ref().err().filter(|_| work.is_some()).and_then(|error| error.read("code")) {
                Some(wire::NO_SUCH_METHOD) => StatusCode::NOT_FOUND,
                Some(wire::HEADER_MISMATCH | wire::MISSING_CAPABILITY | wire::UNSUPPORTED_VERSION) => {
                    StatusCode::BAD_REQUEST
                }
                _ => StatusCode::OK,
            };
            whole(status, answer)
        }
        first => stream(first, messages, work),
    }
}

fn stream(first: Option<Message>, messages: mpsc::Receiver<Message>, work: Option<Task>) -> Reply {
    let events = futures_util::stream::unfold(Some((first, messages, work)), async |state| {
        let (first, mut messages, work) = state?;
        let next = if first.is_some() { Ok(first) } else { timeout(KEEP_ALIVE, messages.recv()).await };
        let (event, is_last) = match next {
            Ok(message) => {
                let message = message?;
                (
                    [b"event: message\ndata: ".as_slice(), &message.encode(), b"\n\n"].concat(),
                    matches!(message, Message::Response(..)),
                )
            }
            Err(_) => (b":\n\n".into(), false),
        };
        Some((Ok(Frame::data(Bytes::from(event))), (!is_last).then_some((None, messages, work))))
    });
    let mut response = Response::new(StreamBody::new(events).boxed_unsync());
    for (name, value) in [("content-type", EVENT_STREAM), ("cache-control", "no-store"), ("x-accel-buffering", "no")] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

fn whole(status: StatusCode, message: &Message) -> Reply {
    let mut response = empty(status).map(|_| Full::new(message.encode().into()).boxed_unsync());
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}

fn empty(status: StatusCode) -> Reply {
    let mut response = Reply::default();
    *response.status_mut() = status;
    response
}

fn text<'a>(head: &'a Parts, name: &str) -> Option<&'a str> {
    head.headers.get(name)?.to_str().ok()
}

fn refused(status: StatusCode, why: &str) -> Refused {
    (status, None, wire::error(wire::INVALID_REQUEST, why))
}

fn internal(problem: scabbard_core::Problem) -> Refused {
    (StatusCode::INTERNAL_SERVER_ERROR, None, failed(problem.to_string()))
}
