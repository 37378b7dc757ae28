//! Questions for a person. Nothing inside a sandbox can see or answer them.

mod shown;

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, PoisonError};
use std::time::{Duration, Instant};

use scabbard_core::action::{Action, Fact};
use scabbard_core::digest;
use scabbard_core::event::Event;
use scabbard_core::host::HostPattern;
use scabbard_core::pattern::Pattern;
use scabbard_core::plan::{Plan, Step};
use scabbard_core::policy::{Decision, OF_ORGANISATION, UNLISTED};
use scabbard_store::random;
use tokio::sync::watch;

pub(crate) use self::shown::QUESTION;
pub use self::shown::{Ask, AskedArgument, Span};
use self::shown::{OFFER, details};
use crate::decide::{Judgement, Leave};
use crate::{Books, Manner, Monitor};

/// The rules that ask about a value. A plain yes to them is for the run, as if the user had named it.
const ABOUT_VALUES: [&str; 3] = ["unknown-destination", "unknown-target", "unknown-link"];
const MOST_WAITING: usize = 64;
const SOURCES_SHOWN: usize = 3;
/// Why an ask is not made again.
pub(crate) const SAID_NO: &str = "a person said no";
const SILENCE: &str = "nobody answered in time";
/// In a run that lasts for weeks, whoever was away is asked again after this.
const SILENCE_HOLDS: Duration = Duration::from_secs(3600);
/// How long an ask waits for a role of the organisation, unless the settings say.
const REFERRED_FOR: Duration = Duration::from_secs(600);
const MOST_NOES: usize = 1024;

/// Something that makes a project's ordinary work possible, put to the person once when it is first needed.
#[derive(Debug, Clone)]
pub struct Offer {
    /// [`crate::FORGE`] or [`crate::FORWARD`], and what else tells this offer from another.
    pub rules: Vec<String>,
    pub covers: Step,
    pub what: String,
    pub why: String,
}

pub(crate) struct Waiting {
    pub ask: Ask,
    pub monitor: Arc<Monitor>,
    pub subject: Subject,
    pub covers: Option<Step>,
    /// Asks with the same key are one, and a no is remembered by it.
    pub key: String,
    deadline: Option<Instant>,
    pub resolved: watch::Sender<Option<Resolution>>,
    /// Whether an action has used a yes that was for once.
    used: Arc<AtomicBool>,
}

/// The latest asks that a person said no to, or let pass in silence, by the hashes of their keys.
#[derive(Default)]
pub(crate) struct Noes(VecDeque<(blake3::Hash, &'static str, Instant)>);

#[derive(Clone)]
pub(crate) enum Subject {
    Effect(Box<Action>, Leave),
    /// A change to the plan, or a question.
    Other,
    Offer,
}

#[derive(Clone)]
pub(crate) enum Resolution {
    /// What is allowed has changed.
    Again,
    /// By this person.
    Once(String),
    No {
        rule: Option<&'static str>,
        why: String,
        by: Option<String>,
    },
}

impl Monitor {
    /// Says whom to tell of each new ask. Its text is as the ledger keeps it.
    pub fn notify_with(&self, notify: impl Fn(&Ask) + Send + Sync + 'static) {
        let _ = self.tree.notifier.set(Box::new(notify));
    }

    /// The asks that are waiting, oldest first.
    pub fn asks(&self) -> Vec<Ask> {
        let mut books = self.books();
        books.expire();
        books.waiting.iter().map(|waiting| waiting.ask.clone()).collect()
    }

    /// Changes with each new ask.
    pub fn new_asks(&self) -> watch::Receiver<()> {
        self.tree.asked.subscribe()
    }

    /// The oldest ask, and how many others are waiting.
    pub fn first_ask(&self) -> Option<(Ask, usize)> {
        let mut books = self.books();
        books.expire();
        books.waiting.split_first().map(|(first, others)| (first.ask.clone(), others.len()))
    }

    /// Blocks until an ask is waiting. Says `false` once the run has ended.
    pub fn await_ask(&self) -> bool {
        let is_idle = |books: &mut Books| books.waiting.is_empty() && !books.ended;
        !self.tree.stirred.wait_while(self.books(), is_idle).unwrap_or_else(PoisonError::into_inner).ended
    }

    /// Whether the person has taken `offer`. They are asked if they have not been, and `action` could then happen.
    pub async fn offer(self: &Arc<Self>, action: &Action, offer: &Offer) -> bool {
        loop {
            self.drain();
            {
                let books = self.books();
                if let Some(taken) = books.standing.iter().rfind(|standing| standing.rules == offer.rules) {
                    return books.usage.is_valid(&taken.token, crate::now()).is_ok();
                }
                let verdict = self.weigh(&books, action.clone(), &Leave::default()).verdict;
                if verdict.decision == Decision::Deny || !self.tree.setup.may_ask {
                    return false;
                }
            }
            let ask = Ask {
                details: vec![format!("first use: {}", action.resource())],
                rules: offer.rules.clone(),
                reasons: vec![offer.why.clone()],
                spans: vec![Span::Always, Span::Run],
                ..self.blank(OFFER, &offer.what)
            };
            let event = Event { rule: offer.rules.first().cloned(), ..self.event(OFFER, offer.what.clone()) };
            let key = offer.rules.join(" ");
            if let (_, Resolution::No { .. }) =
                self.put(ask, Subject::Offer, Some(offer.covers.clone()), key, event).await
            {
                return false;
            }
        }
    }

    /// Returns the id of the ask, if it came to one.
    pub(crate) async fn ask_about(
        self: &Arc<Self>,
        action: &Action,
        judged: &Judgement,
        leave: &Leave,
        manner: Manner,
    ) -> (Option<String>, Resolution) {
        let patterns = action.request().map(|request| match request.write {
            false => vec![Pattern::reads(HostPattern::usual(&request.endpoint))],
            // Whatever the next push or mutation holds, it would look the same as this one.
            true if action.is(Fact::Unreadable) && request.has_operations() => Vec::new(),
            true => Pattern::like(request),
        });
        let of_other = || (!action.is(Fact::SecretValue)).then(|| Pattern::like_action(action));
        let covers = patterns.or_else(of_other).filter(|patterns| !patterns.is_empty()).map(Step::of);
        let rules: Vec<_> = judged.asking.iter().map(|verdict| verdict.rule.clone()).collect();
        let covers = covers.filter(|_| judged.approvers().is_empty());
        let spans = match (&covers, manner) {
            (None, _) => vec![Span::Once],
            _ if rules.iter().any(|rule| rule.starts_with(OF_ORGANISATION)) => vec![Span::Once, Span::Run],
            (_, Manner::AskOnce) if rules == [UNLISTED] && action.kind() == "net.read" => {
                vec![Span::Always, Span::Once, Span::Run]
            }
            _ if rules.iter().all(|rule| ABOUT_VALUES.contains(&rule.as_str())) => {
                vec![Span::Run, Span::Once, Span::Always]
            }
            _ => vec![Span::Once, Span::Run, Span::Always],
        };
        let ask = Ask { spans, ..self.ask_for(action, judged) };
        let content = action.call().map(|call| call.hash.as_str()).or(action.exec().map(|exec| &*exec.line));
        let key = covers.as_ref().map_or_else(|| action.resource() + content.unwrap_or_default(), ToString::to_string);
        self.put(ask, Subject::Effect(action.clone().into(), leave.clone()), covers, key, self.decision(judged)).await
    }

    /// It has no id and no spans yet.
    pub(crate) fn ask_for(&self, action: &Action, judged: &Judgement) -> Ask {
        let (lines, arguments) = self.describe_call(action);
        Ask {
            details: [details(action), lines].concat(),
            arguments,
            reasons: judged.asking.iter().map(|verdict| verdict.about(action).reason).collect(),
            rules: judged.asking.iter().map(|verdict| verdict.rule.clone()).collect(),
            approvers: judged.approvers(),
            ..self.blank(action.kind(), &action.resource())
        }
    }

    pub(crate) async fn ask_about_plan(self: &Arc<Self>, next: &Plan, mut difference: Vec<String>) -> Resolution {
        if difference.iter().any(|line| line.starts_with('+') && line.contains(" count=")) {
            difference.push("a count after + starts at zero, whatever the run has done so far".into());
        }
        let ask = Ask {
            details: difference,
            rules: vec!["wider-plan".into()],
            reasons: vec!["the run asks for more than its plan grants".into()],
            spans: vec![Span::Once],
            ..self.blank("plan.change", "a change to the plan")
        };
        let event = Event { rule: ask.rules.first().cloned(), ..self.event(&ask.action, ask.resource.clone()) };
        let key = format!("plan {} {} {}", self.run(), self.plan().version(), next.version());
        self.put(ask, Subject::Other, None, key, event).await.1
    }

    /// Puts the agent's question to a person. The error says why there is no answer.
    pub async fn question(self: &Arc<Self>, text: &str) -> Result<String, String> {
        if !self.tree.setup.may_ask {
            return Err("nobody can be asked in this run".into());
        }
        let ask = Ask {
            details: vec![format!("the agent's words: {text}")],
            rules: vec![QUESTION.into()],
            reasons: vec!["the agent wants to know; `scabbard approve ID --reply TEXT` answers in words".into()],
            spans: vec![Span::Once],
            ..self.blank(QUESTION, "a question from the agent")
        };
        let event = Event { rule: Some(QUESTION.into()), ..self.event(QUESTION, ask.resource.clone()) };
        match self.put(ask, Subject::Other, None, format!("question {}", digest(text.as_bytes())), event).await {
            (Some(id), Resolution::Once(_)) => Ok(self.books().replies.remove(&id).unwrap_or_else(|| "yes".into())),
            (_, Resolution::No { by: Some(_), .. }) => Ok("no".into()),
            (_, Resolution::No { why, .. }) => Err(why),
            _ => Err("the question was withdrawn".into()),
        }
    }

    /// Ends the asks that no longer need an answer.
    pub(crate) fn drop_settled_asks(&self) {
        let mut books = self.books();
        let mut waiting = std::mem::take(&mut books.waiting);
        waiting.retain(|waiting| {
            let is_open = match &waiting.subject {
                Subject::Effect(action, leave) => {
                    waiting.monitor.weigh(&books, Action::clone(action), leave).verdict.decision == Decision::Ask
                }
                Subject::Offer if books.standing.iter().any(|standing| standing.rules == waiting.ask.rules) => false,
                Subject::Other | Subject::Offer => books.usage.is_valid(&waiting.monitor.token, crate::now()).is_ok(),
            };
            if !is_open {
                waiting.resolved.send_replace(Some(Resolution::Again));
            }
            is_open
        });
        books.waiting = waiting;
        self.tree.stirred.notify_all();
    }

    fn blank(&self, action: &str, resource: &str) -> Ask {
        let (id, details, rules, reasons, covers, spans, approvers, arguments) = Default::default();
        let (run, sources) = (self.run().into(), self.books().flow.describe(SOURCES_SHOWN));
        let (time, resource) = (crate::recorder::timestamp(), self.tree.redactor.redact(resource));
        Ask {
            id,
            run,
            time,
            action: action.into(),
            resource,
            details,
            rules,
            reasons,
            sources,
            covers,
            spans,
            approvers,
            arguments,
        }
    }

    /// Makes the ask, or joins an equal one, and waits for what becomes of it.
    async fn put(
        self: &Arc<Self>,
        mut ask: Ask,
        subject: Subject,
        covers: Option<Step>,
        key: String,
        event: Event,
    ) -> (Option<String>, Resolution) {
        let no = |rule, why: String| (None, Resolution::No { rule, why, by: None });
        ask.details.iter_mut().for_each(|line| *line = self.tree.redactor.redact(line));
        ask.covers = covers.as_ref().map(ToString::to_string);
        let (id, mut resolved, deadline, used, is_shown, new) = {
            let mut books = self.books();
            books.expire();
            if let Some(why) = books.noes.get(&key) {
                return no(None, why.into());
            }
            if let Err(flaw) = books.usage.is_valid(&self.token, crate::now()) {
                return no(Some(flaw.rule()), format!("the token {flaw}"));
            }
            let place = books.waiting.iter().position(|other| {
                other.key == key && (&other.ask.rules, &other.ask.approvers) == (&ask.rules, &ask.approvers)
            });
            if place.is_none() {
                let id = random::<4>().ok().filter(|_| books.waiting.len() < MOST_WAITING);
                let Some(id) = id else { return no(Some("too-many-asks"), format!("{MOST_WAITING} asks are waiting")) };
                ask.id = hex::encode(id);
                let patience = self.tree.setup.ask_timeout.or((!ask.approvers.is_empty()).then_some(REFERRED_FOR));
                let deadline = patience.and_then(|time| Instant::now().checked_add(time));
                let (monitor, subject, (resolved, used)) = (Arc::clone(self), subject.clone(), Default::default());
                books.waiting.push(Waiting { ask, monitor, subject, covers, key, deadline, resolved, used });
            }
            let Some(waiting) = place.map_or(books.waiting.last(), |place| books.waiting.get(place)) else {
                return (None, Resolution::Again);
            };
            let is_shown = match (&subject, &waiting.subject) {
                (Subject::Effect(own, _), Subject::Effect(shown, _)) => own == shown,
                _ => true,
            };
            let new = place.is_none().then(|| waiting.ask.clone());
            (
                waiting.ask.id.clone(),
                waiting.resolved.subscribe(),
                waiting.deadline,
                waiting.used.clone(),
                is_shown,
                new,
            )
        };
        if let Some(ask) = new {
            let resource = event.resource.clone();
            // If this cannot be written, neither can the decision after it.
            let held = Event { decision: Some(Decision::Ask), held: true, ask: Some(id.clone()), ..event };
            let _ = self.recorder.append(held, false);
            self.tree.stirred.notify_all();
            self.tree.asked.send_replace(());
            let (details, sources, covers, arguments) = Default::default();
            let told = Ask { resource, details, sources, covers, arguments, ..ask };
            self.tree.notifier.get().into_iter().for_each(|notify| notify(&told));
        }
        let is_call =
            matches!(&subject, Subject::Effect(action, _) if action.call().is_some() || action.is(Fact::Announced));
        let _withdrawal = is_call.then(|| Withdrawal(self, id.clone()));
        if let Some(deadline) = deadline {
            let _ = tokio::time::timeout_at(deadline.into(), resolved.wait_for(Option::is_some)).await;
            self.books().expire();
        }
        let resolution = resolved.wait_for(Option::is_some).await.ok().and_then(|resolution| resolution.clone());
        // A yes for once is for the request that was shown. Equal reads share it, but a write happens once.
        let is_read = matches!(&subject, Subject::Effect(action, _) if action.kind() == "net.read");
        match resolution.unwrap_or(Resolution::Again) {
            Resolution::Once(_) if !is_shown || (used.swap(true, Ordering::AcqRel) && !is_read) => {
                (None, Resolution::Again)
            }
            resolution => (Some(id), resolution),
        }
    }
}

/// Takes an ask back when the last call that waits for it is cancelled.
struct Withdrawal<'a>(&'a Monitor, String);

impl Drop for Withdrawal<'_> {
    fn drop(&mut self) {
        // The call that is cancelled still holds its receiver.
        self.0.books().waiting.retain(|waiting| waiting.ask.id != self.1 || waiting.resolved.receiver_count() > 1);
        self.0.tree.stirred.notify_all();
    }
}

impl Books {
    /// Silence is a no.
    pub(crate) fn expire(&mut self) {
        let is_late = |waiting: &mut Waiting| waiting.deadline.is_some_and(|deadline| deadline <= Instant::now());
        for waiting in self.waiting.extract_if(.., is_late) {
            waiting.resolved.send_replace(Some(Resolution::No { rule: None, why: SILENCE.into(), by: None }));
            self.noes.add(&waiting.key, SILENCE);
        }
    }
}

impl Noes {
    pub(crate) fn add(&mut self, key: &str, why: &'static str) {
        self.0.truncate(MOST_NOES - 1);
        self.0.push_front((blake3::hash(key.as_bytes()), why, Instant::now()));
    }

    fn get(&self, key: &str) -> Option<&'static str> {
        let hash = blake3::hash(key.as_bytes());
        let (_, why, when) = self.0.iter().find(|(known, ..)| *known == hash)?;
        (*why != SILENCE || when.elapsed() < SILENCE_HOLDS).then_some(why)
    }
}
