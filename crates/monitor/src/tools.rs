//! Tool calls: where their arguments came from, what their results bring, and what each server is granted.

use std::sync::Arc;

use scabbard_core::Problem;
use scabbard_core::action::{Action, Fact, TOOL_CALL};
use scabbard_core::capability::{Capability, Flaw, Terms};
use scabbard_core::label::Label;
use scabbard_core::policy::Verdict;
use scabbard_core::tool::{CapabilityGrant, Contract, Origins, Role};
use scabbard_store::random;

use crate::asks::AskedArgument;
use crate::meter::Meter;
use crate::{Books, Manner, Monitor, Permit, Refusal, lock, now};

const MOST_NOTED: usize = 1024;
const MOST_SHOWN: usize = 200;
const LONGEST_SHOWN: usize = 4000;

pub(crate) struct Server {
    pub name: String,
    /// It can write files that the run reads, so what it fetches can reach the run by another way than a result.
    pub shares_files: bool,
}

pub(crate) struct Allowance {
    pub token: Capability,
    escalates: bool,
}

impl Monitor {
    /// Takes in words that are the user's own, and so may name a destination or a target.
    pub fn hear(&self, text: &str) {
        lock(&self.tree.origins).hear(text);
    }

    /// Whether nothing that the run has read can have shaped `text`, or the user was heard to say it.
    pub fn is_unswayed(&self, text: &str) -> bool {
        self.drain();
        let labels = self.labels();
        !(labels.has(Label::Untrusted) || labels.has(Label::Secret)) || lock(&self.tree.origins).has_heard(text)
    }

    /// The monitor for what a tool server does in its own sandbox. Its events go to this run's chain.
    pub fn for_server(self: &Arc<Self>, name: &str, shares_files: bool) -> Arc<Self> {
        let server = Arc::new(Self {
            tree: Arc::clone(&self.tree),
            parent: Some(Arc::clone(self)),
            server: Some(Server { name: name.into(), shares_files }),
            recorder: Arc::clone(&self.recorder),
            policy: Arc::clone(&self.policy),
            token: self.token.clone(),
            autonomy: self.autonomy,
            intent: Arc::clone(&self.intent),
            is_delegate: false,
            began: self.began,
            meter: Meter::new(None),
            refused: Default::default(),
            stopper: Default::default(),
        });
        let servers = &mut self.books().servers;
        servers.retain(|known| known.strong_count() > 0);
        servers.push(Arc::downgrade(&server));
        server
    }

    /// Holds the calls to `server` to its manifest's grant. A second time changes nothing, so that a client cannot
    /// start a new count by connecting again.
    pub fn allow_server(&self, server: &str, grant: &CapabilityGrant) -> Result<(), Problem> {
        let terms = Terms::of(&grant.terms(), now()).for_any_effect();
        let allowance =
            Allowance { token: self.root().token.narrow(&terms, &random()?)?, escalates: grant.escalates() };
        self.books().allowances.entry(server.into()).or_insert(allowance);
        Ok(())
    }

    /// As [`Self::decide`], for an action that a [`Contract`] made.
    pub async fn decide_call(self: &Arc<Self>, action: Action) -> Result<Permit, Box<Refusal>> {
        self.decide_call_with(action, |_| {}).await
    }

    /// The same where more is known than the values tell. `add` puts that in, once their origins are traced.
    pub async fn decide_call_with(
        self: &Arc<Self>,
        mut action: Action,
        add: impl FnOnce(&mut Action),
    ) -> Result<Permit, Box<Refusal>> {
        self.trace(&mut action);
        add(&mut action);
        self.decide(action, Manner::Ask).await.inspect(|permit| self.note_call(permit))
    }

    /// Whether the user, or a trusted field, has named the link.
    pub fn vouches_for_link(&self, link: &str) -> bool {
        lock(&self.tree.origins).vouches_for_link(link)
    }

    pub(crate) fn trace(&self, action: &mut Action) {
        let mut origins = lock(&self.tree.origins);
        origins.trace(action);
        origins.spend(action);
    }

    pub(crate) fn note_call(&self, permit: &Permit) {
        if let Some(call) = permit.action().call() {
            let note = if self.labels().has(Label::Untrusted) { Origins::sent } else { Origins::chose };
            note(&mut lock(&self.tree.origins), call);
        }
    }

    /// Refuses a call that comes to no decision.
    pub fn refuse_call(&self, tool: &str, rule: &str, reason: &str, remedy: &str) -> Box<Refusal> {
        let event = self.event(TOOL_CALL, self.tree.redactor.clean(tool));
        self.refuse_other(event, TOOL_CALL, Verdict::denial(rule, reason.into(), remedy))
    }

    /// As [`Self::note`], for what is found anew each time that a client looks.
    pub fn note_once(&self, action: &str, resource: &str) {
        let mut books = self.books();
        if books.noted.len() < MOST_NOTED && books.noted.insert(format!("{action} {resource}")) {
            self.recorder.defer(self.event_in(&books, action, self.tree.redactor.clean(resource)));
        }
    }

    /// Whether the run's token still holds.
    pub fn is_going(&self) -> bool {
        self.books().usage.is_valid(&self.token, now()).is_ok()
    }

    /// Whether what the sandbox receives from the network labels the run. A server's results do that for it.
    pub(crate) fn takes_input(&self, action: &Action) -> bool {
        self.server.as_ref().is_none_or(|server| server.shares_files && !action.is(Fact::Registry))
    }

    pub(crate) fn stop_servers(&self, reason: &str) {
        let servers: Vec<_> = self.books().servers.iter().filter_map(|server| server.upgrade()).collect();
        servers.iter().filter_map(|server| server.stopper.get()).for_each(|stop| stop(reason));
    }

    /// Each argument of a call with its origin: in lines for a person to read, and by its parts.
    pub(crate) fn describe_call(&self, action: &Action) -> (Vec<String>, Vec<AskedArgument>) {
        let Some(call) = action.call().map(|call| lock(&self.tree.origins).explain(call)) else {
            return Default::default();
        };
        let (mut lines, mut parts) = (vec![format!("side effects: {}", call.side_effects.name())], Vec::new());
        let redact = |text: &str| self.tree.redactor.redact(text);
        for argument in call.arguments.iter().take(MOST_SHOWN) {
            let role =
                if argument.role == Role::Content { String::new() } else { format!("{}, ", argument.role.name()) };
            let shown: String = argument.value.chars().take(LONGEST_SHOWN).collect();
            let rest = argument.value.len() - shown.len();
            let value = if rest > 0 { format!("{shown}… and {rest} more bytes") } else { shown };
            lines.push(format!("{} ({role}{}): {value}", argument.name, argument.origin));
            parts.push(AskedArgument {
                name: redact(&argument.name),
                role: argument.role.name().into(),
                value: redact(&value),
                origin: redact(&argument.origin.to_string()),
                is_doubted: call.doubtful().any(|doubted| std::ptr::eq(doubted, argument)),
            });
        }
        let more = call.arguments.len().saturating_sub(MOST_SHOWN);
        lines.extend((more > 0).then(|| format!("and {more} more values, {} bytes in all", call.size)));
        (lines, parts)
    }
}

impl Books {
    /// Adds to `drawn` the grant of the server that `action` calls, or to `action` that it has lapsed.
    pub(crate) fn draw_allowance(&self, action: &mut Action, is_counted: bool, drawn: &mut Vec<Capability>) {
        let Some(allowance) = action.call().and_then(|call| self.allowances.get(&call.server)) else { return };
        match self.usage.allows(&allowance.token, action, now()) {
            Err(Flaw::Spent | Flaw::Expired) if is_counted => {}
            Err(Flaw::Spent | Flaw::Expired) => {
                action.facts.extend([Fact::Lapsed].into_iter().chain(allowance.escalates.then_some(Fact::Escalates)));
            }
            _ => drawn.push(allowance.token.clone()),
        }
    }
}

impl Permit {
    /// Call this before anything that a tool gave back is passed on. `has_media` says that it holds an image or the
    /// like, which can carry words that no field shows.
    pub fn returned<'a>(
        &self,
        contract: &Contract,
        texts: impl IntoIterator<Item = &'a str>,
        is_error: bool,
        has_media: bool,
    ) {
        let (monitor, labels) = (self.monitor(), contract.labels());
        for label in labels.iter().chain(has_media.then_some(Label::Untrusted)) {
            if label != Label::Private || !monitor.labels().has(label) {
                self.gain(label);
            }
        }
        texts.into_iter().for_each(|text| lock(&monitor.tree.origins).learn(contract, text, is_error));
    }
}
