//! Wires a run together: reads its settings, plans its sandbox, and connects the gates to one monitor.
//!
//! A program that is its own agent uses [`library`]. One that calls [`run`] must begin its `main` with [`helper`], because a sandbox is set up by executing the
//! same binary again.

mod agent;
mod blueprint;
mod config;
mod course;
mod doctor;
mod frames;
mod guards;
mod hooks;
mod keeper;
mod keyboard;
mod launch;
pub mod library;
mod live;
mod mcp;
mod nest;
mod offers;
pub mod organisation;
mod origin;
mod outside;
mod past;
mod place;
mod policy;
mod run;
mod secrets;
mod shelf;
pub mod signing;
mod summary;
mod supplier;
mod supply;
mod toml_error;
mod tools;
mod user;
mod view;

use std::path::Path;
use std::process::ExitCode;

pub use scabbard_core::Problem;
pub use scabbard_core::event::Event;
pub use scabbard_mcp::{Finding as Reviewed, Review};
pub use scabbard_monitor::{Answer, Ask, Grant, Refusal, Refusals, Span};
pub use scabbard_recovery::memory::{Listed, Recalled, Remembering, Shown};
pub use scabbard_recovery::{
    Affected, Collected, Difference, Differences, Incident, Left, Progress, Reach, Repaired, Story, Target, Undo,
    Undone,
};
pub use scabbard_sandbox::probe::{check_linux, host_name};
pub use scabbard_store::memory::{Entry, EntryState};
pub use scabbard_store::{Finding, Pruned, Reader, Remembered, RunRecord, RunState, Verification};

pub use crate::config::{Options, init, trust};
pub use crate::doctor::{Check, Health, doctor};
pub use crate::guards::{Detector, Stopped};
pub use crate::hooks::{Hooked, hook, install_hooks, revert_hooks};
pub use crate::keyboard::Keyboard;
pub use crate::library::agent::{Errand, Terminal, agent};
pub use crate::live::{Live, Widening};
pub use crate::mcp::{Adding, Traced, install_gateway, mcp, replay_traces, revert_gateway, review_servers};
pub use crate::past::{Past, Revocation, Revoking};
pub use crate::place::{current_workspace, latest_run};
pub use crate::policy::{Case, Changed, Explanation, Outline, Preview, Replay, Served, Tested, Trial, learn};
pub use crate::run::run;
pub use crate::shelf::review::{Approve, Proposal};
pub use crate::shelf::revoked::Ban;
pub use crate::shelf::{Kind, Tally};
pub use crate::summary::Summary;
pub use crate::supply::{Admitting, Halt, Steering, Supply, Version};
pub use crate::toml_error::explain as explain_toml;
pub use crate::tools::{Serving, sign_in};
use crate::user::User;
pub use crate::user::{Seat, read_text};

/// Does the work of a sandbox's helper, a hook's supervisor or a WebAssembly runner, if this process was started for it.
pub fn helper() -> Option<ExitCode> {
    launch::note_helper();
    match std::env::args_os().nth(1)?.to_str()? {
        scabbard_sandbox::HELPER_ARGUMENT => Some(scabbard_sandbox::helper_main()),
        hooks::SUPERVISOR_ARGUMENT => Some(hooks::supervise()),
        scabbard_wasm::RUNNER_ARGUMENT => Some(scabbard_wasm::main()),
        _ => None,
    }
}

/// The user's state folder, which only a person outside any sandbox can have.
pub fn state() -> Result<scabbard_store::State, Problem> {
    nest::check_outside()?;
    User::current()?.state()
}

pub fn user_name() -> Result<String, Problem> {
    User::current().map(|user| user.name())
}

pub fn config_folder() -> Result<std::path::PathBuf, Problem> {
    User::current().map(|user| user.config_folder())
}

/// The certificates that the user trusts, in PEM. A service may have no home folder.
pub fn authorities() -> Vec<u8> {
    let variables = std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value))).collect();
    User { variables, ..User::at("/".as_ref()) }.authorities()
}

pub fn ledger() -> Result<Reader, Problem> {
    Reader::open(&User::current()?.state()?)
}

/// Checks every run, or the one whose id starts with `run`.
pub fn verify(run: Option<&str>) -> Result<Verification, Problem> {
    Verification::of(&User::current()?.state()?, run)
}

/// Checks the ledger of a report, given as its folder or as the file. Also returns the key that it names.
pub fn verify_report(path: &Path, key: Option<&str>) -> Result<(Verification, String), Problem> {
    let file = if path.is_dir() { path.join(course::LEDGER_FILE) } else { path.into() };
    let unreadable = |error| Problem::io("read", &file, error).hint("name a folder that --report wrote");
    let bytes = std::fs::read(&file).map_err(unreadable)?;
    scabbard_store::Export::verify(scabbard_core::text::without_bom(&String::from_utf8_lossy(&bytes)), key)
}

/// Puts a new, private file at `path`. It does not write through a link, which a run may have left there.
pub fn write_new(path: &Path, content: &[u8]) -> Result<(), Problem> {
    let write = || {
        let (folder, name) = scabbard_store::files::split(path)?;
        let folder = std::fs::File::open(Path::new(".").join(folder))?;
        if path.symlink_metadata().is_ok_and(|status| !status.is_file() && !status.is_symlink()) {
            return Err(std::io::Error::other("it is not a file"));
        }
        scabbard_store::files::Folder::from(std::os::fd::OwnedFd::from(folder)).write(name.as_ref(), content, 0o600)
    };
    write().map_err(|error| Problem::io("write", path, error))
}
