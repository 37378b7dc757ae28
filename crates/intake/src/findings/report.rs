//! Gathers findings, up to a number that a person will read.

use std::collections::{BTreeMap, BTreeSet};

use scabbard_core::digest;
use scabbard_core::text::printable;
use sha2::{Digest, Sha256};

use super::invisible::is_invisible;
use super::{Finding, FindingKind};

pub(super) const LONGEST_EXCERPT: usize = 160;
/// Both count by kind, so that a flood of one kind hides no other.
const MOST_IN_A_FILE: usize = 20;
const MOST: usize = 200;

#[derive(Default)]
pub(super) struct Report(BTreeMap<FindingKind, Tally>);

#[derive(Default)]
struct Tally {
    listed: Vec<Finding>,
    /// The file that is being read, and the digests of its listed findings.
    file: String,
    in_file: BTreeSet<String>,
    unlisted: usize,
    /// Covers all that is not listed, so that an update cannot slip a finding in behind a flood.
    rest: Sha256,
}

impl Report {
    pub(super) fn add(&mut self, kind: FindingKind, file: &str, line: usize, shown: &str, evidence: &str) {
        let (tally, digest) = (self.0.entry(kind).or_default(), digest(evidence.as_bytes()));
        if tally.file != file {
            (tally.file, tally.in_file) = (file.into(), BTreeSet::new());
        }
        if tally.in_file.contains(&digest) {
            return;
        }
        if tally.in_file.len() == MOST_IN_A_FILE || tally.listed.len() == MOST {
            tally.unlisted += 1;
            tally.rest.update(format!("{file}\0{digest}"));
        } else {
            tally.in_file.insert(digest.clone());
            tally.listed.push(Finding { kind, file: file.into(), line, excerpt: excerpt(shown), digest });
        }
    }

    pub(super) fn finish(self) -> Vec<Finding> {
        let mut all = Vec::new();
        for (kind, Tally { mut listed, unlisted, rest, .. }) in self.0 {
            listed.sort();
            all.append(&mut listed);
            if unlisted > 0 {
                let (excerpt, digest) = (format!("{unlisted} more, not listed"), hex::encode(rest.finalize()));
                all.push(Finding { kind, file: String::new(), line: 0, excerpt, digest });
            }
        }
        all
    }
}

fn excerpt(text: &str) -> String {
    let mut shown = String::new();
    for c in text.trim().chars() {
        let next =
            if is_invisible(c) { c.escape_default().to_string() } else { printable(&c.to_string()).into_owned() };
        if shown.chars().count() + next.chars().count() >= LONGEST_EXCERPT {
            return shown + "…";
        }
        shown += &next;
    }
    shown
}
