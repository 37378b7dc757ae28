//! A run, its tools and its calls.

use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use pyo3::prelude::*;
use scabbard_core::text::printable;
use scabbard_runtime::library::{self, Asks, Delegation, Error, Resumed, Returned, Setup};
use scabbard_runtime::{Options, Problem, Remembering};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::failure::{detached, parse};
use crate::lock;
use crate::operation::{Operation, Outcome};
use crate::wants::Callback;

#[pyclass(frozen, module = "scabbard._native")]
pub(crate) struct Run(library::Run);

#[pyclass(frozen, module = "scabbard._native")]
pub(crate) struct Tool(library::Tool);

#[pyclass(frozen, module = "scabbard._native")]
pub(crate) struct Call(Mutex<Option<library::Call>>, #[pyo3(get, name = "event")] String);

#[derive(Deserialize)]
struct Wish {
    /// Those that are not the default.
    options: Map<String, Value>,
    name: Option<String>,
    manifests: Vec<String>,
    folder: Option<PathBuf>,
    private: bool,
    approver: bool,
    detector: bool,
    program: Option<PathBuf>,
}

#[pymethods]
impl Run {
    #[new]
    fn new(py: Python, wish: &str) -> PyResult<Self> {
        detached(py, || {
            let (wish, mut setup): (Wish, _) = (parse(wish)?, Setup::default());
            let mut options = json!(Options::default());
            options.as_object_mut().into_iter().for_each(|all| all.extend(wish.options.clone()));
            (setup.options, setup.name, setup.manifests) = (parse(&options.to_string())?, wish.name, wish.manifests);
            (setup.folder, setup.is_public, setup.program) = (wish.folder, !wish.private, wish.program);
            setup.approver = wish.approver.then(|| Arc::new(Callback) as _);
            setup.detector = wish.detector.then(|| Arc::new(Callback) as _);
            setup.notice = Some(|text| drop(writeln!(std::io::stderr(), "scabbard: {}", printable(text))));
            library::Run::start(setup).map(Self)
        })
    }

    #[getter]
    fn id(&self) -> &str {
        self.0.id()
    }

    /// `arguments` is JSON, unless `is_bad` says that it is why they cannot be.
    fn begin(
        &self,
        tool: &Tool,
        arguments: String,
        is_bad: bool,
        may_pause: bool,
        answer: Option<(bool, Option<String>)>,
    ) -> Operation {
        let (run, tool, arguments) =
            (self.0.clone(), tool.0.clone(), if is_bad { Err(arguments) } else { Ok(arguments) });
        let asks = match answer {
            Some((is_yes, ask)) => Asks::Resume(Resumed { ask, is_yes }),
            None if may_pause => Asks::Pause,
            None => Asks::Refuse,
        };
        Operation::of(async move {
            let call = run.begin_as(&tool, arguments, asks).await?;
            let event = call.event().into();
            Ok(Outcome::Call(Call(Some(call).into(), event)))
        })
    }

    fn labels(&self, py: Python) -> PyResult<Vec<String>> {
        detached(py, || self.0.labels())
    }

    fn plan(&self, py: Python) -> PyResult<Vec<String>> {
        detached(py, || self.0.plan())
    }

    fn observed(&self, py: Python) -> PyResult<String> {
        detached(py, || self.0.observed().map(|all| json!(all).to_string()))
    }

    fn hear(&self, py: Python, text: &str) -> PyResult<()> {
        detached(py, || self.0.hear(text))
    }

    fn converse(&self, py: Python, ids: Vec<String>) -> PyResult<()> {
        detached(py, || self.0.converse(ids))
    }

    fn answer(&self, py: Python, text: &str) -> PyResult<String> {
        detached(py, || self.0.answer(text))
    }

    fn remember(&self, py: Python, text: String, lifetime: Option<&str>, private: bool) -> PyResult<String> {
        detached(py, || {
            let (mut wish, lifetime) = (Remembering::default(), lifetime.map(scabbard_core::plan::parse_duration));
            (wish.text, wish.lifetime, wish.private) = (text, lifetime.transpose()?, private);
            self.0.remember(wish)
        })
    }

    fn delegate(
        &self,
        py: Python,
        task: Option<String>,
        tools: Option<Vec<String>>,
        grant: Vec<String>,
    ) -> PyResult<Self> {
        let mut delegation = Delegation::default();
        (delegation.task, delegation.tools, delegation.grant) = (task, tools, grant);
        detached(py, || self.0.delegate(delegation).map(Self))
    }

    fn close(&self, py: Python, status: u8) -> PyResult<()> {
        detached(py, || self.0.close(status))
    }

    fn read(&self, text: String, source: String) -> Operation {
        self.operation(|run| async move { run.read(&text, &source).await })
    }

    fn recall(&self, query: String, most: usize) -> Operation {
        self.operation(|run| async move { run.recall(&query, most).await })
    }

    fn propose(&self, steps: Vec<String>) -> Operation {
        self.operation(|run| async move { run.propose(steps).await })
    }

    fn draft_plan(&self, tools: Vec<PyRef<Tool>>) -> Operation {
        let tools = Vec::from_iter(tools.iter().map(|tool| tool.0.clone()));
        self.operation(|run| async move { run.draft_plan(&tools).await })
    }

    fn agent(&self, tools: Vec<(PyRef<Tool>, String, String)>, pattern: Option<String>, text: String) -> Operation {
        let tools = tools.into_iter().map(|(tool, description, returns)| (tool.0.clone(), description, returns));
        let work = crate::agent::work(self.0.clone(), tools.collect(), pattern, text);
        Operation::of(async { work.await.map(|answer| Outcome::Text(Some(answer))) })
    }

    fn command(&self, arguments: Vec<OsString>, input: Vec<u8>) -> Operation {
        let run = self.0.clone();
        Operation::of(async move {
            run.command(arguments, &input).await.map(|done| Outcome::Output(done.status, done.stdout, done.stderr))
        })
    }
}

impl Run {
    /// One whose outcome is JSON.
    fn operation<T: Serialize, F>(&self, work: impl FnOnce(library::Run) -> F) -> Operation
    where
        F: Future<Output = Result<T, Error>> + Send + 'static,
    {
        let work = work(self.0.clone());
        Operation::of(async { work.await.map(|value| Outcome::Text(Some(json!(value).to_string()))) })
    }
}

#[pymethods]
impl Tool {
    #[new]
    fn new(py: Python, name: &str, declared: Option<&str>, schema: Option<&str>) -> PyResult<Self> {
        detached(py, || {
            let tool = match declared {
                Some(entry) => library::Tool::declared(name, &parse(entry)?)?,
                None => library::Tool::named(name),
            };
            Ok(Self(schema.map(parse).transpose()?.iter().fold(tool, library::Tool::with_schema)))
        })
    }
}

#[pymethods]
impl Call {
    /// The outcome is the result as JSON, or nothing if that is unchanged.
    fn finish(&self, kind: &str, text: String) -> Operation {
        let (call, returned) = (
            lock(&self.0).take(),
            match kind {
                "text" => Returned::Text(text),
                "json" => Returned::Json(text),
                "error" => Returned::Error(text),
                _ => Returned::Opaque(text),
            },
        );
        Operation::of(async move {
            let call = call
                .ok_or_else(|| Problem::new("the call has ended already").hint("begin one for each use of a tool"))?;
            Ok(Outcome::Text(call.finish_as(returned).await?))
        })
    }

    fn cancel(&self) -> Operation {
        let call = lock(&self.0).take();
        Operation::of(async move {
            futures_util::future::OptionFuture::from(call.map(library::Call::cancel)).await.transpose()?;
            Ok(Outcome::Text(None))
        })
    }

    /// For a tool that was interrupted.
    fn abandon(&self, py: Python) -> PyResult<()> {
        let call = lock(&self.0).take();
        detached(py, || {
            drop(call);
            Ok(())
        })
    }
}
