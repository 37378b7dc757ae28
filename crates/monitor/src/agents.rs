//! What an agent tells of itself: its prompts, its sub-agents, and the several effects of one tool call.

use std::cmp::Reverse;
use std::sync::Arc;

use scabbard_core::Problem;
use scabbard_core::action::Action;
use scabbard_core::capability::Terms;
use scabbard_core::event::{Event, PROMPT};
use scabbard_core::label::Label;
use scabbard_core::plan::{Plan, Step};
use scabbard_core::policy::{Decision, Policy};
use scabbard_store::random;

use crate::decide::Leave;
use crate::{Manner, Monitor, Permit, Refusal, RunStart, lock, now, record};

/// The result of a tool call, as a request to the model shows it.
pub struct Returned {
    pub tool: String,
    /// Tells it from the results of other calls.
    pub mark: String,
}

impl Monitor {
    /// Takes in a prompt that a hook reports. Any code of the run can forge one, so it is the user's only if the run
    /// has no untrusted input, or if the user was heard to say it.
    pub fn prompted(&self, text: &str) -> Result<(), Problem> {
        self.drain();
        let is_clean = self.parent.is_none() && !self.labels().has(Label::Untrusted);
        let was_heard = lock(&self.tree.origins).has_heard(text);
        if is_clean && !was_heard {
            self.hear(text);
        }
        let intent = Some(record::intent(text));
        let reason = match (is_clean || was_heard, &self.parent) {
            (true, _) => {
                lock(&self.intent).clone_from(&intent);
                "it counts as the user's"
            }
            (false, Some(_)) => "it does not count as the user's: a nested run reported it",
            (false, None) => "it does not count as the user's: only a hook reported it, after untrusted input",
        };
        let (reason, size) = (Some(reason.into()), Some(text.len() as u64));
        self.recorder.append(Event { intent, reason, size, ..self.event(PROMPT, "a prompt".into()) }, false).map(drop)
    }

    /// Starts a run for a sub-agent that lives in this run's processes, and so has the same rights.
    pub fn delegate(self: &Arc<Self>, name: &str, agent: &str) -> Result<Arc<Self>, Problem> {
        let start = RunStart {
            command: format!("sub-agent {name:.100}").trim_end().into(),
            agent: Some(agent.into()),
            task: None,
            policy: Policy::new(&[])?,
            plan: Plan::default(),
            autonomy: self.autonomy,
            lifetime: None,
            max_upload: None,
        };
        self.begin_within(self.token.narrow(&Terms::open(now(), None), &random()?)?, start, true)
    }

    /// Starts a run within this one, and in its processes. With a `scope` it can do only that. Without a plan of its own
    /// it follows this run's.
    pub fn branch(self: &Arc<Self>, scope: Option<&Step>, start: RunStart) -> Result<Arc<Self>, Problem> {
        let limit = |scope: &Step| Terms::of(&Step { lifetime: start.lifetime, ..scope.clone() }, now());
        let (terms, follows) = (scope.map_or(Terms::open(now(), start.lifetime), limit), start.plan.0.is_empty());
        self.begin_within(self.token.narrow(&terms, &random()?)?, start, follows)
    }

    /// The run whose plan this one follows.
    pub fn planner(self: &Arc<Self>) -> &Arc<Self> {
        self.parent.as_ref().filter(|_| self.is_delegate).map_or(self, Self::planner)
    }

    /// Decides on effects that happen together or not at all, and returns the permits for `actions`, in their order.
    /// Those that may be refused go first, so that nothing is recorded as allowed which then does not happen. What is
    /// only `implied` by them is recorded if a rule objects to it.
    pub async fn decide_all(
        self: &Arc<Self>,
        actions: Vec<Action>,
        implied: Vec<Action>,
    ) -> Result<Vec<Permit>, Box<Refusal>> {
        let (count, mut waiting) = (actions.len(), Vec::new());
        let is_alone = count == 1 && implied.is_empty();
        self.drain();
        for (place, action) in actions.into_iter().chain(implied).enumerate() {
            let judged = (!is_alone).then(|| self.weigh(&self.books(), action.clone(), &Leave::default()));
            let is_plain = judged.as_ref().is_some_and(|judged| {
                judged.verdict.decision == Decision::Allow
                    && judged.rights.drawn.is_empty()
                    && judged.observed.is_none()
            });
            if place < count || !is_plain {
                waiting.push((Reverse(judged.map(|judged| judged.verdict.decision)), place, action));
            }
        }
        waiting.sort_by_key(|(decision, place, _)| (*decision, *place));
        let mut permits = Vec::new();
        for (_, place, action) in waiting {
            let permit = self.decide(action, Manner::Ask).await?;
            permits.extend((place < count).then_some((place, permit)));
        }
        permits.sort_by_key(|(place, _)| *place);
        // The run may have read more while a person was asked.
        while let Some((_, stale)) = permits.iter().find(|(_, permit)| count > 1 && !permit.is_current()) {
            stale.renew().await?;
        }
        Ok(permits.into_iter().map(|(_, permit)| permit).collect())
    }

    /// Says whom to tell of the results that the outermost run sends to its model.
    pub fn look_on(&self, tell: impl Fn(&Returned) + Send + Sync + 'static) {
        let _ = self.tree.onlooker.set(Box::new(tell));
    }

    pub fn saw(&self, returned: &Returned) {
        self.tree.onlooker.get().filter(|_| self.parent.is_none()).into_iter().for_each(|tell| tell(returned));
    }
}
