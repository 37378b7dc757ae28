//! Runs a WebAssembly tool server: a WASI preview 1 module or a WASI 0.2 component that speaks MCP on its standard
//! streams.
//!
//! The runner is the same binary, executed again inside a server's sandbox, so a guest that breaks out of wasmtime is
//! still confined. The supervisor makes a [`Plan`] and keeps the [`Cache`], and runs nothing of wasmtime.

mod cache;
mod entry;
mod greeting;
mod host;
mod input;
mod limits;
mod program;
mod runner;
mod watchdog;
mod web;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

use serde::{Deserialize, Serialize};

pub use crate::cache::Cache;
pub use crate::limits::{Limit, Limits};
pub use crate::program::fingerprint;
pub use crate::runner::main;

/// The first argument that makes the binary a runner. The second is the plan, as JSON.
pub const RUNNER_ARGUMENT: &str = "__wasm";

/// The one variable that the runner itself reads.
pub const CERTIFICATES_VARIABLE: &str = "SSL_CERT_FILE";

/// All that a guest gets. Paths are those of the sandbox.
#[derive(Debug, Serialize, Deserialize)]
pub struct Plan {
    pub file: PathBuf,
    /// The [`fingerprint`] that the file must still have.
    pub fingerprint: String,
    /// The first is the program's name.
    pub arguments: Vec<String>,
    /// The names of the guest's variables. The runner has each with `prefix` before it.
    pub variables: BTreeSet<String>,
    pub prefix: String,
    pub folders: Vec<Folder>,
    pub limits: Limits,
    /// With this, the runner's output begins with a greeting, which is for [`Cache::hear`].
    pub cache: Option<CachePlan>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Folder {
    pub path: PathBuf,
    /// What the guest calls it.
    pub name: String,
    pub writable: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct CachePlan {
    /// Where the cache's entry is shown, if there is one.
    pub entry: PathBuf,
    /// An empty folder of the runner's own.
    pub scratch: PathBuf,
}

/// Nothing that this crate's locks guard can be left half-changed by a panic.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
