//! Watches the ledger for the triggers of playbooks.

use std::collections::{HashMap, VecDeque};
use std::time::SystemTime;

use scabbard_core::Problem;
use scabbard_core::event::{Event, RUN_END};
use scabbard_runtime::Seat;

use super::{On, Playbook, Response, Review, Trigger};
use crate::tail::Tail;

pub struct Watch {
    tail: Tail,
    /// By the run and the playbook: the times of the latest events that fit, or none once it was set off.
    counted: HashMap<(String, String), Option<VecDeque<SystemTime>>>,
}

impl Watch {
    pub fn from_now() -> Result<Self, Problem> {
        Ok(Self { tail: Tail::from_now(&scabbard_runtime::state()?)?.0, counted: HashMap::new() })
    }

    /// Answers what has happened since the last call. A playbook is set off once in a run.
    pub fn look(
        &mut self,
        playbooks: &[Playbook],
        dry_run: bool,
        tell: &dyn Fn(Result<Review, Problem>),
    ) -> Result<(), Problem> {
        while let pieces @ [_, ..] = &self.tail.read()?[..] {
            for piece in pieces {
                self.tail.set(&piece.run, piece.lines.last().map(|(seq, _)| *seq));
                let lines = piece.lines.iter().filter(|_| !playbooks.is_empty());
                for event in lines.filter_map(|(_, line)| serde_json::from_str::<Event>(line).ok()) {
                    // What a response records must not set off another.
                    if event.upkeep {
                        self.tail.set(&piece.run, None);
                        break;
                    }
                    for playbook in playbooks.iter().filter(|playbook| self.is_set_off(playbook, &event)) {
                        let seat =
                            Seat { by: Some(format!("the playbook {}", playbook.name)), folder: Some("/".into()) };
                        let target = target_of(&event);
                        tell(seat.take(|| {
                            Response { cause: Some(&event), dry_run, ..Response::to(playbook, &target) }.carry_out()
                        }));
                    }
                    if event.action == RUN_END {
                        self.counted.retain(|(run, _), _| *run != event.run);
                    }
                }
            }
        }
        Ok(())
    }

    fn is_set_off(&mut self, playbook: &Playbook, event: &Event) -> bool {
        let trigger = &playbook.trigger;
        let Some(time) = humantime::parse_rfc3339(&event.time).ok().filter(|_| trigger.fits(event)) else {
            return false;
        };
        let counted = self.counted.entry((event.run.clone(), playbook.name.clone())).or_insert(Some(VecDeque::new()));
        let Some(times) = counted else { return false };
        times.retain(|earlier| time.duration_since(*earlier).unwrap_or_default() <= trigger.window());
        times.push_back(time);
        counted.take_if(|times| times.len() >= trigger.count.unwrap_or(1)).is_some()
    }
}

impl Trigger {
    fn fits(&self, event: &Event) -> bool {
        let rule = event.rule.as_deref().unwrap_or_default();
        let is_its_kind = match self.on {
            On::Person => false,
            // Agents retry their telemetry for as long as they run.
            On::Refusals => event.is_refusal() && !event.facts.iter().any(|fact| fact == "telemetry"),
            // A run that is killed loses its token too, so that alone shows nothing.
            On::RevokedUse => rule == "revoked-secret" || (rule == "revoked-token" && is_unended(&event.run)),
            On::Event => true,
        };
        is_its_kind
            && self.action.as_ref().is_none_or(|action| *action == event.action)
            && self.rule.as_ref().is_none_or(|wanted| wanted == rule)
            && self.label.as_ref().is_none_or(|label| event.labels.contains(label))
    }
}

fn is_unended(run: &str) -> bool {
    let milestones = scabbard_runtime::ledger()
        .and_then(|it| it.mentions(run, scabbard_store::Mention::Milestone, 0..u64::MAX, -64));
    milestones.is_ok_and(|events| events.iter().all(|event| event.action != "kill"))
}

/// What an event is about, as `scabbard revoke` takes it.
fn target_of(event: &Event) -> String {
    let secret = event.secrets.first().filter(|_| event.rule.as_deref() == Some("revoked-secret"));
    let version = event.output_hash.as_ref().filter(|_| event.action.starts_with("supply."));
    secret.or(version).or(event.entry.as_ref()).unwrap_or(&event.run).clone()
}
