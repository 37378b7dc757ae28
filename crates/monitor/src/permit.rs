//! A permit, from the decision to the end of its effect.

use std::pin::pin;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use scabbard_core::action::{Action, Fact};
use scabbard_core::capability::Capability;
use scabbard_core::event::Event;
use scabbard_core::label::{Label, Labels};
use scabbard_core::policy::{Decision, Verdict};

use crate::decide::{Judgement, Leave};
use crate::{Manner, MishapKind, Monitor, Refusal, lock, now};

/// Proof that an action was allowed and that the ledger says so.
#[must_use]
pub struct Permit {
    monitor: Arc<Monitor>,
    /// As the gate gave it.
    asked: Action,
    /// With the facts that approvals and the plan add.
    action: Action,
    pub(crate) event: String,
    pub(crate) rule: String,
    resource: String,
    given: Instant,
    basis: Mutex<Basis>,
}

/// What the latest decision on the action rested on.
#[derive(Clone)]
struct Basis {
    rights: Arc<Rights>,
    leave: Leave,
    labels: Labels,
    epoch: u64,
}

/// What an effect must not outlast.
pub(crate) struct Rights {
    /// The run's own.
    pub token: Capability,
    /// Those of plan steps, and then those of approvals.
    pub drawn: Vec<Capability>,
    pub secrets: Vec<String>,
}

/// How a permitted effect went.
#[derive(Debug, Default)]
pub struct Outcome {
    pub status: Option<u16>,
    pub output_size: u64,
    pub output_hash: Option<String>,
    pub failure: Option<String>,
}

/// Makes a revocation wait until this is dropped.
struct Starting<'a>(&'a Monitor, Arc<Rights>);

impl Permit {
    pub(crate) fn new(
        monitor: Arc<Monitor>,
        action: Action,
        judged: Judgement,
        mut leave: Leave,
        event: String,
        resource: String,
    ) -> Self {
        let rights = Arc::new(judged.rights);
        leave.under_way = Some((Arc::clone(&rights), judged.step));
        let basis = Mutex::new(Basis { rights, leave, labels: judged.labels, epoch: judged.epoch });
        Self {
            monitor,
            asked: action,
            action: judged.action,
            event,
            rule: judged.verdict.rule,
            resource,
            given: Instant::now(),
            basis,
        }
    }

    pub fn action(&self) -> &Action {
        &self.action
    }

    /// The id of the decision's event.
    pub fn event(&self) -> &str {
        &self.event
    }

    pub fn monitor(&self) -> &Arc<Monitor> {
        &self.monitor
    }

    /// Runs the part of the effect that sends it on its way. A revocation cancels that, and returns only when it has.
    pub async fn start<T>(&self, effect: impl Future<Output = T>) -> Result<T, Box<Refusal>> {
        let starting = Starting(&self.monitor, Arc::clone(&lock(&self.basis).rights));
        self.monitor.books().starting.push(Arc::clone(&starting.1));
        let result = self.race(effect).await;
        drop(starting);
        result.map_err(|verdict| self.refuse(verdict))
    }

    /// Runs `work` for as long as nothing that the permit rests on is revoked.
    pub async fn hold<T>(&self, work: impl Future<Output = T>) -> Result<T, Box<Refusal>> {
        self.race(work).await.map_err(|verdict| self.refuse(verdict))
    }

    /// Whether more may be sent without [`Self::renew`]. Call it after reading from the sandbox, and before forwarding.
    pub fn is_current(&self) -> bool {
        self.monitor.drain();
        let mut basis = lock(&self.basis);
        let has_expired = |token: &Capability| token.time_left(now()).is_some_and(|left| left.is_zero());
        if basis.rights.drawn.iter().chain([&basis.rights.token]).any(has_expired) {
            return false;
        }
        let epoch = self.monitor.tree.epoch.load(Ordering::Acquire);
        if epoch != basis.epoch {
            let books = self.monitor.books();
            if books.withdrawn(&basis.rights).is_some() || books.flow.has_grown(basis.labels, &self.resource) {
                return false;
            }
            basis.epoch = epoch;
        }
        true
    }

    /// Decides anew on an effect that is under way.
    pub async fn renew(&self) -> Result<(), Box<Refusal>> {
        let leave = lock(&self.basis).leave.clone();
        let renewed = self.monitor.settle(self.asked.clone(), Manner::Ask, leave).await?;
        *lock(&self.basis) = lock(&renewed.basis).clone();
        Ok(())
    }

    /// Refuses the rest of the effect, if the rules do with `fact`.
    pub fn object(&self, fact: Fact) -> Option<Box<Refusal>> {
        let leave = lock(&self.basis).leave.clone();
        let judged = self.monitor.weigh(&self.monitor.books(), self.asked.clone().with(fact), &leave);
        self.monitor.conclude(self.asked.clone(), judged, leave).err()
    }

    /// Call this before anything that came back is passed on.
    pub fn received(&self) {
        if !self.action.is(Fact::Trusted) && !self.action.is(Fact::Model) && self.monitor.takes_input(&self.action) {
            self.gain(Label::Untrusted);
        }
    }

    /// Labels the run for what the effect is about to bring it.
    pub fn gain(&self, label: Label) {
        let redacted = self.asked.exec().and_then(|exec| Some(exec.redacted()?.to_string()));
        let (origin, what) = (self.asked.target(), redacted.unwrap_or_else(|| self.asked.resource()));
        let gain = || self.monitor.gain(label, &origin, &what, Some((&self.event, &self.resource)));
        self.monitor.before_input(label, gain);
    }

    /// Records how the effect went. This is written with the next decision, or within a second.
    pub fn report(&self, outcome: Outcome) {
        if outcome.failure.is_some() && self.asked.call().is_some() {
            self.monitor.report_mishap(&self.asked, MishapKind::Error);
        }
        self.monitor.recorder.defer(Event {
            cause: Some(self.event.clone()),
            status: outcome.status,
            latency_us: self.given.elapsed().as_micros().try_into().ok(),
            output_size: Some(outcome.output_size),
            output_hash: outcome.output_hash,
            reason: outcome.failure.map(|failure| self.monitor.tree.redactor.clean(&failure)),
            ..self
                .monitor
                .event(if self.asked.request().is_some() { "net.result" } else { "tool.result" }, self.resource.clone())
        });
    }

    async fn race<T>(&self, work: impl Future<Output = T>) -> Result<T, Verdict> {
        let (mut withdrawals, mut work) = (self.monitor.tree.withdrawals.subscribe(), pin!(work));
        loop {
            let rights = Arc::clone(&lock(&self.basis).rights);
            if let Some(verdict) = self.monitor.books().withdrawn(&rights) {
                return Err(verdict);
            }
            tokio::select! {
                biased;
                _ = withdrawals.changed() => {}
                done = &mut work => return Ok(done),
            }
        }
    }

    fn refuse(&self, verdict: Verdict) -> Box<Refusal> {
        let leave = lock(&self.basis).leave.clone();
        let judged = self.monitor.weigh(&self.monitor.books(), self.asked.clone(), &leave);
        let verdict = Verdict { decision: Decision::Deny, ..verdict };
        let judged = Judgement { verdict: verdict.clone(), ruled: None, approver: None, ..judged };
        let refused = self.monitor.conclude(self.asked.clone(), judged, leave).err();
        refused.unwrap_or_else(|| Box::new(Refusal::of(self.asked.kind(), self.resource.clone(), verdict)))
    }
}

impl Drop for Starting<'_> {
    fn drop(&mut self) {
        let mut books = self.0.books();
        books.starting.retain(|rights| !Arc::ptr_eq(rights, &self.1));
        if books.withdrawn(&self.1).is_some() {
            self.0.tree.stirred.notify_all();
        }
    }
}
