//! One call of a tool, from its decision to its result.

use scabbard_core::Problem;
use scabbard_core::event::Event;
use serde_json::Value;

use super::host::LARGEST_TEXT;
use super::line::{Line, odd};
use super::order::{Order, Reply};
use super::{Error, Run, Tool};

/// Proof that a call was allowed, and that the ledger says so. If it is dropped, the run is labelled as by a failure.
#[must_use]
pub struct Call {
    pub(super) run: Run,
    pub(super) tool: Tool,
    pub(super) line: Line,
    pub(super) event: String,
}

/// What a tool gave back.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Returned {
    Text(String),
    Json(String),
    /// A description of something that cannot be read whole, such as an image.
    Opaque(String),
    /// The text of an error, which vouches for nothing.
    Error(String),
}

impl Call {
    /// The id of the decision's event.
    pub fn event(&self) -> &str {
        &self.event
    }

    /// Labels the run, and notes what the result vouches for. Returns the result as the guardrails leave it.
    pub async fn finish(self, result: Value) -> Result<Value, Error> {
        let returned =
            result.as_str().map_or_else(|| Returned::Json(result.to_string()), |text| Returned::Text(text.into()));
        self.finish_as(returned).await?.map_or(Ok(result), |json| serde_json::from_str(&json).map_err(|_| odd()))
    }

    /// The same for the text of an error.
    pub async fn fail(self, error: &str) -> Result<String, Error> {
        let checked = self.finish_as(Returned::Error(error.into())).await?;
        checked.map_or(Ok(error.into()), |json| serde_json::from_str(&json).map_err(|_| odd()))
    }

    /// Ends a call whose tool has not run, and so has brought no label.
    pub async fn cancel(self) -> Result<(), Error> {
        // A fork must not speak on its parent's line.
        self.run.way()?;
        self.line.end_call(Order::Unmade).await.map(drop)
    }

    /// Returns the result as JSON, or `None` if it may go on as it is.
    pub async fn finish_as(self, returned: Returned) -> Result<Option<String>, Error> {
        let (Returned::Text(text) | Returned::Json(text) | Returned::Opaque(text) | Returned::Error(text)) = &returned;
        let (screen, way) = (&self.run.shared().screen, self.run.way()?);
        let start = text.get(..text.floor_char_boundary(LARGEST_TEXT << 20)).unwrap_or_default();
        // What is not read whole vouches for nothing.
        let (is_whole, is_error) = (start.len() == text.len(), matches!(returned, Returned::Error(_)));
        let order = Order::Returned { text: if is_whole { start.into() } else { String::new() }, is_error };
        let Reply::Is(is_untrusted) = self.line.end_call(order).await? else { return Err(odd()) };
        (!is_error).then(|| screen.note_links(start, true));
        if !is_untrusted || screen.is_idle() {
            return Ok(None);
        }
        let value = match &returned {
            _ if !is_whole => Err(format!("it is larger than the limit of {LARGEST_TEXT} MiB")),
            Returned::Json(_) => scabbard_core::json::check(text).map(|()| text.clone()),
            Returned::Opaque(_) => Err("it is neither text nor plain data".into()),
            _ => Ok(Value::from(start).to_string()),
        };
        let value = value.or_else(|why| {
            let (action, resource, reason) = ("guard.unread".into(), self.tool.name().into(), Some(why.clone()));
            way.tell(Order::Record(Event { action, resource, reason, ..Event::default() }.into()))?;
            let problem = Problem::new(format!("the guardrails cannot read the result of {}: {why}", self.tool.name()));
            Err(Error::BadResult(problem.hint("have the tool return text, numbers, lists and tables of those")))
        })?;
        Ok(Some(screen.check(way, value.clone(), self.tool.name()).await?).filter(|checked| *checked != value))
    }
}
