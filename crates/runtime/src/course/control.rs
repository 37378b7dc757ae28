//! The supervisor's end of the control socket. It has a thread of its own, so no traffic can hold up a kill.

use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use scabbard_core::Problem;
use scabbard_core::host::HostPattern;
use scabbard_core::label::Label;
use scabbard_core::pattern::Pattern;
use scabbard_core::plan::Step;
use scabbard_core::policy::UNLISTED;
use scabbard_core::secret::Placeholders;
use scabbard_egress::{Egress, Place, Secret, forward_offer};
use scabbard_monitor::{Answer, Grant, Monitor, Span};
use scabbard_sandbox::files::{Folder, by_descriptor};
use scabbard_store::State;

use crate::live::{Additions, Order, Sockets, Status};
use crate::organisation::{self, Organisation};
use crate::supplier::Supplier;
use crate::{frames, nest};

const HOW: &str = "by command";
/// A client that is stopped halfway must not keep the next one waiting.
const PATIENCE: Duration = Duration::from_millis(500);

pub(crate) struct Controls {
    pub monitor: Arc<Monitor>,
    pub supplier: Arc<Supplier>,
    pub workspace: PathBuf,
    /// A run without a sandbox has none.
    pub gates: Option<Gates>,
    /// It hears of requests from an agent's hooks, so it can be given a host even without gates.
    pub is_hooked: bool,
}

pub(crate) struct Gates {
    pub egress: Egress,
    /// The sandbox's root.
    pub inside: Folder,
    pub placeholders: Placeholders,
    pub tasks: tokio::runtime::Handle,
}

/// Dropping it removes the socket.
pub(crate) struct Server {
    listener: Arc<UnixListener>,
    path: PathBuf,
    /// Held while an order is served.
    busy: Arc<Mutex<()>>,
    is_closed: Arc<AtomicBool>,
}

impl Server {
    pub(crate) fn start(state: &State, controls: Controls) -> Result<Self, Problem> {
        let (sockets, run) = (Sockets::open(state, None)?, controls.monitor.run());
        let path = state.live()?.join(run);
        sockets.remove_dead()?;
        let failed =
            |error| Problem::io("listen on", &path, error).hint("set SCABBARD_HOME to a folder on a local disk");
        let listener = Arc::new(UnixListener::bind(sockets.path(run)).map_err(failed)?);
        let (busy, is_closed) = (Arc::new(Mutex::new(())), Arc::<AtomicBool>::default());
        let (shared, turn, closed) = (Arc::clone(&listener), Arc::clone(&busy), Arc::clone(&is_closed));
        let mut is_watched = controls.watch_silence(state).map_err(failed)?;
        let state = state.clone();
        let serve = move || loop {
            match shared.accept() {
                _ if closed.load(Ordering::SeqCst) => return,
                Ok((stream, _)) => {
                    drop(turn.lock().map(|_turn| controls.serve(&stream, &state)));
                    // The machine may have joined since the run began.
                    is_watched = is_watched || controls.watch_silence(&state).unwrap_or(false);
                }
                Err(error) if error.kind() == std::io::ErrorKind::InvalidInput => return,
                Err(_) => std::thread::sleep(Duration::from_millis(10)),
            }
        };
        std::thread::Builder::new().name("control".into()).spawn(serve).map_err(failed)?;
        Ok(Self { listener, path, busy, is_closed })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        drop(self.busy.lock());
        // Only on Linux does a shutdown end the wait for a connection.
        if rustix::net::shutdown(&*self.listener, rustix::net::Shutdown::Read).is_err() {
            self.is_closed.store(true, Ordering::SeqCst);
            let _ = UnixStream::connect(&self.path);
        }
        let _ = std::fs::remove_file(&self.path);
    }
}

impl Controls {
    fn serve(&self, stream: &UnixStream, state: &State) -> std::io::Result<()> {
        stream.set_read_timeout(Some(PATIENCE)).and(stream.set_write_timeout(Some(PATIENCE)))?;
        let (monitor, done) = (&self.monitor, |()| Vec::<String>::new());
        let (by, order) = match frames::read(stream)? {
            Order::By(by, order) => (by, *order),
            order => (format!("{} {HOW}", monitor.user()), order),
        };
        let is_kill = matches!(order, Order::Kill(_));
        let result = match order {
            Order::Status => return frames::write(stream, &Ok::<_, Problem>(self.status())),
            Order::Answer(id, answer) => monitor.answer_as(&id, answer, by, false).map(drop).map(done),
            Order::Reply(id, text) => monitor.reply(&id, &text, &by).map(drop).map(done),
            Order::Kill(run) => self.find(run.as_deref().unwrap_or(monitor.run())).map(|run| run.kill(&by)).map(done),
            Order::Revoke(id) => {
                // A run that was suspended gets the id as the person gave it.
                let fits = |grant: &Grant| {
                    if grant.kind == "secret" { grant.id == id } else { !id.is_empty() && grant.id.starts_with(&id) }
                };
                for grant in monitor.grants(&self.secrets()).into_iter().filter(fits) {
                    let revoke = if grant.kind == "secret" { Monitor::revoke_secret } else { Monitor::revoke };
                    revoke(monitor, &grant.id, &by);
                }
                Ok(Vec::new())
            }
            Order::Forget(id) => Ok(Vec::from_iter(monitor.forget(&id, &by).then(|| monitor.run().to_owned()))),
            Order::Reimpose => organisation::reimpose(state, monitor).and(self.supplier.refresh()).map(done),
            Order::Attest(id, signature) => Organisation::read(state).and_then(|organisation| {
                let ask = monitor.asks().into_iter().find(|ask| ask.id == id);
                let is_attested = organisation.zip(ask).is_some_and(|(it, ask)| it.attests(&ask, &by, &signature));
                monitor.answer_as(&id, Answer::Yes(Some(Span::Once)), by, is_attested).map(drop).map(done)
            }),
            Order::By(..) => Err(Problem::new("an order comes from one person")),
            Order::Widen(additions) => self.widen(additions, &by),
            Order::Resupply(exposed) => {
                let own = exposed.iter().filter(|(run, _)| run == monitor.run());
                own.for_each(|(_, version)| monitor.label_late(Label::Untrusted, &format!("memory from {version}")));
                self.supplier.refresh().map(done)
            }
        };
        if !is_kill {
            monitor.flush();
        }
        frames::write(stream, &result)?;
        // Clearing up would take the processor from the runs that are still to be killed, so it waits for the hang-up.
        if is_kill { std::io::Read::read(&mut &*stream, &mut [0]).map(drop) } else { Ok(()) }
    }

    /// Nothing tells a run that its machine has fallen out of touch, so it looks. Says whether there is a need.
    fn watch_silence(&self, state: &State) -> std::io::Result<bool> {
        if !organisation::is_member(state) {
            return Ok(false);
        }
        let (state, monitor) = (state.clone(), Arc::downgrade(&self.monitor));
        let look = move || {
            std::thread::sleep(Duration::from_secs(1));
            monitor
                .upgrade()
                .filter(|monitor| monitor.is_going())
                .map(|monitor| organisation::reimpose(&state, &monitor))
        };
        std::thread::Builder::new().name("silence".into()).spawn(move || while look().is_some() {}).map(|_| true)
    }

    fn status(&self) -> Status {
        let runs = self.monitor.family().iter().map(|run| (run.run().into(), run.plan().0)).collect();
        let (asks, grants) = (self.monitor.asks(), self.monitor.grants(&self.secrets()));
        Status { workspace: self.workspace.to_string_lossy().into_owned(), runs, asks, grants }
    }

    fn secrets(&self) -> Vec<(String, String)> {
        self.gates.as_ref().map(|gates| gates.egress.broker().names()).unwrap_or_default()
    }

    fn gates(&self) -> Result<&Gates, Problem> {
        let none = || {
            Problem::new("this run has no sandbox of its own to give that to")
                .hint("give a server what it needs in its settings")
        };
        self.gates.as_ref().ok_or_else(none)
    }

    fn find(&self, id: &str) -> Result<Arc<Monitor>, Problem> {
        let found = self.monitor.family().into_iter().find(|run| run.run() == id);
        found.ok_or_else(|| Problem::new(format!("run {id} has ended")).hint("`scabbard runs` lists the runs"))
    }

    /// Returns what was added, as the person should know it.
    fn widen(&self, additions: Additions, by: &str) -> Result<Vec<String>, Problem> {
        let (monitor, mut lines, _tasks) =
            (self.find(&additions.run)?, Vec::new(), self.gates.as_ref().map(|gates| gates.tasks.enter()));
        let is_plan_only = additions.hosts.is_empty() && additions.ports.is_empty() && additions.secrets.is_empty();
        if !is_plan_only && !Arc::ptr_eq(&monitor, &self.monitor) {
            let problem = Problem::new("a nested run's token can only be narrowed");
            return Err(problem.hint(format!("widen run {}, and have it start a new one", self.monitor.run())));
        }
        let mut add = |what: String, how: String| {
            monitor.note("widen", &what, Some(by));
            lines.push(what + &how);
        };
        // A secret comes before its host, so that a request which is waiting for that finds it.
        for (name, hosts, real) in additions.secrets {
            add(format!("secret {name} for {}", hosts.join(", ")), self.add_secret(name, &hosts, real)?);
        }
        for (text, private) in additions.hosts {
            let hosts: HostPattern = text.parse()?;
            if self.gates.is_some() || !self.is_hooked {
                self.gates()?.egress.open(&hosts, private)?;
            }
            add(format!("host {hosts}"), String::new());
            monitor.approve(vec![UNLISTED.into()], Step::of(vec![Pattern::all(hosts)]), by)?;
        }
        for port in additions.ports {
            let offer = forward_offer(port, "`scabbard widen`");
            self.gates()?.egress.forward(port, Some(offer.clone()))?;
            add(format!("port {port}"), String::new());
            monitor.approve(offer.rules, offer.covers, by)?;
        }
        lines.extend(additions.steps.iter().map(|step| format!("step {step}")));
        if !additions.steps.is_empty() {
            monitor.grant(additions.steps, by)?;
        }
        Ok(lines)
    }

    /// Returns where the run finds the placeholder. A process that is going cannot be given a variable.
    fn add_secret(&self, name: String, hosts: &[String], real: String) -> Result<String, Problem> {
        let (path, hosts) =
            (Path::new(nest::GIVEN).join(&name), hosts.iter().map(|host| host.parse()).collect::<Result<_, _>>()?);
        self.monitor.keep_secret(&real);
        let placeholder = self.gates()?.placeholders.of(&real);
        let secret = Secret {
            name: name.clone(),
            real: real.into(),
            placeholder,
            hosts,
            place: Place::Usual,
            plain_http: false,
        };
        let placeholder = self.gates()?.egress.broker().replace(secret);
        self.monitor.restore_secret(&name);
        self.gates()?
            .inside
            .write(&path, placeholder.as_bytes(), 0o600)
            .map_err(|error| Problem::io("write", &path, error))?;
        let top = std::fs::read_link(by_descriptor(self.gates()?.inside.as_fd())).unwrap_or_default();
        Ok(format!(
            "; the run finds its placeholder in {}",
            top.join(path.strip_prefix("/").unwrap_or(&path)).display()
        ))
    }
}
