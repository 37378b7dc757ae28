//! A descriptor by which one thread wakes another's event loop.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};

use crate::system;

/// It is readable from when it rings until it is silenced.
pub struct Chime {
    heard: OwnedFd,
    rung: Option<OwnedFd>,
}

impl Chime {
    pub fn new() -> io::Result<Self> {
        system::chime().map(|(heard, rung)| Self { heard, rung })
    }

    pub fn ring(&self) {
        let _ = rustix::io::write(self.rung.as_ref().unwrap_or(&self.heard), &1_u64.to_ne_bytes());
    }

    pub fn silence(&self) {
        let mut rings = [0; 64];
        while rustix::io::read(&self.heard, &mut rings) == Ok(rings.len()) {}
    }
}

impl AsRawFd for Chime {
    fn as_raw_fd(&self) -> RawFd {
        self.heard.as_raw_fd()
    }
}
