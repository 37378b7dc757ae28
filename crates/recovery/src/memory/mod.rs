//! What agents remember: the files that they load, and a store of records. Both are entries with a signed provenance.

mod files;
mod find;
mod lookup;
mod orders;
mod records;
mod review;
mod watched;
mod withdraw;

pub(crate) use self::lookup::one as entry;
pub(crate) use self::orders::unreviewed;
pub use self::orders::{Listed, Shown};
pub use self::records::{Recalled, Remembering};
pub(crate) use self::review::Review;
pub(crate) use self::watched::Watched;
pub(crate) use self::withdraw::{carriers, withdraw};

/// The actions of the events that name an entry. Those of decisions are in `scabbard_core::action`.
const KEEP: &str = "memory.keep";
const HOLD: &str = "memory.hold";
