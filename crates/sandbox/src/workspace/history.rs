//! What a repository's branches hold. It is read only while no sandbox of this run is alive to change it.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use gix_hash::{Kind, ObjectId};
use gix_object::FindExt;

use super::git::{Repository, read_text};
use super::rules::RULES;

const MOST_BRANCHES: usize = 100;
const MOST_TREES: usize = 5000;
const LARGEST_OBJECT: usize = 64 << 20;

/// A file's path in its work tree, and the id of its content.
pub(super) type Version = (PathBuf, String);

pub(super) struct History {
    objects: gix_odb::Handle,
    head: Option<ObjectId>,
    /// The commits of `HEAD` and the local branches.
    pub tips: BTreeSet<ObjectId>,
}

impl History {
    /// With refs or objects in a format that this cannot read, the history is empty, which errs on the safe side.
    pub(super) fn open(repository: &Repository) -> Option<Self> {
        let common = &repository.common_dir;
        let id = |text: &str| ObjectId::from_hex(text.trim().as_bytes()).ok();
        let mut branches = Vec::new();
        let mut folders = vec![common.join("refs/heads")];
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
                match entry.file_type() {
                    Ok(kind) if kind.is_dir() => folders.push(entry.path()),
                    _ => branches
                        .extend(read_text(&entry.path()).and_then(|text| id(&text)).map(|id| (entry.path(), id))),
                }
            }
        }
        let packed = read_text(&common.join("packed-refs")).unwrap_or_default();
        let packed =
            packed.lines().filter_map(|line| line.split_once(' ')).filter(|(_, name)| name.starts_with("refs/heads/"));
        branches.extend(packed.filter_map(|(text, name)| Some((common.join(name), id(text)?))));
        let head = read_text(&repository.git_dir.join("HEAD"))?;
        let head = match head.trim().strip_prefix("ref: ").map(|name| common.join(name)) {
            Some(current) => branches.iter().find(|(name, _)| *name == current).map(|(_, id)| *id),
            None => id(&head),
        };
        let tips = head.into_iter().chain(branches.into_iter().map(|(_, id)| id).take(MOST_BRANCHES)).collect();
        let options = gix_odb::store::init::Options { alloc_limit_bytes: Some(LARGEST_OBJECT), ..Default::default() };
        let objects = gix_odb::at_opts(common.join("objects"), Kind::Sha1, None, options).ok()?;
        Some(Self { objects, head, tips })
    }

    /// The content of `path` in the current commit.
    pub(super) fn committed(&self, path: &Path) -> Option<Vec<u8>> {
        let (mut tree, mut buffer) = (Vec::new(), Vec::new());
        let root = self.objects.find_tree_iter(&self.tree_of(self.head?)?, &mut tree).ok()?;
        let entry = root.lookup_entry_by_path(&self.objects, &mut buffer, path).ok()??;
        Some(self.objects.find_blob(&entry.oid, &mut buffer).ok()?.data.to_vec())
    }

    /// Every version, on any branch, of the guarded files at the top of the work tree and in `folders`.
    pub(super) fn guarded_versions(&self, folders: &BTreeSet<PathBuf>) -> BTreeSet<Version> {
        let is_anchor = |name: &OsStr| RULES.anchors.contains(&name.to_string_lossy().to_ascii_lowercase());
        let mut waiting: Vec<_> =
            self.tips.iter().filter_map(|tip| Some((PathBuf::new(), self.tree_of(*tip)?))).collect();
        let (mut seen, mut versions, mut buffer) = (HashSet::new(), BTreeSet::new(), Vec::new());
        while let Some((folder, tree)) = waiting.pop().filter(|_| seen.len() < MOST_TREES) {
            if !seen.insert((folder.clone(), tree)) {
                continue;
            }
            let all_guarded = folder.iter().any(is_anchor) || (folders.contains(&folder) && folder != Path::new(""));
            for entry in self.objects.find_tree_iter(&tree, &mut buffer).into_iter().flatten().map_while(Result::ok) {
                let name = OsStr::from_bytes(entry.filename);
                let path = folder.join(name);
                let on_the_way = || folders.range(path.clone()..).next().is_some_and(|next| next.starts_with(&path));
                if entry.mode.is_tree() && (path.iter().any(is_anchor) || on_the_way()) {
                    waiting.push((path, entry.oid.into()));
                } else if entry.mode.is_blob() && (all_guarded || is_anchor(name)) {
                    versions.insert((path, entry.oid.to_string()));
                }
            }
        }
        versions
    }

    fn tree_of(&self, commit: ObjectId) -> Option<ObjectId> {
        self.objects.find_commit_iter(&commit, &mut Vec::new()).ok()?.tree_id().ok()
    }
}

/// The id that git gives `content`.
pub(super) fn blob_id(content: &[u8]) -> Option<String> {
    gix_object::compute_hash(Kind::Sha1, gix_object::Kind::Blob, content).ok().map(|id| id.to_string())
}
