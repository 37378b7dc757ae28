//! The routes that only an organisation's server has.

use scabbard_core::Problem;
use scabbard_core::policy::Role;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Asking, said};
use crate::caller::Kind;
use crate::fleet::credentials::{self, Wish};
use crate::fleet::machines::{self, Machine, Which};
use crate::fleet::settings::Settings;
use crate::fleet::{alerts, packs, relay, skills};
use crate::http::{Failure, Reply};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Issuing {
    name: String,
    roles: Vec<Role>,
    lifetime: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Enrolling {
    owner: String,
    lifetime: Option<String>,
}

impl Asking<'_> {
    pub(super) async fn of_team(self, route: &str) -> Reply<Value> {
        let (Self { call, caller }, fleet) = (self, self.call.fleet()?);
        let (read, act, id) = (|| fleet.read(caller), || fleet.act(caller), call.value("id"));
        let machine = call.value("machine");
        Ok(match route {
            "outcomes" => {
                let found = Some(relay::outcomes(&mut read().await?, &id).await?).filter(|it| !it.machines.is_empty());
                json!(found.ok_or_else(|| Failure::missing(Problem::new("there is no such order")))?)
            }
            "machines" => machines::find(&mut read().await?, Which::All).await?.iter().map(Machine::view).collect(),
            "remove" => machines::remove(fleet.act_on(caller, &machine).await?, &machine)
                .await
                .map(|()| said("removed the machine"))?,
            "enrol" => {
                let Enrolling { owner, lifetime } = call.json()?;
                let wish = Wish::lasting(Kind::Enrolment, &owner, lifetime.as_deref().unwrap_or("1d"))?;
                json!(credentials::grant(act().await?, wish).await?)
            }
            "tokens" => credentials::list(&mut read().await?).await?.into(),
            "issue" => {
                let Issuing { name, roles, lifetime } = call.json()?;
                let wish = Wish::token(&name, &roles, lifetime.as_deref().unwrap_or("30d"))?;
                json!(credentials::grant(act().await?, wish).await?)
            }
            "withdraw" => credentials::withdraw(act().await?, &id).await.map(|()| said("withdrew the token"))?,
            "settings" => json!(fleet.settings(&caller.tenant).await?.shown()),
            "configure" => call.json::<Settings>()?.save(act().await?).await.map(|()| said("saved the settings"))?,
            "pack" => {
                let mut tx = read().await?;
                let mut pack = packs::read(&mut tx, call.parsed("version")?).await?;
                // A playbook's text may hold a webhook's URL.
                pack.terms.playbooks.values_mut().filter(|_| !caller.has(Role::Admin)).for_each(String::clear);
                let history = packs::history(&mut tx).await?;
                json!({"pack": pack, "history": history})
            }
            "preview" => fleet.preview(caller, call.json()?).await?,
            "publish" => said(format!(
                "published version {}",
                fleet.publish(caller, call.json()?, call.parsed("version")?).await?
            )),
            "skills" => skills::list(&mut read().await?).await?,
            "approve" => said(skills::approve(act().await?, &call.value("name"), call.json()?).await?),
            "roll" => said(skills::roll(act().await?, &call.value("name"), &call.value("how")).await?),
            "alerts" => alerts::list(&mut read().await?).await?.into(),
            "close" => alerts::close(fleet, caller, &id).await.map(|()| said("closed the alert"))?,
            "verify" => fleet.verify(caller).await?,
            "prune" => said(format!("events pruned: {}", fleet.prune(&caller.tenant, &caller.name).await?)),
            "join" => json!(fleet.join(caller, call.bearer(), call.json()?).await?),
            "leave" => fleet.leave(caller).await.map(|()| said("noted"))?,
            "poll" => json!(fleet.poll(caller, call.json()?).await?),
            "reply" => fleet.reply(caller, call.json()?).await.map(|()| said("noted"))?,
            "status" => fleet.report(caller, call.json()?).await.map(|()| said("noted"))?,
            "ingest" => json!(fleet.ingest(caller, &call.body).await?),
            "compare" => json!(fleet.compare(caller, call.json()?).await?),
            _ => return Err(Failure::unavailable(format!("the route {route} has no handler"))),
        })
    }
}
