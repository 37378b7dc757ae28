//! Turns what happens into events that hold no secret.

use std::collections::BTreeSet;
use std::sync::Mutex;

use scabbard_core::action::{Action, Arguments, Effect, Fact, argument};
use scabbard_core::digest;
use scabbard_core::event::{Event, VEILED};
use scabbard_core::exec::{Exec, FOLDER};
use scabbard_core::label::{Label, Labels};
use scabbard_core::policy::Decision;
use scabbard_core::secret::redact;
use scabbard_core::tool::Role;

use crate::decide::Judgement;
use crate::{Books, Monitor, lock, now, recorder};

/// Shorter values turn up in ordinary text by chance, and redacting them there would point at them.
const SHORTEST_REDACTED: usize = 6;
const LONGEST_TEXT: usize = 4096;
/// Of a call's arguments, and of the items of each.
const MOST_KEPT: usize = 32;

pub(crate) struct Redactor {
    secrets: Mutex<BTreeSet<String>>,
    pub key: [u8; 32],
}

impl Redactor {
    pub(crate) fn new(secrets: Vec<String>) -> Self {
        let secrets = secrets.into_iter().filter(|value| value.len() >= SHORTEST_REDACTED).collect();
        Self { secrets: Mutex::new(secrets), key: [0; 32] }
    }

    /// The whole of `text`, without the secrets that are known.
    pub(crate) fn redact(&self, text: &str) -> String {
        // In reverse order a value comes before any of its own beginnings.
        redact(text, lock(&self.secrets).iter().rev().map(String::as_str))
    }

    /// As [`Self::redact`], cut to a length that is fit to store.
    pub(crate) fn clean(&self, text: &str) -> String {
        let mut text = self.redact(text);
        if text.len() > LONGEST_TEXT {
            text.truncate(text.floor_char_boundary(LONGEST_TEXT));
            text.push('…');
        }
        text
    }

    /// A run that holds a secret can spell it in ways that no redaction finds, so its text is kept as a keyed hash.
    pub(crate) fn veil_if(&self, labels: Labels, text: &str) -> String {
        if !labels.has(Label::Secret) {
            return self.clean(text);
        }
        format!("{VEILED}{:.24}", blake3::keyed_hash(&self.key, text.as_bytes()).to_hex().as_str())
    }

    /// How the ledger names an action.
    pub(crate) fn resource(&self, labels: Labels, action: &Action) -> String {
        match &action.effect {
            Effect::Net(request) if labels.has(Label::Secret) && !request.path.is_empty() => {
                let start = self.clean(&format!("{:.24} {}", request.method, request.endpoint));
                format!("{start}/{}", self.veil_if(labels, &request.path))
            }
            Effect::Net(_) | Effect::Call(_) => self.clean(&action.resource()),
            Effect::Exec(exec) => self.veil_if(labels, &exec.redacted().as_ref().unwrap_or(exec).to_string()),
            Effect::File { path, .. } | Effect::Memory { path, .. } => self.veil_if(labels, path),
        }
    }
}

impl Monitor {
    /// Keeps `value` out of every later event.
    pub fn keep_secret(&self, value: &str) {
        if value.len() >= SHORTEST_REDACTED {
            lock(&self.tree.redactor.secrets).insert(value.into());
        }
    }

    /// Records something that is no decision. It is written with the next one, or within a second.
    pub fn note(&self, action: &str, resource: &str, by: Option<&str>) {
        let event = self.event(action, self.tree.redactor.clean(resource));
        self.recorder.defer(Event { approver: by.map(Into::into), ..event });
    }

    /// Writes now what would be written within a second.
    pub fn flush(&self) {
        // A failure here also fails the next decision, which reports it.
        self.family().iter().for_each(|run| drop(run.recorder.flush()));
    }

    pub(crate) fn event(&self, action: &str, resource: String) -> Event {
        self.event_in(&self.books(), action, resource)
    }

    pub(crate) fn event_in(&self, books: &Books, action: &str, resource: String) -> Event {
        let progress = books.runs.get(self.run()).map(|(_, progress)| progress).filter(|progress| progress.has_plan());
        Event {
            labels: books.flow.labels.names(),
            intent: lock(&self.intent).clone(),
            server: self.server.as_ref().map(|server| server.name.clone()),
            plan: progress.map(|progress| progress.version.clone()),
            plan_changes: progress.map(|progress| progress.changes),
            ..recorder::event(action, resource)
        }
    }

    pub(crate) fn decision(&self, judged: &Judgement) -> Event {
        let Judgement { action, verdict, labels, .. } = judged;
        let redactor = &self.tree.redactor;
        let resource = redactor.resource(*labels, action);
        let has_secret = labels.has(Label::Secret) || action.exec().and_then(Exec::redacted).is_some();
        let books = self.books();
        let token = judged.rights.drawn.first().unwrap_or(&self.token);
        let mut event = Event {
            labels: labels.names(),
            decision: Some(verdict.decision),
            verdict: judged.ruled.filter(|ruled| *ruled != verdict.decision),
            rule: Some(verdict.rule.clone()),
            reason: Some(if action.call().is_some_and(|call| call.fault.is_some()) {
                redactor.clean(&verdict.reason)
            } else {
                verdict.reason.clone()
            }),
            remedy: verdict.remedy.as_ref().filter(|_| !has_secret).map(|text| redactor.clean(text)),
            policy: Some(self.root().policy().version().into()),
            facts: action.facts.iter().map(|fact| fact.name().into()).collect(),
            step: judged.step.clone(),
            capability: Some(token.id().into()),
            time_left: token.time_left(now()).map(|left| left.as_secs()),
            approver: judged.approver.clone(),
            sources: books.flow.latest(judged.cites).filter_map(|source| source.event.clone()).collect(),
            ..self.event_in(&books, action.kind(), resource)
        };
        let is_tested = |name: &str| {
            let in_plan = |run: &Self| books.runs.get(run.run()).is_some_and(|(_, plan)| plan.tests(name));
            self.lineage().any(|run| run.policy().tests(name) || in_plan(run))
        };
        if let Effect::Call(call) = &action.effect {
            let parts = call.parts(|argument| argument.role >= Role::Target || is_tested(&argument.name));
            let name = |name: &str| redactor.veil_if(*labels, name);
            let kept = |part: Arguments| {
                part.iter().take(MOST_KEPT).map(|(key, value)| (redactor.clean(key), name(value))).collect()
            };
            event.arguments = parts.into_iter().take(MOST_KEPT).map(kept).collect();
            let doubted: BTreeSet<_> = call.doubtful().map(|argument| &argument.name).collect();
            event.doubted = doubted.into_iter().take(MOST_KEPT).map(|key| redactor.clean(key)).collect();
            (event.side_effects, event.size) = (Some(call.side_effects), Some(call.size));
            event.permissions.clone_from(&call.permissions);
            event.call_labels = call.labels.map(Labels::names);
            event.argument_hash = Some(if labels.has(Label::Secret) { name(&call.hash) } else { call.hash.clone() });
            event.passes = if verdict.decision == Decision::Allow { call.passes.names() } else { Vec::new() };
        }
        if let Effect::Exec(exec) = &action.effect {
            let folder = exec.folder.iter().map(|folder| [(FOLDER.into(), redactor.veil_if(*labels, folder))].into());
            (event.arguments, event.dangers) = (folder.collect(), exec.dangers.iter().cloned().collect());
            let is_input =
                verdict.decision == Decision::Allow && action.is(Fact::Outgoing) && !action.is(Fact::Sandboxed);
            event.passes.extend(is_input.then(|| Label::Untrusted.name().into()));
        }
        if let Effect::Net(request) = &action.effect {
            let is_kept = |name: &str| !argument::is_field(name) || is_tested(name);
            let is_input = verdict.decision == Decision::Allow && !action.is(Fact::Trusted) && self.takes_input(action);
            event.passes.extend((is_input && self.server.is_some()).then(|| Label::Untrusted.name().into()));
            let kept = |arguments: &Arguments| -> Arguments {
                let kept = arguments.iter().filter(|(name, _)| is_kept(name));
                kept.map(|(name, value)| (name.clone(), redactor.veil_if(*labels, value))).collect()
            };
            event.arguments = request.parts.iter().map(kept).filter(|arguments| !arguments.is_empty()).collect();
            event.port = Some(request.endpoint.port);
            event.secrets.clone_from(&request.secrets);
            // RFC 8785 numbers are doubles.
            event.size = Some(request.size.min(1 << 53)).filter(|size| *size > 0);
            let content = [&request.query, &request.body].into_iter().flatten();
            let content: Vec<_> = content.map(|text| redactor.veil_if(*labels, text)).collect();
            event.argument_hash = (!content.is_empty()).then(|| digest(content.join("\n").as_bytes()));
            let said = |text: &Option<String>| text.as_ref().map(|text| redactor.veil_if(*labels, text));
            (event.agent_version, event.model) = (said(&request.client), said(&request.model));
        }
        Event { input_hash: Some(event.hash_input()), ..event }
    }
}

pub(crate) fn intent(task: &str) -> String {
    digest(task.as_bytes()).chars().take(16).collect()
}
