//! The sandbox's end of the ask socket.

use std::io::{self, Read};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::thread;

use scabbard_core::Problem;
use scabbard_core::host::Endpoint;
use scabbard_core::plan::Plan;
use scabbard_recovery::memory::{Recalled, Remembering};
use scabbard_sandbox::ASK_SOCKET;
use serde::de::DeserializeOwned;

use super::{GIVEN, Message, TOKEN, Wish, from_inside};
use crate::frames;
use crate::user::User;

/// The lines of the run's plan. With `next`, that is proposed in its place, and the lines are the difference.
pub(crate) fn plan(next: Option<Plan>) -> Result<Result<Vec<String>, Problem>, Problem> {
    let stream = open(&User::current()?, Wish::Plan(next))?;
    frames::read(stream).map_err(broken)
}

pub(crate) fn remember(wish: Remembering) -> Result<String, Problem> {
    ask(&User::current()?, Wish::Remember(wish)).map(|(_, id)| id)
}

pub(crate) fn recall(query: &str, most: usize) -> Result<Vec<Recalled>, Problem> {
    ask(&User::current()?, Wish::Recall(query.into(), most)).map(|(_, records)| records)
}

/// The token comes from its file alone, so that no setting of the client's can put another in its place.
pub(crate) fn open_hook(client: &str) -> Result<UnixStream, Problem> {
    let (stream, token) = (UnixStream::connect(ASK_SOCKET).map_err(broken)?, given_token());
    frames::write(&stream, &Message { token, wish: Wish::Hook(client.into()) }).map(|()| stream).map_err(broken)
}

pub(crate) fn open_program(token: &str) -> Result<UnixStream, Problem> {
    let stream = UnixStream::connect(ASK_SOCKET).map_err(broken)?;
    frames::write(&stream, &Message { token: token.into(), wish: Wish::Program }).map(|()| stream).map_err(broken)
}

pub(crate) fn ask<T: DeserializeOwned>(user: &User, wish: Wish) -> Result<(UnixStream, T), Problem> {
    let stream = open(user, wish)?;
    let answer = frames::read::<Result<T, Problem>>(&stream).map_err(broken)??;
    Ok((stream, answer))
}

pub(crate) fn token(user: &User) -> String {
    user.text(TOKEN).map_or_else(given_token, Into::into)
}

fn given_token() -> String {
    from_inside(GIVEN).and_then(|given| std::fs::read_to_string(given.join(TOKEN)).ok()).unwrap_or_default()
}

pub(crate) fn open(user: &User, wish: Wish) -> Result<UnixStream, Problem> {
    let stream = UnixStream::connect(ASK_SOCKET).map_err(broken)?;
    // If the message is too long, the answer says so.
    let _ = frames::write(&stream, &Message { token: token(user), wish });
    Ok(stream)
}

pub(crate) async fn connect(token: Arc<str>, endpoint: Endpoint) -> io::Result<tokio::net::UnixStream> {
    let mut stream = tokio::net::UnixStream::connect(ASK_SOCKET).await?;
    let wish = Wish::Connect(endpoint.host.to_string(), endpoint.port);
    frames::send(&mut stream, &Message { token: token.to_string(), wish }).await.map(|()| stream)
}

pub(crate) fn broken(error: io::Error) -> Problem {
    Problem::new(format!("cannot talk to the enclosing run: {error}"))
        .hint("another sandbox in between may forbid its socket")
}

/// Until the gateway closes its end.
pub(crate) fn carry(input: impl Read + Send + 'static, output: impl io::Write, stream: UnixStream) -> io::Result<()> {
    let upward = stream.try_clone()?;
    thread::Builder::new().spawn(move || copy(input, &upward).and(upward.shutdown(Shutdown::Write)))?;
    copy(&stream, output)
}

/// `io::copy` would splice, which holds a pipe's lock while it waits.
fn copy(mut from: impl Read, mut to: impl io::Write) -> io::Result<()> {
    let mut buffer = vec![0; 64 << 10];
    while let count @ 1.. = from.read(&mut buffer)? {
        to.write_all(buffer.get(..count).unwrap_or_default()).and_then(|()| to.flush())?;
    }
    Ok(())
}
