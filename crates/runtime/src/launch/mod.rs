//! Starts sandboxes: what each needs that is nested in no other, and those that a run starts on the side.

mod command;
mod enclosure;
mod launches;
mod network;
mod outermost;
mod server;
mod variables;
mod wasm;
pub(crate) mod weaker;

use std::sync::atomic::{AtomicBool, Ordering};

pub(crate) use self::command::Commands;
pub(crate) use self::launches::Launches;
pub(crate) use self::network::Network;
pub(crate) use self::outermost::{NewAuthority, Offers, Outermost};
pub(crate) use self::server::Launch;
pub(crate) use self::variables::Variables;
pub(crate) use self::wasm::nested_command;
pub(crate) use self::weaker::LIMITS;

static HAS_HELPER: AtomicBool = AtomicBool::new(false);

pub(crate) fn has_helper() -> bool {
    HAS_HELPER.load(Ordering::Relaxed)
}

/// This program begins with [`crate::helper`], so it can be executed again to set a sandbox up.
pub(crate) fn note_helper() {
    HAS_HELPER.store(true, Ordering::Relaxed);
}
