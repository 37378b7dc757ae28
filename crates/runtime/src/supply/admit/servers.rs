//! Admits a version of a server: a registry's entry, a bundle, or the package that `npx` or `uvx` would fetch.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use scabbard_core::{Problem, digest};
use scabbard_intake::{ServerOffer, Start, findings_in, findings_of_file};
use scabbard_mcp::Review;
use serde_json::Value;

use super::source::{BUNDLE_MANIFEST, Fetched, REGISTRY_ENTRY, Wanted};
use super::trial::list_tools;
use super::{Accepted, Admitting, ask};
use crate::config::{Editor, MANIFEST, ServerSettings, in_package, is_launcher, pins_of};
use crate::shelf::content::{Kept, Listing, hash_file, scratch};
use crate::shelf::package::{PACKAGE_FOLDER, Request};
use crate::shelf::review::{Approve, Claims, Proposal};
use crate::shelf::revoked::Revoked;
use crate::shelf::{Flag, Kind, Launch, Release, Shelf, Source};
use crate::supply::{Halt, Scope, Supply};
use crate::user::read_text;

/// In MiB.
const LARGEST_TEXT: u64 = 16;

/// A version that is fetched, and not yet reviewed.
pub(crate) struct Offered {
    /// What its package would call it.
    pub name: String,
    command: Vec<String>,
    /// The files and folders that the user's values name.
    pub paths: Vec<PathBuf>,
    pub has_manifest: bool,
    release: Release,
    claims: Claims,
    _kept: Option<Kept>,
}

/// A version that is approved, and has started.
pub(crate) struct Tried {
    /// A manifest with what is inferred of its tools.
    pub draft: Value,
    accepted: Accepted,
    _kept: Option<Kept>,
}

impl Offered {
    /// The package of a registry that it runs.
    pub(crate) fn package(&self) -> Option<&str> {
        self.release.package.as_ref().map(|package| package.name.as_str())
    }

    /// The folder within its source.
    pub(crate) fn path(&self) -> Option<&str> {
        self.release.source.as_ref()?.path.as_deref()
    }
}

impl Supply {
    /// Looks for a new version of a server of the settings, or pins one that is not pinned yet.
    pub fn update_server(&self, name: &str, how: &Admitting, approve: Approve) -> Result<String, Halt> {
        let hint = "`scabbard mcp add` adds one; a project's scabbard.toml counts once `scabbard trust` has pinned it";
        let unknown = || Problem::new(format!("there is no server `{name}`")).hint(hint);
        let server = self.settings.servers.get(name).ok_or_else(unknown)?;
        let scope = server.is_the_projects.then_some(self.place.workspace.as_path());
        let offered = match &server.supply.source {
            Some((source, base)) => {
                // A lock chooses among the source's versions, and no other source.
                let source = Source { commit: how.pin.as_ref().and_then(|pin| pin.commit.clone()), ..source.clone() };
                self.offer_source(source, base, &server.supply.inputs, Some((scope, name)), how)?
            }
            None => self.offer_command(&server.command, Some((scope, name)), how)?.ok_or_else(|| {
                Problem::new(format!("the server {name} is no package, so it has no versions to pin"))
                    .hint("only a `source`, or a plain `npx` or `uvx` command, has those")
            })?,
        };
        let tried = self.try_server(server, offered, how, approve)?;
        Ok(self.commit_server(server, tried, how)?)
    }

    /// Takes a server out of the settings and out of the lock.
    pub fn remove_server(&self, name: &str, for_user: bool) -> Result<String, Problem> {
        let (user, place, state) = (&self.user, &self.place, &self.state);
        let mut editor = Editor::open(&Editor::path(self.scope(for_user)?.is_none(), user, place))?;
        let is_trusted = editor.is_trusted(user, place, state)?;
        let was_set = editor.servers.shift_remove(name).is_some();
        let shelf = Shelf::read(state, self.scope(for_user)?)?;
        let was_admitted = shelf.item(Kind::Server, name, None).is_some_and(|item| item.is_admitted());
        if !was_set && !was_admitted {
            let hint = if for_user { "leave out --user for a project's" } else { "pass --user for one of your own" };
            return Err(Problem::new(format!("{} has no server {name}", editor.path.display())).hint(hint));
        }
        was_set.then(|| editor.save(is_trusted, user, place, state)).transpose()?;
        was_admitted.then(|| self.remove(Kind::Server, name, for_user)).transpose()?;
        Ok(format!("removed the server {name}"))
    }

    /// The servers of the settings that have versions, or only the user's own of them.
    pub fn packaged_servers(&self, for_user: bool) -> Vec<String> {
        let is_meant = |server: &&ServerSettings| server.is_packaged() && !(for_user && server.is_the_projects);
        self.settings.servers.values().filter(is_meant).map(|server| server.name.clone()).collect()
    }

    /// `None` if the command starts no package of a registry. `known` names the server whose files may be reused.
    pub(crate) fn offer_command(
        &self,
        command: &[String],
        known: Option<(Scope, &str)>,
        how: &Admitting,
    ) -> Result<Option<Offered>, Halt> {
        let Some((request, _)) = Request::of(command) else { return Ok(None) };
        let (release, claims) = Default::default();
        let (name, command) = (request.name.clone(), command.into());
        let mut offered =
            Offered { name, command, paths: Vec::new(), has_manifest: false, release, claims, _kept: None };
        self.add_package(&mut offered, &request, known, how)?;
        Ok(Some(offered))
    }

    pub(crate) fn offer_source(
        &self,
        source: Source,
        base: &Path,
        inputs: &BTreeMap<String, String>,
        known: Option<(Scope, &str)>,
        how: &Admitting,
    ) -> Result<Offered, Halt> {
        let mut fetched = self.fetch(Wanted { kind: Kind::Server, source, base, sha256: None, is_chosen: true })?;
        let (source, mut offer) = (fetched.source.clone(), read_offer(&fetched)?);
        let (name, own_name, version) = (offer.name.clone(), offer.full_name.clone(), offer.version.clone());
        let mut claims = Claims { description: offer.description.clone(), author: offer.author.clone(), signer: None };
        let names = [known.map_or(name.as_str(), |(_, name)| name), &own_name];
        let mut signed = self.verify(&fetched, &names, &mut claims)?;
        let mut start = offer.start(inputs, Some(PACKAGE_FOLDER.as_ref()))?;
        let mut hash = hash_of(&fetched)?;
        if let Start::Bundle { url, sha256 } = &start {
            let source = Source { place: url.clone(), ..Source::default() };
            fetched =
                self.fetch(Wanted { kind: Kind::Server, source, base, sha256: Some(sha256), is_chosen: false })?;
            (offer, hash) = (ServerOffer::from_bundle(&fetched.folder)?, hash_of(&fetched)?);
            signed = signed.map_or_else(|| self.verify(&fetched, &names, &mut claims), |it| Ok(Some(it)))?;
            start = offer.start(inputs, Some(PACKAGE_FOLDER.as_ref()))?;
        }
        let (launch, paths) = match start {
            Start::Command { command, env, paths } => (Launch { command, env, ..Launch::default() }, paths),
            Start::Remote { url, headers } => (Launch { url: Some(url), headers, ..Launch::default() }, Vec::new()),
            Start::Bundle { .. } => return Err(Problem::new("the bundle names another bundle").into()),
        };
        let (command, version) = (launch.command.clone(), version.map(|text| format!("{text:.64}")));
        let (own_name, source, launch) = (Some(format!("{own_name:.200}")), Some(source), Some(launch));
        let mut release = Release { version, own_name, hash, source, launch, signed, ..Release::default() };
        release.add_asks(&offer.asks);
        let registry = offer.ways.first().and_then(|way| way.registry.as_ref());
        release
            .asks
            .extend(registry.map(|url| format!("expects its package from {url:.200}; your own registry is used")));
        let described = findings_in("its description", &claims.description).into_iter();
        release.findings.extend(described.map(|found| Flag { key: found.key(), text: found.to_string() }));
        let mut offered = Offered { name, command, paths, has_manifest: false, release, claims, _kept: None };
        if let Some((request, _)) = Request::of(&offered.command).filter(|_| !is_bundle(&fetched)) {
            self.add_package(&mut offered, &request, known, how)?;
            return Ok(offered);
        }
        offered.release.add_findings(&fetched.folder)?;
        if offered.command.first().is_some_and(|program| is_launcher(program)) {
            offered.release.asks.insert("fetches packages as it starts, which are neither reviewed nor pinned".into());
        }
        // An archive that was made on Windows has no programs.
        let program = offered.command.first().and_then(|word| in_package(word)).map(|inner| fetched.folder.join(inner));
        let _ = program.map(|path| std::fs::set_permissions(path, PermissionsExt::from_mode(0o755)));
        offered.has_manifest = fetched.folder.join(MANIFEST).exists();
        let (kept, content) = Kept::keep(&self.state, &fetched.folder)?;
        (offered._kept, offered.release.content) = (Some(kept), Some(content));
        Ok(offered)
    }

    /// Has the version reviewed, starts it, and has what it tells the model reviewed too.
    pub(crate) fn try_server(
        &self,
        server: &ServerSettings,
        offered: Offered,
        how: &Admitting,
        approve: Approve,
    ) -> Result<Tried, Halt> {
        let Offered { mut release, claims, _kept, .. } = offered;
        let scope = server.is_the_projects.then_some(self.place.workspace.as_path());
        let mut version = server.in_version(&release, (&self.user, &self.place, &self.state))?;
        if version.supply.has_own_manifest {
            release.asks.extend(version.manifest.claims());
        }
        if release.signed.is_none() {
            release.signed = server.verify_manifest(&self.settings.supply).map_err(Halt::of_failure)?;
        }
        let accepted =
            self.weigh((scope, Kind::Server, &server.name), (release, claims), |_| Vec::new(), (how, approve))?;
        if accepted.stage.is_none() && !accepted.proposal.needs_approval {
            return Ok(Tried { draft: Value::Null, accepted, _kept });
        }
        let (revoked, release) = (Revoked::read(&self.state)?, &accepted.release);
        let pins = |release| pins_of(&self.state, server, &self.place, release);
        let stable = accepted.item.good(&revoked).next();
        let is_known = stable.is_some_and(|stable| stable.hash == release.hash);
        match (how.is_new, is_known) {
            (true, _) => pins(Some(release))?.clear()?,
            (false, false) => pins(Some(release))?.inherit(&pins(stable)?)?,
            (false, true) => {}
        }
        version.supply.is_on_trial = true;
        let draft = list_tools(self, version, format!("the trial of {}", accepted.item.title(release)))?;
        let mut review = Review::of(&pins(Some(release))?)?;
        review.findings.retain(|finding| how.is_new || finding.is_withheld());
        let definitions: Vec<_> = review.findings.iter().flat_map(|finding| show(finding, how.is_new)).collect();
        if !definitions.is_empty() {
            let hash = format!("sha256:{}", digest(format!("{} {definitions:?}", release.hash).as_bytes()));
            ask(&Proposal { hash, definitions, needs_approval: true, ..accepted.proposal.clone() }, approve)?;
        }
        // What is hidden cannot have been read, and `mcp review` spells it out.
        review.findings.retain(|finding| !how.is_new && !finding.has_hidden_text());
        review.accept()?;
        Ok(Tried { draft, accepted, _kept })
    }

    pub(crate) fn commit_server(
        &self,
        server: &ServerSettings,
        tried: Tried,
        how: &Admitting,
    ) -> Result<String, Problem> {
        self.commit(server.is_the_projects.then_some(&self.place.workspace), tried.accepted, how)
    }

    fn add_package(
        &self,
        offered: &mut Offered,
        request: &Request,
        known: Option<(Scope, &str)>,
        how: &Admitting,
    ) -> Result<(), Problem> {
        let pinned = how.pin.as_ref().and_then(|pin| request.at(pin.package.as_ref()?.rsplit_once('@')?.1));
        let (work, _lock) = scratch(&self.state)?;
        let (folder, release) = (work.path().join("package"), &mut offered.release);
        std::fs::create_dir(&folder).map_err(|error| Problem::io("create", &folder, error))?;
        let mut package = self.resolve(pinned.as_ref().unwrap_or(request), &folder)?;
        package.request = request.clone();
        // A registry's entry counts too, for it gives the arguments.
        release.hash = match release.launch {
            Some(_) => format!("sha256:{}", digest(format!("{} {}", release.hash, package.hash()).as_bytes())),
            None => package.hash(),
        };
        release.version.get_or_insert(package.version.clone());
        release.asks.insert(format!("runs {} with all that it depends on", Vec::from_iter(request.names()).join(", ")));
        let shelf = known.map(|(scope, _)| Shelf::read(&self.state, scope)).transpose()?;
        let same = shelf.iter().zip(known).find_map(|(shelf, (_, name))| shelf.item(Kind::Server, name, None));
        let same = same.and_then(|item| item.release(&release.hash));
        let same = same.filter(|same| same.package.as_ref().is_some_and(|old| old.request == *request));
        if let Some((same, kept)) = same.and_then(|same| Some((same, Kept::open(&self.state, same).ok()?))) {
            (release.package, release.content) = (same.package.clone(), same.content.clone());
            (release.findings, offered._kept) = (same.findings.clone(), Some(kept));
            return Ok(());
        }
        for own in self.install(&mut package, &folder)? {
            add_own_findings(release, &own)?;
        }
        let (kept, content) = Kept::keep(&self.state, &folder)?;
        (release.package, release.content, offered._kept) = (Some(package), Some(content), Some(kept));
        Ok(())
    }
}

fn add_own_findings(release: &mut Release, own: &Path) -> Result<(), Problem> {
    let listing = own.is_dir().then(|| Listing::of(own, false)).transpose()?;
    let files = listing.as_ref().map_or(vec![own], |listing| listing.files().collect());
    // The installer has compiled each Python module from its source.
    let is_compiled = |file: &Path| {
        let source =
            file.parent().and_then(Path::parent).zip(file.file_prefix()).map(|(folder, name)| folder.join(name));
        file.extension() == Some("pyc".as_ref()) && source.is_some_and(|source| source.with_extension("py").is_file())
    };
    for (file, name) in files.into_iter().filter_map(|file| Some((file, file.strip_prefix(own.parent()?).ok()?))) {
        if !is_compiled(file) {
            let found = findings_of_file(&name.to_string_lossy(), file)?.into_iter();
            release.findings.extend(found.map(|found| Flag { key: found.key(), text: found.to_string() }));
        }
    }
    Ok(())
}

fn is_bundle(fetched: &Fetched) -> bool {
    // Web apps have a file of that name too.
    let has = |name| fetched.folder.join(name).exists();
    has(BUNDLE_MANIFEST) && (!has(REGISTRY_ENTRY) || ServerOffer::from_bundle(&fetched.folder).is_ok())
}

fn read_offer(fetched: &Fetched) -> Result<ServerOffer, Problem> {
    let entry = fetched.folder.join(REGISTRY_ENTRY);
    let offer = match is_bundle(fetched) {
        true => ServerOffer::from_bundle(&fetched.folder),
        false => read_text(&entry, LARGEST_TEXT)
            .map_err(|error| Problem::io("read", REGISTRY_ENTRY.as_ref(), error))
            .and_then(|text| ServerOffer::from_registry(&text)),
    };
    offer.map_err(|problem| problem.moved_to(&fetched.source.place))
}

/// That of an archive is the one that its publisher gives out.
fn hash_of(fetched: &Fetched) -> Result<String, Problem> {
    let of_file = |file: &Path| hash_file(file).map_err(|error| Problem::io("read", file, error));
    let hash = match &fetched.file {
        _ if !is_bundle(fetched) => {
            let text = read_text(&fetched.folder.join(REGISTRY_ENTRY), LARGEST_TEXT).unwrap_or_default();
            let entry =
                serde_json::from_str(&text).map_err(|error| Problem::io("read", REGISTRY_ENTRY.as_ref(), error))?;
            // A registry adds notes of its own, which change while the entry does not.
            digest(ServerOffer::entry_in(&entry)?.to_string().as_bytes())
        }
        Some((file, _)) => of_file(file)?,
        None => Listing::of(&fetched.folder, false)?.hash(None)?,
    };
    Ok(format!("sha256:{hash}"))
}

/// All the words of a new server's definition, and a later version's as far as they differ.
fn show(finding: &scabbard_mcp::Finding, is_new: bool) -> Vec<String> {
    let mut lines = Vec::from_iter(finding.flags.iter().map(|flag| format!("! {flag}")));
    match is_new {
        true => add_words(&finding.definition, "", &mut lines),
        false => {
            lines.extend(finding.difference.iter().filter(|line| !line.starts_with(' ')).map(|it| it.trim().into()))
        }
    }
    [format!("{} {}", finding.kind(), finding.name)]
        .into_iter()
        .chain(lines.iter().map(|it| format!("  {it}")))
        .collect()
}

/// Leaves out only the name, and what a schema says with its own keywords.
fn add_words(value: &Value, path: &str, lines: &mut Vec<String>) {
    const TYPES: [&str; 7] = ["object", "array", "string", "number", "integer", "boolean", "null"];
    const FRAMES: [&str; 4] = ["description", "instructions", "inputSchema", "properties"];
    match value {
        Value::String(text) if path == "name: " || (TYPES.contains(&text.as_str()) && path.ends_with("type: ")) => {}
        Value::String(text) => {
            lines.extend(text.lines().filter(|it| !it.trim().is_empty()).map(|it| format!("{path}{it}")))
        }
        Value::Array(items) => items.iter().for_each(|item| add_words(item, path, lines)),
        Value::Object(members) => {
            for (key, inner) in members {
                let (count, is_frame) = (lines.len(), FRAMES.contains(&key.as_str()));
                add_words(inner, &if is_frame { path.into() } else { format!("{path}{key}: ") }, lines);
                let is_unshown = lines.len() == count && !is_frame && !["type", "name"].contains(&key.as_str());
                lines.extend(is_unshown.then(|| format!("{path}{key}")));
            }
        }
        other => lines.push(format!("{path}{other}")),
    }
}
