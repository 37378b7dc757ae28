//! Runs the current test as a worker, and stops it if one input takes too much.

use std::fs::{self, File};
use std::process::{Command, Stdio};
use std::time::Duration;

use crate::work::{INPUT, NUMBER, SUMMARY, shown};

/// Names the folder in which the worker keeps its current input.
pub(crate) const WORKER: &str = "SCABBARD_FUZZ_WORKER";
pub(crate) const USUAL: Limits = Limits { seconds: 60, mebibytes: 2048 };
const TICKS_A_SECOND: u64 = 100;
/// For a worker that waits, and so uses no processor time.
const LONGEST_WAIT: Duration = Duration::from_secs(1200);
const PAUSE: Duration = Duration::from_millis(20);

#[derive(Clone, Copy)]
pub(crate) struct Limits {
    /// Of processor time, which a busy machine does not stretch.
    pub seconds: u64,
    pub mebibytes: u64,
}

/// The worker's summary, or all that is known of its failure.
pub(crate) fn watch(limits: Limits) -> Result<String, String> {
    let folder = tempfile::Builder::new().prefix("scabbard-fuzz-").tempdir().unwrap();
    let read = |name| fs::read(folder.path().join(name)).unwrap_or_default();
    let log = File::create(folder.path().join("log")).unwrap();
    let mut worker = Command::new(std::env::current_exe().unwrap())
        .args(["--exact", std::thread::current().name().unwrap(), "--nocapture"])
        .envs([(WORKER, folder.path()), ("TMPDIR", folder.path())])
        .stdin(Stdio::null())
        .stdout(log.try_clone().unwrap())
        .stderr(log)
        .spawn()
        .unwrap();
    let (mut number, mut began, mut waited) = (Vec::new(), 0, Duration::ZERO);
    let excess = loop {
        if worker.try_wait().unwrap().is_some() {
            break None;
        }
        let (ticks, mebibytes) = usage(worker.id());
        if std::mem::replace(&mut number, read(NUMBER)) != number {
            (began, waited) = (ticks, Duration::ZERO);
        }
        if ticks.saturating_sub(began) > limits.seconds * TICKS_A_SECOND {
            break Some(format!("one input took more than {} s of processor time", limits.seconds));
        } else if mebibytes > limits.mebibytes {
            break Some(format!("the worker took more than {} MiB of memory", limits.mebibytes));
        } else if waited > LONGEST_WAIT {
            break Some("the worker is stuck".into());
        }
        std::thread::sleep(PAUSE);
        waited += PAUSE;
    };
    worker.kill().unwrap();
    let status = worker.wait().unwrap();
    let summary = String::from_utf8(read(SUMMARY)).unwrap();
    if status.success() && !summary.is_empty() {
        return Ok(summary);
    }
    let log = String::from_utf8_lossy(&read("log")).into_owned();
    let cause = excess.unwrap_or_else(|| format!("the worker ended with {status}"));
    let end = if summary.is_empty() { format!("{cause}\ninput: {}", shown(&read(INPUT))) } else { summary };
    Err(format!("{log}\n{end}\nthe inputs are kept in {}", folder.keep().display()))
}

/// Processor time in ticks, and resident memory in MiB.
fn usage(process: u32) -> (u64, u64) {
    let read = |name| fs::read_to_string(format!("/proc/{process}/{name}")).unwrap();
    let (stat, status) = (read("stat"), read("status"));
    let times = stat.rsplit_once(')').unwrap().1.split_whitespace().skip(11).take(2);
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next()?.parse().ok());
    (times.map(|ticks| ticks.parse::<u64>().unwrap()).sum(), peak.unwrap_or(0_u64) >> 10)
}
