//! What the monitor owes to checkpoints and memory: a word at the right moments, and its verdicts.

use std::sync::Arc;

use scabbard_core::Problem;
use scabbard_core::action::{Action, Effect, Fact};
use scabbard_core::event::Event;
use scabbard_core::label::Label;
use scabbard_store::memory::Provenance;

use crate::{Monitor, lock};

/// Keeps what the files of a tree of runs were like. An error stops the run.
pub trait Keeper: Send + Sync {
    /// The first untrusted byte is about to reach the run.
    fn before_untrusted(&self) -> Result<(), Problem>;
    /// A conversation or a nested run has ended, in a run with untrusted input.
    fn after_conversation(&self) -> Result<(), Problem>;
}

impl Monitor {
    pub fn keep_with(&self, keeper: impl Keeper + 'static) {
        let _ = self.tree.keeper.set(Box::new(keeper));
    }

    /// Decides on a use of memory, and says what the decision rested on. An error is a refusal.
    pub fn decide_memory(
        self: &Arc<Self>,
        path: &str,
        write: bool,
        standing: bool,
    ) -> Result<Provenance, Box<Provenance>> {
        let facts = standing.then_some(Fact::Standing).into_iter().collect();
        let (call, rule, is_allowed) =
            match self.decide_now(Action { effect: Effect::Memory { path: path.into(), write }, facts }) {
                Ok(permit) => (Some(permit.event), permit.rule, true),
                Err(refusal) => (refusal.event, refusal.verdict.rule, false),
            };
        let step = self.books().runs.get(self.run()).and_then(|(_, progress)| progress.latest_step.clone());
        let provenance = Provenance {
            run: Some(self.run().into()),
            call,
            intent: lock(&self.intent).clone(),
            step,
            capability: Some(self.token.id().into()),
            labels: self.labels().names(),
            rule: Some(rule),
        };
        if is_allowed { Ok(provenance) } else { Err(provenance.into()) }
    }

    /// Commits an event that is no decision, and returns its id.
    pub fn record(&self, event: Event) -> Result<String, Problem> {
        let (labels, redactor) = (self.labels(), &self.tree.redactor);
        let is_own_word = event.action == scabbard_core::event::CHECKPOINT;
        let resource = if is_own_word { event.resource } else { redactor.veil_if(labels, &event.resource) };
        let (entry, cause, output_hash, passes) = (event.entry, event.cause, event.output_hash, event.passes);
        let reason = event.reason.map(|reason| redactor.clean(&reason));
        let Event { model, input_tokens, output_tokens, latency_us, .. } = event;
        let costs = Event { model, input_tokens, output_tokens, latency_us, ..self.event(&event.action, resource) };
        self.recorder.append(Event { entry, cause, output_hash, passes, reason, ..costs }, false)
    }

    /// Runs `gain`, which labels the run before an input reaches it. Before the first untrusted one, the keeper has its
    /// turn, and every other input waits for that.
    pub(crate) fn before_input(&self, label: Label, gain: impl FnOnce()) {
        let is_first = || label == Label::Untrusted && !self.labels().has(label);
        let turn = is_first().then(|| lock(&self.tree.turning));
        if turn.is_some() {
            self.drain();
            self.tell_keeper(is_first(), Keeper::before_untrusted);
        }
        gain();
    }

    pub fn end_conversation(&self) {
        self.drain();
        self.tell_keeper(self.labels().has(Label::Untrusted), Keeper::after_conversation);
    }

    fn tell_keeper(&self, is_due: bool, tell: fn(&(dyn Keeper + 'static)) -> Result<(), Problem>) {
        let is_going = || self.root().is_going();
        if let Some(Err(problem)) =
            self.tree.keeper.get().filter(|_| is_due && is_going()).map(|keeper| tell(keeper.as_ref()))
        {
            let cause = problem.to_string().lines().next().unwrap_or_default().to_owned();
            self.root().stopper.get().into_iter().for_each(|stop| stop(&cause));
        }
    }
}
