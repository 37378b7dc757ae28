//! What a repository's branches hold of the guarded files. That is read only while no sandbox of this run is alive to
//! change it.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use gix_hash::{Kind, ObjectId};
use gix_object::FindExt;

use super::classify::Classifier;
use super::git::{Repository, read_text};

const MOST_BRANCHES: usize = 100;
const MOST_ANCESTORS: usize = 30;
const MOST_TREES: usize = 5000;
const LARGEST_OBJECT: usize = 64 << 20;

/// A file's path in its work tree, and the id of its content.
pub(super) type Version = (PathBuf, String);

pub(super) struct History {
    pub objects: gix_odb::Handle,
    pub head: Option<ObjectId>,
    /// The commits of `HEAD`, the local branches and the stash.
    pub local: BTreeSet<ObjectId>,
    /// Those of the remote branches that local ones are named after.
    remote: BTreeSet<ObjectId>,
}

impl History {
    /// With refs or objects in a format that this cannot read, the history is empty, which errs on the safe side.
    pub(super) fn open(repository: &Repository) -> Option<Self> {
        let refs = read_refs(&repository.common_dir, false);
        let head = read_text(&repository.git_dir.join("HEAD"))?;
        let head = head.trim().strip_prefix("ref: ").map_or_else(|| parse_id(&head), |name| refs.get(name).copied());
        let branches = refs.iter().filter(|(name, _)| name.starts_with("refs/heads/") || *name == "refs/stash");
        let local = head.into_iter().chain(branches.map(|(_, id)| *id).take(MOST_BRANCHES)).collect();
        let is_followed = |name: &str| {
            let branch = name.strip_prefix("refs/remotes/").and_then(|rest| rest.split_once('/'));
            branch.is_some_and(|(_, branch)| {
                ["main", "master"].contains(&branch) || refs.contains_key(&format!("refs/heads/{branch}"))
            })
        };
        let remote = refs.iter().filter(|(name, _)| is_followed(name)).map(|(_, id)| *id).take(MOST_BRANCHES).collect();
        let options = gix_odb::store::init::Options { alloc_limit_bytes: Some(LARGEST_OBJECT), ..Default::default() };
        let objects = gix_odb::at_opts(repository.common_dir.join("objects"), Kind::Sha1, None, options).ok()?;
        Some(Self { objects, head, local, remote })
    }

    pub(super) fn tips(&self) -> BTreeSet<ObjectId> {
        &self.local | &self.remote
    }

    /// The tips, and the latest commits behind `HEAD`.
    pub(super) fn reach(&self) -> BTreeSet<ObjectId> {
        let parent =
            |commit: &ObjectId| self.objects.find_commit_iter(commit, &mut Vec::new()).ok()?.parent_ids().next();
        self.tips().into_iter().chain(std::iter::successors(self.head, parent).take(MOST_ANCESTORS)).collect()
    }

    /// The files in the index that have a guarded name in their path and that `wanted` accepts.
    pub(super) fn staged(repository: &Repository, wanted: impl Fn(&Version) -> bool) -> Vec<Version> {
        let path = repository.git_dir.join("index");
        let options = gix_index::decode::Options { alloc_limit_bytes: Some(LARGEST_OBJECT * 4), ..Default::default() };
        let index = path.is_file().then(|| gix_index::File::at(path, Kind::Sha1, true, options).ok()).flatten();
        let entries = index.iter().flat_map(|index| index.entries().iter().map(|entry| (entry.path(index), entry.id)));
        let paths = entries.map(|(path, id)| (Path::new(OsStr::from_bytes(path)), id));
        paths
            .filter(|(path, _)| path.iter().any(Classifier::is_anchor))
            .map(|(path, id)| (path.into(), id.to_string()))
            .filter(wanted)
            .collect()
    }

    /// The content of `path` in the current commit.
    pub(super) fn committed(&self, path: &Path) -> Option<Vec<u8>> {
        let (mut tree, mut buffer) = (Vec::new(), Vec::new());
        let root = self.objects.find_tree_iter(&self.tree_of(self.head?)?, &mut tree).ok()?;
        let entry = root.lookup_entry_by_path(&self.objects, &mut buffer, path).ok()??;
        Some(self.objects.find_blob(&entry.oid, &mut buffer).ok()?.data.to_vec())
    }

    /// Every version, in `commits`, of the guarded files at the top of the work tree and in `folders`.
    pub(super) fn guarded_versions(
        &self,
        commits: &BTreeSet<ObjectId>,
        folders: &BTreeSet<PathBuf>,
    ) -> BTreeSet<Version> {
        let is_anchor = Classifier::is_anchor;
        let mut waiting: Vec<_> =
            commits.iter().filter_map(|tip| Some((PathBuf::new(), self.tree_of(*tip)?))).collect();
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

/// The branches and the stash, and perhaps the tags, by their full names.
pub(super) fn read_refs(common: &Path, with_tags: bool) -> BTreeMap<String, ObjectId> {
    let packed = read_text(&common.join("packed-refs")).unwrap_or_default();
    let packed = packed
        .lines()
        .filter_map(|line| line.split_once(' '))
        .filter(|(_, name)| with_tags || !name.starts_with("refs/tags/"));
    let mut refs: BTreeMap<_, _> = packed.filter_map(|(id, name)| Some((name.into(), parse_id(id)?))).collect();
    let mut waiting = ["refs/heads", "refs/remotes", "refs/stash"].map(PathBuf::from).to_vec();
    waiting.extend(with_tags.then(|| "refs/tags".into()));
    while let Some(name) = waiting.pop() {
        let path = common.join(&name);
        if path.symlink_metadata().is_ok_and(|status| status.is_dir()) {
            waiting
                .extend(fs::read_dir(path).into_iter().flatten().flatten().map(|entry| name.join(entry.file_name())));
        } else {
            refs.extend(
                read_text(&path).and_then(|text| parse_id(&text)).map(|id| (name.to_string_lossy().into(), id)),
            );
        }
    }
    refs
}

pub(super) fn parse_id(text: &str) -> Option<ObjectId> {
    ObjectId::from_hex(text.trim().as_bytes()).ok()
}

/// The id that git gives `content`.
pub(super) fn blob_id(content: &[u8]) -> Option<String> {
    gix_object::compute_hash(Kind::Sha1, gix_object::Kind::Blob, content).ok().map(|id| id.to_string())
}
