//! Carries out an undo's steps. Each looks before it acts, so that all can be taken again after an interruption.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, FileType, Mode, mkdirat, mknodat, unlinkat};
use scabbard_core::Problem;
use scabbard_store::files::{Folder, is_absent, kind, rename_new, split};
use scabbard_store::snapshots::{Snapshots, Span};

use super::{EDITED, Left};
use crate::Scope;
use crate::snapshot::{Kind, Node, Stamp, Trees};

#[derive(Debug)]
pub(super) struct Step {
    pub path: PathBuf,
    pub from: Option<Node>,
    pub to: Option<Node>,
    /// Where `to` is now, if it is to be moved back.
    pub source: Option<PathBuf>,
}

pub(super) struct Applier<'a> {
    store: &'a Snapshots,
    span: &'a Span<Scope>,
    host: Folder,
}

type Stored = (OsString, Option<Node>, Option<Node>, Option<OsString>);

impl Step {
    pub(super) fn name(&self) -> &'static str {
        match (&self.to, &self.source) {
            (None, _) => "removed",
            (_, None) => "restored",
            _ => "moved",
        }
    }
}

impl<'a> Applier<'a> {
    /// `span` is the undo's own.
    pub(super) fn new(store: &'a Snapshots, span: &'a Span<Scope>) -> Result<Self, Problem> {
        Ok(Self { store, span, host: crate::host()? })
    }

    /// One failure does not spare the rest.
    pub(super) fn apply(&self, steps: &[Step]) -> Vec<Left> {
        let (mut failed, mut left) = (BTreeSet::new(), Vec::new());
        let mut each = |backwards: bool, work: &dyn Fn(usize, &Step) -> io::Result<()>| {
            let mut order: Vec<_> = steps.iter().enumerate().filter(|(number, _)| !failed.contains(number)).collect();
            backwards.then(|| order.reverse());
            for (number, step) in order {
                if let Err(error) = self.insist(&step.path, || work(number, step)) {
                    let is_edit = matches!(error.kind(), ErrorKind::AlreadyExists | ErrorKind::DirectoryNotEmpty);
                    let why = if is_edit { EDITED.into() } else { error.to_string() };
                    left.push(Left { path: self.span.scope.display(&step.path), why, harmless: false });
                    failed.insert(number);
                }
            }
        };
        each(false, &|number, step| {
            step.source.iter().try_for_each(|source| self.rename(source, &self.aside(number, step)))
        });
        each(true, &|_, step| self.clear(step));
        each(false, &|number, step| self.make(number, step));
        each(true, &|_, step| {
            step.to
                .iter()
                .filter(|node| node.tree().is_some())
                .try_for_each(|node| self.set_folders_mode(&step.path, node.mode))
        });
        left
    }

    /// Removes the temporary file that an interruption may have left beside a step's path.
    pub(super) fn clear_leftovers(&self, steps: &[Step]) {
        let trees = Trees::new(self.store);
        for folder in steps.iter().filter_map(|step| step.path.parent()).collect::<BTreeSet<_>>() {
            let names = self.insist(folder, || self.host.list(folder)).into_iter().flatten().map(|(name, _)| name);
            for path in
                names.filter(|name| name.as_encoded_bytes().starts_with(b".scabbard-")).map(|name| folder.join(name))
            {
                if self.span.scope.covers(&path) && trees.look(self.span.start, &path).is_ok_and(|node| node.is_none())
                {
                    let _ = self.insist(&path, || self.host.remove(&path));
                }
            }
        }
    }

    /// Removes what is there, unless the new file can take its place in one step.
    fn clear(&self, Step { path, from, to, .. }: &Step) -> io::Result<()> {
        let Some(from) = from else { return Ok(()) };
        let is_plain = |node: &Node| matches!(node.kind, Kind::File(_) | Kind::Link(_));
        let stays = to
            .as_ref()
            .is_some_and(|to| (is_plain(from) && is_plain(to)) || (from.tree().is_some() && to.tree().is_some()));
        if stays || self.holds(path, None)? || (to.is_some() && self.holds(path, to.as_ref())?) {
            return Ok(());
        }
        if !self.holds(path, Some(from))? {
            return Err(ErrorKind::AlreadyExists.into());
        }
        let (parent, name) = split(path)?;
        match from.kind {
            Kind::Folder(_) => Ok(unlinkat(self.host.folder(parent)?, name, AtFlags::REMOVEDIR)?),
            _ => self.host.remove(path),
        }
    }

    fn make(&self, number: usize, step @ Step { path, from, to, source }: &Step) -> io::Result<()> {
        let Some(to) = to else { return Ok(()) };
        if source.is_some() {
            return self.rename(&self.aside(number, step), path);
        }
        let is_free = self.holds(path, None)? || (to.tree().is_none() && self.holds(path, from.as_ref())?);
        if !is_free {
            return if self.holds(path, Some(to))? { Ok(()) } else { Err(ErrorKind::AlreadyExists.into()) };
        }
        let (parent, name) = split(path)?;
        match &to.kind {
            // It gets the time of now, so that builds see that it changed.
            Kind::File(id) => self.host.replace(path, 0o600, |file| {
                self.store.copy(*id, file).map_err(io::Error::other)?;
                file.set_permissions(PermissionsExt::from_mode(to.mode))
            }),
            Kind::Link(text) => self.host.link(path, text.as_ref()),
            Kind::Folder(_) => Ok(mkdirat(self.host.make_folder(parent)?, name, Mode::from(0o700))?),
            Kind::Pipe => {
                mknodat(self.host.folder(parent)?, name, FileType::Fifo, Mode::from(0o600), 0)?;
                self.host.set_mode(path, to.mode)
            }
            Kind::Socket | Kind::Unkept(_) => Ok(()),
        }
    }

    fn set_folders_mode(&self, path: &Path, mode: u32) -> io::Result<()> {
        // The folder is opened by way of its parent, so that it need not be opened up itself.
        let (parent, name) = split(path)?;
        self.insist(parent, || self.host.folder(parent)?.set_mode(name.as_ref(), mode))
    }

    /// Whether `node` is at `path` now. Modes are not compared.
    fn holds(&self, path: &Path, node: Option<&Node>) -> io::Result<bool> {
        let (status, node) = match (self.host.status(path), node) {
            (Err(error), _) if is_absent(&error) => return Ok(node.is_none()),
            (Err(error), _) => return Err(error),
            (Ok(_), None) => return Ok(false),
            (Ok(status), Some(node)) => (status, node),
        };
        let stamp = Stamp::of(&status, 0);
        Ok(match (&node.kind, kind(&status)) {
            (Kind::File(_), FileType::RegularFile) if stamp.size != node.stamp.size => false,
            (Kind::File(id), FileType::RegularFile) => {
                stamp.vouched_by(node.stamp) || self.store.pour(self.host.file(path)?, &mut io::sink())?.0 == *id
            }
            (Kind::Link(text), FileType::Symlink) => self.host.read_link(path)?.as_os_str() == text,
            (Kind::Folder(_), FileType::Directory) | (Kind::Pipe, FileType::Fifo) => true,
            (Kind::Unkept(_), FileType::RegularFile) => {
                (stamp.inode, stamp.modified) == (node.stamp.inode, node.stamp.modified)
            }
            (Kind::Socket | Kind::Unkept(_), _) => stamp.inode == node.stamp.inode,
            _ => false,
        })
    }

    /// Where something waits while its folders are put back.
    fn aside(&self, number: usize, step: &Step) -> PathBuf {
        self.span
            .scope
            .root_of(&step.path)
            .unwrap_or(&step.path)
            .join(format!(".scabbard_moved-{}-{number}", self.span.run))
    }

    /// That `from` is gone is no error, for then this was done before.
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let ((old_folder, old), (new_folder, new)) = (split(from)?, split(to)?);
        let rename =
            || rename_new((self.host.folder(old_folder)?.as_fd(), old), (self.host.folder(new_folder)?.as_fd(), new));
        if self.holds(from, None)? { Ok(()) } else { self.insist(from, rename) }
    }

    fn insist<T>(&self, path: &Path, work: impl FnMut() -> io::Result<T>) -> io::Result<T> {
        self.host.insist(self.span.scope.root_of(path).unwrap_or(path), path, work)
    }
}

pub(super) fn encode(steps: &[Step]) -> Result<Vec<u8>, Problem> {
    let stored = |step: &Step| -> Stored {
        (step.path.clone().into(), step.from.clone(), step.to.clone(), step.source.clone().map(Into::into))
    };
    postcard::to_stdvec(&steps.iter().map(stored).collect::<Vec<_>>()).map_err(|error| Problem::new(error.to_string()))
}

pub(super) fn decode(bytes: &[u8]) -> Result<Vec<Step>, Problem> {
    let stored: Vec<Stored> = postcard::from_bytes(bytes).map_err(|error| Problem::new(error.to_string()))?;
    Ok(stored
        .into_iter()
        .map(|(path, from, to, source)| Step { path: path.into(), from, to, source: source.map(Into::into) })
        .collect())
}
