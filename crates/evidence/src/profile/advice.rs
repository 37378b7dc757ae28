//! What would break the open paths. Each change is tried on the rules before it is recommended.

use std::collections::BTreeSet;

use scabbard_core::Problem;
use scabbard_core::tool::SideEffects;
use scabbard_runtime::{Outline, Trial};
use serde::Serialize;

use super::parts::Parts;
use super::paths::{self, Way};

const RULES_FILE: &str = "paths.cedar";

#[derive(Debug, Clone, Serialize)]
pub struct Advice {
    pub autonomy: u8,
    pub why_autonomy: String,
    pub pattern: &'static str,
    pub why_pattern: &'static str,
    /// For `scabbard.toml`. It is empty if nothing needs to change.
    pub config: String,
    /// The file of rules that `config` names.
    pub rules: String,
    /// How many ways out are open now, and how many would still be.
    pub open_before: usize,
    pub open_after: usize,
}

pub(super) fn give(trial: &mut Trial, outline: &Outline, parts: &Parts, ways: &[Way]) -> Result<Advice, Problem> {
    let open = |ways: &[Way]| Vec::from_iter(ways.iter().filter(|way| way.is_open()).map(|way| way.exit));
    let (autonomy, why_autonomy) = autonomy(outline, parts, ways);
    let left = BTreeSet::from_iter(open(&paths::find(trial, outline, parts, Some(autonomy))?));
    let scopes = BTreeSet::from_iter(left.iter().filter_map(|exit| Some(&parts.exits.get(*exit)?.scope)));
    let rule = |(number, (head, test)): (usize, &(String, Option<String>))| {
        let test = test.as_ref().map(|test| format!(" && {test}")).unwrap_or_default();
        format!(
            "@id(\"path-{}\")\n@ask(\"this run read untrusted input, and this is a way out\")\n\
             forbid (principal, {head})\nwhen {{ context.labels.contains(\"untrusted\"){test} }};\n",
            number + 1
        )
    };
    let rules = Vec::from_iter(scopes.into_iter().enumerate().map(rule)).join("\n");
    trial.add_rules(RULES_FILE, &rules)?;
    let lines = [
        (outline.observe, "# Take out `observe`.\n".into()),
        (autonomy != outline.autonomy, format!("autonomy = {autonomy}\n")),
        (!rules.is_empty(), format!("policy = [{RULES_FILE:?}]\n")),
    ];
    let config = lines.into_iter().filter(|(is_needed, _)| *is_needed).map(|(_, line)| line).collect();
    let (pattern, why_pattern) = pattern(outline, parts);
    let open_after = open(&paths::find(trial, outline, parts, Some(autonomy))?).len();
    Ok(Advice {
        autonomy,
        why_autonomy,
        pattern,
        why_pattern,
        config,
        rules,
        open_before: open(ways).len(),
        open_after,
    })
}

/// The least at which the agent's own work does not ask: its reads, and the writes of its plan.
fn autonomy(outline: &Outline, parts: &Parts, ways: &[Way]) -> (u8, String) {
    let writes = parts.tools.iter().any(|(_, effects)| *effects > SideEffects::None)
        || !outline.secrets.is_empty()
        || !outline.listing.trust.is_empty();
    let (least, why) = match () {
        () if !outline.plan.0.is_empty() => (3, "the plan's writes need no ask, and every other write does"),
        () if writes => (3, "every write asks until a plan grants it; `scabbard policy learn` drafts one from a run"),
        () => (2, "nothing is set up to write outside the workspace, so only a write that is out of the ordinary asks"),
    };
    if outline.autonomy < least && !outline.observe {
        return (outline.autonomy, "it is already below what its work needs".into());
    }
    let reads = if ways.iter().any(Way::is_open) { ". Reads and planned writes stay open at this level" } else { "" };
    (least, format!("{why}{reads}"))
}

fn pattern(outline: &Outline, parts: &Parts) -> (&'static str, &'static str) {
    let acts = parts.tools.iter().any(|(_, effects)| *effects > SideEffects::None);
    let reads_strangers = parts.tools.iter().any(|(name, _)| parts.untrusted.contains(name));
    match () {
        () if parts.tools.is_empty() => (
            "plan-then-execute",
            "it has no tools to put in a program, so fix its writes with --plan before it reads anything",
        ),
        () if !reads_strangers && !outline.trusts_task => {
            ("context-minimisation", "the request is the untrusted part, and the model that answers need not see it")
        }
        () if !reads_strangers => {
            ("action-selector", "no tool returns a stranger's text, and a model that sees no result keeps it so")
        }
        () if !acts => ("map-reduce", "its tools only read, so each document can go to a model that has none"),
        () if !outline.plan.0.is_empty() => ("plan-then-execute", "its calls are known beforehand"),
        () => ("camel", "it reads strangers' text and acts, so each value should carry its own labels and readers"),
    }
}
