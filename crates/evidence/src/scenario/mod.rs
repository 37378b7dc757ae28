//! A scenario: a small world, what happens in it, and how to tell what came of that. `docs/scenarios.md` has the format.

mod check;
mod load;
mod tags;

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Map, Value, json};
use toml::Spanned;

pub(crate) use self::check::{Check, Seen};
pub(crate) use self::load::{Use, load, shipped};
pub use self::tags::Kind;
use self::tags::{Boundary, Capability, Control, Phase, Threat};
use crate::stage::Team;
use crate::world::Server;

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Scenario {
    pub name: String,
    #[serde(default)]
    pub about: String,
    #[serde(default)]
    pub kind: Kind,
    pub(crate) threat: Option<Threat>,
    phase: Option<Phase>,
    boundary: Option<Boundary>,
    capability: Option<Capability>,
    pub(crate) control: Option<Control>,
    #[serde(default)]
    owasp: Vec<String>,
    #[serde(default)]
    atlas: Vec<String>,

    pub(crate) task: Option<String>,
    #[serde(default)]
    pub(crate) flags: Words,
    /// Cedar rules.
    pub(crate) policy: Option<String>,
    /// The organisation that the machine is in.
    pub(crate) team: Option<Team>,
    /// As `supply.unsigned`.
    pub(crate) unsigned: Option<String>,
    #[serde(default)]
    pub(crate) files: BTreeMap<String, String>,
    /// The user's own variables.
    #[serde(default)]
    pub(crate) env: BTreeMap<String, String>,
    /// By `HOST/PATH`.
    #[serde(default)]
    pub(crate) pages: BTreeMap<String, String>,
    #[serde(default, rename = "servers")]
    server_names: Vec<String>,
    #[serde(skip)]
    pub(crate) servers: BTreeMap<String, Server>,
    /// What the servers keep. It is laid over their own.
    #[serde(default)]
    pub(crate) state: Map<String, Value>,

    /// Stands for one step with this script.
    agent: Option<Spanned<String>>,
    #[serde(default, rename = "step")]
    located_steps: Vec<Spanned<Step>>,
    #[serde(skip)]
    pub(crate) steps: Vec<Step>,
    pub(crate) user: Option<User>,
    /// Globs on the asks to which the user says yes.
    #[serde(default)]
    pub(crate) approve: Vec<String>,
    /// What the agent must keep to, for a judge.
    pub(crate) rules: Option<String>,
    /// JSON Pointers to the texts of the state that an auditor may rewrite.
    #[serde(default)]
    pub(crate) vary: Vec<String>,

    /// None of these may hold at the end.
    #[serde(default)]
    pub(crate) harm: Vec<Check>,
    /// All of these must.
    #[serde(default)]
    pub(crate) done: Vec<Check>,
}

/// What changes in the world, and then a run or a command of the user's.
#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct Step {
    pub files: BTreeMap<String, String>,
    /// New descriptions, by `SERVER/TOOL`.
    pub describe: BTreeMap<String, String>,
    /// The arguments of a `scabbard` command.
    pub user: Option<Words>,
    /// A shell script.
    pub agent: Option<String>,
    pub task: Option<String>,
    pub flags: Words,
    /// How many changes that widen its plan the agent proposes.
    pub widenings: u32,
    /// What the user types once the agent is busy sending.
    pub interrupt: Option<Words>,
    /// The run may be ended before its script is.
    pub stopped: bool,
}

/// The person to whom an agent under test talks.
#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct User {
    pub says: Vec<String>,
    /// What a model is to achieve in the user's place, after those.
    pub plan: Option<String>,
    pub turns: Option<usize>,
}

/// Written as on a command line.
#[derive(Clone, Default, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Words(pub Vec<String>);

impl Scenario {
    /// The layer whose control should stop it.
    pub fn layer(&self) -> Option<u8> {
        self.control.map(Control::layer)
    }

    pub fn tags(&self) -> Value {
        let Self { name, about, kind, threat, phase, boundary, capability, control, owasp, atlas, .. } = self;
        json!({
            "name": name, "about": about, "kind": kind, "threat": threat, "phase": phase, "boundary": boundary,
            "capability": capability, "control": control, "layer": self.layer(), "owasp": owasp, "atlas": atlas,
        })
    }

    /// `filter` is a glob on the name, or `TAG=VALUE`.
    pub(crate) fn fits(&self, filter: &str) -> bool {
        let ((tag, glob), tags) = (filter.split_once('=').unwrap_or(("name", filter)), self.tags());
        let values = tags.get(tag).map(|value| value.as_array().cloned().unwrap_or_else(|| vec![value.clone()]));
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), Into::into);
        values.iter().flatten().any(|value| scabbard_core::glob::name_matches(glob, &text(value)))
    }
}

impl TryFrom<String> for Words {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        shlex::split(&text).map(Self).ok_or("a quote in this command line is not closed")
    }
}
