//! The thread that guards the writable folders while a run lasts.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::FileType;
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
use super::walk::{Change, Watches};
use crate::files::{Folder, trace};
use crate::wire::Request;
use crate::{Control, Mount, Stopper};

/// Writes through a mapping or a descriptor that stays open raise no event, so every file is also read anew.
const SWEEP_EVERY: Duration = Duration::from_millis(100);
/// A run is stopped at this many changes taken back at one path, or in all.
const TRIES_PER_PATH: u32 = 10;
const TRIES: u32 = 200;

pub struct Watcher {
    stop: PipeWriter,
    thread: JoinHandle<Result<Aftermath, Problem>>,
}

/// What the guard leaves for the user to look at.
#[derive(Debug, Default)]
pub struct Aftermath {
    /// Whether the folder for held changes has any.
    pub held: bool,
    /// Guarded files that the run changed on a branch, where a later checkout would bring them out.
    pub committed: Vec<String>,
}

struct Live {
    guard: Guard,
    watches: Watches,
    masks: Masks,
    shadows: BTreeMap<PathBuf, Shadow>,
    inside: Folder,
    control: Control,
    monitor: Arc<Monitor>,
    held: PathBuf,
    tries: HashMap<PathBuf, u32>,
    new_links: BTreeSet<PathBuf>,
    /// No process is left, so what is there now stays.
    ended: bool,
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
        let Survey { guard, watches, masks, shadows, .. } = survey;
        let (tries, new_links) = Default::default();
        let mut live = Live {
            guard,
            watches,
            masks,
            shadows,
            inside,
            control,
            monitor,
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
        for path in self.guard.paths.iter().chain(self.masks.files.keys()) {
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
        let planted = self.guard.planted_on_branches();
        let committed: BTreeSet<_> = planted.values().map(|path| path.to_string_lossy().into_owned()).collect();
        Memory::add(&self.guard.host, &self.guard.terms.project_state, &[], planted.into_keys().collect())?;
        result.map(|()| Aftermath { held: !self.tries.is_empty(), committed: committed.into_iter().collect() })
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
                    result = self.remask(&path).and(result);
                    let is_part = |name: &std::ffi::OsStr| {
                        ["HEAD", "objects", "refs", "commondir"].iter().any(|part| name.eq_ignore_ascii_case(part))
                    };
                    if let Some(parent) = path.parent().filter(|_| path.file_name().is_some_and(is_part)) {
                        self.watches.add_file(&self.guard.host, &path);
                        places.extend(self.guard.is_new_repository(parent).then(|| parent.to_owned()));
                    }
                    if !is_folder && path.is_symlink() {
                        self.new_links.insert(path.clone());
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
    fn check(&mut self, path: &Path) -> Result<Vec<PathBuf>, Problem> {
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
        for last_look in [self.ended || self.tries.contains_key(path), true] {
            if self.guard.is_users(path, rule, &now) {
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

    fn check_shadowed(&mut self, path: &Path) -> Result<(), Problem> {
        let real = self.read(path)?;
        let Some(shadow) = self.shadows.get(path) else { return Ok(()) };
        let Some(text) = real.text() else {
            // Only the user, or a nested mount namespace, can take the file from under its mask.
            self.shadows.remove(path);
            return self.check(path).map(drop);
        };
        let (copy, link) = (shadow.copy.clone(), shadow.link(path));
        let copy_text = self.inside.read(&copy, 4 << 20).map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        let copy_text = copy_text.unwrap_or_else(|_| shadow.masked.clone());
        let is_covered = self.ended || self.inside.read_link(path).is_ok_and(|to| to == copy);
        let (from_host, wanted) = (text != shadow.real, shadow.unmask(&copy_text));
        let from_inside = copy_text != shadow.masked;
        if !is_covered {
            self.mount(link)?;
        }
        if !from_host && !from_inside {
            return Ok(());
        }
        let wanted = if from_host { real.clone() } else { real.with_text(wanted.unwrap_or_else(|| copy_text.clone())) };
        let (kept, refused) = match self.guard.judge(path, Rule::GitConfig, &wanted) {
            Judgement::Harmless => (wanted, false),
            Judgement::Replace(kept) => {
                self.refuse(path, &if from_host { wanted } else { real.with_text(copy_text.clone()) });
                (kept, true)
            }
        };
        let kept = kept.text().unwrap_or_default();
        let failed = |error| Problem::io("update", path, error);
        self.guard.with_access(path, || self.guard.host.overwrite(path, kept.as_bytes())).map_err(failed)?;
        let Some(shadow) = self.shadows.get_mut(path) else { return Ok(()) };
        shadow.refresh(kept, &self.guard.terms.placeholders);
        if !refused && !from_host {
            // Git may be writing the copy again by now.
            shadow.masked = copy_text;
        } else if !self.ended {
            self.inside.write(&copy, shadow.masked.as_bytes(), 0o600).map_err(failed)?;
        }
        Ok(())
    }

    fn read(&self, path: &Path) -> Result<Node, Problem> {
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
    fn refuse(&mut self, path: &Path, change: &Node) {
        let name = self.guard.terms.display(path);
        // The change has happened, so there is nothing to permit: the default policy forbids every such write.
        let _ =
            self.monitor.decide(Action { effect: Effect::FileWrite { path: name.clone() }, facts: BTreeSet::new() });
        let tries = self.tries.entry(path.into()).or_default();
        *tries += 1;
        self.keeps_trying |= *tries >= TRIES_PER_PATH || self.tries.values().sum::<u32>() >= TRIES;
        let content = match change {
            Node::File { content, .. } => content.clone(),
            Node::Link(text) => format!("a link to {}\n", text.display()).into_bytes(),
            _ => return,
        };
        // A flat name with an ending that no program acts on.
        let flat: String =
            name.chars().map(|c| if c.is_ascii_alphanumeric() || c == '.' { c } else { '_' }).take(150).collect();
        let file = format!("{}-{flat}.held", self.tries.values().sum::<u32>());
        let _ = self.guard.host.write(&self.held.join(file), &content, 0o600);
    }

    fn remask(&mut self, path: &Path) -> Result<(), Problem> {
        let (terms, host) = (&self.guard.terms, &self.guard.host);
        if self.masks.files.contains_key(path) {
            self.watches.add_file(host, path);
        }
        let Some((mount, mask)) = self.masks.refresh(terms, host, path) else { return Ok(()) };
        let covered = mask.covered.clone();
        mask.swaps.iter().for_each(|swap| self.monitor.keep_secret(&swap.real));
        self.mount(mount)?;
        Memory::add(&self.guard.host, &self.guard.terms.project_state, &[covered], BTreeSet::new())
    }

    fn mount(&self, mount: Mount) -> Result<(), Problem> {
        let target = mount.target().to_owned();
        match self.control.tell(&Request::Mount(mount), &[]) {
            // The user may have saved again just then, which raises another event.
            Err(error) if !self.ended && error.kind() != io::ErrorKind::NotFound => {
                Err(Problem::io("mask", &target, error))
            }
            _ => Ok(()),
        }
    }
}
