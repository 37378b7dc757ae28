//! One run, from the look at its files before it starts to the checkpoint after its end.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use scabbard_core::Problem;
use scabbard_core::event::{CHECKPOINT, Event};
use scabbard_core::label::{Label, Labels};
use scabbard_store::snapshots::{FileChange, ObjectId, Snapshots, Span};

use crate::memory::{Review, Watched};
use crate::note::{Held, Note, settled_before};
use crate::snapshot::{Change, Gap, Moment, Node, Scan, Taken, Trees};
use crate::steps::Tracking;
use crate::{Collected, Limits, Progress, Recovery, Run, Scope, Witness, event, now, some_of};

/// What was found before a run.
pub struct Start {
    /// The files that cannot be kept, and that the run must therefore not change.
    pub read_only: Vec<PathBuf>,
    pub notices: Vec<String>,
    recovery: Recovery,
    scope: Scope,
    began: i64,
    watched: Vec<Watched>,
    /// The store stays open, so that nothing is collected before the checkpoint has its run.
    checkpoint: Option<(Snapshots, Taken, bool)>,
}

pub struct Session {
    pub(crate) recovery: Recovery,
    pub(crate) note: Note,
    pub(crate) watched: Vec<Watched>,
    held: Held,
    /// Its lock makes checkpoints take turns.
    span: Mutex<Option<Span<Scope>>>,
    pub(crate) tracking: Mutex<Tracking>,
}

impl Recovery {
    /// Takes the user's edits to memory as they are, and then the first checkpoint. With `file_labels`, the files that
    /// labelled runs wrote are watched as memory is.
    pub fn start(&self, scope: Scope, file_labels: bool, progress: Option<Progress>) -> Result<Start, Problem> {
        let began = now();
        let reviewed = self.deed(&scope.project(), "scabbard run", |deed| {
            Review::new(self, &scope, deed).checking_signatures().run()
        })?;
        let watched = reviewed.current.into_iter().filter_map(Watched::entry).collect();
        let (recovery, notices) = (self.clone(), reviewed.notices);
        let mut start = Start { read_only: Vec::new(), notices, recovery, scope, began, watched, checkpoint: None };
        if let Some(limits) = start.scope.undo.clone() {
            start.take_checkpoint(&limits, progress)?;
        }
        match start.checkpoint.as_ref().filter(|_| file_labels) {
            Some((store, taken, _)) => start.watched.extend(Watched::files(store, &start.scope, taken.id)?),
            None if file_labels => {
                let problem = Problem::new("files can pass labels on only with checkpoints");
                return Err(problem.hint("run without --no-undo, or without --file-labels and the strict pack"));
            }
            None => {}
        }
        Ok(start)
    }

    /// A checkpoint of a span's scope, as it is now. `gone` says that its run has no process left.
    pub(crate) fn look_again(&self, store: &Snapshots, span: &Span<Scope>, gone: bool) -> Result<Taken, Problem> {
        let (scope, limits) = (&span.scope, &span.scope.undo.clone().unwrap_or_default());
        let sound = store.span::<Scope>(&span.run)?.is_some_and(|stored| stored.sound && stored.kept);
        let settled_before = settled_before(&Note::all(&self.state)?, scope, gone.then_some(&span.run));
        let base = Some((span.end.unwrap_or(span.start), sound));
        let spares_secrets = !gone && !scope.secrets.is_empty() && !self.labels_of(&span.run).has(Label::Secret);
        Scan {
            store,
            scope,
            limits,
            moment: Moment::Later,
            base,
            settled_before,
            spares_secrets,
            room: limits.max_size,
            progress: None,
            following: None,
        }
        .take_what_fits()
    }

    /// As [`Self::close`]. A failure must not keep other runs from starting, so it is only told.
    pub(crate) fn close_or_say(
        &self,
        store: &Snapshots,
        span: &mut Span<Scope>,
        labels: Labels,
        witness: &dyn Witness,
    ) -> Option<String> {
        let cause = self.close(store, span, labels, witness).err()?.to_string();
        let _ = store.save(&span.scope.workspace, &Span { end: None, ..span.clone() }, &[]);
        let cause = cause.lines().next().unwrap_or_default();
        Some(format!(
            "run {} has no last checkpoint yet: {cause}; free some space, and `scabbard undo` takes one",
            span.run
        ))
    }

    /// Takes a span's last checkpoint, and notes what changed. `labels` are those that its run ended with.
    pub(crate) fn close(
        &self,
        store: &Snapshots,
        span: &mut Span<Scope>,
        labels: Labels,
        witness: &dyn Witness,
    ) -> Result<(), Problem> {
        let (end, trees) = (self.look_again(store, span, true)?.id, Trees::new(store));
        let turn = if labels.has(Label::Untrusted) { span.untrusted.unwrap_or(span.start) } else { end };
        let clean: Labels = labels.iter().filter(|label| *label != Label::Untrusted).collect();
        // What a damaged checkpoint had cannot be told, and must not keep the run from ending.
        let late: BTreeSet<_> =
            trees.between(turn, end).unwrap_or_default().into_iter().map(|change| change.path).collect();
        let labels_at = |path: &Path| if late.contains(path) { labels } else { clean };
        let changes = file_changes(&span.run, trees.between(span.start, end).unwrap_or_default(), labels_at);
        (span.end, span.ended) = (Some(end), span.ended.or(Some(now())));
        store.save(&span.scope.workspace, span, &changes)?;
        witness.record(checkpoint("end", end, &[])).map(drop)
    }
}

impl Start {
    /// Call this before the command starts.
    pub fn begin(self, run: &dyn Run) -> Result<Session, Problem> {
        let Self { recovery, scope, began, watched, checkpoint: taken, .. } = self;
        let note = Note::new(run.id(), &scope, began, recovery.commits.tips(&scope.workspace));
        let held = note.leave(&recovery.state)?;
        let save = |(store, taken, is_new): (Snapshots, Taken, bool)| {
            let span = new_span(run.id(), &scope, taken.id, began);
            store.save(&scope.workspace, &span, &[])?;
            is_new.then(|| store.sync()).transpose()?;
            run.record(checkpoint("start", taken.id, &name_gaps(&scope, &taken.gaps, |_| true))).map(|_| span)
        };
        let span = taken.map(save).transpose().inspect_err(|_| drop(held.remove()))?;
        let tracking = Mutex::new(span.as_ref().map_or(Tracking::Off, |span| Tracking::NotYet(span.start)));
        Ok(Session { recovery, note, watched, held, span: Mutex::new(span), tracking })
    }

    fn take_checkpoint(&mut self, limits: &Limits, progress: Option<Progress>) -> Result<(), Problem> {
        let (scope, state) = (&self.scope, &self.recovery.state);
        let store = Snapshots::open(state)?;
        store.notice_losses()?;
        let last = store.spans_of::<Scope>(&scope.workspace, Some(1))?.pop().filter(|span| span.kept);
        let base = last.map(|span| (span.end.unwrap_or(span.start), span.sound));
        let settled_before = settled_before(&Note::all(state)?, scope, None);
        let taken = Scan {
            store: &store,
            scope,
            limits,
            moment: Moment::Start,
            base,
            settled_before,
            spares_secrets: false,
            room: limits.max_size,
            progress,
            following: None,
        }
        .take()?;

        let is_fixed = |path: &PathBuf, gap| {
            matches!(gap, Gap::Large | Gap::Foreign)
                && !scope.is_bare
                && !scope.writable.contains(path)
                && path.is_file()
        };
        let (fixed, loose): (Vec<_>, Vec<_>) = taken.gaps.iter().cloned().partition(|(path, gap)| is_fixed(path, *gap));
        let trees = Trees::new(&store);
        let was_known = |path: &Path| base.and_then(|(base, _)| trees.look(base, path).ok()??.gap()).is_some();
        // Folders such as node_modules are named once, and every `diff` and `undo` names them again.
        let is_news = |(path, gap): &(PathBuf, Gap)| *gap == Gap::Large || !was_known(path);
        self.notices
            .extend(name_gaps(scope, &loose, is_news).into_iter().map(|names| format!("undo does not cover {names}")));
        let lines = name_gaps(scope, &fixed, |_| true).into_iter();
        self.notices.extend(
            lines.map(|names| format!("read-only, because undo cannot cover it: {names}; --write FILE opens one")),
        );
        self.read_only = fixed.into_iter().map(|(path, _)| path).collect();
        let is_new = base.is_none_or(|(base, _)| base != taken.id);
        drop(trees);
        self.checkpoint = Some((store, taken, is_new));
        Ok(())
    }
}

impl Session {
    /// For the sandbox to hold, and to add a line to once its last process is gone.
    pub fn note_file(&self) -> &File {
        &self.held.file
    }

    /// Call this before the first untrusted byte reaches the run.
    pub fn before_untrusted(&self, run: &dyn Run) -> Result<Vec<String>, Problem> {
        let notices = self.review(run)?;
        self.held.sync()?;
        let mut span = self.span.lock().unwrap_or_else(PoisonError::into_inner);
        let Some(span) = span.as_mut().filter(|span| span.end.is_none()) else { return Ok(notices) };
        let store = Snapshots::open(&self.recovery.state)?;
        let id = self.recovery.look_again(&store, span, false)?.id;
        // The run may have opened labelled notes meanwhile, and then only the start is clean.
        if !run.labels().has(Label::Untrusted) {
            span.untrusted = Some(id);
            store.save(&span.scope.workspace, span, &[])?;
            run.record(checkpoint("untrusted", id, &[]))?;
        }
        Ok(notices)
    }

    /// Judges the changes to memory so far, and takes back those that are refused.
    pub fn review(&self, run: &dyn Run) -> Result<Vec<String>, Problem> {
        Ok(Review::new(&self.recovery, &self.note.scope, run).of(run).run()?.notices)
    }

    /// Call this when no process is left. Returns what the user should know. After an error, the next command here tries
    /// again.
    pub fn finish(&self, run: &dyn Run) -> Result<Vec<String>, Problem> {
        *self.tracking.lock().unwrap_or_else(PoisonError::into_inner) = Tracking::Off;
        let (labels, ended, recovery) = (run.labels(), now(), &self.recovery);
        self.watched.iter().for_each(Watched::stop);
        let mut notices = Review::new(recovery, &self.note.scope, run).of(run).after(&self.note).run()?.notices;
        let mut is_full = None;
        if let Some(span) = self.span.lock().unwrap_or_else(PoisonError::into_inner).as_mut() {
            let store = Snapshots::open(&recovery.state)?;
            span.ended = Some(ended);
            notices.extend(recovery.close_or_say(&store, span, labels, run));
            is_full = span
                .scope
                .undo
                .as_ref()
                .map(|limits| limits.max_size)
                .filter(|most| store.size().is_ok_and(|size| size > *most));
        }
        self.held.remove()?;
        if let Some(most) = is_full {
            match recovery.make_room(most, true) {
                Ok(done) => notices.extend(done.iter().flat_map(Collected::notices)),
                Err(problem) => notices.push(problem.to_string()),
            }
        }
        Ok(notices)
    }
}

pub(crate) fn new_span(run: &str, scope: &Scope, start: ObjectId, began: i64) -> Span<Scope> {
    let (untrusted, end, ended) = (None, None, None);
    Span {
        run: run.into(),
        scope: scope.clone(),
        start,
        untrusted,
        end,
        began,
        ended,
        late: false,
        kept: true,
        sound: true,
    }
}

/// What is remembered of `changes`.
pub(crate) fn file_changes(run: &str, changes: Vec<Change>, labels_at: impl Fn(&Path) -> Labels) -> Vec<FileChange> {
    let is_object = |change: &Change| change.path.ancestors().any(|folder| folder.ends_with(".git/objects"));
    let describe = |change: Change| FileChange {
        run: run.into(),
        change: change.name().into(),
        labels: labels_at(&change.path),
        content: change.after.as_ref().and_then(Node::content),
        path: change.path,
    };
    changes.into_iter().filter(|change| !is_object(change)).map(describe).collect()
}

/// A line for each reason, with the paths that `is_wanted`.
pub(crate) fn name_gaps(
    scope: &Scope,
    gaps: &[(PathBuf, Gap)],
    is_wanted: impl Fn(&(PathBuf, Gap)) -> bool,
) -> Vec<String> {
    let mut by_reason = BTreeMap::<_, Vec<_>>::new();
    for (path, gap) in gaps.iter().filter(|found| found.1 != Gap::Hidden && is_wanted(found)) {
        by_reason.entry(*gap).or_default().push(path);
    }
    let line = |(gap, mut paths): (Gap, Vec<&PathBuf>)| {
        paths.sort_by_key(|path| path.iter().count());
        format!("{} ({})", some_of(paths.into_iter().map(|path| scope.display(path))), gap.why())
    };
    by_reason.into_iter().map(line).collect()
}

pub(crate) fn checkpoint(when: &str, id: ObjectId, gaps: &[String]) -> Event {
    let reason = (!gaps.is_empty()).then(|| format!("without {}", gaps.join("; ")));
    Event { output_hash: Some(id.to_string()), reason, ..event(CHECKPOINT, when) }
}
