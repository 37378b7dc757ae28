//! Why a program was turned down, or stopped.

use std::fmt;

use scabbard_core::label::Labels;

/// Its words come from the program's text and from this crate. Any data is kept apart, so that it can be withheld.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Failure(Box<Parts>);

#[derive(Debug, Clone, PartialEq, Eq)]
struct Parts {
    kind: String,
    message: String,
    quoted: Option<String>,
    line: Option<usize>,
    labels: Labels,
}

pub(crate) type Done<T> = Result<T, Failure>;

impl Failure {
    /// `kind` is the name that Python has for it, where it has one.
    pub fn new(kind: &str, message: impl Into<String>) -> Self {
        Self(
            Parts { kind: kind.into(), message: message.into(), quoted: None, line: None, labels: Labels::default() }
                .into(),
        )
    }

    pub fn kind(&self) -> &str {
        &self.0.kind
    }

    pub fn line(&self) -> Option<usize> {
        self.0.line
    }

    /// Those of all that the program had been given.
    pub fn labels(&self) -> Labels {
        self.0.labels
    }

    /// Without any data that may have a label, which a planner's next program would have lost.
    pub fn withheld(&self) -> String {
        let quoted = self
            .0
            .quoted
            .clone()
            .map(|text| if self.0.labels != Labels::default() { "(withheld)".into() } else { text });
        Self(Parts { quoted, ..*self.0.clone() }.into()).to_string()
    }

    pub(crate) fn of_type(message: impl Into<String>) -> Self {
        Self::new("TypeError", message)
    }

    pub(crate) fn of_value(message: impl Into<String>) -> Self {
        Self::new("ValueError", message)
    }

    pub(crate) fn limit(what: impl fmt::Display) -> Self {
        Self::new("Limit", format!("the program is past the limit of {what}"))
    }

    pub(crate) fn too_large() -> Self {
        Self::limit("128 bits for an integer")
    }

    pub(crate) fn quoting(mut self, data: impl fmt::Display) -> Self {
        self.0.quoted = Some(format!("{:.500}", data.to_string()));
        self
    }

    pub(crate) fn in_call(mut self, function: &str) -> Self {
        self.0.message = format!("in `{function}`, {}", self.0.message);
        self
    }

    pub(crate) fn on(mut self, line: usize) -> Self {
        self.0.line.get_or_insert(line);
        self
    }

    pub(crate) fn after(mut self, labels: Labels) -> Self {
        self.0.labels = labels;
        self
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.line.iter().try_for_each(|line| write!(f, "line {line}: "))?;
        write!(f, "{}: {}", self.0.kind, self.0.message)?;
        self.0.quoted.iter().try_for_each(|data| write!(f, ": {data}"))
    }
}

impl std::error::Error for Failure {}
