//! The files as the agent sees them, as far as the supervisor can tell.

use std::ffi::OsString;
use std::io::Read;
use std::path::{Path, PathBuf};

use globset::Glob;
use scabbard_core::label::Label;
use scabbard_core::secret::SecretKind;
use scabbard_monitor::Monitor;
use scabbard_shell::Disk;
use scabbard_store::files::{trace, trace_with};

use crate::Ground;

const MOST_NAMES: usize = 100_000;
const MOST_PICKED: usize = 1000;
const LONGEST_FILTER: usize = 1024;
const LARGEST_SECRET_FILE: u64 = 1 << 20;

impl Ground {
    /// How rules and the ledger name a path.
    pub(crate) fn name(&self, path: &Path) -> String {
        match path.strip_prefix(&self.workspace) {
            Ok(inner) if inner.as_os_str().is_empty() => ".".into(),
            inner => inner.unwrap_or(path).to_string_lossy().into_owned(),
        }
    }

    /// Where a path that a tool is given leads.
    pub(crate) fn locate(&self, named: &str, folder: &Path) -> PathBuf {
        let named = Path::new(named.strip_prefix("file://").unwrap_or(named));
        self.resolve(&named.strip_prefix("~").map_or_else(|_| folder.join(named), |rest| self.home.join(rest)))
    }

    /// The files that a search's filter picks in `folder`, or in the one folder below it that a pattern names. Clients
    /// part patterns by spaces or commas. One that cannot be read picks every file.
    pub(crate) fn picked(&self, folder: &Path, filter: &str) -> Vec<PathBuf> {
        let filter = if filter.len() > LONGEST_FILTER { "*".into() } else { filter.replace("**/", "") };
        let patterns = filter.split_whitespace().flat_map(|word| word.split(|c| c == ',' && !word.contains('{')));
        let pick = |pattern: &str| {
            let (below, pattern) = pattern.rsplit_once('/').unwrap_or((".", pattern));
            let (folder, glob) = (self.locate(below, folder), Glob::new(pattern).map(|glob| glob.compile_matcher()));
            let names = self.list(&folder).into_iter().filter(move |name| glob.iter().all(|glob| glob.is_match(name)));
            names.map(move |name| self.resolve(&folder.join(name)))
        };
        patterns.flat_map(pick).take(MOST_PICKED).collect()
    }

    /// The secret files directly in `folder`.
    pub(crate) fn secret_files(&self, folder: &Path) -> impl Iterator<Item = PathBuf> {
        let names = self.list(folder).into_iter().filter(|name| SecretKind::of(&name.to_string_lossy()).is_some());
        names.map(|name| folder.join(name))
    }

    /// What lies elsewhere on the host is not there in a sandbox, and no answer may depend on it.
    fn sees(&self, path: &Path) -> bool {
        self.shared
            .as_ref()
            .is_none_or(|roots| roots.iter().any(|root| path.starts_with(root) || root.starts_with(path)))
    }
}

impl Disk for Ground {
    fn resolve(&self, path: &Path) -> PathBuf {
        let way = trace(path);
        if way.links.iter().all(|(link, _)| self.sees(link) || self.workspace.starts_with(trace(link).end)) {
            return way.end;
        }
        trace_with(path, |step| self.sees(step).then(|| std::fs::read_link(step).ok())?).end
    }

    fn list(&self, folder: &Path) -> Vec<OsString> {
        let folder = self.resolve(folder);
        let entries = self.sees(&folder).then(|| std::fs::read_dir(&folder)).into_iter().flatten().flatten().flatten();
        entries.filter(|entry| self.sees(&entry.path())).take(MOST_NAMES).map(|entry| entry.file_name()).collect()
    }

    fn exists(&self, path: &Path) -> bool {
        self.sees(&self.resolve(path)) && path.symlink_metadata().is_ok()
    }
}

/// What a file that has the name of a secret file holds.
pub(crate) struct SecretFile {
    pub name: String,
    pub secrets: Vec<String>,
    /// The lines on which they begin. A secret alone may be an everyday word.
    lines: Vec<String>,
}

impl SecretFile {
    pub(crate) fn read(ground: &Ground, path: &Path) -> Option<Self> {
        let kind = SecretKind::of(&path.file_name()?.to_string_lossy()).filter(|_| path.is_file())?;
        let mut bytes = Vec::new();
        let _ = std::fs::File::open(path).map(|file| file.take(LARGEST_SECRET_FILE).read_to_end(&mut bytes));
        let text = String::from_utf8_lossy(&bytes);
        let spans = kind.find(&text);
        let secrets: Vec<_> = spans.iter().filter_map(|span| text.get(span.clone())).map(String::from).collect();
        let line_at = |at: usize| {
            let (before, after) = text.split_at_checked(at)?;
            Some(format!("{}{}", before.rsplit('\n').next()?, after.lines().next()?).trim().to_owned())
        };
        let lines = spans.iter().filter_map(|span| line_at(span.start)).filter(|line| !line.is_empty()).collect();
        (!secrets.is_empty()).then(|| Self { name: ground.name(path), secrets, lines })
    }

    pub(crate) fn shows_in(&self, texts: &[&str]) -> bool {
        self.lines.iter().any(|line| texts.iter().any(|text| text.contains(line)))
    }

    pub(crate) fn label(&self, run: &Monitor) {
        self.secrets.iter().for_each(|value| run.keep_secret(value));
        run.label(Label::Secret, &format!("the file {}", self.name));
    }
}
