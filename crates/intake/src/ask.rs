//! What a skill or server says that it needs.

use std::fmt;

use scabbard_core::text::printable;
use serde::{Deserialize, Serialize};

/// A claim to show in a review and to compare between versions. It grants nothing.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Ask {
    pub kind: AskKind,
    pub value: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AskKind {
    /// One of the agent's tools, such as `Bash(git:*)`.
    Tool,
    /// A host as `--allow` takes it, or the URL of a server with `{NAME}` where the user completes it.
    Host,
    Read,
    Write,
    /// A variable of the user's environment.
    Variable,
    Program,
    /// A command that the client runs with no call by the model, and when.
    Hook,
}

impl Ask {
    pub fn new(kind: AskKind, value: impl Into<String>) -> Self {
        Self { kind, value: value.into() }
    }
}

impl fmt::Display for Ask {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = match self.kind {
            AskKind::Tool => "uses the tool",
            AskKind::Host => "reaches",
            AskKind::Read => "reads",
            AskKind::Write => "writes",
            AskKind::Variable => "reads the variable",
            AskKind::Program => "runs",
            AskKind::Hook => "runs by itself",
        };
        write!(f, "{verb} {}", printable(&self.value))
    }
}

pub(crate) fn is_variable_name(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit()) && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

pub(crate) fn host(url: &url::Url) -> Option<Ask> {
    let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
    Some(Ask::new(AskKind::Host, format!("{}{port}", url.host_str()?)))
}
