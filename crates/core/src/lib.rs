//! The part of Scabbard that decides. It does no I/O and reads no clock or randomness, so that every decision can be
//! replayed.

pub mod action;
mod canonical;
pub mod capability;
pub mod event;
pub mod exec;
pub mod gitconfig;
pub mod glob;
mod hash;
pub mod host;
pub mod json;
pub mod label;
pub mod listing;
pub mod pattern;
pub mod plan;
pub mod policy;
mod problem;
pub mod schema;
pub mod secret;
pub mod settings;
pub mod text;
pub mod tool;
pub mod url_path;

pub use hash::digest;
pub use problem::Problem;
