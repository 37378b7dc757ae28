//! Which past verdicts an organisation's new pack would change.

use scabbard_core::Problem;
use scabbard_core::event::Event;
use scabbard_core::policy::Policy;

use super::replay::{Changed, Replay, Replayer};
use crate::config::Settings;
use crate::organisation::Terms;

/// The machines' own rules are not known, so the old pack and the new are compared on the same recorded actions.
pub struct Preview {
    old: (Policy, Settings),
    new: (Policy, Settings),
}

impl Preview {
    pub fn new(old: &Terms, new: &Terms) -> Result<Self, Problem> {
        Ok(Self { old: old.alone()?, new: new.alone()? })
    }

    /// `events` are those of one run, from its first.
    pub fn add(&self, events: &[Event], replay: &mut Replay) {
        let Some(first) = events.first() else { return };
        let [old, new] = [&self.old, &self.new].map(|(policy, settings)| Replayer {
            policy,
            settings,
            settings_only: false,
            is_imposed: true,
        });
        let mut verdicts = Vec::new();
        old.each(first, events, |_, _, verdict, _| verdicts.push(verdict));
        let mut verdicts = verdicts.into_iter();
        new.each(first, events, |event, recorded, after, is_inexact| {
            let Some(old) = verdicts.next() else { return };
            // What was stricter than the old pack came from the machine's own rules, which stay.
            let is_the_packs = event.rule.as_deref().is_some_and(|rule| rule.starts_with(super::OF_ORGANISATION));
            let before = if is_the_packs { old.decision } else { old.decision.max(recorded) };
            let is_masked = before > old.decision && after.decision <= before;
            let is_changed = (after.decision, after.approver) != (old.decision, old.approver) && !is_masked;
            (replay.decisions, replay.inexact) = (replay.decisions + 1, replay.inexact + u64::from(is_inexact));
            replay.changed.extend(is_changed.then(|| Changed { event: event.clone(), before, after }));
        });
    }
}
