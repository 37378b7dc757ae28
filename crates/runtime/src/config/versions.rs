//! A server's settings for each of its admitted versions.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use scabbard_core::Problem;
use scabbard_core::tool::Manifest;
use scabbard_mcp::Pins;
use scabbard_sandbox::{Content, Mount};
use scabbard_store::State;
use scabbard_supply::{Bundle, Failure};

use crate::config::{ServerSettings, Settings};
use crate::place::Place;
use crate::shelf::content::Kept;
use crate::shelf::package::{PACKAGE_FOLDER, Request};
use crate::shelf::publishers::{Signed, Terms};
use crate::shelf::revoked::Revoked;
use crate::shelf::{Item, Kind, Release, Shelf, Source};
use crate::user::{User, read_text};

/// A bundle may bring its own, at its top.
pub(crate) const MANIFEST: &str = "scabbard.json";
/// How many good versions can take over in turn.
const MOST_SPARES: usize = 3;

/// What the supply chain adds to a server's settings.
#[derive(Clone, Default)]
pub(crate) struct Supplied {
    /// Where its versions come from, and the folder that a relative path starts at.
    pub source: Option<(Source, PathBuf)>,
    /// The values that its package asks for.
    pub inputs: BTreeMap<String, String>,
    /// For a version that is WebAssembly.
    pub max_time: Option<std::time::Duration>,
    /// The text of the manifest that the settings name, and its file.
    pub manifest: Option<(Arc<str>, Option<PathBuf>)>,
    /// By hash. Without any, it was not admitted.
    pub versions: BTreeMap<String, Result<ServerSettings, Problem>>,
    /// These are set in the settings of one version.
    pub files: Option<Files>,
    pub has_own_manifest: bool,
    /// It is started only to list its tools.
    pub is_on_trial: bool,
}

#[derive(Clone)]
pub(crate) enum Files {
    Admitted(PathBuf),
    /// A package manager fills the folder.
    Installing(PathBuf),
}

/// Gives each admitted server the settings of the versions that a run may get.
pub(crate) fn add_versions(settings: &mut Settings, user: &User, place: &Place, state: &State) -> Result<(), Problem> {
    for server in settings.servers.values_mut().filter(|server| server.is_packaged()) {
        let (shelf, revoked) = (Shelf::read(state, server.scope(place))?, Revoked::read(state)?);
        let Some(item) = shelf.item(Kind::Server, &server.name, None).filter(|item| server.is(item)) else { continue };
        let wanted = item.candidate(&revoked).into_iter().chain(item.good(&revoked).take(1 + MOST_SPARES));
        let each = |release: &Release| (release.hash.clone(), server.in_version(release, (user, place, state)));
        server.supply.versions = wanted.map(each).collect();
    }
    Ok(())
}

/// The pins of the versions that are out of use.
pub(crate) fn idle_pins(state: &State, place: &Place) -> Result<Vec<Pins>, Problem> {
    let (revoked, mut idle) = (Revoked::read(state)?, Vec::new());
    for scope in [None, Some(place.workspace.as_path())] {
        for item in Shelf::read(state, scope)?.items.iter().filter(|it| it.kind == Kind::Server && it.found.is_none()) {
            let in_use = Vec::from_iter(item.candidate(&revoked).into_iter().chain(item.good(&revoked).take(1)));
            for release in item.releases.iter().filter(|release| !in_use.contains(release)) {
                idle.push(Pins::new(state, &item.name, scope, &release.hash)?);
            }
        }
    }
    Ok(idle)
}

/// Where in the package a word of a command leads, if it does.
pub(crate) fn in_package(word: &str) -> Option<&Path> {
    let inner = Path::new(word).strip_prefix(PACKAGE_FOLDER).ok()?;
    inner.components().all(|part| matches!(part, std::path::Component::Normal(_))).then_some(inner)
}

/// Each version has its own, so that an earlier one can take over.
pub(crate) fn pins_of(
    state: &State,
    server: &ServerSettings,
    place: &Place,
    release: Option<&Release>,
) -> Result<Pins, Problem> {
    Pins::new(state, &server.name, server.scope(place), release.map_or(&server.identity, |release| &release.hash))
}

impl ServerSettings {
    pub(crate) fn scope<'a>(&self, place: &'a Place) -> Option<&'a Path> {
        self.is_the_projects.then_some(&place.workspace)
    }

    /// Whether it can have versions.
    pub(crate) fn is_packaged(&self) -> bool {
        self.supply.source.is_some() || Request::of(&self.command).is_some()
    }

    /// Whether the settings still name what was admitted under their name.
    pub(crate) fn is(&self, item: &Item) -> bool {
        let named = Request::of(&self.command).map(|(request, _)| request.name);
        let fits = |release: &Release| match (&release.launch, &release.package) {
            (Some(_), _) => self.supply.source.is_some(),
            (None, package) => package.as_ref().map(|package| &package.name) == named.as_ref(),
        };
        item.is_admitted() && item.releases.last().is_some_and(fits)
    }

    pub(crate) fn in_version(
        &self,
        release: &Release,
        (user, place, state): (&User, &Place, &State),
    ) -> Result<Self, Problem> {
        let (mut this, folder) = (self.clone(), Kept::place(state, release));
        this.supply.versions.clear();
        this.identity.clone_from(&release.hash);
        if let Some(launch) = &release.launch {
            this.command.clone_from(&launch.command);
            this.sandbox.set.splice(..0, launch.env.clone());
            let is_given = |name: &String| self.headers.iter().any(|(own, _)| own.eq_ignore_ascii_case(name));
            this.headers.extend(launch.headers.clone().into_iter().filter(|(name, _)| !is_given(name)));
            launch.url.iter().try_for_each(|url| this.set_url(url))?;
        }
        if let Some(package) = &release.package {
            let asked = Request::of(&this.command).filter(|(request, _)| *request == package.request);
            let changed = || {
                Problem::new("its command asks for another package than the one that was admitted")
                    .hint(format!("`scabbard mcp update {}` reviews that", self.name))
            };
            let rest = asked.ok_or_else(changed)?.1.iter().cloned();
            this.command = [format!("{PACKAGE_FOLDER}/{}", package.program)].into_iter().chain(rest).collect();
        } else if self.supply.manifest.is_none() && folder.join(MANIFEST).exists() {
            let text = read_text(&folder.join(MANIFEST), 16);
            this.manifest =
                Manifest::parse(MANIFEST, &text.map_err(|error| Problem::io("read", MANIFEST.as_ref(), error))?)?;
            this.supply.has_own_manifest = true;
        }
        if release.launch.is_some() {
            let inside = this.command.first().and_then(|program| in_package(program));
            let program = inside.map(|inner| folder.join(inner));
            this.settle_packaged(program, user, place)?;
            if release.package.is_none() && this.wasm.is_none() {
                this.folder = Some(PACKAGE_FOLDER.into());
            }
        }
        this.supply.files = this.url.is_none().then_some(Files::Admitted(folder));
        Ok(this)
    }

    /// Who has signed the manifest that the settings name.
    pub(crate) fn verify_manifest(&self, terms: &Terms) -> Result<Option<Signed>, Failure> {
        let named = self.supply.manifest.as_ref().filter(|_| !terms.publishers.is_empty());
        let Some((text, Some(file))) = named else { return Ok(None) };
        // A signature beside the file covers its bytes, with any byte order mark.
        let bytes = scabbard_supply::read_artifact(file)?;
        if scabbard_core::text::without_bom(&String::from_utf8_lossy(&bytes)) != &**text {
            return Err(Problem::io("verify", file, "it has changed since the run began").into());
        }
        terms.verify_file(&bytes, Bundle::beside(file)?.as_ref(), &[&self.name, &self.manifest.server.name])
    }

    pub(crate) fn package_mount(&self) -> Option<Mount> {
        let content = match self.supply.files.as_ref()? {
            Files::Installing(folder) => Content::Host { source: folder.into(), writable: true },
            // Such a launcher must write there. What it writes is dropped.
            Files::Admitted(folder) if self.fetches_packages() => {
                Content::Overlay { lower: folder.into(), changes: None }
            }
            Files::Admitted(folder) => Content::Host { source: folder.into(), writable: false },
        };
        Some(Mount::new(PACKAGE_FOLDER, content))
    }

    pub(crate) fn is_installer(&self) -> bool {
        matches!(self.supply.files, Some(Files::Installing(_)))
    }
}
