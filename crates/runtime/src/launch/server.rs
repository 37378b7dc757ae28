//! A local tool server in a sandbox of its own, with a thread that supervises it.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, PipeReader, Read};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use futures_util::future::BoxFuture;
use scabbard_core::Problem;
use scabbard_core::secret::redact;
use scabbard_mcp::{Reach, Way};
use scabbard_sandbox::files::Folder;
use scabbard_sandbox::{Content, Control, Ending, Mount};
use tokio::net::unix::pipe;
use tokio::sync::oneshot;

use super::enclosure::{Enclosure, Tenant};
use super::launches::{Launches, failed};
use super::variables::{DATA_FOLDER, Variables};
use super::wasm::Runner;
use crate::blueprint::Blueprint;
use crate::config::ServerSettings;
use crate::place::Place;
use crate::summary::Summary;
use crate::supplier::Use;

/// How long it has once its input is closed, and again once it has been asked to end.
const GRACE: Duration = Duration::from_secs(1);
const LINES_KEPT: usize = 5;

/// All that it takes to start one server.
#[derive(Clone)]
pub(crate) struct Launch {
    pub server: ServerSettings,
    pub launches: Arc<Launches>,
    /// Its version, unless it is only being installed or tried.
    pub using: Option<Arc<Use>>,
}

type Started = oneshot::Sender<Result<Vec<String>, Problem>>;

impl Reach for Launch {
    fn open(&self) -> BoxFuture<'_, Result<(Way, Vec<String>), Problem>> {
        Box::pin(async {
            let ((stdin, input), (output, stdout)) = (io::pipe().map_err(failed)?, io::pipe().map_err(failed)?);
            let (input, output) =
                (pipe::Sender::from_owned_fd(input.into()), pipe::Receiver::from_owned_fd(output.into()));
            let ((life, dropped), (started, is_started), this) =
                (oneshot::channel::<()>(), oneshot::channel(), self.clone());
            let runner = Runner::of(&self.server, &self.launches.state)?.map(Arc::new);
            let its_runner = runner.clone();
            let supervise = move || {
                let mut started = Some(started);
                match (
                    this.supervise([stdin.into(), stdout.into()], its_runner.as_deref(), &mut started, dropped),
                    started,
                ) {
                    (Err(problem), Some(started)) => drop(started.send(Err(problem))),
                    (Err(problem), None) => this.tell(&problem.to_string()),
                    (Ok(()), _) => {}
                }
            };
            self.launches.spawn("server", supervise)?;
            let secrets = is_started.await.map_err(|error| failed(io::Error::other(error)))??;
            let (input, mut output) = (Box::new(input.map_err(failed)?), Box::new(output.map_err(failed)?));
            if let Some(runner) = runner {
                runner.cache.hear(&mut output, |text| self.tell(text)).await?;
            }
            Ok((Way::Process { input, output, life: Box::new(life) }, secrets))
        })
    }
}

impl Launch {
    fn supervise(
        &self,
        [stdin, stdout]: [OwnedFd; 2],
        runner: Option<&Runner>,
        started: &mut Option<Started>,
        dropped: oneshot::Receiver<()>,
    ) -> Result<(), Problem> {
        let Launches { user, place, state, monitor, .. } = &*self.launches;
        let (mut settings, mut variables) = (self.server.sandbox.clone(), Variables::new(user));
        let mut arguments = self
            .server
            .command
            .iter()
            .map(|word| variables.fill(word).map(Into::into))
            .collect::<Result<Vec<_>, _>>()?;
        for (_, value) in &mut settings.set {
            *value = variables.fill(value)?;
        }
        if let Some(runner) = runner {
            arguments = runner.command(&arguments, &settings, self.server.folder.as_deref(), user)?;
        }
        let place = &Place { folder: self.server.folder.clone().unwrap_or(user.real_home.clone()), ..place.clone() };
        let mut enclosure =
            Enclosure::plan(&self.launches, settings, arguments, place, self.server.fetches_packages())?;
        let Enclosure { blueprint: Blueprint { view, .. }, mounts, command, outermost, .. } = &mut enclosure;
        let decoys = self.using.as_ref().map(|using| using.lay_decoys(view)).unwrap_or_default();
        mounts.extend(self.server.package_mount());
        let home = if self.server.is_the_projects { state.project(&place.workspace) } else { state.root().into() };
        let data = home.join("data").join(&self.server.name);
        std::fs::create_dir_all(&data).map_err(|error| Problem::io("create", &data, error))?;
        mounts.push(Mount::new(DATA_FOLDER, Content::Host { source: data.into(), writable: true }));
        runner.into_iter().for_each(|runner| runner.finish(mounts, command));

        let given = outermost.exposed.iter().map(|(_, value)| value.clone()).chain(variables.secrets);
        let secrets: Vec<_> = given.filter(|value| value.len() >= 8).collect();
        secrets.iter().for_each(|value| monitor.keep_secret(value));
        let monitor = monitor.for_server(&self.server.name, !view.writable.is_empty());
        let (errors, stderr) = io::pipe().map_err(failed)?;
        let log = self.follow_log(errors, secrets.clone())?;
        let tenant = Tenant {
            monitor: Arc::clone(&monitor),
            is_a_server: true,
            held: format!("server-{}", self.server.name),
            streams: [stdin, stdout, stderr.into()],
            tell: &|text| self.tell(text),
        };
        let built = |inside: &Folder, control: &Control| {
            let watch = |using| self.launches.supplier.watch_server(using, decoys, (inside, control), &monitor);
            self.using.as_ref().map_or(Ok(()), watch)
        };
        let ending = enclosure.run(tenant, built, async |mut run, stopper| {
            if started.take().is_none_or(|started| started.send(Ok(secrets)).is_err()) {
                return Ok(None);
            }
            // One that has crashed may be dropped before its status is in.
            let overstays = async {
                let _ = dropped.await;
                tokio::time::sleep(GRACE).await;
            };
            tokio::select! {
                ending = &mut run => return ending.map(Some),
                () = overstays => {}
            }
            let end = async {
                stopper.terminate();
                tokio::time::sleep(GRACE).await;
                stopper.kill(String::new());
                std::future::pending().await
            };
            tokio::select! { ending = run => ending.map(|_| None), never = end => never }
        })?;
        let program = self.server.command.first().cloned().unwrap_or_default();
        runner.map_or(Ok(()), |runner| runner.check_ending(ending.as_ref(), &self.server.name, &monitor))?;
        match ending {
            None | Some(Ending::Exited(0) | Ending::Killed(_)) => Ok(()),
            Some(ending) => {
                self.using.iter().for_each(|using| using.has_failed());
                let Summary { status, ending, .. } = Summary::of(ending, &program);
                let last = log.join().unwrap_or_default();
                let said =
                    if last.is_empty() { String::new() } else { format!(", after: {}", Vec::from(last).join(" | ")) };
                Err(ending.unwrap_or_else(|| Problem::new(format!("it ended with status {status}{said}"))))
            }
        }
    }

    /// The thread returns the last lines, unless they have been told.
    fn follow_log(&self, errors: PipeReader, secrets: Vec<String>) -> Result<JoinHandle<VecDeque<String>>, Problem> {
        let (log, name) = (self.launches.log, self.server.name.clone());
        let follow = move || {
            let (mut errors, mut line, mut last) = (BufReader::new(errors), Vec::new(), VecDeque::new());
            while errors.by_ref().take(4096).read_until(b'\n', &mut line).is_ok_and(|count| count > 0) {
                let text = redact(
                    String::from_utf8_lossy(&std::mem::take(&mut line)).trim_end(),
                    secrets.iter().map(String::as_str),
                );
                match log {
                    Some(log) => log(&format!("{name}: {text}")),
                    None => last.push_back(text),
                }
                last.drain(..last.len().saturating_sub(LINES_KEPT));
            }
            last
        };
        thread::Builder::new().name("log".into()).spawn(follow).map_err(failed)
    }

    fn tell(&self, text: &str) {
        (self.launches.notice)(&format!("the server {}: {}", self.server.name, text.replace("\n  hint:", ";")));
    }
}
