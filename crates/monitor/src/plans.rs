//! A run's plan: which step an action is, and changes to the steps.

use std::collections::HashMap;
use std::sync::Arc;

use scabbard_core::Problem;
use scabbard_core::action::{Action, Fact};
use scabbard_core::capability::{Capability, Flaw, Terms};
use scabbard_core::event::Event;
use scabbard_core::label::Label;
use scabbard_core::plan::{MOST_STEPS, Plan, Step};
use scabbard_core::policy::{APPROVER, Decision, Verdict};
use scabbard_store::random;

use crate::asks::Resolution;
use crate::{Books, Monitor, Refusal, now};

const CHANGE: &str = "plan.change";
/// Later hosts share one count.
const MOST_HOSTS: usize = 4096;

/// A run's plan, and what it has done.
#[derive(Default)]
pub(crate) struct Progress {
    pub plan: Plan,
    /// One for each step.
    pub tokens: Vec<Capability>,
    pub version: String,
    pub changes: u32,
    /// A person gave the plan, or a step of it.
    is_the_users: bool,
    /// The step that the run last took.
    pub latest_step: Option<String>,
    /// By kind of action: the allowed ones at each target, and in all.
    counts: HashMap<&'static str, (HashMap<String, u64>, u64)>,
}

#[derive(Clone, Copy)]
enum Author<'a> {
    Person(&'a str),
    Run,
    /// Anybody, with a change that only narrows.
    Narrowing,
}

impl Progress {
    pub(crate) fn new(plan: Plan, run: &Capability) -> Result<Self, Problem> {
        let mut this = Self { is_the_users: !plan.0.is_empty(), ..Self::default() };
        this.replace(plan, run).map(|_| this)
    }

    pub(crate) fn has_plan(&self) -> bool {
        self.changes > 0 || !self.plan.0.is_empty()
    }

    pub(crate) fn tests(&self, argument: &str) -> bool {
        self.plan.0.iter().flat_map(|step| &step.effects).any(|effect| effect.tests(argument))
    }

    /// The name or number of each step, with its token.
    pub(crate) fn steps(&self) -> impl Iterator<Item = (String, &Step, &Capability)> {
        let name = |number: usize, step: &Step| step.name.clone().unwrap_or_else(|| (number + 1).to_string());
        self.plan.0.iter().zip(&self.tokens).enumerate().map(move |(n, (step, token))| (name(n, step), step, token))
    }

    pub(crate) fn counts(&self, action: &Action) -> (u64, u64) {
        let Some((each, total)) = self.counts.get(action.kind()) else { return (0, 0) };
        (each.get(&action.target()).or(each.get("")).copied().unwrap_or(0), *total)
    }

    pub(crate) fn count(&mut self, action: &Action, step: Option<&String>) {
        self.latest_step = step.cloned().or(self.latest_step.take());
        if !action.is(Fact::Model) {
            let (each, total) = self.counts.entry(action.kind()).or_default();
            let target = Some(action.target()).filter(|target| each.len() < MOST_HOSTS || each.contains_key(target));
            *each.entry(target.unwrap_or_default()).or_default() += 1;
            *total += 1;
        }
    }

    /// A step within an old one gets a token that is narrowed from that one's, so no change can reset a count.
    /// Returns the tokens that nothing is left of.
    fn replace(&mut self, next: Plan, run: &Capability) -> Result<Vec<Capability>, Problem> {
        if next.0.len() > MOST_STEPS {
            return Err(Problem::new(format!("a plan may have {MOST_STEPS} steps")).hint("use `*` in their paths"));
        }
        let mut unclaimed: Vec<_> = self.plan.0.iter().zip(&self.tokens).collect();
        let mut tokens = Vec::new();
        for step in &next.0 {
            tokens.push(match unclaimed.iter().position(|(old, _)| *old == step) {
                Some(place) => unclaimed.remove(place).1.clone(),
                None => {
                    let within = self.plan.including(step).and_then(|number| self.tokens.get(number));
                    within.unwrap_or(run).narrow(&Terms::of(step, now()), &random()?)?
                }
            });
        }
        let mut gone = std::mem::replace(&mut self.tokens, tokens);
        gone.retain(|old| !self.tokens.iter().any(|new| new.descends_from(old.id())));
        (self.version, self.plan) = (next.version(), next);
        Ok(gone)
    }
}

impl Monitor {
    /// Replaces the plan on the run's own wish. If that does not only narrow it, a person must agree.
    /// Returns the difference.
    pub async fn propose(self: &Arc<Self>, next: Plan) -> Result<Vec<String>, Box<Refusal>> {
        // The plan that a person compared the new one with, and who that was.
        let mut agreed: Option<(Plan, String)> = None;
        loop {
            let shown = self.plan();
            let by = agreed.take().filter(|(plan, _)| *plan == shown).map(|(_, by)| by);
            let difference = shown.difference(&next);
            let refuse = |rule: &str, why: String| self.refuse_change(rule, why, &difference);
            if shown.is_narrowed_by(&next) || by.is_some() {
                match self.change(
                    Some(&shown),
                    |_| next.clone(),
                    by.as_deref().map_or(Author::Narrowing, Author::Person),
                ) {
                    Ok(true) => return Ok(difference),
                    Ok(false) => continue,
                    Err(problem) => return Err(refuse("plan-failed", problem.to_string())),
                }
            }
            if !self.tree.setup.may_ask {
                return Err(refuse("wider-plan", "a change that does not only narrow the plan needs a person".into()));
            }
            match self.ask_about_plan(&next, difference.clone()).await {
                Resolution::Again => {}
                Resolution::Once(by) => agreed = Some((shown, by)),
                Resolution::No { rule, why, .. } => return Err(refuse(rule.unwrap_or("wider-plan"), why)),
            }
        }
    }

    /// As [`Self::propose`]. A run with no untrusted input and no plan of the user's may also make its own, as long as
    /// the user has not chosen to be asked about writes.
    pub async fn propose_own(self: &Arc<Self>, next: Plan) -> Result<Vec<String>, Box<Refusal>> {
        self.drain();
        let shown = self.plan();
        let difference = shown.difference(&next);
        let is_early = self.autonomy >= APPROVER && !shown.is_narrowed_by(&next);
        match is_early.then(|| self.change(Some(&shown), |_| next.clone(), Author::Run)) {
            Some(Ok(true)) => Ok(difference),
            Some(Err(problem)) => Err(self.refuse_change("plan-failed", problem.to_string(), &difference)),
            _ => self.propose(next).await,
        }
    }

    /// Adds steps for a person. Each is a new grant with a count of its own.
    pub fn grant(&self, steps: Vec<Step>, by: &str) -> Result<(), Problem> {
        let mint = |step: &Step| self.token.narrow(&Terms::of(step, now()), &random()?);
        let tokens = steps.iter().map(mint).collect::<Result<Vec<_>, _>>()?;
        if let Some((_, progress)) = self.books().runs.get_mut(self.run()) {
            progress.plan.0.extend(steps);
            progress.tokens.extend(tokens);
        }
        self.change(None, Plan::clone, Author::Person(by)).map(drop)
    }

    pub fn plan(&self) -> Plan {
        self.books().runs.get(self.run()).map(|(_, progress)| progress.plan.clone()).unwrap_or_default()
    }

    /// The step that covers `action` here and in each enclosing run, whose tokens go to `drawn`. If there is none
    /// because one has lapsed, the second value says so.
    pub(crate) fn find_step(
        &self,
        books: &Books,
        action: &Action,
        drawn: &mut Vec<Capability>,
    ) -> (Option<String>, Option<String>) {
        let (mut found, mut lapse) = (Vec::new(), None);
        for run in self.lineage().filter(|run| !run.is_delegate) {
            let steps = books.runs.get(run.run()).into_iter().flat_map(|(_, progress)| progress.steps());
            let mut covering = steps.filter(|(_, _, token)| token.covers(action));
            let usable = covering.find(|(name, _, token)| {
                let note = |flaw: &Flaw| lapse = Some(format!("step {name} of the plan {flaw}"));
                books.usage.allows(token, action, now()).inspect_err(note).is_ok()
            });
            match usable {
                Some((name, _, token)) => found.push((name, token)),
                None => return (None, lapse),
            }
        }
        drawn.extend(found.iter().map(|(_, token)| (*token).clone()));
        // The names in a nested run's plan come from inside the sandbox.
        (found.pop().map(|(name, _)| name), None)
    }

    /// Says whether the plan was still `expected`, and `author` may change it.
    fn change(
        &self,
        expected: Option<&Plan>,
        next: impl FnOnce(&Plan) -> Plan,
        author: Author,
    ) -> Result<bool, Problem> {
        let mut books = self.books();
        let labels = books.flow.labels;
        let (_, progress) = books.runs.get_mut(self.run()).ok_or_else(|| Problem::new("the run has ended"))?;
        let is_too_late = matches!(author, Author::Run) && (progress.is_the_users || labels.has(Label::Untrusted));
        if is_too_late || expected.is_some_and(|expected| *expected != progress.plan) {
            return Ok(false);
        }
        progress.is_the_users |= matches!(author, Author::Person(_));
        let gone = progress.replace(next(&progress.plan), &self.token)?;
        progress.changes += 1;
        let steps = progress.plan.0.iter().map(|step| self.tree.redactor.veil_if(labels, &step.to_string())).collect();
        gone.iter().for_each(|token| books.usage.revoke(token.id()));
        let (rule, reason, by) = match author {
            Author::Person(by) => ("approved", "a person approved this", Some(by)),
            Author::Narrowing => ("narrower-plan", "the change only narrows the plan", None),
            Author::Run => ("own-plan", "the run made its plan before any untrusted input", None),
        };
        self.recorder.defer(Event {
            decision: Some(Decision::Allow),
            rule: Some(rule.into()),
            reason: Some(reason.into()),
            approver: by.map(Into::into),
            steps,
            ..self.event_in(&books, CHANGE, "the plan".into())
        });
        drop(books);
        self.reconsider();
        Ok(true)
    }

    fn refuse_change(&self, rule: &str, why: String, difference: &[String]) -> Box<Refusal> {
        let labels = self.labels();
        let verdict = Verdict::denial(rule, why, "have a person run `scabbard widen --grant`");
        let steps = difference.iter().map(|line| self.tree.redactor.veil_if(labels, line)).collect();
        self.refuse_other(Event { steps, ..self.event(CHANGE, "a change to the plan".into()) }, CHANGE, verdict)
    }
}
