//! What Scabbard keeps between runs: the state folder, the signing key, the ledger, and a project's answers and labels.

mod conversations;
mod export;
mod foreign;
mod head;
mod ledger;
mod reader;
mod remembered;
mod state;
mod verify;

pub use conversations::Conversations;
pub use export::Export;
pub use foreign::read_foreign;
pub use ledger::{Chain, Sealer, Unsealed};
pub use reader::{Reader, RunRecord, RunState};
pub use remembered::Remembered;
pub use state::{State, random, replace_file};
pub use verify::{Finding, Verification};
