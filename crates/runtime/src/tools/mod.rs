//! Wires the MCP gateway into a run, and the commands that set it up.

mod add;
mod counter;
mod install;
mod remote;
mod replay;
mod toolbox;
mod variables;
mod versions;

use std::io::IsTerminal;
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;

use scabbard_core::Problem;
use scabbard_mcp::{HttpFront, Review, serve_stdio};
use scabbard_store::State;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::unix::pipe;

pub use self::add::Adding;
pub(crate) use self::add::list_tools;
pub(crate) use self::counter::{Counter, Guest};
pub use self::install::{install_gateway, revert_gateway};
pub use self::remote::sign_in;
pub use self::replay::{Traced, replay_traces};
pub(crate) use self::toolbox::Toolbox;
pub(crate) use self::variables::Variables;
use crate::config::{ServerSettings, Settings};
use crate::place::Place;
use crate::run::{Alone, Parts, command_line};
use crate::{Options, Summary, User, nest};

/// What `scabbard mcp` takes besides a run's options.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Serving {
    /// One server, in place of those that the settings name.
    pub command: Vec<String>,
    pub manifest: Option<String>,
    /// Only the servers for this client, or only these.
    pub client: Option<String>,
    pub servers: Vec<String>,
    /// Serve HTTP on this port of localhost, in place of the standard streams.
    pub listen: Option<u16>,
}

/// The servers that one client wants.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Choice {
    pub client: Option<String>,
    pub servers: Vec<String>,
    pub guest: Option<Guest>,
    pub untrusted: bool,
}

/// Serves an MCP client until it hangs up. Within a sandbox, or under an agent with hooks, it joins that run. `notice` is told what the user should
/// know meanwhile, and `announce` the URL if there is one.
pub fn mcp(options: &Options, serving: &Serving, notice: fn(&str), announce: fn(&str)) -> Result<Summary, Problem> {
    if nest::is_inside() {
        crate::guards::check_nested(options, &notice)?;
        return nest::join(options, serving, notice, announce);
    }
    let user = User::current()?;
    if let Some(joined) = crate::hooks::join(options, serving, &user) {
        return joined;
    }
    let (place, state) = (Place::current_or_empty(&user)?, user.state()?);
    let (settings, choice) = settings_for(options, serving, (&user, &place, &state), notice)?;
    let named =
        if serving.command.is_empty() { settings.servers.keys().cloned().collect() } else { serving.command.clone() };
    let line =
        command_line(&Vec::from_iter(["scabbard".into(), "mcp".into()].into_iter().chain(named).map(Into::into)));
    let asking = settings.flow.asking_elsewhere(serving.listen.is_some() && std::io::stderr().is_terminal());
    let alone = Alone { settings: &settings, user: &user, place: &place, state: &state, line, asking, agent: None };
    alone.run(notice, async |Parts { toolbox, monitor, .. }| {
        let gateway = toolbox.gateway(&choice)?;
        let Some(port) = serving.listen else {
            let (input, output) = standard_streams()
                .map_err(|error| Problem::new(format!("cannot use the standard streams: {error}")))?;
            return serve_stdio(&gateway, monitor, input, output).await;
        };
        let (front, listener) = (HttpFront::new(gateway, monitor.clone()), listen(port, &monitor.token()?, announce)?);
        let listener = listener
            .set_nonblocking(true)
            .and_then(|()| tokio::net::TcpListener::from_std(listener))
            .map_err(|error| cannot_listen(port, &error))?;
        loop {
            match listener.accept().await.and_then(|(connection, _)| connection.set_nodelay(true).map(|()| connection))
            {
                Ok(connection) => drop(tokio::spawn(front.clone().serve(connection))),
                // Out of descriptors: some may come free.
                Err(_) => tokio::time::sleep(std::time::Duration::from_millis(50)).await,
            }
        }
    })
}

/// The settings, with only the servers that are to be served.
pub(crate) fn settings_for(
    options: &Options,
    serving: &Serving,
    (user, place, state): (&User, &Place, &State),
    notice: fn(&str),
) -> Result<(Settings, Choice), Problem> {
    let mut settings = Settings::load(options, user, place, state)?;
    if !serving.command.is_empty() {
        let server = ServerSettings::of_flags(options, serving.manifest.as_deref(), &serving.command, user, place)?;
        settings.servers = [(server.name.clone(), server)].into();
    }
    let choice = Choice { client: serving.client.clone(), servers: serving.servers.clone(), ..Choice::default() };
    let chosen = choice.among(&settings).inspect_err(|_| settings.notices.iter().for_each(|text| notice(text)))?;
    settings.servers.retain(|name, _| chosen.contains(name));
    settings.join_servers(place).map(|()| (settings, choice))
}

/// What waits for a person in each of this workspace's servers, or in the one that is named.
pub fn review_servers(server: Option<&str>) -> Result<Vec<Review>, Problem> {
    nest::check_outside()?;
    let user = User::current()?;
    let (state, place) = (user.state()?, Place::current_or_empty(&user)?);
    let (mut all, idle) = (Review::all(&state, Some(&place.workspace))?, crate::supply::idle_pins(&state, &place)?);
    all.retain(|review| !idle.iter().any(|pins| review.is_of(pins)));
    all.retain(|review| server.is_none_or(|server| review.server() == server));
    match server.filter(|_| all.is_empty()) {
        Some(server) => Err(Problem::new(format!("no server `{server}` has been used here"))
            .hint("`scabbard mcp review` shows all that have")),
        None => Ok(all),
    }
}

impl Choice {
    /// The names of the chosen servers.
    fn among(&self, settings: &Settings) -> Result<Vec<String>, Problem> {
        let hint = "`scabbard mcp add` adds one; a project's scabbard.toml counts once `scabbard trust` has pinned it";
        if let Some(name) = self.servers.iter().find(|name| !settings.servers.contains_key(*name)) {
            return Err(Problem::new(format!("there is no server `{name}`")).hint(hint));
        }
        let is_for_client = |server: &ServerSettings| {
            server.clients.is_empty() || self.client.as_ref().is_none_or(|client| server.clients.contains(client))
        };
        let is_chosen = |server: &&ServerSettings| {
            if self.servers.is_empty() { is_for_client(server) } else { self.servers.contains(&server.name) }
        };
        let chosen: Vec<_> = settings.servers.values().filter(is_chosen).map(|server| server.name.clone()).collect();
        if chosen.is_empty() && settings.own_tools.is_empty() {
            return Err(Problem::new("there is no server to serve").hint(hint));
        }
        Ok(chosen)
    }
}

pub(crate) fn listen(port: u16, token: &str, announce: fn(&str)) -> Result<TcpListener, Problem> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).map_err(|error| cannot_listen(port, &error))?;
    announce(&format!("http://{}/mcp/{token}", listener.local_addr().map_err(|error| cannot_listen(port, &error))?));
    Ok(listener)
}

fn cannot_listen(port: u16, error: &std::io::Error) -> Problem {
    Problem::new(format!("cannot listen on port {port}: {error}")).hint("choose another, or 0 for any")
}

type Streams = (Box<dyn AsyncRead + Unpin>, Box<dyn AsyncWrite + Unpin>);

/// Pipes and sockets are polled, which saves each message a hand-over between threads.
fn standard_streams() -> std::io::Result<Streams> {
    let socket = |fd: BorrowedFd| {
        let socket = UnixStream::from(fd.try_clone_to_owned()?);
        socket
            .local_addr()
            .and_then(|_| socket.set_nonblocking(true))
            .and_then(|()| tokio::net::UnixStream::from_std(socket))
    };
    let (stdin, stdout) = (std::io::stdin(), std::io::stdout());
    let input: Box<dyn AsyncRead + Unpin> = match pipe::Receiver::from_owned_fd(stdin.as_fd().try_clone_to_owned()?) {
        Ok(pipe) => Box::new(pipe),
        Err(_) if let Ok(socket) = socket(stdin.as_fd()) => Box::new(socket),
        Err(_) => Box::new(tokio::io::stdin()),
    };
    let output: Box<dyn AsyncWrite + Unpin> = match pipe::Sender::from_owned_fd(stdout.as_fd().try_clone_to_owned()?) {
        Ok(pipe) => Box::new(pipe),
        Err(_) if let Ok(socket) = socket(stdout.as_fd()) => Box::new(socket),
        Err(_) => Box::new(tokio::io::stdout()),
    };
    Ok((input, output))
}
