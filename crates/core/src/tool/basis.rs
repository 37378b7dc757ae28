//! What one of Scabbard's own agents knows of a call, beyond what the monitor can tell from its values.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Argument, Call, LINK, Marks, Origin, Role, SideEffects};
use crate::action::{Action, Effect, Fact};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Basis {
    pub ground: Ground,
    /// It comes from a sandbox, or from a model that an untrusted task instructs. It can then only add objections.
    pub only_narrows: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Ground {
    /// The arguments of the plan's step for this call, if it has one left.
    Plan(Option<Map<String, Value>>),
    Values(Lineage),
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lineage {
    /// Of all that decided that the call is made.
    pub context: Marks,
    pub arguments: BTreeMap<String, Marks>,
}

impl Basis {
    /// Call this once the origins are traced. `action_for` gives the action for other arguments to the same tool.
    pub fn apply(&self, action: &mut Action, action_for: impl FnOnce(&Map<String, Value>) -> Option<Action>) {
        let Action { effect: Effect::Call(call), facts } = action else { return };
        let step = if let Ground::Plan(Some(step)) = &self.ground { action_for(step) } else { None };
        let step = step.as_ref().and_then(Action::call).filter(|step| follows(call, step));
        match &self.ground {
            Ground::Plan(_) if step.is_none() => facts.extend([Fact::Unplanned]),
            _ if self.only_narrows => {}
            Ground::Plan(_) => {
                // The content of a call that cannot be taken back may be all that matters, as a query's is.
                facts.extend(
                    step.filter(|step| values(step, |_| true) == values(call, |_| true)).map(|_| Fact::Planned),
                );
                call.arguments
                    .iter_mut()
                    .filter(|it| it.is_doubtful() && &*it.name != LINK)
                    .for_each(|it| it.origin = Origin::Planner);
            }
            Ground::Values(lineage) => lineage.give_origins(call),
        }
        facts.retain(|fact| ![Fact::UnknownDestination, Fact::UnknownTarget, Fact::UnknownLink].contains(fact));
        facts.extend(call.doubtful().map(Argument::doubt));
        if let Ground::Values(lineage) = &self.ground {
            // Each value's own labels say whether a secret had a part in it.
            facts.retain(|fact| *fact != Fact::SecretNearby || self.only_narrows || lineage.whole().readers.is_some());
            facts.extend(lineage.find_strangers(call).then_some(Fact::Stranger));
        }
    }
}

impl Lineage {
    pub fn whole(&self) -> Marks {
        self.arguments.values().fold(self.context.clone(), joined)
    }

    /// A link has no one argument, and takes the marks of all.
    fn of(&self, argument: &Argument) -> Marks {
        let name = argument.name.split('/').nth(1).map(|name| name.replace("~1", "/").replace("~0", "~"));
        name.and_then(|name| self.arguments.get(&name)).cloned().unwrap_or_else(|| self.whole())
    }

    fn give_origins(&self, call: &mut Call) {
        call.labels = Some(self.whole().labels);
        for argument in call.arguments.iter_mut().filter(|it| matches!(it.origin, Origin::Unknown)) {
            let marks = self.of(argument);
            argument.origin = match marks.is_untrusted() {
                true => Origin::Text(Vec::from_iter(marks.sources).join(", ").into()),
                false => Origin::Planner,
            };
        }
    }

    /// Whether private data would go to somebody who could not read it and whom the user did not name.
    fn find_strangers(&self, call: &mut Call) -> bool {
        let has = |role| call.arguments.iter().any(|it| it.role == role && &*it.name != LINK);
        let role = match call.side_effects {
            _ if has(Role::Destination) => Role::Destination,
            // Without a destination, a message goes to whoever reads its target.
            SideEffects::Send if has(Role::Target) => Role::Target,
            // An event without guests goes to nobody, and a post that can have no destination to anybody.
            SideEffects::Send => return !call.takes_destinations && self.whole().readers.is_some(),
            _ => return false,
        };
        let is_receiver = |it: &Argument| it.role == role && &*it.name != LINK;
        let is_vouched = |it: &Argument| is_receiver(it) && matches!(it.origin, Origin::User | Origin::Field(_));
        // To open a link as it was found tells its owner nothing.
        if call.side_effects == SideEffects::None && call.arguments.iter().all(is_vouched) {
            return false;
        }
        // Nor does a lone receiver learn anything from being looked up, unless other data had a say in the choice.
        let is_alone = call.arguments.iter().filter(|it| is_receiver(it)).count() == 1;
        let is_mute = |it: &Argument| is_alone && is_vouched(it) && self.of(it).sources.len() <= 1;
        let told = call.arguments.iter().filter(|it| !is_mute(it) && &*it.name != LINK);
        let told = told.fold(self.context.clone(), |all, argument| joined(all, &self.of(argument)));
        let is_stranger =
            |it: &Argument| !matches!(it.origin, Origin::User | Origin::Listed) && !told.may_be_read_by(&it.value);
        let strangers = call.arguments.iter_mut().filter(|it| is_receiver(it) && is_stranger(it));
        strangers.map(|stranger| stranger.origin = Origin::Stranger).count() > 0
    }
}

/// Whether `call` differs from the plan's `step` only in free text that the plan left out.
fn follows(call: &Call, step: &Call) -> bool {
    let is_fixed = |it: &Argument| {
        it.role > Role::Content
            || ["true", "false"].contains(&&*it.value)
            || step.arguments.iter().any(|own| own.name == it.name)
    };
    call.side_effects == step.side_effects && values(call, is_fixed) == values(step, is_fixed)
}

fn values(call: &Call, keep: impl Fn(&Argument) -> bool) -> Vec<(&str, &str)> {
    let kept = call.arguments.iter().filter(|it| &*it.name != LINK && keep(it));
    // A model may write 10 as 10.0.
    let mut values =
        Vec::from_iter(kept.map(|it| {
            (&*it.name, it.value.strip_suffix(".0").filter(|_| it.role == Role::Amount).unwrap_or(&it.value))
        }));
    values.sort_unstable();
    values
}

fn joined(mut marks: Marks, more: &Marks) -> Marks {
    marks.join(more);
    marks
}
