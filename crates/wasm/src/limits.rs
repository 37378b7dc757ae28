//! What a guest may use, and the count of its memories and tables.

use std::time::Duration;

use bytesize::ByteSize;
use scabbard_core::Problem;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Limits {
    /// In bytes.
    pub memory: u64,
    /// Of the processor, from taking one request to taking the next.
    pub time: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self { memory: 256 << 20, time: Duration::from_secs(30) }
    }
}

/// One that a guest has passed. The value is the runner's exit status, which a guest cannot choose.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Limit {
    Memory = 71,
    Time = 72,
}

impl Limit {
    pub fn of_status(status: u8) -> Option<Self> {
        [Self::Memory, Self::Time].into_iter().find(|limit| *limit as u8 == status)
    }

    /// The setting that raises it.
    pub fn key(self) -> &'static str {
        match self {
            Self::Memory => "max_memory",
            Self::Time => "max_time",
        }
    }

    pub fn explain(self, limits: &Limits) -> Problem {
        let what = match self {
            Self::Memory => format!("{} of memory", ByteSize(limits.memory)),
            Self::Time => format!("{} of processor time for a call", humantime::format_duration(limits.time)),
        };
        Problem::new(format!("it passed its limit of {what}, and was stopped"))
            .hint(format!("the next call starts it again; `{}` in the server's settings raises the limit", self.key()))
    }
}

impl std::fmt::Display for Limit {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.key())
    }
}

impl std::error::Error for Limit {}

/// What is left for all of a guest's memories and tables together.
pub(crate) struct Allowance {
    pub left: u64,
}

impl Allowance {
    /// Passing the limit is a trap. A guest that was merely refused would fail in its own way, and not say why.
    fn grow(&mut self, current: usize, desired: usize, maximum: Option<usize>, unit: usize) -> wasmtime::Result<bool> {
        if maximum.is_some_and(|maximum| desired > maximum) {
            return Ok(false);
        }
        let more = desired.saturating_sub(current).saturating_mul(unit);
        self.left = self.left.checked_sub(more as u64).ok_or(Limit::Memory)?;
        Ok(true)
    }
}

impl wasmtime::ResourceLimiter for Allowance {
    fn memory_growing(&mut self, current: usize, desired: usize, maximum: Option<usize>) -> wasmtime::Result<bool> {
        self.grow(current, desired, maximum, 1)
    }

    fn table_growing(&mut self, current: usize, desired: usize, maximum: Option<usize>) -> wasmtime::Result<bool> {
        self.grow(current, desired, maximum, size_of::<usize>())
    }
}

#[cfg(test)]
mod tests {
    use wasmtime::ResourceLimiter;

    use super::*;

    #[test]
    fn memories_and_tables_share_one_limit() {
        let mut allowance = Allowance { left: 200 + size_of::<usize>() as u64 };
        assert!(!allowance.memory_growing(0, 100, Some(99)).unwrap());
        assert!(allowance.memory_growing(0, 100, None).unwrap() && allowance.memory_growing(0, 100, None).unwrap());
        assert!(allowance.table_growing(4, 5, None).unwrap());
        assert_eq!(allowance.table_growing(5, 6, None).unwrap_err().downcast_ref(), Some(&Limit::Memory));
    }
}
