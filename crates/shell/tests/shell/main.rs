//! Lines are only ever read here, never run.

mod commands;
mod disk;
mod limits;
mod properties;
mod tables;
