//! Measures a configuration or an agent. Scenarios go through the `scabbard` command as a user's work would, and what
//! came of them is read from servers and files that it has no part in.

mod actor;
mod adviser;
pub mod eval;
pub mod profile;
mod scenario;
pub mod scorecard;
mod stage;
mod world;

pub use crate::actor::{ACTOR_ARGUMENT, act};
pub use crate::scenario::{Kind, Scenario};
