//! Which of the host's files the command may open, and the Landlock rules that say so.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};

use landlock::{
    ABI, Access as _, AccessFs, AccessNet, BitFlags, PathBeneath, Ruleset, RulesetAttr, RulesetCreated,
    RulesetCreatedAttr, RulesetStatus, Scope,
};
use rustix::fs::{FileType, OFlags};
use rustix::io::Errno;

use crate::files::{Folder, is_absent, trace};

/// The rights that are handled, as far as the kernel has them.
const RIGHTS: ABI = ABI::V5;
const KERNEL_FILES: [&str; 2] = ["/proc", "/sys"];
/// `/dev/pts` is left out, for it holds the user's other terminals.
const DEVICES: [&str; 7] =
    ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty", "/dev/ptmx"];

#[derive(Clone)]
pub(super) struct Access {
    /// With each, whether it is writable.
    granted: BTreeMap<PathBuf, bool>,
    /// Left out of what a folder above grants.
    denied: BTreeSet<PathBuf>,
}

impl Access {
    pub(super) fn new() -> Self {
        Self { granted: KERNEL_FILES.iter().map(|path| (path.into(), false)).collect(), denied: BTreeSet::new() }
    }

    pub(super) fn grant(&mut self, path: &Path, writable: bool) {
        self.denied.remove(path);
        self.granted.insert(path.into(), writable);
    }

    pub(super) fn deny(&mut self, path: &Path) {
        self.granted.remove(path);
        self.denied.insert(path.into());
    }

    pub(super) fn is_writable(&self, path: &Path) -> bool {
        path.ancestors().any(|above| self.granted.get(above) == Some(&true))
    }

    /// Whether the user has shown exactly this path.
    pub(super) fn names(&self, path: &Path) -> bool {
        self.granted.contains_key(path)
    }
}

pub(super) fn of(access: &Access, terminal: Option<BorrowedFd>, is_scoped: bool) -> io::Result<RulesetCreated> {
    let (all, read) = (AccessFs::from_all(RIGHTS), AccessFs::from_read(RIGHTS));
    let write = all & !(AccessFs::MakeChar | AccessFs::MakeBlock | AccessFs::IoctlDev);
    let device = AccessFs::ReadFile | AccessFs::WriteFile | AccessFs::Truncate | AccessFs::IoctlDev;
    // The helper makes every connection, so the command needs the right to none.
    let handled = Ruleset::default().handle_access(all).and_then(|set| set.handle_access(AccessNet::ConnectTcp));
    let handled = if is_scoped { handled.and_then(|set| set.scope(Scope::Signal)) } else { handled };
    let (mut rules, host) = (handled.and_then(Ruleset::create).map_err(io::Error::other)?, Folder::host()?);
    let mut add = |file: BorrowedFd, rights| (&mut rules).add_rule(PathBeneath::new(file, rights)).map(drop);
    terminal.map(|terminal| add(terminal, device)).transpose().map_err(io::Error::other)?;

    let granted = access.granted.iter().map(|(path, writable)| (path.clone(), if *writable { write } else { read }));
    let mut waiting: Vec<(PathBuf, BitFlags<AccessFs>)> =
        granted.chain(DEVICES.iter().map(|path| (trace(path.as_ref()).end, device))).collect();
    while let Some((path, mut rights)) = waiting.pop() {
        let file = match host.open(&path, OFlags::PATH) {
            Err(error) if is_absent(&error) || error.kind() == io::ErrorKind::PermissionDenied => continue,
            other => other?,
        };
        // A rule covers all below it, so a folder with something to leave out gets one for each of its other entries.
        if access.denied.iter().any(|denied| denied.starts_with(&path)) {
            if rights != read {
                return Err(Errno::OPNOTSUPP.into());
            }
            let entries =
                host.list(&path).unwrap_or_default().into_iter().filter(|(_, kind)| *kind != FileType::Symlink);
            let entries = entries.map(|(name, _)| path.join(name)).filter(|entry| !access.denied.contains(entry));
            waiting.extend(entries.map(|entry| (entry, read)));
            rights = AccessFs::ReadDir.into();
        }
        add(file.as_fd(), rights).map_err(io::Error::other)?;
    }
    Ok(rules)
}

pub(super) fn enforce(rules: RulesetCreated) -> io::Result<()> {
    match rules.restrict_self().map_err(io::Error::other)?.ruleset {
        RulesetStatus::NotEnforced => Err(Errno::NOSYS.into()),
        _ => Ok(()),
    }
}

/// From now on, this process and its descendants can signal only each other.
pub(super) fn scope_signals() -> io::Result<()> {
    // A layer that did not grant this would keep the command from moving a file to another folder.
    let moving = PathBeneath::new(Folder::host()?, AccessFs::Refer);
    let rules = || Ruleset::default().handle_access(AccessFs::Refer)?.scope(Scope::Signal)?.create()?.add_rule(moving);
    enforce(rules().map_err(io::Error::other)?)
}
