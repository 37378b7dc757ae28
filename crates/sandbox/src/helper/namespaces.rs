//! The sandbox of namespaces, as its PID 1 holds it.

use std::os::fd::OwnedFd;

use rustix::io::Errno;

use super::network::Network;
use super::root::Root;
use super::{command, usage};
use crate::wire::{Failure, NAMESPACE_STEPS, Request, Step};

pub(super) struct Namespaces {
    root: Root,
    network: Network,
}

impl Namespaces {
    pub(super) fn new() -> Result<Self, Failure> {
        let [.., first_use] = NAMESPACE_STEPS;
        let (network, root) = (Network::new().step(first_use)?, Root::new()?);
        command::forgo_privileges().step("drop privileges")?;
        Ok(Self { root, network })
    }

    /// Answers what is about files and the network.
    pub(super) fn answer(&mut self, request: Request) -> Result<Vec<OwnedFd>, Failure> {
        let (none, one) = (|()| Vec::new(), |fd| vec![fd]);
        match request {
            Request::Build(mounts) => self.root.build(mounts),
            Request::Mount(mount) => self.root.add(&mount).map(none),
            Request::Cover(path) => self.root.cover(path.as_ref()).step("cover a secret file").map(one),
            Request::Route(at, prefix) => self.network.route(at, prefix).step(format_args!("route {at}")).map(none),
            Request::ListenTcp(at) => Network::listen_tcp(at).step(format_args!("listen on {at}")).map(one),
            Request::ListenUdp(at) => Network::listen_udp(at).step(format_args!("listen on {at}")).map(one),
            Request::Socket { ipv6 } => Network::socket(ipv6).step("open a socket").map(one),
            _ => Err(Errno::INVAL).step("understand the supervisor"),
        }
    }

    pub(super) fn usage(&self, careful_above: u64) -> (u64, u64) {
        usage::measure(usage::other_processes(), self.root.in_memory(), careful_above)
    }
}
