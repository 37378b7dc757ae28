//! Takes back what a run did: checkpoints and undo, the integrity of memory, provenance, and revocation.
//!
//! All of it works from the state folder alone, so that it can be done for a run whose supervisor is gone.

mod catch_up;
mod collect;
mod deed;
mod diff;
pub mod memory;
mod note;
mod parallel;
mod provenance;
mod report;
mod revoke;
mod scope;
mod session;
mod snapshot;
mod steps;
mod undo;

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use scabbard_core::Problem;
use scabbard_core::event::Event;
use scabbard_core::label::Labels;
use scabbard_store::State;
use scabbard_store::files::Folder;
use scabbard_store::memory::Provenance;

pub use crate::collect::Collected;
pub use crate::diff::{Difference, Differences};
pub use crate::provenance::Story;
pub use crate::report::Incident;
pub use crate::revoke::{Affected, Reach, Repaired, Target};
pub use crate::scope::{Copy, Limits, Scope};
pub use crate::session::{Session, Start};
pub use crate::snapshot::Progress;
pub use crate::steps::Watch;
pub use crate::undo::{Left, Point, Undo, Undone};

/// One user's snapshots and memory.
#[derive(Clone)]
pub struct Recovery {
    pub state: State,
    /// The name of the person who gives the orders.
    pub user: String,
    pub commits: &'static dyn Commits,
}

/// Something with a chain in the ledger.
pub trait Witness {
    /// Fills in the time and the labels, and returns the event's id once it is committed.
    fn record(&self, event: Event) -> Result<String, Problem>;
}

/// A run that is going, as its monitor sees it.
pub trait Run: Witness {
    fn id(&self) -> &str;
    /// With those of every file that was opened until now.
    fn labels(&self) -> Labels;
    /// Decides on a write to memory, and records that. An error is a refusal.
    fn judge_write(&self, name: &str, standing: bool) -> Result<Provenance, Box<Provenance>>;
}

/// What a workspace's git repository holds.
pub trait Commits: Sync {
    /// The ids that its refs have now.
    fn tips(&self, workspace: &Path) -> Vec<String>;
    /// For each edit, whether switching to a commit from the time of `tips` would make it.
    fn explain(&self, tips: &[String], edits: Vec<Edit>) -> Vec<bool>;
    /// What the local commits that are newer than `tips` hold at `paths`, unless an older one held it too.
    fn committed_since(&self, workspace: &Path, tips: &[String], paths: Vec<PathBuf>) -> Vec<Vec<u8>>;
}

/// A file's path, and its content before and after, each with whether it is a link's text.
pub type Edit = (PathBuf, Option<(Vec<u8>, bool)>, Option<(Vec<u8>, bool)>);

fn host() -> Result<Folder, Problem> {
    Folder::host().map_err(|error| Problem::io("open", "/".as_ref(), error))
}

/// In nanoseconds since the Unix epoch, as files' times are.
fn nanoseconds(time: SystemTime) -> i64 {
    time.duration_since(SystemTime::UNIX_EPOCH).map_or(0, |since| since.as_nanos().try_into().unwrap_or(i64::MAX))
}

fn now() -> i64 {
    nanoseconds(SystemTime::now())
}

fn event(action: &str, resource: impl Into<String>) -> Event {
    Event { action: action.into(), resource: resource.into(), ..Event::default() }
}

/// The first few of `names`, and how many more there are.
fn some_of(names: impl IntoIterator<Item = String>) -> String {
    let names: Vec<_> = names.into_iter().collect();
    match names.split_at_checked(5) {
        Some((first, rest)) if !rest.is_empty() => format!("{} and {} more", first.join(", "), rest.len()),
        _ => names.join(", "),
    }
}
