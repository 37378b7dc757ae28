use std::sync::atomic::{AtomicU64, Ordering};

use crate::Monitor;

/// What is left of a run's `--max-upload`.
pub(crate) struct Meter(Option<AtomicU64>);

impl Meter {
    pub(crate) fn new(limit: Option<u64>) -> Self {
        Self(limit.map(AtomicU64::new))
    }
}

impl Monitor {
    pub fn may_upload(&self, bytes: u64) -> bool {
        self.meters().all(|left| left.load(Ordering::Relaxed) >= bytes)
    }

    /// Counts `bytes` as sent, unless they do not fit.
    pub fn upload(&self, bytes: usize) -> bool {
        let less = |left: u64| left.checked_sub(bytes as u64);
        self.meters().all(|left| left.fetch_update(Ordering::Relaxed, Ordering::Relaxed, less).is_ok())
    }

    fn meters(&self) -> impl Iterator<Item = &AtomicU64> {
        self.lineage().filter_map(|run| run.meter.0.as_ref())
    }
}
