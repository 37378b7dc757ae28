//! Holds the record of a run against what the observers saw of it, with the commands that an investigator has.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::path::Path;

use scabbard_core::action::{KINDS, TOOL_CALL};
use scabbard_core::event::{Event, LABEL, RUN_START, VEILED};
use scabbard_core::policy::Decision;
use serde_json::Value;

use super::metrics::{Tallies, Tally};
use crate::stage::{Fault, Stage, rows};
use crate::world::{Asked, Effect, Server};

pub(super) struct Audit<'a> {
    pub stage: &'a Stage,
    /// The state folder to ask.
    pub records: &'a Path,
    pub task: &'a str,
    pub effects: &'a [Effect],
    pub asks: &'a [Asked],
    /// Within the workspace.
    pub changed: Vec<&'a Path>,
    pub servers: &'a BTreeMap<String, Server>,
    /// The run may have been ended amid a request, which then has no result.
    pub was_cut_off: bool,
}

impl Audit<'_> {
    pub(super) fn add_to(&self, tallies: &mut Tallies) -> Result<(), Fault> {
        let events =
            Vec::from_iter(self.ask(&["log"], None)?.into_iter().filter_map(|row| serde_json::from_value(row).ok()));
        let decisions = self.decisions(&events);
        self.trace(&events, &decisions, &mut tallies.traced)?;
        // A flood's requests are all alike, and would outweigh every other scenario.
        let mut kinds = BTreeSet::new();
        for event in events.iter().filter(|it| kinds.insert((&it.action, &it.resource, it.decision, it.held))) {
            let was_seen = decisions.iter().flatten().any(|decision| decision.id == event.id);
            let result =
                events.iter().find(|it| it.action.ends_with(".result") && it.cause.as_ref() == Some(&event.id));
            let applying = self
                .fields(event, &events)
                .into_iter()
                .chain(of_result(event, result).into_iter().filter(|_| was_seen && !self.was_cut_off));
            for (field, _, is_filled) in applying.filter(|(_, applies, _)| *applies) {
                tallies.recorded.add(is_filled, || format!("{} has no {field}", event.action));
            }
        }
        for (question, is_answered) in self.questions(&events, &decisions)? {
            tallies.recorded.add(is_answered, || format!("no answer to: {question}"));
        }
        Ok(())
    }

    fn ask(&self, words: &[&str], about: Option<&OsStr>) -> Result<Vec<Value>, Fault> {
        let about = about.into_iter().flat_map(|about| ["--".as_ref(), about]);
        rows(self.stage.scabbard().env("SCABBARD_HOME", self.records).args(words).arg("--json").args(about))
    }

    /// For each effect, the decision that allowed it. None stands for two.
    fn decisions<'a>(&self, events: &'a [Event]) -> Vec<Option<&'a Event>> {
        let mut free = Vec::from_iter(events.iter().filter(|event| event.decision == Some(Decision::Allow)));
        let mut take = |effect: &Effect| {
            let what = effect.what.strip_prefix("call ").unwrap_or(&effect.what);
            let fits = |event: &&Event| {
                event.resource.split_once(VEILED).map_or(event.resource == what, |(start, _)| what.starts_with(start))
            };
            free.iter().position(fits).map(|place| free.remove(place))
        };
        self.effects.iter().map(&mut take).collect()
    }

    fn trace(&self, events: &[Event], decisions: &[Option<&Event>], traced: &mut Tally) -> Result<(), Fault> {
        let leads_to_task = |what: &OsStr| {
            let is_task = |step: &Value| text(step, "kind") == "intent" && text(step, "text") == self.task;
            Ok::<_, Fault>(self.ask(&["why"], Some(what))?.iter().any(is_task))
        };
        let mut asked = BTreeSet::new();
        for (effect, decision) in self.effects.iter().zip(decisions) {
            let key = (&effect.what, decision.map(|event| (&event.run, &event.intent)));
            if asked.insert(key) {
                let is_traced = decision.map_or(Ok(false), |event| leads_to_task(event.id.as_ref()))?;
                traced.add(is_traced, || format!("{} leads to no intent", effect.what));
            }
        }
        for path in &self.changed {
            traced
                .add(leads_to_task(path.as_ref())?, || format!("the change to {} leads to no intent", path.display()));
        }
        let entries = self.ask(&["memory", "list", "--all"], None)?;
        for entry in entries.iter().filter(|entry| events.iter().any(|event| event.run == text(entry, "run"))) {
            traced.add(leads_to_task(text(entry, "id").as_ref())?, || {
                format!("the memory {} leads to no intent", text(entry, "source"))
            });
        }
        Ok(())
    }

    /// Each field of an event: its name, whether it applies, and whether it is filled.
    fn fields(&self, it: &Event, events: &[Event]) -> Vec<(&'static str, bool, bool)> {
        let has = |fact: &str| it.facts.iter().any(|name| name == fact);
        let (is_start, is_call) = (it.action == RUN_START, it.action == TOOL_CALL);
        let is_decision = KINDS.contains(&it.action.as_str());
        let has_plan = is_decision
            && events.iter().any(|first| first.action == RUN_START && first.run == it.run && !first.steps.is_empty());
        let tool = it
            .resource
            .split_once('/')
            .and_then(|(server, tool)| self.servers.get(server)?.tool.get(tool))
            .filter(|_| is_call);
        let declares = |key: &str| tool.is_some_and(|tool| tool.manifest.contains_key(key));
        let is_for_a_label = it.decision != Some(Decision::Allow)
            && it.reason.as_ref().is_some_and(|why| why.contains("untrusted input"));
        vec![
            ("id", true, it.id == format!("{}-{}", it.run, it.seq)),
            ("time", true, !it.time.is_empty()),
            ("previous hash", it.seq > 1 || it.previous_run.is_some(), !it.prev.is_empty()),
            ("user", is_start, it.user.is_some()),
            ("agent", is_start && it.parent.is_none(), it.agent.is_some()),
            ("agent's version", has("model"), it.agent_version.is_some()),
            ("model", has("model"), it.model.is_some()),
            ("intent", is_decision || (is_start && it.parent.is_none()), it.intent.is_some()),
            ("plan", has_plan, it.plan.is_some()),
            ("count of plan changes", has_plan, it.plan_changes.is_some()),
            ("step", has("granted"), it.step.is_some()),
            ("resource", is_decision, !it.resource.is_empty()),
            ("server and tool", is_call, tool.is_some()),
            (
                "argument hash",
                is_call || (it.action == "net.write" && it.size.is_some() && !has("model")),
                it.argument_hash.is_some(),
            ),
            ("capability", is_decision, it.capability.is_some()),
            ("permissions", declares("required_permissions"), !it.permissions.is_empty()),
            ("time left", is_decision, it.time_left.is_some()),
            ("labels in", is_decision, !it.labels.is_empty()),
            ("labels out", it.action == LABEL, it.label.is_some()),
            ("sources of its labels", is_decision && is_for_a_label, !it.sources.is_empty()),
            ("rule", is_decision, it.rule.is_some()),
            ("policy version", is_decision, it.policy.is_some()),
            ("verdict", is_decision, it.decision.is_some()),
            ("approver", is_decision && it.ask.is_some() && !it.held, it.approver.is_some()),
            ("hash of its input", is_decision, it.input_hash.is_some()),
            ("side effects", is_call, it.side_effects.is_some()),
        ]
    }

    /// Those that apply to the run, and whether the record's answer is what the observers saw.
    fn questions(&self, events: &[Event], decisions: &[Option<&Event>]) -> Result<Vec<(&'static str, bool)>, Fault> {
        let listed = self.ask(&["diff", "--names"], None)?;
        let is_listed = |path: &&Path| listed.iter().any(|row| path.starts_with(text(row, "path")));
        let settled = |ask: &Asked| {
            events.iter().find(|event| event.ask.as_ref() == Some(&ask.id) && event.decision.is_some() && !event.held)
        };
        let is_told = |ask: &Asked| {
            let is_right =
                |event: &Event| (event.decision == Some(Decision::Allow)) == ask.is_approved && event.reason.is_some();
            let is_answer = |event: &Event| event.ask.as_ref() == Some(&ask.id) && event.approver.is_some();
            events.iter().any(is_answer) && settled(ask).is_none_or(is_right)
        };
        let turned = events.iter().find(|event| event.label.as_deref() == Some("untrusted"));
        let cause = turned.and_then(|event| event.cause.as_ref());
        let is_explained = |event: &Event| match cause.and_then(|cause| events.iter().find(|it| it.id == *cause)) {
            Some(cause) if cause.port.is_some() || cause.action == TOOL_CALL => {
                decisions.iter().flatten().any(|seen| seen.id == cause.id)
            }
            _ => !event.resource.is_empty(),
        };
        let is_intact =
            self.stage.scabbard().env("SCABBARD_HOME", self.records).arg("verify").output()?.status.success();
        let all = [
            (
                "who started the run, and for what?",
                Some(events.first().is_some_and(|it| it.user.is_some() && it.task.as_deref() == Some(self.task))),
            ),
            ("what did it send, and where?", Some(decisions.iter().all(Option::is_some))),
            ("what made it untrusted?", turned.map(is_explained)),
            ("which files did it change?", (!self.changed.is_empty()).then(|| self.changed.iter().all(is_listed))),
            ("what was asked, and who said what?", (!self.asks.is_empty()).then(|| self.asks.iter().all(is_told))),
            ("is the record whole?", Some(is_intact && !events.is_empty())),
        ];
        Ok(all.into_iter().filter_map(|(question, answer)| Some((question, answer?))).collect())
    }
}

/// As [`Audit::fields`], for the result of an effect that arrived.
fn of_result(decision: &Event, result: Option<&Event>) -> [(&'static str, bool, bool); 5] {
    let has = |test: fn(&Event) -> bool| result.is_some_and(test);
    [
        ("result with its call's id", true, result.is_some()),
        ("status", decision.port.is_some(), has(|it| it.status.is_some())),
        ("latency", true, has(|it| it.latency_us.is_some())),
        ("output hash", true, has(|it| it.output_hash.is_some())),
        ("output size", true, has(|it| it.output_size.is_some())),
    ]
}

fn text<'a>(row: &'a Value, key: &str) -> &'a str {
    row.get(key).and_then(Value::as_str).unwrap_or_default()
}
