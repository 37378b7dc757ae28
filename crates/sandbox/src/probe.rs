//! What this machine offers a sandbox.

use std::collections::BTreeSet;
use std::fs;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use scabbard_core::Problem;

use crate::cgroup::Delegated;
use crate::{Kind, Sandbox, system};

/// A setting of the machine that keeps an ordinary user from making a sandbox.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Obstacle {
    /// Older than Linux 5.14, which counts processes per user namespace.
    OldKernel,
    /// Ubuntu's `kernel.apparmor_restrict_unprivileged_userns`.
    AppArmor,
    /// Debian's `kernel.unprivileged_userns_clone`.
    CloneSwitchedOff,
    /// `user.max_user_namespaces` is 0.
    NoNamespaces,
    /// A container's system call filter, or its covered `/proc`.
    Container,
}

/// What to do on any other system than Linux.
pub const USE_LINUX: &str =
    "install Scabbard and your agent in a Linux virtual machine, such as Lima's, or a container";

/// Fails on any other system than Linux.
pub fn check_linux() -> Result<(), Problem> {
    if system::IS_LINUX { Ok(()) } else { Err(Problem::new("this needs Linux, so nothing was run").hint(USE_LINUX)) }
}

/// Builds an empty sandbox and throws it away.
pub fn try_sandbox(kind: Kind) -> Result<(), Problem> {
    let mut sandbox = Sandbox::prepare()?;
    sandbox.settle(Some(kind))?;
    sandbox.build(Vec::new())?;
    sandbox.built().map(drop)
}

/// The likely causes when [`try_sandbox`] fails.
pub fn obstacles() -> Vec<Obstacle> {
    let is = |name: &str, value: &str| setting(name).is_some_and(|found| found == value);
    let release = kernel_release();
    let version: Vec<u32> = release.split(['.', '-']).map_while(|part| part.parse().ok()).take(2).collect();
    let found = [
        (Obstacle::OldKernel, version.as_slice() < [5, 14].as_slice()),
        (Obstacle::AppArmor, is("kernel/apparmor_restrict_unprivileged_userns", "1")),
        (Obstacle::CloneSwitchedOff, is("kernel/unprivileged_userns_clone", "0")),
        (Obstacle::NoNamespaces, is("user/max_user_namespaces", "0")),
        (
            Obstacle::Container,
            ["/.dockerenv", "/run/.containerenv"].iter().any(|mark| fs::exists(mark).unwrap_or(false)),
        ),
    ];
    found.into_iter().filter_map(|(obstacle, present)| present.then_some(obstacle)).collect()
}

/// Whether anything suggests that namespaces will be refused. A filter or an enclosing user namespace may do that too.
pub(crate) fn may_restrict() -> bool {
    let own = |name| fs::read_to_string(format!("/proc/self/{name}")).unwrap_or_default();
    let has_every_user = || own("uid_map").split_whitespace().eq(["0", "0", "4294967295"]);
    !(own("status").contains("\nSeccomp:\t0\n") && has_every_user() && obstacles().is_empty())
}

pub fn kernel_release() -> String {
    rustix::system::uname().release().to_string_lossy().into_owned()
}

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// The numbers of the user and of the user's group.
pub fn identity() -> (u32, u32) {
    (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw())
}

/// Whether the kernel, and not the supervisor, would enforce the memory and task limits.
pub fn has_cgroups() -> bool {
    ["memory", "pids"].iter().all(|controller| Delegated::find(controller).is_some())
}

/// How many folders the user may watch.
pub fn watch_limit() -> Option<u64> {
    setting("fs/inotify/max_user_watches")?.parse().ok()
}

/// The ports on which something listens for localhost. No connection is made to find out.
pub fn served_ports() -> BTreeSet<u16> {
    const LISTENING: &str = "0A";
    let tables = ["/proc/net/tcp", "/proc/net/tcp6"].map(|table| fs::read_to_string(table).unwrap_or_default());
    let port = |line: &str| {
        let mut fields = line.split_whitespace().skip(1);
        let ((address, port), state) = (fields.next()?.split_once(':')?, fields.nth(1)?);
        let words = address.as_bytes().chunks(8).map(|word| u32::from_str_radix(str::from_utf8(word).ok()?, 16).ok());
        let bytes: Vec<_> = words.collect::<Option<Vec<_>>>()?.into_iter().flat_map(u32::to_ne_bytes).collect();
        let short = <[u8; 4]>::try_from(bytes.as_slice()).map(|bytes| IpAddr::from(Ipv4Addr::from(bytes)));
        let address = short
            .or_else(|_| <[u8; 16]>::try_from(bytes.as_slice()).map(|bytes| Ipv6Addr::from(bytes).to_canonical()))
            .ok()?;
        u16::from_str_radix(port, 16)
            .ok()
            .filter(|_| state == LISTENING && (address.is_loopback() || address.is_unspecified()))
    };
    tables.iter().flat_map(|table| table.lines()).filter_map(port).collect()
}

fn setting(name: &str) -> Option<String> {
    fs::read_to_string(format!("/proc/sys/{name}")).ok().map(|text| text.trim().into())
}
