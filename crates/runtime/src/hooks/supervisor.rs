//! A run that has hooks and no sandbox. It lasts as long as its client, or the client's conversations.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use scabbard_core::Problem;
use scabbard_core::action::MEMORY_WRITE;
use scabbard_hooks::{Client, Gate, Ground};
use scabbard_mcp::serve_stdio;
use scabbard_monitor::Monitor;
use scabbard_recovery::memory::Listed;
use scabbard_sandbox::files::trace;
use scabbard_sandbox::process::Process;
use serde::{Deserialize, Serialize};
use tokio::net::UnixStream;
use tokio::sync::mpsc;

use super::door::Door;
use super::install::is_installed;
use super::{Answer, Site, hear};
use crate::agent::{OwnPaths, Profile, hook_files};
use crate::config::{Options, Settings};
use crate::course::{Alone, Parts, Unconfined};
use crate::frames::{self, receive, send};
use crate::place::Place;
use crate::summary::Summary;
use crate::tools::{Serving, Toolbox, settings_for};
use crate::user::User;
use crate::{nest, view};

const LARGEST_VISIT: u32 = 4 << 20;
/// For hooks that are waiting when the run ends, or fails to begin.
const LAST_WORDS: Duration = Duration::from_millis(200);

/// What the user should know. There is no terminal to say it on, so it waits for the client's next report.
static NOTICES: Mutex<Vec<String>> = Mutex::new(Vec::new());

#[derive(Serialize, Deserialize)]
pub(super) enum Visit {
    /// A report follows.
    Hook,
    /// The answer says whether the rest of the stream is an MCP client's.
    Tools(Box<Joining>),
}

/// A `scabbard mcp` that the client has started.
#[derive(Serialize, Deserialize)]
pub(super) struct Joining {
    options: Options,
    serving: Serving,
    variables: BTreeMap<String, OsString>,
}

struct Desk {
    door: Arc<Door>,
    gate: Arc<Gate>,
    monitor: Arc<Monitor>,
    user: User,
    place: Place,
    writable: Vec<PathBuf>,
    toolbox: Arc<Toolbox>,
    gateways: AtomicUsize,
    /// The changes to memory that waited for a review at the last look.
    waiting: AtomicUsize,
    /// Takes the hook that has reported the end, which is answered once the run is recorded.
    last: mpsc::Sender<UnixStream>,
}

/// The arguments name the client and its process, and standard input is the socket.
pub(crate) fn supervise() -> ExitCode {
    let door = || {
        let [_, _, client, id, started] = <[String; 5]>::try_from(Vec::from_iter(std::env::args())).ok()?;
        let (process, user) = (Process { id: id.parse().ok()?, started: started.parse().ok()? }, User::current().ok()?);
        let listener = UnixListener::from(io::stdin().as_fd().try_clone_to_owned().ok()?);
        listener.set_nonblocking(true).ok()?;
        Some((
            Door::new(Client::named(&client).ok()?, process, std::env::current_dir().ok()?, &user).ok()?,
            user,
            listener,
        ))
    };
    let Some((door, user, listener)) = door() else { return ExitCode::FAILURE };
    let (door, mut last) = (Arc::new(door), None);
    let result = run(&door, &user, &listener, &mut last);
    if last.is_none() {
        door.close();
    }
    let answer: Answer = result.map(|summary| {
        // The client was told of every other refusal when it happened.
        let held = summary.refusals.groups.iter().filter(|(refusal, _)| refusal.kind == MEMORY_WRITE);
        let told: Vec<_> = held.map(|(refusal, _)| refusal.to_string()).collect();
        let lines = told.iter().flat_map(|text| text.lines()).map(|line| line.trim_start_matches("scabbard: ").into());
        let all: Vec<String> = lines.chain(summary.notices).collect();
        Some(if all.is_empty() { String::new() } else { Client::notice(&all) })
    });
    let waiting = std::iter::from_fn(|| listener.accept().ok().map(|(stream, _)| stream)).filter(|_| answer.is_err());
    for stream in last.into_iter().chain(waiting) {
        let _ = stream.set_nonblocking(false).and(stream.set_read_timeout(Some(LAST_WORDS)));
        // Closing with a report unread would take the answer with it.
        let _ = frames::write(&stream, &answer).and_then(|()| io::copy(&mut &stream, &mut io::sink()));
    }
    if answer.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Carries an MCP client's bytes to the supervisor of the agent that started this process, if its hooks are installed.
/// `None` if the gateway has to be a run of its own.
pub(crate) fn join(options: &Options, serving: &Serving, user: &User) -> Option<Result<Summary, Problem>> {
    let (client, process) = starter(serving.client.as_deref(), user)?;
    let (options, serving, variables) = (options.clone(), serving.clone(), user.variables.clone());
    (!options.is_about_the_run() && serving.listen.is_none()).then_some(())?;
    let stream = Door::of(client, process, user).and_then(|door| door.open()).ok()?;
    frames::write(&stream, &Visit::Tools(Joining { options, serving, variables }.into())).ok()?;
    frames::read::<Result<(), Problem>>(&stream).ok()?.ok()?;
    let carried = nest::carry(io::stdin(), io::stdout(), stream);
    Some(carried.map(|()| Summary::default()).map_err(|error| Problem::new(format!("the supervisor is gone: {error}"))))
}

/// The client with installed hooks that started this process, itself or through its relays.
fn starter(named: Option<&str>, user: &User) -> Option<(&'static Client, Process)> {
    let caller = Process::caller().ok()?;
    let process_of = |client: &Client| {
        let is_relay = |process: &Process| process.names().iter().any(|name| client.wiring.relays.contains(name));
        if !is_relay(&caller) {
            return (named.is_some() || caller.names().contains(&client.name)).then_some(caller);
        }
        let found = std::iter::successors(Some(caller), |relay| relay.parent().ok()).find(|it| !is_relay(it))?;
        // Whatever has adopted a relay must not pass for the client.
        found.names().iter().any(|name| name.starts_with(&client.name)).then_some(found)
    };
    let names = Client::names().filter(|name| named.is_none_or(|named| named == *name));
    let clients = names.filter_map(|name| Client::named(name).ok());
    clients.filter_map(|client| Some((client, process_of(client)?))).find(|(client, _)| is_installed(client, user))
}

fn run(
    door: &Arc<Door>,
    user: &User,
    listener: &UnixListener,
    last: &mut Option<std::os::unix::net::UnixStream>,
) -> Result<Summary, Problem> {
    let (name, state) = (&door.client.name, user.state()?);
    let place = Place::current(user).or_else(|problem| {
        notice(&format!(
            "{}; undo covers nothing here, and every edit asks",
            problem.to_string().lines().next().unwrap_or_default()
        ));
        Place::current_or_empty(user)
    })?;
    let mut settings = Settings::load(&Options::default(), user, &place, &state)?;
    let named = settings.write.iter().map(|path| trace(path).end);
    settings.others_write.splice(..0, place.roots().into_iter().chain(named).collect::<Vec<_>>());
    let OwnPaths { folders, files, projects: others } =
        Profile::choose(Some(name), "".as_ref(), user)?.unwrap_or_default().own_paths(user, &place);
    let is_apart = |folder: &&PathBuf| {
        settings.others_write.iter().all(|root| !root.starts_with(folder) && !folder.starts_with(root))
    };
    let failed = |error| Problem::new(format!("cannot supervise {name}: {error}"));
    let (process, apart) = (door.process.hold().map_err(failed)?, folders.iter().filter(is_apart).cloned().collect());
    let agent = Some(Unconfined { name: name.clone(), process, folders: apart });
    let own = [state.root().into(), place.workspace.join("scabbard.toml")].into_iter().chain(std::env::current_exe());
    let guarded =
        [files, settings.fixed.clone(), view::startup_files(user), own.collect(), hook_files(door.client, user)]
            .concat();

    let (line, asking) = (format!("{name} (hooks, no sandbox)"), settings.flow.asking_elsewhere(false));
    let alone = Alone { settings: &settings, user, place: &place, state: &state, line, asking, agent };
    alone.run(notice, async |Parts { toolbox, monitor, keeper }| {
        let listener = listener.try_clone().and_then(tokio::net::UnixListener::from_std).map_err(failed)?;
        // The agent's home folder also holds its notes on other projects.
        keeper
            .open_all(monitor, |path| !others.iter().any(|(all, own)| path.starts_with(all) && !path.starts_with(own)));
        let ground = Ground {
            workspace: place.workspace.clone(),
            home: user.real_home.clone(),
            shared: None,
            listing: settings.listing.clone(),
        };
        let open = [settings.others_write.clone(), folders].concat();
        let site = Site::new(keeper, &toolbox.foresight, &ground, open, &guarded);
        let (ends, mut ended) = mpsc::channel(1);
        let desk = Arc::new(Desk {
            door: Arc::clone(door),
            gate: Gate::new(ground, site, monitor, None),
            monitor: Arc::clone(monitor),
            user: user.clone(),
            place: place.clone(),
            writable: settings.others_write.clone(),
            toolbox: Arc::clone(toolbox),
            gateways: AtomicUsize::new(0),
            waiting: AtomicUsize::new(0),
            last: ends,
        });
        loop {
            tokio::select! {
                Some(stream) = ended.recv() => break *last = stream.into_std().ok(),
                accepted = listener.accept() => match accepted {
                    Ok((stream, _)) => drop(tokio::spawn(Arc::clone(&desk).serve(stream))),
                    // Out of descriptors: some may come free.
                    Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
                },
            }
        }
        Ok(())
    })
}

impl Desk {
    async fn serve(self: Arc<Self>, mut stream: UnixStream) -> io::Result<()> {
        match receive(&mut stream, LARGEST_VISIT).await? {
            Visit::Hook => {
                let notices = || self.notices();
                let reply = hear((&self.gate, &self.monitor), &self.door.client.name, &mut stream, notices).await?;
                // The client's next conversation would find its servers gone.
                let is_last =
                    reply.as_ref().is_ok_and(|reply| reply.is_last) && self.gateways.load(Ordering::Relaxed) == 0;
                if let Some(room) = self.last.try_reserve().ok().filter(|_| is_last) {
                    self.door.close();
                    room.send(stream);
                    return Ok(());
                }
                send(&mut stream, &reply.map(|reply| Some(reply.text))).await
            }
            Visit::Tools(joining) => {
                self.gateways.fetch_add(1, Ordering::Relaxed);
                let served = self.serve_tools(*joining, stream).await;
                self.gateways.fetch_sub(1, Ordering::Relaxed);
                served
            }
        }
    }

    /// Few clients show what the last hook says, so a quarantine is told here too.
    fn notices(&self) -> Vec<String> {
        let entries = self.toolbox.recovery.entries(&self.place.workspace.to_string_lossy(), Listed::AwaitingReview);
        match entries.map(|entries| entries.len()) {
            Ok(count) if count <= self.waiting.swap(count, Ordering::Relaxed) => {}
            Ok(1) => notice("a change to memory waits for `scabbard memory review`"),
            Ok(count) => notice(&format!("{count} changes to memory wait for `scabbard memory review`")),
            Err(problem) => notice(&problem.to_string()),
        }
        std::mem::take(&mut *NOTICES.lock().unwrap_or_else(PoisonError::into_inner))
    }

    async fn serve_tools(
        &self,
        Joining { options, serving, variables }: Joining,
        mut stream: UnixStream,
    ) -> io::Result<()> {
        let user = User { variables, ..self.user.clone() };
        let open = || {
            let (settings, choice) =
                settings_for(&options, &serving, (&user, &self.place, &self.toolbox.recovery.state), notice)?;
            if !settings.others_write.iter().all(|path| self.writable.iter().any(|root| path.starts_with(root))) {
                return Err(Problem::new("the run's checkpoints do not cover what the servers can write"));
            }
            self.toolbox.beside(&settings, &user).gateway(&choice)
        };
        let gateway = open();
        send(&mut stream, &gateway.as_ref().map(drop)).await?;
        let (input, output) = stream.split();
        serve_stdio(&gateway.map_err(io::Error::other)?, &self.monitor, input, output).await.map_err(io::Error::other)
    }
}

fn notice(text: &str) {
    const MOST: usize = 16;
    let mut notices = NOTICES.lock().unwrap_or_else(PoisonError::into_inner);
    let is_new = notices.len() < MOST && notices.iter().all(|known| known != text);
    notices.extend(is_new.then(|| text.into()));
}
