//! Makes an agent in a sandbox call its hooks, in a way that no file which it can write undoes. Without namespaces no
//! file can be added to `/etc`, so the agent's own settings get the hooks, as with `hook install`.

use std::path::{Path, PathBuf};

use scabbard_core::Problem;
use scabbard_core::settings::{Change, Format, get};
use scabbard_hooks::{Client, Hookup, Spot};
use scabbard_sandbox::files::{Folder, trace};
use scabbard_sandbox::{Content, Mount, OWN_FOLDER};
use serde_json::{Value, json};

use crate::place::Place;
use crate::user::{User, read_or_empty};
use crate::view::View;

const LARGEST_FILE: u64 = 4 << 20;

pub(crate) struct Wire {
    client: &'static Client,
    program: String,
    /// Only with namespaces.
    nonce: Option<String>,
    /// The other paths under which the agent may find its file of hooks.
    aliases: Vec<PathBuf>,
}

impl Wire {
    pub(crate) fn new(client: &'static Client, nonce: String) -> Self {
        Self { client, program: format!("{OWN_FOLDER}/bin/scabbard"), nonce: Some(nonce), aliases: Vec::new() }
    }

    /// For a sandbox without namespaces. `aliases` gives the paths under which the agent finds one of its own.
    pub(crate) fn as_installed(
        client: &'static Client,
        user: &User,
        aliases: impl FnOnce(&Path) -> Vec<PathBuf>,
    ) -> Self {
        let program = scabbard_sandbox::program().unwrap_or_default().to_string_lossy().into_owned();
        let aliases = hook_files(client, user).first().map(|path| aliases(path)).unwrap_or_default();
        Self { client, program, nonce: None, aliases }
    }

    /// What the copy of the user's settings file at `path` needs.
    pub(crate) fn changes(&self, path: &Path, tree: &Value, user: &User) -> Vec<Change> {
        let spots = self.spots(user).filter(|(_, file)| file == path);
        let trusts =
            self.client.wiring.trust.as_ref().and_then(|file| user.expand(file)).is_some_and(|file| file == path);
        let trust = (trusts && self.nonce.is_none()).then(|| self.trust(tree, user)).flatten();
        spots.flat_map(|(spot, _)| self.hookup().changes(spot, tree)).chain(trust.into_iter().flatten()).collect()
    }

    /// Has Codex, whose settings are `config`, trust these hooks and those that the user trusts, in their new place.
    fn trust(&self, config: &Value, user: &User) -> Option<Vec<Change>> {
        let (spot, file) = self.spots(user).next()?;
        let (old, table) =
            (Format::Json.parse(&read_or_empty(&file).ok()?).ok()?, ["hooks".to_owned(), "state".into()]);
        let own = format!("{}:", file.display());
        let known = get(config, &table).and_then(Value::as_object).into_iter().flatten();
        let mut entries: Vec<_> =
            known.filter_map(|(key, value)| Some((key.strip_prefix(&own)?.to_owned(), value.clone()))).collect();
        for Change { path, value } in self.hookup().changes(spot, &old) {
            let list = value.as_ref().and_then(Value::as_array).map(Vec::as_slice).unwrap_or_default();
            if let Some((event, (group, before))) = path.last().zip(list.split_last()) {
                let (start, hash) = Hookup::trust("", event, before.len(), group);
                entries.push((format!("{}0", start.trim_start_matches(':')), json!({"trusted_hash": hash})));
            }
        }
        let change = |alias: &PathBuf, (key, value): &(String, Value)| Change {
            path: [table.as_slice(), &[format!("{}:{key}", alias.display())]].concat(),
            value: Some(value.clone()),
        };
        Some(self.aliases.iter().flat_map(|alias| entries.iter().map(move |entry| change(alias, entry))).collect())
    }

    /// Adds the files that are not among the user's `documents`. `inside` says where one of the agent's own paths lies.
    pub(crate) fn mount(
        &self,
        view: &mut View,
        place: &Place,
        documents: &[&Path],
        inside: impl Fn(&mut View, &Path) -> Option<PathBuf>,
    ) -> Result<(), Problem> {
        let (hookup, wiring) = (self.hookup(), &self.client.wiring);
        if self.nonce.is_some() {
            view.environment.extend(wiring.variables.iter().map(|(name, value)| (name.clone(), value.into())));
            view.mounts.push(Mount::new(Path::new(&hookup.mark()).join("wired"), Content::File(Vec::new())));
            view.mounts.extend(hookup.scripts().map(|(path, text)| Mount::new(path, Content::Script(text))));
        }
        for (spot, path) in self.spots(view.user).filter(|(_, path)| !documents.contains(&path.as_path())) {
            let is_systems = path.starts_with("/etc");
            // An administrator's own rules stay.
            let old = if is_systems { read_or_empty(&path)? } else { String::new() };
            let format = Format::of(&spot.file).unwrap_or(Format::Json);
            let edited = || format.edit(&old, &hookup.changes(spot, &format.parse(&old)?));
            let text = if spot.plugin {
                hookup.plugin()
            } else {
                edited().map_err(|why| Problem::io("add hooks to", &path, why))?
            };
            match is_systems || path.starts_with(OWN_FOLDER) {
                true => view.insert(&path, text),
                false => {
                    let place = inside(view, &path);
                    view.mounts.extend(place.map(|place| Mount::new(place, Content::File(text.into()))));
                }
            }
        }
        wiring
            .project_file
            .iter()
            .filter(|_| self.nonce.is_some())
            .for_each(|name| self.unswitch(view, &place.folder.join(name)));
        Ok(())
    }

    /// Covers a project's settings with a copy that leaves hooks on, if they would switch them off.
    fn unswitch(&self, view: &mut View, named: &Path) {
        let path = trace(named).end;
        if !view.is_shown(&path) || path.is_dir() || !path.exists() {
            return;
        }
        let text = Folder::host().and_then(|host| host.read(&path, LARGEST_FILE)).map_err(|error| error.to_string());
        let parse = |text: Vec<u8>| Format::Json.parse(&String::from_utf8_lossy(&text)).map_err(|why| why.to_string());
        let tree = match text.and_then(parse) {
            Ok(tree) => tree,
            // The client's parser may take more than ours.
            Err(why) => {
                let name = named.display();
                view.notices.push(format!("cannot tell if {name} switches hooks off, so the run sees it empty: {why}"));
                return view.mounts.push(Mount::cover(path, Content::File("{}\n".into())));
            }
        };
        // The copy is made from the tree, because parsers differ on a key that is given twice.
        let copy = || Format::Json.edit(&format!("{tree:#}\n"), &self.client.switches_on()).ok();
        if let Some((switch, copy)) = self.client.switch_in(&tree).and_then(|switch| Some((switch, copy()?))) {
            let notice =
                format!("`{switch}` would switch hooks off, so the run sees {} without it, read-only", named.display());
            view.notices.push(notice);
            view.mounts.push(Mount::cover(path, Content::File(copy.into())));
        }
    }

    fn spots(&self, user: &User) -> impl Iterator<Item = (&'static Spot, PathBuf)> {
        let spots = if self.nonce.is_some() { &self.client.wiring.sandbox } else { &self.client.wiring.install };
        spots.iter().filter_map(|spot| Some((spot, user.expand(&spot.file)?)))
    }

    fn hookup(&self) -> Hookup<'_> {
        Hookup { client: self.client, program: &self.program, nonce: self.nonce.as_deref() }
    }
}

pub(crate) fn hook_files(client: &Client, user: &User) -> Vec<PathBuf> {
    client.wiring.install.iter().filter_map(|spot| user.expand(&spot.file)).collect()
}
