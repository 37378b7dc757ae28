//! The callbacks, which are Python's. An operation that needs one says so, and waits for the reply.

use std::cell::RefCell;
use std::sync::Mutex;

use futures_util::future::BoxFuture;
use pyo3::prelude::*;
use scabbard_runtime::library::{Approver, Detector};
use scabbard_runtime::{Answer, Ask, Problem, Span};
use tokio::sync::oneshot;

use crate::failure::fields;
use crate::lock;

thread_local! {
    /// What the operation that this thread is stepping has come to want.
    pub(crate) static WANTED: RefCell<Vec<Want>> = RefCell::default();
}

#[pyclass(frozen, module = "scabbard._native")]
pub(crate) struct Want {
    pub kind: &'static str,
    #[pyo3(get)]
    text: String,
    reply: Mutex<Option<oneshot::Sender<Reply>>>,
}

/// An error says why the callback gave nothing.
type Reply = Result<Option<String>, String>;

pub(crate) struct Callback;

#[pymethods]
impl Want {
    /// From any thread. It does nothing if the operation has gone on without it.
    fn reply(&self, value: Option<String>, failure: Option<String>) {
        let _ = lock(&self.reply).take().map(|reply| reply.send(failure.map_or(Ok(value), Err)));
    }
}

impl Approver for Callback {
    fn answer<'a>(&'a self, ask: &'a Ask) -> BoxFuture<'a, Answer> {
        Box::pin(async {
            match want("approve", fields(ask).to_string()).await.ok().flatten().as_deref() {
                Some("once") => Answer::Yes(Some(Span::Once)),
                Some("run") => Answer::Yes(Some(Span::Run)),
                Some("always") => Answer::Yes(Some(Span::Always)),
                Some("stop") => Answer::Stop,
                _ => Answer::No,
            }
        })
    }
}

impl Detector for Callback {
    fn detect<'a>(&'a self, text: &'a str) -> BoxFuture<'a, Result<Option<String>, Problem>> {
        Box::pin(async {
            want("detect", text.into())
                .await
                .map_err(|why| Problem::new(format!("the detector failed: {why}")).hint("see the error's cause"))
        })
    }
}

pub(crate) async fn want(kind: &'static str, text: String) -> Reply {
    let (reply, replied) = oneshot::channel();
    WANTED.with_borrow_mut(|all| all.push(Want { kind, text, reply: Some(reply).into() }));
    replied.await.unwrap_or_else(|_| Err("it gave no reply".into()))
}
