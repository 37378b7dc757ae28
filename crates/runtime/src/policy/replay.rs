//! Puts recorded actions to another policy.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, SystemTime};

use scabbard_core::Problem;
use scabbard_core::action::{Action, Effect, Fact};
use scabbard_core::capability::Flaw;
use scabbard_core::event::{Event, RUN_START, VEILED};
use scabbard_core::label::{Label, Labels};
use scabbard_core::pattern::Pattern;
use scabbard_core::policy::{APPROVER, Decision, History, Policy, Situation, Verdict};
use scabbard_core::tool::Role;
use scabbard_store::Reader;

use super::Trial;
use crate::config::Settings;

/// What a run's flags and a person's answers gave, as opposed to what a gate found.
const GIVEN: [Fact; 4] = [Fact::Listed, Fact::Trusted, Fact::Granted, Fact::Forwarded];

#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Replay {
    pub changed: Vec<Changed>,
    pub decisions: u64,
    /// Those of which a rule tests a part that the ledger keeps only as a hash.
    pub inexact: u64,
}

#[derive(Debug)]
#[non_exhaustive]
pub struct Changed {
    pub event: Event,
    /// What the rules said then, whatever a person answered.
    pub before: Decision,
    pub after: Verdict,
}

/// What a run has been allowed so far.
#[derive(Default)]
struct Counts {
    by_target: HashMap<(&'static str, Option<String>), u64>,
    by_step: HashMap<usize, u64>,
}

/// Rules and settings to which recorded actions are put.
pub(super) struct Replayer<'a> {
    pub policy: &'a Policy,
    pub settings: &'a Settings,
    pub settings_only: bool,
    /// The settings' autonomy only caps each run's own.
    pub is_imposed: bool,
}

impl Trial {
    /// Replays `runs` and those nested in them. Each keeps the hosts, ports and plan that it had, beside those of the
    /// settings, unless `settings_only`.
    pub fn replay(&self, reader: &Reader, runs: &[String], settings_only: bool) -> Result<Replay, Problem> {
        let mut replay = Replay::default();
        let named: HashSet<_> = runs.iter().collect();
        for run in runs {
            let first = reader.run(run)?.first;
            if first.parent.as_ref().is_none_or(|parent| !named.contains(parent)) {
                let replayer =
                    Replayer { policy: &self.policy, settings: &self.settings, settings_only, is_imposed: false };
                replayer.each(&first, &family_events(reader, run)?, |event, before, after, is_inexact| {
                    (replay.decisions, replay.inexact) = (replay.decisions + 1, replay.inexact + u64::from(is_inexact));
                    replay.changed.extend((after.decision != before).then(|| Changed {
                        event: event.clone(),
                        before,
                        after,
                    }));
                });
            }
        }
        Ok(replay)
    }
}

impl Replayer<'_> {
    /// `tell` gets each decision, what the rules said then, what they say now, and whether that may be inexact.
    pub(super) fn each(&self, first: &Event, events: &[Event], mut tell: impl FnMut(&Event, Decision, Verdict, bool)) {
        let settings_only = self.settings_only;
        let (mut counts, mut levels) = (Counts::default(), HashMap::new());
        let mut history = History::default();
        let (tests_path, tests_fields) = self.policy.tests_content();
        for event in events {
            levels.extend(event.autonomy.filter(|_| event.action == RUN_START).map(|level| (event.run.clone(), level)));
            let Some((recorded, decision)) = event.decided().zip(event.decision).filter(|_| was_ruled(event)) else {
                continue;
            };
            let action = self.as_now(recorded, settings_only, &mut counts);
            let keys = [Some(action.target()), None].map(|target| (action.kind(), target));
            let [count, total] = keys.each_ref().map(|key| counts.by_target.get(key).copied().unwrap_or(0));
            let as_history = with_targets(&action);
            let from_start = (!self.settings.flow.untrusted.is_empty()).then_some(Label::Untrusted);
            let (set, own) = (self.settings.flow.autonomy, levels.get(&event.run).copied().filter(|_| !settings_only));
            let autonomy = if self.is_imposed { set.into_iter().chain(own).min() } else { set.or(own) };
            let situation = Situation {
                run: first.run.clone(),
                user: first.user.clone().unwrap_or_default(),
                labels: Labels::named(&event.labels).iter().chain(from_start).collect(),
                autonomy: autonomy.unwrap_or(APPROVER),
                time: since_epoch(&event.time),
                elapsed: since_epoch(&event.time).saturating_sub(since_epoch(&first.time)),
                count,
                total,
                called: history.before(&as_history),
            };
            let (before, after) =
                (event.verdict.unwrap_or(decision), self.policy.decide(&situation, &action).verdict().about(&action));
            let happens =
                after.decision == Decision::Allow || (after.decision == before && decision == Decision::Allow);
            keys.into_iter()
                .filter(|_| happens && !action.is(Fact::Model))
                .for_each(|key| *counts.by_target.entry(key).or_default() += 1);
            let recalled = as_history.call().filter(|call| happens && self.policy.recalls(call));
            recalled.into_iter().for_each(|call| history.add(call));
            let is_inexact =
                (tests_path && event.resource.contains(VEILED)) || (tests_fields && event.argument_hash.is_some());
            tell(event, before, after, is_inexact);
        }
    }

    fn as_now(&self, mut action: Action, settings_only: bool, counts: &mut Counts) -> Action {
        if action.call().is_some() {
            return action;
        }
        let request = action.request();
        let is_published =
            action.is(Fact::Forwarded) && request.is_some_and(|one| self.settings.publish.contains(&one.endpoint.port));
        let mut now = request.map(|request| self.settings.listing.action(request.clone()).facts).unwrap_or_default();
        now.extend(is_published.then_some(Fact::Forwarded));
        for (number, step) in self
            .settings
            .flow
            .plan
            .0
            .iter()
            .enumerate()
            .filter(|(_, step)| Pattern::cover_action(&step.effects, &action))
        {
            let used = counts.by_step.entry(number).or_default();
            if step.renewals > 0 || step.count.is_none_or(|count| *used + action.calls() <= count) {
                *used += action.calls();
                now.insert(Fact::Granted);
                break;
            }
        }
        action.facts.retain(|fact| !settings_only || !GIVEN.contains(fact));
        action.facts.extend(now);
        action
    }
}

/// The ledger keeps no roles, but nearly all the arguments that it keeps are targets or destinations.
fn with_targets(action: &Action) -> Action {
    let mut action = action.clone();
    if let Effect::Call(call) = &mut action.effect {
        call.arguments.iter_mut().for_each(|argument| argument.role = Role::Target);
    }
    action
}

/// The events of a run and of those nested in it, in the order in which they happened.
pub(crate) fn family_events(reader: &Reader, run: &str) -> Result<Vec<Event>, Problem> {
    let each = reader.family(run)?.into_iter().map(|run| reader.all_events(&run));
    let mut events = each.collect::<Result<Vec<_>, _>>()?.concat();
    events.sort_by(|a, b| a.time.cmp(&b.time));
    Ok(events)
}

/// Whether the outermost run's policy decided, and not a token or a nested run's own rules.
fn was_ruled(event: &Event) -> bool {
    let rule = event.rule.as_deref().unwrap_or_default();
    let is_other = event.policy.is_none()
        || rule.starts_with("nested:")
        || ["revoked-secret", "disabled-secret", "offer-not-taken"].contains(&rule);
    !is_other && !Flaw::ALL.iter().any(|flaw| flaw.rule() == rule)
}

fn since_epoch(time: &str) -> Duration {
    humantime::parse_rfc3339(time)
        .ok()
        .and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok())
        .unwrap_or_default()
}
