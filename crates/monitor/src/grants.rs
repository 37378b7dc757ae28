//! The tokens of a tree of runs: checking them, listing them, and taking them back.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use scabbard_core::Problem;
use scabbard_core::action::Action;
use scabbard_core::capability::{Capability, Flaw, Terms};
use scabbard_core::event::Event;
use scabbard_core::plan::Step;
use scabbard_core::policy::{Decision, FORGE, FORWARD, OF_ORGANISATION, UNLISTED, Verdict};
use scabbard_store::{Remembered, random};
use serde::{Deserialize, Serialize};

use crate::permit::Rights;
use crate::{Books, Monitor, Refusal, lock, now};

/// How long a revocation waits for a gate that has stopped turning.
const PATIENCE: Duration = Duration::from_secs(1);

/// An approval that lasts.
pub(crate) struct Standing {
    /// The rules that no longer ask about what the token covers.
    pub rules: Vec<String>,
    pub covers: Step,
    pub token: Capability,
    pub by: String,
    /// Its id among the project's remembered answers.
    pub remembered: Option<String>,
}

/// A token, as a person sees it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Grant {
    pub id: String,
    pub run: String,
    /// `run`, `step`, `approval`, `server` or `secret`.
    pub kind: String,
    pub scope: String,
    /// `active`, `spent`, `expired` or `revoked`.
    pub state: String,
    pub parent: Option<String>,
    pub calls_left: Option<u64>,
    pub seconds_left: Option<u64>,
}

impl Standing {
    pub(crate) fn opens_a_host(&self) -> bool {
        self.rules.iter().any(|rule| [UNLISTED, FORGE, FORWARD].contains(&rule.as_str()))
    }
}

impl Books {
    pub(crate) fn standing_for(&self, action: &Action) -> impl Iterator<Item = &Standing> + use<'_> {
        let fits = |standing: &&Standing| self.usage.allows(&standing.token, action, now()).is_ok();
        self.standing.iter().filter(fits).collect::<Vec<_>>().into_iter()
    }

    /// Why the run's token or a revoked secret rules the action out, whatever the policy says.
    pub(crate) fn barred(&self, rights: &Rights, action: &Action) -> Option<Verdict> {
        self.usage.allows(&rights.token, action, now()).err().map(flawed).or_else(|| self.withdrawn(rights))
    }

    /// Why an effect that was permitted may not go on.
    pub(crate) fn withdrawn(&self, rights: &Rights) -> Option<Verdict> {
        if let Some(name) = rights.secrets.iter().find(|name| self.revoked_secrets.contains(*name)) {
            let remedy = format!("have a person run `scabbard widen --secret {name}@HOST`");
            return Some(Verdict::denial("revoked-secret", format!("the secret {name} was revoked"), &remedy));
        }
        if let Some(name) = rights.secrets.iter().find(|name| self.disabled_secrets.contains(*name)) {
            let remedy = format!("rotate it, and then have a person run `scabbard playbook enable secret:{name}`");
            return Some(Verdict::denial("disabled-secret", format!("the secret {name} was disabled"), &remedy));
        }
        let mut tokens = rights.drawn.iter().chain([&rights.token]);
        tokens.find_map(|token| self.usage.is_valid(token, now()).err()).map(flawed)
    }
}

impl Monitor {
    /// The run's token, which its sandbox presents to start a nested run.
    pub fn token(&self) -> Result<String, Problem> {
        self.token.text()
    }

    /// The run that a token is for, and the token. A bad one is refused and recorded.
    pub fn admit(&self, text: &str) -> Result<(Arc<Self>, Capability), Box<Refusal>> {
        let hash = blake3::hash(text.as_bytes());
        let known = lock(&self.tree.admitted).clone().filter(|(known, _)| *known == hash);
        let found =
            known.map_or_else(|| self.tree.issuer.verify(text, now()), |(_, token)| Ok(token)).and_then(|token| {
                self.books().usage.is_valid(&token, now())?;
                let mut runs = self.root().family().into_iter().rev();
                let run = runs.find(|run| token.descends_from(run.token.id())).ok_or(Flaw::Revoked)?;
                // A block that somebody else added may hold checks of its own.
                *lock(&self.tree.admitted) = run.holds(&token).then(|| (hash, token.clone()));
                Ok((run, token))
            });
        found.map_err(|flaw| self.refuse_other(self.event("token", "the use of a token".into()), "token", flawed(flaw)))
    }

    /// Whether `token` is the run's own, with no block added.
    pub fn holds(&self, token: &Capability) -> bool {
        self.token.id() == token.id()
    }

    /// Lets the whole tree of runs do what `covers` names, without being asked by `rules`.
    pub fn approve(&self, rules: Vec<String>, covers: Step, by: &str) -> Result<(), Problem> {
        self.stand(rules, covers, by, None).map(drop)?;
        self.reconsider();
        Ok(())
    }

    /// Every token of this run and those within it. `secrets` are the brokered ones: their names and hosts.
    pub fn grants(&self, secrets: &[(String, String)]) -> Vec<Grant> {
        let (family, books) = (self.family(), self.books());
        let describe = |run: &Self, kind: &str, scope: String, token: &Capability| {
            let calls_left = books.usage.calls_left(token, now());
            let state = match books.usage.is_valid(token, now()) {
                Err(Flaw::Expired) => "expired",
                Err(_) => "revoked",
                Ok(()) if calls_left == Some(0) => "spent",
                Ok(()) => "active",
            };
            let (id, run, parent) = (token.id().into(), run.run().into(), token.parent().map(Into::into));
            let seconds_left = token.time_left(now()).map(|left| left.as_secs());
            Grant { id, run, kind: kind.into(), scope, state: state.into(), parent, calls_left, seconds_left }
        };
        let mut grants = Vec::new();
        for run in &family {
            let scope = run.token.effects().map_or("what the policy allows".into(), |step| step.to_string());
            grants.push(describe(run, "run", scope, &run.token));
            let steps = books.runs.get(run.run()).into_iter().flat_map(|(_, progress)| progress.steps());
            grants.extend(steps.map(|(_, step, token)| describe(run, "step", step.to_string(), token)));
        }
        let approval = |standing: &Standing| describe(self, "approval", standing.covers.to_string(), &standing.token);
        grants.extend(books.standing.iter().map(approval));
        grants.extend(
            books
                .allowances
                .iter()
                .map(|(name, grant)| describe(self, "server", format!("call {name}/*"), &grant.token)),
        );
        for (name, hosts) in secrets {
            let own = describe(self, "secret", hosts.clone(), &self.token);
            let state = if books.revoked_secrets.contains(name) { "revoked".into() } else { own.state.clone() };
            grants.push(Grant { id: name.clone(), parent: Some(own.id.clone()), state, ..own });
        }
        grants
    }

    /// Revokes a token and its descendants. A nested run's files go with its token, so it is ended.
    pub fn revoke(&self, id: &str, by: &str) {
        self.books().usage.revoke(id);
        let ended = self.family().into_iter().filter(|run| run.parent.is_some() && run.token.descends_from(id));
        ended.for_each(|run| run.stopper.get().into_iter().for_each(|stop| stop("its token was revoked")));
        self.withdraw();
        self.note("revoke", id, Some(by));
    }

    /// Revokes the approval that a remembered answer gave, and says whether there was one.
    pub fn forget(&self, remembered: &str, by: &str) -> bool {
        let is_it = |standing: &&Standing| standing.remembered.as_deref() == Some(remembered);
        let id = self.books().standing.iter().find(is_it).map(|standing| standing.token.id().to_owned());
        id.map(|id| self.revoke(&id, by)).is_some()
    }

    pub fn revoke_secret(&self, name: &str, by: &str) {
        self.books().revoked_secrets.insert(name.into());
        self.withdraw();
        self.note("revoke", name, Some(by));
    }

    pub fn disable_secrets(&self, names: BTreeSet<String>) {
        let before = std::mem::replace(&mut self.books().disabled_secrets, names.clone());
        if before != names {
            self.withdraw();
        }
    }

    /// Lets a name that was revoked be used again, for a new value.
    pub fn restore_secret(&self, name: &str) {
        self.books().revoked_secrets.remove(name);
    }

    /// Ends the run. No effect of it starts after this returns.
    pub fn kill(&self, by: &str) {
        self.books().usage.revoke(self.token.id());
        self.note("kill", self.run(), Some(by));
        // The gates give up their effects while the processes are killed.
        self.tree.withdrawals.send_replace(());
        self.stopper.get().into_iter().for_each(|stop| stop(&format!("{by} killed it")));
        if self.parent.is_none() {
            self.stop_servers("the run was killed");
        }
        self.withdraw();
    }

    pub(crate) fn recall(&self, mut answer: Remembered) -> Result<(), Problem> {
        answer.rules.retain(|rule| !rule.starts_with(OF_ORGANISATION));
        let by = format!("{}, always ({})", self.tree.setup.user, answer.id);
        self.stand(answer.rules, answer.covers, &by, Some(answer.id)).map(drop)
    }

    /// Returns the id of the new token.
    pub(crate) fn stand(
        &self,
        rules: Vec<String>,
        covers: Step,
        by: &str,
        remembered: Option<String>,
    ) -> Result<String, Problem> {
        let token = self.root().token.narrow(&Terms::of(&covers, now()), &random()?)?;
        let id = token.id().to_owned();
        self.books().standing.push(Standing { rules, covers, token, by: by.into(), remembered });
        Ok(id)
    }

    /// Records the refusal of something that is no action of a gate.
    pub(crate) fn refuse_other(&self, event: Event, kind: &'static str, verdict: Verdict) -> Box<Refusal> {
        let refusal = Refusal::of(kind, event.resource.clone(), verdict.clone());
        let (rule, reason) = (Some(verdict.rule), Some(verdict.reason));
        let _ = self.recorder.append(Event { decision: Some(Decision::Deny), rule, reason, ..event }, false);
        self.count_refusal(&refusal);
        Box::new(refusal)
    }

    /// Has the gates give up the effects that have lost their rights, and waits until they have.
    fn withdraw(&self) {
        self.reconsider();
        let is_late = |books: &mut Books| books.starting.iter().any(|rights| books.withdrawn(rights).is_some());
        drop(self.tree.stirred.wait_timeout_while(self.books(), PATIENCE, is_late));
    }

    /// Call this when what is allowed has changed. Open connections and waiting asks are looked at again.
    pub(crate) fn reconsider(&self) {
        self.tree.epoch.fetch_add(1, Ordering::AcqRel);
        self.tree.withdrawals.send_replace(());
        self.drop_settled_asks();
    }
}

fn flawed(flaw: Flaw) -> Verdict {
    let remedy = match flaw {
        Flaw::OutOfScope => {
            "give the nested `scabbard run` the host with --allow, its secret with --secret, or the tool with --grant"
        }
        Flaw::Forged | Flaw::Foreign => "leave SCABBARD_TOKEN as the run set it",
        _ => "start a new run",
    };
    Verdict::denial(flaw.rule(), format!("the token {flaw}"), remedy)
}
