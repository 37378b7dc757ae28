//! `scabbard hook CLIENT`. Clients go on when a hook fails or is slow, so whatever goes wrong here ends in a refusal.

use std::io::{self, ErrorKind, IsTerminal, Read};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use scabbard_core::Problem;
use scabbard_hooks::{Client, LARGEST, Moment};

use super::door::Door;
use super::supervisor::Visit;
use super::{Answer, PULSE};
use crate::user::User;
use crate::{frames, nest};

/// How long a supervisor may go without a word. A first checkpoint can take that long, and later calls then pass.
const SILENCE: Duration = Duration::from_secs(9 * PULSE.as_secs());

/// What a hook tells its client.
pub enum Hooked {
    /// For standard output, with the status 0.
    Answer(String),
    /// For standard error, with the status 2, which every client takes for a refusal.
    Failure(Problem),
}

/// Has the report on standard input decided, within `patience`.
pub fn hook(client: &str, patience: Duration) -> Hooked {
    let (deadline, mut payload) = (Instant::now() + patience, Vec::new());
    let work = std::panic::AssertUnwindSafe(|| {
        read_report(&mut payload)?;
        ask(client, &payload, deadline)
    });
    let problem = match std::panic::catch_unwind(work) {
        Ok(Ok(text)) => return Hooked::Answer(text),
        Ok(Err(problem)) => problem,
        Err(_) => Problem::new("the hook has crashed"),
    };
    match Client::named(client).map(|client| client.moment_of(&payload)) {
        Ok(Some(moment)) if !moment.can_refuse() => {
            Hooked::Answer(Client::notice(&Vec::from_iter(problem.to_string().lines().map(Into::into))))
        }
        known => Hooked::Failure(known.err().unwrap_or(problem).within("refused, because it cannot be judged")),
    }
}

fn read_report(payload: &mut Vec<u8>) -> Result<(), Problem> {
    if io::stdin().is_terminal() {
        let hint = "agents run this command; `scabbard run` and `scabbard hook install` set that up";
        return Err(Problem::new("a hook reads a report from its standard input").hint(hint));
    }
    let read = io::stdin().take(u64::from(LARGEST) + 1).read_to_end(payload);
    match read.map_err(|error| Problem::new(format!("cannot read the report: {error}")))? {
        size if size > LARGEST as usize => Err(Problem::new(format!("a report may hold {} MiB", LARGEST >> 20))),
        _ => Ok(()),
    }
}

fn ask(client: &str, payload: &[u8], deadline: Instant) -> Result<String, Problem> {
    if nest::is_inside() {
        return exchange(&nest::open_hook(client)?, payload, deadline)
            .unwrap_or_else(|error| Err(unheard(&error, deadline)));
    }
    let client = Client::named(client)?;
    let door = Door::of_caller(client, &User::current()?)?;
    let visit =
        |stream: UnixStream| frames::write(&stream, &Visit::Hook).and_then(|()| exchange(&stream, payload, deadline));
    match door.knock().map(visit) {
        // A supervisor that is ending drops those who wait for it.
        Some(Err(error)) if !matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut) => {}
        Some(answer) => return answer.unwrap_or_else(|error| Err(unheard(&error, deadline))),
        None => {}
    }
    // A client that is exiting may report the end of its last turn after its own.
    if matches!(client.moment_of(payload), Some(Moment::End | Moment::TurnEnd)) {
        return Ok(String::new());
    }
    visit(door.open()?).unwrap_or_else(|error| Err(unheard(&error, deadline)))
}

fn exchange(stream: &UnixStream, payload: &[u8], deadline: Instant) -> io::Result<Result<String, Problem>> {
    let left = || Some(deadline.saturating_duration_since(Instant::now()).clamp(Duration::from_millis(1), SILENCE));
    stream.set_write_timeout(left())?;
    // A supervisor that refuses the hook at once does not read its report.
    let _ = frames::write_bytes(stream, payload);
    loop {
        stream.set_read_timeout(left())?;
        if let Some(answer) = frames::read::<Answer>(stream)?.transpose() {
            return Ok(answer);
        }
    }
}

fn unheard(error: &io::Error, deadline: Instant) -> Problem {
    match error.kind() {
        ErrorKind::WouldBlock | ErrorKind::TimedOut if deadline.saturating_duration_since(Instant::now()) < PULSE => {
            Problem::new("no answer came in time").hint("try again, and have a person answer if they are asked")
        }
        ErrorKind::WouldBlock | ErrorKind::TimedOut => {
            Problem::new("the supervisor does not answer").hint("it may be taking a large checkpoint; try again")
        }
        _ => Problem::new(format!("the supervisor is gone: {error}")).hint("try again, or start the agent anew"),
    }
}
