//! Checkpoints, undo and their upkeep, on real folders.
#![cfg(test)]

mod edits;
mod project;
mod steps;
mod undo;
