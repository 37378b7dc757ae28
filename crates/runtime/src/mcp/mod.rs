//! `scabbard mcp`, and the commands that set it up.

mod add;
mod install;
mod nested;
mod port;
mod replay;

use std::io::IsTerminal;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;

use scabbard_core::Problem;
use scabbard_mcp::{HttpFront, Review, serve_stdio};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::unix::pipe;

pub use self::add::Adding;
pub use self::install::{install_gateway, revert_gateway};
use self::port::{cannot_listen, listen};
pub use self::replay::{Traced, replay_traces};
use crate::blueprint::command_line;
use crate::config::Options;
use crate::course::{Alone, Parts};
use crate::nest;
use crate::place::Place;
use crate::summary::Summary;
use crate::tools::{Serving, settings_for};
use crate::user::User;

/// Serves an MCP client until it hangs up. Within a sandbox, or under an agent with hooks, it joins that run. `notice` is told what the user should
/// know meanwhile, and `announce` the URL if there is one.
pub fn mcp(options: &Options, serving: &Serving, notice: fn(&str), announce: fn(&str)) -> Result<Summary, Problem> {
    if nest::is_inside() {
        crate::guards::check_nested(options, &notice)?;
        return nested::join(options, serving, notice, announce);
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

/// What waits for a person in each of this workspace's servers, or in the one that is named.
pub fn review_servers(server: Option<&str>) -> Result<Vec<Review>, Problem> {
    nest::check_outside()?;
    let user = User::current()?;
    let (state, place) = (user.state()?, Place::current_or_empty(&user)?);
    let (mut all, idle) = (Review::all(&state, Some(&place.workspace))?, crate::config::idle_pins(&state, &place)?);
    all.retain(|review| !idle.iter().any(|pins| review.is_of(pins)));
    all.retain(|review| server.is_none_or(|server| review.server() == server));
    match server.filter(|_| all.is_empty()) {
        Some(server) => Err(Problem::new(format!("no server `{server}` has been used here"))
            .hint("`scabbard mcp review` shows all that have")),
        None => Ok(all),
    }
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
