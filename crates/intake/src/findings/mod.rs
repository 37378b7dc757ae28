//! What a reviewer should look at. A finding is a reason to look, and the lack of one proves nothing.

mod content;
mod encoded;
mod invisible;
mod out_of_sight;
mod patterns;
mod report;

use std::fmt;
use std::path::Path;

use scabbard_core::Problem;
use scabbard_core::text::{printable, without_bom};
use serde::{Deserialize, Serialize};

use self::report::Report;
use crate::files::folder::{self, Node};

const MOST_ENTRIES: usize = 200_000;
/// How many times text is decoded from within decoded text.
const DEEPEST: usize = 3;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Finding {
    pub kind: FindingKind,
    /// Relative to the folder. It is empty for the finding that counts those which are not listed.
    pub file: String,
    /// From 1, or 0 for the whole file.
    pub line: usize,
    /// Short and printable.
    pub excerpt: String,
    /// A hash of all that was found, of which the excerpt may show only a part.
    pub digest: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FindingKind {
    HiddenText,
    DownloadAndRun,
    CredentialPath,
    MemoryWrite,
    Opaque,
}

/// The findings in all files of `dir` but its own `.git`, sorted. It fails on what [`crate::copy_folder`] cannot follow.
pub fn findings(dir: &Path) -> Result<Vec<Finding>, Problem> {
    let (mut report, mut entries) = (Report::default(), 0);
    let mut visit = |name: &str, node| {
        entries += 1;
        match node {
            _ if entries > MOST_ENTRIES => {
                Err(Problem::new(format!("it holds more than the limit of {MOST_ENTRIES} files and folders")))
            }
            Node::Folder => Ok(()),
            Node::File { content, .. } => {
                content::examine(name, content, &mut report).map_err(|error| Problem::io("read", name.as_ref(), error))
            }
        }
    };
    folder::walk(dir, &mut visit).map_err(|problem| problem.within(dir.display().to_string()))?;
    Ok(report.finish())
}

/// The findings in one regular file, sorted.
pub fn findings_of_file(name: &str, path: &Path) -> Result<Vec<Finding>, Problem> {
    let mut report = Report::default();
    let examined = std::fs::File::open(path).and_then(|file| content::examine(name, file, &mut report));
    examined.map(|()| report.finish()).map_err(|error| Problem::io("read", name.as_ref(), error))
}

/// The findings in one text, sorted. The name says whether it is Markdown.
pub fn findings_in(file_name: &str, text: &str) -> Vec<Finding> {
    let mut report = Report::default();
    examine_text(file_name, text, &mut report);
    report.finish()
}

impl Finding {
    /// The same for as long as the same thing is in the same file, at whichever line.
    pub fn key(&self) -> String {
        scabbard_core::digest(format!("{:?}\0{}\0{}", self.kind, self.file, self.digest).as_bytes())
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (printable(&self.file), self.line) {
            (file, _) if file.is_empty() => write!(f, "{}", self.kind)?,
            (file, 0) => write!(f, "{} in {file}", self.kind)?,
            (file, line) => write!(f, "{} in {file}:{line}", self.kind)?,
        }
        write!(f, ": {}", printable(&self.excerpt))
    }
}

impl fmt::Display for FindingKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::HiddenText => "hidden text",
            Self::DownloadAndRun => "download-and-run",
            Self::CredentialPath => "credential path",
            Self::MemoryWrite => "write to memory",
            Self::Opaque => "unreadable content",
        })
    }
}

/// A finding before it has a file and a line.
struct Hit<'a> {
    kind: FindingKind,
    offset: usize,
    shown: &'a str,
    evidence: &'a str,
}

/// Takes the hits of one text.
struct Scan<'a> {
    depth: usize,
    found: &'a mut dyn FnMut(Hit),
}

fn examine_text(file: &str, text: &str, report: &mut Report) {
    let text = without_bom(text);
    let breaks: Vec<_> = text.match_indices('\n').map(|(offset, _)| offset).collect();
    let mut found = |hit: Hit| {
        let line = breaks.partition_point(|offset| *offset < hit.offset) + 1;
        report.add(hit.kind, file, line, hit.shown, hit.evidence);
    };
    let mut scan = Scan { depth: 0, found: &mut found };
    scan.all(text);
    if [".md", ".mdx", ".mdc", ".markdown"].iter().any(|ending| file.to_ascii_lowercase().ends_with(ending)) {
        out_of_sight::in_markup(text, &mut scan);
    }
}

impl Scan<'_> {
    fn all(&mut self, text: &str) {
        patterns::scan(text, self);
        invisible::scan(text, self);
        out_of_sight::behind_blanks(text, self);
        encoded::scan(text, self);
    }

    fn hit(&mut self, kind: FindingKind, offset: usize, shown: &str, evidence: &str) {
        (self.found)(Hit { kind, offset, shown, evidence });
    }

    fn hidden(&mut self, offset: usize, how: &str, text: &str) {
        let start: Vec<_> = text.split_whitespace().take(report::LONGEST_EXCERPT).collect();
        self.hit(FindingKind::HiddenText, offset, &format!("{how}: {}", start.join(" ")), text);
    }

    /// Scans the text that the bytes at `offset` stand for.
    fn decoded(&mut self, offset: usize, text: &str) {
        if self.depth == DEEPEST {
            return self.hidden(offset, "encoded many times", text);
        }
        let depth = self.depth + 1;
        Scan { depth, found: &mut |hit| (self.found)(Hit { offset, ..hit }) }.all(text);
    }
}
