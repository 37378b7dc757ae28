//! The label of a value, as a set of the results that it depends on.

use std::ops::{BitOr, BitOrAssign};

use scabbard_core::label::{Label, Labels};
use scabbard_core::tool::Marks;

/// The last few bits stand for what is left when the others are taken: one for each label, with no readers.
const MOST_KNOWN: usize = u128::BITS as usize - Label::ALL.len();

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Tag(u128);

/// What each bit of a tag stands for.
#[derive(Default)]
pub(crate) struct Legend {
    known: Vec<Marks>,
    /// Of all that the program has been given.
    pub seen: Labels,
}

impl Tag {
    pub(crate) fn is_empty(self) -> bool {
        self.0 == 0
    }
}

impl Legend {
    pub(crate) fn tag(&mut self, marks: &Marks) -> Tag {
        self.seen = self.seen.iter().chain(marks.labels.iter()).collect();
        match self.known.iter().position(|known| known == marks) {
            _ if *marks == Marks::default() => Tag::default(),
            Some(place) => Tag(1 << place),
            None if self.known.len() < MOST_KNOWN => {
                self.known.push(marks.clone());
                Tag(1 << (self.known.len() - 1))
            }
            None => marks.labels.iter().map(|label| Tag(1 << (MOST_KNOWN + label as usize))).collect(),
        }
    }

    pub(crate) fn marks(&self, tag: Tag) -> Marks {
        let (has, mut all) = (|place: usize| tag.0 >> place & 1 == 1, Marks::default());
        self.known.iter().enumerate().filter(|(place, _)| has(*place)).for_each(|(_, marks)| all.join(marks));
        for label in Label::ALL.into_iter().filter(|label| has(MOST_KNOWN + *label as usize)) {
            all.join(&Marks::of("one of many results", [label].into_iter().collect()));
        }
        all
    }
}

impl BitOr for Tag {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitOrAssign for Tag {
    fn bitor_assign(&mut self, other: Self) {
        self.0 |= other.0;
    }
}

impl FromIterator<Self> for Tag {
    fn from_iter<I: IntoIterator<Item = Self>>(tags: I) -> Self {
        tags.into_iter().fold(Self::default(), BitOr::bitor)
    }
}
