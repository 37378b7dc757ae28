//! Adds made-up runs to a ledger, for the benchmarks: `history STATE WORKSPACE EVENTS EACH_RUN`.

use std::error::Error;
use std::time::SystemTime;

use scabbard_core::event::{Event, RUN_END, RUN_START};
use scabbard_core::policy::Decision;
use scabbard_store::{Chain, State, timestamp};

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [state, workspace, events, each_run] = arguments.as_slice() else {
        return Err("give STATE WORKSPACE EVENTS EACH_RUN".into());
    };
    let each_run = each_run.parse::<u32>()?;
    let state = State::open(state.as_ref())?;
    let event = |action: &str| Event { time: timestamp(SystemTime::now()), action: action.into(), ..Event::default() };
    for run in 0..events.parse::<u32>()? / each_run {
        let request = |number| Event {
            resource: format!("GET api.test/pages/{run}/{number}"),
            decision: Some(Decision::Allow),
            port: Some(443),
            capability: Some(format!("{run:016x}")),
            ..event("net.read")
        };
        let mut chain = Chain::begin(&state, Event { workspace: Some(workspace.clone()), ..event(RUN_START) })?;
        chain.finish((2..each_run).map(request).chain([event(RUN_END)]))?;
    }
    Ok(())
}
