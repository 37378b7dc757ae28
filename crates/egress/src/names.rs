//! The names that a sandbox has looked up, and the address that each was given.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use scabbard_core::host::Host;

/// Each name costs descriptors. Listed names and others have this many each, so neither crowds out the other.
const MOST_NAMES: usize = 1024;
pub(crate) const SSH: u16 = 22;
/// Every name has listeners on these, for a refusal needs one too.
pub(crate) const USUAL_PORTS: [u16; 3] = [SSH, 80, 443];

#[derive(Default)]
pub(crate) struct Names {
    known: BTreeMap<Host, Name>,
    /// Counts lookups and connections.
    clock: u64,
    /// The number of the address that was given out last.
    latest: u32,
}

struct Name {
    address: Ipv4Addr,
    is_listed: bool,
    /// Whether anything has connected to it.
    reached: bool,
    used: u64,
}

impl Names {
    pub(crate) fn reached(&mut self, host: &Host) {
        self.touch(host).into_iter().for_each(|name| name.reached = true);
    }

    pub(crate) fn addresses(&self) -> Vec<(Host, Ipv4Addr)> {
        self.known.iter().map(|(host, name)| (host.clone(), name.address)).collect()
    }

    pub(crate) fn unreached(&self) -> Vec<Host> {
        self.known.iter().filter(|(_, name)| !name.reached).map(|(host, _)| host.clone()).collect()
    }

    pub(crate) fn address(&mut self, host: &Host) -> Option<Ipv4Addr> {
        self.touch(host).map(|name| name.address)
    }

    pub(crate) fn add(&mut self, host: &Host, address: Ipv4Addr, is_listed: bool) {
        self.known.insert(host.clone(), Name { address, is_listed, reached: false, used: 0 });
        self.touch(host);
    }

    fn touch(&mut self, host: &Host) -> Option<&mut Name> {
        let name = self.known.get_mut(host)?;
        self.clock += 1;
        name.used = self.clock;
        Some(name)
    }

    /// If there are too many names of this kind, forgets the one that was unused for longest, and returns its address.
    pub(crate) fn make_room(&mut self, is_listed: bool) -> Option<Ipv4Addr> {
        let alike = self.known.iter().filter(|(_, name)| name.is_listed == is_listed);
        let is_full = alike.clone().count() >= MOST_NAMES;
        let stalest = alike.min_by_key(|(_, name)| name.used).filter(|_| is_full)?.0.clone();
        self.known.remove(&stalest).map(|name| name.address)
    }

    /// Addresses are given out in turn, for a client may remember that of a forgotten name for a while.
    pub(crate) fn free_address(&mut self, (first, prefix): (Ipv4Addr, u8)) -> Ipv4Addr {
        loop {
            self.latest = self.latest % ((u32::MAX >> prefix) - 2) + 1;
            let address = Ipv4Addr::from(first.to_bits() + self.latest);
            if self.known.values().all(|name| name.address != address) {
                return address;
            }
        }
    }
}

pub(crate) fn is_local(host: &Host) -> bool {
    host.is_loopback() || host.bare().ends_with(".localhost")
}
