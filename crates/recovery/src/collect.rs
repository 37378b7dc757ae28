//! Keeps the store within its cap, by giving up the oldest runs' checkpoints.

use std::collections::HashSet;

use scabbard_core::Problem;
use scabbard_store::memory::Memory;
use scabbard_store::snapshots::{ObjectId, Snapshots, Span};

use crate::note::Note;
use crate::snapshot::read_tree;
use crate::{Recovery, Scope};

#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Collected {
    /// The store's size, before and after.
    pub before: u64,
    pub after: u64,
    /// The runs that can no longer be undone, and the number of those that can.
    pub given_up: Vec<String>,
    pub kept: usize,
    /// The memory entries that had expired.
    pub purged: usize,
}

impl Recovery {
    /// Keeps the newest runs that fit in `max_size` and are no older than `max_age`, and those that are going.
    pub fn collect(&self, max_size: u64, max_age: Option<std::time::Duration>) -> Result<Collected, Problem> {
        let purged = if Memory::exists(&self.state) { Memory::open(&self.state)?.purge()? } else { 0 };
        let store = Snapshots::open(&self.state)?;
        if !store.take_over(true) {
            return Err(Problem::new("cannot lock the snapshots"));
        }
        let oldest = max_age.map(|age| crate::now().saturating_sub(age.as_nanos().try_into().unwrap_or(i64::MAX)));
        let fits = |_, span: &Span<Scope>, size| size <= max_size && oldest.is_none_or(|oldest| span.began >= oldest);
        Ok(Collected { purged, ..self.keep_newest(&store, fits)? })
    }

    /// After a run. It frees a fifth more than it must, so that the next run need not, and never gives up the newest.
    /// Returns what the user should know.
    pub(crate) fn make_room(&self, max_size: u64) -> Result<Option<String>, Problem> {
        let store = Snapshots::open(&self.state)?;
        let fits = |place, _: &_, size| place == 0 || size <= max_size / 5 * 4;
        let given_up =
            store.take_over(false).then(|| self.keep_newest(&store, fits)).transpose()?.map(|done| done.given_up);
        let names = given_up.filter(|runs| !runs.is_empty()).map(crate::some_of);
        Ok(names
            .map(|names| format!("to stay within --undo-max-size, these older runs can no longer be undone: {names}")))
    }

    /// `fits` is given a span's place among the newest, and the size that the store has if it is kept.
    fn keep_newest(
        &self,
        store: &Snapshots,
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
        let mut live: HashSet<_> = notes.iter().filter_map(|note| note.journal).collect();
        let (mut size, mut given_up, mut cut_off) = (0, Vec::new(), HashSet::new());
        for span in &open {
            let (more, bytes) = needs(store, span, &live)?;
            live.extend(more);
            size += bytes;
        }
        for (place, span) in closed.iter().enumerate() {
            // Once one of a workspace's runs is given up, so are all before it.
            let needed = (!cut_off.contains(&span.scope.workspace)).then(|| needs(store, span, &live)).transpose()?;
            match needed.filter(|(_, bytes)| fits(place, span, size + bytes)) {
                Some((more, bytes)) => {
                    live.extend(more);
                    size += bytes;
                }
                None => {
                    cut_off.insert(&span.scope.workspace);
                    given_up.push(span.run.as_str());
                }
            }
        }
        // On a full disk, this can be noted only once their objects are gone.
        let given = store.give_up(&given_up);
        store.sweep(&live)?;
        given.or_else(|_| store.give_up(&given_up))?;
        let (kept, given_up) =
            (open.len() + closed.len() - given_up.len(), given_up.into_iter().map(Into::into).collect());
        Ok(Collected { before, after: store.size()?, given_up, kept, purged: 0 })
    }
}

/// The objects of a span that are not yet `live`, and their size.
fn needs(store: &Snapshots, span: &Span<Scope>, live: &HashSet<ObjectId>) -> Result<(HashSet<ObjectId>, u64), Problem> {
    let (mut found, mut size) = (HashSet::new(), 0);
    let mut waiting: Vec<_> =
        [Some(span.start), span.untrusted, span.end].into_iter().flatten().map(|id| (id, true)).collect();
    while let Some((id, is_tree)) = waiting.pop() {
        if live.contains(&id) || !found.insert(id) {
            continue;
        }
        size += store.size_of(id)?;
        // What lay in a damaged folder can no longer be reached.
        for (_, node) in is_tree.then(|| read_tree(store, id)).into_iter().flatten().flatten() {
            waiting.extend(node.tree().map(|id| (id, true)).or(node.content().map(|id| (id, false))));
        }
    }
    Ok((found, size))
}
