//! The `scabbard` command: it parses, calls the runtime, and prints. It is a library only so that the binary
//! builds, without it, on Windows. It is no interface.
#![cfg(unix)]

mod admission;
mod agent;
mod arguments;
mod control;
mod demo;
mod eval;
mod export;
mod hook;
mod incident;
mod ledger;
mod manual;
mod mcp;
mod memory;
mod playbook;
mod policy;
mod printer;
mod profile;
mod rollout;
mod run;
mod scorecard;
mod serve;
mod setup;
mod signing;
mod skill;
mod team;
mod undo;

use std::process::ExitCode;

use clap::Parser;
use scabbard_runtime::{Past, Problem};

use crate::arguments::{Cli, Command};

const NEGATIVE_FINDING: u8 = 1;
const BAD_INPUT: u8 = 2;
/// `run` passes the command's status on, so its own failures need one that commands seldom use.
const RUN_FAILED: u8 = 125;

#[doc(hidden)]
pub fn main() -> ExitCode {
    if let Some(status) =
        scabbard_runtime::helper().or_else(|| hook::shortcut().or_else(scorecard::act).map(Into::into))
    {
        return status;
    }
    let is_run = std::env::args_os().nth(1).is_some_and(|first| first == "run");
    let failed = if is_run { RUN_FAILED } else { BAD_INPUT };
    let whole = |status| printer::finish().map(|()| status);
    let status = match Cli::try_parse().map(|cli| execute(cli.command).and_then(whole)) {
        Ok(Ok(status)) => status,
        Ok(Err(problem)) => {
            printer::problem(&problem);
            failed
        }
        Err(usage) => {
            let _ = usage.print();
            if usage.use_stderr() { failed } else { 0 }
        }
    };
    status.into()
}

fn execute(command: Command) -> Result<u8, Problem> {
    match command {
        Command::Run(arguments) => run::run(*arguments),
        Command::Mcp(arguments) => mcp::execute(*arguments),
        Command::Agent(arguments) => agent::execute(*arguments),
        Command::Skill(command) => skill::execute(command),
        Command::Sync(flags) => admission::sync(&flags),
        Command::Rollout(arguments) => rollout::execute(arguments),
        Command::Hook(arguments) => hook::execute(arguments),
        Command::Replay(arguments) => mcp::replay(*arguments),
        Command::Scorecard(arguments) => scorecard::execute(*arguments),
        Command::Eval(arguments) => eval::execute(*arguments),
        Command::Profile(arguments) => profile::execute(*arguments),
        Command::Console { port } => serve::console(port),
        Command::Serve(arguments) => serve::execute(*arguments),
        Command::Team(command) => team::execute(command),
        Command::Playbook(command) => playbook::execute(command),
        Command::Export(arguments) => export::execute(&arguments),
        Command::Prune { older_than } => ledger::prune(&past()?, &older_than),
        Command::Demo => demo::play(),
        Command::DemoAgent => demo::act(),
        Command::Doctor { json } => Ok(setup::doctor(json)),
        Command::Init { user } => setup::init(user),
        Command::Completions { shell } => Ok(manual::completions(shell)),
        Command::Man { folder } => manual::man(&folder),
        Command::Trust => setup::trust(),
        Command::Runs(arguments) => ledger::runs(&arguments),
        Command::Log(arguments) => ledger::log(&arguments),
        Command::Verify { run, key, json } => ledger::verify(run.as_deref(), key.as_deref(), json),
        Command::Approvals(arguments) => control::with(|live| control::approvals(live, &arguments)),
        Command::Approve(arguments) => control::with(|live| control::approve(live, &arguments)),
        Command::Deny(arguments) => control::with(|live| control::deny(live, &arguments)),
        Command::Widen(arguments) => control::with(|live| control::widen(live, arguments)),
        Command::Grants { run, json } => control::with(|live| control::grants(live, run.as_deref(), json)),
        Command::Plan { run, propose, json } => control::plan(run.as_deref(), propose.as_deref(), json),
        Command::Diff { changes, names } => undo::diff(&past()?, changes, names),
        Command::Undo(arguments) => undo::undo(&past()?, arguments),
        Command::Gc { max_size, max_age } => undo::collect(&past()?, max_size.as_deref(), max_age.as_deref()),
        Command::Memory(command) => memory::execute(command),
        Command::Why { what, json } => incident::why(&past()?, &what, json),
        Command::Revoke(arguments) => incident::revoke(arguments),
        Command::Report(arguments) => incident::report(&past()?, &arguments),
        Command::Kill { run, all } => control::with(|live| control::kill(live, run.as_deref(), all)),
        Command::Policy(command) => policy::execute(*command),
    }
}

fn past() -> Result<Past, Problem> {
    Past::open().inspect(|past| past.notices().iter().for_each(|notice| printer::notice(notice)))
}
