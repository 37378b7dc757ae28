//! Empty files in the places of credentials. A sandbox has none there, so nothing else could show that it looked.

use std::collections::BTreeSet;
use std::path::PathBuf;

use scabbard_sandbox::{Content, Mount};

use super::{DATA, View};

pub(crate) struct Decoy {
    pub path: PathBuf,
    /// As a person writes it.
    pub name: String,
}

impl View<'_> {
    /// Leaves out those that the user shows, those within the `declared` paths, and those that one of `mentions` names.
    pub(crate) fn add_decoys(&mut self, declared: &BTreeSet<String>, mentions: &[String]) -> Vec<Decoy> {
        let declared =
            declared.iter().map(|path| self.user.resolve(path.trim_end_matches(['*', '/']).as_ref(), "".as_ref()));
        let declared: Vec<_> =
            declared.filter(|path| path.starts_with(&self.user.home) && *path != self.user.home).collect();
        let mut decoys = Vec::new();
        for (name, own) in DATA.decoys.iter().filter_map(|name| Some((name, self.user.expand(name)?))) {
            let path = self.user.real_home.join(own.strip_prefix(&self.user.home).unwrap_or(&own));
            let is_shown = self.is_shown(&path) || self.is_shown(&scabbard_sandbox::files::trace(&own).end);
            let is_mentioned = mentions.iter().any(|text| text.contains(name.trim_start_matches("~/")));
            if !is_shown && !is_mentioned && !declared.iter().any(|path| own.starts_with(path)) {
                let path = self.place_of(&path);
                if !self.is_shown(&path) && path.starts_with(&self.user.real_home) {
                    self.mounts.push(Mount::new(&path, Content::Copy(Vec::new())));
                    decoys.push(Decoy { path, name: name.clone() });
                }
            }
        }
        decoys
    }
}
