//! How the syntax tree and the heap both name a place in a program.

/// The number of an expression or a target. It also names the containers that are made there.
pub(crate) type Site = usize;
