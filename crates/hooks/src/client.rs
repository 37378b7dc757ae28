//! What each client calls its events and tools, and how it takes an answer. `data/claude.toml` explains the format.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use scabbard_core::Problem;
use scabbard_core::text::printable;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::report::Report;
use crate::wiring::Wiring;

const FILES: [(&str, &str); 5] = [
    ("claude", include_str!("../data/claude.toml")),
    ("codex", include_str!("../data/codex.toml")),
    ("gemini", include_str!("../data/gemini.toml")),
    ("opencode", include_str!("../data/opencode.toml")),
    ("openclaw", include_str!("../data/openclaw.toml")),
];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Client {
    #[serde(skip)]
    pub name: String,
    pub(crate) events: BTreeMap<String, Moment>,
    deny: Value,
    #[serde(default)]
    not_typed: Vec<String>,
    typed_until: Option<String>,
    pub(crate) mcp_prefix: Option<String>,
    #[serde(default)]
    pub(crate) own_arguments: Vec<String>,
    #[serde(default)]
    pub(crate) hides_helpers: bool,
    pub(crate) always_reported: Vec<String>,
    inert: Vec<String>,
    tools: BTreeMap<String, Tool>,
    pub wiring: Wiring,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Moment {
    Start,
    Prompt,
    Before,
    After,
    HelperStart,
    HelperEnd,
    TurnEnd,
    End,
    Other,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Tool {
    pub does: Deed,
    #[serde(default)]
    pub takes: Vec<String>,
    pub folder: Option<String>,
    pub filter: Option<String>,
    pub prose: Option<String>,
    pub line: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Deed {
    Exec,
    Read,
    Write,
    Patch,
    Fetch,
    Search,
    Delegate,
    Resource,
    Send,
    Nothing,
}

impl Client {
    pub fn names() -> impl Iterator<Item = &'static str> {
        FILES.iter().map(|(name, _)| *name)
    }

    pub fn named(name: &str) -> Result<&'static Self, Problem> {
        static PARSED: [OnceLock<Result<Client, Problem>>; FILES.len()] = [const { OnceLock::new() }; FILES.len()];
        let ((_, text), parsed) =
            FILES.iter().zip(&PARSED).find(|((known, _), _)| *known == name).ok_or_else(|| {
                Problem::new(format!("Scabbard has no hooks for `{name:.100}`"))
                    .hint(format!("use {}", Vec::from_iter(Self::names()).join(", ")))
            })?;
        let parse = || {
            toml::from_str(text)
                .map(|this| Self { name: name.into(), ..this })
                .map_err(|error| Problem::new(error.to_string()))
        };
        parsed.get_or_init(parse).as_ref().map_err(Clone::clone)
    }

    /// The moment of a report, if it can be read.
    pub fn moment_of(&self, payload: &[u8]) -> Option<Moment> {
        Report::parse(self, payload).ok().map(|report| report.moment)
    }

    /// The answer that shows the user some lines, and changes nothing else.
    pub fn notice(lines: &[String]) -> String {
        let lines: Vec<_> = lines.iter().map(|line| format!("scabbard: {}", printable(line))).collect();
        json!({"systemMessage": lines.join("\n")}).to_string()
    }

    pub(crate) fn denial(&self, text: &str) -> String {
        self.deny.to_string().replace("\"TEXT\"", &Value::from(text).to_string())
    }

    pub(crate) fn tool(&self, name: &str) -> Option<&Tool> {
        static INERT: Tool =
            Tool { does: Deed::Nothing, takes: Vec::new(), folder: None, filter: None, prose: None, line: None };
        self.tools.get(name).or_else(|| self.inert.iter().any(|inert| inert == name).then_some(&INERT))
    }

    /// The user's part of a prompt. Clients also report a sub-agent's task and result so, and add files to it.
    pub(crate) fn typed<'a>(&self, report: &'a Report) -> Option<&'a str> {
        let cut = self.typed_until.as_ref().and_then(|end| report.prompt.split_once(end));
        let text = cut.map_or(report.prompt.as_str(), |(before, _)| before).trim();
        let is_the_clients = report.helper.is_some() || self.not_typed.iter().any(|start| text.starts_with(start));
        (!is_the_clients && !text.is_empty()).then_some(text)
    }
}

impl Moment {
    /// Whether a refusal stops something here. At the end of a turn it would make the agent go on for ever.
    pub fn can_refuse(self) -> bool {
        matches!(self, Self::Prompt | Self::Before | Self::After)
    }
}
