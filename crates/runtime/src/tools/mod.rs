//! Wires the MCP gateway into a run.

mod counter;
mod remote;
mod serving;
mod toolbox;
mod versions;

pub(crate) use self::counter::Counter;
pub(crate) use self::remote::authorize;
pub use self::remote::sign_in;
pub use self::serving::Serving;
pub(crate) use self::serving::settings_for;
pub(crate) use self::toolbox::{Toolbox, plainly};
