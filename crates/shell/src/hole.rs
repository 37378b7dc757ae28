//! Text that is not known before the line runs.
//!
//! A hole is one character of Unicode's last private plane. So it travels through variables, pipes and `sh -c` as any
//! text does, and holds no blank, quote or slash that could be misread on the way.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use crate::limit::{Budget, Result};

const FIRST: u32 = 0x10_0000;
const SLOTS: usize = 0x1_0000 / KINDS.len();
const KINDS: [Kind; 8] =
    [Kind::Name, Kind::Setup, Kind::Path, Kind::Found, Kind::Stream, Kind::Any, Kind::Guard, Kind::Download];

/// What is known of a hole, from the most harmless up.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    /// A number, a branch, an ordinary file name: neither an option nor a way out of a folder.
    Name,
    /// Code that a tool prints to set up the shell.
    Setup,
    /// A path like one of its samples.
    Path,
    /// As `Path`, from a search through a whole tree.
    Found,
    /// The file that `<(…)` names. Its sample is the contents.
    Stream,
    Any,
    /// It may hold the id of a Scabbard process.
    Guard,
    Download,
}

impl Kind {
    pub(crate) fn of(c: char) -> Option<Self> {
        KINDS.get(u32::from(c).checked_sub(FIRST)? as usize % KINDS.len()).copied()
    }

    pub(crate) fn worst(text: &str) -> Option<Self> {
        if text.is_ascii() { None } else { text.chars().filter_map(Self::of).max() }
    }

    /// A hole with no source text, as a program's output is.
    pub(crate) fn blank(self) -> char {
        self.at(0)
    }

    fn at(self, slot: usize) -> char {
        char::from_u32(FIRST + (slot * KINDS.len()) as u32 + self as u32).unwrap_or(char::REPLACEMENT_CHARACTER)
    }
}

pub(crate) fn is_hole(c: char) -> bool {
    u32::from(c) >= FIRST
}

pub(crate) fn is_known(text: &str) -> bool {
    Kind::worst(text).is_none()
}

/// Whether it may be any text at all.
pub(crate) fn is_wild(c: char) -> bool {
    Kind::of(c) >= Some(Kind::Any)
}

pub(crate) fn is_download(text: &str) -> bool {
    Kind::worst(text) == Some(Kind::Download)
}

/// The kind of something that is computed from these texts.
pub(crate) fn derived<'a>(texts: impl IntoIterator<Item = &'a str>) -> Kind {
    texts.into_iter().filter_map(Kind::worst).fold(Kind::Any, Kind::max)
}

/// Keeps text from outside from posing as a harmless hole.
pub(crate) fn admit(c: char) -> char {
    if is_hole(c) { Kind::Any.blank() } else { c }
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Hole {
    source: Rc<str>,
    samples: Rc<[String]>,
}

#[derive(Default)]
pub(crate) struct Holes {
    all: RefCell<Vec<Hole>>,
    slots: RefCell<HashMap<Hole, usize>>,
}

impl Holes {
    pub(crate) fn add(&self, kind: Kind, source: &str, samples: &[String]) -> char {
        let hole = Hole { source: source.into(), samples: samples.into() };
        let (mut all, mut slots) = (self.all.borrow_mut(), self.slots.borrow_mut());
        if let Some(slot) = slots.get(&hole) {
            return kind.at(*slot);
        }
        if all.len() + 1 >= SLOTS {
            return kind.max(Kind::Any).blank();
        }
        all.push(hole.clone());
        slots.insert(hole, all.len());
        kind.at(all.len())
    }

    pub(crate) fn samples(&self, c: char) -> Rc<[String]> {
        self.get(c).map(|hole| hole.samples).unwrap_or_default()
    }

    pub(crate) fn has_source(&self, c: char) -> bool {
        self.get(c).is_some_and(|hole| !hole.source.is_empty())
    }

    /// Names the holes of a substitution's output after the substitution.
    pub(crate) fn label(&self, text: &str, source: &str, budget: &Budget) -> Result<String> {
        let label = |c| match Kind::of(c) {
            Some(kind) if !self.has_source(c) => {
                let samples = self.samples(c);
                budget.text(source.len() + samples.iter().map(String::len).sum::<usize>())?;
                Ok(self.add(kind, source, &samples))
            }
            _ => Ok(c),
        };
        text.chars().map(label).collect()
    }

    /// The text as a person wrote it.
    pub(crate) fn show(&self, text: &str, budget: &Budget) -> Result<String> {
        let mut shown = String::with_capacity(text.len());
        for c in text.chars() {
            match self.get(c) {
                Some(hole) if !hole.source.is_empty() => {
                    budget.text(hole.source.len())?;
                    shown.extend(hole.source.chars().map(|c| if is_hole(c) { '…' } else { c }));
                }
                _ => shown.push(if is_hole(c) { '…' } else { c }),
            }
        }
        Ok(shown)
    }

    fn get(&self, c: char) -> Option<Hole> {
        let slot = u32::from(c).checked_sub(FIRST)? as usize / KINDS.len();
        self.all.borrow().get(slot.checked_sub(1)?).cloned()
    }
}
