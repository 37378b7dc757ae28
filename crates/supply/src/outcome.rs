//! What a verification ends in.

use std::fmt;

use scabbard_core::Problem;
use serde::{Deserialize, Serialize};

use crate::Provenance;
use crate::change::{Change, tell};

/// Content that a trusted signer has signed. Only a verification makes one.
#[derive(Debug, Clone)]
pub struct Verified<T> {
    content: T,
    signer: Signer,
    provenance: Option<Provenance>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signer {
    /// For people. It comes from a certificate, so it may hold any character.
    pub name: String,
    /// Each name by which it can be revoked, the narrowest first: a keyless identity, the id of the key, and those of
    /// the authorities up to the root.
    pub ids: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Failure {
    /// Something cannot be read, is malformed, or is past a limit.
    BadInput(Problem),
    Unsigned,
    /// The signature is someone else's, or it or its proofs are false.
    Untrusted(Problem),
    /// The trusted signer signed other content. `files` is empty for a single file.
    Differs {
        signer: Signer,
        files: Vec<(String, Change)>,
    },
}

impl<T> Verified<T> {
    pub(crate) fn new(content: T, signer: Signer, provenance: Option<Provenance>) -> Self {
        Self { content, signer, provenance }
    }

    pub fn content(&self) -> &T {
        &self.content
    }

    pub fn into_content(self) -> T {
        self.content
    }

    pub fn signer(&self) -> &Signer {
        &self.signer
    }

    pub fn provenance(&self) -> Option<&Provenance> {
        self.provenance.as_ref()
    }
}

impl Failure {
    pub(crate) fn untrusted(reason: impl Into<String>, hint: &str) -> Self {
        Self::Untrusted(Problem::new(reason).hint(hint))
    }

    /// The cause, with the first few files, and the fix.
    pub fn problem(&self) -> Problem {
        self.describe(true)
    }

    /// The same without the files, for a caller that lists them all.
    pub fn summary(&self) -> Problem {
        self.describe(false)
    }

    fn describe(&self, with_files: bool) -> Problem {
        match self {
            Self::BadInput(problem) | Self::Untrusted(problem) => problem.clone(),
            Self::Unsigned => Problem::new("it has no signature").hint("ask the publisher for a signed copy"),
            Self::Differs { signer, files } => {
                let named = if files.is_empty() || !with_files { String::new() } else { format!(": {}", tell(files)) };
                let hint = match files.iter().any(|(_, change)| *change == Change::Uncovered) {
                    true => {
                        "sign it whole with `scabbard skill sign`, or with `model_signing sign --no-ignore-git-paths \
                         --ignore-paths DIR/.git` and no shards"
                    }
                    false => "get a fresh copy from the publisher, or sign it again if the change is yours",
                };
                Problem::new(format!("this is not what {} signed{named}", signer.name)).hint(hint)
            }
        }
    }
}

impl From<Problem> for Failure {
    fn from(problem: Problem) -> Self {
        Self::BadInput(problem)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.problem().fmt(f)
    }
}

impl std::error::Error for Failure {}
