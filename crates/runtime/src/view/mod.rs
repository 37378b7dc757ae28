//! Plans what a sandbox sees: its mounts and its environment.

mod caches;
mod decoys;
mod git;
mod registries;
mod system;
mod toolchains;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use scabbard_core::glob::name_matches;
use scabbard_core::secret::{SecretKind, Swap};
use scabbard_sandbox::files::{Trace, trace};
use scabbard_sandbox::{Content, Mount};
use serde::Deserialize;

pub(crate) use self::decoys::Decoy;
pub(crate) use self::git::broker_git_tokens;
use crate::place::too_wide;
use crate::secrets::Secrets;
use crate::user::{User, read_exactly};

/// `data/view.toml`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Data {
    system: Vec<String>,
    toolchains: Vec<String>,
    beside_bin: Vec<String>,
    install_marks: Vec<String>,
    credentials: Vec<String>,
    root_credentials: Vec<String>,
    decoys: Vec<String>,
    toolchain_settings: Vec<String>,
    linked_toolchains: Vec<String>,
    dotfiles: Vec<String>,
    sought_above: Vec<String>,
    startup_files: Vec<String>,
    caches: Vec<String>,
    cache_folder: String,
    in_cache_folder: Vec<String>,
    certificate_bundles: Vec<String>,
    certificate_variables: Vec<String>,
    environment: Vec<String>,
    set: BTreeMap<String, String>,
    registries: registries::Data,
}

#[expect(clippy::expect_used, reason = "the file is compiled in, and every run in the tests parses it")]
static DATA: LazyLock<Data> =
    LazyLock::new(|| toml::from_str(include_str!("../../data/view.toml")).expect("view.toml is valid"));

pub(crate) struct View<'a> {
    pub user: &'a User,
    pub mounts: Vec<Mount>,
    pub environment: BTreeMap<String, OsString>,
    pub secrets: Secrets,
    pub notices: Vec<String>,
    /// The host's folders that are shown writable, and those that are shown read-only.
    pub writable: Vec<PathBuf>,
    shown: Vec<PathBuf>,
    /// What `--read` and `--write` name, which is shown as it is.
    named: Vec<PathBuf>,
    /// The file of patterns that git ignores everywhere.
    git_ignores: Option<PathBuf>,
    state: &'a Path,
    /// Where a sandbox without namespaces has what is made for it.
    pub stage: Option<PathBuf>,
}

/// The user's files that run code.
pub(crate) fn startup_files(user: &User) -> Vec<PathBuf> {
    DATA.startup_files.iter().filter_map(|pattern| user.expand(pattern)).collect()
}

impl<'a> View<'a> {
    pub(crate) fn new(
        user: &'a User,
        (state, stage): (&'a Path, Option<&Path>),
        writable: Vec<PathBuf>,
        readable: &[PathBuf],
        secrets: Secrets,
    ) -> Self {
        let named = [&writable, readable].concat();
        let (mounts, environment, notices, shown) = Default::default();
        let mut this = Self {
            user,
            mounts,
            environment,
            secrets,
            notices,
            writable,
            shown,
            named,
            git_ignores: None,
            state,
            stage: stage.map(Into::into),
        };
        this.add_system();
        // A mount of its own would keep a file in the workspace from being replaced by rename.
        let above = |path: &Path| this.named.iter().filter(|outer| *outer != path && path.starts_with(outer)).max();
        let is_writable_anyway = |path: &Path| above(path).is_some_and(|outer| this.writable.contains(outer));
        let own: Vec<_> =
            this.writable.iter().filter(|path| !is_writable_anyway(path)).map(|path| Mount::show(path, true)).collect();
        this.mounts.extend(own);
        this.mounts.extend(readable.iter().map(|path| Mount::show(path, false)));
        this.shown.extend_from_slice(readable);
        this.mounts.push(Mount::cover(state, Content::Nothing));
        this.pass(&DATA.environment);
        this.environment.extend(
            DATA.set.iter().map(|(name, value)| (name.clone(), user.expand(value).map_or(value.into(), Into::into))),
        );
        this.environment.insert("HOME".into(), user.home.clone().into());
        for path in this.paths(&DATA.dotfiles) {
            this.copy(&path, |text| text);
        }
        this
    }

    /// Passes the variables whose names fit, with any secret in them masked. Returns those secrets.
    pub(crate) fn pass(&mut self, patterns: &[String]) -> Vec<Swap> {
        let mut swaps = Vec::new();
        for (name, value) in
            self.user.variables.iter().filter(|(name, _)| patterns.iter().any(|p| name_matches(p, name)))
        {
            let (line, found) = self.secrets.mask(&format!("{name}={}", value.to_string_lossy()), SecretKind::Config);
            let masked = line.split_once('=').filter(|_| !found.is_empty()).map(|(_, value)| value.into());
            self.environment.insert(name.clone(), masked.unwrap_or_else(|| value.clone()));
            swaps.extend(found);
        }
        swaps
    }

    /// Shows a path of the host read-only, with the links that lead to it. Returns where it really is, if it is new.
    pub(crate) fn show(&mut self, path: &Path) -> Option<PathBuf> {
        path.metadata().ok()?;
        let way =
            self.safe_way(path).filter(|way| too_wide(self.user, &way.end).is_none() || self.is_system(&way.end))?;
        self.mirror(&way);
        (!self.is_shown(&way.end)).then(|| {
            self.mounts.push(Mount::show(&way.end, false));
            self.shown.push(way.end.clone());
            way.end
        })
    }

    /// Where `path` leads inside, with the links on the way put in place.
    pub(crate) fn reach(&mut self, path: &Path) -> PathBuf {
        let way = trace(path);
        self.mirror(&way);
        way.end
    }

    /// Puts a file at `path`: over the host's if that is shown, and else as an ordinary file.
    pub(crate) fn put(&mut self, path: &Path, text: String) {
        let place = self.place_of(path);
        let end = trace(&place).end;
        if !self.is_shown(&place) {
            self.mounts.push(Mount::new(&place, Content::Copy(text.clone().into())));
        }
        if self.is_shown(&end) && !self.is_writable(&end) && !self.named.contains(&end) {
            self.mounts.push(Mount::cover(end, Content::File(text.into())));
        } else if self.is_shown(&place) && !self.is_writable(&place) && !self.is_shown(&end) {
            self.mounts.push(Mount::cover(place, Content::File(text.into())));
        }
    }

    /// Where the name `path` lies inside, whatever it links to itself.
    pub(crate) fn place_of(&mut self, path: &Path) -> PathBuf {
        self.reach(path.parent().unwrap_or(path)).join(path.file_name().unwrap_or_default())
    }

    /// Shows a masked copy of one of the user's text files, after `edit`. Returns the real text and its secrets.
    fn copy(&mut self, path: &Path, edit: impl FnOnce(String) -> String) -> Option<(String, Vec<Swap>)> {
        let real = read_exactly(path, 16).ok()?;
        // A sandbox may have written it, and so may choose what is copied.
        if trace(path).links.iter().any(|(link, _)| self.is_writable(link)) {
            return None;
        }
        let (masked, swaps) = self.secrets.mask(&real, SecretKind::Config);
        let is_sought = DATA.sought_above.iter().any(|name| path.ends_with(name));
        if self.stage.is_some() && is_sought && swaps.is_empty() && !self.is_shown(&trace(path).end) {
            self.mounts.push(Mount::new(trace(path).end, Content::Original));
        }
        let text = edit(masked);
        if text != real || !self.is_shown(path) || path.is_symlink() {
            self.put(path, text);
        }
        Some((real, swaps))
    }

    /// The way to `path`, unless a sandbox could have laid it or it leads into the state folder.
    fn safe_way(&self, path: &Path) -> Option<Trace> {
        Some(trace(path))
            .filter(|way| !way.steps.iter().any(|step| self.is_writable(step) || step.starts_with(self.state)))
    }

    fn mirror(&mut self, way: &Trace) {
        for (link, text) in &way.links {
            if !self.is_shown(link) && !self.mounts.iter().any(|mount| mount.target() == link) {
                self.mounts.push(Mount::new(link, Content::Link(text.into())));
            }
        }
    }

    /// The path by which the command reaches what was made for it at `path`.
    pub(crate) fn staged(&self, path: &Path) -> PathBuf {
        self.stage.as_ref().map_or(path.into(), |stage| stage.join(path.strip_prefix("/").unwrap_or(path)))
    }

    pub(crate) fn is_writable(&self, path: &Path) -> bool {
        self.writable.iter().any(|root| path.starts_with(root))
    }

    /// The private home covers whatever a folder above it would show there.
    pub(crate) fn is_shown(&self, path: &Path) -> bool {
        let home = &self.user.real_home;
        let shows = |root: &PathBuf| path.starts_with(root) && !(home.starts_with(root) && path.starts_with(home));
        self.shown.iter().chain(&self.writable).any(shows)
    }

    fn is_system(&self, path: &Path) -> bool {
        DATA.system.iter().any(|system| path == Path::new(system))
    }

    fn paths(&self, patterns: &[String]) -> Vec<PathBuf> {
        patterns.iter().filter_map(|pattern| self.user.expand(pattern)).collect()
    }
}
