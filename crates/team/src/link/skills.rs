//! Gives the user the skills that the organisation has approved, in the version that this machine is to have.

use std::time::{Duration, Instant};

use scabbard_core::policy::ORGANISATION;
use scabbard_core::{Problem, digest};
use scabbard_runtime::organisation::{FleetSkill, SkillVersion};
use scabbard_runtime::{Admitting, Halt, Kind, Options, Seat, Steering, Supply, Version};

use super::Link;
use crate::lock;

/// A source that was away may be back.
const TRY_EVERY: Duration = Duration::from_secs(300);

#[derive(Default)]
pub(super) struct Skills {
    /// The version of the pack that was last followed, and when.
    followed: Option<(u64, Instant)>,
}

impl Skills {
    pub(super) fn follow(&mut self, link: &Link) {
        let is_done = |version| self.followed.is_some_and(|(own, time)| own == version && time.elapsed() < TRY_EVERY);
        let Some(it) = Some(lock(&link.organisation)).filter(|it| !is_done(it.pack.version)).map(|it| it.clone())
        else {
            return;
        };
        self.followed = Some((it.pack.version, Instant::now()));
        let is_current =
            |part: &String| part.strip_prefix("the skill ").is_none_or(|name| it.pack.skills.contains_key(name));
        lock(&link.problems).retain(|part, _| is_current(part));
        for (name, skill) in &it.pack.skills {
            let is_drawn = place(&it.membership.machine, name) < skill.share;
            link.note(&format!("the skill {name}"), seat().take(|| bring(name, skill, is_drawn)).as_ref().err());
            link.skills_changed();
        }
    }
}

/// The user's own skills.
pub(super) fn installed() -> Result<Vec<Version>, Problem> {
    let versions = seat().take(|| supply()?.versions())?;
    Ok(versions.into_iter().filter(|it| it.kind == Kind::Skill && it.scope == "user").collect())
}

fn bring(name: &str, skill: &FleetSkill, is_drawn: bool) -> Result<(), Problem> {
    let (supply, known) = (supply()?, installed()?);
    let state =
        |version: &SkillVersion| known.iter().find(|it| it.name == name && it.hash == version.hash).map(|it| it.state);
    let canary = skill.canary.as_ref().filter(|_| is_drawn);
    if canary.and_then(state).is_some_and(|state| state != "staged") {
        return Ok(());
    }
    let is_stray =
        |it: &&Version| it.name == name && ["staged", "canary"].contains(&it.state) && it.hash != skill.stable.hash;
    let stray = known.iter().find(is_stray).filter(|it| canary.is_none_or(|canary| canary.hash != it.hash));
    if stray.is_some() && skill.stable.source.is_some() {
        supply.steer(&format!("skill:{name}"), true, &Steering::Back)?;
    }
    let admit = |version: &SkillVersion, now| {
        let mut how = Admitting::default();
        (how.for_user, how.now, how.downgrade, how.hash) = (true, now, true, Some(version.hash.clone()));
        let admitted = version.source.as_ref().map(|source| supply.add_skill(source, &how, &|it| it.name == name));
        // The problem goes to the server, which must learn nothing of this machine's files by it.
        let is_remote = version.source.as_ref().is_some_and(|source| source.starts_with("https://"));
        let plain = || {
            Problem::new("its source cannot be read, or is not what your organisation approved")
                .hint("try it with `scabbard skill add`")
        };
        admitted
            .transpose()
            .map_err(|(Halt::Refused(problem) | Halt::Failed(problem))| if is_remote { problem } else { plain() })
    };
    if !matches!(state(&skill.stable), Some("stable" | "revoked")) {
        admit(&skill.stable, true)?;
    }
    // It is a canary here too, so that a violation takes it back at once.
    if canary.map(|canary| admit(canary, false)).transpose()?.flatten().is_some() && skill.stable.source.is_some() {
        supply.steer(&format!("skill:{name}"), true, &Steering::Start(Some("100%".into())))?;
    }
    Ok(())
}

/// From 0 to 99. A larger share keeps the machines of a smaller one.
fn place(machine: &str, skill: &str) -> u8 {
    let start = format!("{:.8}", digest(format!("{machine} {skill}").as_bytes()));
    (u32::from_str_radix(&start, 16).unwrap_or(0) % 100) as u8
}

fn seat() -> Seat {
    Seat { by: Some(ORGANISATION.into()), folder: Some("/".into()) }
}

fn supply() -> Result<Supply, Problem> {
    Supply::open(&Options::default(), |_| {}, |_| {})
}
