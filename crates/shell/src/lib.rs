//! Reads a shell command line that is about to run: which commands it holds, what they touch and what they may destroy.
//! It runs nothing, and sees the disk only through [`Disk`].

mod arguments;
mod brace;
mod builtin;
mod expand;
mod facts;
mod files;
mod find;
mod glob;
mod hole;
mod interpreter;
mod limit;
mod output;
mod pattern;
mod place;
mod reader;
mod removal;
mod request;
mod rules;
mod search;
mod simple;
mod statement;
mod subscript;
mod syntax;
mod walk;
mod words;
mod world;
mod wrapper;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// Every name that [`Command::dangers`] can hold.
pub const DANGERS: [&str; 9] = [
    "remove-repository",
    "remove-outside",
    "discard-work",
    "force-push",
    "drop-database",
    "publish",
    "destroy-infrastructure",
    "run-download",
    "switch-off",
];

/// Where a line is about to run. The paths are absolute.
pub struct Surroundings<'a> {
    pub workspace: &'a Path,
    pub folder: &'a Path,
    pub home: &'a Path,
    pub disk: &'a dyn Disk,
}

pub trait Disk {
    /// Where an absolute path really leads, links followed, as far as it exists.
    fn resolve(&self, path: &Path) -> PathBuf;
    /// The names in a folder; empty if it cannot be listed.
    fn list(&self, folder: &Path) -> Vec<OsString>;
    fn exists(&self, path: &Path) -> bool;
}

/// One command of a line. A wrapper such as `sudo` is one, and what it runs is another.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Command {
    /// The base name. Empty if there are only redirections.
    pub program: String,
    /// Without quotes, and with known variables and braces expanded. Unknown parts and globs stay as written.
    pub arguments: Vec<String>,
    /// Where it runs, if known.
    pub folder: Option<PathBuf>,
    pub dangers: BTreeSet<&'static str>,
    /// Why it cannot be judged.
    pub unresolved: Option<&'static str>,
    /// Its words and folder say all that was judged, so an approval of them may be remembered.
    pub is_whole: bool,
    /// Absolute paths that it changes or removes.
    pub writes: Vec<PathBuf>,
    /// Absolute paths whose contents it may read.
    pub reads: Vec<PathBuf>,
    pub requests: Vec<Request>,
    /// It brings in text from elsewhere.
    pub fetches: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Request {
    pub method: String,
    pub url: String,
    pub has_body: bool,
}

/// The commands that a line may run. One that may run in several folders, or with several values, comes once for each.
/// A line that does not parse or passes a limit gives a single unresolved command.
pub fn read(line: &str, around: &Surroundings) -> Vec<Command> {
    reader::read(line, around).unwrap_or_else(|limit::Stop(why)| {
        vec![Command { folder: Some(around.folder.to_owned()), unresolved: Some(why), ..Command::default() }]
    })
}
