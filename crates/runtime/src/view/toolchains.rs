//! The user's own programs: version managers, the folders on `PATH`, and what their links lead to.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};

use scabbard_core::secret::SecretKind;
use scabbard_sandbox::{Content, Mount};

use super::{DATA, View};
use crate::place::too_wide;
use crate::user::read_exactly;

/// The distribution's own links stay inside the system, and there are too many to follow at every start.
const DISTRIBUTION: [&str; 4] = ["/usr/bin", "/usr/sbin", "/bin", "/sbin"];

impl View<'_> {
    /// `program` is the command that will be run, found from `folder` if it is a path.
    pub(crate) fn add_toolchains(&mut self, program: &OsStr, folder: &Path) {
        for path in self.paths(&DATA.toolchains) {
            self.show_toolchain(&path);
        }
        let linked = self.paths(&DATA.linked_toolchains).into_iter().flat_map(fs::read_dir).flatten().flatten();
        linked.map(|entry| entry.path()).filter(|path| path.is_symlink()).for_each(|path| self.show_toolchain(&path));
        let search = self.environment.get("PATH").cloned().unwrap_or_default();
        let mut waiting: Vec<_> = std::env::split_paths(&search).filter(|path| path.is_absolute()).collect();
        let is_path = program.as_encoded_bytes().contains(&b'/');
        let command = if is_path {
            Some(folder.join(program))
        } else {
            waiting.iter().map(|at| at.join(program)).find(|p| p.exists())
        };
        let mut programs: Vec<_> = command.into_iter().collect();
        let mut seen = HashSet::new();
        while !programs.is_empty() || !waiting.is_empty() {
            waiting.extend(programs.drain(..).filter_map(|program| self.show_program(&program)).collect::<Vec<_>>());
            let Some(bin) = waiting.pop().filter(|bin| bin.is_dir()) else { continue };
            let Some(way) = self.safe_way(&bin).filter(|way| too_wide(self.user, &way.end).is_none()) else { continue };
            self.mirror(&way);
            if DISTRIBUTION.iter().any(|own| way.end == Path::new(own))
                || way.end.starts_with("/nix/store")
                || !seen.insert(way.end.clone())
            {
                continue;
            }
            self.show_installation(&way.end);
            // A link to a neighbour needs nothing more.
            let leads_away = |link: &PathBuf| fs::read_link(link).is_ok_and(|text| text.components().count() > 1);
            let links = fs::read_dir(&way.end)
                .into_iter()
                .flatten()
                .flatten()
                .filter(|entry| entry.file_type().is_ok_and(|t| t.is_symlink()));
            programs.extend(links.map(|entry| entry.path()).filter(leads_away));
        }
    }

    /// Shows a program with what it needs. Returns its folder, if that is a `bin` whose links need following too.
    fn show_program(&mut self, program: &Path) -> Option<PathBuf> {
        program.metadata().ok().filter(|status| status.is_file() && status.permissions().mode() & 0o111 != 0)?;
        let way = self.safe_way(program)?;
        self.mirror(&way);
        if self.is_shown(&way.end) {
            return None;
        }
        let packages = way.end.ancestors().filter(|folder| folder.ends_with("node_modules")).last();
        let bin = way.end.parent().filter(|folder| packages.is_none() && folder.ends_with("bin"));
        self.show_toolchain(packages.or(bin).unwrap_or(&way.end));
        bin.map(Into::into)
    }

    fn show_installation(&mut self, bin: &Path) {
        let home = &self.user.real_home;
        let prefix = bin
            .parent()
            .filter(|prefix| (bin.ends_with("bin") || bin.ends_with("sbin")) && too_wide(self.user, prefix).is_none());
        match prefix {
            _ if bin.ends_with("node_modules/.bin") => self.show_toolchain(bin.parent().unwrap_or(bin)),
            Some(prefix) if self.is_shown(prefix) => {}
            // `~/.local/share` holds keyrings and browser profiles.
            Some(prefix) if prefix == home.join(".local") => {
                ["bin", "lib"].iter().for_each(|part| self.show_toolchain(&prefix.join(part)))
            }
            Some(prefix) if DATA.install_marks.iter().any(|mark| prefix.join(mark).exists()) => {
                self.show_toolchain(prefix)
            }
            Some(prefix) => DATA.beside_bin.iter().for_each(|part| self.show_toolchain(&prefix.join(part))),
            None => {}
        }
        self.show_toolchain(bin);
        if let Some(prefix) = prefix.filter(|prefix| self.is_shown(prefix)) {
            self.mask_credentials(prefix);
        }
    }

    fn show_toolchain(&mut self, path: &Path) {
        if let Some(root) = self.show(path) {
            self.mask_credentials(&root);
        }
    }

    /// Masks the secret files at the top of a toolchain, in its `etc` and in the known places, and hides sockets there.
    fn mask_credentials(&mut self, root: &Path) {
        let entries = [root.into(), root.join("etc")].into_iter().flat_map(fs::read_dir::<PathBuf>).flatten().flatten();
        let by_name = entries.filter_map(|entry| {
            let kind = entry.file_type().ok()?;
            Some((entry.path(), kind, SecretKind::of(&entry.file_name().to_string_lossy()).filter(|_| kind.is_file())))
        });
        let known = DATA.toolchain_settings.iter().flat_map(|pattern| matching(root, pattern));
        let known = known.filter_map(|path| {
            Some((path.clone(), path.symlink_metadata().ok()?.file_type(), Some(SecretKind::Config)))
        });
        for (path, kind, secret) in by_name.chain(known.filter(|(_, kind, _)| kind.is_file())) {
            if (secret.is_none() && !kind.is_socket())
                || self.named.contains(&path)
                || self.mounts.iter().any(|m| m.target() == path)
            {
                continue;
            }
            let content = match secret.zip(read_exactly(&path, 16).ok()) {
                Some((kind, text)) => match self.secrets.mask(&text, kind) {
                    (_, swaps) if swaps.is_empty() => continue,
                    (masked, _) => Content::File(masked.into()),
                },
                // Programs have such names too.
                None if kind.is_file() && secret != Some(SecretKind::Key) && root.ends_with("bin") => continue,
                None => Content::Nothing,
            };
            self.mounts.push(Mount::cover(path, content));
        }
    }
}

/// The paths below `root` that fit `pattern`, in which `*` stands for any one real folder.
fn matching(root: &Path, pattern: &str) -> Vec<PathBuf> {
    let Some((before, after)) = pattern.split_once("*/") else { return vec![root.join(pattern)] };
    let entries = fs::read_dir(root.join(before)).into_iter().flatten().flatten();
    entries
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
        .flat_map(|entry| matching(&entry.path(), after))
        .collect()
}
