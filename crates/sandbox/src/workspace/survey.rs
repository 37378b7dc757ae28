//! The look at the shared folders before a run: what to mask, hide and pin, and the user's version of what is guarded.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};

use rustix::fs::FileType;
use rustix::io::Errno;
use scabbard_core::Problem;
use scabbard_core::glob::path_matches;
use scabbard_core::secret::{SecretKind, Swap};

use super::classify::{Rule, is_at_top};
use super::git::check_config;
use super::guard::{Guard, is_folder};
use super::history::History;
use super::links::Links;
use super::masks::{Masks, unmasked};
use super::memory::{Covered, Memory, Why};
use super::rules::RULES;
use super::shadow::Shadow;
use super::unfinished::Unfinished;
use super::walk::{Entry, Walk, Watches};
use super::{Repository, Terms, bare};
use crate::files::{Folder, HANDLE, by_descriptor, is_absent};
use crate::{Content, Mount, Unmasked};

pub struct Survey {
    /// To go on top of the shared folders' own mounts.
    pub mounts: Vec<Mount>,
    /// What the user should know before the run.
    pub notices: Vec<String>,
    /// The secret files that are shown as they are.
    pub unmasked: Vec<Unmasked>,
    /// What the sandbox can neither see nor change.
    pub hidden: Vec<PathBuf>,
    /// The files that should be masked and cannot be, with their secrets.
    bare: BTreeMap<PathBuf, Vec<Swap>>,
    pub(super) guard: Guard,
    pub(super) watches: Watches,
    pub(super) masks: Masks,
    pub(super) shadows: BTreeMap<PathBuf, Shadow>,
    pub(super) unfinished: Option<Unfinished>,
}

/// What the walk has found so far.
#[derive(Default)]
struct Found {
    guarded: Vec<PathBuf>,
    secrets: Vec<(PathBuf, SecretKind)>,
    hidden: Vec<PathBuf>,
    covered: Vec<Covered>,
    links: Links,
}

impl Survey {
    pub fn take(terms: Terms) -> Result<Self, Problem> {
        let own = terms
            .repository
            .iter()
            .flat_map(|own| [own.common_dir.join("config"), own.git_dir.join("config.worktree")]);
        own.chain(terms.git_configs.clone()).try_for_each(|config| check_config(&config, &terms.home))?;
        let open = || Folder::host().map_err(|error| Problem::io("open", "/".as_ref(), error));
        let (host, memory) = (open()?, Memory::load(&terms.project_state)?);
        let mut this = Self {
            mounts: Vec::new(),
            notices: Vec::new(),
            unmasked: Vec::new(),
            hidden: Vec::new(),
            bare: BTreeMap::new(),
            guard: Guard::new(terms.clone(), open()?),
            watches: Watches::new(),
            masks: Masks::default(),
            shadows: BTreeMap::new(),
            unfinished: None,
        };
        let mut found = this.walk(&terms, &host, &memory);
        this.adopt(std::mem::take(&mut found.guarded))?;
        this.guard.read_branches(memory.planted);
        let unfinished = Unfinished::begin(&terms.project_state, this.guard.fingerprints());
        let (unfinished, changed) = unfinished.map_err(|error| Problem::io("write", &terms.project_state, error))?;
        this.unfinished = Some(unfinished);
        for path in changed {
            this.notices
                .push(format!("{path} has changed since an earlier run was killed, and can run code; review it"));
        }
        let (detached, stuck) = found.links.detach(&host);
        if detached > 0 {
            this.notices.push(format!(
                "gave {detached} hard-linked files a copy of their own, so that no write reaches another folder"
            ));
        }
        this.pin(&terms);
        this.mounts.extend(stuck.iter().map(|path| Mount::show(path, false)));
        for (path, kind) in found.secrets {
            match this.mask(&terms, &host, &path, kind) {
                Err(error) if !is_absent(&error) => return Err(Problem::io("mask", &path, error)),
                _ => {}
            }
        }
        this.shadow_git_configs(&terms);
        this.unmasked = unmasked(&terms, &host);
        if terms.is_bare {
            // There is no copy to watch in a file's place.
            this.unmasked.iter_mut().for_each(|file| file.writable = true);
            this.unmasked.extend(this.bare.keys().map(|path| bare::watched(&terms, path)));
        }
        this.unmasked.retain(|file| !found.hidden.iter().any(|hidden| file.path.starts_with(hidden)));
        this.mounts.retain(|mount| !found.hidden.iter().any(|hidden| mount.target().starts_with(hidden)));
        this.mounts.extend(found.hidden.iter().map(|path| Mount::cover(path, Content::Nothing)));
        this.hidden = found.hidden;
        found.covered.extend(this.masks.files.values().map(|mask| mask.covered.clone()));
        found.covered.extend(this.bare.keys().filter_map(|path| bare::covered(path)));
        Memory::add(&host, &terms.project_state, &found.covered, BTreeSet::new())?;
        if this.watches.incomplete {
            this.notices.push("cannot watch every folder, so planted files are taken back more slowly; raise fs.inotify.max_user_watches".into());
        }
        Ok(this)
    }

    /// The files that show placeholders, as messages name them.
    pub fn masked(&self) -> Vec<String> {
        self.masks.files.keys().map(|path| self.guard.terms.display(path)).collect()
    }

    /// Those that should, and cannot.
    pub fn left_bare(&self) -> Vec<String> {
        self.bare.keys().map(|path| self.guard.terms.display(path)).collect()
    }

    /// The files that hold a secret, masked or not.
    pub fn secret_files(&self) -> Vec<PathBuf> {
        let unmasked = self.unmasked.iter().map(|file| &file.path);
        self.masks.files.keys().chain(self.shadows.keys()).chain(unmasked).cloned().collect()
    }

    /// The masked files that git does not track, each relative to its work tree.
    pub fn masked_untracked(&self) -> impl Iterator<Item = &Path> {
        let untracked = self.masks.files.iter().filter(|(_, mask)| !mask.is_tracked());
        untracked.filter_map(|(path, _)| path.strip_prefix(Repository::work_tree_around(path.parent()?)?).ok())
    }

    /// Every value that is masked.
    pub fn swaps(&self) -> impl Iterator<Item = &Swap> {
        self.masks
            .files
            .values()
            .flat_map(|mask| &mask.swaps)
            .chain(self.shadows.values().flat_map(|s| &s.swaps))
            .chain(self.bare.values().flatten())
    }

    /// The text of each git configuration that holds a token, with the tokens.
    pub fn git_tokens(&self) -> impl Iterator<Item = (&str, &[Swap])> {
        self.shadows.values().map(|shadow| (shadow.real.as_str(), shadow.swaps.as_slice()))
    }

    fn walk(&mut self, terms: &Terms, host: &Folder, memory: &Memory) -> Found {
        let mut found = Found::default();
        let remembered: BTreeMap<_, _> = memory.covered.iter().map(|covered| (covered.inode, covered)).collect();
        let shown = || terms.writable.iter().chain(&terms.readable);
        let is_outermost = |root: &&PathBuf| match terms.root_of(root) {
            Some(outer) => outer == *root,
            None => !terms.readable.iter().any(|other| other != *root && root.starts_with(other)),
        };
        let roots: BTreeSet<_> = shown().filter(is_outermost).filter(|root| is_folder(host, root)).collect();
        for root in &roots {
            let writable = terms.root_of(root).is_some();
            let walk = Walk { host, watches: Some(&mut self.watches).filter(|_| writable), count_links: writable };
            walk.run(root, |folder, entries| {
                let entries = match entries {
                    Ok(entries) => entries,
                    // What cannot be looked through cannot be shown.
                    Err(error) => {
                        let is_closed =
                            !(is_absent(&error) || (terms.leaves_bare(folder) && is_anothers(host, folder)));
                        found.hidden.extend(is_closed.then(|| folder.to_owned()));
                        return Vec::new();
                    }
                };
                if writable {
                    found.guarded.extend(self.guard.guarded_in(folder, &entries));
                }
                let look = |entry| found.look(terms, host, folder, entry, &remembered);
                entries.into_iter().filter_map(look).filter(|inner| !roots.contains(inner)).collect()
            });
        }
        found
    }

    fn mask(&mut self, terms: &Terms, host: &Folder, path: &Path, kind: SecretKind) -> io::Result<()> {
        if !terms.leaves_bare(path) {
            return self.masks.add(terms, host, path, kind).map(|mount| self.mounts.extend(mount));
        }
        match bare::secrets_in(terms, host, path, kind)? {
            Some(swaps) => drop(self.bare.insert(path.into(), swaps)),
            None => self.masks.open.extend((kind == SecretKind::Dotenv).then(|| path.into())),
        }
        Ok(())
    }

    fn adopt(&mut self, mut waiting: Vec<PathBuf>) -> Result<(), Problem> {
        while let Some(path) = waiting.pop() {
            // Another user's file that this one cannot read is not for a sandbox to change either.
            let more = match self.guard.adopt(&path) {
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => continue,
                other => other.map_err(|error| Problem::io("read", &path, error))?,
            };
            for place in more {
                if !is_folder(&self.guard.host, &place) {
                    waiting.push(place);
                } else if self.guard.classifier.is_near(&self.guard.terms, &place) {
                    let inside = self.guard.walk(&place, &mut self.watches, &mut |_, _| {});
                    waiting.extend(inside);
                }
            }
        }
        Ok(())
    }

    /// Makes read-only what need never change, and pins the folders above it, for a mount cannot be renamed.
    fn pin(&mut self, terms: &Terms) {
        let mut fixed = terms.pinned.clone();
        if let Some(repository) = &terms.repository {
            let hooks = repository.common_dir.join("hooks");
            let is_opened = terms.writable.iter().any(|named| named.starts_with(&hooks));
            fixed.extend(self.guard.rule(&hooks.join("hook")).filter(|_| !is_opened).map(|_| hooks));
            fixed.extend(
                Some(repository.work_tree.join(".git")).filter(|pointer| pointer.is_file() && !terms.names(pointer)),
            );
            // Git would prune the work trees that it cannot see from inside.
            let trees = self.guard.host.list(&repository.common_dir.join("worktrees")).unwrap_or_default();
            let trees = trees.into_iter().map(|(name, _)| repository.common_dir.join("worktrees").join(name));
            let is_unseen = |tree: &PathBuf| {
                let place = super::git::read_text(&tree.join("gitdir")).unwrap_or_default();
                let place = crate::files::trace(&tree.join(place.trim_end())).end;
                terms.root_of(&place).is_none() && place.exists()
            };
            fixed.extend(trees.filter(is_unseen));
        }
        // Git must be able to replace a tracked file when it switches branches, so those are only watched.
        let is_fixed =
            |path: &&PathBuf| self.guard.rule(path) == Some(Rule::Fixed) && path.parent() == Some(&terms.workspace);
        let mut loose = self.guard.paths.iter().filter(|path| is_at_top(terms, path)).filter(is_fixed).peekable();
        let history = loose.peek().and(terms.repository.as_ref()).and_then(History::open);
        let tracked =
            |path: &Path| history.as_ref().zip(path.file_name()).and_then(|(h, name)| h.committed(name.as_ref()));
        fixed.extend(loose.filter(|path| tracked(path).is_none()).cloned());
        fixed.retain(|path| terms.root_of(path).is_some() && self.guard.host.open(path, HANDLE).is_ok());
        let above = fixed.iter().chain([&terms.state]).flat_map(|path| path.ancestors().skip(1));
        let above = above.filter(|folder| terms.root_of(folder).is_some_and(|root| root != *folder));
        let writable = |folder: &Path| {
            !terms.readable.iter().any(|named| folder.starts_with(named) && terms.root_of(named).is_some())
        };
        self.mounts
            .extend(above.collect::<BTreeSet<_>>().into_iter().map(|folder| Mount::show(folder, writable(folder))));
        self.mounts.extend(fixed.iter().map(|path| Mount::show(path, false)));
    }

    fn shadow_git_configs(&mut self, terms: &Terms) {
        for path in
            self.guard.paths.iter().filter(|path| self.guard.rule(path) == Some(Rule::GitConfig) && !terms.names(path))
        {
            let Ok(real) = self.guard.host.read(path, 4 << 20) else { continue };
            let shadow = Shadow::new(self.shadows.len(), &String::from_utf8_lossy(&real), &terms.placeholders);
            if !shadow.swaps.is_empty() && terms.is_bare {
                self.bare.insert(path.clone(), shadow.swaps);
            } else if !shadow.swaps.is_empty() {
                self.mounts.extend(shadow.mounts(path));
                self.shadows.insert(path.clone(), shadow);
            }
        }
    }
}

impl Found {
    /// Sorts one entry, and returns its path if it is a folder to go into.
    fn look(
        &mut self,
        terms: &Terms,
        host: &Folder,
        folder: &Path,
        entry: Entry,
        remembered: &BTreeMap<u64, &Covered>,
    ) -> Option<PathBuf> {
        let name = entry.name.to_string_lossy();
        let is_file = entry.kind == FileType::RegularFile;
        let mut secret =
            if is_file || entry.kind == FileType::Symlink { secret_kind(terms, folder, &name) } else { None };
        let old = remembered.get(&entry.inode);
        if is_file && secret.is_none() && old.is_none() && entry.shared.is_none() && terms.hide.is_empty() {
            return None;
        }
        let path = folder.join(&entry.name);
        let covered = |why: &Why| host.status(&path).ok().map(|status| Covered::new(&status, why.clone()));
        let old = old.filter(|old| covered(&old.why).as_ref() == Some(old)).map(|old| &old.why);
        let hides = |pattern: &&String| {
            old == Some(&Why::Hidden((*pattern).clone())) || path_matches(pattern, &path.to_string_lossy())
        };
        if let Some(pattern) = terms.hide.iter().find(hides) {
            self.covered.extend(covered(&Why::Hidden(pattern.clone())));
            self.hidden.push(path);
            return None;
        }
        if let Some(Why::Secret(kind)) = old {
            secret = secret.or(Some(*kind));
        }
        match (entry.kind, secret) {
            (FileType::Directory, _) => return Some(path).filter(|path| *path != terms.state),
            (_, _) if terms.names(&path) => {}
            (FileType::RegularFile, Some(kind)) => self.secrets.push((path.clone(), kind)),
            (FileType::Symlink, Some(kind)) => {
                let target = crate::files::trace(&path).end;
                if terms.root_of(&target).is_some() && target.is_file() && !terms.names(&target) {
                    self.secrets.push((target, kind));
                }
            }
            // A read-only mount does not keep a pipe from being written.
            (FileType::Fifo, _) if terms.root_of(&path).is_none() => self.hidden.push(path.clone()),
            // Without mounts, the helper looks at each connection instead.
            (FileType::Socket, _) if !terms.is_bare && is_listening(host, &path) => self.hidden.push(path.clone()),
            _ => {}
        }
        if let Some(status) = entry.shared {
            self.links.note(path, &status);
        }
        None
    }
}

/// Git's own files can have any name that a branch has. Its configuration is masked here only where it is not guarded.
pub(super) fn secret_kind(terms: &Terms, folder: &Path, name: &str) -> Option<SecretKind> {
    if name == "config" && folder.ends_with(".git") && terms.root_of(folder).is_none() {
        return Some(SecretKind::Config);
    }
    SecretKind::of(name).filter(|_| {
        let inner = terms.root_of(folder).and_then(|root| folder.strip_prefix(root).ok()).unwrap_or(folder);
        !inner.iter().any(|part| part == ".git" || RULES.public_folders.iter().any(|public| part == public.as_str()))
    })
}

/// Such a folder, as a container's database leaves, stays closed to a sandbox too.
fn is_anothers(host: &Folder, path: &Path) -> bool {
    host.status(path).is_ok_and(|status| status.st_uid != rustix::process::geteuid().as_raw())
}

/// Whether a program outside has this socket open. A stale one must stay, so that a dev server can replace it.
pub(super) fn is_listening(host: &Folder, path: &Path) -> bool {
    // A datagram socket's `connect` tells without the other side noticing.
    let probe = || {
        let file = host.open(path, HANDLE)?;
        UnixDatagram::unbound()?.connect(by_descriptor(file.as_fd()))
    };
    probe().err().and_then(|error| Errno::from_io_error(&error)) != Some(Errno::CONNREFUSED)
}
