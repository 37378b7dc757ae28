//! The thread that guards the writable folders while a run lasts.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{FileType, StatVfsMountFlags, fstatvfs};
use scabbard_core::Problem;
use scabbard_core::action::{Action, Effect};
use scabbard_monitor::Monitor;

use super::Survey;
use super::classify::Rule;
use super::guard::{Guard, is_folder};
use super::judge::Judgement;
use super::masks::Masks;
use super::memory::Memory;
use super::node::Node;
use super::shadow::Shadow;
use super::unfinished::Unfinished;
use super::walk::{Change, Watches};
use crate::files::{Folder, trace};
use crate::wire::Request;
use crate::{Control, Stopper};

/// Writes through a mapping or a descriptor that stays open raise no event, so every file is also read anew.
const SWEEP_EVERY: Duration = Duration::from_millis(100);
/// A run is stopped at this many changes taken back at one path in quick succession, or at that many in all. An
/// editor that saves as the user types is slower.
const QUICK_TRIES: usize = 10;
const QUICK: Duration = Duration::from_secs(4);
const TRIES: usize = 200;

pub struct Watcher {
    stop: PipeWriter,
    thread: JoinHandle<Result<Aftermath, Problem>>,
}

/// What the guard leaves for the user to look at.
#[derive(Debug, Default)]
pub struct Aftermath {
    /// Whether the folder for held changes has any.
    pub held: bool,
    pub notices: Vec<String>,
}

pub(super) struct Live {
    pub guard: Guard,
    pub watches: Watches,
    pub masks: Masks,
    pub shadows: BTreeMap<PathBuf, Shadow>,
    pub hidden: BTreeSet<PathBuf>,
    /// Opening one of these would label the run.
    pub bare: BTreeSet<PathBuf>,
    pub inside: Folder,
    pub control: Control,
    pub monitor: Arc<Monitor>,
    unfinished: Option<Unfinished>,
    held: PathBuf,
    /// Each change that was taken back.
    tries: Vec<(PathBuf, Instant)>,
    new_links: BTreeSet<PathBuf>,
    /// No process is left, so what is there now stays.
    pub ended: bool,
    keeps_trying: bool,
}

/// Stops the run if the guard's thread ends early, by a panic too.
struct Tripwire(Option<Stopper>);

impl Watcher {
    /// `inside` is the sandbox's root. Changes that are taken back are kept in `held`.
    pub fn start(
        survey: Survey,
        inside: Folder,
        control: Control,
        stopper: Stopper,
        monitor: Arc<Monitor>,
        held: PathBuf,
    ) -> Result<Self, Problem> {
        let failed = |error| Problem::new(format!("cannot start the workspace guard: {error}"));
        let Survey { guard, watches, masks, shadows, unfinished, hidden, unmasked, .. } = survey;
        let (tries, new_links) = Default::default();
        let mut live = Live {
            guard,
            watches,
            masks,
            shadows,
            hidden: hidden.into_iter().collect(),
            bare: unmasked.into_iter().map(|file| file.path).collect(),
            inside,
            control,
            monitor,
            unfinished,
            held,
            tries,
            new_links,
            ended: false,
            keeps_trying: false,
        };
        let (stopped, stop) = io::pipe().map_err(failed)?;
        let thread = thread::Builder::new().name("guard".into()).spawn(move || {
            let mut tripwire = Tripwire(Some(stopper.clone()));
            live.watch(&stopped, &stopper);
            tripwire.0 = None;
            live.finish()
        });
        Ok(Self { stop, thread: thread.map_err(failed)? })
    }

    /// Looks once more. Call it when no process is left.
    pub fn finish(self) -> Result<Aftermath, Problem> {
        drop(self.stop);
        self.thread.join().unwrap_or_else(|_| {
            Err(Problem::new("the workspace guard failed").hint("review git's hooks and configuration"))
        })
    }
}

impl Drop for Tripwire {
    fn drop(&mut self) {
        self.0.iter().for_each(|stopper| stopper.stop("the workspace guard failed".into()));
    }
}

impl Live {
    fn watch(&mut self, stopped: &PipeReader, stopper: &Stopper) {
        // The last close of an inotify descriptor waits for the kernel for many milliseconds.
        let _ = self.control.tell(&Request::Keep, self.watches.descriptor().as_slice());
        for path in self.guard.paths.iter().chain(self.masks.files.keys()).chain(&self.masks.open) {
            self.watches.add_file(&self.guard.host, path);
        }
        let mut next_sweep = Instant::now() + SWEEP_EVERY;
        loop {
            let wait = Timespec::try_from(next_sweep.saturating_duration_since(Instant::now())).unwrap_or_default();
            let all = [stopped.as_fd()].into_iter().chain(self.watches.descriptor());
            let mut watched: Vec<_> = all.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
            let _ = poll(&mut watched, Some(&wait));
            if watched.first().is_some_and(|stopped| !stopped.revents().is_empty()) {
                return;
            }
            let mut result = self.drain().map(drop);
            if Instant::now() >= next_sweep {
                let began = Instant::now();
                result = result.and(self.sweep());
                next_sweep = Instant::now() + SWEEP_EVERY.max(began.elapsed() * 10);
            }
            if self.keeps_trying {
                stopper.stop("it kept changing files that run code outside the sandbox".into());
            } else if let Err(problem) = result {
                stopper.stop(problem.to_string());
            }
        }
    }

    fn finish(mut self) -> Result<Aftermath, Problem> {
        self.ended = true;
        let mut result = Ok(());
        loop {
            match self.drain() {
                Ok(false) => break,
                Ok(true) => {}
                Err(problem) => result = Err(problem),
            }
        }
        result = self.sweep().and(result);
        // The sandbox writes its caches in the state folder unguarded, so nothing may lead there.
        for link in std::mem::take(&mut self.new_links) {
            if let Ok(now @ Node::Link(_)) = self.guard.read(&link)
                && trace(&link).end.starts_with(&self.guard.terms.state)
            {
                result = self.take_back(&link, &now, &Node::Missing).and(result);
            }
        }
        let (arrivals, terms) = (self.guard.arrivals(), &self.guard.terms);
        let mut notices = Vec::new();
        for path in &arrivals.close_at_hand {
            let path = path.display();
            notices.push(format!("git now holds a version of {path} that is not in the work tree and can run code; review it before you check it out"));
        }
        for path in self.masks.committed_masked() {
            let path = terms.display(path);
            notices.push(format!("the latest commit holds placeholders from {path}; a checkout would put them in place of your real values"));
        }
        Memory::add(&self.guard.host, &terms.project_state, &[], arrivals.ids)?;
        result?;
        self.unfinished.iter().for_each(Unfinished::finish);
        Ok(Aftermath { held: !self.tries.is_empty(), notices })
    }

    /// Handles the changes that are waiting, and says whether there were any.
    fn drain(&mut self) -> Result<bool, Problem> {
        let changes = self.watches.changes();
        let any = !changes.is_empty();
        let mut places = Vec::new();
        let mut result = Ok(any);
        for change in changes {
            match change {
                Change::Unknown => places.extend(self.guard.terms.writable.clone()),
                Change::At { path, is_folder } => {
                    result = self.remask(&path).and(self.rehide(&path)).and(result);
                    let is_part = |name: &std::ffi::OsStr| {
                        ["HEAD", "objects", "refs", "commondir"].iter().any(|part| name.eq_ignore_ascii_case(part))
                    };
                    if let Some(parent) = path.parent().filter(|_| path.file_name().is_some_and(is_part)) {
                        self.watches.add_file(&self.guard.host, &path);
                        places.extend(self.guard.is_new_repository(parent).then(|| parent.to_owned()));
                    }
                    match path.symlink_metadata().map(|status| status.file_type()) {
                        Ok(kind) if kind.is_symlink() => drop(self.new_links.insert(path.clone())),
                        Ok(kind) if kind.is_socket() => result = self.hide_if_hosts(&path).and(result),
                        _ => {}
                    }
                    if is_folder || self.guard.rule(&path).is_some() {
                        places.push(path);
                    }
                }
            }
        }
        self.examine(places).and(result)
    }

    fn sweep(&mut self) -> Result<(), Problem> {
        let masked: Vec<_> = self.masks.files.keys().cloned().collect();
        let result = masked.iter().try_for_each(|path| self.remask(path));
        let mut places = self.guard.new_repositories();
        if self.watches.incomplete {
            places.extend(self.guard.terms.writable.clone());
        }
        let mut result = self.examine(places).and(result);
        for path in self.guard.paths.clone() {
            result = self.check(&path).and_then(|more| self.examine(more)).and(result);
        }
        result
    }

    /// Checks each place, and all below it. One failure does not spare the rest.
    fn examine(&mut self, mut places: Vec<PathBuf>) -> Result<(), Problem> {
        let mut result = Ok(());
        while let Some(place) = places.pop() {
            let paths = match is_folder(&self.guard.host, &place) {
                false => vec![place],
                true => self.guard.walk(&place, &mut self.watches, &mut |folder, entry| {
                    self.masks.seen(entry.inode, || folder.join(&entry.name));
                    self.new_links.extend((entry.kind == FileType::Symlink).then(|| folder.join(&entry.name)));
                }),
            };
            for path in paths {
                result = self.check(&path).map(|more| places.extend(more)).and(result);
            }
        }
        result
    }

    /// Judges one path, and returns the places that have become guarded.
    pub(super) fn check(&mut self, path: &Path) -> Result<Vec<PathBuf>, Problem> {
        let Some(rule) = self.guard.rule(path) else { return Ok(Vec::new()) };
        if self.shadows.contains_key(path) {
            return self.check_shadowed(path).map(|()| Vec::new());
        }
        if rule != Rule::NoLink && !self.ended {
            self.watches.add_file(&self.guard.host, path);
        }
        let mut now = self.read(path)?;
        if !self.guard.was_there(path)
            && (matches!(now, Node::Missing | Node::Folder) || (rule == Rule::NoLink && !matches!(now, Node::Link(_))))
        {
            self.guard.paths.remove(path);
            return Ok(Vec::new());
        }
        self.guard.paths.insert(path.into());
        // A rebase runs its own commands while the run lasts.
        if self.guard.is_unchanged(path, &now) || (rule == Rule::RebaseSteps && !self.ended) {
            return Ok(Vec::new());
        }
        for last_look in [self.ended || self.tries.iter().any(|(tried, _)| tried == path), true] {
            if self.guard.is_users(path, rule, &now) || self.is_read_only_inside(path, &now) {
                return Ok(self.guard.accept(path, now));
            }
            match self.guard.judge(path, rule, &now) {
                Judgement::Harmless => return Ok(self.guard.follow(path, &now)),
                Judgement::Replace(kept) if last_look => return self.take_back(path, &now, &kept).map(|()| Vec::new()),
                // The file may be half written.
                Judgement::Replace(_) => {
                    thread::sleep(Duration::from_millis(2));
                    now = self.read(path)?;
                }
            }
        }
        Ok(Vec::new())
    }

    /// Whether the sandbox sees `now` at `path` on a read-only mount, so that only the user can have written it.
    fn is_read_only_inside(&self, path: &Path, now: &Node) -> bool {
        let Node::File { content, .. } = now else { return false };
        let seen = self.inside.file(path).ok().filter(|file| {
            // A mask is read-only too, but lies on another device.
            let is_hosts = rustix::fs::fstat(file).ok().zip(self.guard.host.status(path).ok());
            is_hosts.is_some_and(|(inner, outer)| {
                (inner.st_dev, inner.st_ino, inner.st_nlink) == (outer.st_dev, outer.st_ino, 1)
            }) && fstatvfs(file).is_ok_and(|mount| mount.f_flag.contains(StatVfsMountFlags::RDONLY))
        });
        seen.and_then(|file| io::read_to_string(file).ok()).is_some_and(|text| text.as_bytes() == content)
    }

    pub(super) fn read(&self, path: &Path) -> Result<Node, Problem> {
        // The file can change kind or size between two calls.
        let node = self.guard.read(path).or_else(|_| self.guard.read(path));
        node.map_err(|error| Problem::io("check", path, error))
    }

    fn take_back(&mut self, path: &Path, now: &Node, kept: &Node) -> Result<(), Problem> {
        let restored = self.guard.with_access(path, || kept.write(&self.guard.host, path));
        self.refuse(path, now);
        restored.map_err(|error| {
            Problem::io("take back the change to", path, error).hint("review that file before you use it")
        })
    }

    /// Records a change that is not kept, and saves it for review.
    pub(super) fn refuse(&mut self, path: &Path, change: &Node) {
        let name = self.guard.terms.display(path);
        // The change has happened, so there is nothing to permit: the default policy forbids every such write.
        let _ = self
            .monitor
            .decide_now(Action { effect: Effect::File { path: name.clone(), write: true }, facts: BTreeSet::new() });
        self.tries.push((path.into(), Instant::now()));
        let quick = self.tries.iter().filter(|(tried, when)| tried == path && when.elapsed() < QUICK).count();
        self.keeps_trying |= quick >= QUICK_TRIES || self.tries.len() >= TRIES;
        let content = match change {
            Node::File { content, .. } => content.clone(),
            Node::Link(text) => format!("a link to {}\n", text.display()).into_bytes(),
            _ => return,
        };
        // A flat name with an ending that no program acts on.
        let flat: String =
            name.chars().map(|c| if c.is_ascii_alphanumeric() || c == '.' { c } else { '_' }).take(150).collect();
        let file = format!("{}-{flat}.held", self.tries.len());
        let _ = self.guard.host.write(&self.held.join(file), &content, 0o600);
    }
}
