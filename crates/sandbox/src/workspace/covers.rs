//! Keeps secrets and the host's sockets covered while a run lasts, as the user changes the workspace.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;

use scabbard_core::Problem;
use scabbard_core::glob::path_matches;
use scabbard_core::label::Label;
use scabbard_core::secret::SecretKind;

use super::classify::Rule;
use super::judge::Judgement;
use super::memory::Memory;
use super::survey::secret_kind;
use super::watcher::Live;
use crate::wire::Request;
use crate::{Content, Mount};

impl Live {
    pub(super) fn remask(&mut self, path: &Path) -> Result<(), Problem> {
        let (terms, host) = (&self.guard.terms, &self.guard.host);
        let is_masked = self.masks.files.contains_key(path);
        // Where Landlock keeps a file closed, it does so under any new content too.
        if terms.is_bare && (is_masked || self.bare.contains(path)) {
            return Ok(());
        }
        let kind = || secret_kind(terms, path.parent()?, path.file_name()?.to_str()?);
        if !is_masked && (self.ended || kind() != Some(SecretKind::Dotenv) || terms.names(path)) {
            return Ok(());
        }
        self.watches.add_file(host, path);
        let update =
            if is_masked { self.masks.refresh(terms, host, path) } else { self.masks.add_late(terms, host, path) };
        let Some((mount, mask)) = update else { return Ok(()) };
        let covered = mask.covered.clone();
        mask.swaps.iter().for_each(|swap| self.monitor.keep_secret(&swap.real));
        if terms.is_bare {
            let source = format!("the file {}, as far as can be told: it has gained a token", terms.display(path));
            self.monitor.label_late(Label::Secret, &source);
            return Ok(());
        }
        self.mount(mount)?;
        Memory::add(&self.guard.host, &self.guard.terms.project_state, &[covered], BTreeSet::new())
    }

    /// A save by rename drops the cover of a file that `--hide` names.
    pub(super) fn rehide(&self, path: &Path) -> Result<(), Problem> {
        let is_named = || self.guard.terms.hide.iter().any(|pattern| path_matches(pattern, &path.to_string_lossy()));
        if self.hidden.contains(path) && is_named() { self.mount(Mount::cover(path, Content::Nothing)) } else { Ok(()) }
    }

    /// Hides a new socket if it is the host's. The list of sockets shows only those of the reader's own network.
    pub(super) fn hide_if_hosts(&self, socket: &Path) -> Result<(), Problem> {
        let listed = String::from_utf8_lossy(&std::fs::read("/proc/net/unix").unwrap_or_default()).into_owned();
        // Seven numbers come before the name, which may be relative.
        let names = listed
            .lines()
            .filter_map(|line| line.split_once(" /").map(|(_, name)| name).or(line.split_whitespace().nth(7)));
        let is_hosts = names.map(|name| Path::new(name.trim_start_matches("./"))).any(|name| socket.ends_with(name));
        if is_hosts && !self.guard.terms.names(socket) && !self.guard.terms.is_bare {
            self.mount(Mount::cover(socket, Content::Nothing))
        } else {
            Ok(())
        }
    }

    /// Carries changes between a git configuration that holds a token and its masked copy.
    pub(super) fn check_shadowed(&mut self, path: &Path) -> Result<(), Problem> {
        let real = self.read(path)?;
        let Some(shadow) = self.shadows.get(path) else { return Ok(()) };
        let Some(text) = real.text() else {
            // Only the user, or a nested mount namespace, can take the file from under its mask.
            self.shadows.remove(path);
            return self.check(path).map(drop);
        };
        let (copy, link) = (shadow.copy.clone(), shadow.link(path));
        let copy_text = self.inside.read(&copy, 4 << 20).map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        let copy_text = copy_text.unwrap_or_else(|_| shadow.masked.clone());
        let is_covered = self.ended || self.inside.read_link(path).is_ok_and(|to| to == copy);
        let (from_host, wanted) = (text != shadow.real, shadow.unmask(&copy_text));
        let from_inside = copy_text != shadow.masked;
        if !is_covered {
            self.mount(link)?;
        }
        if !from_host && !from_inside {
            return Ok(());
        }
        let wanted = if from_host { real.clone() } else { real.with_text(wanted.unwrap_or_else(|| copy_text.clone())) };
        let (kept, refused) = match self.guard.judge(path, Rule::GitConfig, &wanted) {
            Judgement::Harmless => (wanted, false),
            Judgement::Replace(kept) => {
                self.refuse(path, &if from_host { wanted } else { real.with_text(copy_text.clone()) });
                (kept, true)
            }
        };
        let kept = kept.text().unwrap_or_default();
        let failed = |error| Problem::io("update", path, error);
        self.guard.with_access(path, || self.guard.host.overwrite(path, kept.as_bytes())).map_err(failed)?;
        let Some(shadow) = self.shadows.get_mut(path) else { return Ok(()) };
        shadow.refresh(kept, &self.guard.terms.placeholders);
        if !refused && !from_host {
            // Git may be writing the copy again by now.
            shadow.masked = copy_text;
        } else if !self.ended {
            self.inside.write(&copy, shadow.masked.as_bytes(), 0o600).map_err(failed)?;
        }
        Ok(())
    }

    fn mount(&self, mount: Mount) -> Result<(), Problem> {
        let target = mount.target().to_owned();
        match self.control.tell(&Request::Mount(mount), &[]) {
            // The user may have saved again just then, which raises another event.
            Err(error) if !self.ended && error.kind() != io::ErrorKind::NotFound => {
                Err(Problem::io("mask", &target, error))
            }
            _ => Ok(()),
        }
    }
}
