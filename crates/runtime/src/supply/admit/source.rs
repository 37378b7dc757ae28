//! Brings a folder, an archive, a download or a part of a repository into a private folder.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Component, Path, PathBuf};

use scabbard_core::Problem;
use scabbard_core::text::without_bom;
use scabbard_intake::{Limits, copy_folder, find_skills, unpack};
use scabbard_sandbox::files::trace;
use scabbard_supply::{Bundle, MOST_BYTES};
use tempfile::TempDir;

use super::download::Download;
use super::git::Repository;
use crate::shelf::content::scratch;
use crate::shelf::{Kind, Source};
use crate::supply::{Scope, Supply};

pub(super) const REGISTRY_ENTRY: &str = "server.json";
pub(super) const BUNDLE_MANIFEST: &str = "manifest.json";
const FILE_ENDINGS: [&str; 8] = [".zip", ".skill", ".mcpb", ".dxt", ".tar", ".tgz", ".tar.gz", ".json"];
/// A bundle brings its dependencies along.
const SERVER_LIMITS: Limits = Limits { files: 100_000, ..Limits::SKILL };

pub(super) struct Fetched {
    pub folder: PathBuf,
    pub source: Source,
    /// The one file that it came as, and the signature from beside that.
    pub file: Option<(PathBuf, Option<Bundle>)>,
    _scratch: (TempDir, File),
}

/// What to fetch.
pub(super) struct Wanted<'a> {
    pub kind: Kind,
    pub source: Source,
    /// What a relative path starts from.
    pub base: &'a Path,
    /// What a registry entry says of it.
    pub sha256: Option<&'a str>,
    /// The user named it, and not a registry entry or a lock.
    pub is_chosen: bool,
}

enum Form {
    Local(PathBuf),
    Download,
    /// The URL and the revision.
    Git(String, String),
}

impl Supply {
    /// How the settings and the lock of `scope` name what the user has typed.
    pub(crate) fn spell(&self, typed: &str, path: Option<&str>, scope: Scope) -> Result<Source, Problem> {
        let (mut place, mut path) = (typed.to_owned(), path.map(String::from));
        if let Form::Local(named) = Form::of(typed, |path| self.user.resolve(path, &self.place.folder)) {
            let real = trace(&named).end;
            let inner = scope.and_then(|workspace| real.strip_prefix(workspace).ok());
            place = inner.map_or(real.clone(), |inner| Path::new(".").join(inner)).to_string_lossy().into_owned();
        } else if let Ok(url) = url::Url::parse(typed) {
            if url.password().is_some() || (url.scheme().ends_with("https") && !url.username().is_empty()) {
                return Err(Problem::new("the URL holds a login, which would be written to the lock")
                    .hint("leave it out, and let git's credential helper give it"));
            }
            // The address of a folder, as a forge shows it in the browser.
            let page = typed.split_once("/-/tree/").or(typed.split_once("/tree/")).filter(|_| !is_file_url(&url));
            if let Some((repository, rest)) = page.filter(|_| url.scheme() == "https" && url.fragment().is_none()) {
                let (revision, inner) = rest.trim_end_matches('/').split_once('/').unwrap_or((rest, ""));
                place = format!("{repository}#{revision}");
                path = path.or(Some(inner.into())).filter(|path| !path.is_empty());
            }
        }
        Ok(Source { place, path, ..Source::default() })
    }

    pub(super) fn fetch(&self, wanted: Wanted) -> Result<Fetched, Problem> {
        let (Wanted { kind, mut source, base, sha256, is_chosen }, scratch) = (wanted, scratch(&self.state)?);
        if source.path.as_deref().is_some_and(|path| Path::new(path).components().any(|it| it == Component::ParentDir))
        {
            return Err(Problem::new("the path leads out of the source").hint("name a folder within it"));
        }
        let (work, limits) = (scratch.0.path(), if kind == Kind::Skill { Limits::SKILL } else { SERVER_LIMITS });
        let (artifact, place) = (work.join("artifact"), source.place.clone());
        let form = if sha256.is_some() { Form::Download } else { Form::of(&place, |it| self.user.resolve(it, base)) };
        // A skill with no name of its own has that of its folder.
        let named = |inner: &Path| {
            let outer = Path::new(place.split('#').next().unwrap_or_default()).file_prefix();
            let folder = work.join("files").join(inner.file_name().or(outer).unwrap_or("unnamed".as_ref()));
            fs::create_dir_all(&folder).map(|()| folder).map_err(|error| Problem::io("write in", work, error))
        };
        let bundle = match form {
            Form::Git(url, revision) => {
                let (revision, around) = (source.commit.take().unwrap_or(revision), (&self.user, self.place.roots()));
                let repository = Repository::fetch(&url, &revision, work.join("git"), around)?;
                let inner = source.choose(kind, repository.folders_with(markers(kind))?)?;
                let folder = named(&inner)?;
                repository.export(&inner, &folder, limits)?;
                (source.commit, source.time) = (Some(repository.commit), repository.time);
                return Ok(Fetched { folder, source, file: None, _scratch: scratch });
            }
            Form::Local(root) if root.is_dir() => {
                let inner = source.choose(kind, folders_in(kind, &root, source.path.as_deref()))?;
                let (from, folder) = (root.join(&inner), named(&inner)?);
                let is_inside = trace(&from).end.starts_with(trace(&root).end);
                is_inside.then_some(()).ok_or_else(|| Problem::io("copy", &from, "it leads out of the source"))?;
                copy_folder(&from, &folder, limits)?;
                return Ok(Fetched { folder, source, file: None, _scratch: scratch });
            }
            Form::Local(file) => {
                let hint = "give a folder, an archive or a git URL";
                copy_file(&file, &artifact).map_err(|error| Problem::io("read", &file, error).hint(hint))?;
                Bundle::beside(&file)?
            }
            Form::Download => self.download(&place, &artifact, sha256, is_chosen)?,
        };
        let (all, failed) = (work.join("all"), |error| Problem::io("write in", work, error));
        if kind == Kind::Server && (place.ends_with(".json") || is_json(&artifact)) {
            fs::create_dir(&all).and_then(|()| fs::copy(&artifact, all.join(REGISTRY_ENTRY))).map_err(failed)?;
        } else {
            // The message should name the user's file, and not the copy.
            unpack(&artifact, &all, limits).map_err(|problem| problem.moved_to(&place))?;
        }
        // An archive's one top folder often has the version in its name.
        let (mut chosen, found) = (source.clone(), folders_in(kind, &all, source.path.as_deref()));
        let is_only = found.len() == 1;
        let inner = chosen.choose(kind, found)?;
        let folder = named(&inner)?;
        fs::rename(all.join(inner), &folder).map_err(failed)?;
        let source = if is_only { source } else { chosen };
        Ok(Fetched { folder, source, file: Some((artifact, bundle)), _scratch: scratch })
    }

    /// Returns the signature from beside the file.
    fn download(
        &self,
        address: &str,
        into: &Path,
        sha256: Option<&str>,
        is_chosen: bool,
    ) -> Result<Option<Bundle>, Problem> {
        let download = Download { user: &self.user, settings: &self.settings, is_chosen };
        if !download.fetch(address, into)? {
            return Err(Problem::new(format!("there is no file at {address}")).hint("check the URL"));
        }
        let found = crate::shelf::content::hash_file(into).map_err(|error| Problem::io("read", into, error))?;
        if sha256.is_some_and(|expected| expected != found) {
            return Err(Problem::new(format!("{address} does not have the SHA-256 that the entry gives"))
                .hint("tell the publisher; the file may have been replaced"));
        }
        let (beside, may_count) = (Bundle::path_beside(into), !self.settings.supply.publishers.is_empty());
        let has_one =
            may_count && !address.contains('?') && download.fetch(&format!("{address}.sigstore.json"), &beside)?;
        has_one.then(|| Bundle::read(&beside)).transpose()
    }
}

impl Source {
    /// Of the `found` folders, the one that is meant. It is noted for the next time.
    fn choose(&mut self, kind: Kind, mut found: Vec<PathBuf>) -> Result<PathBuf, Problem> {
        found.sort();
        found.dedup();
        let all = Vec::from_iter(found.iter().take(30).map(|path| path.to_string_lossy())).join(", ");
        let wanted =
            PathBuf::from_iter(Path::new(self.path.as_deref().unwrap_or_default()).components().filter(is_step));
        match found.contains(&wanted) {
            true => found = vec![wanted],
            false => found.retain(|path| path.ends_with(&wanted)),
        }
        let (place, what) = (&self.place, markers(kind).join(" or "));
        match (found.pop(), found.is_empty()) {
            (Some(only), true) => {
                self.path = Some(only.to_string_lossy().into_owned()).filter(|path| !path.is_empty());
                Ok(only)
            }
            _ if all.is_empty() => Err(Problem::new(format!("{place} holds no {what}")).hint(format!("name a {kind}"))),
            _ => Err(Problem::new(format!("{place} holds {all}")).hint("choose one with --path")),
        }
    }
}

impl Form {
    fn of(place: &str, resolve: impl Fn(&Path) -> PathBuf) -> Self {
        let (address, revision) = place.rsplit_once('#').unwrap_or((place, "HEAD"));
        let git = || Self::Git(address.trim_start_matches("git+").into(), revision.into());
        let is_ssh = address.split_once(':').is_some_and(|(host, _)| host.contains('@') && !host.contains('/'));
        match url::Url::parse(address).ok().filter(|_| address.contains("://")) {
            Some(url) if is_file_url(&url) => Self::Download,
            Some(_) => git(),
            None if is_ssh && !resolve(place.as_ref()).exists() => git(),
            None => Self::Local(resolve(place.as_ref())),
        }
    }
}

/// Whether it names one file, or one version in a registry's API.
fn is_file_url(url: &url::Url) -> bool {
    let is_entry = url.path().contains("/servers/") && url.path().contains("/versions/");
    ["http", "https"].contains(&url.scheme()) && (is_entry || FILE_ENDINGS.iter().any(|end| url.path().ends_with(end)))
}

fn markers(kind: Kind) -> &'static [&'static str] {
    if kind == Kind::Skill { &["SKILL.md"] } else { &[BUNDLE_MANIFEST, REGISTRY_ENTRY] }
}

/// The folders below `root` that hold a skill or a server, relative to it.
fn folders_in(kind: Kind, root: &Path, wanted: Option<&str>) -> Vec<PathBuf> {
    let below = fs::read_dir(root).into_iter().flatten().flatten().map(|entry| entry.path());
    let wanted = wanted.map(Path::new).filter(|path| path.components().all(|part| is_step(&part)));
    let near = if kind == Kind::Skill { find_skills(root) } else { below.chain([root.into()]).collect() };
    let all = near.into_iter().map(|path| root.join(path)).chain(wanted.map(|path| root.join(path)));
    let marked = all.filter(|folder| markers(kind).iter().any(|name| folder.join(name).is_file()));
    marked.filter_map(|folder| Some(folder.strip_prefix(root).ok()?.into())).collect()
}

fn is_step(part: &Component) -> bool {
    matches!(part, Component::Normal(_))
}

/// What is verified must be what is unpacked, whatever becomes of the original.
fn copy_file(from: &Path, to: &Path) -> std::io::Result<()> {
    if !fs::metadata(from)?.is_file() {
        return Err(std::io::Error::other("it is not a file"));
    }
    match std::io::copy(&mut File::open(from)?.take(MOST_BYTES + 1), &mut File::create(to)?)? {
        ..=MOST_BYTES => Ok(()),
        _ => Err(std::io::Error::other("it is larger than the limit of 1 GiB")),
    }
}

fn is_json(file: &Path) -> bool {
    let mut start = Vec::new();
    let _ = File::open(file).and_then(|file| file.take(1024).read_to_end(&mut start));
    without_bom(&String::from_utf8_lossy(&start)).trim_start().starts_with('{')
}
