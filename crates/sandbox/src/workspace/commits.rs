//! Whether a file's content comes from a commit that was there before a run.
//!
//! The run can write the repository, so every object is checked against its id, and none is waited for without end.

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeSet, HashMap, HashSet};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use gix_hash::ObjectId;
use gix_object::{CommitRefIter, Find, Kind, TagRefIter, TreeRefIter};

use super::git::{Repository, read_text};
use super::history::{History, blob_id, parse_id, read_refs};

const MOST_TIPS: usize = 2000;
const MOST_OLD: usize = 100_000;
const MOST_NEW: usize = 1000;
const PATIENCE: Duration = Duration::from_secs(20);
const SHA1: gix_hash::Kind = gix_hash::Kind::Sha1;

/// A file's content, and whether that is a link's text.
type Blob = (Vec<u8>, bool);

/// A work tree's repository, and the commits that its refs once had.
struct Past {
    history: History,
    tips: Vec<ObjectId>,
    /// The commits from the time of `tips` that `HEAD` has or builds on.
    bases: OnceCell<Vec<ObjectId>>,
    trees: RefCell<HashMap<ObjectId, Option<Rc<Vec<u8>>>>>,
}

/// The ids that the refs of the workspace's repository have, with the local ones first.
pub fn tips(workspace: &Path) -> Vec<String> {
    let Some(repository) = Repository::at(workspace) else { return Vec::new() };
    let detached = read_text(&repository.git_dir.join("HEAD")).and_then(|text| parse_id(&text));
    let mut seen = HashSet::new();
    let all = detached.into_iter().chain(read_refs(&repository.common_dir, true).into_values());
    all.filter(|id| seen.insert(*id)).take(MOST_TIPS).map(|id| id.to_string()).collect()
}

/// For each path, with its content before and after: whether a commit from the time of `tips` accounts for the change.
pub fn explain(tips: &[String], edits: Vec<(PathBuf, Option<Blob>, Option<Blob>)>) -> Vec<bool> {
    let (tips, count) = (tips.to_vec(), edits.len());
    let work = move || {
        let mut trees = HashMap::new();
        let one = |(path, before, after): (PathBuf, Option<Blob>, Option<Blob>)| {
            let top = Repository::work_tree_around(path.parent()?)?;
            let past = trees.entry(top.to_owned()).or_insert_with(|| Past::open(top, &tips)).as_ref()?;
            let inner = path.strip_prefix(top).ok()?;
            Some(match after {
                Some(after) => past.holds(&past.tips, inner, &after) || past.holds(past.bases(), inner, &after),
                // Git removes only what it can bring back.
                None => {
                    past.bases().iter().any(|base| past.entry(*base, inner) == Some(None))
                        && past.holds(&past.tips, inner, &before?)
                }
            })
        };
        edits.into_iter().map(one).map(|answer| answer == Some(true)).collect()
    };
    in_time(work).unwrap_or_else(|| vec![false; count])
}

/// What the local refs that have moved since `tips` hold at `paths`, unless one of `tips` held it too.
pub fn committed_since(workspace: &Path, tips: &[String], paths: Vec<PathBuf>) -> Vec<Vec<u8>> {
    let (workspace, tips) = (workspace.to_owned(), tips.to_vec());
    let work = move || {
        let past = Past::open(&workspace, &tips)?;
        let moved: Vec<_> = past.history.local.iter().copied().filter(|tip| !past.tips.contains(tip)).collect();
        let mut found = BTreeSet::new();
        for path in paths.iter().filter_map(|path| path.strip_prefix(&workspace).ok()) {
            let is_old = |new: &(ObjectId, bool)| {
                let has_it =
                    |commits: &[ObjectId]| commits.iter().any(|old| past.entry(*old, path) == Some(Some(*new)));
                has_it(&past.tips) || has_it(past.bases())
            };
            found.extend(
                moved.iter().filter_map(|tip| past.entry(*tip, path)?).filter(|new| !is_old(new)).map(|(id, _)| id),
            );
        }
        Some(found.into_iter().filter_map(|id| past.read(id).map(|(_, content)| content)).collect())
    };
    in_time(work).flatten().unwrap_or_default()
}

impl Past {
    fn open(work_tree: &Path, tips: &[String]) -> Option<Self> {
        let history = History::open(&Repository::at(work_tree)?)?;
        let tips = tips.iter().filter_map(|id| parse_id(id)).collect();
        Some(Self { history, tips, bases: OnceCell::new(), trees: RefCell::default() })
    }

    fn holds(&self, commits: &[ObjectId], path: &Path, (content, is_link): &Blob) -> bool {
        // Git may have changed the ends of the lines on the way out.
        let plain = str::from_utf8(content).ok().map(|text| text.replace("\r\n", "\n"));
        let ids: Vec<_> =
            [Some(&**content), plain.as_deref().map(str::as_bytes)].into_iter().flatten().filter_map(blob_id).collect();
        commits
            .iter()
            .filter_map(|commit| self.entry(*commit, path)?)
            .any(|(id, link)| link == *is_link && ids.contains(&id.to_string()))
    }

    fn bases(&self) -> &[ObjectId] {
        self.bases.get_or_init(|| {
            let mut old: HashSet<_> = self.tips.iter().copied().collect();
            // The whole history is read only if the tips do not settle it.
            let near = self.meet(&old);
            near.unwrap_or_else(|| {
                let mut waiting = self.tips.clone();
                while let Some(commit) = waiting.pop().filter(|_| old.len() < MOST_OLD) {
                    waiting.extend(self.parents(commit).into_iter().filter(|parent| old.insert(*parent)));
                }
                self.meet(&old).unwrap_or_default()
            })
        })
    }

    /// Where each line of `HEAD`'s history first meets `old`, if all do.
    fn meet(&self, old: &HashSet<ObjectId>) -> Option<Vec<ObjectId>> {
        let (mut waiting, mut seen, mut met) = (vec![self.history.head?], HashSet::new(), Vec::new());
        while let Some(commit) = waiting.pop() {
            if old.contains(&commit) {
                met.push(commit);
            } else if seen.insert(commit) {
                waiting
                    .extend(Some(self.parents(commit)).filter(|parents| !parents.is_empty() && seen.len() < MOST_NEW)?);
            }
        }
        Some(met)
    }

    /// A tag's is what it names.
    fn parents(&self, id: ObjectId) -> Vec<ObjectId> {
        match self.read(id) {
            Some((Kind::Commit, data)) => CommitRefIter::from_bytes(&data, SHA1).parent_ids().collect(),
            Some((Kind::Tag, data)) => TagRefIter::from_bytes(&data, SHA1).target_id().into_iter().collect(),
            _ => Vec::new(),
        }
    }

    /// The id of what a commit has at `path`, and whether that is a link. The outer `None` is for what cannot be read.
    fn entry(&self, commit: ObjectId, path: &Path) -> Option<Option<(ObjectId, bool)>> {
        let mut found = (commit, false);
        for name in path {
            let tree = self.tree(found.0)?;
            let mut entries = TreeRefIter::from_bytes(&tree, SHA1).map_while(Result::ok);
            let Some(entry) = entries.find(|entry| entry.filename == name.as_bytes()) else { return Some(None) };
            found = (entry.oid.into(), entry.mode.is_link());
        }
        Some(Some(found))
    }

    /// A tree, or that of a commit or of a tag's commit.
    fn tree(&self, id: ObjectId) -> Option<Rc<Vec<u8>>> {
        if let Some(known) = self.trees.borrow().get(&id) {
            return known.clone();
        }
        let tree = self.read(id).and_then(|(kind, data)| match kind {
            Kind::Tree => Some(Rc::new(data)),
            Kind::Commit => self.tree(CommitRefIter::from_bytes(&data, SHA1).tree_id().ok()?),
            Kind::Tag => {
                self.tree(CommitRefIter::from_bytes(&self.read(*self.parents(id).first()?)?.1, SHA1).tree_id().ok()?)
            }
            Kind::Blob => None,
        });
        self.trees.borrow_mut().insert(id, tree.clone());
        tree
    }

    fn read(&self, id: ObjectId) -> Option<(Kind, Vec<u8>)> {
        let mut buffer = Vec::new();
        let object = self.history.objects.try_find(&id, &mut buffer).ok()??;
        (gix_object::compute_hash(SHA1, object.kind, object.data).ok()? == id)
            .then(|| (object.kind, object.data.to_vec()))
    }
}

/// A pipe in an object's place would block its reader for good.
fn in_time<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Option<T> {
    let (done, result) = std::sync::mpsc::channel();
    std::thread::Builder::new().spawn(move || drop(done.send(work()))).ok()?;
    result.recv_timeout(PATIENCE).ok()
}
