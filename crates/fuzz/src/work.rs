//! The worker: makes inputs, checks them, and shrinks those that fail.

use std::collections::HashSet;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::panic::{self, AssertUnwindSafe};
use std::path::Path;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::Target;
use crate::mutate::Mutator;

pub(crate) const INPUT: &str = "input";
pub(crate) const NUMBER: &str = "number";
pub(crate) const SUMMARY: &str = "summary";
/// With fewer inputs past the syntax, in per cent, the seeds have gone stale.
const FEWEST_PARSED: usize = 10;
const MOST_SHRINKS: usize = 2000;

/// The first panic since the last look, on any thread: a parser may catch its own.
static PANIC: Mutex<Option<Panic>> = Mutex::new(None);

struct Panic {
    place: String,
    message: String,
}

/// Ends the process.
pub(crate) fn work(target: &Target, folder: &Path, check: &dyn Fn(&[u8]) -> bool) -> ! {
    let [current, number] = [INPUT, NUMBER].map(|name| File::create(folder.join(name)).unwrap());
    let mut mutator = Mutator::new(target, setting("SCABBARD_FUZZ_SEED").unwrap_or(1));
    let time = setting("SCABBARD_FUZZ_SECONDS").map(Duration::from_secs);
    let given = std::env::var_os("SCABBARD_FUZZ_INPUT").map(|file| fs::read(file).unwrap());
    let mut tries = 0_u64;
    let mut attempt = |input: &[u8]| {
        tries += 1;
        number.write_all_at(&tries.to_le_bytes(), 0).unwrap();
        current.write_all_at(input, 0).and_then(|()| current.set_len(input.len() as u64)).unwrap();
        let is_parsed = panic::catch_unwind(AssertUnwindSafe(|| check(input))).unwrap_or(false);
        PANIC.lock().unwrap().take().map_or(Ok(is_parsed), Err)
    };
    panic::set_hook(Box::new(|panic| {
        let (place, message) = (panic.location().unwrap().to_string(), panic.payload_as_str().unwrap_or("").into());
        PANIC.lock().unwrap().get_or_insert(Panic { place, message });
    }));
    let (began, mut slowest, mut places) = (Instant::now(), (Duration::ZERO, 0), HashSet::new());
    let (mut count, mut parsed) = (0, 0);
    let is_over = |count| time.map_or(count >= target.seeds.len() + target.inputs, |time| began.elapsed() > time);
    while if given.is_some() { count == 0 } else { !is_over(count) } {
        let input = given.as_ref().or(target.seeds.get(count)).cloned().unwrap_or_else(|| mutator.make());
        let (start, outcome) = (Instant::now(), attempt(&input));
        slowest = slowest.max((start.elapsed(), input.len()));
        count += 1;
        match outcome {
            Ok(true) => {
                parsed += 1;
                mutator.keep(input);
            }
            Err(panic) if places.insert(panic.place.clone()) => {
                let (input, Panic { place, message }) = shrink(input, panic, &mut attempt);
                println!("{place}: {message:.2000}\ninput: {}\n", shown(&input));
                fs::write(folder.join(format!("failure-{}", places.len())), input).unwrap();
            }
            _ => {}
        }
    }
    let (name, share, failures) = (target.name, parsed * 100 / count.max(1), places.len());
    let slowest = format!("the slowest {:.1?} for {} bytes", slowest.0, slowest.1);
    let summary = format!("{name}: {count} inputs, {share}% past the syntax, {slowest}, {failures} failures");
    fs::write(folder.join(SUMMARY), summary).unwrap();
    let is_stale = given.is_none() && share < FEWEST_PARSED;
    if is_stale {
        println!("fewer than {FEWEST_PARSED}% of the inputs get past the syntax; mend the seeds");
    }
    std::process::exit(i32::from(failures > 0 || is_stale))
}

pub(crate) fn shown(input: &[u8]) -> String {
    let start = &input[..input.len().min(2000)];
    let text = str::from_utf8(start).map_or_else(|_| format!("b\"{}\"", start.escape_ascii()), |it| format!("{it:?}"));
    format!("{text} ({} bytes)", input.len())
}

/// Leaves out ever smaller parts, as long as the panic stays in the same place.
fn shrink(
    mut input: Vec<u8>,
    mut panic: Panic,
    attempt: &mut impl FnMut(&[u8]) -> Result<bool, Panic>,
) -> (Vec<u8>, Panic) {
    let (mut size, mut at) = (input.len().div_ceil(2), 0);
    for _ in 0..MOST_SHRINKS {
        if at >= input.len() {
            (size, at) = (size * 2 / 3, 0);
        }
        if size == 0 {
            break;
        }
        let shorter = [&input[..at], &input[input.len().min(at + size)..]].concat();
        match attempt(&shorter) {
            Err(again) if again.place == panic.place => (input, panic) = (shorter, again),
            _ => at += size.div_ceil(4),
        }
    }
    (input, panic)
}

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().unwrap_or_else(|_| panic!("{name} must be a whole number")))
}
