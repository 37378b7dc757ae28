//! A git configuration that holds a token. The sandbox must not read it, yet git must rewrite it, by renaming a new
//! file over it, which a mask would prevent. So the mask is a link to a private copy: git follows the link and rewrites
//! the copy, and the guard carries harmless changes over.

use std::path::{Path, PathBuf};

use scabbard_core::gitconfig::{self, Entry};
use scabbard_core::secret::{Placeholders, SecretKind, Swap};

use crate::{Content, Mount, OWN_FOLDER};

pub(super) struct Shadow {
    /// Where the copy lies inside the sandbox.
    pub copy: PathBuf,
    /// The text of the real file, and of the copy, when they last agreed.
    pub real: String,
    pub masked: String,
    pub swaps: Vec<Swap>,
}

impl Shadow {
    pub(super) fn new(number: usize, real: &str, placeholders: &Placeholders) -> Self {
        let masked = placeholders.mask("", real, SecretKind::Config, |_| false);
        let copy = Path::new(OWN_FOLDER).join(format!("git/{number}/config"));
        Self { copy, real: real.into(), masked: masked.text, swaps: masked.swaps }
    }

    pub(super) fn refresh(&mut self, real: &str, placeholders: &Placeholders) {
        *self = Self { copy: self.copy.clone(), ..Self::new(0, real, placeholders) };
    }

    pub(super) fn link(&self, config: &Path) -> Mount {
        Mount::cover(config, Content::Link(self.copy.clone().into()))
    }

    pub(super) fn mounts(&self, config: &Path) -> [Mount; 3] {
        let folder = self.copy.parent().unwrap_or(&self.copy);
        [
            Mount::new(folder, Content::Scratch),
            Mount::new(&self.copy, Content::Copy(self.masked.clone().into())),
            self.link(config),
        ]
    }

    /// The real file as the sandbox wants it. An entry gets its token back only if it is unchanged, or is a remote on
    /// the same host, so a placeholder that was moved anywhere else stays dead.
    pub(super) fn unmask(&self, copy: &str) -> Option<String> {
        let pairs: Vec<_> = gitconfig::parse(&self.masked)?.into_iter().zip(gitconfig::parse(&self.real)?).collect();
        let restore = |entry: Entry| {
            if let Some((_, real)) = pairs.iter().find(|(masked, _)| *masked == entry) {
                return real.clone();
            }
            let moved = split_remote(&entry).and_then(|(site, path)| {
                let (_, real) =
                    pairs.iter().find(|(masked, _)| split_remote(masked).is_some_and(|(old, _)| old == site))?;
                Some(format!("{}/{path}", split_remote(real)?.0))
            });
            Entry { value: moved.or(entry.value), ..entry }
        };
        Some(gitconfig::render(&gitconfig::parse(copy)?.into_iter().map(restore).collect::<Vec<_>>()))
    }
}

/// A remote's URL, as `scheme://login@host` and the path.
fn split_remote(entry: &Entry) -> Option<(&str, &str)> {
    let url = entry.value.as_deref().filter(|_| entry.is("remote", "url") || entry.is("remote", "pushurl"))?;
    let (at, _) = url.match_indices('/').nth(2)?;
    Some((url.get(..at)?, url.get(at + 1..)?))
}
