//! From an action to a permit or a refusal.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use scabbard_core::action::{Action, FILE_WRITE, Fact};
use scabbard_core::capability::Capability;
use scabbard_core::event::Event;
use scabbard_core::label::Labels;
use scabbard_core::policy::{Approver, Decision, FORGE, FORWARD, Situation, UNLISTED, Verdict};
use scabbard_core::tool::{Call, SideEffects};

use crate::asks::Resolution;
use crate::grants::Standing;
use crate::permit::Rights;
use crate::{Books, Monitor, Permit, Refusal, now};

/// How to go about an action that the rules ask about.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Manner {
    #[default]
    Ask,
    /// It seems to come from a package manager, which will come back hundreds of times: a plain yes is for good.
    AskOnce,
}

/// What an action brings along to its decision.
#[derive(Clone, Default)]
pub(crate) struct Leave {
    /// The rules that a person lifted for this one action.
    pub rules: Vec<String>,
    /// What that person was vouched for as.
    pub attested: Vec<Approver>,
    pub approver: Option<String>,
    pub ask: Option<String>,
    /// Set if the action is under way, and has been counted.
    pub under_way: Option<(Arc<Rights>, Option<String>)>,
}

pub(crate) struct Judgement {
    /// With the facts that the monitor adds.
    pub action: Action,
    pub verdict: Verdict,
    /// What the policy alone said, if it was consulted.
    pub ruled: Option<Decision>,
    /// Every rule that asks.
    pub asking: Vec<Verdict>,
    /// The refusal that was only observed.
    pub observed: Option<Verdict>,
    pub labels: Labels,
    /// The labels that the verdict rests on.
    pub cites: Labels,
    pub epoch: u64,
    pub rights: Rights,
    pub step: Option<String>,
    pub approver: Option<String>,
}

impl Judgement {
    /// What the rules that ask demand of the person who says yes.
    pub(crate) fn approvers(&self) -> Vec<Approver> {
        Vec::from_iter(BTreeSet::from_iter(self.asking.iter().filter_map(|verdict| verdict.approver)))
    }
}

impl Monitor {
    /// Waits, if the rules say to ask and somebody can be asked.
    pub async fn decide(self: &Arc<Self>, action: Action, manner: Manner) -> Result<Permit, Box<Refusal>> {
        self.settle(action, manner, Leave::default()).await
    }

    /// Asks nobody, so an `ask` is a refusal.
    pub fn decide_now(self: &Arc<Self>, action: Action) -> Result<Permit, Box<Refusal>> {
        let leave = Leave::default();
        self.conclude(action.clone(), self.judge(action, &leave), leave)
    }

    /// Refuses an action that needs an offer which was not taken.
    pub fn decline(self: &Arc<Self>, action: Action, remedy: &str) {
        let judged = self.weigh(&self.books(), action.clone(), &Leave::default());
        let verdict = Verdict::denial("offer-not-taken", "no person has agreed to open this".into(), remedy);
        drop(self.conclude(action, Judgement { verdict, ruled: None, approver: None, ..judged }, Leave::default()));
    }

    pub(crate) async fn settle(
        self: &Arc<Self>,
        action: Action,
        manner: Manner,
        mut leave: Leave,
    ) -> Result<Permit, Box<Refusal>> {
        loop {
            let mut judged = self.judge(action.clone(), &leave);
            let may_ask = if judged.approvers().is_empty() { self.may_ask() } else { self.tree.setup.may_refer };
            if judged.verdict.decision != Decision::Ask || !may_ask {
                return self.conclude(action, judged, leave);
            }
            let (ask, resolution) = self.ask_about(&action, &judged, &leave, manner).await;
            leave.ask = ask;
            match resolution {
                Resolution::Again => {}
                Resolution::Once(by) => {
                    leave.attested.extend(judged.approvers());
                    leave.rules.extend(judged.asking.into_iter().map(|verdict| verdict.rule));
                    leave.approver = Some(by);
                }
                Resolution::No { rule, why, by } => {
                    let verdict = &mut judged.verdict;
                    (verdict.decision, verdict.reason) = (Decision::Deny, format!("{why}: {}", verdict.reason));
                    (verdict.rule, judged.approver) = (rule.map_or(verdict.rule.clone(), Into::into), by);
                    return self.conclude(action, judged, leave);
                }
            }
        }
    }

    /// Judges, and counts what is allowed, in one step: two actions at once cannot share a grant's last call.
    pub(crate) fn judge(&self, action: Action, leave: &Leave) -> Judgement {
        // Any open() behind the bytes that made this action is already queued.
        self.drain();
        let mut books = self.books();
        let judged = self.weigh(&books, action, leave);
        let is_allowed = judged.verdict.decision == Decision::Allow;
        if let Some((held, _)) = leave.under_way.as_ref().filter(|_| is_allowed) {
            // An effect that goes on under a new grant counts against that one too.
            let is_new = |token: &&Capability| held.drawn.iter().all(|old| old.id() != token.id());
            books.usage.spend(&Vec::from_iter(judged.rights.drawn.iter().filter(is_new)), &judged.action, now());
        } else if is_allowed {
            let tokens: Vec<_> = judged.rights.drawn.iter().chain([&self.token]).collect();
            books.usage.spend(&tokens, &judged.action, now());
            let is_recalled = |call: &&Call| self.lineage().any(|run| run.policy().recalls(call));
            judged.action.call().filter(is_recalled).into_iter().for_each(|call| books.history.add(call));
            for run in self.lineage() {
                books
                    .runs
                    .get_mut(run.run())
                    .into_iter()
                    .for_each(|(_, progress)| progress.count(&judged.action, judged.step.as_ref()));
            }
        }
        judged
    }

    /// What would be decided, with nothing changed.
    pub(crate) fn weigh(&self, books: &Books, mut action: Action, leave: &Leave) -> Judgement {
        let secrets = action.request().map(|request| request.secrets.clone()).unwrap_or_default();
        let mut rights = Rights { token: self.token.clone(), drawn: Vec::new(), secrets };
        let (step, lapse) = match &leave.under_way {
            Some((held, step)) if step.is_some() && books.withdrawn(held).is_none() => {
                rights.drawn.clone_from(&held.drawn);
                (step.clone(), None)
            }
            _ => self.find_step(books, &action, &mut rights.drawn),
        };
        action.facts.extend(step.is_some().then_some(Fact::Granted));
        books.draw_allowance(&mut action, leave.under_way.is_some(), &mut rights.drawn);
        action.facts.extend(self.server.is_some().then_some(Fact::FromServer));
        // What a person opened for the run is not open to its servers.
        let is_for_it = |standing: &&Standing| self.server.is_none() || !standing.opens_a_host();
        let standing: Vec<_> = books.standing_for(&action).filter(is_for_it).collect();
        let lifts = |rule: &str| leave.rules.iter().chain(standing.iter().flat_map(|s| &s.rules)).any(|r| r == rule);
        let opening = [(UNLISTED, Fact::Listed), (FORGE, Fact::Listed), (FORWARD, Fact::Forwarded)];
        let mut used: Vec<String> = Vec::new();
        for (rule, fact) in opening {
            used.extend((lifts(rule) && action.facts.insert(fact)).then(|| rule.into()));
        }
        let (mut objections, permit) = self.consult(books, &action);
        let ruled = objections.first().unwrap_or(&permit).decision;
        // What a rule sends to a role is approved one action at a time.
        let is_lifted = |verdict: &Verdict| match verdict.approver {
            Some(approver) => leave.rules.contains(&verdict.rule) && leave.attested.contains(&approver),
            None => lifts(&verdict.rule),
        };
        let lifted = objections.extract_if(.., |verdict| verdict.decision == Decision::Ask && is_lifted(verdict));
        used.extend(lifted.map(|verdict| verdict.rule));
        let observed = objections.extract_if(.., |verdict| verdict.flow && self.tree.setup.observe).collect::<Vec<_>>();
        let observed = observed.first().filter(|_| objections.is_empty()).map(|verdict| verdict.about(&action));
        let relied: Vec<_> = standing.iter().filter(|s| s.rules.iter().any(|rule| used.contains(rule))).collect();
        rights.drawn.extend(relied.iter().map(|standing| standing.token.clone()));
        let approver = leave.approver.clone().or(relied.first().map(|standing| standing.by.clone()));

        let leaves_the_run = action.request().is_some() || action.call().is_some();
        let barred = match leaves_the_run {
            true => books.barred(&rights, &action),
            // A token's scope is about what leaves. The sandbox bounds the rest.
            false => action.is(Fact::Announced).then(|| books.withdrawn(&rights)).flatten(),
        };
        let allow = |verdict: &Verdict| Verdict { decision: Decision::Allow, remedy: None, ..verdict.clone() };
        let mut verdict = match (&barred, objections.first(), &observed) {
            (Some(verdict), ..) | (None, Some(verdict), _) => verdict.about(&action),
            (None, None, Some(observed)) => allow(observed),
            (None, None, None) if used.is_empty() => permit,
            _ => Verdict { rule: "approved".into(), reason: "a person approved this".into(), ..allow(&permit) },
        };
        verdict.quiet |= barred.is_some() && action.is(Fact::Telemetry);
        // One more try should be enough, so the remedy has the flag for every rule that asks.
        if let Some(remedy) = verdict.remedy.as_mut().filter(|remedy| remedy.starts_with("--")) {
            let others = objections.iter().filter(|_| verdict.decision == Decision::Ask);
            for flag in others.filter_map(|other| other.about(&action).remedy) {
                if flag.starts_with("--") && !remedy.contains(&flag) {
                    *remedy += &format!(" {flag}");
                }
            }
        }
        if let Some(lapse) = lapse.filter(|_| verdict.decision == Decision::Ask) {
            verdict.reason = format!("{lapse}, and {}", verdict.reason);
            objections.iter_mut().take(1).for_each(|first| first.reason.clone_from(&verdict.reason));
        }
        Judgement {
            ruled: barred.is_none().then_some(ruled),
            cites: objections.iter().chain([&verdict]).flat_map(|verdict| verdict.cites.iter()).collect(),
            approver: approver.filter(|_| verdict.decision == Decision::Allow),
            observed: observed.filter(|_| barred.is_none()),
            asking: objections,
            labels: books.flow.labels,
            epoch: self.tree.epoch.load(Ordering::Acquire),
            action,
            verdict,
            rights,
            step,
        }
    }

    /// The objections of the outermost run's policy and of each nested run's own rules, and what holds otherwise.
    fn consult(&self, books: &Books, action: &Action) -> (Vec<Verdict>, Verdict) {
        let ruling = |run: &Self| {
            let (count, total) =
                books.runs.get(run.run()).map(|(_, progress)| progress.counts(action)).unwrap_or_default();
            let situation = Situation {
                run: run.run().into(),
                user: self.tree.setup.user.clone(),
                labels: books.flow.labels,
                autonomy: self.autonomy,
                count,
                total,
                called: books.history.before(action),
                time: crate::clock::time_of_day(),
                elapsed: run.began.elapsed(),
            };
            run.policy().decide(&situation, action)
        };
        let mut objections = Vec::new();
        for run in self.lineage().filter(|run| run.parent.is_some() && run.policy().added() > 0) {
            // These rules come from inside the sandbox, so their words must never reach a prompt.
            let denial = |verdict: &Verdict| {
                let reason = "a rule of a nested run forbids this".into();
                let name = self.tree.redactor.veil_if(books.flow.labels, &verdict.rule);
                Verdict::denial(&format!("nested:{name:.64}"), reason, "change that run's --policy")
            };
            objections.extend(ruling(run).objections.iter().find(|verdict| !verdict.default).map(denial));
        }
        let ruling = ruling(self.root());
        objections.extend_from_slice(&ruling.objections);
        (objections, ruling.otherwise.clone())
    }

    /// Records the judgement. One that cannot be recorded is a refusal.
    pub(crate) fn conclude(
        self: &Arc<Self>,
        action: Action,
        mut judged: Judgement,
        leave: Leave,
    ) -> Result<Permit, Box<Refusal>> {
        let allowed = judged.verdict.decision == Decision::Allow;
        let event = Event { ask: leave.ask.clone(), ..self.decision(&judged) };
        let resource = event.resource.clone();
        let event = match self.recorder.append(event, allowed && is_irreversible(&judged.action)) {
            Ok(event) if allowed => {
                if let Some(observed) = judged.observed.take() {
                    let refusal = self.refusal(&action, observed, judged.cites);
                    self.books().observed.add(&refusal);
                }
                return Ok(Permit::new(Arc::clone(self), action, judged, leave, event, resource));
            }
            Ok(event) => Some(event),
            Err(problem) => {
                let cause = problem.to_string().lines().next().unwrap_or_default().to_owned();
                judged.verdict = Verdict::denial("ledger-failed", cause, "make the ledger writable again");
                None
            }
        };
        let cites = judged.verdict.cites;
        let refusal = Refusal { event, ..self.refusal(&action, judged.verdict, cites) };
        self.count_refusal(&refusal);
        self.report_refusal(&judged.action, &refusal);
        Err(Box::new(refusal))
    }

    pub(crate) fn count_refusal(&self, refusal: &Refusal) {
        self.books().refusals.add(refusal);
        for run in self.lineage().filter(|_| !refusal.verdict.quiet) {
            run.refused.fetch_add(1, Ordering::Relaxed);
        }
    }

    fn refusal(&self, action: &Action, mut verdict: Verdict, cites: Labels) -> Refusal {
        let clean = |text: &str| self.tree.redactor.clean(text);
        verdict.remedy = verdict.remedy.as_deref().map(clean);
        let sources = self.books().flow.latest(cites).map(ToString::to_string).collect();
        Refusal {
            kind: action.kind(),
            is_late: action.kind() == FILE_WRITE && !action.is(Fact::Announced),
            resource: clean(&action.resource()),
            target: clean(&action.target()),
            verdict,
            sources,
            event: None,
        }
    }
}

/// A write to the outside world must not outlast its record, even in a power cut.
fn is_irreversible(action: &Action) -> bool {
    let is_request = action.kind() == "net.write" && !action.is(Fact::Model) && !action.is(Fact::Forwarded);
    is_request
        || action.exec().is_some_and(|exec| !exec.dangers.is_empty())
        || action.call().is_some_and(|call| call.side_effects >= SideEffects::Send)
}
