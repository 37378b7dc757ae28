//! Finishes what a run or an undo left undone when it died.

use scabbard_core::Problem;
use scabbard_core::label::{Label, Labels};
use scabbard_store::snapshots::Snapshots;
use scabbard_store::{Reader, RunState};

use crate::deed::Deed;
use crate::memory::Review;
use crate::note::{Held, Note};
use crate::{Recovery, Scope};

impl Recovery {
    /// Call this before anything reads what lies in `writable`. Returns what the user should know.
    pub fn catch_up(&self, writable: &[std::path::PathBuf]) -> Result<Vec<String>, Problem> {
        let (scope, mut notices) = (Scope { writable: writable.into(), ..Scope::default() }, Vec::new());
        for note in Note::all(&self.state)?.iter().filter(|note| note.scope.overlaps(&scope)) {
            if self.is_going(&note.run)? {
                continue;
            }
            // The sandbox holds the note until its last process is gone.
            let Some(held) = note.take_over(&self.state)? else { continue };
            let command = format!("clear up after run {}", note.run);
            let finished = self.deed(&note.scope.project(), &command, |deed| self.finish_for(note, &held, deed));
            notices.extend(finished.map_err(|problem| problem.within(format!("after run {}", note.run)))?);
        }
        Ok(notices)
    }

    pub(crate) fn is_going(&self, run: &str) -> Result<bool, Problem> {
        Ok(Reader::open(&self.state)?.run(run).is_ok_and(|record| record.state == RunState::Running))
    }

    /// The labels that a run has by the ledger. One that the ledger does not know may have read anything.
    pub(crate) fn labels_of(&self, run: &str) -> Labels {
        let record = Reader::open(&self.state).and_then(|reader| reader.run(run));
        record.map_or(Labels::default().with(Label::Untrusted), |record| Labels::named(&record.latest.labels))
    }

    fn finish_for(&self, note: &Note, held: &Held, deed: &Deed) -> Result<Vec<String>, Problem> {
        let store = note.scope.undo.as_ref().map(|_| Snapshots::open(&self.state)).transpose()?;
        let span = store.as_ref().map(|store| store.span::<Scope>(&note.run)).transpose()?.flatten();
        let is_run = note.journal.is_none();
        let mut notices =
            Vec::from_iter(is_run.then(|| format!("cleared up after run {}, which was interrupted", note.run)));
        match (&store, &span, note.journal) {
            (Some(store), Some(span), Some(journal)) => notices.extend(self.resume_undo(store, span, journal, deed)?),
            _ => notices.extend(Review::new(self, &note.scope, deed).after(note).since(held.ended()).run()?.notices),
        }
        if let Some((store, mut span)) = store.zip(span).filter(|(_, span)| span.end.is_none()) {
            (span.late, span.ended) = (true, Some(held.ended().unwrap_or_else(crate::now)));
            notices.extend(self.close_or_say(&store, &mut span, self.labels_of(&note.run), deed));
        }
        held.remove().map(|()| notices)
    }
}
