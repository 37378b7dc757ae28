//! Keeps the store within its cap, by giving up the oldest runs' checkpoints, and then the oldest steps.

use std::collections::HashSet;

use scabbard_core::Problem;
use scabbard_store::memory::Memory;
use scabbard_store::snapshots::{ObjectId, Snapshots, Span, Step};

use crate::note::Note;
use crate::snapshot::read_tree;
use crate::{Recovery, Scope, some_of};

#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Collected {
    /// The store's size, before and after.
    pub before: u64,
    pub after: u64,
    /// The runs that can no longer be undone, and the number of those that can.
    pub given_up: Vec<String>,
    pub kept: usize,
    /// The runs that have lost their oldest steps.
    pub shortened: Vec<String>,
    /// The memory entries that had expired.
    pub purged: usize,
}

/// The objects that stay.
struct Live<'a> {
    store: &'a Snapshots,
    ids: HashSet<ObjectId>,
    size: u64,
}

impl Recovery {
    /// The runs that have checkpoints, or that are still to be cleared up after.
    pub fn needed_runs(&self) -> Result<std::collections::BTreeSet<String>, Problem> {
        let spans = Snapshots::open(&self.state)?.kept_spans::<Scope>()?.into_iter().map(|span| span.run);
        Ok(spans.chain(crate::note::Note::all(&self.state)?.into_iter().map(|note| note.run)).collect())
    }

    /// Keeps the newest runs that fit in `max_size` and are no older than `max_age`, and those that are going.
    pub fn collect(&self, max_size: u64, max_age: Option<std::time::Duration>) -> Result<Collected, Problem> {
        let purged = if Memory::exists(&self.state) { Memory::open(&self.state)?.purge()? } else { 0 };
        let store = Snapshots::open(&self.state)?;
        if !store.take_over(true) {
            return Err(Problem::new("cannot lock the snapshots"));
        }
        let oldest = max_age.map(|age| crate::now().saturating_sub(age.as_nanos().try_into().unwrap_or(i64::MAX)));
        let fits = |_, span: &Span<Scope>, size| size <= max_size && oldest.is_none_or(|oldest| span.began >= oldest);
        Ok(Collected { purged, ..self.keep_newest(&store, max_size, fits)? })
    }

    /// During a run, or when it `has_ended` and is then the newest, which is never given up. It frees a fifth more than
    /// it must, so that it is seldom needed. `None` if the store is in use.
    pub(crate) fn make_room(&self, max_size: u64, has_ended: bool) -> Result<Option<Collected>, Problem> {
        let (store, most) = (Snapshots::open(&self.state)?, max_size / 5 * 4);
        let fits = |place, _: &_, size| (has_ended && place == 0) || size <= most;
        store.take_over(false).then(|| self.keep_newest(&store, most, fits)).transpose()
    }

    /// `fits` is given a span's place among the newest, and the size that the store has if it is kept. Steps are kept
    /// while the size is at most `most`.
    fn keep_newest(
        &self,
        store: &Snapshots,
        most: u64,
        fits: impl Fn(usize, &Span<Scope>, u64) -> bool,
    ) -> Result<Collected, Problem> {
        store.notice_losses()?;
        let (before, notes) = (store.size()?, Note::all(&self.state)?);
        let is_open = |span: &Span<Scope>| notes.iter().any(|note| note.run == span.run);
        let (open, mut closed): (Vec<_>, Vec<_>) = store.kept_spans()?.into_iter().partition(is_open);
        // Each workspace's latest run is given up last.
        let mut seen = HashSet::new();
        let latest: Vec<_> = closed.extract_if(.., |span| seen.insert(span.scope.workspace.clone())).collect();
        let closed = [latest, closed].concat();
        let mut live = Live { store, ids: notes.iter().filter_map(|note| note.journal).collect(), size: 0 };
        let (mut given_up, mut shortened, mut cut_off) = (Vec::new(), Vec::new(), HashSet::new());
        let steps = open.iter().map(|span| store.steps(&span.run)).collect::<Result<Vec<_>, _>>()?;
        for (span, steps) in open.iter().zip(&steps) {
            // The next step builds on the latest.
            live.add_if(checkpoints(span).chain(steps.last().map(|step| step.id)), |_| true)?;
        }
        for (span, steps) in open.iter().zip(&steps) {
            let earlier = steps.split_last().map_or(&[][..], |(_, earlier)| earlier);
            shortened.extend(live.add_steps(earlier, most)?.map(|number| (span.run.as_str(), number)));
        }
        for (place, span) in closed.iter().enumerate() {
            let fits = |size| fits(place, span, if shortened.is_empty() { size } else { u64::MAX });
            // Once one of a workspace's runs is given up, so are all before it.
            if !cut_off.contains(&span.scope.workspace) && live.add_if(checkpoints(span), fits)? {
                shortened
                    .extend(live.add_steps(&store.steps(&span.run)?, most)?.map(|number| (span.run.as_str(), number)));
            } else {
                cut_off.insert(&span.scope.workspace);
                given_up.push(span.run.as_str());
            }
        }
        // On a full disk, this can be noted only once their objects are gone.
        let given = store.give_up(&given_up, &shortened);
        store.sweep(&live.ids)?;
        given.or_else(|_| store.give_up(&given_up, &shortened))?;
        let (kept, given_up) =
            (open.len() + closed.len() - given_up.len(), given_up.into_iter().map(Into::into).collect());
        let shortened = shortened.into_iter().map(|(run, _)| run.into()).collect();
        Ok(Collected { before, after: store.size()?, given_up, kept, shortened, purged: 0 })
    }
}

impl Collected {
    /// What the user should know, if they did not ask for it.
    pub(crate) fn notices(&self) -> Vec<String> {
        let losses = [
            (&self.given_up, "these older runs can no longer be undone"),
            (&self.shortened, "these runs lost their oldest steps"),
        ];
        let told = losses.into_iter().filter(|(runs, _)| !runs.is_empty());
        told.map(|(runs, what)| format!("to stay within --undo-max-size, {what}: {}", some_of(runs.clone()))).collect()
    }
}

impl Live<'_> {
    /// Adds steps, newest first, and returns the number of the first that does not fit.
    fn add_steps(&mut self, steps: &[Step], most: u64) -> Result<Option<u32>, Problem> {
        for step in steps.iter().rev() {
            let most = most.max(self.size);
            if !self.add_if([step.id].into_iter(), |size| size <= most)? {
                return Ok(Some(step.number));
            }
        }
        Ok(None)
    }

    /// Adds all that some checkpoints need, if the size with that `fits`.
    fn add_if(
        &mut self,
        checkpoints: impl Iterator<Item = ObjectId>,
        fits: impl Fn(u64) -> bool,
    ) -> Result<bool, Problem> {
        let (mut found, mut size) = (HashSet::new(), self.size);
        let mut waiting: Vec<_> = checkpoints.map(|id| (id, true)).collect();
        while let Some((id, is_tree)) = waiting.pop() {
            if self.ids.contains(&id) || !found.insert(id) {
                continue;
            }
            size += self.store.size_of(id)?;
            // What lay in a damaged folder can no longer be reached.
            for (_, node) in is_tree.then(|| read_tree(self.store, id)).into_iter().flatten().flatten() {
                waiting.extend(node.tree().map(|id| (id, true)).or(node.content().map(|id| (id, false))));
            }
        }
        let fits = fits(size);
        if fits {
            self.ids.extend(found);
            self.size = size;
        }
        Ok(fits)
    }
}

fn checkpoints(span: &Span<Scope>) -> impl Iterator<Item = ObjectId> {
    [Some(span.start), span.untrusted, span.end].into_iter().flatten()
}
