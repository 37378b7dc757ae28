//! The process that a guest runs in.

use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::Arc;
use std::thread;

use scabbard_core::Problem;
use scabbard_core::text::printable;
use wasmtime::{Config, Engine, Store, Trap};
use wasmtime_wasi::I32Exit;

use crate::entry::Unpacked;
use crate::host::Host;
use crate::program::{Program, Unfit};
use crate::watchdog::{COMPILER_MEMORY, Watchdog};
use crate::{Limit, Plan, greeting, input};

/// Does the runner's work, as the plan in the second argument says.
pub fn main() -> ExitCode {
    let plan = std::env::args_os().nth(2).and_then(|text| serde_json::from_slice::<Plan>(text.as_encoded_bytes()).ok());
    let Some(plan) = plan else { fail("this command is for Scabbard's own use; try `scabbard mcp -- FILE.wasm`") };
    let watchdog = Arc::new(Watchdog::new(plan.limits));
    let tasks = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let tasks = tasks.unwrap_or_else(|error| fail(&format!("cannot start a runner: {error}")));
    let (program, mut store) = tasks.block_on(async { prepare(&plan, &watchdog) }).unwrap_or_else(|unfit| {
        let detail = unfit.detail.map(|detail| format!("{detail:#}"));
        match &plan.cache {
            Some(_) => drop(greeting::write(Err(&unfit.problem))),
            None => say(&unfit.problem.to_string().replace("\n  hint:", ";")),
        }
        fail(&detail.unwrap_or("it was not started".into()))
    });
    let error = tasks.block_on(program.run(&mut store)).err().unwrap_or_else(|| I32Exit(0).into());
    match (error.downcast_ref::<Limit>(), error.downcast_ref::<I32Exit>(), error.downcast_ref::<Trap>()) {
        (Some(limit), ..) => watchdog.stop(*limit),
        // Dropping the runtime would wait for lookups that the guest has left behind.
        (_, Some(I32Exit(0)), _) => std::process::exit(0),
        (_, Some(I32Exit(status)), _) => fail(&format!("the program exited with status {status}")),
        (.., Some(trap)) => fail(&format!("the program crashed: {trap}")),
        _ => fail(&format!("the program crashed: {}", error.root_cause())),
    }
}

/// All that comes before the guest's first instruction.
fn prepare(plan: &Plan, watchdog: &Arc<Watchdog>) -> Result<(Program, Store<Host>), Unfit> {
    let watching = Arc::clone(watchdog);
    thread::Builder::new().name("watchdog".into()).spawn(move || {
        fail(&watching.watch().map_or_else(
            |error| format!("cannot hold it to its limits: {error}"),
            |()| format!("compiling it takes over the limit of {} GiB of memory", COMPILER_MEMORY >> 30),
        ))
    })?;
    let host = Host::new(plan, input::open(watchdog)?)?;
    let unpacked = plan.cache.as_ref().map(|cache| Unpacked::new(cache, &plan.fingerprint)).transpose()?;
    let engine = Engine::new(Config::new().cache(unpacked.as_ref().map(|unpacked| unpacked.cache.clone())))?;
    let program = Program::load(&engine, &plan.file, &plan.fingerprint)?;
    let (mut store, code) = (Store::new(&engine, host), unpacked.map(Unpacked::finish));
    store.limiter(|host| &mut host.allowance);
    watchdog.arm()?;
    let unheard = |error| Problem::new(format!("the gateway is gone: {error}"));
    code.map(|code| greeting::write(Ok(&code))).transpose().map_err(unheard)?;
    Ok((program, store))
}

fn say(text: &str) {
    let _ = writeln!(io::stderr(), "{:.1000}", printable(text));
}

/// The status is never the guest's own, which could pass for a limit's.
fn fail(why: &str) -> ! {
    say(why);
    std::process::exit(1)
}
