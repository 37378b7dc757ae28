//! How a file differs from what was signed.

use std::fmt;

use serde::{Deserialize, Serialize};

/// How many files one message names.
const MOST_NAMED: usize = 20;

/// What is wrong with a file. Two trees differ only by the first three.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Change {
    Added,
    Missing,
    Changed,
    /// The signer's tool was told to pass over it.
    Uncovered,
    Outside,
    /// A link to a folder, to nothing or into `.git`, or any link in a skill that was signed without.
    Link,
    Special,
    Misnamed,
}

/// Completes a sentence that begins with the file's name.
impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Added => "was added",
            Self::Missing => "is missing",
            Self::Changed => "was changed",
            Self::Uncovered => "is left out of the signature",
            Self::Outside => "is a link that leads outside",
            Self::Link => "is a link that no signature covers",
            Self::Special => "is a pipe, a socket or a device",
            Self::Misnamed => "has a name that is not UTF-8",
        })
    }
}

pub(crate) fn tell(files: &[(String, Change)]) -> String {
    let mut parts: Vec<_> = files.iter().take(MOST_NAMED).map(|(path, change)| format!("{path} {change}")).collect();
    if files.len() > MOST_NAMED {
        parts.push(format!("and {} more", files.len() - MOST_NAMED));
    }
    parts.join("; ")
}
