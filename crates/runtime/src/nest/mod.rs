//! All that a sandbox can ask of its supervisor, such as to start a run within the run. Nothing here can answer an ask.

mod client;

use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;

use scabbard_core::Problem;
use scabbard_core::plan::Plan;
use scabbard_recovery::memory::Remembering;
use scabbard_sandbox::files::Folder;
use scabbard_sandbox::{ASK_SOCKET, Command};
use serde::{Deserialize, Serialize};

pub(crate) use self::client::{
    ask, broken, carry, connect, open, open_hook, open_program, plan, recall, remember, token,
};

/// The folder inside for what the run is given while it is going: a file for each placeholder, and its token.
pub(crate) const GIVEN: &str = "/run/scabbard/secrets";
pub(crate) const TOKEN: &str = "SCABBARD_TOKEN";
pub(crate) const LARGEST_MESSAGE: u32 = 512 << 10;

#[derive(Serialize, Deserialize)]
pub(crate) struct Message {
    pub token: String,
    pub wish: Wish,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Wish {
    /// The answer is [`Admission`]. The run lasts as long as the connection, on which it says its [`End`].
    Nest(Box<Nest>),
    /// The rest of the stream is a connection to this host and port.
    Connect(String, u16),
    /// The answer is the plan's lines, or with a new plan the difference.
    Plan(Option<Plan>),
    /// The answer is the id of the record.
    Remember(Remembering),
    /// The answer is up to this many records that fit the words.
    Recall(String, usize),
    /// The answer says whether the rest of the stream is an MCP client's.
    Tools(Choice),
    /// The rest of the stream is an HTTP connection to the gateway.
    ToolsOverHttp,
    /// The rest of the stream is to a server that the sandbox starts, for the client with this ticket, once it gets a byte.
    Lend(String),
    /// A report of this client's hook follows.
    Hook(String),
    /// The orders of a program's run follow.
    Program,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Nest {
    pub command: String,
    pub agent: Option<String>,
    pub task: Option<String>,
    /// The text of each policy.
    pub rules: Vec<String>,
    pub plan: Plan,
    /// Patterns for all that it may reach.
    pub scope: Vec<String>,
    pub secrets: Vec<String>,
    pub untrusted: bool,
    pub autonomy: Option<u8>,
    pub lifetime: Option<Duration>,
    pub max_upload: Option<u64>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Admission {
    pub run: String,
    pub token: String,
    /// The secret files that the outermost run was shown as they are.
    pub unmasked: Vec<PathBuf>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct End {
    pub status: u8,
    pub reason: Option<String>,
    pub fail_on_refusal: bool,
}

/// The servers that one client wants.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Choice {
    pub client: Option<String>,
    pub servers: Vec<String>,
    pub guest: Option<Guest>,
    pub untrusted: bool,
}

/// A server that a client inside the sandbox names. It starts in there, and so has no more rights than the run.
#[derive(Serialize, Deserialize)]
pub(crate) struct Guest {
    pub name: String,
    pub identity: String,
    pub manifest: Option<String>,
    pub ticket: String,
}

/// What the supervisor tells a nested run.
#[derive(Serialize, Deserialize)]
pub(crate) enum Order {
    /// For this reason.
    Stop(String),
    /// The run's end is recorded, with this many refusals.
    Ended(u64),
}

pub(crate) fn is_inside() -> bool {
    from_inside(ASK_SOCKET).is_some()
}

/// Where this process finds one of Scabbard's own paths, if it is in a sandbox.
pub(crate) fn from_inside(own: &str) -> Option<PathBuf> {
    static TOP: LazyLock<Option<PathBuf>> = LazyLock::new(|| {
        if Path::new(ASK_SOCKET).exists() {
            return Some("/".into());
        }
        // Without namespaces there is no such file, but the helper leads a connection to the real one.
        let real = UnixStream::connect(ASK_SOCKET).and_then(|stream| stream.peer_addr()).ok()?;
        real.as_pathname()?.to_str()?.strip_suffix(ASK_SOCKET).map(Into::into)
    });
    TOP.as_ref().map(|top| top.join(own.trim_start_matches('/')))
}

pub(crate) fn check_outside() -> Result<(), Problem> {
    let inside = || {
        Problem::new("only a person outside the sandbox can do this").hint("ask the user to run it in another terminal")
    };
    if is_inside() { Err(inside()) } else { Ok(()) }
}

/// Some agents keep variables with such a name from their commands, so the token is in a file too.
pub(crate) fn give_token(token: &str, inside: &Folder, command: &mut Command) -> Result<(), Problem> {
    let path = Path::new(GIVEN).join(TOKEN);
    command.environment.retain(|(name, _)| name != TOKEN);
    command.environment.push((TOKEN.into(), token.into()));
    inside.write(&path, token.as_bytes(), 0o600).map_err(|error| Problem::io("write", &path, error))
}
