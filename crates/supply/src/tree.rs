//! The content of a skill, as hashes.

use std::collections::BTreeMap;
use std::path::Path;

use scabbard_core::Problem;
use serde::{Deserialize, Serialize};

use crate::change::Change;
use crate::scan::Scan;

/// The SHA-256 of each file, in hex, by its relative path. The top-level `.git` and the signature are left out.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Tree(BTreeMap<String, String>);

impl Tree {
    /// A link to a file inside counts as that file's content. Any other link, or a special file, is a problem.
    pub fn read(folder: &Path) -> Result<Self, Problem> {
        Scan::faultless(folder).map(Self::from)
    }

    /// Each path and its hash, sorted by path.
    pub fn files(&self) -> impl ExactSizeIterator<Item = (&str, &str)> {
        self.0.iter().map(|(path, hash)| (path.as_str(), hash.as_str()))
    }

    /// One SHA-256 of all names and contents, in hex.
    pub fn digest(&self) -> String {
        // No name holds a zero byte.
        let listing: String = self.files().flat_map(|(path, hash)| [hash, " ", path, "\0"]).collect();
        scabbard_core::digest(listing.as_bytes())
    }

    /// How `other` departs from this tree, sorted by path.
    pub fn differences(&self, other: &Self) -> Vec<(String, Change)> {
        compare(&self.0, &other.0).into_iter().collect()
    }
}

impl From<Scan> for Tree {
    fn from(scan: Scan) -> Self {
        Self(scan.files.into_iter().map(|(path, file)| (path, file.sha256)).collect())
    }
}

pub(crate) fn compare(
    expected: &BTreeMap<String, String>,
    found: &BTreeMap<String, String>,
) -> BTreeMap<String, Change> {
    let change = |path: &String| match (expected.get(path), found.get(path)) {
        (None, _) => Some(Change::Added),
        (_, None) => Some(Change::Missing),
        (before, after) => (before != after).then_some(Change::Changed),
    };
    expected.keys().chain(found.keys()).filter_map(|path| change(path).map(|change| (path.clone(), change))).collect()
}
