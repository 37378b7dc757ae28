//! The one monitor behind every gate of a run. It decides each action, records the decision, and only then hands out
//! the [`Permit`] that the effect needs.

mod recorder;
mod refusal;

use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use scabbard_core::Problem;
use scabbard_core::action::{Action, Effect, Fact};
use scabbard_core::digest;
use scabbard_core::event::{Event, RUN_END, RUN_START};
use scabbard_core::policy::{Decision, Policy, Verdict};
use scabbard_core::secret::redact;
use scabbard_store::State;

use crate::recorder::Recorder;
pub use crate::refusal::{Refusal, Refusals};

/// Shorter values turn up in ordinary text by chance, and redacting them there would point at them.
const SHORTEST_REDACTED: usize = 6;
const LONGEST_RESOURCE: usize = 4096;

pub struct Monitor {
    policy: Policy,
    recorder: Recorder,
    secrets: Mutex<BTreeSet<String>>,
    refusals: Mutex<Refusals>,
}

/// What the first event says about a run.
pub struct RunStart {
    pub command: String,
    pub workspace: String,
    pub user: String,
    pub agent: Option<String>,
    /// Values to keep out of the ledger.
    pub secrets: Vec<String>,
}

/// Proof that an action was allowed and that the ledger says so.
#[derive(Debug)]
#[must_use]
pub struct Permit {
    action: Action,
    event: String,
    resource: String,
    given: Instant,
}

/// How a permitted effect went.
#[derive(Debug, Default)]
pub struct Outcome {
    pub status: Option<u16>,
    pub output_size: u64,
    pub output_hash: Option<String>,
    pub failure: Option<String>,
}

impl Monitor {
    pub fn begin(state: &State, policy: Policy, start: RunStart) -> Result<Self, Problem> {
        let secrets: BTreeSet<_> = start.secrets.into_iter().filter(|value| value.len() >= SHORTEST_REDACTED).collect();
        let first = Event {
            user: Some(start.user),
            agent: start.agent,
            workspace: Some(start.workspace),
            policy: Some(policy.version().into()),
            ..recorder::event(RUN_START, clean(&start.command, &secrets))
        };
        let recorder = Recorder::begin(state, first)?;
        Ok(Self { policy, recorder, secrets: Mutex::new(secrets), refusals: Mutex::default() })
    }

    pub fn run(&self) -> &str {
        self.recorder.run()
    }

    /// Keeps `value` out of every later event.
    pub fn keep_secret(&self, value: &str) {
        if value.len() >= SHORTEST_REDACTED {
            lock(&self.secrets).insert(value.into());
        }
    }

    /// Nobody can be asked, so an `ask` is a refusal too. So is a decision that cannot be recorded.
    pub fn decide(&self, action: Action) -> Result<Permit, Box<Refusal>> {
        let mut verdict = self.policy.decide(self.run(), &action);
        let (resource, target) = (self.clean(&action.resource()), self.clean(&action.target()));
        verdict.remedy = verdict.remedy.map(|remedy| self.clean(&remedy));
        let allowed = verdict.decision == Decision::Allow;
        let event = self.decision(&action, &resource, &verdict);
        match self.recorder.append(event, allowed && is_irreversible(&action)) {
            Ok(event) if allowed => return Ok(Permit { action, event, resource, given: Instant::now() }),
            Ok(_) => {}
            Err(problem) => {
                let cause = problem.to_string().lines().next().unwrap_or_default().to_owned();
                verdict = Verdict::denial("ledger-failed", cause, "make the ledger writable again");
            }
        }
        let refusal = Refusal { kind: action.kind(), resource, target, verdict };
        lock(&self.refusals).add(&refusal);
        Err(Box::new(refusal))
    }

    /// Records how an effect went. This is written with the next decision, or within a second.
    pub fn report(&self, permit: Permit, outcome: Outcome) {
        self.recorder.defer(Event {
            cause: Some(permit.event),
            status: outcome.status,
            latency_us: permit.given.elapsed().as_micros().try_into().ok(),
            output_size: Some(outcome.output_size),
            output_hash: outcome.output_hash,
            reason: outcome.failure.map(|failure| self.clean(&failure)),
            ..recorder::event("net.result", permit.resource)
        });
    }

    /// Writes the last event and signs the chain. `reason` says why Scabbard ended the run, if it did.
    pub fn finish(&self, status: u8, reason: Option<&str>) -> Result<(), Problem> {
        let reason = reason.map(|reason| self.clean(reason));
        self.recorder.finish(Event { status: Some(status.into()), reason, ..recorder::event(RUN_END, String::new()) })
    }

    pub fn refusals(&self) -> Refusals {
        lock(&self.refusals).clone()
    }

    fn decision(&self, action: &Action, resource: &str, verdict: &Verdict) -> Event {
        let mut event = Event {
            decision: Some(verdict.decision),
            rule: Some(verdict.rule.clone()),
            reason: Some(verdict.reason.clone()),
            remedy: verdict.remedy.clone(),
            policy: Some(self.policy.version().into()),
            facts: action.facts.iter().map(|fact| fact.name().into()).collect(),
            ..recorder::event(action.kind(), resource.into())
        };
        if let Effect::Net(request) = &action.effect {
            event.port = Some(request.endpoint.port);
            // RFC 8785 numbers are doubles.
            event.size = Some(request.size.min(1 << 53)).filter(|size| *size > 0);
            event.argument_hash = request.query.as_ref().map(|query| digest(self.clean(query).as_bytes()));
        }
        event
    }

    fn clean(&self, text: &str) -> String {
        clean(text, &lock(&self.secrets))
    }
}

impl Permit {
    pub fn action(&self) -> &Action {
        &self.action
    }
}

/// A write to the outside world must not outlast its record, even in a power cut.
fn is_irreversible(action: &Action) -> bool {
    action.kind() == "net.write" && !action.facts.contains(&Fact::Model) && !action.facts.contains(&Fact::Forwarded)
}

fn clean(text: &str, secrets: &BTreeSet<String>) -> String {
    // In reverse order a value comes before any of its own beginnings.
    let mut text = redact(text, secrets.iter().rev().map(String::as_str));
    if text.len() > LONGEST_RESOURCE {
        text.truncate(text.floor_char_boundary(LONGEST_RESOURCE));
        text.push('…');
    }
    text
}

/// Nothing that these locks guard can be left half-changed by a panic.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
