//! A run that has no command and no sandbox of its own: a gateway, an agent's hooks, or a program's own. It lasts as long
//! as its client.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use scabbard_core::Problem;
use scabbard_monitor::Monitor;
use scabbard_recovery::{Copy, Scope};
use scabbard_sandbox::Ending;
use scabbard_sandbox::process::Held;
use scabbard_store::{Remembered, State};
use tokio::signal::unix::{SignalKind, signal};

use super::Course;
use super::control::{Controls, Server};
use super::notify::Notifier;
use super::report::Report;
use crate::config::{Asking, Settings};
use crate::keeper::{self, Keeper};
use crate::origin::Origin;
use crate::place::Place;
use crate::summary::Summary;
use crate::supplier::finish_containment;
use crate::tools::Toolbox;
use crate::user::User;

/// For remote servers to hear that their sessions are over.
const FAREWELL: Duration = Duration::from_millis(200);

pub(crate) struct Alone<'a> {
    pub settings: &'a Settings,
    pub user: &'a User,
    pub place: &'a Place,
    pub state: &'a State,
    /// What the ledger calls the run.
    pub line: String,
    pub asking: Asking,
    pub agent: Option<Unconfined>,
}

/// An agent that only its hooks govern. The run ends with it, and it with a run that is killed.
pub(crate) struct Unconfined {
    pub name: String,
    pub process: Held,
    /// Its own folders, which hold memory.
    pub folders: Vec<PathBuf>,
}

pub(crate) struct Parts<'a> {
    pub toolbox: &'a Arc<Toolbox>,
    pub monitor: &'a Arc<Monitor>,
    pub keeper: &'a Keeper,
}

impl Alone<'_> {
    /// Runs `serve` as a run of its own. The checkpoints cover the settings' `others_write`.
    pub(crate) fn run(
        self,
        notice: fn(&str),
        serve: impl AsyncFnOnce(Parts) -> Result<(), Problem>,
    ) -> Result<Summary, Problem> {
        // The client is not sandboxed, and so may have read anything.
        let end = async { signalled().await.map(|_| 0) };
        self.run_until(end, true, notice, async |parts| serve(parts).await.map(|()| 0))
    }

    /// The same for work that a signal cuts short. `serve` returns its status.
    pub(crate) fn run_to_its_end(
        self,
        notice: fn(&str),
        serve: impl AsyncFnOnce(Parts) -> Result<u8, Problem>,
    ) -> Result<Summary, Problem> {
        self.run_until(async { signalled().await.map(|number| 128 + number) }, true, notice, serve)
    }

    /// The same within a program whose signals are its own. `private` says that the run starts with that label,
    /// and `serve` returns its status.
    pub(crate) fn run_within(
        self,
        private: bool,
        notice: fn(&str),
        serve: impl AsyncFnOnce(Parts) -> Result<u8, Problem>,
    ) -> Result<Summary, Problem> {
        self.run_until(std::future::pending(), private, notice, serve)
    }

    fn run_until(
        self,
        end: impl Future<Output = io::Result<u8>>,
        private: bool,
        notice: fn(&str),
        serve: impl AsyncFnOnce(Parts) -> Result<u8, Problem>,
    ) -> Result<Summary, Problem> {
        let Self { settings, user, place, state, line, asking, agent } = self;
        let (is_hooked, folders) = (agent.is_some(), agent.iter().flat_map(|agent| &agent.folders));
        let copies = folders.map(|folder| Copy { inside: folder.clone(), host: folder.clone() }).collect();
        let (policy, notice) =
            (settings.policy(state, &place.workspace)?, if settings.quiet { |_: &str| {} } else { notice });
        let remembered = if settings.flow.is_ci() { Vec::new() } else { Remembered::all(state, &place.workspace)? };
        let (recovery, mut writable) = (keeper::recovery(user, state), settings.others_write.clone());
        writable.extend(if writable.iter().any(|path| place.workspace.starts_with(path)) {
            place.roots()
        } else {
            Vec::new()
        });
        recovery.catch_up(&writable)?.iter().for_each(|text| notice(text));
        finish_containment(&recovery, &place.workspace)?.iter().for_each(|text| notice(text));
        let by_any = [writable.clone(), place.roots()].concat();
        let report = settings.flow.report.as_deref().map(|path| Report::prepare(path, &by_any)).transpose()?;
        let roots = settings.flow.webhook.as_ref().map(|_| user.authorities()).unwrap_or_default();
        let notifier = Notifier::new(settings, asking, (user, &by_any), &roots, place)?;
        let undo = (!settings.no_undo && !writable.is_empty()).then(|| settings.undo.clone());
        let file_labels = settings.file_labels && undo.is_some();
        let (workspace, hidden, home) = (place.workspace.clone(), vec![state.root().into()], user.real_home.clone());
        let mut found = recovery.start(
            Scope { workspace, writable, hidden, home, undo, copies, ..Scope::default() },
            file_labels,
            None,
        )?;
        settings.notices.iter().chain(&std::mem::take(&mut found.notices)).for_each(|text| notice(text));

        let course = Course { settings, user, place, state, asking, private };
        let monitor =
            course.begin(line, agent.as_ref().map(|agent| agent.name.clone()), policy, Vec::new(), remembered)?;
        let (origin, toolbox) =
            (Origin::of(place), Toolbox::new(settings, user, place, &recovery, &monitor, Some(notice)));
        toolbox.keep_read_only(&found.read_only);
        let result = Keeper::begin(found, &monitor).and_then(|keeper| {
            let failed = |error| Problem::new(format!("cannot start the supervisor: {error}"));
            let tasks = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(failed)?;
            let (stop, mut stopped) = tokio::sync::mpsc::unbounded_channel();
            monitor.on_stop(move |reason| drop(stop.send(reason.to_owned())));
            keeper.watch(None, &monitor)?;
            let (supplier, workspace) = (Arc::clone(toolbox.supplier()), place.workspace.clone());
            let server = Server::start(
                state,
                Controls { monitor: Arc::clone(&monitor), supplier, workspace, gates: None, is_hooked },
            )?;
            let ending = tasks.block_on(async {
                let parts = Parts { toolbox: &toolbox, monitor: &monitor, keeper: &keeper };
                let process = agent.as_ref().map(|agent| &agent.process);
                // When a hooked run's time is up, its token refuses all. A new supervisor would begin the time anew.
                let limit = settings.limits.time.filter(|_| !is_hooked);
                let ending = tokio::select! {
                    biased;
                    ended = end => ended.map(Ending::Exited).map_err(failed),
                    never = notifier.serve(&monitor, &notice) => match never {},
                    Some(()) = OptionFuture::from(process.map(Held::ended)) => Ok(Ending::Exited(0)),
                    Some(reason) = stopped.recv() => {
                        // Its next hook would only start a new run.
                        OptionFuture::from(process.map(Held::end)).await;
                        Ok(Ending::Killed(reason))
                    }
                    () = tokio::time::sleep(limit.unwrap_or_default()), if limit.is_some() => Ok(Ending::TimedOut),
                    served = serve(parts) => served.map(Ending::Exited),
                };
                let has_remote = settings.servers.values().any(|server| server.url.is_some());
                tokio::time::sleep(if has_remote { FAREWELL } else { Duration::ZERO }).await;
                ending
            });
            tasks.shutdown_background();
            drop(server);
            let notices =
                [toolbox.finish(), keeper.finish(&monitor)?, notifier.failures().into_iter().collect()].concat();
            Ok(Summary { notices, ..Summary::of(ending?, "") })
        });
        course.end((&monitor, toolbox.supplier()), result, origin.as_ref(), report)
    }
}

/// Returns the signal's number. Clients end their servers with one.
async fn signalled() -> io::Result<u8> {
    let [terminate, interrupt, hang_up] =
        [SignalKind::terminate(), SignalKind::interrupt(), SignalKind::hangup()].map(signal);
    let (mut terminate, mut interrupt, mut hang_up) = (terminate?, interrupt?, hang_up?);
    let kind = tokio::select! {
        _ = terminate.recv() => SignalKind::terminate(),
        _ = interrupt.recv() => SignalKind::interrupt(),
        _ = hang_up.recv() => SignalKind::hangup(),
    };
    Ok(kind.as_raw_value() as u8)
}
