//! What Scabbard keeps between runs: the state folder, its keys, the ledger, snapshots, memory, and a project's answers
//! and labels.

mod cipher;
mod conversations;
mod database;
mod export;
pub mod files;
mod foreign;
mod head;
mod key;
mod ledger;
pub mod memory;
mod mentions;
mod pages;
mod prune;
mod reader;
mod remembered;
pub mod snapshots;
mod state;
mod system;
mod verify;

use std::time::SystemTime;

pub use conversations::Conversations;
pub use export::Export;
pub use foreign::{read_foreign, read_hostile};
pub use head::Head;
pub use key::{Key, PublicKey};
pub use ledger::{Chain, Sealer, Unsealed};
pub use mentions::Mention;
pub use pages::Tip;
pub use prune::{Pruned, prune};
pub use reader::{Reader, RunRecord, RunState, is_alive};
pub use remembered::Remembered;
pub use state::{State, random, replace_file};
pub use verify::{Finding, Verification};

/// A time as it is stored: RFC 3339 in UTC, so that text order is time order.
pub fn timestamp(time: SystemTime) -> String {
    humantime::format_rfc3339_micros(time.max(SystemTime::UNIX_EPOCH)).to_string()
}

/// Nothing that these locks guard can be left half-changed by a panic.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
