//! Makes an agent in a sandbox call its hooks, in a way that no file which it can write undoes.

use std::path::{Path, PathBuf};

use scabbard_core::Problem;
use scabbard_core::settings::{Change, Format};
use scabbard_hooks::{Client, Hookup, Spot};
use scabbard_sandbox::files::{Folder, trace};
use scabbard_sandbox::{Content, Mount, OWN_FOLDER};
use serde_json::Value;

use crate::User;
use crate::agent::read_or_empty;
use crate::place::Place;
use crate::view::View;

const LARGEST_FILE: u64 = 4 << 20;

pub(crate) struct Wire {
    client: &'static Client,
    program: String,
    nonce: String,
}

impl Wire {
    pub(crate) fn new(client: &'static Client, nonce: String) -> Self {
        Self { client, program: format!("{OWN_FOLDER}/bin/scabbard"), nonce }
    }

    /// What the copy of the user's settings file at `path` needs.
    pub(crate) fn changes(&self, path: &Path, tree: &Value, user: &User) -> Vec<Change> {
        let spots = self.spots(user).filter(|(_, file)| file == path);
        spots.flat_map(|(spot, _)| self.hookup().changes(spot, tree)).collect()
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
        view.environment.extend(wiring.variables.iter().map(|(name, value)| (name.clone(), value.into())));
        view.mounts.push(Mount::new(Path::new(&hookup.mark()).join("wired"), Content::File(Vec::new())));
        view.mounts.extend(hookup.scripts().map(|(path, text)| Mount::new(path, Content::Script(text))));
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
        wiring.project_file.iter().for_each(|name| self.unswitch(view, &place.folder.join(name)));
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
        self.client.wiring.sandbox.iter().filter_map(|spot| Some((spot, user.expand(&spot.file)?)))
    }

    fn hookup(&self) -> Hookup<'_> {
        Hookup { client: self.client, program: &self.program, nonce: Some(&self.nonce) }
    }
}
