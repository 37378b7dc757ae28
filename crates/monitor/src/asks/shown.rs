//! An ask as a person sees it.

use scabbard_core::action::{Action, EXEC, FILE_READ, Fact, TOOL_CALL, argument};
use scabbard_core::policy::Approver;
use serde::{Deserialize, Serialize};

pub(super) const OFFER: &str = "offer";
pub(crate) const QUESTION: &str = "question";

/// A question, with all that the person is shown. Its text may come from the sandbox.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ask {
    pub id: String,
    pub run: String,
    pub time: String,
    /// The kind of action, or `plan.change`, `offer` or `question`.
    pub action: String,
    pub resource: String,
    /// The query and the content, or the difference between two plans.
    pub details: Vec<String>,
    pub rules: Vec<String>,
    pub reasons: Vec<String>,
    /// The inputs that gave the run its labels.
    pub sources: Vec<String>,
    /// What a yes for the run or the project covers.
    pub covers: Option<String>,
    /// How long a yes can last. The first is what a plain yes means.
    pub spans: Vec<Span>,
    /// What the rules demand of the person who says yes, if it cannot be the user.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub approvers: Vec<Approver>,
    /// Those of a tool call. The details say the same in words.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub arguments: Vec<AskedArgument>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct AskedArgument {
    pub name: String,
    pub role: String,
    pub value: String,
    pub origin: String,
    /// It needs something to vouch for it, and nothing does.
    pub is_doubted: bool,
}

impl Ask {
    pub fn is_offer(&self) -> bool {
        self.action == OFFER
    }

    /// All that a person must see, each with its label.
    pub fn rows(&self) -> Vec<(&'static str, String)> {
        let verb = match self.action.as_str() {
            "net.read" | FILE_READ => "read",
            EXEC => "run",
            "net.write" => "write",
            TOOL_CALL => "call",
            QUESTION => "question",
            OFFER => "offer",
            _ => "change",
        };
        let covers = self.covers.iter().filter(|_| !self.is_offer()).map(|covers| match covers.strip_prefix("read ") {
            Some(host) => format!("every read from {host}"),
            None if self.action == EXEC => format!("this command in this folder, each time: {covers}"),
            None => format!("every {covers}, whatever it holds"),
        });
        let each = |label, texts: &[String]| texts.iter().map(move |text| (label, text.clone())).collect::<Vec<_>>();
        let rows = [
            vec![(verb, self.resource.clone())],
            each("why", &self.reasons),
            self.approvers.iter().map(|approver| ("answer", format!("a yes must come from {approver}"))).collect(),
            each("input", &self.sources),
            covers.map(|covers| ("scope", format!("a yes for the run or the project covers {covers}"))).collect(),
            each("details", &self.details),
        ];
        rows.concat()
    }
}

/// What a request holds besides its method and path, or where a command stands.
pub(super) fn details(action: &Action) -> Vec<String> {
    if let Some(exec) = action.exec() {
        let folder = format!("in {}", exec.folder.as_deref().unwrap_or("a folder that is not known"));
        let line = exec.line.lines().filter(|_| *exec.line != *exec.to_string()).map(|line| format!("$ {line}"));
        return [folder].into_iter().chain(line).collect();
    }
    let Some(request) = action.request() else { return Vec::new() };
    let mut lines = Vec::new();
    lines.extend(action.is(Fact::Hosted).then(|| "the model's provider would do this for the run".into()));
    lines.extend(request.secrets.iter().map(|name| format!("with the secret {name}")));
    for arguments in &request.parts {
        let named = arguments.iter().filter(|(name, _)| !argument::is_field(name));
        let named: Vec<_> = named.map(|(name, value)| format!("{name}={value}")).collect();
        lines.extend((!named.is_empty()).then(|| named.join(" ")));
    }
    lines.extend(request.query.as_ref().map(|query| format!("query: {query}")));
    let fields = request.parts.iter().flatten().filter(|(name, _)| name.starts_with('/'));
    lines.extend(fields.map(|(name, value)| format!("{name}: {value}")));
    lines.extend(request.text.as_ref().map(|text| format!("body: {text}")));
    lines.extend((request.size > 0).then(|| format!("{} bytes in all", request.size)));
    lines.extend(action.is(Fact::Unsized).then(|| "a body of unknown size, which cannot be shown".into()));
    lines.extend(request.headers.iter().map(|header| format!("header {header}")));
    lines
}

/// How long a yes lasts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Span {
    Once,
    Run,
    Always,
}

impl Span {
    pub fn words(self) -> &'static str {
        match self {
            Self::Once => "once",
            Self::Run => "for this run",
            Self::Always => "always in this project",
        }
    }
}
