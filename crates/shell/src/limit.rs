//! What reading one line may cost. Work is counted, not timed, so that a line is always judged alike.

use std::cell::Cell;

/// Why a line cannot be read, in plain words.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Stop(pub &'static str);

pub(crate) type Result<T> = std::result::Result<T, Stop>;

pub(crate) const SYNTAX: Stop = Stop("it does not parse as a shell command");

pub(crate) struct Limit {
    most: usize,
    stop: Stop,
}

pub(crate) const LENGTH: Limit = Limit::new(4 << 20, "it passes the limit of 4 MiB");
pub(crate) const COMMANDS: Limit = Limit::new(1000, "it passes the limit of 1,000 commands");
pub(crate) const VARIABLES: Limit = Limit::new(256, "it passes the limit of 256 variables");
pub(crate) const NESTING: Limit = Limit::new(24, "it passes the limit of 24 levels of nesting");
/// The grammar reads the last arm of a `case` twice, which doubles the work at each level.
pub(crate) const CASES: Limit = Limit::new(4, "it passes the limit of 4 nested case statements");
const WORDS: Limit = Limit::new(100_000, "it passes the limit of 100,000 words");
const STEPS: Limit = Limit::new(20_000, "it passes the limit of 20,000 steps");
const TEXT: Limit = Limit::new(32 << 20, "it passes the limit of 32 MiB of expanded text");

impl Limit {
    const fn new(most: usize, why: &'static str) -> Self {
        Self { most, stop: Stop(why) }
    }

    pub(crate) fn check(&self, count: usize) -> Result<()> {
        if count > self.most { Err(self.stop) } else { Ok(()) }
    }

    fn spend(&self, spent: &Cell<usize>, more: usize) -> Result<()> {
        spent.set(spent.get().saturating_add(more));
        self.check(spent.get())
    }
}

#[derive(Default)]
pub(crate) struct Budget {
    words: Cell<usize>,
    steps: Cell<usize>,
    text: Cell<usize>,
    depth: Cell<usize>,
}

/// One level of nesting, given back when dropped.
pub(crate) struct Level<'a>(&'a Cell<usize>);

impl Budget {
    pub(crate) fn words(&self, count: usize) -> Result<()> {
        WORDS.spend(&self.words, count)
    }

    pub(crate) fn step(&self) -> Result<()> {
        STEPS.spend(&self.steps, 1)
    }

    pub(crate) fn text(&self, bytes: usize) -> Result<()> {
        TEXT.spend(&self.text, bytes)
    }

    /// Parsing and walking share one count, because they share one stack.
    pub(crate) fn descend(&self) -> Result<Level<'_>> {
        NESTING.check(self.depth.get() + 1)?;
        self.depth.set(self.depth.get() + 1);
        Ok(Level(&self.depth))
    }
}

impl Drop for Level<'_> {
    fn drop(&mut self) {
        self.0.set(self.0.get().saturating_sub(1));
    }
}
