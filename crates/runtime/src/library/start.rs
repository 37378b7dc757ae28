//! Starts a program's outermost run: with a monitor of its own, or within the run whose sandbox the program is in.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::thread::{self, JoinHandle};

use scabbard_core::Problem;
use scabbard_core::policy::Policy;
use scabbard_store::State;
use tokio::sync::{oneshot, watch};

use super::answering::Answering;
use super::command::Sandboxes;
use super::host::Host;
use super::line::{Line, Way, odd};
use super::order::{Branch, Order, Reply};
use super::screen::Screen;
use super::{Approver, Detector, Error, Shared};
use crate::blueprint::command_line;
use crate::config::{Asking, Options, ServerSettings, Settings, read_manifest};
use crate::course::{Alone, GRACE, Parts};
use crate::launch::Commands;
use crate::nest;
use crate::place::Place;
use crate::summary::Summary;
use crate::user::User;

/// The process that has runs of its own going, and how many.
static GOING: Mutex<(u32, usize)> = Mutex::new((0, 0));

/// What a program's run starts with.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Setup {
    /// As for `scabbard run`. The files, hosts and secrets are those of the commands that the run starts.
    pub options: Options,
    /// What the ledger calls the run. The default is the program's command line.
    pub name: Option<String>,
    /// Each is a file, `builtin:NAME`, or the JSON itself.
    pub manifests: Vec<String>,
    /// In place of the current one.
    pub folder: Option<PathBuf>,
    /// The run starts without the label `private`, and so may open any link until a result brings that.
    pub is_public: bool,
    pub approver: Option<Arc<dyn Approver>>,
    pub detector: Option<Arc<dyn Detector>>,
    /// The `scabbard` of this version that sets sandboxes up, for a program that does not begin with [`crate::helper`].
    pub program: Option<PathBuf>,
    /// Is told what the user should know.
    pub notice: Option<fn(&str)>,
}

/// What keeps a run going.
pub(super) enum Life {
    /// It ends with this status.
    Own(oneshot::Sender<u8>, JoinHandle<Result<Summary, Problem>>),
    Within(Line),
}

pub(super) struct Started {
    pub id: String,
    pub way: Way,
    pub life: Life,
    pub shared: Arc<Shared>,
}

/// Counts a run among those that are going.
struct Counted;

impl Setup {
    pub(super) fn start(self) -> Result<Started, Error> {
        let user = User::current()?;
        let place = match &self.folder {
            Some(folder) => {
                Place::around(folder.canonicalize().map_err(|error| Problem::io("find", folder, error))?, &user)?
            }
            None => Place::current_or_empty(&user)?,
        };
        let read = |given: &String| match given.trim_start().starts_with('{') {
            true => Ok(("the manifest".into(), given.clone())),
            false => read_manifest(given, &place.folder, &user).map(|(text, _)| (given.clone(), text)),
        };
        let manifests = self.manifests.iter().map(read).collect::<Result<Vec<_>, _>>()?;
        let name = self.name.clone().unwrap_or_else(|| command_line(&Vec::from_iter(std::env::args_os().take(2))));
        self.program.clone().into_iter().for_each(scabbard_sandbox::use_program);
        if nest::is_inside() {
            self.join(name, manifests, &user, &place)
        } else {
            self.own(name, manifests, user, place)
        }
    }

    fn own(self, line: String, manifests: Vec<(String, String)>, user: User, place: Place) -> Result<Started, Error> {
        let (counted, state, notice) = (Counted::new()?, user.state()?, self.notice.unwrap_or(|_| {}));
        let mut settings = Settings::load(&self.options, &user, &place, &state)?;
        let files = manifests.iter().map(|(file, _)| user.resolve(file.as_ref(), &place.folder));
        settings.fixed.extend(files.filter(|path| path.is_file()));
        let (of_commands, screen) =
            (settings.for_commands(&place)?, Screen::new(&settings, &user, &place, self.detector)?);
        let asking = match (&self.approver, settings.flow.ask) {
            (Some(_), _) => Asking::Prompt,
            (None, _) => settings.flow.asking_elsewhere(false),
        };
        let (may_pause, task) = (asking == Asking::Deny && settings.flow.ask.is_none(), settings.flow.task.clone());
        let ((close, closed), (hand_over, handed_over), private) =
            (oneshot::channel(), mpsc::channel(), !self.is_public);
        let supervise = move || {
            let (_counted, (settings, user, place, state)) = (counted, (&settings, &user, &place, &state));
            let alone = Alone { settings, user, place, state, line, asking, agent: None };
            alone.run_within(private, notice, async |Parts { toolbox, monitor, .. }| {
                let (_going, run_is_going) = watch::channel(());
                let commands = Commands { launches: toolbox.launches(), settings: of_commands.into(), run_is_going };
                let _ = hand_over.send((Host::own(monitor, toolbox, &manifests)?, commands));
                Ok(closed.await.unwrap_or(0))
            })
        };
        let failed = |error| Problem::new(format!("cannot start the supervisor: {error}"));
        let thread = thread::Builder::new().name("scabbard".into()).spawn(supervise).map_err(failed)?;
        let Ok((host, commands)) = handed_over.recv() else {
            return Err(Life::Own(close, thread).end(0).err().unwrap_or_else(super::has_ended));
        };
        let answering = self.approver.map(|approver| Answering::new(approver, &host.monitor));
        let sandboxes =
            Sandboxes::Own(Some(commands).filter(|_| self.program.is_some() || crate::launch::has_helper()));
        let shared = Shared { answering, screen, sandboxes, may_pause, task, notice }.into();
        Ok(Started { id: host.monitor.run().into(), way: Way::Own(host), life: Life::Own(close, thread), shared })
    }

    fn join(
        self,
        name: String,
        manifests: Vec<(String, String)>,
        user: &User,
        place: &Place,
    ) -> Result<Started, Error> {
        let folder = tempfile::tempdir().map_err(|error| Problem::io("write", &std::env::temp_dir(), error))?;
        let settings = Settings::load(&self.options, user, place, &State::open(folder.path())?)?;
        let (flow, notice) = (&settings.flow, self.notice.filter(|_| !settings.quiet).unwrap_or(|_| {}));
        Policy::new(&settings.policies)?;
        if self.approver.is_some() || flow.observe {
            notice(
                "inside a run, that run's person answers asks and its rules hold; an approver or observe is left aside",
            );
        }
        let branch = Branch {
            name,
            task: flow.task.clone(),
            rules: settings.policies.iter().map(|layer| layer.text.clone()).collect(),
            plan: flow.plan.clone(),
            scope: None,
            untrusted: !flow.untrusted.is_empty(),
            autonomy: flow.autonomy,
            lifetime: settings.limits.time.map(|time| time + GRACE),
            manifests: Some(manifests),
        };
        let (mut screen, task) = (Screen::new(&settings, user, place, self.detector)?, flow.task.clone());
        let enclosing = Way::Joined(nest::token(user).into());
        screen.has_outer = matches!(enclosing.tell(Order::IsScreened)?, Reply::Is(true));
        let sandboxes = Sandboxes::Nested { flags: self.options.flags_of_a_sandbox(), folder: place.folder.clone() };
        let shared = Arc::new(Shared { answering: None, screen, sandboxes, may_pause: false, task, notice });
        let started = Started::within(&enclosing, branch, shared)?;
        flow.task.clone().filter(|_| flow.trusts_task()).map(|task| started.way.tell(Order::Hear(task))).transpose()?;
        Ok(started)
    }
}

impl Started {
    pub(super) fn within(parent: &Way, branch: Branch, shared: Arc<Shared>) -> Result<Self, Error> {
        let mut line = parent.line()?;
        let Reply::Branched { run: id, token } = line.tell(Order::Branch(branch.into()))? else { return Err(odd()) };
        let way = match &line {
            Line::Own(exchange) => Way::Own(exchange.branch.clone().ok_or_else(odd)?),
            Line::Joined(_) => Way::Joined(token.into()),
        };
        Ok(Self { id, way, life: Life::Within(line), shared })
    }
}

impl Life {
    /// Returns what the user should know.
    pub(super) fn end(self, status: u8) -> Result<Vec<String>, Error> {
        match self {
            Self::Within(mut line) => line.tell(Order::End(status)).map(|_| Vec::new()),
            Self::Own(close, thread) => {
                let _ = close.send(status);
                let summary = thread.join().map_err(|_| Problem::new("the run's supervisor has failed"))??;
                Ok(if summary.quiet { Vec::new() } else { summary.notices })
            }
        }
    }
}

impl Settings {
    /// What the run's commands get. They see the workspace read-only, for the program's own code may lie there.
    fn for_commands(&mut self, place: &Place) -> Result<Self, Problem> {
        let mut entry = ServerSettings::named("command")?;
        self.servers.clear();
        let (server, agent, limits) = (entry.sandbox.server.take(), entry.sandbox.agent.take(), self.limits);
        let limits = scabbard_sandbox::Limits { time: None, ..limits };
        entry.sandbox = Self { server, agent, limits, notices: Vec::new(), ..self.clone() };
        self.servers.insert(entry.name.clone(), entry);
        self.join_servers(place)?;
        Ok(self.servers.pop_first().map(|(_, entry)| entry.sandbox).unwrap_or_default())
    }
}

impl Counted {
    fn new() -> Result<Self, Problem> {
        let (own, (process, count)) = (std::process::id(), &mut *GOING.lock().unwrap_or_else(PoisonError::into_inner));
        // SQLite's locks do not survive a fork, though its belief that it holds them does.
        if *process != own && *count > 0 {
            return Err(Problem::new("this process was forked while a run was going, and so cannot use the ledger")
                .hint("fork before the first run begins, or start processes with `spawn`"));
        }
        (*process, *count) = (own, *count + 1);
        Ok(Self)
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        GOING.lock().unwrap_or_else(PoisonError::into_inner).1 -= 1;
    }
}
