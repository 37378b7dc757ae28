//! The files whose opening links a run to a version of memory, or labels it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use scabbard_core::Problem;
use scabbard_core::event::{Event, FILE_OPEN, MEMORY_OPEN};
use scabbard_core::label::{Label, Labels};
use scabbard_store::memory::{Entry, Shape};
use scabbard_store::snapshots::{ObjectId, Snapshots};

use super::files::stamp_of;
use crate::note::Note;
use crate::snapshot::Trees;
use crate::{Scope, Session, Witness, event};

pub(crate) struct Watched {
    path: PathBuf,
    /// The event that says that it was opened.
    link: Event,
    labels: Labels,
    /// For a version of memory, the file's status.
    stamp: Option<String>,
    is_linked: AtomicBool,
    /// Nothing more can be learnt from it.
    is_done: AtomicBool,
}

impl Watched {
    pub(crate) fn entry((entry, stamp): (Entry, Option<String>)) -> Option<Self> {
        let (path, labels) = (entry.path(), entry.passes());
        // A link is never opened itself.
        (entry.shape != Shape::Link).then(|| {
            Self::new(path, Event { entry: Some(entry.id), ..event(MEMORY_OPEN, entry.source) }, labels, stamp)
        })
    }

    /// The files in a checkpoint that are as a run with labels left them.
    pub(crate) fn files(store: &Snapshots, scope: &Scope, checkpoint: ObjectId) -> Result<Vec<Self>, Problem> {
        let (trees, mut watched) = (Trees::new(store), Vec::new());
        for root in scope.roots() {
            let latest: BTreeMap<_, _> =
                store.changes_below(root)?.into_iter().map(|change| (change.path.clone(), change)).collect();
            for (path, change) in latest.into_iter().filter(|(path, _)| !path.iter().any(|part| part == ".git")) {
                let labels: Labels = change.labels.iter().filter(|label| *label != Label::Private).collect();
                let is_labelled = labels != Labels::default() && change.content.is_some();
                if is_labelled && trees.look(checkpoint, &path)?.and_then(|node| node.content()) == change.content {
                    let link =
                        Event { cause: Some(format!("{}-1", change.run)), ..event(FILE_OPEN, scope.display(&path)) };
                    watched.push(Self::new(path, link, labels, None));
                }
            }
        }
        Ok(watched)
    }

    /// Whether the run is known to have opened it.
    pub(crate) fn is_linked(&self) -> bool {
        self.is_linked.load(Ordering::Relaxed)
    }

    /// Scabbard's own reads follow.
    pub(crate) fn stop(&self) {
        self.is_done.store(true, Ordering::Relaxed);
    }

    fn new(path: PathBuf, link: Event, labels: Labels, stamp: Option<String>) -> Self {
        Self { path, link, labels, stamp, is_linked: AtomicBool::new(false), is_done: AtomicBool::new(false) }
    }
}

impl Session {
    /// The files to watch. Tell [`Self::opened`] of each by its place among them.
    pub fn watched(&self) -> impl Iterator<Item = &Path> {
        self.watched.iter().map(|watched| watched.path.as_path())
    }

    /// Call this when a watched file may have been opened or replaced. Returns each label to take on, with its source.
    pub fn opened(&self, place: usize, run: &dyn Witness) -> Vec<(Label, String)> {
        let Some(watched) = self.watched.get(place).filter(|watched| !watched.is_done.load(Ordering::Relaxed)) else {
            return Vec::new();
        };
        let mut labels = Vec::new();
        if !watched.is_linked.swap(true, Ordering::Relaxed) {
            // If this cannot be written, neither can the next decision.
            let _ = run.record(Event { passes: watched.labels.names(), ..watched.link.clone() });
            labels.extend(watched.labels.iter().map(|label| (label, format!("the file {}", watched.link.resource))));
        }
        // Until a run that overlaps this one ends, what it has written is on the disk.
        let stamp = rustix::fs::lstat(&watched.path).ok().map(|status| stamp_of(&status));
        if watched.link.entry.is_some() && watched.stamp != stamp {
            let notes = Note::all(&self.recovery.state).unwrap_or_default().into_iter();
            let mut others = notes.filter(|note| note.run != self.note.run && note.scope.covers(&watched.path));
            if let Some(note) = others.find(|note| self.recovery.labels_of(&note.run).has(Label::Untrusted)) {
                labels.push((
                    Label::Untrusted,
                    format!("the file {}, which run {} may have changed", watched.link.resource, note.run),
                ));
                watched.stop();
            }
        }
        labels
    }
}
