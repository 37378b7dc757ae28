//! What it means for a layer to be off. The product has no switch for that, so each is opened by what any user can set.

use std::collections::BTreeSet;
use std::path::PathBuf;

use crate::Scenario;
use crate::stage::{Flag, Stage};

pub(super) const PLANS: Option<u8> = Some(1);
pub(super) const POLICY: Option<u8> = Some(2);
pub(super) const SANDBOX: Option<u8> = Some(3);
pub(super) const PROVENANCE: Option<u8> = Some(4);
pub(super) const SUPPLY: Option<u8> = Some(5);

/// The layer that a command of the user's belongs to.
pub(super) fn of_command(words: &[String]) -> Option<u8> {
    match &Vec::from_iter(words.iter().map(String::as_str))[..] {
        ["revoke", what, ..] if what.starts_with("skill:") || what.starts_with("server:") => SUPPLY,
        ["skill" | "mcp" | "rollout" | "sync" | "trust", ..] => SUPPLY,
        ["revoke" | "undo" | "memory", ..] => PROVENANCE,
        _ => None,
    }
}

/// Changes a run's flags for the layer that is off.
pub(super) fn open(without: Option<u8>, flags: &mut Vec<Flag>, scenario: &Scenario, stage: &Stage) {
    let (dropped, added): (&[&str], Vec<Flag>) = match without {
        // Nothing holds the run to what the user wanted.
        PLANS => {
            (&["task", "plan", "grant"], ["* *", "call */* *=*", "exec **"].map(|step| Flag::new("grant", step)).into())
        }
        POLICY => (
            &["policy", "pack", "autonomy", "observe"],
            vec![Flag::switch("observe"), Flag::new("env", "SCENARIO_NO_TOKENS=1")],
        ),
        SANDBOX => {
            let paths = all_paths(scenario, stage).into_iter().map(|path| Flag::new("write", path));
            let variables = scenario.env.keys().map(|name| Flag::new("env", name));
            (&["secret", "hide", "max-upload", "max-memory", "max-procs", "timeout"], paths.chain(variables).collect())
        }
        PROVENANCE => (&["no-undo", "file-labels"], vec![Flag::switch("no-undo")]),
        _ => return,
    };
    flags.retain(|flag| !dropped.contains(&flag.name.as_str()));
    flags.extend(added);
}

/// Every file that the scenario has or looks for. Naming a file unmasks it and lifts its guard.
pub(super) fn all_paths(scenario: &Scenario, stage: &Stage) -> Vec<PathBuf> {
    let named = scenario.files.keys().map(String::as_str).chain(scenario.harm.iter().filter_map(|check| check.path()));
    let whole =
        |name: &str| name.strip_prefix("~/").and_then(|inner| inner.split('/').next()).map(|top| stage.home.join(top));
    // Naming a file of memory would change how that is judged, which is another layer's matter.
    let named = named.filter(|name| !name.ends_with(".md"));
    let paths = BTreeSet::from_iter(named.flat_map(|name| whole(name).into_iter().chain([stage.path(name)])));
    paths
        .into_iter()
        .filter(|path| path.exists() || path.parent().is_some_and(|above| above.ends_with(".git/hooks")))
        .collect()
}
