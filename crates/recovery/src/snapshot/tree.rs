//! What a checkpoint is made of, and the difference between two.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use rustix::fs::Stat;
use scabbard_core::Problem;
use scabbard_store::snapshots::{ObjectId, Snapshots};
use serde::{Deserialize, Serialize};

/// A folder's entries, in the order of their names' bytes. In a checkpoint's own tree, the names are the roots' paths.
///
/// It is stored with postcard, so the order of the fields and variants below is part of the format.
pub(crate) type Tree = Vec<(OsString, Node)>;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Node {
    pub kind: Kind,
    pub mode: u32,
    pub stamp: Stamp,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Kind {
    File(ObjectId),
    Folder(ObjectId),
    Link(OsString),
    Pipe,
    /// Or a device. It is removed if a run made it, and never made again.
    Socket,
    Unkept(Gap),
}

/// Why a checkpoint does not have something's content.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Gap {
    Rebuildable,
    Large,
    Skipped,
    Hidden,
    Foreign,
    Deep,
    Full,
    Unreadable,
}

/// What shows, without reading a file, that it is as it was. A folder has only its inode.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Stamp {
    pub inode: u64,
    pub size: u64,
    pub modified: i64,
    /// The time of the inode's last change, which a sandbox cannot set.
    pub changed: i64,
    /// Any later write is sure to change the stamp.
    pub settled: bool,
}

#[derive(Debug, Clone)]
pub(crate) struct Change {
    pub path: PathBuf,
    pub before: Option<Node>,
    pub after: Option<Node>,
}

/// Reads checkpoints, and remembers the folders that it was asked about.
pub(crate) struct Trees<'a> {
    pub store: &'a Snapshots,
    known: RefCell<HashMap<ObjectId, Rc<Tree>>>,
    /// If there are any, damage that has nothing to do with these paths is passed over.
    minded: &'a [PathBuf],
}

impl Node {
    pub(crate) fn tree(&self) -> Option<ObjectId> {
        if let Kind::Folder(id) = self.kind { Some(id) } else { None }
    }

    pub(crate) fn content(&self) -> Option<ObjectId> {
        if let Kind::File(id) = self.kind { Some(id) } else { None }
    }

    pub(crate) fn gap(&self) -> Option<Gap> {
        if let Kind::Unkept(gap) = self.kind { Some(gap) } else { None }
    }

    /// Whether a user would see no difference. What lies in two folders is not compared.
    pub(crate) fn same(a: Option<&Self>, b: Option<&Self>) -> bool {
        let (Some(a), Some(b)) = (a, b) else { return a.is_none() && b.is_none() };
        match (&a.kind, &b.kind) {
            (Kind::Folder(_), Kind::Folder(_)) => a.mode == b.mode,
            (Kind::Unkept(one @ (Gap::Rebuildable | Gap::Skipped | Gap::Hidden)), Kind::Unkept(other)) => one == other,
            (Kind::Unkept(_), Kind::Unkept(_)) => a.stamp.looks_like(b.stamp),
            (one, other) => one == other && a.mode == b.mode,
        }
    }
}

impl Gap {
    pub(crate) fn why(self) -> &'static str {
        match self {
            Self::Rebuildable => "rebuildable",
            Self::Large => "larger than --undo-max-file",
            Self::Skipped => "named by --undo-skip",
            Self::Hidden => "hidden from the run",
            Self::Foreign => "another user's",
            Self::Deep => "nested too deep",
            Self::Full => "more than the store had room for",
            Self::Unreadable => "unreadable",
        }
    }
}

impl Stamp {
    #[allow(clippy::useless_conversion, reason = "the types of the fields differ by platform")]
    pub(crate) fn of(status: &Stat, settled_before: i64) -> Self {
        let time =
            |seconds: i64, rest| seconds.saturating_mul(1_000_000_000).saturating_add(i64::try_from(rest).unwrap_or(0));
        let (modified, changed) =
            (time(status.st_mtime, status.st_mtime_nsec), time(status.st_ctime, status.st_ctime_nsec));
        // The kernel's clock for files moves in ticks, and some file systems keep only every other second.
        let tick = if status.st_ctime_nsec == 0 { 2_000_000_000 } else { 10_000_000 };
        let (inode, size) = (status.st_ino, status.st_size.cast_unsigned());
        Self { inode, size, modified, changed, settled: changed.saturating_add(tick) < settled_before }
    }

    /// Whether it differs from `other` at most as it would after a move or a change of mode.
    pub(crate) fn looks_like(self, other: Self) -> bool {
        (self.inode, self.size, self.modified) == (other.inode, other.size, other.modified)
    }

    /// Whether a file with this stamp is still as it was when it had `earlier`.
    pub(crate) fn vouched_by(self, earlier: Self) -> bool {
        Self { settled: true, ..self } == earlier
    }
}

impl Change {
    pub(crate) fn name(&self) -> &'static str {
        match (&self.before, &self.after) {
            (None, _) => "added",
            (_, None) => "deleted",
            _ => "modified",
        }
    }
}

impl<'a> Trees<'a> {
    pub(crate) fn new(store: &'a Snapshots) -> Self {
        Self { store, known: RefCell::default(), minded: &[] }
    }

    pub(crate) fn minding(self, minded: &'a [PathBuf]) -> Self {
        Self { minded, ..self }
    }

    pub(crate) fn get(&self, id: ObjectId) -> Result<Rc<Tree>, Problem> {
        if let Some(tree) = self.known.borrow().get(&id) {
            return Ok(Rc::clone(tree));
        }
        let tree = Rc::new(read_tree(self.store, id)?);
        self.known.borrow_mut().insert(id, Rc::clone(&tree));
        Ok(tree)
    }

    /// What a checkpoint has at `path`.
    pub(crate) fn look(&self, checkpoint: ObjectId, path: &Path) -> Result<Option<Node>, Problem> {
        let roots = self.get(checkpoint)?;
        let Some((node, rest)) = roots.iter().find_map(|(root, node)| Some((node, path.strip_prefix(root).ok()?)))
        else {
            return Ok(None);
        };
        let mut found = Some(node.clone());
        for name in rest {
            let Some(folder) = found.and_then(|node| node.tree()) else { return Ok(None) };
            found = find(&*self.get(folder)?, name).cloned();
        }
        Ok(found)
    }

    /// The changes below `path`, from one of its trees to another, parents first. For checkpoints, `path` is empty.
    pub(crate) fn diff(
        &self,
        path: &Path,
        before: Option<ObjectId>,
        after: Option<ObjectId>,
    ) -> Result<Vec<Change>, Problem> {
        let (mut changes, mut waiting) = (Vec::new(), vec![(path.to_owned(), before, after)]);
        while let Some((folder, before, after)) = waiting.pop() {
            if before == after {
                continue;
            }
            let [before, after] = [before, after].map(|id| id.map_or(Ok(Tree::new()), |id| read_tree(self.store, id)));
            let matters = |path: &PathBuf| path.starts_with(&folder) || folder.starts_with(path);
            if (before.is_err() || after.is_err()) && !self.minded.is_empty() && !self.minded.iter().any(matters) {
                continue;
            }
            let (before, after) = (before?, after?);
            let added = after.iter().filter(|(name, _)| find(&before, name).is_none());
            for (name, _) in before.iter().chain(added) {
                let (old, new) = (find(&before, name), find(&after, name));
                if old.and_then(Node::tree) != new.and_then(Node::tree) {
                    waiting.push((folder.join(name), old.and_then(Node::tree), new.and_then(Node::tree)));
                }
                if !Node::same(old, new) {
                    changes.push(Change { path: folder.join(name), before: old.cloned(), after: new.cloned() });
                }
            }
        }
        changes.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(changes)
    }

    /// The changes from one checkpoint to another.
    pub(crate) fn between(&self, before: ObjectId, after: ObjectId) -> Result<Vec<Change>, Problem> {
        self.diff("".as_ref(), Some(before), Some(after))
    }
}

pub(crate) fn read_tree(store: &Snapshots, id: ObjectId) -> Result<Tree, Problem> {
    postcard::from_bytes(&store.get(id)?).map_err(|error| Problem::new(format!("the snapshot is damaged: {error}")))
}

pub(super) fn find<'a>(tree: &'a Tree, name: &OsStr) -> Option<&'a Node> {
    tree.get(tree.binary_search_by(|(other, _)| other.as_os_str().cmp(name)).ok()?).map(|(_, node)| node)
}
