//! Spares a run the check of many rules that an earlier run has checked. A thousand take a tenth of a second.

use std::fs;
use std::path::Path;

use scabbard_core::policy::{Policy, SCHEMA};
use scabbard_core::{Problem, digest};
use scabbard_store::{State, replace_file};

use super::Settings;

const FILE_NAME: &str = "checked-rules";

impl Settings {
    pub(crate) fn policy(&self, state: &State, workspace: &Path) -> Result<Policy, Problem> {
        if self.policies.is_empty() {
            return Policy::new(&[]);
        }
        let each = self
            .policies
            .iter()
            .map(|it| format!("{:?} {} {} {}", it.name, it.trusted, it.imposed, digest(it.text.as_bytes())));
        let checked = [env!("CARGO_PKG_VERSION").into(), SCHEMA.into(), each.collect::<String>()].join("\n");
        let (file, mark) = (state.project(workspace).join(FILE_NAME), format!("v1 {} ", digest(checked.as_bytes())));
        if let Some(count) = fs::read_to_string(&file).ok().and_then(|text| text.strip_prefix(&mark)?.parse().ok()) {
            return Ok(Policy::checked_before(&self.policies, count));
        }
        // Without the file, the next run only takes longer.
        Policy::new(&self.policies)
            .inspect(|policy| drop(replace_file(&file, format!("{mark}{}", policy.added()).as_bytes())))
    }
}
