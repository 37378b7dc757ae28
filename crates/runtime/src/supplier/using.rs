//! One version of a skill or a server, in one run.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use scabbard_core::Problem;
use scabbard_core::event::Event;
use scabbard_core::host::{Host, HostPattern};
use scabbard_monitor::Monitor;

use super::lock;
use crate::shelf::content::Kept;
use crate::shelf::revoked::Revoked;
use crate::shelf::rollout::Conduct;
use crate::shelf::{Item, Kind, Release, Shelf};

/// How long after one of its scripts was opened a skill answers for the run's requests.
const AT_WORK_FOR: Duration = Duration::from_secs(120);
const MOST_REACHES: usize = 32;

type Farewell = Box<dyn FnOnce() -> Result<(), Problem> + Send>;

pub(crate) struct Use {
    pub(super) workspace: Option<PathBuf>,
    /// Without its versions.
    pub(super) item: Item,
    pub(super) release: Release,
    pub(super) is_canary: bool,
    /// The hosts and other words that a canary's instructions have, and those of the stable version lack.
    pub(super) new_words: BTreeSet<String>,
    pub(super) kept: Option<Kept>,
    /// What the review found in the stable version, if this is not that. It may never have met a decoy.
    pub(super) usual_findings: Vec<String>,
    usual_reach: BTreeSet<String>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    was_used: bool,
    at_work: Option<Instant>,
    conduct: Conduct,
    is_uncounted: bool,
    violation: Option<String>,
    is_rolling_back: bool,
    is_halted: bool,
    is_withdrawn: bool,
    sandboxes: Vec<Weak<Monitor>>,
    farewells: Vec<Farewell>,
}

impl Use {
    pub(crate) fn new(shelf: &Shelf, item: &Item, release: &Release, kept: Option<Kept>, revoked: &Revoked) -> Self {
        let stable = item.good(revoked).take(usize::from(release.is_candidate()));
        Self {
            workspace: shelf.workspace.clone(),
            item: Item::new(item.kind, &item.name, item.found.as_deref()),
            release: release.clone(),
            is_canary: release.is_candidate(),
            new_words: BTreeSet::new(),
            kept,
            usual_findings: stable.flat_map(|it| &it.findings).map(|flag| flag.text.clone()).collect(),
            usual_reach: item.usual_reach(release, revoked),
            state: State { is_uncounted: item.found.is_some(), ..State::default() }.into(),
        }
    }

    /// `farewell` is called when the version is withdrawn, or now if it has been.
    pub(crate) fn on_withdrawal(&self, farewell: impl FnOnce() -> Result<(), Problem> + Send + 'static) {
        let mut state = lock(&self.state);
        if !state.is_withdrawn {
            return state.farewells.push(Box::new(farewell));
        }
        drop(state);
        let _ = farewell();
    }

    pub(crate) fn title(&self) -> String {
        self.item.title(&self.release)
    }

    pub(super) fn event(&self, action: &str) -> Event {
        crate::shelf::event(action, &self.item, &self.release)
    }

    /// The version as `shelf` has it now.
    pub(super) fn on<'a>(&self, shelf: &'a Shelf) -> Option<&'a Release> {
        shelf.item(self.item.kind, &self.item.name, self.item.found.as_deref())?.release(&self.release.hash)
    }

    /// Says whether this is its first use.
    pub(super) fn begin(&self) -> bool {
        !std::mem::replace(&mut lock(&self.state).was_used, true)
    }

    pub(super) fn was_used(&self) -> bool {
        lock(&self.state).was_used
    }

    pub(super) fn set_to_work(&self) {
        lock(&self.state).at_work = Some(Instant::now());
    }

    /// Whether a request to `host` is its doing, and beyond what it declares. A skill has no sandbox of its own, so for
    /// one that is a guess.
    pub(super) fn is_behind(&self, host: &str) -> bool {
        let covers = |pattern: &String| {
            pattern.parse::<HostPattern>().is_ok_and(|it| host.parse::<Host>().is_ok_and(|host| it.covers(&host)))
        };
        let is_at_work = lock(&self.state).at_work.is_some_and(|since| since.elapsed() < AT_WORK_FOR);
        let is_its = self.item.kind == Kind::Server || is_at_work || self.new_words.contains(host);
        is_its && !self.release.hosts.iter().any(covers)
    }

    /// Says whether that is news.
    pub(super) fn add_reach(&self, what: &str) -> bool {
        let mut state = lock(&self.state);
        if !state.was_used || state.is_withdrawn || self.item.found.is_some() {
            return false;
        }
        let is_violation = self.is_canary && state.violation.is_none() && !self.usual_reach.contains(what);
        state.violation = state.violation.take().or(is_violation.then(|| what.into()));
        (is_violation || state.conduct.reach.len() < MOST_REACHES) && state.conduct.reach.insert(what.into())
    }

    /// Notes an error, or else a refusal.
    pub(super) fn note(&self, is_error: bool) {
        let State { was_used, conduct, .. } = &mut *lock(&self.state);
        *(if is_error { &mut conduct.has_failed } else { &mut conduct.was_refused }) |= *was_used;
    }

    pub(super) fn violation(&self) -> Option<String> {
        lock(&self.state).violation.clone()
    }

    /// Says whether nobody has begun that yet.
    pub(super) fn begin_rollback(&self) -> bool {
        !std::mem::replace(&mut lock(&self.state).is_rolling_back, true)
    }

    pub(super) fn leave_uncounted(&self) {
        lock(&self.state).is_uncounted = true;
    }

    /// A skill has no errors of its own, so those of its run count.
    pub(super) fn end(&self, run_has_failed: bool) {
        let mut state = lock(&self.state);
        state.conduct.has_failed |= run_has_failed && self.item.kind == Kind::Skill;
        state.farewells.clear();
    }

    /// `None` unless the run counts for its rollout.
    pub(super) fn conduct(&self) -> Option<Conduct> {
        let state = lock(&self.state);
        (state.was_used && !state.is_uncounted).then(|| state.conduct.clone())
    }

    pub(super) fn leave_stamp(&self, release: &mut Release) {
        if let Some(kept) = self.kept.as_ref().filter(|_| release.content == self.release.content) {
            release.stamp.clone_from(&kept.stamp);
        }
    }

    /// Has a server's sandbox end with the version.
    pub(crate) fn bind(&self, sandbox: &Arc<Monitor>) {
        let mut state = lock(&self.state);
        state.sandboxes.retain(|known| known.strong_count() > 0);
        state.sandboxes.push(Arc::downgrade(sandbox));
    }

    /// Kills a server's processes, and lets none start.
    pub(super) fn halt(&self) {
        let mut state = lock(&self.state);
        let sandboxes = std::mem::take(&mut state.sandboxes);
        state.is_halted = true;
        drop(state);
        sandboxes.iter().filter_map(Weak::upgrade).for_each(|sandbox| sandbox.stop("its version is withdrawn"));
    }

    pub(crate) fn is_halted(&self) -> bool {
        lock(&self.state).is_halted
    }

    pub(super) fn withdraw(&self) -> Result<(), Problem> {
        self.halt();
        let mut state = lock(&self.state);
        let farewells = std::mem::take(&mut state.farewells);
        state.is_withdrawn = true;
        drop(state);
        farewells.into_iter().try_for_each(|farewell| farewell())
    }

    pub(super) fn is_withdrawn(&self) -> bool {
        lock(&self.state).is_withdrawn
    }
}
