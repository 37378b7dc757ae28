//! Wires the hook gate into a run, and the commands that set it up.
//!
//! A hook only carries its report to a supervisor. In a sandbox that is the run's. Outside, the first hook of a client
//! starts one, which ends with the client.

mod call;
mod door;
mod install;
mod site;
mod supervisor;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use scabbard_core::Problem;
use scabbard_hooks::{Client, Gate, LARGEST, Reply};
use scabbard_monitor::Monitor;
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;

pub use self::call::{Hooked, hook};
pub(crate) use self::door::SUPERVISOR_ARGUMENT;
pub use self::install::{install_hooks, revert_hooks};
pub(crate) use self::site::Site;
pub(crate) use self::supervisor::{join, supervise};
use crate::frames::{receive_bytes, send};

/// How often a supervisor says that it is still at work on a report, as while a person is asked.
const PULSE: Duration = Duration::from_secs(5);

/// What a supervisor tells a hook: nothing yet, or the text for its client.
type Answer = Result<Option<String>, Problem>;

/// Reads the report that follows on `stream`, and returns what to answer. If the hook hangs up, its ask is withdrawn.
async fn hear(
    (gate, run): (&Arc<Gate>, &Arc<Monitor>),
    client: &str,
    stream: &mut UnixStream,
    notices: impl FnOnce() -> Vec<String>,
) -> io::Result<Result<Reply, Problem>> {
    let payload = tokio::time::timeout(PULSE * 4, receive_bytes(stream, LARGEST)).await??;
    let mut heard = std::pin::pin!(async { gate.hear(run, Client::named(client)?, payload, notices).await });
    loop {
        tokio::select! {
            biased;
            reply = &mut heard => return Ok(reply),
            _ = stream.read_u8() => return Err(io::ErrorKind::ConnectionAborted.into()),
            () = tokio::time::sleep(PULSE) => send(stream, &Answer::Ok(None)).await?,
        }
    }
}

/// Serves one hook of a sandbox.
pub(crate) async fn serve(
    gate: &Arc<Gate>,
    run: &Arc<Monitor>,
    client: &str,
    mut stream: UnixStream,
) -> io::Result<()> {
    let answer: Answer = hear((gate, run), client, &mut stream, Vec::new).await?.map(|reply| Some(reply.text));
    send(&mut stream, &answer).await
}
