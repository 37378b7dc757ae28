//! The labels that a result has besides those of its manifest: what the run held before, what it gained in ways that no
//! manifest tells of, and what was stored with the same server.

use std::collections::HashMap;

use scabbard_core::label::{Label, Labels};
use scabbard_core::tool::{Marked, Marks};

pub(crate) struct Residue {
    /// The run's labels that are accounted for.
    seen: Labels,
    everywhere: Marks,
    /// By server.
    stored: HashMap<String, Marks>,
}

impl Residue {
    /// `held` are the run's labels at the start.
    pub(crate) fn new(held: Labels) -> Self {
        let mut this =
            Self { seen: [Label::Private].into_iter().collect(), everywhere: Marks::default(), stored: HashMap::new() };
        this.note("the run's earlier input", Labels::default(), held);
        this
    }

    /// A server's sandbox may open a secret file, say, and so label the run with more than was `declared`.
    pub(crate) fn note(&mut self, source: &str, declared: Labels, held: Labels) {
        let gained: Labels = held.iter().filter(|label| !self.seen.has(*label) && !declared.has(*label)).collect();
        self.seen = self.seen.iter().chain(held.iter()).collect();
        if gained != Labels::default() {
            self.everywhere.join(&Marks::of(source, gained));
        }
    }

    /// What an effect was given may come back in any later result of its server.
    pub(crate) fn store(&mut self, server: &str, given: &Marks) {
        self.stored.entry(server.into()).or_default().join(given);
    }

    pub(crate) fn add_to(&self, server: &str, result: &mut Marked) {
        let (mut stored, own) = (self.stored.get(server).cloned().unwrap_or_default(), result.marks.labels);
        // A private result has the readers that its manifest gives it.
        stored.readers.take_if(|_| own.has(Label::Private) && !stored.labels.has(Label::Secret));
        if stored.labels.iter().any(|label| !own.has(label)) {
            result.marks.join(&stored);
        }
        result.marks.join(&self.everywhere);
    }
}
