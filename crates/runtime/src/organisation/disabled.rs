//! The tools and secrets that no run on this machine may use for now.

use std::collections::BTreeSet;
use std::fs::File;

use scabbard_core::Problem;
use scabbard_core::policy::Layer;
use scabbard_store::State;
use serde::{Deserialize, Serialize};

use super::Organisation;

const FILE: &str = "disabled.json";
const SECRET: &str = "secret:";

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Disabled {
    /// `SERVER/TOOL`, `SERVER/*` or `secret:NAME`.
    pub tools: BTreeSet<String>,
}

impl Disabled {
    /// The machine's own, and its organisation's.
    pub fn read(state: &State) -> Result<Self, Problem> {
        Self::with(state, Organisation::read(state)?.as_ref())
    }

    pub(crate) fn with(state: &State, organisation: Option<&Organisation>) -> Result<Self, Problem> {
        let mut this = Self::own(state)?;
        this.tools.extend(organisation.iter().flat_map(|it| it.pack.disabled.clone()));
        Ok(this)
    }

    /// How a secret is named among them.
    pub fn secret(name: &str) -> String {
        format!("{SECRET}{name}")
    }

    pub(crate) fn secrets(&self) -> BTreeSet<String> {
        self.tools.iter().filter_map(|it| it.strip_prefix(SECRET)).map(Into::into).collect()
    }

    fn own(state: &State) -> Result<Self, Problem> {
        super::read(state, FILE).map(Option::unwrap_or_default)
    }

    pub fn check(tool: &str) -> Result<(), Problem> {
        let is_name = |name: &str| !name.is_empty() && name.len() <= 256 && !name.contains(['*', ' ']);
        match tool.split_once('/') {
            None if tool.strip_prefix(SECRET).is_some_and(is_name) => Ok(()),
            Some((server, name)) if is_name(server) && (name == "*" || is_name(name)) => Ok(()),
            _ => Err(Problem::new(format!("`{tool}` is not a tool")).hint("give SERVER/TOOL, SERVER/* or secret:NAME")),
        }
    }

    /// Says whether that is a change.
    pub fn set(state: &State, tool: &str, is_disabled: bool) -> Result<bool, Problem> {
        Self::check(tool)?;
        let folder = state.folder("team")?;
        let turn = File::open(&folder).and_then(|turn| turn.lock().map(|()| turn));
        let _turn = turn.map_err(|error| Problem::io("lock", &folder, error))?;
        let mut this = Self::own(state)?;
        let is_change = if is_disabled { this.tools.insert(tool.into()) } else { this.tools.remove(tool) };
        super::write(state, FILE, &this).map(|()| is_change)
    }

    pub(super) fn layer(&self) -> Option<Layer> {
        let rule = |tool: &String| {
            let quoted = |text: &str| format!("\"{}\"", text.escape_default());
            let test = match tool.strip_suffix("/*") {
                Some(server) => format!("context.server == {}", quoted(server)),
                None => format!("resource == Tool::{}", quoted(tool)),
            };
            format!(
                "@id(\"disabled-tool\") @reason(\"the tool was disabled in response to an incident\") \
                 @remedy(\"have a person run `scabbard playbook enable`\") \
                 forbid (principal, action == Action::\"tool.call\", resource) when {{ {test} }};\n"
            )
        };
        let rules = String::from_iter(self.tools.iter().filter(|it| it.contains('/')).map(rule));
        (!rules.is_empty()).then(|| Layer::imposed("the disabled tools", rules))
    }
}
