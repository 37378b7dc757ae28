//! Works out what an undo changes and what it leaves.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use scabbard_core::Problem;
use scabbard_store::snapshots::{ObjectId, Span};

use super::apply::Step;
use super::disk::{born, has_changed};
use super::git::{Repositories, is_refreshed};
use super::{EDITED, EDITED_SINCE_STEP, Left, Stretch, Undo};
use crate::Scope;
use crate::snapshot::{Change, Gap, Kind, Node, Trees};

const IN_THE_WAY: &str = "something that was made after the run is in the way; --force removes that";

pub(super) struct Planner<'a> {
    trees: Trees<'a>,
    scope: &'a Scope,
    now: ObjectId,
    undo: &'a Undo,
    /// What each path is to be, and the checkpoint that has it so.
    wanted: BTreeMap<PathBuf, (Option<Node>, ObjectId)>,
    /// For what no checkpoint has: where it belongs, and where the run moved it.
    moves: BTreeMap<PathBuf, PathBuf>,
    left: BTreeSet<Left>,
}

impl<'a> Planner<'a> {
    pub(super) fn new(trees: Trees<'a>, scope: &'a Scope, now: ObjectId, undo: &'a Undo) -> Self {
        Self { trees, scope, now, undo, wanted: BTreeMap::new(), moves: BTreeMap::new(), left: BTreeSet::new() }
    }

    /// Adds the taking back of what a span changed in a stretch, on top of what is planned so far.
    pub(super) fn take_back(&mut self, span: &Span<Scope>, &Stretch { from, ref to }: &Stretch) -> Result<(), Problem> {
        // What the run did after a step counts as a later edit.
        let cut = to.as_ref().map(|step| Span {
            end: Some(step.id),
            ended: Some(step.mark.time),
            late: false,
            ..span.clone()
        });
        let (span, edited) = cut.as_ref().map_or((span, EDITED), |cut| (cut, EDITED_SINCE_STEP));
        let end = span.end.unwrap_or(from);
        let all = self.trees.between(from, end)?;
        let (repositories, is_lost) = (self.repositories(span, end, &all)?, self.find_moved(span, &all, from)?);
        for change in all.iter().filter(|change| self.is_chosen(change)).collect::<Vec<_>>() {
            let (path, now, after) = (&change.path, self.look(&change.path)?, change.after.as_ref());
            let before = change.before.clone().filter(|node| node.kind != Kind::Socket);
            if Node::same(now.as_ref(), before.as_ref()) || self.moves.values().any(|moved| path.starts_with(moved)) {
                continue;
            }
            let (is_edited, gap) =
                (!self.undo.force && self.is_edited(span, path, after, now.as_ref()), now.as_ref().and_then(Node::gap));
            let kept = repositories.keeps(path).filter(|_| now.is_some() && !self.undo.force);
            let other = self.undo.shared.get(path).filter(|_| !self.undo.force);
            match (before.as_ref().and_then(Node::gap), gap, kept, other) {
                (Some(gap), ..) => {
                    self.leave(path, format!("no checkpoint has it: it is {}", gap.why()), gap == Gap::Rebuildable)
                }
                _ if before.is_none() && repositories.may_need(path) => {}
                _ if is_edited && is_refreshed(self.trees.store, path, [before.as_ref(), after]) => {}
                (_, _, Some((place, why)), _) => self.leave(place, (*why).into(), false),
                _ if is_edited => self.leave(path, edited.into(), gap == Some(Gap::Rebuildable) && before.is_none()),
                (.., Some(run)) => self.leave(
                    path,
                    format!("it may be the work of run {run}, which overlapped; --force takes it back"),
                    false,
                ),
                (_, Some(gap), ..) if !self.may_destroy(gap, is_lost) => {
                    let how = if matches!(gap, Gap::Skipped | Gap::Hidden | Gap::Foreign) {
                        ""
                    } else {
                        "; --force does so for good"
                    };
                    self.leave(
                        path,
                        format!("no copy can be kept before it is removed: it is {}{how}", gap.why()),
                        false,
                    );
                }
                _ => drop(self.wanted.insert(path.clone(), (before, from))),
            }
        }
        Ok(())
    }

    /// The steps, parents first.
    pub(super) fn finish(mut self) -> Result<(Vec<Step>, Vec<Left>), Problem> {
        for (path, (node, from)) in self.wanted.clone() {
            if node.is_some() && !self.make_way(&path, from)? {
                self.wanted.remove(&path);
                self.moves.remove(&path).and_then(|moved| self.wanted.remove(&moved));
                self.leave(&path, IN_THE_WAY.into(), false);
            }
        }
        for (path, (node, from)) in self.wanted.clone().into_iter().rev() {
            if node.as_ref().and_then(Node::tree).is_none() && !self.empty(&path, node.is_some(), from)? {
                self.wanted.remove(&path);
                node.iter().for_each(|_| self.leave(&path, IN_THE_WAY.into(), false));
            }
        }
        let mut steps = Vec::new();
        for (path, (to, _)) in &self.wanted {
            let (from, source) = (self.trees.look(self.now, path)?, self.moves.get(path).cloned());
            let is_moved_away = self.moves.values().any(|moved| path.starts_with(moved));
            if !Node::same(from.as_ref(), to.as_ref()) && !is_moved_away {
                steps.push(Step { path: path.clone(), from, to: to.clone(), source });
            }
        }
        Ok((steps, self.left.into_iter().collect()))
    }

    /// What is at `path` once the steps so far are taken.
    fn look(&self, path: &Path) -> Result<Option<Node>, Problem> {
        self.wanted.get(path).map_or_else(|| self.trees.look(self.now, path), |(node, _)| Ok(node.clone()))
    }

    /// A path that is named needs the folders above it too.
    fn is_chosen(&self, Change { path, before, after }: &Change) -> bool {
        let was_folder =
            before.as_ref().and_then(Node::tree).is_some() && after.as_ref().and_then(Node::tree).is_none();
        let fits = |named: &PathBuf| path.starts_with(named) || (was_folder && named.starts_with(path));
        (self.undo.paths.is_empty() || self.undo.paths.iter().any(fits)) && !self.undo.except.contains(path)
    }

    /// Whether somebody changed the path after the run. Where no checkpoint shows that, the times do.
    fn is_edited(&self, span: &Span<Scope>, path: &Path, after: Option<&Node>, now: Option<&Node>) -> bool {
        let ended = span.ended.unwrap_or(i64::MAX);
        let by_time = after.is_some_and(|node| match node.kind {
            Kind::Unkept(Gap::Rebuildable) => has_changed(path, ended),
            Kind::Folder(_) => span.late && born(path) > Some(ended),
            _ => span.late && node.stamp.changed > ended,
        });
        by_time || !(Node::same(now, after) || is_refreshed(self.trees.store, path, [after, now]))
    }

    fn repositories(&self, span: &Span<Scope>, end: ObjectId, by_run: &[Change]) -> Result<Repositories, Problem> {
        let mut repositories = Repositories::new(self.scope, by_run);
        by_run
            .iter()
            .filter(|change| self.undo.shared.contains_key(&change.path))
            .for_each(|change| repositories.note(&change.path, true));
        let since = self.trees.between(end, self.now)?.into_iter().map(|change| change.path);
        for path in since.chain(by_run.iter().filter(|_| span.late).map(|change| change.path.clone())) {
            let (after, now) = (self.trees.look(end, &path)?, self.look(&path)?);
            if self.is_edited(span, &path, after.as_ref(), now.as_ref()) {
                let change =
                    by_run.binary_search_by(|change| change.path.cmp(&path)).ok().and_then(|place| by_run.get(place));
                // What an earlier undo has put back is no work of the user's.
                if !change.is_some_and(|change| Node::same(change.before.as_ref(), now.as_ref())) {
                    let is_real = |change: &Change| {
                        !is_refreshed(self.trees.store, &path, [change.before.as_ref(), after.as_ref()])
                    };
                    repositories.note(&path, change.is_some_and(is_real));
                }
            }
        }
        Ok(repositories)
    }

    /// Plans the way back for what is not kept and was moved. Says whether some of it was not found, and
    /// so could lie in anything else that is not kept.
    fn find_moved(&mut self, span: &Span<Scope>, changes: &[Change], from: ObjectId) -> Result<bool, Problem> {
        let mut is_lost = false;
        for change in changes.iter().filter(|change| change.after.is_none()) {
            let Some((node, gap)) = change.before.as_ref().and_then(|node| Some((node, node.gap()?))) else { continue };
            let is_it = |other: &&Change| {
                let inode = other.after.as_ref().map(|found| (found.stamp.inode, found.stamp.size));
                other.before.is_none()
                    && inode == Some((node.stamp.inode, node.stamp.size))
                    // A new file may have been given the number of one that is gone.
&& born(&other.path).map_or(other.path.file_name() == change.path.file_name(), |born| born < span.began)
            };
            let found = changes.iter().find(is_it).filter(|_| self.is_chosen(change));
            match found {
                Some(found)
                    if self.look(&change.path)?.is_none()
                        && Node::same(self.look(&found.path)?.as_ref(), found.after.as_ref()) =>
                {
                    self.moves.insert(change.path.clone(), found.path.clone());
                    self.wanted.insert(change.path.clone(), (Some(node.clone()), from));
                    self.wanted.insert(found.path.clone(), (None, from));
                }
                _ => is_lost |= gap != Gap::Rebuildable,
            }
        }
        Ok(is_lost)
    }

    fn may_destroy(&self, gap: Gap, is_lost: bool) -> bool {
        match gap {
            Gap::Skipped | Gap::Hidden | Gap::Foreign => false,
            Gap::Rebuildable | Gap::Deep if !is_lost => true,
            _ => self.undo.force,
        }
    }

    /// Makes sure of the folders above `path`, and says whether that can be done.
    fn make_way(&mut self, path: &Path, from: ObjectId) -> Result<bool, Problem> {
        let root = self.scope.root_of(path).unwrap_or(path);
        let above: Vec<_> = path.ancestors().skip(1).take_while(|folder| folder.starts_with(root)).collect();
        for folder in above.into_iter().rev() {
            match self.look(folder)? {
                Some(node) if node.tree().is_some() => {}
                Some(node) if !self.undo.force || node.gap().is_some() => return Ok(false),
                _ => drop(self.wanted.insert(folder.into(), (self.trees.look(from, folder)?, from))),
            }
        }
        Ok(true)
    }

    /// Says whether nothing is left in what is now at `path`. With force, that is seen to if its place `is_needed`.
    fn empty(&mut self, path: &Path, is_needed: bool, from: ObjectId) -> Result<bool, Problem> {
        let folder = self.trees.look(self.now, path)?.and_then(|node| node.tree());
        let Some(folder) = folder.filter(|_| !self.moves.values().any(|moved| path.starts_with(moved))) else {
            return Ok(true);
        };
        let stays = |name| self.wanted.get(&path.join(name)).is_none_or(|(node, _)| node.is_some());
        if !self.trees.get(folder)?.iter().any(|(name, _)| stays(name)) {
            return Ok(true);
        }
        if !is_needed || !self.undo.force {
            return Ok(false);
        }
        let inside = self.trees.diff(path, Some(folder), None)?;
        let is_free =
            inside.iter().filter_map(|change| change.before.as_ref()?.gap()).all(|gap| self.may_destroy(gap, false));
        self.wanted.extend(inside.into_iter().filter(|_| is_free).map(|change| (change.path, (None, from))));
        Ok(is_free)
    }

    fn leave(&mut self, path: &Path, why: String, harmless: bool) {
        self.left.insert(Left { path: self.scope.display(path), why, harmless });
    }
}
