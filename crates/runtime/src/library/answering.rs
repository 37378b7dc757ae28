//! Puts a run's asks to the program's own approver.

use std::collections::HashSet;
use std::convert::Infallible;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use scabbard_monitor::{Answer, Ask, Monitor};
use tokio::sync::watch;

pub trait Approver: Send + Sync {
    /// The ask's text may come from a tool or a model. The future is dropped if the ask is settled in another way.
    fn answer<'a>(&'a self, ask: &'a Ask) -> BoxFuture<'a, Answer>;
}

pub(super) struct Answering {
    approver: Arc<dyn Approver>,
    monitor: Arc<Monitor>,
    /// The asks that the approver has.
    taken: watch::Sender<HashSet<String>>,
}

/// Gives an ask back, for whoever else is waiting.
struct Taken<'a>(&'a Answering, Ask);

impl Answering {
    pub(super) fn new(approver: Arc<dyn Approver>, monitor: &Arc<Monitor>) -> Self {
        Self { approver, monitor: Arc::clone(monitor), taken: watch::Sender::default() }
    }

    /// Sees to the asks that `work` may cause for as long as it takes, so the approver is called by whoever waits for it.
    pub(super) async fn meanwhile<T>(&self, is_its: impl Fn(&Ask) -> bool, work: impl Future<Output = T>) -> T {
        tokio::select! { biased; done = work => done, never = self.serve(is_its) => match never {} }
    }

    async fn serve(&self, is_its: impl Fn(&Ask) -> bool) -> Infallible {
        let (mut new, mut freed) = (self.monitor.new_asks(), self.taken.subscribe());
        loop {
            let take = |ask: &Ask| {
                ask.approvers.is_empty() && is_its(ask) && self.taken.send_if_modified(|all| all.insert(ask.id.clone()))
            };
            let Some(Taken(_, ask)) = &self.monitor.asks().into_iter().find(take).map(|ask| Taken(self, ask)) else {
                tokio::select! { _ = new.changed() => {}, _ = freed.changed() => {} }
                continue;
            };
            let answer = match self.approver.answer(ask).await {
                // The ask may allow no yes that lasts.
                Answer::Yes(Some(span)) => Answer::Yes(ask.spans.iter().copied().filter(|it| *it <= span).max()),
                other => other,
            };
            let give = |answer| self.monitor.answer(&ask.id, answer, "through the program's approver");
            let _ = give(answer).or_else(|_| give(Answer::No));
        }
    }
}

impl Drop for Taken<'_> {
    fn drop(&mut self) {
        self.0.taken.send_modify(|all| _ = all.remove(&self.1.id));
    }
}
