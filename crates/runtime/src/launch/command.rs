//! A command that a program's run starts in a sandbox. It is a run within that one, and its requests are judged as such.

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use scabbard_core::Problem;
use scabbard_core::label::Label;
use scabbard_core::policy::Policy;
use scabbard_monitor::{Monitor, RunStart};
use scabbard_sandbox::Ending;
use tokio::sync::{oneshot, watch};

use super::Launches;
use super::enclosure::{Enclosure, Tenant};
use crate::blueprint::command_line;
use crate::config::Settings;
use crate::summary::{FAILED, Summary};

/// What all of a run's commands share.
#[derive(Clone)]
pub(crate) struct Commands {
    pub launches: Arc<Launches>,
    pub settings: Arc<Settings>,
    /// Its sender goes when the run ends.
    pub run_is_going: watch::Receiver<()>,
}

impl Commands {
    /// The command is killed if this is dropped.
    pub(crate) async fn run(
        &self,
        parent: &Arc<Monitor>,
        arguments: Vec<OsString>,
        streams: [OwnedFd; 3],
    ) -> Result<Summary, Problem> {
        let (command, policy, (agent, task, plan, lifetime, max_upload)) =
            (command_line(&arguments), Policy::new(&[])?, Default::default());
        let start = RunStart { command, agent, task, policy, plan, autonomy: u8::MAX, lifetime, max_upload };
        let (monitor, this, (mut done, ended)) = (parent.branch(None, start)?, self.clone(), oneshot::channel());
        self.launches.spawn("command", move || {
            let result = this.supervise(&monitor, arguments, streams, &mut done);
            let (status, reason) = match &result {
                Ok(summary) => (summary.status, summary.reason()),
                Err(problem) => (FAILED, Some(problem.in_short())),
            };
            monitor.end_conversation();
            let finished = monitor.finish(Some(status), reason.as_deref());
            let _ = done.send(finished.and(result));
        })?;
        ended.await.map_err(|_| Problem::new("the command's supervisor has failed"))?
    }

    fn supervise(
        mut self,
        monitor: &Arc<Monitor>,
        arguments: Vec<OsString>,
        streams: [OwnedFd; 3],
        done: &mut oneshot::Sender<Result<Summary, Problem>>,
    ) -> Result<Summary, Problem> {
        let (launches, program) = (&*self.launches, arguments.first().cloned().unwrap_or_default());
        let enclosure = Enclosure::plan(launches, Settings::clone(&self.settings), arguments, &launches.place, true)?;
        monitor.label(Label::Private, "the workspace");
        for (name, value) in &enclosure.outermost.exposed {
            monitor.keep_secret(value);
            monitor.label(Label::Secret, &format!("the variable {name}"));
        }
        let (held, tell) = ("command".into(), &*launches.notice);
        let tenant = Tenant { monitor: Arc::clone(monitor), is_a_server: false, held, streams, tell };
        let ending = enclosure.run(
            tenant,
            |_, _| Ok(()),
            async |going, stopper| {
                let give_up = async {
                    tokio::select! { () = done.closed() => {}, _ = self.run_is_going.changed() => {} }
                    stopper.kill("the program gave it up".into());
                    std::future::pending().await
                };
                tokio::select! { ending = going => ending.map(Some), never = give_up => never }
            },
        )?;
        let ending = ending.unwrap_or_else(|| Ending::Killed("its run has ended".into()));
        Ok(Summary { run: monitor.run().into(), ..Summary::of(ending, &program.to_string_lossy()) })
    }
}
