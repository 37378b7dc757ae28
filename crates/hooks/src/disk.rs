//! The files as the agent sees them, as far as the supervisor can tell.

use std::ffi::OsString;
use std::io::Read;
use std::path::{Path, PathBuf};

use scabbard_core::glob::name_matches;
use scabbard_core::secret::SecretKind;
use scabbard_shell::Disk;
use scabbard_store::files::{trace, trace_with};

use crate::Ground;

const MOST_NAMES: usize = 100_000;
const MOST_PICKED: usize = 1000;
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

    /// The files that a search's filter picks in `folder`, or in the one folder below it that the filter names.
    pub(crate) fn picked(&self, folder: &Path, filter: &str) -> Vec<PathBuf> {
        let filter = filter.replace("**/", "");
        let (below, pattern) = filter.rsplit_once('/').unwrap_or((".", &filter));
        let folder = self.locate(below, folder);
        let names = self.list(&folder).into_iter().filter(|name| name_matches(pattern, &name.to_string_lossy()));
        names.take(MOST_PICKED).map(|name| self.resolve(&folder.join(name))).collect()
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

/// The secrets in a file that has the name of a secret file.
pub(crate) fn secrets_in(path: &Path) -> Vec<String> {
    let Some(kind) =
        path.file_name().and_then(|name| SecretKind::of(&name.to_string_lossy())).filter(|_| path.is_file())
    else {
        return Vec::new();
    };
    let mut bytes = Vec::new();
    let _ = std::fs::File::open(path).map(|file| file.take(LARGEST_SECRET_FILE).read_to_end(&mut bytes));
    let text = String::from_utf8_lossy(&bytes);
    kind.find(&text).into_iter().filter_map(|span| text.get(span)).map(Into::into).collect()
}
