//! A tool server's settings, and what follows from its manifest.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use include_dir::{Dir, include_dir};
use scabbard_core::Problem;
use scabbard_core::host::WebUrl;
use scabbard_core::tool::Manifest;
use scabbard_mcp::{OAuth, OWN_SERVER};
use scabbard_sandbox::files::trace;

use super::Settings;
use super::code::{LAUNCHERS, package_of};
use super::key::Key;
use super::setter::Setter;
use super::versions::Supplied;
use super::wasm::{WasmSettings, is_wasm};
use crate::place::Place;
use crate::user::{User, read_text};

static SHIPPED: Dir = include_dir!("$CARGO_MANIFEST_DIR/../../manifests/servers");
/// What comes before the name of a manifest that ships with Scabbard.
pub(crate) const BUILT_IN: &str = "builtin:";
/// In MiB.
const LARGEST_MANIFEST: u64 = 16;
const PATIENCE: Duration = Duration::from_secs(600);
const LONGEST_NAME: usize = 24;

#[derive(Clone)]
pub(crate) struct ServerSettings {
    pub name: String,
    /// A remote server has none.
    pub command: Vec<String>,
    /// Where it starts. Without one, in its private home.
    pub folder: Option<PathBuf>,
    pub url: Option<url::Url>,
    pub headers: Vec<(String, String)>,
    pub oauth: OAuth,
    pub manifest: Manifest,
    pub permissions: Option<Vec<String>>,
    pub patience: Duration,
    /// The clients that it is for. Without any, all.
    pub clients: Vec<String>,
    /// It belongs to the workspace, and not to all of the user's.
    pub is_the_projects: bool,
    /// What tells it from other servers that got the same name by chance.
    pub identity: String,
    pub sandbox: Settings,
    /// Is set if the command's first word is a `.wasm` file.
    pub wasm: Option<WasmSettings>,
    pub supply: Supplied,
}

impl ServerSettings {
    pub(crate) fn check_name(name: &str) -> Result<(), Problem> {
        if name != Self::plain_name(name) {
            let hint = format!(
                "use up to {LONGEST_NAME} letters, digits, dashes and single underscores, such as {}",
                Self::plain_name(name)
            );
            return Err(Problem::new(format!("`{name}` cannot be a server's name")).hint(hint));
        }
        Ok(())
    }

    pub(crate) fn named(name: &str) -> Result<Self, Problem> {
        Self::check_name(name)?;
        let (command, folder, url, headers, oauth, permissions, clients, identity) = Default::default();
        let sandbox = Settings { server: Some(name.into()), agent: Some("none".into()), ..Settings::default() };
        let (manifest, name, patience) = (Manifest::bare(name), name.into(), PATIENCE);
        Ok(Self {
            name,
            command,
            folder,
            url,
            headers,
            oauth,
            manifest,
            permissions,
            patience,
            clients,
            is_the_projects: true,
            identity,
            sandbox,
            wasm: None,
            supply: Supplied::default(),
        })
    }

    /// A name that can go before a tool's, with `__` between them.
    pub(crate) fn plain_name(name: &str) -> String {
        let parts = name.split(|c: char| !c.is_ascii_alphanumeric() && c != '-').filter(|part| !part.is_empty());
        match format!("{:.LONGEST_NAME$}", parts.collect::<Vec<_>>().join("_")).trim_end_matches('_') {
            name if name.is_empty() || name.split('_').next() == Some(OWN_SERVER) => "server".into(),
            name => name.into(),
        }
    }

    pub(crate) fn fetches_packages(&self) -> bool {
        self.is_installer() || self.command.first().is_some_and(|program| is_launcher(program))
    }

    pub(crate) fn set_url(&mut self, text: &str) -> Result<(), Problem> {
        // The URL may hold a secret, so it is not repeated.
        let bad = || {
            Problem::new("this is not the URL of a server")
                .hint("start it with https://, or http:// on localhost, and put any login in a header")
        };
        let is_safe = WebUrl::parse(text).is_some_and(|url| url.tls || url.endpoint.host.is_loopback());
        let url =
            url::Url::parse(text).ok().filter(|url| is_safe && url.username().is_empty() && url.password().is_none());
        self.url = Some(url.ok_or_else(bad)?);
        Ok(())
    }

    pub(super) fn set_manifest(&mut self, name: &str, base: &Path, user: &User) -> Result<(), Problem> {
        let (text, path) = read_manifest(name, base, user)?;
        self.manifest = Manifest::parse(&path.as_ref().map_or(name.into(), |path| path.display().to_string()), &text)?;
        self.sandbox.fixed.extend(path.clone());
        self.supply.manifest = Some((text.into(), path));
        Ok(())
    }

    /// Call this when all else is set. `folder` is where it would start, and `is_chosen` says that the user named that.
    pub(super) fn settle(
        &mut self,
        folder: Option<PathBuf>,
        is_chosen: bool,
        base: &Path,
        user: &User,
        place: &Place,
    ) -> Result<(), Problem> {
        self.open_scopes(user, place)?;
        if let Some(program) = self.command.first().filter(|program| is_wasm(program)).cloned() {
            self.place_wasm(&program, folder, base, user, place);
            return Ok(());
        }
        let known = self.sandbox.fixed.len();
        self.place_code(folder, is_chosen, base, user, place)?;
        self.sandbox.code = self.sandbox.fixed.iter().skip(known).cloned().collect();
        Ok(())
    }

    /// The same for a command that a package gives, whose words must not open any file of the user's. `program` is
    /// where that lies, if it is in the package.
    pub(crate) fn settle_packaged(
        &mut self,
        program: Option<PathBuf>,
        user: &User,
        place: &Place,
    ) -> Result<(), Problem> {
        self.folder = None;
        self.supply.has_own_manifest.then(|| self.open_scopes(user, place)).transpose()?;
        if let Some(program) = program.as_deref().and_then(Path::to_str).filter(|program| is_wasm(program)) {
            self.place_wasm(program, Some(place.workspace.clone()), &place.workspace, user, place);
            self.sandbox.fixed.pop();
            self.supply.max_time.map(|time| self.limit_time(time));
        }
        Ok(())
    }

    fn open_scopes(&mut self, user: &User, place: &Place) -> Result<(), Problem> {
        let mut setter = Setter { settings: &mut self.sandbox, user, place, base: &place.workspace, trusted: true };
        let mut seen = HashSet::new();
        for (scope, writes) in self.manifest.scopes().filter(|_| self.url.is_none()) {
            let root = scope.root.iter().map(|root| (if writes { Key::Write } else { Key::Read }, root.clone()));
            let hosts = scope.hosts.iter().map(|hosts| (Key::Allow, hosts.to_string()));
            for (key, value) in root.chain(hosts).filter(|setting| seen.insert(setting.clone())) {
                setter
                    .set(key, value.as_ref())
                    .map_err(|problem| problem.within(format!("the scope of the server {}", self.name)))?;
            }
        }
        Ok(())
    }

    /// Calls `visit` for its sandbox, and for that of each of its versions.
    pub(super) fn each_sandbox(
        &mut self,
        visit: &mut dyn FnMut(&mut Settings) -> Result<(), Problem>,
    ) -> Result<(), Problem> {
        self.supply.versions.values_mut().flatten().try_for_each(|version| visit(&mut version.sandbox))?;
        visit(&mut self.sandbox)
    }
}

impl Settings {
    /// Call this when all layers are applied. Each sandbox learns what the others must not change, and what they can.
    pub(crate) fn join_servers(&mut self, place: &Place) -> Result<(), Problem> {
        let real = |paths: &[PathBuf]| paths.iter().map(|path| trace(path).end).collect::<Vec<_>>();
        self.others_write.clear();
        let mut gather = |sandbox: &mut Settings| {
            self.others_write.extend(real(&sandbox.write));
            self.fixed.extend(sandbox.fixed.clone());
            Ok(())
        };
        self.servers.values_mut().try_for_each(|server| server.each_sandbox(&mut gather))?;
        let writable = [place.roots(), real(&self.write), self.others_write.clone()].concat();
        let mut join = |sandbox: &mut Settings| {
            sandbox.read.iter().chain(&sandbox.write).try_for_each(|path| place.check_way(path, &writable))?;
            // The run will have been going for a while when a server starts, so the links are followed now.
            for paths in [&mut sandbox.read, &mut sandbox.write] {
                let is_open = |path: &Path| {
                    trace(path).links.iter().any(|(link, _)| writable.iter().any(|root| link.starts_with(root)))
                };
                paths.iter_mut().filter(|path| is_open(path)).for_each(|path| *path = trace(path).end);
            }
            (sandbox.fixed, sandbox.others_write) = (self.fixed.clone(), writable.clone());
            sandbox.hide.extend(self.hide.clone());
            sandbox.resolve.splice(..0, self.resolve.clone());
            Ok(())
        };
        self.servers.values_mut().try_for_each(|server| server.each_sandbox(&mut join))
    }
}

/// The text of a manifest, and its file unless it ships with Scabbard.
pub(crate) fn read_manifest(name: &str, base: &Path, user: &User) -> Result<(String, Option<PathBuf>), Problem> {
    let Some(own) = name.strip_prefix(BUILT_IN) else {
        let path = user.resolve(name.as_ref(), base);
        let unreadable = |error| Problem::io("read", &path, error).hint("`scabbard mcp add` drafts a manifest");
        return Ok((read_text(&path, LARGEST_MANIFEST).map_err(unreadable)?, Some(path)));
    };
    let unknown = || {
        Problem::new(format!("Scabbard has no manifest `{own}`"))
            .hint(format!("use one of {}", Vec::from_iter(shipped().map(|(name, _)| name)).join(", ")))
    };
    shipped().find(|(known, _)| known == name).map(|(_, text)| (text.into(), None)).ok_or_else(unknown)
}

/// The name of the shipped manifest for a command or a URL.
pub(crate) fn recognise(words: &[String]) -> Option<String> {
    let is_it = |package: &String| {
        let is_named = |word: &String| {
            word.rsplit_once('@').filter(|(name, _)| !name.is_empty()).map_or(word.as_str(), |(name, _)| name)
                == package
        };
        let is_program = words.first().is_some_and(|program| package_of(program) == package);
        let is_host = words
            .first()
            .and_then(|url| WebUrl::parse(url))
            .is_some_and(|url| url.endpoint.host.to_string() == *package);
        is_program || is_host || words.iter().any(is_named)
    };
    shipped()
        .find(|(name, text)| {
            Manifest::parse(name, text).is_ok_and(|manifest| manifest.server.packages.iter().any(is_it))
        })
        .map(|(name, _)| name)
}

pub(crate) fn is_launcher(program: &str) -> bool {
    LAUNCHERS.contains(&package_of(program))
}

pub(super) fn with_workspace(text: &str, place: &Place) -> String {
    text.replace("${workspace}", &place.workspace.to_string_lossy())
}

fn shipped() -> impl Iterator<Item = (String, &'static str)> {
    SHIPPED
        .files()
        .filter_map(|file| Some((format!("{BUILT_IN}{}", file.path().file_stem()?.to_str()?), file.contents_utf8()?)))
}
