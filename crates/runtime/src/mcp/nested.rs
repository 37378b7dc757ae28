//! `scabbard mcp` inside a sandbox. The gateway is the supervisor's, and this only carries bytes to it.

use std::io::{self, Read};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::process::Command;
use std::thread;

use scabbard_core::Problem;

use super::port::listen;
use crate::config::{Options, ServerSettings, read_manifest};
use crate::nest::{Choice, Guest, Wish, ask, broken, carry, open, token};
use crate::place::Place;
use crate::run::run_nested;
use crate::summary::Summary;
use crate::tools::Serving;
use crate::user::User;

/// Is set for the copy of this command that runs the server.
const AS_SERVER: &str = "SCABBARD_AS_SERVER";

pub(crate) fn join(
    options: &Options,
    serving: &Serving,
    notice: fn(&str),
    announce: fn(&str),
) -> Result<Summary, Problem> {
    let user = User::current()?;
    let mut choice = Choice {
        client: serving.client.clone(),
        servers: serving.servers.clone(),
        guest: None,
        untrusted: !options.untrusted.is_empty(),
    };
    if !serving.command.is_empty() {
        let place = Place::current(&user)?;
        let mut server =
            ServerSettings::of_flags(options, serving.manifest.as_deref(), &serving.command, &user, &place)?;
        if user.variable(AS_SERVER).is_some() {
            return run_nested(
                options,
                crate::launch::nested_command(&mut server, &user)?,
                Some(server.sandbox),
                &notice,
            );
        }
        let manifest = serving.manifest.as_deref().map(|name| read_manifest(name, &place.folder, &user)).transpose()?;
        let ticket = hex::encode(scabbard_store::random::<16>()?);
        choice.guest = Some(Guest {
            name: server.name,
            identity: server.identity,
            manifest: manifest.map(|(text, _)| text),
            ticket,
        });
    }
    if options.is_about_the_run() && !options.quiet {
        notice("inside a run, that run's task, plan, policy and approvals hold, and those given here are left aside");
    }
    let Some(port) = serving.listen else {
        let ticket = choice.guest.as_ref().map(|guest| guest.ticket.clone());
        let (stream, ()) = ask::<()>(&user, Wish::Tools(choice))?;
        ticket.map(|ticket| thread::Builder::new().spawn(move || lend(&user, &ticket))).transpose().map_err(broken)?;
        return carry(io::stdin(), io::stdout(), stream).map(|()| Summary::default()).map_err(broken);
    };
    if choice.guest.is_some() || choice.client.is_some() || !choice.servers.is_empty() {
        return Err(Problem::new("inside a run, --listen serves all of that run's servers")
            .hint("leave out the choice of servers"));
    }
    for connection in listen(port, &token(&user), announce)?.incoming().flatten() {
        let stream = open(&user, Wish::ToolsOverHttp)?;
        let serve = move || {
            connection.set_nodelay(true)?;
            carry(connection.try_clone()?, &connection, stream).and(connection.shutdown(Shutdown::Both))
        };
        thread::Builder::new().spawn(serve).map_err(broken)?;
    }
    Ok(Summary::default())
}

/// Starts the server, as a nested run, each time that the gateway wants it.
fn lend(user: &User, ticket: &str) -> Result<(), Problem> {
    loop {
        let mut stream = open(user, Wish::Lend(ticket.into()))?;
        stream.read_exact(&mut [0]).map_err(broken)?;
        let start = || {
            let mut again = Command::new(std::env::current_exe()?);
            again.args(std::env::args_os().skip(1)).env(AS_SERVER, "1");
            let mut child = again.stdin(OwnedFd::from(stream.try_clone()?)).stdout(OwnedFd::from(stream)).spawn()?;
            thread::Builder::new().spawn(move || child.wait())
        };
        start().map_err(broken)?;
    }
}
