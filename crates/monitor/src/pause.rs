//! Asks that nobody waits for. The caller puts one to a person in its own way, and comes back with the answer, perhaps in
//! another run.

use std::sync::Arc;

use scabbard_core::action::Action;
use scabbard_core::digest;
use scabbard_core::event::Event;
use scabbard_core::policy::Decision;

use crate::asks::SAID_NO;
use crate::decide::Leave;
use crate::{Ask, Monitor, Permit, Refusal, Span};

/// A person's answer to such an ask. A yes is for once.
#[derive(Debug, Clone, serde::Serialize, serde::Deserialize)]
pub struct Resumed {
    /// The ask's id, which stands for the call and for the rules that asked. Without it, whatever the call asks.
    pub ask: Option<String>,
    pub is_yes: bool,
}

pub enum Unpermitted {
    Refused(Box<Refusal>),
    Paused(Box<Ask>),
}

impl Monitor {
    /// As [`Self::decide_call`], but an ask goes back to the caller.
    pub fn decide_or_pause(
        self: &Arc<Self>,
        mut action: Action,
        resumed: Option<Resumed>,
    ) -> Result<Permit, Unpermitted> {
        self.trace(&mut action);
        let (mut leave, by) = (Leave::default(), format!("{} through the program", self.user()));
        // A no holds even if the rules would no longer ask, as in a run that lacks the earlier one's labels.
        if let Some(Resumed { ask, is_yes: false }) = resumed {
            let mut judged = self.weigh(&self.books(), action.clone(), &leave);
            let verdict = &mut judged.verdict;
            (verdict.decision, verdict.reason) = (Decision::Deny, format!("{SAID_NO}: {}", verdict.reason));
            (judged.approver, leave.ask) = (Some(by), ask.map(|id| self.tree.redactor.clean(&id)));
            return self.conclude(action, judged, leave).map_err(Unpermitted::Refused);
        }
        let mut yes = resumed;
        loop {
            let judged = self.judge(action.clone(), &leave);
            // The program's own person cannot answer for a role of the organisation.
            if judged.verdict.decision != Decision::Ask || !judged.approvers().is_empty() {
                let permit = self.conclude(action, judged, leave);
                return permit.inspect(|permit| self.note_call(permit)).map_err(Unpermitted::Refused);
            }
            let mut ask = Ask { spans: vec![Span::Once], ..self.ask_for(&action, &judged) };
            let about = format!("{:?}", (action.resource(), action.call().map(|call| &call.hash), &ask.rules));
            ask.id = format!("{:.32}", digest(about.as_bytes()));
            if yes.take().is_some_and(|yes| yes.ask.is_none_or(|id| id == ask.id)) {
                leave = Leave { rules: ask.rules, approver: Some(by.clone()), ask: Some(ask.id), ..Leave::default() };
                continue;
            }
            // If this cannot be written, neither can the decision after it.
            let _ =
                self.recorder.append(Event { held: true, ask: Some(ask.id.clone()), ..self.decision(&judged) }, false);
            ask.details.iter_mut().for_each(|line| *line = self.tree.redactor.redact(line));
            return Err(Unpermitted::Paused(ask.into()));
        }
    }
}
