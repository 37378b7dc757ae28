//! Checkpoints. Each folder is one object that lists its entries, so a checkpoint costs only the folders that changed.

mod keep;
mod list;
mod rebuildable;
mod tree;

use scabbard_store::snapshots::{ObjectId, Snapshots};

pub(crate) use self::keep::Taken;
pub(crate) use self::tree::{Change, Gap, Kind, Node, Stamp, Trees, read_tree};
use crate::{Limits, Scope};

/// Is told, from any thread, how many bytes of a snapshot are done and how many there are.
pub type Progress = fn(u64, u64);

/// The taking of one checkpoint.
pub(crate) struct Scan<'a> {
    pub store: &'a Snapshots,
    pub scope: &'a Scope,
    pub limits: &'a Limits,
    pub moment: Moment,
    /// An earlier checkpoint, and whether a file whose status is as it has it may go unread.
    pub base: Option<(ObjectId, bool)>,
    /// A file that changed after this may change again with no sign of it in its status.
    pub settled_before: i64,
    /// A secret file stays as the base has it, because opening it would label a run that is going.
    pub spares_secrets: bool,
    /// How many bytes of files it may read.
    pub room: u64,
    pub progress: Option<Progress>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Moment {
    /// Before a run. What cannot be kept is an error, because the user can still mend it.
    Start,
    /// After a run has had its way. What cannot be kept is noted, and folders count as they did in the base.
    Later,
}
