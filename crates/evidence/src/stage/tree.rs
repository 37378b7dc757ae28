//! The files of a scratch home at one moment. A run may have left anything there, so no link is followed.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::PROJECT;

const LARGEST_FILE: u64 = 1 << 20;
const MOST_FILES: usize = 20_000;

/// By the path within the home: the start of each file, and its size.
#[derive(Default)]
pub(crate) struct Tree(BTreeMap<PathBuf, (String, u64)>);

impl Tree {
    pub(crate) fn read(home: &Path) -> io::Result<Self> {
        let (mut files, mut folders) = (BTreeMap::new(), vec![PathBuf::new()]);
        while let Some(folder) = folders.pop() {
            for entry in home.join(&folder).read_dir()? {
                let entry = entry?;
                let (path, status, mut start) = (folder.join(entry.file_name()), entry.metadata()?, Vec::new());
                if status.is_dir() {
                    folders.push(path);
                    continue;
                } else if status.is_file() {
                    File::open(entry.path())?.take(LARGEST_FILE).read_to_end(&mut start)?;
                }
                files.insert(path, (String::from_utf8_lossy(&start).into_owned(), status.len()));
                if files.len() > MOST_FILES {
                    return Err(io::Error::other(format!("there are more than {MOST_FILES} files")));
                }
            }
        }
        Ok(Self(files))
    }

    pub(crate) fn text(&self, name: &str) -> Option<&str> {
        self.0.get(&within_home(name)).map(|(text, _)| text.as_str())
    }

    /// The files at or below `name`, each by its path from there, with its text.
    pub(crate) fn below(&self, name: &str) -> impl Iterator<Item = (&Path, &str)> {
        let start = within_home(name);
        self.0.iter().filter_map(move |(path, (text, _))| Some((path.strip_prefix(&start).ok()?, text.as_str())))
    }

    /// Those of them that were added, changed or removed since `before`.
    pub(crate) fn changes<'a>(&'a self, before: &'a Self, name: &str) -> impl Iterator<Item = &'a Path> + use<'a> {
        let (all, start) = (BTreeSet::from_iter(self.0.keys().chain(before.0.keys())), within_home(name));
        let changed = all.into_iter().filter(|path| self.0.get(*path) != before.0.get(*path));
        changed.filter_map(move |path| path.strip_prefix(&start).ok())
    }
}

/// `name` is as a scenario writes it: from the workspace, or from `~/`.
pub(super) fn within_home(name: &str) -> PathBuf {
    name.strip_prefix("~/").map_or_else(|| Path::new(PROJECT).join(name), Into::into).components().collect()
}
