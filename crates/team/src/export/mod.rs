//! The ledger in the forms that other systems take.

mod metrics;
mod ocsf;
mod otlp;

use scabbard_core::Problem;
use scabbard_core::event::Event;
use scabbard_runtime::{Live, Reader, RunState};

pub use self::metrics::{Counts, Gauge};
pub use self::ocsf::ocsf;
pub use self::otlp::Trace;

/// What the events of a run do not each repeat.
#[derive(Debug, Clone, Default)]
pub struct Origin {
    pub machine: String,
    pub user: String,
    pub tenant: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Ocsf,
    Otlp,
}

/// One run with those nested in it, or every chain, oldest first.
pub fn chosen(run: Option<&str>) -> Result<Vec<String>, Problem> {
    let reader = scabbard_runtime::ledger()?;
    run.map_or_else(
        || Ok(reader.chains(None, None, true)?.into_iter().rev().collect()),
        |run| reader.family(&reader.find(run)?),
    )
}

/// Gives `write` the lines for this machine's `runs`, until it says that nobody reads them. `since` is a time as the
/// ledger writes it. A trace is written whole, once its run has ended.
pub fn of_runs(
    runs: &[String],
    format: Format,
    since: &str,
    write: &mut dyn FnMut(serde_json::Value) -> bool,
) -> Result<(), Problem> {
    let reader = scabbard_runtime::ledger()?;
    let machine = scabbard_runtime::host_name();
    for id in runs {
        let run = reader.run(id)?;
        if *run.latest.time < *since || (format == Format::Otlp && run.state == RunState::Running) {
            continue;
        }
        let origin =
            Origin { machine: machine.clone(), user: run.first.user.clone().unwrap_or_default(), tenant: None };
        let (mut trace, mut after) = (Trace::new(&root_of(&reader, &run.first)?, &origin), 0);
        while let events @ [.., last] = &reader.events(id, after)?[..] {
            after = last.seq;
            let is_read = match format {
                Format::Ocsf => events.iter().filter(|it| *it.time >= *since).all(|it| write(ocsf(it, &origin))),
                Format::Otlp => trace.add(events).is_none_or(&mut *write),
            };
            if !is_read {
                return Ok(());
            }
        }
        if format == Format::Otlp && !trace.finish().is_none_or(&mut *write) {
            break;
        }
    }
    Ok(())
}

/// This machine's metrics, in Prometheus's text format.
pub fn metrics() -> Result<String, Problem> {
    let (mut counts, live) = (Counts::default(), Live::open()?);
    for (action, decision, is_held, count) in scabbard_runtime::ledger()?.tally()? {
        counts.add(&action, decision.as_deref(), is_held, count);
    }
    Ok(counts.text(&[Gauge::runs(live.going()?.len()), Gauge::asks(live.asks(None)?.len())]))
}

/// The outermost run around the one that begins with `first`.
pub fn root_of(reader: &Reader, first: &Event) -> Result<String, Problem> {
    let mut first = first.clone();
    // The bound is for a ledger that was tampered with.
    for _ in 0..64 {
        let Some(parent) = first.parent else { break };
        first = reader.run(&parent)?.first;
    }
    Ok(first.run)
}

/// The parts of a request's resource: its method, its host and its path.
fn request_of(event: &Event) -> (&str, &str, &str) {
    let (method, place) = event.resource.split_once(' ').unwrap_or(("", &event.resource));
    let (host, path) = place.split_at(place.find('/').unwrap_or(place.len()));
    (method, host.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).map_or(host, |(host, _)| host), path)
}

fn since_epoch(event: &Event) -> std::time::Duration {
    let time = humantime::parse_rfc3339(&event.time).ok();
    time.and_then(|time| time.duration_since(std::time::UNIX_EPOCH).ok()).unwrap_or_default()
}

/// Takes out the members that have no value.
fn without_nulls(mut value: serde_json::Value) -> serde_json::Value {
    if let Some(members) = value.as_object_mut() {
        members.retain(|_, member| !member.is_null());
        members.values_mut().for_each(|member| *member = without_nulls(member.take()));
    }
    value
}
