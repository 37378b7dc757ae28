//! What a run has touched. Labels are only ever added.

use std::str::FromStr;

use crate::Problem;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Label {
    /// Text that an attacker could have written.
    Untrusted,
    /// The user's own data. Every run holds this, for it sees the workspace.
    Private,
    /// A real key or password.
    Secret,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct Labels(u8);

impl Label {
    pub const ALL: [Self; 3] = [Self::Untrusted, Self::Private, Self::Secret];

    pub fn name(self) -> &'static str {
        match self {
            Self::Untrusted => "untrusted",
            Self::Private => "private",
            Self::Secret => "secret",
        }
    }
}

impl FromStr for Label {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let unknown = || Problem::new(format!("`{text}` is not a label")).hint("use untrusted, private or secret");
        Self::ALL.into_iter().find(|label| label.name() == text).ok_or_else(unknown)
    }
}

impl Labels {
    pub fn has(self, label: Label) -> bool {
        self.0 & 1 << label as u8 != 0
    }

    #[must_use]
    pub fn with(self, label: Label) -> Self {
        Self(self.0 | 1 << label as u8)
    }

    pub fn iter(self) -> impl Iterator<Item = Label> {
        Label::ALL.into_iter().filter(move |label| self.has(*label))
    }

    pub fn names(self) -> Vec<String> {
        self.iter().map(|label| label.name().into()).collect()
    }

    /// The labels that an event names.
    pub fn named(names: &[String]) -> Self {
        names.iter().filter_map(|name| name.parse().ok()).collect()
    }
}

impl FromIterator<Label> for Labels {
    fn from_iter<I: IntoIterator<Item = Label>>(labels: I) -> Self {
        labels.into_iter().fold(Self::default(), Self::with)
    }
}
