//! What Scabbard keeps between runs: the state folder, the signing key and the ledger.

mod foreign;
mod head;
mod ledger;
mod reader;
mod state;
mod verify;

pub use foreign::read_foreign;
pub use ledger::{Chain, Sealer, Unsealed};
pub use reader::{Reader, RunRecord, RunState};
pub use state::{State, random, replace_file};
pub use verify::{Finding, Verification};
