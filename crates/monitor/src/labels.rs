//! The labels of a tree of runs, where each came from, and how they outlive it in its conversations.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::atomic::Ordering;
use std::sync::{Arc, PoisonError};
use std::time::{Duration, Instant};

use scabbard_core::Problem;
use scabbard_core::event::{CONVERSATION, Event, LABEL};
use scabbard_core::label::{Label, Labels};
use scabbard_store::Conversations;

use crate::{Monitor, lock};

/// Later sources share one entry. The ledger has every request all the same.
const MOST_SOURCES: usize = 512;
const MOST_MARKS: usize = 4096;

#[derive(Default)]
pub(crate) struct Flow {
    pub labels: Labels,
    sources: Vec<Source>,
    /// Each label that so far came through one connection alone, with that connection's resource.
    sole: Vec<(Label, String)>,
    is_over: bool,
}

/// A host or file that gave a label.
pub(crate) struct Source {
    label: Label,
    origin: String,
    /// The latest thing that came from there.
    what: String,
    when: Instant,
    /// The decision that let it in, or else the event that records the label.
    pub event: Option<String>,
}

/// The conversations that this tree of runs has carried on.
#[derive(Default)]
pub(crate) struct Memory {
    store: Option<Conversations>,
    /// The marks that were looked up, and the labels that they are stored with.
    marks: BTreeSet<String>,
    stored: Labels,
}

impl Flow {
    pub(crate) fn starting_with(labels: Labels) -> Self {
        Self { labels, ..Self::default() }
    }

    /// The latest source of each of `labels`.
    pub(crate) fn latest(&self, labels: Labels) -> impl Iterator<Item = &Source> {
        labels.iter().filter_map(|label| self.sources.iter().filter(|s| s.label == label).max_by_key(|s| s.when))
    }

    /// The latest few sources of every label, as a person reads them.
    pub(crate) fn describe(&self, most: usize) -> Vec<String> {
        let mut lines = Vec::new();
        for label in [Label::Secret, Label::Untrusted] {
            let mut sources: Vec<_> = self.sources.iter().filter(|source| source.label == label).collect();
            sources.sort_by_key(|source| std::cmp::Reverse(source.when));
            lines.extend(sources.iter().take(most).map(|source| format!("{}: {source}", label.name())));
            lines.extend((sources.len() > most).then(|| format!("{}: {} more", label.name(), sources.len() - most)));
        }
        lines
    }

    /// Whether there is a label beyond `seen`. What a connection itself brought does not count against it, or no
    /// protocol in which the server speaks could go on, unless the run has a secret to send.
    pub(crate) fn has_grown(&self, seen: Labels, connection: &str) -> bool {
        let is_sole = |label| self.sole.iter().any(|(sole, resource)| *sole == label && resource == connection);
        let is_own = |label| is_sole(label) && !self.labels.has(Label::Secret);
        self.labels.iter().any(|label| !seen.has(label) && !is_own(label))
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ago = match self.when.elapsed().as_secs() {
            seconds @ ..120 => format!("{seconds} s"),
            seconds => humantime::format_duration(Duration::from_secs(seconds / 60 * 60)).to_string(),
        };
        write!(f, "{}, {ago} ago", self.what)
    }
}

/// What stands for an id in a conversation, such as its session's.
pub fn mark(id: &str) -> String {
    format!("{:.32}", blake3::hash(id.as_bytes()).to_hex().as_str())
}

impl Monitor {
    pub fn labels(&self) -> Labels {
        self.books().flow.labels
    }

    /// Labels this run, and with it all that enclose it or are nested in it, for an input that it is about to get.
    pub fn label(&self, label: Label, source: &str) {
        self.before_input(label, || self.label_late(label, source));
    }

    /// As [`Self::label`], for an input that it may have acted on already.
    pub fn label_late(&self, label: Label, source: &str) {
        if !self.books().flow.is_over {
            self.gain(label, source, source, None);
        }
    }

    /// Call this when no process is left. What is opened from then on labels nothing.
    pub fn end_inputs(&self) {
        self.drain();
        self.books().flow.is_over = true;
    }

    /// Says how to learn of the labelled files that were opened. `drain` must call [`Self::label_late`] for each.
    pub fn watch_with(self: &Arc<Self>, drain: impl Fn(&Self) + Send + Sync + 'static) {
        // A server may be started any number of times, and the kernel allows few sets of watches.
        self.drain();
        let mut watches = self.tree.watches.write().unwrap_or_else(PoisonError::into_inner);
        watches.retain(|(owner, _)| owner.strong_count() > 0);
        watches.push((Arc::downgrade(self), Box::new(drain)));
    }

    /// Takes in the labels of the files that were opened until now.
    pub fn drain(&self) {
        let watches = self.tree.watches.read().unwrap_or_else(PoisonError::into_inner);
        watches.iter().for_each(|(_, drain)| drain(self.root()));
    }

    /// Notes that a model request carries on the conversation with these marks. The run takes on the labels that it
    /// had in earlier runs, and it takes on the run's.
    pub fn converse(&self, mut marks: Vec<String>) -> Result<(), Problem> {
        let mut memory = lock(&self.tree.memory);
        if !memory.marks.is_empty() && !marks.is_empty() && marks.iter().all(|mark| !memory.marks.contains(mark)) {
            self.end_conversation();
        }
        if memory.marks.len() > MOST_MARKS {
            memory.marks.clear();
        }
        marks.retain(|mark| memory.marks.insert(mark.clone()));
        let result = self.exchange_labels(&mut memory, &marks);
        // They must be looked up again by the next request.
        result.inspect_err(|_| memory.marks.retain(|mark| !marks.contains(mark)))
    }

    /// Takes on the labels that other runs have given these conversations since [`Self::converse`] looked them up.
    pub fn catch_up(&self, marks: &[String]) -> Result<(), Problem> {
        let memory = lock(&self.tree.memory);
        let Some(store) = memory.store.as_ref().filter(|_| !marks.is_empty()) else { return Ok(()) };
        let new = store.labels_of(marks)?.into_iter().filter(|(label, _)| !self.labels().has(*label));
        new.for_each(|(label, run)| self.label(label, &format!("{CONVERSATION}{run}")));
        Ok(())
    }

    /// Stores the labels that came after the last model request.
    pub fn keep_conversations(&self) -> Result<(), Problem> {
        let mut memory = lock(&self.tree.memory);
        if memory.stored == self.labels() { Ok(()) } else { self.exchange_labels(&mut memory, &[]) }
    }

    fn exchange_labels(&self, memory: &mut Memory, new: &[String]) -> Result<(), Problem> {
        if !new.is_empty() && memory.store.is_none() {
            memory.store = Some(Conversations::open(&self.tree.setup.state, &self.tree.setup.workspace)?);
        }
        let Some(store) = &memory.store else { return Ok(()) };
        for (label, run) in store.labels_of(new)?.into_iter().filter(|(_, run)| run != self.root().run()) {
            self.label(label, &format!("{CONVERSATION}{run}"));
        }
        // Every run holds `private`, which thus links each resumed conversation to the run that began it.
        let labels = self.labels();
        let marks = if labels == memory.stored { new.to_vec() } else { memory.marks.iter().cloned().collect() };
        if !marks.is_empty() {
            store.add(&marks, labels, self.root().run())?;
        }
        memory.stored = labels;
        Ok(())
    }

    /// `through` is the event and resource of the permit that the label came by.
    pub(crate) fn gain(&self, label: Label, origin: &str, what: &str, through: Option<(&str, &str)>) {
        let what = self.tree.redactor.clean(what);
        let mut books = self.books();
        let flow = &mut books.flow;
        let connection = through.map(|(_, resource)| resource);
        let (is_new, sole) = (!flow.labels.has(label), flow.sole.len());
        flow.sole.retain(|(sole, resource)| *sole != label || Some(resource.as_str()) == connection);
        if is_new || sole != flow.sole.len() {
            flow.labels = flow.labels.with(label);
            flow.sole.extend(connection.filter(|_| is_new).map(|resource| (label, resource.into())));
            self.tree.epoch.fetch_add(1, Ordering::AcqRel);
        }
        let origin = if flow.sources.len() < MOST_SOURCES { origin } else { "" };
        let cause = through.map(|(event, _)| event.to_owned());
        let is_it = |source: &&mut Source| source.label == label && source.origin == origin;
        if let Some(source) = flow.sources.iter_mut().find(is_it) {
            (source.what, source.when) = (what, Instant::now());
            source.event = cause.or(source.event.take());
            return;
        }
        let resource = connection.map_or_else(|| what.clone(), Into::into);
        flow.sources.push(Source { label, origin: origin.into(), what, when: Instant::now(), event: cause.clone() });
        let root = self.root();
        let event = Event { label: Some(label.name().into()), cause, ..root.event_in(&books, LABEL, resource) };
        drop(books);
        // The label holds even if it cannot be written, and the next decision then fails.
        let id = root.recorder.append(event, false).ok();
        self.books().flow.sources.iter_mut().filter(is_it).for_each(|s| s.event = s.event.take().or(id.clone()));
    }
}
