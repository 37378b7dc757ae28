//! Asks, and who may answer them.

use scabbard_core::Problem;
use scabbard_core::policy::Role;
use scabbard_runtime::organisation::{APPROVAL, approval};
use scabbard_runtime::{Answer, Ask, Live, Span};
use scabbard_team::Order;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Asking;
use crate::call::Source;
use crate::caller::Caller;
use crate::fleet::machines::{self, Which};
use crate::http::{Failure, Reply, aside};
use crate::local;

#[derive(Serialize)]
pub(super) struct Waiting {
    #[serde(flatten)]
    ask: Ask,
    machine: String,
    machine_name: String,
    requester: String,
    /// Why the caller cannot say yes.
    pub barred: Option<String>,
    may_refuse: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Answering {
    answer: Word,
    reply: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Word {
    Once,
    Run,
    Always,
    No,
    Stop,
}

impl Asking<'_> {
    pub(super) async fn asks(self) -> Reply<Vec<Waiting>> {
        let (caller, mut all) = (self.caller, Vec::new());
        match &self.call.app.source {
            Source::Local(_) => {
                all.extend(aside(|| Ok(Live::open()?.asks(None)?)).await?.into_iter().map(|ask| Waiting {
                    barred: ask.approvers.first().map(|approver| format!("a yes must come from {approver}")),
                    ask,
                    machine: local::MACHINE.into(),
                    machine_name: "this machine".into(),
                    requester: caller.name.clone(),
                    may_refuse: true,
                }))
            }
            Source::Fleet(fleet) => {
                for machine in machines::find(&mut fleet.read(caller).await?, Which::Busy).await? {
                    all.extend(machine.status.asks.into_iter().map(|mut ask| {
                        let (barred, may_refuse) =
                            (bar(caller, &ask, &machine.owner), has_role(caller, &ask.approvers));
                        if !may_refuse {
                            (ask.details, ask.arguments, ask.covers) = Default::default();
                        }
                        Waiting {
                            ask,
                            machine: machine.id.clone(),
                            machine_name: machine.name.clone(),
                            requester: machine.owner.clone(),
                            barred,
                            may_refuse,
                        }
                    }));
                }
            }
        }
        all.sort_by(|a, b| a.ask.time.cmp(&b.ask.time));
        Ok(all)
    }

    pub(super) async fn answer(self) -> Reply<Value> {
        let (Answering { answer: word, reply }, machine, id) =
            (self.call.json()?, self.call.value("machine"), self.call.value("ask"));
        let answer = match word {
            Word::Once => Answer::Yes(Some(Span::Once)),
            Word::Run => Answer::Yes(Some(Span::Run)),
            Word::Always => Answer::Yes(Some(Span::Always)),
            Word::No => Answer::No,
            Word::Stop => Answer::Stop,
        };
        let is_yes = matches!(answer, Answer::Yes(_));
        let plain = reply
            .filter(|_| is_yes)
            .map_or(Order::Answer { ask: id.clone(), answer }, |text| Order::Reply { ask: id.clone(), text });
        let Source::Fleet(fleet) = &self.call.app.source else { return self.order(&machine, None, plain, None).await };
        let mut deed = fleet.act(self.caller).await?;
        let found = machines::one(&mut deed.tx, &machine).await?;
        let gone = || Failure::missing(Problem::new("that ask is no longer waiting"));
        let ask = found.status.asks.iter().find(|ask| ask.id == id).ok_or_else(gone)?;
        // A no needs the role, but no second person.
        if let Some(why) =
            bar(self.caller, ask, &found.owner).filter(|_| is_yes || !has_role(self.caller, &ask.approvers))
        {
            return Err(Failure::forbidden(Problem::new(why)));
        } else if is_yes && !ask.approvers.is_empty() && word != Word::Once {
            return Err(Problem::new("what a rule sends to a role is approved one action at a time")
                .hint("answer `once`")
                .into());
        }
        let attested = || Order::Attest {
            ask: id.clone(),
            signature: deed.key.sign(APPROVAL, &approval(&machine, ask, &self.by())),
        };
        let errand = self.errand(None, if is_yes && !ask.approvers.is_empty() { attested() } else { plain });
        let sent = fleet.send(&mut deed.tx, Some(&machine), &errand, false).await?;
        let what = format!("{} to ask {id} of run {} on {}", format!("{word:?}").to_lowercase(), ask.run, found.name);
        deed.commit("order.answer", &what).await?;
        fleet.result(sent).await
    }
}

fn has_role(caller: &Caller, approvers: &[scabbard_core::policy::Approver]) -> bool {
    if approvers.is_empty() {
        caller.has(Role::Approver)
    } else {
        approvers.iter().all(|it| caller.has(it.role) && it.role != Role::Viewer)
    }
}

/// The requester is the owner of the machine.
fn bar(caller: &Caller, ask: &Ask, requester: &str) -> Option<String> {
    if !has_role(caller, &ask.approvers) {
        let roles = Vec::from_iter(ask.approvers.iter().map(|it| it.role.name())).join(" and ");
        return Some(format!("this needs the role {}", if roles.is_empty() { Role::Approver.name() } else { &roles }));
    }
    let is_own =
        ask.approvers.iter().any(|it| it.not_requester) && requester.to_lowercase() == caller.name.to_lowercase();
    is_own.then(|| "this is your own request, so someone else must say yes".into())
}
