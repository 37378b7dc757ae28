//! Checkpoints. Each folder is one object that lists its entries, so a checkpoint costs only the folders that changed.

mod dirty;
mod keep;
mod list;
mod rebuildable;
mod tree;

use std::ffi::OsStr;
use std::os::fd::BorrowedFd;
use std::path::Path;
use std::sync::atomic::AtomicBool;

use scabbard_store::snapshots::{ObjectId, Snapshots};

pub(crate) use self::dirty::{Dirty, Mark};
pub(crate) use self::keep::Taken;
pub(crate) use self::tree::{Change, Gap, Kind, Node, Stamp, Trees, read_tree};
use crate::{Limits, Scope};

/// Is told, from any thread, how many bytes of a snapshot are done and how many there are.
pub type Progress = fn(u64, u64);

/// Is given a path, and the open folder that it names, or else the one that holds it and its name in there.
type Watcher<'a> = dyn Fn(&Path, BorrowedFd, Option<&OsStr>) + Sync + 'a;

/// The taking of one checkpoint.
#[derive(Clone, Copy)]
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
    pub following: Option<&'a Following<'a>>,
}

/// What makes a scan that of a step. If it finds no change that a user would see, it stores nothing and gives the base.
pub(crate) struct Following<'a> {
    /// The run's first checkpoint. Folders count as they do there, so that the steps and the end agree.
    pub start: ObjectId,
    pub began: i64,
    /// All else stays as the base has it. `None` if anything may have changed.
    pub dirty: Option<&'a Dirty>,
    /// Is given each root, and each folder that is about to be listed whole.
    pub watch: &'a Watcher<'a>,
    /// The content of a file that must not be opened, wherever it now lies.
    pub spared: &'a (dyn Fn(Stamp) -> Option<ObjectId> + Sync),
    /// Is set if a file that changed has several names.
    pub met_link: AtomicBool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Moment {
    /// Before a run. What cannot be kept is an error, because the user can still mend it.
    Start,
    /// After a run has had its way. What cannot be kept is noted, and folders count as they did in the base.
    Later,
}
