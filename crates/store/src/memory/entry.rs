//! One version of a file that agents load, or one record of the store.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use scabbard_core::label::{Label, Labels};
use serde::{Deserialize, Serialize};

/// The signature covers every field that is serialised. `docs/memory.md` describes them.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Entry {
    pub v: u32,
    pub id: String,
    pub kind: Kind,
    pub state: EntryState,
    /// Why it is in that state, if it is not active.
    pub reason: Option<String>,
    pub project: String,
    /// The file as people name it, or the tool that wrote the record.
    pub source: String,
    /// The bytes of the file's path on the host, in hex.
    pub place: String,
    pub shape: Shape,
    /// The SHA-256 of the content.
    pub hash: String,
    /// The paths that the content imports, as it spells them.
    pub imports: Vec<String>,
    /// The version that this one replaced.
    pub previous: Option<String>,
    #[serde(flatten)]
    pub provenance: Provenance,
    /// The person who released it. It then passes no label on.
    pub reviewer: Option<String>,
    pub created: String,
    pub expires: Option<String>,
    /// In percent.
    pub confidence: Option<u8>,
    pub recall_limit: Option<u32>,
    /// Whether other runs may recall it.
    pub shared: bool,
    /// The public key.
    pub signer: String,
    #[serde(skip)]
    pub signature: String,
    #[serde(skip)]
    pub recalls: u32,
    #[serde(skip)]
    pub recalled: Option<String>,
    /// The status of the file when it was last seen to hold this version.
    #[serde(skip)]
    pub stamp: Option<String>,
}

/// Where an entry came from. A file that the user wrote has no run.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Provenance {
    pub run: Option<String>,
    /// The event that wrote it.
    pub call: Option<String>,
    pub intent: Option<String>,
    pub step: Option<String>,
    pub capability: Option<String>,
    pub labels: Vec<String>,
    pub rule: Option<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    #[default]
    Record,
    Notes,
    Instructions,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum EntryState {
    Active,
    #[default]
    Quarantined,
    Revoked,
    /// Its time is up, or a later version has replaced it.
    Expired,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Shape {
    /// With its mode.
    File(u32),
    /// The content is the link's text.
    Link,
    /// A file whose content was too large to keep.
    Large,
    Deleted,
    /// A database. The content is the text of its rows.
    Rows,
    #[default]
    Text,
}

impl Entry {
    /// Whether it can still reach a run, now or after a review.
    pub(crate) fn is_in_use(&self) -> bool {
        matches!(self.state, EntryState::Active | EntryState::Quarantined)
    }

    pub fn path(&self) -> PathBuf {
        OsString::from_vec(hex::decode(&self.place).unwrap_or_default()).into()
    }

    pub fn place_of(path: &Path) -> String {
        hex::encode(path.as_os_str().as_bytes())
    }

    /// The labels that a reader takes on.
    pub fn passes(&self) -> Labels {
        let labels = Labels::named(&self.provenance.labels).iter();
        labels.filter(|label| self.reviewer.is_none() && *label != Label::Private).collect()
    }

    /// Whether a person should look at it.
    pub fn awaits_review(&self) -> bool {
        let passes_labels = self.passes() != Labels::default() && self.shape != Shape::Deleted;
        self.state == EntryState::Quarantined || (self.state == EntryState::Active && passes_labels)
    }
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Record => "record",
            Self::Notes => "notes",
            Self::Instructions => "instructions",
        }
    }
}

impl EntryState {
    pub fn name(self) -> &'static str {
        match self {
            Self::Active => "active",
            Self::Quarantined => "quarantined",
            Self::Revoked => "revoked",
            Self::Expired => "expired",
        }
    }
}
