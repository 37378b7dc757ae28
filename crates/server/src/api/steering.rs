//! Orders to machines. A console carries them out itself, and a server passes them on.

use scabbard_core::Problem;
use scabbard_runtime::Ban;
use scabbard_runtime::organisation::{Disabled, Pack};
use scabbard_team::playbook::Playbook;
use scabbard_team::{Errand, Order, Steer};
use serde::Deserialize;
use serde_json::Value;

use super::Asking;
use crate::call::Source;
use crate::fleet::packs;
use crate::fleet::relay::{Outcome, Outcomes};
use crate::http::{Failure, Reply, aside};
use crate::local;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Undoing {
    to: Option<String>,
    paths: Vec<String>,
    dry_run: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Reviewing {
    verdict: Verdict,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Verdict {
    Release,
    Drop,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Steering {
    name: String,
    #[serde(default)]
    for_user: bool,
    how: Steer,
}

/// Without a machine, it is for all.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct ForMany {
    #[serde(alias = "tool")]
    target: String,
    machine: Option<String>,
    repair: bool,
    dry_run: bool,
    disabled: Option<bool>,
}

impl Asking<'_> {
    pub(super) async fn order_about_run(self, route: &str) -> Reply<Value> {
        let found = self.run().await?;
        let (run, record) = (found.id.clone(), Some((route, format!("run {}", found.id))));
        let (order, record) = match route {
            "stop" => (Order::Stop { run }, record),
            "diff" => (Order::Diff { run, to: self.call.optional("to") }, record),
            _ => {
                let Undoing { to, paths, dry_run } = self.call.json()?;
                (Order::Undo { run, to, paths, dry_run }, record.filter(|_| !dry_run))
            }
        };
        self.order(&found.machine, None, order, record).await
    }

    /// What changes something is recorded, and so is a look at content.
    pub(super) async fn order_to_machine(self, route: &str) -> Reply<Value> {
        let (call, id) = (self.call, self.call.value("entry"));
        let (order, record) = match route {
            "why" => (Order::Why { what: call.value("what") }, None),
            "workspaces" => (Order::Workspaces, None),
            "memory" => (Order::Memory, None),
            "entry" => (Order::Entry { id: id.clone() }, Some((route, id))),
            "review" => match call.json::<Reviewing>()?.verdict {
                Verdict::Release => (Order::Release { id: id.clone() }, Some(("release", id))),
                Verdict::Drop => (Order::Drop { id: id.clone() }, Some(("drop", id))),
            },
            "rollouts" => (Order::Rollouts, None),
            "steer" => {
                let Steering { name, for_user, how } = call.json()?;
                (
                    Order::Steer { name: name.clone(), for_user, how },
                    Some((route, format!("{} {name}", format!("{how:?}").to_lowercase()))),
                )
            }
            "profile" => (Order::Profile, None),
            "scorecard" => (Order::Scorecard { play: false }, None),
            "play" => (Order::Scorecard { play: true }, Some((route, "the scorecard".into()))),
            _ => (Order::Reviews, None),
        };
        self.order(&call.value("machine"), call.optional("workspace"), order, record).await
    }

    pub(super) async fn order_to_many(self, route: &str) -> Reply<Outcomes> {
        let ForMany { target, machine, repair, dry_run, disabled } = self.call.json()?;
        if !(1..=2000).contains(&target.trim().len()) || (dry_run && ["lift", "tool"].contains(&route)) {
            return Err(Problem::new("this needs a target, and only a revocation or a playbook has a dry run").into());
        }
        // What names a skill, a server or a key must mean the same on every machine, and on those that join later.
        let is_for_all = machine.is_none() && matches!(self.call.app.source, Source::Fleet(_));
        let ban = Ban::spell(target.trim()).filter(|_| is_for_all);
        let (target, mut what) = (ban.clone().unwrap_or(target.trim().into()), String::new());
        let (order, is_banned) = match route {
            "revoke" => {
                what.extend(repair.then_some("with a repair, "));
                (Order::Revoke { target: target.clone(), repair, dry_run }, Some(true))
            }
            "lift" => (Order::Lift { target: target.clone() }, Some(false)),
            "tool" => {
                let disabled = Disabled::check(&target)
                    .and(disabled.ok_or_else(|| Problem::new("say whether it is `disabled`")))?;
                what += if disabled { "disable " } else { "enable " };
                (Order::Tool { tool: target.clone(), disabled }, None)
            }
            _ => {
                let playbook =
                    Playbook::pick(self.playbooks().await?, &self.call.value("name")).map_err(Failure::missing)?;
                let is_banned = playbook.revokes().then_some(true);
                what += &format!("the playbook {} on ", playbook.name);
                (
                    Order::Playbook {
                        name: playbook.name,
                        text: playbook.text,
                        target: target.clone(),
                        dry_run,
                        is_for_all,
                    },
                    is_banned,
                )
            }
        };
        let (errand, machine) = (self.errand(None, order), machine.as_deref());
        let fleet = match &self.call.app.source {
            Source::Fleet(fleet) if dry_run => {
                return fleet.results(fleet.send_quietly(self.caller, machine, &errand).await?).await;
            }
            Source::Fleet(fleet) => fleet,
            Source::Local(_) => {
                let result = aside(move || Ok(errand.perform())).await?;
                return Ok(Outcomes {
                    id: None,
                    machines: vec![Outcome::of(local::MACHINE, "this machine", Some(result))],
                });
            }
        };
        let mut deed = fleet.act(self.caller).await?;
        if let Some((id, is_banned)) = ban.zip(is_banned) {
            let change = |pack: &mut Pack| {
                pack.revoked.retain(|known| *known != id);
                pack.revoked.extend(is_banned.then(|| id.clone()));
                Ok(())
            };
            packs::amend(&mut deed, &format!("{} {id}", if is_banned { "revoked" } else { "lifted" }), change).await?;
        }
        if let Some(is_disabled) = disabled.filter(|_| route == "tool" && is_for_all) {
            let change = |pack: &mut Pack| {
                let _ = if is_disabled { pack.disabled.insert(target.clone()) } else { pack.disabled.remove(&target) };
                Ok(())
            };
            packs::amend(&mut deed, &format!("{what}{target}"), change).await?;
        }
        let sent = fleet.send(&mut deed.tx, machine, &errand, true).await?;
        let target = scabbard_core::secret::redact(&target, []);
        deed.commit(&format!("order.{route}"), &format!("{what}{target}, on {}", machine.unwrap_or("every machine")))
            .await?;
        fleet.results(sent).await
    }

    pub(super) async fn playbooks(self) -> Reply<Vec<Playbook>> {
        match &self.call.app.source {
            Source::Local(_) => aside(|| Ok(Playbook::all()?)).await,
            Source::Fleet(fleet) => Ok(Playbook::shipped_and(
                packs::read(&mut fleet.read(self.caller).await?, None).await?.terms.playbooks,
            )?),
        }
    }

    /// Its text may hold a webhook's URL.
    pub(super) fn shown(self, playbook: Playbook) -> Value {
        let text = if self.caller.has(scabbard_core::policy::Role::Admin) { playbook.text } else { String::new() };
        serde_json::json!(Playbook { text, ..playbook })
    }

    /// `record` is the act and its object, for a server's own chain.
    pub(super) async fn order(
        self,
        machine: &str,
        workspace: Option<String>,
        order: Order,
        record: Option<(&str, String)>,
    ) -> Reply<Value> {
        let errand = self.errand(workspace, order);
        match (&self.call.app.source, record) {
            (Source::Local(_), _) if machine == local::MACHINE => aside(move || Ok(errand.perform()?)).await,
            (Source::Local(_), _) => {
                Err(Failure::missing(Problem::new("there is no such machine").hint("a console's own is `local`")))
            }
            (Source::Fleet(fleet), None) => {
                fleet.result(fleet.send_quietly(self.caller, Some(machine), &errand).await?).await
            }
            (Source::Fleet(fleet), Some((act, what))) => {
                let mut deed = fleet.act(self.caller).await?;
                let sent = fleet.send(&mut deed.tx, Some(machine), &errand, false).await?;
                deed.commit(&format!("order.{act}"), &format!("{what}, on {machine}")).await?;
                fleet.result(sent).await
            }
        }
    }

    pub(super) fn errand(self, workspace: Option<String>, order: Order) -> Errand {
        Errand { by: self.by(), workspace, order }
    }

    /// As a machine's ledger names the caller.
    pub(super) fn by(self) -> String {
        match self.call.app.source {
            Source::Local(_) => format!("{} in the console", self.caller.name),
            Source::Fleet(_) => format!("{} of {}", self.caller.name, self.caller.tenant.name()),
        }
    }
}
