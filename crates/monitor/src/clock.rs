//! The time by which tokens run out.

use std::sync::Mutex;
use std::time::{Duration, Instant, SystemTime};

use crate::lock;

/// The time since the Unix epoch, as the machine has it.
pub(crate) fn time_of_day() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

/// Follows the machine's clock forwards, as after a suspend, but never back. So setting that clock neither revives a
/// token nor lengthens its life.
pub(crate) fn now() -> Duration {
    static LAST: Mutex<Option<(Duration, Instant)>> = Mutex::new(None);
    let mut last = lock(&LAST);
    let (instant, told) = (Instant::now(), time_of_day());
    let counted = last.map(|(time, then)| time.saturating_add(instant.saturating_duration_since(then)));
    counted.filter(|counted| *counted >= told).unwrap_or_else(|| last.insert((told, instant)).0)
}
