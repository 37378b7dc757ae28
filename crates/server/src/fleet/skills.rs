//! The skills that a tenant approves, and their canaries. They travel in the pack.

use std::collections::BTreeMap;

use scabbard_core::Problem;
use scabbard_runtime::Ban;
use scabbard_runtime::organisation::{FleetSkill, Pack, SkillVersion};
use scabbard_team::wire::Status;
use serde::Deserialize;
use serde_json::{Value, json};

use super::alerts::Alert;
use super::credentials::check_name;
use super::machines::{self, Which};
use super::{Deed, Fleet, packs};
use crate::caller::Caller;
use crate::db::Tx;
use crate::http::{Failure, Reply};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Approving {
    hash: String,
    source: Option<String>,
    share: Option<u8>,
}

/// A version as a machine reports it.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Reported {
    name: String,
    hash: String,
    version: Option<String>,
    state: String,
    reason: Option<String>,
    runs: u32,
    runs_with_refusals: u32,
    runs_with_errors: u32,
}

#[derive(Default, serde::Serialize)]
struct Spread {
    name: String,
    hash: String,
    version: Option<String>,
    /// How many machines have it in each state.
    machines: BTreeMap<String, u64>,
    runs: u64,
    runs_with_refusals: u64,
    runs_with_errors: u64,
}

pub(crate) async fn list(tx: &mut Tx) -> Reply<Value> {
    let (pack, mut seen) = (packs::read(tx, None).await?, BTreeMap::new());
    for it in machines::find(tx, Which::All).await?.iter().flat_map(|machine| reported(&machine.status)) {
        let new = || Spread {
            name: it.name.clone(),
            hash: it.hash.clone(),
            version: it.version.clone(),
            ..Spread::default()
        };
        let spread = seen.entry((it.name.clone(), it.hash.clone())).or_insert_with(new);
        *spread.machines.entry(it.state).or_default() += 1;
        spread.runs += u64::from(it.runs);
        spread.runs_with_refusals += u64::from(it.runs_with_refusals);
        spread.runs_with_errors += u64::from(it.runs_with_errors);
    }
    let seen = Vec::from_iter(seen.into_values());
    Ok(
        json!({"approved": pack.skills, "seen": seen, "revoked": pack.revoked, "only_approved": pack.terms.only_approved_skills}),
    )
}

pub(crate) async fn approve(mut deed: Deed, name: &str, Approving { hash, source, share }: Approving) -> Reply<String> {
    let (name, bad) = (
        check_name(name)?,
        Problem::new("this is not the hash of a skill")
            .hint("give sha256:…, as `scabbard skill list --json` prints it"),
    );
    let hash = Ban::spell(&hash).filter(|id| id.starts_with("sha256:")).ok_or(bad)?;
    if share.is_some_and(|share| share > 100) {
        return Err(Problem::new("this is not a share of the machines").hint("give a percentage from 0 to 100").into());
    }
    let what = share.map_or_else(
        || format!("{name} {hash}"),
        |share| format!("{name} {hash}, as a canary on {share}% of the machines"),
    );
    let version = SkillVersion { hash, source: source.filter(|source| !source.trim().is_empty()) };
    let change = |pack: &mut Pack| {
        let stable =
            pack.skills.get(name).map(|known| known.stable.clone()).filter(|stable| stable.hash != version.hash);
        let skill = match (share, stable) {
            (None, _) => FleetSkill { stable: version, canary: None, share: 0 },
            (Some(share), Some(stable)) => FleetSkill { stable, canary: Some(version), share },
            (Some(_), None) => {
                return Err(Failure::conflict(
                    Problem::new("a canary needs another version that is stable").hint("leave out the share"),
                ));
            }
        };
        pack.skills.insert(name.into(), skill);
        Ok(())
    };
    packs::amend(&mut deed, &format!("approved {name}"), change).await?;
    deed.commit("skill.approve", &what).await.map(|()| format!("approved {what}"))
}

pub(crate) async fn roll(mut deed: Deed, name: &str, how: &str) -> Reply<String> {
    let done = [
        ("promote", "promoted the canary of"),
        ("back", "rolled back the canary of"),
        ("remove", "withdrew the approval of"),
    ];
    let done = done
        .into_iter()
        .find(|(own, _)| *own == how)
        .ok_or(Problem::new("a skill cannot go that way").hint("use promote, back or remove"))?;
    let what = format!("{} {name}", done.1);
    let change = |pack: &mut Pack| {
        let skill =
            pack.skills.remove(name).ok_or_else(|| Failure::missing(Problem::new("no such skill is approved")))?;
        let stable = match (how, skill.canary) {
            ("remove", _) => return Ok(()),
            (_, None) => return Err(Failure::conflict(Problem::new("the skill has no canary"))),
            ("promote", Some(canary)) => canary,
            _ => skill.stable,
        };
        pack.skills.insert(name.into(), FleetSkill { stable, canary: None, share: 0 });
        Ok(())
    };
    packs::amend(&mut deed, &what, change).await?;
    deed.commit(&format!("skill.{how}"), name).await.map(|()| what)
}

/// A canary that one machine has rolled back is rolled back on all.
pub(super) async fn heed(fleet: &Fleet, caller: &Caller, status: &Status) -> Reply<()> {
    let failed = Vec::from_iter(reported(status).filter(|it| ["rolled-back", "revoked"].contains(&it.state.as_str())));
    let find = |pack: Pack| {
        let is_canary = |it: &&Reported| {
            pack.skills.get(&it.name).and_then(|skill| skill.canary.as_ref()).is_some_and(|own| own.hash == it.hash)
        };
        failed.iter().find(is_canary)
    };
    if failed.is_empty() || find(packs::read(&mut fleet.read(caller).await?, None).await?).is_none() {
        return Ok(());
    }
    let mut deed = fleet.act(caller).await?;
    let Some(it) = find(packs::read(&mut deed.tx, None).await?) else { return Ok(()) };
    let text = format!(
        "the canary of {} was rolled back on every machine: {}",
        it.name,
        it.reason.as_deref().unwrap_or(&it.state)
    );
    Alert { detail: json!({"target": it.hash}), ..Alert::about(caller, "rollout", text) }
        .raise(&mut deed.tx, &it.hash)
        .await?;
    roll(deed, &it.name, "back").await.map(drop)
}

fn reported(status: &Status) -> impl Iterator<Item = Reported> {
    status.skills.iter().take(1000).filter_map(|value| Reported::deserialize(value).ok())
}
