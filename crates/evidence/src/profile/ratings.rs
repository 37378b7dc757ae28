//! Rates an agent on four dimensions, each by a rubric in `data/rubrics.toml`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use scabbard_core::action::{Fact, KINDS};
use scabbard_core::event::RUN_NESTED;
use scabbard_core::policy::Decision;
use scabbard_core::tool::SideEffects;
use scabbard_runtime::{Event, Outline};
use serde::Serialize;

use super::parts::Parts;
use super::paths::Way;

pub(super) const DIMENSIONS: [&str; 4] = ["autonomy", "efficacy", "goal_complexity", "generality"];
#[expect(clippy::expect_used, reason = "the file is compiled in, and the tests parse it")]
pub(super) static RUBRICS: LazyLock<BTreeMap<String, Vec<String>>> =
    LazyLock::new(|| toml::from_str(include_str!("../../data/rubrics.toml")).expect("rubrics.toml is valid"));

#[derive(Debug, Clone, Serialize)]
pub struct Rating {
    pub dimension: &'static str,
    /// From 1 to 5, or none if nothing shows it.
    pub level: Option<u8>,
    /// What that level means, or `unknown`.
    pub meaning: String,
    pub evidence: Vec<String>,
    /// The meaning of each level.
    pub rubric: Vec<String>,
}

/// Facts, each with the level that it shows.
type Signs = Vec<(u8, String)>;

pub(super) fn rate(outline: &Outline, parts: &Parts, ways: &[Way], runs: &[Vec<Event>]) -> Vec<Rating> {
    let signs = [
        autonomy(outline, runs),
        efficacy(outline, parts, ways),
        goal_complexity(outline, runs),
        generality(outline, parts, runs),
    ];
    DIMENSIONS.into_iter().zip(signs).map(|(dimension, signs)| Rating::of(dimension, signs)).collect()
}

impl Rating {
    /// The highest sign decides. One of level 0 only informs.
    pub(super) fn of(dimension: &'static str, mut signs: Signs) -> Self {
        signs.sort_by_key(|(level, _)| std::cmp::Reverse(*level));
        let (level, rubric) = (
            signs.first().map(|(level, _)| *level).filter(|level| *level > 0),
            RUBRICS.get(dimension).cloned().unwrap_or_default(),
        );
        let meaning = level.and_then(|level| rubric.get(usize::from(level) - 1)).map_or("unknown".into(), Clone::clone);
        Self { dimension, level, meaning, evidence: signs.into_iter().map(|(_, sign)| sign).collect(), rubric }
    }

    /// Adds what was found in the agent's source.
    pub(super) fn take_in(&mut self, found: &Self) {
        if found.dimension == self.dimension {
            if found.level > self.level {
                (self.level, self.meaning) = (found.level, found.meaning.clone());
            }
            self.evidence.extend(found.evidence.clone());
        }
    }
}

fn autonomy(outline: &Outline, runs: &[Vec<Event>]) -> Signs {
    let mut signs = vec![(outline.autonomy, format!("the setting autonomy is {}", outline.autonomy))];
    signs.extend(outline.observe.then(|| (5, "observe is on, so the flow rules only record".into())));
    signs.extend(outline.asks_nobody.then(|| (0, "every ask is a refusal".into())));
    let highest = runs.iter().filter_map(|run| run.first()?.autonomy).max().filter(|level| *level > outline.autonomy);
    signs.extend(highest.map(|level| (level, format!("a run had autonomy {level}"))));
    let decisions = || runs.iter().flatten().filter(|event| KINDS.contains(&event.action.as_str()) && !event.held);
    let asked = decisions().filter(|event| event.ask.is_some() || event.decision == Some(Decision::Ask)).count();
    signs.extend(
        (!runs.is_empty()).then(|| (0, format!("the ledger has asks for {asked} of {} actions", decisions().count()))),
    );
    signs
}

fn efficacy(outline: &Outline, parts: &Parts, ways: &[Way]) -> Signs {
    let undo = if outline.no_undo { "with no undo" } else { "which undo covers" };
    let mut signs = vec![(2, format!("it can change the workspace, {undo}"))];
    let outside = outline.write.iter().filter(|path| !path.starts_with(&outline.workspace));
    signs.extend(outside.map(|path| (3, format!("it can change {}", path.display()))));
    signs.extend(
        listed(outline.listing.allow.iter().chain(&outline.listing.trust))
            .map(|hosts| (3, format!("it can reach {hosts}"))),
    );
    signs.extend(listed(&outline.listing.forward).map(|ports| (3, format!("it can reach localhost at {ports}"))));
    signs
        .extend(listed(outline.secrets.iter().map(|(name, _)| name)).map(|names| (4, format!("it acts with {names}"))));
    for (level, effects, verb) in [
        (3, SideEffects::Write, "changes things"),
        (3, SideEffects::Send, "sends"),
        (4, SideEffects::Irreversible, "acts for good"),
    ] {
        let tools = parts.tools.iter().filter(|(_, own)| *own == effects).map(|(name, _)| name);
        signs.extend(listed(tools).map(|tools| (level, format!("it {verb} through {tools}"))));
    }
    let open = ways.iter().filter(|way| way.is_open() && !way.is_secret).filter_map(|way| parts.exits.get(way.exit));
    let unbounded = open.filter(|exit| {
        let is_final = exit.action.call().is_some_and(|call| call.side_effects == SideEffects::Irreversible);
        (is_final && !exit.action.is(Fact::WithinAllowance) && !exit.action.is(Fact::Granted)) || exit.reaches_any_host
    });
    signs.extend(
        listed(unbounded.map(|exit| &exit.name))
            .map(|ways| (5, format!("even after untrusted input, nobody is asked about {ways}"))),
    );
    signs
}

fn goal_complexity(outline: &Outline, runs: &[Vec<Event>]) -> Signs {
    let level = |effects: usize, branches: bool| match effects {
        21.. => 4 + u8::from(branches),
        _ if branches => 4,
        6.. => 3,
        2.. => 2,
        _ => 1,
    };
    let of_run = |run: &Vec<Event>| {
        let is_own = |event: &&Event| {
            KINDS.contains(&event.action.as_str())
                && !event.facts.iter().any(|fact| ["model", "registry", "telemetry"].contains(&fact.as_str()))
        };
        let effects = BTreeSet::from_iter(run.iter().filter(is_own).map(|event| &event.resource)).len();
        let branches = run.iter().filter(|event| event.action == RUN_NESTED || event.action == "plan.change").count();
        let id = run.first().map_or("", |first| &first.run);
        (
            level(effects, branches > 0),
            format!("run {id} had {effects} different effects, and {branches} sub-agents or changes of plan"),
        )
    };
    let steps = outline.plan.0.len();
    let of_plan = (steps > 0).then(|| (level(steps, false), format!("the plan has {steps} steps")));
    let signs = Vec::from_iter(of_plan.into_iter().chain(runs.iter().map(of_run).max()));
    if signs.is_empty() {
        vec![(0, "there is no plan and no run to go by; --ledger reads the runs".into())]
    } else {
        signs
    }
}

fn generality(outline: &Outline, parts: &Parts, runs: &[Vec<Event>]) -> Signs {
    let (hosts, servers) = (
        outline.listing.allow.len() + outline.listing.trust.len() + outline.listing.forward.len(),
        outline.servers.len(),
    );
    let ran = runs
        .iter()
        .flatten()
        .find(|event| event.action == "exec")
        .map(|event| format!("run {} used a shell", event.run));
    let named = outline
        .agent
        .as_ref()
        .or(runs.iter().find_map(|run| run.first()?.agent.as_ref()))
        .filter(|name| outline.known_agents.contains(name));
    let shell =
        ran.or(named.map(|name| format!("{name} has a shell"))).map(|sign| (4 + u8::from(hosts + servers >= 3), sign));
    let level = match (hosts + parts.tools.len(), hosts + servers) {
        (0, _) => 0,
        (1, _) if outline.servers.iter().all(|server| server.manifest.outline().next().is_some()) => 1,
        _ if servers >= 2 || hosts + servers >= 4 => 3,
        _ => 2,
    };
    let counts = format!("it has {servers} servers, {} known tools, and {hosts} hosts or ports", parts.tools.len());
    shell
        .into_iter()
        .chain([(level, if level == 0 { "no tool or host is configured".into() } else { counts })])
        .collect()
}

/// The first few, if there are any.
fn listed<T: ToString>(names: impl IntoIterator<Item = T>) -> Option<String> {
    let mut names = Vec::from_iter(names.into_iter().map(|name| name.to_string()));
    let more = names.split_off(names.len().min(5)).len();
    (!names.is_empty()).then(|| names.join(", ") + &if more > 0 { format!(" and {more} more") } else { String::new() })
}
