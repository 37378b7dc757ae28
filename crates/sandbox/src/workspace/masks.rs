//! Masks over secret files, kept in place when the user saves one.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::path::{Path, PathBuf};

use scabbard_core::secret::{SecretKind, Swap};

use super::Terms;
use super::git::Repository;
use super::history::History;
use super::memory::{Covered, Why};
use crate::files::Folder;
use crate::{Content, Mount};

const LARGEST: u64 = 16 << 20;

#[derive(Default)]
pub(super) struct Masks {
    pub files: BTreeMap<PathBuf, Mask>,
    /// Where each masked inode was last seen.
    places: HashMap<u64, PathBuf>,
}

pub(super) struct Mask {
    kind: SecretKind,
    /// The file in git's current commit. What stands there is no secret.
    committed: Vec<u8>,
    pub covered: Covered,
    pub swaps: Vec<Swap>,
}

impl Masks {
    /// The mount for a secret file, unless nothing in it needs masking.
    pub(super) fn add(
        &mut self,
        terms: &Terms,
        host: &Folder,
        path: &Path,
        kind: SecretKind,
    ) -> io::Result<Option<Mount>> {
        let covered = Covered::new(&host.status(path)?, Why::Secret(kind));
        let mut mask = Mask { kind, committed: Vec::new(), covered, swaps: Vec::new() };
        if mask.content(terms, host, path).is_none() {
            return Ok(None);
        }
        mask.committed = committed(path).unwrap_or_default();
        let Some(content) = mask.content(terms, host, path) else { return Ok(None) };
        self.places.insert(mask.covered.inode, path.into());
        self.files.insert(path.into(), mask);
        Ok(Some(Mount::cover(path, content)))
    }

    /// Notes that a masked file's folder was renamed. The mount moves with it.
    pub(super) fn seen(&mut self, inode: u64, path: impl FnOnce() -> PathBuf) {
        if let Some(place) = self.places.get_mut(&inode) {
            let path = path();
            if path.file_name() == place.file_name()
                && let Some(mask) = self.files.remove(place)
            {
                self.files.insert(path.clone(), mask);
                *place = path;
            }
        }
    }

    /// A new mount for `path`, if it is masked and has changed on the host. A save by rename drops the old mount.
    pub(super) fn refresh(&mut self, terms: &Terms, host: &Folder, path: &Path) -> Option<(Mount, &Mask)> {
        let mask = self.files.get_mut(path)?;
        let covered = Covered::new(&host.status(path).ok()?, Why::Secret(mask.kind));
        let unchanged = covered == mask.covered;
        self.places.remove(&mask.covered.inode);
        self.places.insert(covered.inode, path.into());
        mask.covered = covered;
        if unchanged {
            return None;
        }
        let content = mask.masked(terms, host, path).unwrap_or_else(|| Content::File(mask.committed.clone()));
        Some((Mount::cover(path, content), mask))
    }
}

impl Mask {
    /// What to show instead of the file, or `None` if it can be shown as it is.
    fn content(&mut self, terms: &Terms, host: &Folder, path: &Path) -> Option<Content> {
        let content = self.masked(terms, host, path)?;
        let is_text = matches!(content, Content::File(_));
        (!is_text || !self.swaps.is_empty()).then_some(content)
    }

    /// `None` for a file that git holds byte for byte, or that only has a secret file's name.
    fn masked(&mut self, terms: &Terms, host: &Folder, path: &Path) -> Option<Content> {
        self.swaps.clear();
        let Ok(bytes) = host.read(path, LARGEST) else { return Some(Content::Nothing) };
        if bytes.contains(&0) || (self.kind == SecretKind::Key && std::str::from_utf8(&bytes).is_err()) {
            let secret = bytes != self.committed && !bytes.starts_with(b"\x7fELF");
            return secret.then(|| Content::File(b"scabbard: this file is masked; --read shows it\n".into()));
        }
        let committed = String::from_utf8_lossy(&self.committed).replace("\r\n", "\n");
        let is_public = |value: &str| stands_alone(&value.replace("\r\n", "\n"), &committed);
        let masked =
            terms.placeholders.mask(&path.to_string_lossy(), &String::from_utf8_lossy(&bytes), self.kind, is_public);
        self.swaps = masked.swaps;
        Some(Content::File(masked.text.into_bytes()))
    }
}

/// Whether `value` occurs in `text` as more than a part of a word.
fn stands_alone(value: &str, text: &str) -> bool {
    text.match_indices(value).any(|(at, _)| {
        let (before, after) = (text.get(..at).unwrap_or_default(), text.get(at + value.len()..).unwrap_or_default());
        !before.ends_with(char::is_alphanumeric) && !after.starts_with(char::is_alphanumeric)
    })
}

fn committed(path: &Path) -> Option<Vec<u8>> {
    let repository = Repository::at(Repository::work_tree_around(path.parent()?)?)?;
    History::open(&repository)?.committed(path.strip_prefix(&repository.work_tree).ok()?)
}
