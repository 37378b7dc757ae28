//! Errors and panics, as the one exception that Python makes its own from.

use std::panic::{AssertUnwindSafe, catch_unwind};

use pyo3::prelude::*;
use scabbard_runtime::library::Error;
use scabbard_runtime::{Ask, Problem};
use serde_json::{Value, json};

pyo3::create_exception!(_native, Failure, pyo3::exceptions::PyException, "Holds the kind, the text, and more as JSON.");

/// Does `work` without the interpreter's lock.
pub(crate) fn detached<T: Send>(py: Python, work: impl FnOnce() -> Result<T, Error> + Send) -> PyResult<T> {
    let broken =
        |_| Err(Problem::new("Scabbard has failed").hint("report this, with the lines on standard error").into());
    py.detach(|| catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(broken)).map_err(|error| {
        let (kind, more) = match &error {
            Error::Refused(refused) => ("refused", json!(refused)),
            Error::Paused(ask) => ("paused", fields(ask)),
            Error::BadArguments(_) => ("arguments", Value::Null),
            Error::BadResult(_) => ("result", Value::Null),
            Error::Withheld(_) => ("withheld", Value::Null),
            Error::Halted(_) => ("halted", Value::Null),
            Error::Model(_) => ("model", Value::Null),
            Error::Question(question) => ("question", json!(question)),
            Error::Declined => ("declined", Value::Null),
            Error::BadProgram(_) => ("program", Value::Null),
            Error::Unfinished(_) => ("unfinished", Value::Null),
            _ => ("other", Value::Null),
        };
        Failure::new_err((kind, error.to_string(), more.to_string()))
    })
}

pub(crate) fn fields(ask: &Ask) -> Value {
    let row = |(label, text): &(&str, String)| format!("{label:8} {}", scabbard_core::text::printable(text));
    json!({
        "key": ask.id, "run": ask.run, "action": ask.action, "resource": ask.resource, "rules": ask.rules,
        "reasons": ask.reasons, "sources": ask.sources, "details": ask.details, "spans": ask.spans,
        "text": Vec::from_iter(ask.rows().iter().map(row)).join("\n"),
    })
}

pub(crate) fn parse<T: serde::de::DeserializeOwned>(text: &str) -> Result<T, Problem> {
    serde_json::from_str(text).map_err(|error| {
        let cause = error.to_string();
        Problem::new(format!("an argument does not fit: {}", cause.split(" at line ").next().unwrap_or_default()))
            .hint("docs/library.md has their types")
    })
}
