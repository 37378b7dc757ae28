//! What a run can write, and so what its checkpoints and its memory cover.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use percent_encoding::{CONTROLS, percent_decode_str, percent_encode};
use scabbard_core::secret::SecretKind;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Every path is absolute and holds no links.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Scope {
    #[serde(with = "one")]
    pub workspace: PathBuf,
    /// The workspace, its repository, and what `--write` names.
    #[serde(with = "many")]
    pub writable: Vec<PathBuf>,
    /// What the sandbox can neither see nor change.
    #[serde(with = "many")]
    pub hidden: Vec<PathBuf>,
    /// Files that hold a secret, whatever their names.
    #[serde(with = "many")]
    pub secrets: Vec<PathBuf>,
    #[serde(with = "one")]
    pub home: PathBuf,
    /// The agent's home state. It has memory, but no checkpoints.
    pub copies: Vec<Copy>,
    /// Without these, no checkpoints are taken.
    pub undo: Option<Limits>,
    /// The sandbox cannot make a file read-only. That matters only at the start.
    #[serde(skip)]
    pub is_bare: bool,
}

/// A folder that the sandbox sees in another place than where it lies.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Copy {
    #[serde(with = "one")]
    pub inside: PathBuf,
    #[serde(with = "one")]
    pub host: PathBuf,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Limits {
    /// Of the whole store.
    pub max_size: u64,
    pub max_file: u64,
    /// Globs on absolute paths.
    pub skip: Vec<String>,
}

impl Default for Limits {
    fn default() -> Self {
        Self { max_size: 10 << 30, max_file: 256 << 20, skip: Vec::new() }
    }
}

impl Scope {
    /// The writable paths that lie in no other, in order.
    pub(crate) fn roots(&self) -> Vec<&Path> {
        let mut roots: Vec<_> = self.writable.iter().filter_map(|path| self.root_of(path)).collect();
        roots.sort_by_key(|root| root.as_os_str());
        roots.dedup();
        roots
    }

    /// The outermost writable folder or copy that holds a path of the host.
    pub(crate) fn root_of(&self, path: &Path) -> Option<&Path> {
        let copy = self.copies.iter().map(|copy| &copy.host).find(|root| path.starts_with(root));
        let holding = self.writable.iter().filter(|root| path.starts_with(root));
        copy.or(holding.min_by_key(|root| root.as_os_str().len())).map(PathBuf::as_path)
    }

    /// Whether the run can change a path of the host.
    pub(crate) fn covers(&self, path: &Path) -> bool {
        let is_hidden = |root| self.hidden.iter().any(|hidden| hidden.starts_with(root) && path.starts_with(hidden));
        self.root_of(path).is_some_and(|root| !is_hidden(root))
    }

    pub(crate) fn is_secret(&self, path: &Path) -> bool {
        let by_name = path.file_name().and_then(|name| SecretKind::of(&name.to_string_lossy()));
        by_name.is_some() || path.ends_with(".git/config") || self.secrets.iter().any(|secret| secret == path)
    }

    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        let meets = |own: &PathBuf| other.writable.iter().any(|their| own.starts_with(their) || their.starts_with(own));
        self.writable.iter().any(meets)
    }

    /// Where a path that the sandbox sees lies on the host, if the run can change it.
    pub(crate) fn on_host(&self, inside: &Path) -> Option<PathBuf> {
        let copied = self.copies.iter().find_map(|copy| Some(copy.host.join(inside.strip_prefix(&copy.inside).ok()?)));
        Some(copied.map_or_else(|| inside.into(), |path| path.components().collect::<PathBuf>()))
            .filter(|path| self.covers(path))
    }

    /// Where the sandbox sees a path of the host.
    pub(crate) fn inside(&self, host: &Path) -> PathBuf {
        let copied = self.copies.iter().find_map(|copy| Some(copy.inside.join(host.strip_prefix(&copy.host).ok()?)));
        copied.unwrap_or_else(|| host.into())
    }

    /// How people name a path of the host.
    pub(crate) fn display(&self, host: &Path) -> String {
        let path = self.inside(host);
        let name = match (path.strip_prefix(&self.workspace), path.strip_prefix(&self.home)) {
            (Ok(inner), _) if inner.as_os_str().is_empty() => ".".into(),
            (Ok(inner), _) => inner.into(),
            (_, Ok(inner)) => Path::new("~").join(inner),
            _ => path,
        };
        name.to_string_lossy().into_owned()
    }

    /// The project, as the ledger and the memory store name it.
    pub(crate) fn project(&self) -> String {
        self.workspace.to_string_lossy().into_owned()
    }
}

/// A path is bytes and JSON holds text, so it is stored percent-encoded.
fn encode(path: &Path) -> String {
    percent_encode(path.as_os_str().as_bytes(), const { &CONTROLS.add(b'%') }).to_string()
}

fn decode(text: String) -> PathBuf {
    OsString::from_vec(percent_decode_str(&text).collect()).into()
}

mod one {
    use super::*;

    pub(super) fn serialize<S: Serializer>(path: &Path, to: S) -> Result<S::Ok, S::Error> {
        encode(path).serialize(to)
    }

    pub(super) fn deserialize<'a, D: Deserializer<'a>>(from: D) -> Result<PathBuf, D::Error> {
        String::deserialize(from).map(decode)
    }
}

mod many {
    use super::*;

    pub(super) fn serialize<S: Serializer>(paths: &[PathBuf], to: S) -> Result<S::Ok, S::Error> {
        to.collect_seq(paths.iter().map(|path| encode(path)))
    }

    pub(super) fn deserialize<'a, D: Deserializer<'a>>(from: D) -> Result<Vec<PathBuf>, D::Error> {
        Vec::deserialize(from).map(|texts| texts.into_iter().map(decode).collect())
    }
}
