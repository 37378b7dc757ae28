//! Says which paths are guarded, and by which rule.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use scabbard_core::glob::path_matches;
use scabbard_core::settings::Format;

use super::Terms;
use super::rules::{FileRule, RULES};
use crate::files::trace;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Rule {
    /// It may only be removed.
    Fixed,
    /// It may change in its inert keys.
    Settings(Format, &'static FileRule),
    /// Text for a model. It may change while nothing in it runs by itself.
    Prose(&'static FileRule),
    GitConfig,
    /// A `.git` or `commondir` file, which sends git to another folder.
    GitPointer,
    /// What is left to do in a rebase or a series of picks: steps, which may be commands, or a merge strategy, which
    /// may name any program.
    RebaseSteps,
    /// It may be anything but a new link, which would put the guarded files elsewhere.
    NoLink,
}

/// Stand-ins to give an alias the rule that it needs.
pub(super) const LIKE_HOOKS: &str = "/.git/hooks";
pub(super) const LIKE_GIT_CONFIG: &str = "/.git/config";

#[derive(Default)]
pub(super) struct Classifier {
    pub git_dirs: HashSet<PathBuf>,
    /// Paths that a link or a setting makes count as others.
    aliases: HashMap<PathBuf, PathBuf>,
    /// The ways to those paths.
    ways: HashSet<PathBuf>,
}

impl Classifier {
    /// Makes `path` count as `like`. Returns the writable paths that this newly guards.
    pub(super) fn alias(&mut self, terms: &Terms, path: &Path, like: &Path) -> Vec<PathBuf> {
        let way = trace(path);
        let inside = |path: &PathBuf| terms.root_of(path).is_some_and(|root| root != path);
        let mut added: Vec<_> =
            way.steps.into_iter().filter(|step| inside(step) && self.ways.insert(step.clone())).collect();
        if inside(&way.end) && way.end != like && !self.aliases.contains_key(&way.end) {
            self.aliases.insert(way.end.clone(), like.into());
            added.push(way.end);
        }
        added
    }

    /// The path that `path` counts as.
    pub(super) fn counts_as(&self, path: &Path) -> Option<PathBuf> {
        let aliases = Some(&self.aliases).filter(|aliases| !aliases.is_empty())?;
        path.ancestors().find_map(|above| Some(aliases.get(above)?.join(path.strip_prefix(above).ok()?)))
    }

    /// Whether any name in `folder` could be guarded. Elsewhere only those are that [`Self::is_anchor`] knows.
    pub(super) fn is_near(&self, terms: &Terms, folder: &Path) -> bool {
        below_root(terms, folder).iter().any(Self::is_anchor)
            || folder.ancestors().any(|above| self.git_dirs.contains(above) || self.aliases.contains_key(above))
            || self.ways.iter().any(|step| step.parent() == Some(folder))
    }

    pub(super) fn is_anchor(name: &OsStr) -> bool {
        let known = |name: &str| name == ".git" || RULES.is_anchor(name);
        let folded =
            |name: &str| name.bytes().any(|byte| byte.is_ascii_uppercase()) && known(&name.to_ascii_lowercase());
        name.to_str().is_some_and(|name| known(name) || folded(name))
    }

    pub(super) fn rule(&self, terms: &Terms, path: &Path) -> Option<Rule> {
        let root = terms.root_of(path)?;
        // `--write` lifts the guard from what it names, but not from a folder that merely holds guarded files.
        let mut named = terms.writable.iter().filter(|named| *named != root && path.starts_with(named));
        if named.any(|named| self.own_rule(terms, named).is_some()) {
            return None;
        }
        self.own_rule(terms, path).filter(|_| root != path)
    }

    fn own_rule(&self, terms: &Terms, path: &Path) -> Option<Rule> {
        let direct = |path: &Path| self.git_rule(path).or_else(|| listed_rule(below_root(terms, path)));
        let found = [direct(path), self.counts_as(path).and_then(|like| direct(&like))];
        let strongest = found.into_iter().flatten().min_by_key(|rule| *rule == Rule::NoLink);
        strongest.or_else(|| self.ways.contains(path).then_some(Rule::NoLink))
    }

    /// The nearest repository that holds `path`.
    pub(super) fn git_dir_of<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        self.git_dirs_of(path).next()
    }

    fn git_dirs_of<'a>(&self, path: &'a Path) -> impl Iterator<Item = &'a Path> {
        path.ancestors().skip(1).filter(|above| is_dot_git(above) || self.git_dirs.contains(*above))
    }

    fn git_rule(&self, path: &Path) -> Option<Rule> {
        if is_dot_git(path) {
            return Some(Rule::GitPointer);
        }
        // Every repository around the path counts: one made inside `hooks` must not free what lies there.
        let rules = self.git_dirs_of(path).filter_map(|git_dir| {
            let inner = path.strip_prefix(git_dir).ok()?.to_string_lossy().to_ascii_lowercase();
            Some(match inner.split('/').collect::<Vec<_>>().as_slice() {
                ["config" | "config.worktree"] | ["worktrees", _, "config.worktree"] => Rule::GitConfig,
                ["commondir"] | ["worktrees", _, "commondir"] => Rule::GitPointer,
                ["rebase-merge", "git-rebase-todo" | "strategy"] | ["sequencer", "opts"] => Rule::RebaseSteps,
                ["hooks", name] if name.ends_with(".sample") => return None,
                ["hooks" | "remotes" | "branches", ..] => Rule::Fixed,
                ["modules" | "worktrees", ..] | ["rebase-merge" | "sequencer"] => Rule::NoLink,
                _ => return None,
            })
        });
        rules.min_by_key(|rule| *rule == Rule::NoLink)
    }
}

pub(super) fn runs_later(path: &Path) -> bool {
    let rule = Classifier::default().git_rule(path).or_else(|| listed_rule(path));
    matches!(rule, Some(Rule::Fixed | Rule::Settings(..) | Rule::GitConfig))
}

/// Whether `path` belongs to the top of a writable folder, where editors and agents are opened.
pub(super) fn is_at_top(terms: &Terms, path: &Path) -> bool {
    below_root(terms, path).iter().next().is_none_or(Classifier::is_anchor)
}

/// The part of `path` inside its writable folder, with that folder's own name if it is a guarded one.
fn below_root<'a>(terms: &Terms, path: &'a Path) -> &'a Path {
    let root = terms.root_of(path).unwrap_or(Path::new("/"));
    let base = root.parent().filter(|_| root.file_name().is_some_and(Classifier::is_anchor)).unwrap_or(root);
    path.strip_prefix(base).unwrap_or(path)
}

fn is_dot_git(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.eq_ignore_ascii_case(".git"))
}

fn listed_rule(path: &Path) -> Option<Rule> {
    let lower = path.to_string_lossy().to_ascii_lowercase();
    let parts: Vec<_> = lower.split('/').collect();
    let is_package_folder = |part: &&str| RULES.package_folders.iter().any(|folder| folder == part);
    let own = parts.iter().take_while(|part| !is_package_folder(part));
    let anchored = own.enumerate().filter(|(_, part)| RULES.is_anchor(part));
    let rules = anchored.filter_map(|(index, _)| {
        let tail = parts.get(index..)?.join("/");
        let fits = |patterns: &[String]| patterns.iter().any(|pattern| path_matches(pattern, &tail));
        let leads_to = |pattern: &String| {
            pattern.match_indices('/').any(|(at, _)| path_matches(pattern.get(..at).unwrap_or_default(), &tail))
        };
        if fits(&RULES.free) {
            return None;
        }
        match RULES.rule.iter().find(|rule| fits(&rule.paths)) {
            Some(rule) if !rule.marks.is_empty() => Some(Rule::Prose(rule)),
            Some(rule) if rule.inert.is_empty() => Some(Rule::Fixed),
            Some(rule) => Some(Rule::Settings(Format::of(&tail).unwrap_or(Format::Json), rule)),
            None => RULES.rule.iter().flat_map(|rule| &rule.paths).any(leads_to).then_some(Rule::NoLink),
        }
    });
    rules.min_by_key(|rule| *rule == Rule::NoLink)
}
