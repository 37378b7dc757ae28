//! The MCP gate: it stands between clients and their servers, speaks both eras of the protocol to each, and has the
//! monitor decide every call.
//!
//! Each client has a session, with its own connection to each server.

mod catalog;
mod client;
mod foresight;
mod front;
mod link;
mod login;
mod own;
mod pins;
mod screen;
mod session;
mod succession;
mod upstream;
mod wire;

use std::collections::{BTreeMap, HashSet};
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{BoxFuture, FutureExt};
use scabbard_core::Problem;
use scabbard_core::action::Action;
use scabbard_core::host::HostPattern;
use scabbard_core::tool::{Bounds, Contract, Manifest};
use scabbard_monitor::Monitor;
use serde_json::{Map, Value};
use tokio::io::{AsyncRead, AsyncWrite};

pub use crate::foresight::Foresight;
pub use crate::front::{HttpFront, serve_stdio};
pub use crate::login::{Login, NEEDS_SIGN_IN, OAuth};
pub use crate::own::{Memory, OWN_SERVER, Own};
pub use crate::pins::{Finding, Pins, Review};
pub use crate::screen::{Screen, Withheld};
use crate::session::Session;
pub use crate::session::{Direct, Offered, Unmade};
pub use crate::succession::Succession;

/// The servers of a run.
pub struct Gateway {
    pub servers: Vec<Arc<Server>>,
    pub own: Own,
    /// The hosts that the user listed for the run.
    pub listed: Vec<HostPattern>,
    /// Is told what the user should know.
    pub notice: Notice,
    pub foresight: Arc<Foresight>,
    /// Without one, results pass byte for byte.
    pub screen: Option<Box<dyn Screen>>,
}

pub type Notice = Arc<dyn Fn(&str) + Send + Sync>;
/// Says where a path really leads.
pub type Resolve = Box<dyn Fn(&str) -> PathBuf + Send + Sync>;

pub struct Server {
    pub name: String,
    pub manifest: Manifest,
    /// Without a list, every permission.
    pub permissions: Option<Vec<String>>,
    /// How long it may be silent about a request.
    pub patience: Duration,
    /// Scabbard's own tools have none.
    pub pins: Option<Pins>,
    pub reach: Box<dyn Reach>,
    /// For the roots of the manifest's scopes, and for arguments.
    pub root: Resolve,
    pub path: Resolve,
    pub succession: Succession,
}

/// Starts a server, or says how to dial it.
pub trait Reach: Send + Sync {
    /// Also returns the secrets that the server has, which are removed from all that it says.
    fn open(&self) -> BoxFuture<'_, Result<(Way, Vec<String>), Problem>>;
}

#[expect(clippy::large_enum_variant, reason = "there is one for each start of a server")]
pub enum Way {
    /// The server ends when `life` is dropped.
    Process {
        input: Box<dyn AsyncWrite + Send + Unpin>,
        output: Box<dyn AsyncRead + Send + Unpin>,
        life: Box<dyn Send + Sync>,
    },
    Remote {
        url: url::Url,
        headers: Vec<(String, String)>,
        web: Arc<dyn Web>,
        login: Login,
    },
}

/// Makes requests for the supervisor itself.
pub trait Web: Send + Sync {
    fn send(&self, request: http::Request<Bytes>) -> BoxFuture<'_, io::Result<http::Response<hyper::body::Incoming>>>;
}

impl Gateway {
    /// Lists the tools of the one server, which pins them if it is new. Returns a manifest with what is inferred.
    pub async fn draft(self: &Arc<Self>, monitor: &Arc<Monitor>) -> Result<Value, Problem> {
        let session = Session::new(self, monitor, None)?;
        let upstream = session.upstreams.first().ok_or_else(|| Problem::new("there is no server"))?;
        let tools = session.tools_of(upstream).await.map_err(Problem::new)?;
        let tools: Vec<_> = tools.iter().map(|tool| tool.contract.draft()).collect();
        Ok(serde_json::json!({"manifest_version": "1.0", "server": {"name": upstream.server.name}, "tools": tools}))
    }

    fn action(&self, server: &Server, contract: &Contract, arguments: &Map<String, Value>, sent: &str) -> Action {
        let (permissions, listed) = (server.permissions.as_deref(), &self.listed);
        contract.action(arguments, sent, &Bounds { permissions, listed, root: &server.root, path: &server.path })
    }
}

/// The names of each server's tools, by the server's.
type ToolNames = Mutex<BTreeMap<String, HashSet<String>>>;

/// Nothing that this crate's locks guard can be left half-changed by a panic.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A task that ends when this is dropped.
struct Task(tokio::task::AbortHandle);

impl Task {
    fn spawn(work: impl Future<Output: Send> + Send + 'static) -> Self {
        // A request's work is large, and would be copied at each step of its way into the task.
        Self(tokio::spawn(Box::pin(work).map(drop)).abort_handle())
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// Starts work that is only a courtesy, unless the run is already ending.
fn detach(work: impl Future<Output = ()> + Send + 'static) {
    let _ = tokio::runtime::Handle::try_current().map(|tasks| tasks.spawn(work));
}

/// Text that cannot be guessed.
fn nonce() -> Result<String, Problem> {
    scabbard_store::random::<16>().map(hex::encode)
}
