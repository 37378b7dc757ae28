//! Tells of each new ask: on standard error, by the user's command, and by their webhook.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::convert::Infallible;
use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use scabbard_core::Problem;
use scabbard_egress::Webhook;
use scabbard_monitor::{Ask, Monitor, Span};
use serde_json::json;

use crate::config::{Asking, Settings};
use crate::outside;
use crate::place::Place;
use crate::user::User;

const PATIENCE: Duration = Duration::from_secs(10);
/// Twice as many as can be waiting. Any that this drops is long settled.
const MOST_QUEUED: usize = 128;

pub(crate) struct Notifier {
    command: Option<Arc<Mutex<Command>>>,
    webhook: Option<Webhook>,
    waits: bool,
    workspace: String,
    failures: RefCell<BTreeSet<String>>,
}

impl Notifier {
    pub(crate) fn new(
        settings: &Settings,
        asking: Asking,
        (user, writable): (&User, &[PathBuf]),
        roots: &[u8],
        place: &Place,
    ) -> Result<Self, Problem> {
        let command = settings
            .flow
            .notify
            .as_ref()
            .map(|words| outside::command(words, user, &[writable, &settings.others_write].concat()));
        let webhook =
            settings.flow.webhook.as_ref().map(|url| Webhook::new(url, settings.resolve.clone(), roots.into()));
        Ok(Self {
            command: command
                .transpose()
                .map_err(|problem| problem.within("--notify"))?
                .map(|command| Arc::new(command.into())),
            webhook: webhook.transpose().map_err(|problem| problem.within("--webhook"))?,
            waits: asking == Asking::Wait,
            workspace: place.workspace.to_string_lossy().into_owned(),
            failures: RefCell::default(),
        })
    }

    pub(crate) async fn serve(&self, monitor: &Monitor, notice: &dyn Fn(&str)) -> Infallible {
        let (queue, mut asks) = tokio::sync::mpsc::channel(MOST_QUEUED);
        monitor.notify_with(move |ask| drop(queue.try_send(ask.clone())));
        // A line would break into what the agent draws.
        let has_screen = std::io::stderr().is_terminal();
        if self.waits && has_screen {
            notice("questions wait for an answer from another terminal; `scabbard approvals` lists them");
        }
        while let Some(ask) = asks.recv().await {
            if let Some(approver) = ask.approvers.first().filter(|_| !has_screen) {
                notice(&format!("ask {} waits for {approver}: {:.200}", ask.id, ask.resource));
            } else if self.waits && !has_screen {
                let span = ask
                    .spans
                    .first()
                    .filter(|span| **span != Span::Once)
                    .map(|span| format!(", which says yes {}", span.words()));
                notice(&format!(
                    "waiting for `scabbard approve {}`{}: {:.200}",
                    ask.id,
                    span.unwrap_or_default(),
                    ask.resource
                ));
            }
            let (by_command, by_webhook) = tokio::join!(self.run_command(&ask), self.post(&ask));
            for failure in by_command.into_iter().chain(by_webhook) {
                // A service may not end for weeks.
                if has_screen {
                    self.failures.borrow_mut().insert(failure);
                } else {
                    notice(&failure);
                }
            }
        }
        std::future::pending().await
    }

    pub(crate) fn failures(&self) -> BTreeSet<String> {
        self.failures.take()
    }

    async fn run_command(&self, ask: &Ask) -> Option<String> {
        let (command, id, json) = (Arc::clone(self.command.as_ref()?), ask.id.clone(), self.message(ask) + "\n");
        let run = move || {
            let mut command = command.lock().unwrap_or_else(PoisonError::into_inner);
            outside::output(command.env("SCABBARD_ASK", id), &json, PATIENCE)
        };
        let error = tokio::task::spawn_blocking(run).await.ok()?.err()?;
        Some(format!("the notify command failed: {error}"))
    }

    async fn post(&self, ask: &Ask) -> Option<String> {
        let cause = self.webhook.as_ref()?.post(self.message(ask)).await.err()?;
        Some(format!("the webhook failed: {cause}"))
    }

    /// Chat services show `text` and obey markup in it, so that holds no word of the sandbox's.
    fn message(&self, ask: &Ask) -> String {
        let Ask { id, run, time, action, resource, rules, reasons, spans, .. } = ask;
        let text = format!("Scabbard: run {run} asks about a {action}. `scabbard approvals {id}` shows it.");
        let message = json!({
            "v": 1, "id": id, "run": run, "time": time, "workspace": self.workspace, "action": action,
            "resource": resource, "rules": rules, "reasons": reasons, "spans": spans, "text": text,
        });
        message.to_string()
    }
}
