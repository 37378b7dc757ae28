//! What a person's answer does.

use scabbard_core::Problem;
use scabbard_core::event::Event;
use scabbard_store::Remembered;
use serde::{Deserialize, Serialize};

use crate::asks::{QUESTION, Resolution, SAID_NO, Span, Subject};
use crate::{Ask, Monitor, recorder};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Answer {
    /// Without a span, the ask's usual one.
    Yes(Option<Span>),
    No,
    /// No, and end the run.
    Stop,
}

impl Monitor {
    /// Answers the agent's question `id` in words, which then count as named by the user.
    pub fn reply(&self, id: &str, text: &str, by: &str) -> Result<Ask, Problem> {
        if !self.asks().iter().any(|ask| ask.id == id && ask.action == QUESTION) {
            return Err(Problem::new(format!("the ask {id} is no question")).hint("approve it without --reply"));
        }
        self.hear(text);
        self.books().replies.insert(id.into(), text.into());
        self.answer_as(id, Answer::Yes(None), by.into(), false)
    }

    /// Answers the ask `id`, and returns it. `how` says by which way the user did, for the ledger.
    pub fn answer(&self, id: &str, answer: Answer, how: &str) -> Result<Ask, Problem> {
        self.answer_as(id, answer, format!("{} {how}", self.tree.setup.user), false)
    }

    /// The same for anyone. `is_attested` says that the organisation vouches that they may answer this ask.
    pub fn answer_as(&self, id: &str, answer: Answer, by: String, is_attested: bool) -> Result<Ask, Problem> {
        let gone =
            || Problem::new(format!("the ask {id} is no longer waiting")).hint("`scabbard approvals` lists them");
        let (ask, covers, is_offer, monitor) = {
            let mut books = self.books();
            books.expire();
            let waiting = books.waiting.iter().find(|waiting| waiting.ask.id == id).ok_or_else(gone)?;
            let is_offer = matches!(waiting.subject, Subject::Offer);
            (waiting.ask.clone(), waiting.covers.clone(), is_offer, waiting.monitor.clone())
        };
        let span = match answer {
            Answer::Yes(span) => span.or(ask.spans.first().copied()),
            Answer::No | Answer::Stop => None,
        };
        if let Some(approver) = ask.approvers.first().filter(|_| span.is_some() && !is_attested) {
            let problem = Problem::new(format!("a yes to this must come from {approver}"));
            return Err(problem.hint("they find it in the organisation's console"));
        }
        if let Some(span) = span.filter(|span| !ask.spans.contains(span)) {
            let possible: Vec<_> = ask.spans.iter().map(|span| span.words()).collect();
            let problem = Problem::new(format!("this cannot be approved {}", span.words()));
            return Err(problem.hint(format!("approve it {}", possible.join(", or "))));
        }
        // This comes first, so that the ask is still waiting if it fails.
        let remembered = covers.clone().filter(|_| span == Some(Span::Always) || (is_offer && answer == Answer::No));
        let remembered =
            remembered.map(|covers| Remembered::new(ask.rules.clone(), covers, span.is_none(), recorder::timestamp()));
        remembered.iter().try_for_each(|answer| answer.keep(&self.tree.setup.state, &self.tree.setup.workspace))?;
        let lasting = covers.filter(|_| span > Some(Span::Once));
        let token =
            lasting.map(|covers| self.stand(ask.rules.clone(), covers, &by, remembered.map(|answer| answer.id)));
        let capability = token.transpose()?;

        let mut books = self.books();
        let resource = self
            .tree
            .redactor
            .veil_if(books.flow.labels, ask.covers.as_ref().filter(|_| capability.is_some()).unwrap_or(&ask.resource));
        monitor.recorder.defer(Event {
            reason: Some(span.map_or("no".into(), |span| format!("yes, {}", span.words()))),
            ask: Some(id.into()),
            approver: Some(by.clone()),
            capability,
            ..monitor.event_in(&books, "answer", resource)
        });
        let place = books.waiting.iter().position(|waiting| waiting.ask.id == id);
        let waiting = place.map(|place| books.waiting.remove(place));
        if span.is_none() {
            waiting.iter().for_each(|waiting| books.noes.add(&waiting.key, SAID_NO));
        }
        drop(books);
        if answer == Answer::Stop {
            self.root().kill(&by);
        }
        let resolution = match span {
            Some(Span::Once) => Resolution::Once(by),
            Some(_) => Resolution::Again,
            None => Resolution::No { rule: None, why: SAID_NO.into(), by: Some(by) },
        };
        let was_waiting = waiting.map(|waiting| waiting.resolved.send_replace(Some(resolution))).is_some();
        self.reconsider();
        if was_waiting || span != Some(Span::Once) { Ok(ask) } else { Err(gone()) }
    }
}
