//! Stops a guest that computes for too long, or makes the runner grow.
//!
//! It measures the whole process from a thread of its own. So compiled code needs no checks in its loops, and what the
//! host does for a guest counts as the guest's.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::sync::Mutex;
use std::thread;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use serde_json::{Value, json};

use crate::{Limit, Limits, lock};

const LOOK_EVERY: Duration = Duration::from_millis(50);
/// For the messages, connections and handles that the host holds for an honest guest.
const HOST_MEMORY: u64 = 64 << 20;
pub(crate) const COMPILER_MEMORY: u64 = 4 << 30;
const MOST_REQUESTS: usize = 64;
const INTERNAL_ERROR: i32 = -32603;

pub(crate) struct Watchdog {
    limits: Limits,
    /// Absent until the guest starts.
    bounds: Mutex<Option<Bounds>>,
    /// The ids of the latest requests, and whether each is a tool call.
    requests: Mutex<VecDeque<(Value, bool)>>,
}

#[derive(Clone, Copy)]
struct Bounds {
    resident: u64,
    time: Duration,
}

impl Watchdog {
    pub(crate) fn new(limits: Limits) -> Self {
        Self { limits, bounds: Mutex::default(), requests: Mutex::default() }
    }

    /// Returns only if the compiler has grown too large, or the process cannot be measured.
    pub(crate) fn watch(&self) -> io::Result<()> {
        loop {
            thread::sleep(LOOK_EVERY);
            let (resident, bounds) = (resident()?, *lock(&self.bounds));
            match bounds {
                None if resident > COMPILER_MEMORY => return Ok(()),
                Some(bounds) if resident > bounds.resident => self.stop(Limit::Memory),
                Some(bounds) if time_used() > bounds.time => self.stop(Limit::Time),
                _ => {}
            }
        }
    }

    /// The limits hold from here on.
    pub(crate) fn arm(&self) -> io::Result<()> {
        let resident = resident()?.saturating_add(self.limits.memory).saturating_add(HOST_MEMORY);
        *lock(&self.bounds) = Some(Bounds { resident, time: self.deadline() });
        Ok(())
    }

    pub(crate) fn request_came(&self, id: Value, is_call: bool) {
        let mut requests = lock(&self.requests);
        if requests.len() == MOST_REQUESTS {
            requests.pop_front();
        }
        requests.push_back((id, is_call));
    }

    pub(crate) fn request_taken(&self) {
        lock(&self.bounds).iter_mut().for_each(|bounds| bounds.time = self.deadline());
    }

    /// Fails the latest requests with the reason, and ends the process. The gateway drops the answers to those that the
    /// guest has answered, so the guest's output needs no parsing here.
    pub(crate) fn stop(&self, limit: Limit) -> ! {
        let why = limit.explain(&self.limits).to_string();
        let text = format!("scabbard: the tool failed: {why}");
        // The lock is never given back, so the guest says no more.
        let mut output = io::stdout().lock();
        for (id, is_call) in lock(&self.requests).iter() {
            let (kind, content) = match is_call {
                true => ("result", json!({"isError": true, "content": [{"type": "text", "text": text}]})),
                false => ("error", json!({"code": INTERNAL_ERROR, "message": text})),
            };
            // The last line is left open. It then arrives together with the end of the stream, and no call that follows
            // it can be sent to this process.
            let _ = write!(output, "\n{}", json!({"jsonrpc": "2.0", "id": id, kind: content}));
        }
        let _ = output.flush();
        std::process::exit(limit as i32)
    }

    fn deadline(&self) -> Duration {
        time_used().saturating_add(self.limits.time)
    }
}

fn time_used() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap_or(Duration::MAX)
}

/// In bytes, without the binary's own pages.
fn resident() -> io::Result<u64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let size = |key: &str| status.split_once(key)?.1.split_whitespace().next()?.parse::<u64>().ok();
    let held = size("RssAnon:").ok_or_else(|| io::Error::other("the kernel does not say how large the process is"))?;
    Ok((held + size("VmSwap:").unwrap_or_default()) << 10)
}
