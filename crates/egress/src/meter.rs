use std::sync::atomic::{AtomicU64, Ordering};

/// What is left of `--max-upload`.
pub(crate) struct Meter(Option<AtomicU64>);

impl Meter {
    pub(crate) fn new(limit: Option<u64>) -> Self {
        Self(limit.map(AtomicU64::new))
    }

    pub(crate) fn has_room(&self, bytes: u64) -> bool {
        self.0.as_ref().is_none_or(|left| left.load(Ordering::Relaxed) >= bytes)
    }

    /// Counts `bytes` as sent, unless they do not fit.
    pub(crate) fn take(&self, bytes: usize) -> bool {
        let less = |left: u64| left.checked_sub(bytes as u64);
        self.0.as_ref().is_none_or(|left| left.fetch_update(Ordering::Relaxed, Ordering::Relaxed, less).is_ok())
    }
}
