//! Secret files that a sandbox without mounts sees as they are. Opening one labels the run.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use scabbard_core::secret::{SecretKind, Swap};

use super::Terms;
use super::masks::Masks;
use super::memory::{Covered, Why};
use crate::files::Folder;
use crate::{Unmasked, lock};

/// Each file that this process has looked into, with its secrets if it needs a mask. A second look, for a tool server's
/// sandbox, would label the run that is watching the file.
static SEEN: Mutex<Vec<Seen>> = Mutex::new(Vec::new());

type Seen = (PathBuf, Covered, Option<Vec<Swap>>);

/// The secrets of a file, unless nothing in it would be masked.
pub(super) fn secrets_in(terms: &Terms, host: &Folder, path: &Path, kind: SecretKind) -> io::Result<Option<Vec<Swap>>> {
    let (now, mut seen) = (Covered::new(&host.status(path)?, Why::Secret(kind)), lock(&SEEN));
    seen.retain(|(known, then, _)| known != path || *then == now);
    if let Some((.., swaps)) = seen.iter().find(|(known, ..)| known == path) {
        return Ok(swaps.clone());
    }
    let mut masks = Masks::default();
    masks.add(terms, host, path, kind)?;
    let swaps = masks.files.remove(path).map(|mask| mask.swaps);
    seen.push((path.into(), now, swaps.clone()));
    Ok(swaps)
}

/// What a later run knows the file by, wherever it has been moved.
pub(super) fn covered(path: &Path) -> Option<Covered> {
    lock(&SEEN).iter().find(|(known, ..)| known == path).map(|(_, covered, _)| covered.clone())
}

pub(super) fn watched(terms: &Terms, path: &Path) -> Unmasked {
    let way = path.ancestors().skip(1).take_while(|folder| terms.root_of(folder).is_some_and(|root| root != *folder));
    Unmasked { path: path.into(), name: terms.display(path), writable: true, way: way.map(Into::into).collect() }
}
