//! Masks over secret files, kept in place when the user saves one.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;
use std::path::{Path, PathBuf};

use scabbard_core::secret::{SecretKind, Swap, is_token};

use super::Terms;
use super::git::Repository;
use super::history::History;
use super::memory::{Covered, Why};
use crate::files::{Folder, trace};
use crate::{Content, Mount, Unmasked};

const LARGEST: u64 = 16 << 20;
const NOTE: &[u8] = b"scabbard: this file is masked; --read shows it\n";

#[derive(Default)]
pub(super) struct Masks {
    pub files: BTreeMap<PathBuf, Mask>,
    /// The `.env` files with nothing to mask.
    pub open: BTreeSet<PathBuf>,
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
        if mask.content(terms, host, path).1 {
            mask.committed = committed(path).unwrap_or_default();
        }
        let (content, differs) = mask.content(terms, host, path);
        if !differs {
            self.open.extend((kind == SecretKind::Dotenv).then(|| path.into()));
            return Ok(None);
        }
        self.insert(path, mask);
        Ok(Some(Mount::cover(path, content)))
    }

    /// Masks a `.env` file that has come to hold a real token during the run, which only the user can have put there.
    /// Any other value could be the run's own, and masking that would break its work.
    pub(super) fn add_late(&mut self, terms: &Terms, host: &Folder, path: &Path) -> Option<(Mount, &Mask)> {
        let text = String::from_utf8(host.read(path, LARGEST).ok()?).ok()?;
        let swaps = || self.files.values().flat_map(|mask| &mask.swaps);
        let is_given =
            |token: &str| terms.given.contains(token) || swaps().any(|swap| swap.placeholder.contains(token));
        let tokens = SecretKind::Template.find(&text).into_iter().filter_map(|span| text.get(span));
        let mut tokens =
            tokens.filter(|token| is_token(token) && !token.starts_with("eyJ") && !token.contains("_test_"));
        tokens.find(|token| !is_given(token))?;
        let covered = Covered::new(&host.status(path).ok()?, Why::Secret(SecretKind::Dotenv));
        let mut mask = Mask { kind: SecretKind::Dotenv, committed: Vec::new(), covered, swaps: Vec::new() };
        let (content, _) = mask.content(terms, host, path);
        self.insert(path, mask);
        Some((Mount::cover(path, content), self.files.get(path)?))
    }

    /// The masked files whose placeholders are in git's current commit.
    pub(super) fn committed_masked(&self) -> Vec<&Path> {
        let holds_placeholder = |path: &Path, mask: &Mask| {
            let text = String::from_utf8_lossy(&committed(path).unwrap_or_default()).into_owned();
            mask.swaps.iter().any(|swap| swap.placeholder.len() >= 8 && text.contains(&swap.placeholder))
        };
        self.files.iter().filter(|(path, mask)| holds_placeholder(path, mask)).map(|(path, _)| path.as_path()).collect()
    }

    fn insert(&mut self, path: &Path, mask: Mask) {
        self.open.remove(path);
        self.places.insert(mask.covered.inode, path.into());
        self.files.insert(path.into(), mask);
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
        let (content, _) = mask.content(terms, host, path);
        Some((Mount::cover(path, content), mask))
    }
}

impl Mask {
    /// What to show instead of the file, and whether that differs from the file.
    fn content(&mut self, terms: &Terms, host: &Folder, path: &Path) -> (Content, bool) {
        self.swaps.clear();
        let Ok(bytes) = host.read(path, LARGEST) else { return (Content::Nothing, true) };
        if bytes.contains(&0) || (self.kind == SecretKind::Key && std::str::from_utf8(&bytes).is_err()) {
            let is_secret = bytes != self.committed && !bytes.starts_with(b"\x7fELF");
            return (Content::File(if is_secret { NOTE.into() } else { bytes }), is_secret);
        }
        let committed = String::from_utf8_lossy(&self.committed).replace("\r\n", "\n");
        let is_public = |value: &str| stands_alone(&value.replace("\r\n", "\n"), &committed);
        // A tracked file with a name like `auth.json` is source code, whatever its keys are called.
        let kind =
            if self.kind == SecretKind::Config && !committed.is_empty() { SecretKind::Template } else { self.kind };
        let masked =
            terms.placeholders.mask(&path.to_string_lossy(), &String::from_utf8_lossy(&bytes), kind, is_public);
        self.swaps = masked.swaps;
        (Content::File(masked.text.into_bytes()), !self.swaps.is_empty())
    }

    pub(super) fn is_tracked(&self) -> bool {
        !self.committed.is_empty()
    }
}

/// The files that the user named and that hold a secret, and those that lie right in a named folder of settings, such
/// as `~/.kube`. What git's current commit has is no secret.
pub(super) fn unmasked(terms: &Terms, host: &Folder) -> Vec<Unmasked> {
    let by_name = |path: &Path| SecretKind::of(path.file_name()?.to_str()?);
    let is_secret = |path: &Path, kind: Option<SecretKind>| {
        let Ok(bytes) = host.read(path, LARGEST) else { return false };
        // A file with a secret name may hold one that is not recognised, or come to hold one. Certificates have such names.
        let always = kind.is_some_and(|kind| kind != SecretKind::Template) && path.extension() != Some("pem".as_ref());
        let found = || kind.unwrap_or(SecretKind::Config).find(&String::from_utf8_lossy(&bytes));
        (always || !found().is_empty()) && committed(path) != Some(bytes)
    };
    let (mut files, home) = (BTreeMap::new(), trace(&terms.home).end);
    for (spelling, named) in terms.spellings.iter().map(|spelling| (spelling, trace(spelling).end)) {
        let is_hidden = |inner: &Path| inner.as_os_str().as_encoded_bytes().starts_with(b".");
        let holds_settings = named.strip_prefix(&home).is_ok_and(is_hidden) && !named.starts_with(&terms.workspace);
        let inside = holds_settings.then(|| host.list(&named)).into_iter().flatten().flatten();
        // A file in there with a secret name is masked.
        let inside = inside.map(|(name, _)| trace(&spelling.join(name)));
        let inside =
            inside.filter(|way| way.end.starts_with(&named) && by_name(&way.end).is_none()).map(|way| (way, None));
        for (way, kind) in inside.chain([(trace(spelling), by_name(&named).or(by_name(spelling)))]) {
            if is_secret(&way.end, kind) {
                let (name, writable) = (terms.display(&way.end), !terms.readable.contains(&named));
                let file = Unmasked { path: way.end.clone(), name, writable, way: Vec::new() };
                let file = files.entry(way.end).or_insert(file);
                file.writable = writable;
                file.way.extend(way.steps.into_iter().filter(|step| *step != file.path));
            }
        }
    }
    files.into_values().collect()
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
