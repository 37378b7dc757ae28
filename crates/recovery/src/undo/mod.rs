//! Takes back a run's changes to files. An undo has checkpoints of its own, so it is undone as a run is.

mod apply;
mod disk;
mod git;
mod plan;
mod point;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use scabbard_core::Problem;
use scabbard_core::event::CHECKPOINT;
use scabbard_core::label::Labels;
use scabbard_store::snapshots::{ObjectId, Snapshots, Span};
use scabbard_store::{Mention, Reader};

use self::apply::{Applier, Step};
pub(crate) use self::disk::born;
use self::plan::Planner;
pub use self::point::Point;
pub(crate) use self::point::Stretch;
use crate::deed::Deed;
use crate::memory::Review;
use crate::note::Note;
use crate::session::{checkpoint, new_span};
use crate::snapshot::{Node, Trees};
use crate::{Recovery, Scope, Witness, event, some_of};

const EDITED: &str = "it was changed after the run; --force overwrites that";
const EDITED_SINCE_STEP: &str = "it was changed after that step; --force overwrites that";

#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Undo {
    /// Only what lies at or below these, if there are any.
    pub paths: Vec<PathBuf>,
    pub dry_run: bool,
    /// Overwrite later edits too.
    pub force: bool,
    /// What is not to be touched or reported.
    pub(crate) except: Vec<PathBuf>,
    /// What another run, which is to keep its work, may have changed.
    pub(crate) shared: BTreeMap<PathBuf, String>,
}

#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Undone {
    /// The id that takes this undo back, if it changed anything.
    pub id: Option<String>,
    /// Each path, and whether it was `restored`, `removed` or `moved` back.
    pub done: Vec<(String, &'static str)>,
    pub left: Vec<Left>,
    pub notices: Vec<String>,
}

/// A change that was not taken back.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Left {
    pub path: String,
    pub why: String,
    /// A build makes it again.
    pub harmless: bool,
}

impl Recovery {
    pub fn undo(&self, run: &str, point: &Point, undo: &Undo) -> Result<Undone, Problem> {
        let (span, mut notices) = self.span_of(run)?;
        if span.end.is_none() {
            return Err(Problem::new(format!("run {run} is still going"))
                .hint(format!("end it first, or use `scabbard kill {run}`")));
        }
        let Some(stretch) = self.stretch(&span, point, &mut notices)? else {
            return Ok(Undone { notices, ..Undone::default() });
        };
        self.check_known(&span, &stretch, &undo.paths)?;
        let mut undone = self.take_back(&[(span, stretch)], undo, &format!("scabbard undo {run}"))?;
        undone.notices.splice(..0, notices);
        Ok(undone)
    }

    /// A run's checkpoints, once it is caught up with, and what the user should know.
    pub(crate) fn span_of(&self, run: &str) -> Result<(Span<Scope>, Vec<String>), Problem> {
        let first = Reader::open(&self.state)?.run(run)?.first;
        if let Some(parent) = first.parent {
            let problem = Problem::new(format!("run {run} is nested, so its changes count as those of run {parent}"));
            return Err(problem.hint("name that run, with the paths that you mean"));
        }
        let notices = self.catch_up(&Vec::from_iter(first.workspace.map(PathBuf::from)))?;
        let store = Snapshots::open(&self.state)?;
        match store.span::<Scope>(run)? {
            // There was no room for its last checkpoint at the time.
            Some(mut span) if span.kept && span.end.is_none() && !self.is_going(run)? => {
                span.late = true;
                let (project, labels) = (span.scope.project(), self.labels_of(run));
                self.deed(&project, &format!("clear up after run {run}"), |deed| {
                    self.close(&store, &mut span, labels, deed)
                })?;
                Ok((span, notices))
            }
            Some(span) if span.kept => Ok((span, notices)),
            Some(_) => Err(Problem::new(format!("the checkpoints of run {run} were given up to make room"))
                .hint("a larger --undo-max-size keeps more runs")),
            None => Err(Problem::new(format!("run {run} has no checkpoints")).hint("a run with --no-undo takes none")),
        }
    }

    /// Refuses a path that is most likely mistyped.
    pub(crate) fn check_known(&self, span: &Span<Scope>, stretch: &Stretch, paths: &[PathBuf]) -> Result<(), Problem> {
        let store = Snapshots::open(&self.state)?;
        let trees = Trees::new(&store);
        let is_missing = |path: &&PathBuf| {
            let mut checkpoints =
                [Some(stretch.from), stretch.to.as_ref().map(|step| step.id), span.end].into_iter().flatten();
            checkpoints.all(|checkpoint| trees.look(checkpoint, path) == Ok(None)) && path.symlink_metadata().is_err()
        };
        let Some(path) = paths.iter().find(is_missing) else { return Ok(()) };
        let problem = Problem::new(format!("run {} had no {}", span.run, span.scope.display(path)));
        Err(problem.hint("`scabbard diff --names` lists what it changed"))
    }

    /// Takes back what several spans with one scope changed in a stretch of each. The newest comes first.
    pub(crate) fn take_back(
        &self,
        spans: &[(Span<Scope>, Stretch)],
        undo: &Undo,
        command: &str,
    ) -> Result<Undone, Problem> {
        let Some((newest, _)) = spans.first() else { return Ok(Undone::default()) };
        let scope = &newest.scope;
        self.deed(&scope.project(), command, |deed| {
            let mut undone = Undone::default();
            if !undo.dry_run {
                undone.notices = Review::new(self, scope, deed).run()?.notices;
            }
            let (store, began) = (Snapshots::open(&self.state)?, crate::now());
            store.notice_losses()?;
            let now = self.look_again(&store, newest, true)?.id;
            let mut planner = Planner::new(Trees::new(&store).minding(&undo.paths), scope, now, undo);
            let untouched = |problem: Problem| {
                problem.or_hint("no file was touched; name the paths that are sound, or use an earlier run")
            };
            for (span, stretch) in spans {
                planner.take_back(span, stretch).map_err(untouched)?;
                undone.notices.extend(remarks(self, &store, span)?);
            }
            let (steps, left) = planner.finish().map_err(untouched)?;
            for step in &steps {
                let mut contents = [&step.to, &step.from].into_iter().flatten().filter_map(Node::content);
                let sound = contents.try_for_each(|id| store.copy(id, &mut std::io::sink()));
                sound.map_err(|problem| untouched(problem.within(scope.display(&step.path))))?;
            }
            undone.left = left;
            if !undo.dry_run && !steps.is_empty() {
                let span = new_span(&deed.id()?, scope, now, began);
                for (undone_span, _) in spans {
                    deed.order(event("undo", &undone_span.run))?;
                }
                undone.id = Some(span.run.clone());
                self.carry_out(&store, span, &steps, deed, &mut undone)?;
            }
            let failed: BTreeSet<_> = undone.left.iter().map(|left| left.path.clone()).collect();
            let done = steps.iter().map(|step| (scope.display(&step.path), step.name()));
            undone.done = done.filter(|(path, _)| !failed.contains(path)).collect();
            Ok(undone)
        })
    }

    /// The journal is on the disk before the first file is touched.
    fn carry_out(
        &self,
        store: &Snapshots,
        mut span: Span<Scope>,
        steps: &[Step],
        deed: &Deed,
        undone: &mut Undone,
    ) -> Result<(), Problem> {
        let mut writer = store.writer();
        let journal = writer.put(apply::encode(steps)?)?;
        writer.finish()?;
        store.save(&span.scope.workspace, &span, &[])?;
        store.sync()?;
        deed.record(checkpoint("start", span.start, &[]))?;
        let mut note = Note::new(&span.run, &span.scope, span.began, Vec::new());
        note.journal = Some(journal);
        let held = note.leave(&self.state)?;
        held.sync()?;
        undone.left.extend(Applier::new(store, &span)?.apply(steps));
        undone
            .notices
            .extend(Review::new(self, &span.scope, deed).restored(steps.iter().map(|step| &step.path)).run()?.notices);
        self.close(store, &mut span, Labels::default(), deed)?;
        held.remove()
    }

    /// Finishes an undo that was interrupted.
    pub(crate) fn resume_undo(
        &self,
        store: &Snapshots,
        span: &Span<Scope>,
        journal: ObjectId,
        deed: &Deed,
    ) -> Result<Vec<String>, Problem> {
        let (run, applier) = (&span.run, Applier::new(store, span)?);
        let steps = match store.get(journal).and_then(|bytes| apply::decode(&bytes)) {
            Ok(steps) => steps,
            Err(problem) => {
                return Ok(vec![format!(
                    "undo {run} was interrupted, and cannot be finished: {problem}; give it again"
                )]);
            }
        };
        deed.record(event("undo", run))?;
        applier.clear_leftovers(&steps);
        let left = applier.apply(&steps).into_iter().map(|left| format!("left {}: {}", left.path, left.why));
        let reviewed = Review::new(self, &span.scope, deed).restored(steps.iter().map(|step| &step.path)).run()?;
        let finished = format!("undo {run} was interrupted, and is now finished; `scabbard undo {run}` takes it back");
        Ok([finished].into_iter().chain(left).chain(reviewed.notices).collect())
    }
}

/// The other spans that could write the same folders at the same time.
pub(crate) fn overlapping(store: &Snapshots, span: &Span<Scope>) -> Result<Vec<Span<Scope>>, Problem> {
    let during = store.spans_during::<Scope>(span.began, span.ended.unwrap_or(i64::MAX))?.into_iter();
    Ok(during.filter(|other| other.run != span.run && other.scope.overlaps(&span.scope)).collect())
}

/// What a run's checkpoints do not tell.
pub(crate) fn remarks(recovery: &Recovery, store: &Snapshots, span: &Span<Scope>) -> Result<Vec<String>, Problem> {
    let (run, reader) = (&span.run, Reader::open(&recovery.state)?);
    let others: Vec<_> = overlapping(store, span)?.into_iter().map(|other| other.run).collect();
    let also = if others.is_empty() {
        String::new()
    } else {
        format!(", and those of {}, which overlapped it,", some_of(others))
    };
    let mut remarks = vec![format!("your own edits during run {run}{also} count as the run's")];
    let start =
        reader.mentions(run, Mention::Milestone, 0..u64::MAX, 32)?.into_iter().find(|event| event.action == CHECKPOINT);
    remarks.extend(start.and_then(|event| event.reason).map(|gaps| format!("its checkpoints are {gaps}")));
    remarks.extend(span.late.then(|| format!("run {run} was interrupted, so its last checkpoint was taken later; what you removed before that counts as the run's too")));
    Ok(remarks)
}
