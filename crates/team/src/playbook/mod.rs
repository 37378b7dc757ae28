//! Playbooks: a trigger, and the steps that answer it. `docs/playbooks.md` has the format.

mod response;
mod review;
mod watch;

use std::collections::BTreeMap;
use std::time::Duration;

use include_dir::{Dir, include_dir};
use scabbard_core::Problem;
use scabbard_core::plan::parse_duration;
use scabbard_core::policy::Role;
use scabbard_runtime::organisation::{Disabled, Organisation};
use scabbard_runtime::{explain_toml, read_text};
use serde::{Deserialize, Serialize};
use toml::Spanned;

pub use self::response::Response;
pub use self::review::{Done, Review};
pub use self::watch::Watch;

static SHIPPED: Dir = include_dir!("$CARGO_MANIFEST_DIR/data/playbooks");
const VERSION: u32 = 1;
const MOST_COUNTED: usize = 10_000;

#[derive(Debug, Clone, Serialize)]
pub struct Playbook {
    pub name: String,
    pub about: String,
    /// What a person names when they start it.
    pub target: String,
    pub trigger: Trigger,
    pub steps: Vec<Step>,
    /// As it was written.
    pub text: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Trigger {
    pub on: On,
    action: Option<String>,
    rule: Option<String>,
    label: Option<String>,
    /// So many within that time, in one run.
    count: Option<usize>,
    within: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum On {
    Person,
    Refusals,
    RevokedUse,
    Event,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Step {
    #[serde(rename = "do")]
    pub act: Act,
    text: Option<String>,
    role: Option<Role>,
    tool: Option<String>,
    /// It may hold a secret.
    #[serde(skip_serializing)]
    webhook: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Act {
    Notify,
    Escalate,
    Stop,
    Disable,
    Revoke,
    Repair,
    Review,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    version: Option<Spanned<u32>>,
    #[serde(default)]
    about: String,
    #[serde(default)]
    target: String,
    trigger: Spanned<Trigger>,
    step: Vec<Spanned<Step>>,
}

impl Playbook {
    pub fn parse(name: &str, text: &str) -> Result<Self, Problem> {
        let file = format!("{name}.toml");
        if !(1..=64).contains(&name.len()) || !name.chars().all(|c| c.is_alphanumeric() || "-_. ".contains(c)) {
            return Err(Problem::new("this is no name for a playbook")
                .within(file)
                .hint("use up to 64 letters, digits and `-`"));
        }
        let at = |span: std::ops::Range<usize>| {
            let file = &file;
            move |problem: Problem| problem.at(file, text, span.start)
        };
        let it: Written =
            toml::from_str(text).map_err(|error| at(error.span().unwrap_or_default())(explain_toml(&error)))?;
        if let Some(version) = it.version.filter(|version| *version.get_ref() != VERSION) {
            return Err(at(version.span())(Problem::new("a newer Scabbard must read this").hint("upgrade Scabbard")));
        }
        it.trigger.get_ref().check().map_err(at(it.trigger.span()))?;
        it.step.iter().try_for_each(|step| step.get_ref().check().map_err(at(step.span())))?;
        let (trigger, steps) = (it.trigger.into_inner(), it.step.into_iter().map(Spanned::into_inner).collect());
        Ok(Self { name: name.into(), about: it.about, target: it.target, trigger, steps, text: text.into() })
    }

    /// The shipped ones, and `others`, which take the place of one with their name.
    pub fn shipped_and(others: BTreeMap<String, String>) -> Result<Vec<Self>, Problem> {
        let named =
            |file: &include_dir::File| Some((file.path().file_stem()?.to_str()?.into(), file.contents_utf8()?.into()));
        let all = BTreeMap::from_iter(SHIPPED.files().filter_map(named).chain(others));
        all.iter().map(|(name, text)| Self::parse(name, text)).collect()
    }

    /// The shipped ones, the user's and the organisation's.
    pub fn all() -> Result<Vec<Self>, Problem> {
        let (folder, mut texts) = (scabbard_runtime::config_folder()?.join("playbooks"), BTreeMap::new());
        for path in std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()) {
            let name = path.file_stem().unwrap_or_default().to_string_lossy();
            if path.extension().is_some_and(|ending| ending == "toml") && !name.starts_with('.') {
                texts
                    .insert(name.into_owned(), read_text(&path, 1).map_err(|error| Problem::io("read", &path, error))?);
            }
        }
        texts.extend(
            Organisation::read(&scabbard_runtime::state()?)?.into_iter().flat_map(|it| it.pack.terms.playbooks),
        );
        Self::shipped_and(texts)
    }

    pub fn pick(all: Vec<Self>, name: &str) -> Result<Self, Problem> {
        let hint = format!("there are {}", Vec::from_iter(all.iter().map(|it| it.name.as_str())).join(", "));
        all.into_iter()
            .find(|it| it.name == name)
            .ok_or_else(|| Problem::new(format!("there is no playbook `{name}`")).hint(hint))
    }

    pub fn revokes(&self) -> bool {
        self.steps.iter().any(|step| matches!(step.act, Act::Revoke | Act::Repair))
    }
}

/// Lets runs call a tool that was disabled. Returns what the user should know.
pub fn enable(tool: &str) -> Result<String, Problem> {
    crate::disabling::set_tool(tool, false)
}

impl Trigger {
    fn window(&self) -> Duration {
        self.within.as_deref().and_then(|text| parse_duration(text).ok()).unwrap_or(Duration::MAX)
    }

    fn check(&self) -> Result<(), Problem> {
        let has_filter = self.action.is_some() || self.rule.is_some() || self.label.is_some();
        self.within.as_deref().map(parse_duration).transpose()?;
        self.label.as_deref().map(str::parse::<scabbard_core::label::Label>).transpose()?;
        match self.on {
            _ if self.count.is_some_and(|count| !(1..=MOST_COUNTED).contains(&count)) => {
                Err(Problem::new("this is not a count").hint(format!("give a number from 1 to {MOST_COUNTED}")))
            }
            On::Event if !has_filter => {
                Err(Problem::new("every event would set this off").hint("give an `action`, a `rule` or a `label`"))
            }
            On::Person if has_filter || self.count.is_some() || self.within.is_some() => {
                Err(Problem::new("a person starts this, so it tests no event").hint("leave only `on`"))
            }
            _ => Ok(()),
        }
    }
}

impl Step {
    fn check(&self) -> Result<(), Problem> {
        let tells = matches!(self.act, Act::Notify | Act::Escalate);
        let strays = [
            (
                "`text` and `webhook` go with notify and escalate",
                !tells && (self.text.is_some() || self.webhook.is_some()),
            ),
            ("`role` goes with escalate", self.role.is_some() && self.act != Act::Escalate),
            ("`tool` goes with disable", self.tool.is_some() && self.act != Act::Disable),
        ];
        if let Some((fault, _)) = strays.into_iter().find(|(_, holds)| *holds) {
            return Err(Problem::new(fault).hint("move it to such a step"));
        }
        self.webhook.as_deref().map(|url| scabbard_egress::Webhook::new(url, Vec::new(), Vec::new())).transpose()?;
        self.tool.as_deref().map_or(Ok(()), Disabled::check)
    }
}
