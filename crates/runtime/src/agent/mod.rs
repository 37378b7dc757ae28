//! Sets an agent up inside a sandbox: a copy of its state for this project, placeholders for its keys, and its hosts.

mod access;
mod carry;
mod documents;
mod profile;
mod seed;
mod tokens;
mod wire;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use scabbard_core::Problem;
use scabbard_core::digest;
use scabbard_core::listing::Listing;
use scabbard_hooks::Client;
use scabbard_recovery::Copy;
use scabbard_sandbox::files::{Folder, trace};
use scabbard_sandbox::{Content, Mount};

use self::documents::Document;
pub(crate) use self::profile::Profile;
pub(crate) use self::seed::Seed;
use self::wire::Wire;
pub(crate) use self::wire::hook_files;
use crate::place::Place;
use crate::user::User;
use crate::view::View;

/// An agent's part in one run.
pub(crate) struct Agent {
    documents: BTreeMap<String, Document>,
    /// The agent's folder in the project's state.
    store: PathBuf,
    /// The user's folders that show through. They are searched for secrets like any other.
    pub shared: Vec<PathBuf>,
    /// The project's copies of its folders.
    pub copies: Vec<Copy>,
}

/// Where an agent keeps things when it runs without a sandbox.
pub(crate) struct OwnPaths {
    /// Without links.
    pub folders: Vec<PathBuf>,
    /// Its settings, and the folders of code that it runs.
    pub files: Vec<PathBuf>,
    /// Each folder that has a folder for every project, with this project's.
    pub projects: Vec<(PathBuf, PathBuf)>,
}

/// The agent's folders, and the words that a profile's paths may use.
struct Layout<'a> {
    user: &'a User,
    words: Vec<(String, String)>,
    /// Each folder as the user has it, and the project's copy.
    folders: Vec<(PathBuf, PathBuf)>,
}

/// A folder from which an agent loads skills.
pub(crate) struct SkillFolder {
    /// Where the agent looks, and where that is kept if not there.
    pub path: PathBuf,
    pub copy: Option<PathBuf>,
    /// Runs can change it, and are then held to the rules for memory.
    pub is_the_projects: bool,
}

impl Profile {
    /// The agent's folder in the project's state.
    pub(crate) fn store(&self, project_state: &Path) -> PathBuf {
        project_state.join("agents").join(&self.name)
    }

    pub(crate) fn own_paths(&self, user: &User, place: &Place) -> OwnPaths {
        let layout = Layout::new(self, user, place, "".as_ref());
        let files = self.files.values().map(|file| &file.path).chain(&self.code).filter_map(|path| layout.path(path));
        let of_project = self.copied.iter().filter(|path| path.ends_with("{folder_slug}"));
        let of_project = of_project.filter_map(|path| layout.path(path)).map(|path| trace(&path).end);
        OwnPaths {
            folders: layout.folders.iter().map(|(own, _)| trace(own).end).collect(),
            files: files.collect(),
            projects: of_project.filter_map(|own| Some((own.parent()?.into(), own))).collect(),
        }
    }

    /// Where the agent loads skills from. A path that is not absolute counts in the workspace, down to the current folder.
    pub(crate) fn skill_folders(&self, user: &User, place: &Place, state: &scabbard_store::State) -> Vec<SkillFolder> {
        let layout = Layout::new(self, user, place, &self.store(&state.project(&place.workspace)));
        let mut folders = Vec::new();
        for pattern in &self.skills {
            let Some(path) = layout.path(pattern) else {
                let each = place.folder.ancestors().take_while(|folder| folder.starts_with(&place.workspace));
                folders.extend(each.map(|it| SkillFolder {
                    path: it.join(pattern),
                    copy: None,
                    is_the_projects: true,
                }));
                continue;
            };
            let copy = layout.copy_of(&path).filter(|_| self.copied.contains(pattern));
            folders.push(SkillFolder { path, is_the_projects: copy.is_some(), copy });
        }
        folders
    }

    /// The client whose hooks the agent has.
    pub(crate) fn client(&self) -> Option<&'static Client> {
        Client::named(self.hooks.as_ref().unwrap_or(&self.name)).ok()
    }
}

impl Agent {
    pub(crate) fn set_up(
        profile: &Profile,
        view: &mut View,
        listing: &mut Listing,
        place: &Place,
        state: &scabbard_store::State,
        seed: &Seed,
    ) -> Result<Self, Problem> {
        let store = profile.store(&state.project(&place.workspace));
        let failed = |error| Problem::io("prepare", &store, error);
        let layout = Layout::new(profile, view.user, place, &store);
        let host = Folder::host().map_err(failed)?;
        let mut copies = Vec::new();
        for (own, copy) in &layout.folders {
            host.make_folder(copy).map_err(failed)?;
            let target = view.reach(own);
            copies.push(Copy { inside: target.clone(), host: copy.clone() });
            view.mounts.push(Mount::new(target, Content::Host { source: copy.into(), writable: true }));
        }
        let mut shared = Vec::new();
        for (path, is_shared) in
            profile.shared.iter().map(|path| (path, true)).chain(profile.private.iter().map(|path| (path, false)))
        {
            let Some(path) = layout.path(path) else { continue };
            let lower = path.canonicalize().ok().filter(|real| is_shared && real.is_dir() && !view.is_writable(real));
            let (target, copy) = (layout.inside(view, &path), layout.copy_of(&path));
            match &lower {
                // A linked folder is shown in its own place, where its secrets are masked.
                Some(lower) if *lower != target => {
                    copy.map(|copy| host.force_folder(copy.parent().unwrap_or(&copy)).and_then(|_| host.remove(&copy)))
                        .transpose()
                        .map_err(failed)?;
                    view.show(lower);
                    view.mounts.push(Mount::new(target, Content::Link(lower.into())));
                }
                _ => {
                    copy.map(|copy| host.force_folder(&copy)).transpose().map_err(failed)?;
                    // One that the user lacks is empty at every start, so that nothing planted in it lasts.
                    let overlay = lower.as_ref().map(|lower| Content::Overlay { lower: lower.into(), changes: None });
                    view.mounts.push(Mount::new(target, overlay.unwrap_or(Content::Scratch)));
                }
            }
            let links = lower.iter().flat_map(std::fs::read_dir).flatten().flatten().map(|entry| entry.path());
            shared
                .extend(links.filter(|link| link.is_symlink()).filter_map(|link| view.show(&link)).collect::<Vec<_>>());
            shared.extend(lower);
        }
        view.pass(&profile.environment);
        for (folder, variable) in profile.moved_by.iter().filter(|_| view.stage.is_some()) {
            let copy = layout.path(&format!("{{{folder}}}")).and_then(|own| layout.copy_of(&own));
            view.environment.extend(copy.map(|copy| (variable.clone(), copy.into())));
        }
        view.environment.extend(profile.set.iter().map(|(name, value)| (name.clone(), value.into())));
        let mut documents = BTreeMap::new();
        for (name, rules) in &profile.files {
            if let Some(path) = layout.path(&rules.path).filter(|path| !view.is_writable(path)) {
                documents.insert(name.clone(), Document::read(path, rules)?);
            }
        }
        let keys = access::grant(profile, &documents, view, listing, state)?;
        // Runs that overlap share the agent's settings, and the seed too.
        let nonce = digest(seed.placeholders.of("0123456789abcdef0123456789abcdef").as_bytes());
        let wire = profile.client().map(|client| match view.stage {
            None => Wire::new(client, format!("{nonce:.8}")),
            Some(_) => Wire::as_installed(client, layout.user, |path| {
                let inside = layout.inside(view, path);
                layout.copy_of(path).into_iter().chain([view.staged(&inside)]).collect()
            }),
        });
        for (name, document) in &mut documents {
            let Some(text) = document.copy(view, &keys, place, &changes_file(&store, name), wire.as_ref())? else {
                continue;
            };
            document.inside = layout.inside(view, &document.path);
            if let Some(copy) = layout.copy_of(&document.path).filter(|_| document.rules.fixed && seed.is_first) {
                host.remove(&copy).map_err(failed)?;
            }
            match layout.copy_of(&document.path) {
                _ if document.rules.fixed => view.mounts.push(Mount::new(&document.inside, Content::File(text.into()))),
                // A run that is already going has its own changes in there.
                Some(copy) if !seed.is_first => document.starts_as(&host, &copy),
                Some(copy) if text.is_empty() => host.remove(&copy).map_err(failed)?,
                Some(copy) => host.force_write(&copy, text.as_bytes()).map_err(failed)?,
                None if text.is_empty() => {}
                None => view.put(&document.path, text),
            }
            if view.stage.is_some() {
                document.inside = layout.copy_of(&document.path).unwrap_or_else(|| view.staged(&document.inside));
            }
        }
        // A folder of the user's that is a link is shown read-only, and so can take no more.
        let inside = |view: &mut View, path: &Path| {
            let target = layout.inside(view, path);
            let is_link = |mount: &Mount| mount.is_link() && target.starts_with(mount.target());
            (!view.mounts.iter().any(is_link) && !view.is_writable(&target)).then_some(target)
        };
        let paths: Vec<_> = documents.values().map(|document| document.path.as_path()).collect();
        wire.iter().try_for_each(|wire| wire.mount(view, place, &paths, inside))?;
        Ok(Self { documents, store, shared, copies })
    }

    /// Call this when all of the run's secrets are known. Returns what the user should know.
    pub(crate) fn carry_in(&self, profile: &Profile, view: &View, place: &Place) -> Result<Vec<String>, Problem> {
        let layout = Layout::new(profile, view.user, place, &self.store);
        carry::Carrier::carry_in(profile, &layout, &view.secrets, &self.store)
            .map_err(|error| Problem::io("prepare", &self.store, error))
    }

    /// The user's files that the agent reads its settings from.
    pub(crate) fn settings_files(&self) -> impl Iterator<Item = PathBuf> {
        self.documents.values().map(|document| document.path.clone())
    }

    /// Carries the run's changes to the settings over. `inside` is the sandbox's root, or without namespaces the host's. Returns what the user should know.
    pub(crate) fn finish(&self, inside: &Folder, placeholders: &scabbard_core::secret::Placeholders) -> Vec<String> {
        let each = self
            .documents
            .iter()
            .map(|(name, document)| document.keep(inside, placeholders, &changes_file(&self.store, name)));
        each.flat_map(|result| result.unwrap_or_else(|problem| Some(problem.to_string()))).collect()
    }
}

impl<'a> Layout<'a> {
    fn new(profile: &Profile, user: &'a User, place: &Place, store: &Path) -> Self {
        let folder = place.folder.to_string_lossy();
        let dashed = |unit: u16| char::from_u32(unit.into()).filter(char::is_ascii_alphanumeric).unwrap_or('-');
        let mut words = vec![
            ("{folder_slug}".into(), folder.encode_utf16().map(dashed).take(200).collect()),
            ("{folder_json}".into(), serde_json::Value::from(folder.as_ref()).to_string()),
            ("{folder_sha256}".into(), digest(folder.as_bytes())),
        ];
        words.extend(profile.folders.iter().map(|(name, pattern)| (format!("{{{name}}}"), pattern.clone())));
        let copy = |name: &str| store.join("folders").join(name.replace(['/', '.'], "_"));
        let folders = profile.folders.iter().filter_map(|(name, pattern)| Some((user.expand(pattern)?, copy(name))));
        let narrow = |(own, _): &(PathBuf, PathBuf)| crate::place::too_wide(user, own).is_none();
        Self { user, words, folders: folders.filter(narrow).collect() }
    }

    fn text(&self, pattern: &str) -> String {
        self.words.iter().fold(pattern.into(), |text, (word, value)| text.replace(word, value))
    }

    fn path(&self, pattern: &str) -> Option<PathBuf> {
        self.user.expand(&self.text(pattern))
    }

    /// Where the project's copy of one of the user's paths is kept.
    fn copy_of(&self, path: &Path) -> Option<PathBuf> {
        self.folders.iter().find_map(|(own, copy)| Some(copy.join(path.strip_prefix(own).ok()?)))
    }

    /// Where one of the user's paths lies inside. Links within the agent's folders are not there.
    fn inside(&self, view: &mut View, path: &Path) -> PathBuf {
        match self.folders.iter().find_map(|(own, _)| Some((own, path.strip_prefix(own).ok()?))) {
            Some((own, rest)) => view.reach(own).join(rest),
            None => view.place_of(path),
        }
    }
}

fn changes_file(store: &Path, document: &str) -> PathBuf {
    store.join("changes").join(format!("{}.json", document.replace(['/', '.'], "_")))
}
