//! `scabbard skill`.

use std::collections::BTreeSet;

use scabbard_runtime::{Admitting, Kind, Problem};

use crate::admission::{self, conclude};
use crate::arguments::{Named, Skill, Update};
use crate::{printer, rollout, signing};

pub(crate) fn execute(command: Skill) -> Result<u8, Problem> {
    match command {
        Skill::Add { source, path, how: flags } => {
            let mut how = Admitting::from(&flags);
            how.path = path;
            Ok(conclude([admission::open()?.add_skill(&source, &how, &|it| flags.consent.approve(it))], ""))
        }
        Skill::Update(arguments) => update(&arguments),
        Skill::Remove(Named { name, user }) => {
            printer::notice(&admission::open()?.remove_skill(&name, user)?);
            Ok(0)
        }
        Skill::List { json } => {
            rollout::list(&admission::open()?.skills()?, json, "there is no skill here; `scabbard skill add` adds one");
            Ok(0)
        }
        Skill::Review { name, consent } => {
            let results = admission::open()?.review_skills(name.as_deref(), &|it| consent.approve(it))?;
            Ok(conclude(results, if name.is_some() { "" } else { "nothing waits for a review" }))
        }
        Skill::Sign(arguments) => signing::sign_skill(&arguments),
        Skill::Verify(arguments) => signing::verify_skill(*arguments),
    }
}

fn update(Update { name, how: flags }: &Update) -> Result<u8, Problem> {
    let supply = admission::open()?;
    let all: BTreeSet<_> = match name {
        Some(name) => [(name.clone(), flags.user)].into(),
        None => {
            let skills = supply.versions()?.into_iter().filter(|version| version.kind == Kind::Skill);
            skills.map(|skill| (skill.name, skill.scope == "user")).filter(|(_, own)| *own || !flags.user).collect()
        }
    };
    let each = |(name, for_user): (String, bool)| {
        let mut how = Admitting::from(flags);
        how.for_user = for_user;
        supply.update_skill(&name, &how, &|it| flags.consent.approve(it))
    };
    Ok(conclude(all.into_iter().map(each), "no skill was admitted here; `scabbard skill add` adds one"))
}
