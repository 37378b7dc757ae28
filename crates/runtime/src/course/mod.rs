//! The first and the last steps of every outermost run, whether of a command or of a gateway.

mod alone;
mod control;
mod notify;
mod report;

use std::sync::Arc;
use std::time::Duration;

use scabbard_core::Problem;
use scabbard_core::label::Label;
use scabbard_core::policy::Policy;
use scabbard_monitor::{Monitor, RunStart, Setup};
use scabbard_store::{Remembered, State};

pub(crate) use self::alone::{Alone, Parts, Unconfined};
pub(crate) use self::control::{Controls, Gates, Server};
pub(crate) use self::notify::Notifier;
pub(crate) use self::report::{LEDGER_FILE, Report};
use crate::config::{Asking, Settings};
use crate::origin::Origin;
use crate::place::Place;
use crate::summary::{FAILED, REFUSED, Summary};
use crate::supplier::Supplier;
use crate::user::User;

/// A run's token outlasts its `--timeout` by this, in which the command can save its work.
pub(crate) const GRACE: Duration = Duration::from_secs(3);

pub(crate) struct Course<'a> {
    pub settings: &'a Settings,
    pub user: &'a User,
    pub place: &'a Place,
    pub state: &'a State,
    pub asking: Asking,
    /// The run starts with that label.
    pub private: bool,
}

impl Course<'_> {
    /// `secrets` are the values to keep out of the ledger.
    pub(crate) fn begin(
        &self,
        command: String,
        agent: Option<String>,
        policy: Policy,
        secrets: Vec<String>,
        remembered: Vec<Remembered>,
    ) -> Result<Arc<Monitor>, Problem> {
        let Settings { flow, limits, max_upload, .. } = self.settings;
        let setup = Setup {
            state: self.state.clone(),
            workspace: self.place.workspace.clone(),
            user: self.user.name(),
            secrets,
            private: self.private,
            observe: flow.observe,
            may_ask: self.asking != Asking::Deny,
            may_refer: flow.ask != Some(Asking::Deny),
            ask_timeout: flow.patience(self.asking),
            remembered,
        };
        let start = RunStart {
            command,
            agent,
            task: flow.task.clone(),
            policy,
            plan: flow.plan.clone(),
            autonomy: flow.autonomy(),
            lifetime: limits.time.map(|time| time + GRACE),
            max_upload: *max_upload,
        };
        let monitor = Monitor::begin(setup, start)?;
        monitor.disable_secrets(self.settings.disabled_secrets.clone());
        flow.untrusted.iter().for_each(|source| monitor.label(Label::Untrusted, source));
        flow.task.iter().filter(|_| flow.trusts_task()).for_each(|task| monitor.hear(task));
        Ok(monitor)
    }

    /// `origin` is the project's as it was at the start.
    pub(crate) fn end(
        &self,
        (monitor, supplier): (&Monitor, &Supplier),
        result: Result<Summary, Problem>,
        origin: Option<&Origin>,
        report: Option<Report>,
    ) -> Result<Summary, Problem> {
        let failed = result.is_err();
        let mut summary =
            result.unwrap_or_else(|problem| Summary { status: FAILED, ending: Some(problem), ..Summary::default() });
        (summary.run, summary.quiet, (summary.refusals, summary.observed)) =
            (monitor.run().into(), self.settings.quiet, monitor.refusals());
        if self.settings.flow.fail_on_refusal {
            summary.fail_if_refused();
        }
        if monitor.labels().has(Label::Untrusted) {
            let changed = Origin::note_change(origin, self.place, self.state);
            summary.notices.extend(changed.unwrap_or_else(|problem| Some(problem.to_string())));
        }
        let finished = monitor.finish(Some(summary.status), summary.reason().as_deref());
        // A signal, or a limit, says nothing of a skill.
        summary.notices.extend(supplier.finish(summary.ending.is_none() && (1..REFUSED).contains(&summary.status)));
        let reported = finished.and_then(|()| report.map(|report| report.write(&summary, self.state)).transpose());
        if let Some(problem) = summary.ending.take_if(|_| failed) {
            return Err(problem);
        }
        summary.notices.extend(reported?);
        Ok(summary)
    }
}
