//! Knows the user's version of every guarded file, and finds the paths that have left it.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::FileType;
use scabbard_core::digest;

use super::Terms;
use super::branches::{Arrivals, Branches};
use super::classify::{Classifier, LIKE_GIT_CONFIG, LIKE_HOOKS, Rule, is_at_top};
use super::git::{Repository, expand, is_git_dir};
use super::history::{Version, blob_id};
use super::judge::{Case, Judgement};
use super::node::Node;
use super::walk::{Entry, Walk, Watches};
use crate::files::{Folder, is_absent};

pub(super) struct Guard {
    pub terms: Terms,
    pub host: Folder,
    pub classifier: Classifier,
    /// Every guarded path that has been seen.
    pub paths: BTreeSet<PathBuf>,
    /// The versions of each that are the user's. The last is the one to go back to.
    known: BTreeMap<PathBuf, Vec<Node>>,
    /// Folders with a `HEAD` in them, which a `chmod` could turn into repositories.
    suspects: HashSet<PathBuf>,
    branches: Branches,
    /// The values of `core.hooksPath` in the user's own configuration.
    user_hook_paths: Vec<String>,
}

impl Guard {
    pub(super) fn new(terms: Terms, host: Folder) -> Self {
        let mut classifier = Classifier::default();
        let mut user_hook_paths = Vec::new();
        for (file, entries) in terms.git_configs.iter().flat_map(|file| Repository::with_includes(file, &terms.home)) {
            classifier.alias(&terms, &file, LIKE_GIT_CONFIG.as_ref());
            user_hook_paths.extend(entries.into_iter().filter(|e| e.is("core", "hookspath")).filter_map(|e| e.value));
        }
        for file in &terms.startup_files {
            classifier.alias(&terms, file, LIKE_HOOKS.as_ref());
        }
        classifier.git_dirs.extend(terms.repository.iter().flat_map(|r| [r.git_dir.clone(), r.common_dir.clone()]));
        Self {
            terms,
            host,
            classifier,
            paths: BTreeSet::new(),
            known: BTreeMap::new(),
            suspects: HashSet::new(),
            branches: Branches::default(),
            user_hook_paths,
        }
    }

    /// The guarded paths among a folder's entries.
    pub(super) fn guarded_in(&mut self, folder: &Path, entries: &[Entry]) -> Vec<PathBuf> {
        if entries.iter().any(|entry| entry.name.eq_ignore_ascii_case("HEAD")) {
            self.is_new_repository(folder);
        }
        let near = self.classifier.is_near(&self.terms, folder);
        let likely = entries.iter().filter(|entry| near || Classifier::is_anchor(&entry.name));
        let guarded = |entry: &Entry| {
            let path = folder.join(&entry.name);
            let rule = self.rule(&path)?;
            (entry.kind == FileType::Symlink || (rule != Rule::NoLink && entry.kind != FileType::Directory))
                .then_some(path)
        };
        likely.filter_map(guarded).collect()
    }

    pub(super) fn rule(&self, path: &Path) -> Option<Rule> {
        self.classifier.rule(&self.terms, path)
    }

    /// Looks at a folder that has a `HEAD`, and says whether it has just become a repository.
    pub(super) fn is_new_repository(&mut self, folder: &Path) -> bool {
        if self.classifier.git_dirs.contains(folder) {
            return false;
        }
        if is_git_dir(folder) {
            self.suspects.remove(folder);
            return self.classifier.git_dirs.insert(folder.into());
        }
        if folder.join("HEAD").symlink_metadata().is_ok() {
            self.suspects.insert(folder.into());
        } else {
            self.suspects.remove(folder);
        }
        false
    }

    pub(super) fn new_repositories(&mut self) -> Vec<PathBuf> {
        self.suspects.clone().into_iter().filter(|folder| self.is_new_repository(folder)).collect()
    }

    /// Walks and watches a tree, and returns its guarded paths. `each` sees every entry.
    pub(super) fn walk(
        &mut self,
        start: &Path,
        watches: &mut Watches,
        each: &mut dyn FnMut(&Path, &Entry),
    ) -> Vec<PathBuf> {
        let Ok(host) = self.host.folder("/".as_ref()) else { return Vec::new() };
        let (mut found, mut closed) = (Vec::new(), Vec::new());
        Walk { host: &host, watches: Some(watches), count_links: false }.run(start, |folder, entries| match entries {
            Err(error) => {
                closed.extend((error.kind() == io::ErrorKind::PermissionDenied).then(|| folder.to_owned()));
                Vec::new()
            }
            Ok(entries) => {
                found.extend(self.guarded_in(folder, &entries));
                entries.iter().for_each(|entry| each(folder, entry));
                let inner = entries.iter().filter(|entry| entry.kind == FileType::Directory);
                inner.map(|entry| folder.join(&entry.name)).filter(|path| *path != self.terms.state).collect()
            }
        });
        // Git needs only to pass through a folder, so one that cannot be listed is opened for a moment.
        for folder in closed {
            let root = self.terms.root_of(&folder).unwrap_or(&folder).to_owned();
            if let Ok(Some(mode)) = host.insist(&root, &folder, || host.grant(&folder, 0o500)) {
                found.extend(self.walk(&folder, watches, each));
                let _ = host.set_mode(&folder, mode);
            }
        }
        found
    }

    /// Takes what is at `path` now as the user's. Returns the places that this makes guarded too.
    pub(super) fn adopt(&mut self, path: &Path) -> io::Result<Vec<PathBuf>> {
        let node = self.read(path)?;
        Ok(self.accept(path, node))
    }

    pub(super) fn accept(&mut self, path: &Path, node: Node) -> Vec<PathBuf> {
        self.paths.insert(path.into());
        let more = self.follow(path, &node);
        let versions = self.known.entry(path.into()).or_default();
        versions.retain(|version| *version != node);
        versions.push(node);
        more
    }

    /// Guards what a link, a pointer or a git configuration leads to, and returns the new places.
    pub(super) fn follow(&mut self, path: &Path, node: &Node) -> Vec<PathBuf> {
        let mut targets: Vec<(PathBuf, PathBuf)> = Vec::new();
        match (node, self.rule(path)) {
            (Node::Link(_), _) => targets.push((path.into(), self.classifier.counts_as(path).unwrap_or(path.into()))),
            (Node::File { .. }, Some(Rule::GitPointer)) => {
                let target =
                    self.case(path, node).pointer_target().filter(|to| self.classifier.git_dirs.insert(to.clone()));
                return target
                    .map(|to| [self.classifier.alias(&self.terms, &to, &to), vec![to]].concat())
                    .unwrap_or_default();
            }
            _ => {}
        }
        if self.rule(path) == Some(Rule::GitConfig) && *node != Node::Missing {
            let files = Repository::with_includes(path, &self.terms.home);
            let git_dir = path.parent().unwrap_or(path);
            let entries = || files.iter().flat_map(|(_, entries)| entries);
            let values = |name| entries().filter(move |e| e.is("core", name)).filter_map(|e| e.value.as_deref());
            // A relative path of hooks starts at the work tree, of which there can be several.
            let own =
                self.terms.repository.iter().filter(|own| own.common_dir == git_dir).map(|own| own.work_tree.clone());
            let beside = git_dir.parent().filter(|_| git_dir.ends_with(".git")).unwrap_or(git_dir);
            let bases: Vec<_> =
                values("worktree").map(|to| git_dir.join(to)).chain(own).chain([beside.into()]).collect();
            for hooks in values("hookspath").chain(self.user_hook_paths.iter().map(String::as_str)) {
                targets.extend(bases.iter().map(|base| (expand(hooks, base, &self.terms.home), LIKE_HOOKS.into())));
            }
            targets.extend(files.iter().skip(1).map(|(file, _)| (file.clone(), LIKE_GIT_CONFIG.into())));
        }
        targets.iter().flat_map(|(target, like)| self.classifier.alias(&self.terms, target, like)).collect()
    }

    pub(super) fn read(&self, path: &Path) -> io::Result<Node> {
        self.with_access(path, || Node::read(&self.host, path))
    }

    pub(super) fn with_access<T>(&self, path: &Path, work: impl Fn() -> io::Result<T>) -> io::Result<T> {
        self.host.insist(self.terms.root_of(path).unwrap_or(path), path, work)
    }

    /// Whether `now` is exactly the version to go back to, so that there is nothing to judge.
    pub(super) fn is_unchanged(&self, path: &Path, now: &Node) -> bool {
        now.is_within(self.base(path))
    }

    pub(super) fn was_there(&self, path: &Path) -> bool {
        self.known.contains_key(path)
    }

    /// Whether `now` is a version that the user had: at this path, on a branch, or in a folder that was moved.
    pub(super) fn is_users(&self, path: &Path, rule: Rule, now: &Node) -> bool {
        let among = |versions: &Vec<Node>| versions.iter().any(|known| now.is_within(known));
        if self.known.get(path).is_some_and(among) {
            return true;
        }
        let Node::File { content, .. } = now else { return false };
        let mut namesakes = self.known.iter().filter(|(other, _)| other.file_name() == path.file_name());
        // A pointer means something else in another place, and the top is where a file takes effect unasked.
        let movable = rule != Rule::GitPointer && !is_at_top(&self.terms, path);
        if movable && namesakes.any(|(other, versions)| among(versions) && self.rule(other) == Some(rule)) {
            return true;
        }
        // A linked work tree inside the workspace checks out the same branches.
        let work_tree = path.parent().and_then(Repository::work_tree_around).unwrap_or(&self.terms.workspace);
        path.strip_prefix(work_tree).is_ok_and(|inner| self.branches.hold(inner, content))
    }

    pub(super) fn judge(&self, path: &Path, rule: Rule, now: &Node) -> Judgement {
        self.case(path, now).judge(rule)
    }

    /// Notes what the branches hold. Call it when every guarded file has been adopted.
    pub(super) fn read_branches(&mut self, planted: BTreeSet<String>) {
        self.branches = Branches::read(self.terms.repository.as_ref(), self.folders(), planted);
    }

    /// The guarded files that reached git during the run and that are not, harmlessly, in the work tree.
    pub(super) fn arrivals(&self) -> Arrivals {
        let matters = |(inner, id): &Version| {
            let path = self.terms.workspace.join(inner);
            let on_disk =
                || matches!(self.read(&path), Ok(Node::File { content, .. }) if blob_id(&content).as_ref() == Some(id));
            self.rule(&path).is_some_and(|rule| rule != Rule::NoLink) && !on_disk()
        };
        self.terms
            .repository
            .as_ref()
            .map(|own| self.branches.arrivals(own, self.folders(), matters))
            .unwrap_or_default()
    }

    /// A hash of the user's version of each guarded file, by its name in messages.
    pub(super) fn fingerprints(&self) -> BTreeMap<String, String> {
        let hash = |node: &Node| match node {
            Node::File { content, .. } => Some(digest(content)),
            Node::Link(text) => Some(digest(text.as_os_str().as_encoded_bytes())),
            _ => None,
        };
        self.known.iter().filter_map(|(path, all)| Some((self.terms.display(path), hash(all.last()?)?))).collect()
    }

    /// The folders of the workspace that hold guarded files, apart from git's own.
    fn folders(&self) -> BTreeSet<PathBuf> {
        let tracked = self.paths.iter().filter(|path| self.classifier.git_dir_of(path).is_none());
        tracked.filter_map(|path| path.strip_prefix(&self.terms.workspace).ok()?.parent()).map(Into::into).collect()
    }

    fn base(&self, path: &Path) -> &Node {
        self.known.get(path).and_then(|versions| versions.last()).unwrap_or(&Node::Missing)
    }

    fn case<'a>(&'a self, path: &'a Path, now: &'a Node) -> Case<'a> {
        Case { terms: &self.terms, classifier: &self.classifier, path, base: self.base(path), now }
    }
}

/// Whether `path` is a folder that is reached through no link.
pub(super) fn is_folder(host: &Folder, path: &Path) -> bool {
    host.folder(path).map_or_else(|error| !is_absent(&error), |_| true)
}
