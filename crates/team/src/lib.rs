//! What a machine does for a console or for its organisation's server: it carries out orders, sends its events, follows
//! playbooks and exports its ledger.

mod disabling;
pub mod export;
mod http;
pub mod link;
mod order;
pub mod playbook;
mod scorecard;
mod tail;
mod views;
pub mod wire;

pub use crate::http::{Answered, Line};
pub use crate::order::{Errand, Order, Steer};

fn now() -> String {
    scabbard_store::timestamp(std::time::SystemTime::now())
}

/// Nothing that these locks guard can be left half-changed by a panic.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
