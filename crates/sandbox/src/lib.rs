//! The sandbox gate: Linux namespaces or Landlock around a command, and a guard over the folders that it can write.
//!
//! The supervisor re-executes its own binary as a helper, which becomes the sandbox's first process and takes requests
//! over a socket. When that socket closes, for whatever reason, everything inside dies.
//!
//! On another Unix system the interface is the same, and whatever needs Linux fails.
#![cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "the helper's half of the protocol is not built"))]

mod cgroup;
mod changes;
mod chime;
#[cfg(not(target_os = "linux"))]
mod elsewhere;
mod handle;
#[cfg(target_os = "linux")]
mod helper;
mod limits;
#[cfg(target_os = "linux")]
mod linux;
mod listener;
mod opens;
pub mod probe;
pub mod process;
mod reads;
mod spec;
mod streams;
mod supervise;
#[cfg(target_os = "linux")]
mod sys;
mod terminal;
mod wire;
pub mod workspace;

pub use changes::Changes;
pub use chime::Chime;
pub use handle::{Control, Kind, Sandbox, program, use_program};
pub use helper::helper_main;
pub use limits::Limits;
pub use listener::Listener;
pub use opens::{watch_opens, watch_opens_in};
pub use reads::{Unmasked, watch_reads};
pub use scabbard_store::files;
pub use spec::{ASK_SOCKET, Content, Mount, OWN_FOLDER};
pub use supervise::{Command, Ending, Stopper};
pub use wire::HELPER_ARGUMENT;

#[cfg(target_os = "linux")]
use self::linux as system;
#[cfg(not(target_os = "linux"))]
use self::{elsewhere as helper, elsewhere as system};

/// Nothing that this crate's locks guard can be left half-changed by a panic.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
