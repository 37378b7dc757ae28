//! The tools that no run on this machine may call for now.

use std::collections::BTreeSet;
use std::fs::File;

use scabbard_core::Problem;
use scabbard_core::policy::Layer;
use scabbard_store::State;
use serde::{Deserialize, Serialize};

const FILE: &str = "disabled.json";

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Disabled {
    /// `SERVER/TOOL`, or `SERVER/*`.
    pub tools: BTreeSet<String>,
}

impl Disabled {
    pub fn read(state: &State) -> Result<Self, Problem> {
        super::read(state, FILE).map(Option::unwrap_or_default)
    }

    pub fn check(tool: &str) -> Result<(), Problem> {
        let is_name = |name: &str| !name.is_empty() && name.len() <= 256 && !name.contains(['*', ' ']);
        match tool.split_once('/') {
            Some((server, name)) if is_name(server) && (name == "*" || is_name(name)) => Ok(()),
            _ => {
                Err(Problem::new(format!("`{tool}` is not a tool"))
                    .hint("give SERVER/TOOL, or SERVER/* for all of one's"))
            }
        }
    }

    /// Says whether that is a change.
    pub fn set(state: &State, tool: &str, is_disabled: bool) -> Result<bool, Problem> {
        Self::check(tool)?;
        let folder = state.folder("team")?;
        let turn = File::open(&folder).and_then(|turn| turn.lock().map(|()| turn));
        let _turn = turn.map_err(|error| Problem::io("lock", &folder, error))?;
        let mut this = Self::read(state)?;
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
        (!self.tools.is_empty())
            .then(|| Layer::imposed("the disabled tools", self.tools.iter().map(rule).collect::<String>()))
    }
}
