//! Lines are only ever read here. The one exception is a dry run in `fuzz`, of lines that name no real program.

mod commands;
mod disk;
mod fuzz;
mod limits;
mod properties;
mod tables;
