//! Checks each entry of a package, and writes it.

use std::collections::HashMap;
use std::fs::{self, DirBuilder, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

use scabbard_core::Problem;
use scabbard_core::text::is_hidden;

use super::Limits;

pub(super) const DEEPEST: usize = 64;
const LONGEST_PATH: usize = 1024;
const LONGEST_NAME: usize = 255;

pub(super) struct Tree<'a> {
    /// Without it the entries are only checked.
    into: Option<&'a Path>,
    limits: Limits,
    is_folder: HashMap<String, bool>,
    entries: u64,
    files: u64,
    folders: u64,
    bytes: u64,
}

/// Calls `fill` twice: to check all, then to write. The second round checks again, for the source may have changed.
pub(super) fn build(
    into: &Path,
    limits: Limits,
    mut fill: impl FnMut(&mut Tree) -> Result<(), Problem>,
) -> Result<(), Problem> {
    let existed = into.symlink_metadata().is_ok();
    if existed && fs::read_dir(into).map_err(|error| Problem::io("write to", into, error))?.next().is_some() {
        return Err(Problem::io("write to", into, "it is not empty").hint("name a new folder"));
    }
    fill(&mut Tree::new(None, limits))?;
    fs::create_dir_all(into).map_err(|error| Problem::io("make", into, error))?;
    fill(&mut Tree::new(Some(into), limits)).inspect_err(|_| {
        // The first failure is the one to report.
        for path in fs::read_dir(into).into_iter().flatten().flatten().map(|entry| entry.path()) {
            let _ = fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path));
        }
        if !existed {
            let _ = fs::remove_dir(into);
        }
    })
}

pub(super) fn refusal(name: &str, reason: &str) -> Problem {
    Problem::new(format!("`{name:.200}` {reason}"))
        .hint("ask the publisher for a package of ordinary files and folders with plain relative names")
}

impl<'a> Tree<'a> {
    fn new(into: Option<&'a Path>, limits: Limits) -> Self {
        Self { into, limits, is_folder: HashMap::new(), entries: 0, files: 0, folders: 0, bytes: 0 }
    }

    pub(super) fn folder(&mut self, name: &str) -> Result<(), Problem> {
        let parts = self.enter(name)?;
        self.make_folders(&parts)
    }

    pub(super) fn file(&mut self, name: &str, mode: u32, content: &mut dyn Read) -> Result<(), Problem> {
        let parts = self.enter(name)?;
        let (_, folders) = parts.split_last().ok_or_else(|| refusal(name, "is a file with no name"))?;
        self.make_folders(folders)?;
        let path = parts.join("/");
        match self.is_folder.insert(path.clone(), false) {
            Some(true) => return Err(refusal(name, "is both a file and a folder")),
            Some(false) => return Err(refusal(name, "is there twice")),
            None => self.files += 1,
        }
        self.check_count(self.files, self.limits.files, "files")?;
        let Some(path) = self.into.map(|into| into.join(path)) else {
            return self.pour(name, content, &mut io::sink());
        };
        let mode = if mode & 0o111 == 0 { 0o644 } else { 0o755 };
        let file = OpenOptions::new().write(true).create_new(true).mode(mode).open(&path);
        self.pour(name, content, &mut file.map_err(|error| Problem::io("write", &path, error))?)
    }

    /// Holds an entry that is left out to the same rules, so that it is no way round them.
    pub(super) fn skip(&mut self, name: &str, content: &mut dyn Read) -> Result<(), Problem> {
        self.enter(name)?;
        self.pour(name, content, &mut io::sink())
    }

    fn enter<'n>(&mut self, name: &'n str) -> Result<Vec<&'n str>, Problem> {
        self.entries += 1;
        self.check_count(self.entries, self.limits.entries(), "files")?;
        parts_of(name).map_err(|reason| refusal(name, &reason))
    }

    fn make_folders(&mut self, parts: &[&str]) -> Result<(), Problem> {
        let mut path = String::new();
        for part in parts {
            path += part;
            match self.is_folder.get(&path) {
                Some(true) => {}
                Some(false) => return Err(refusal(&path, "is both a file and a folder")),
                None => {
                    self.folders += 1;
                    self.check_count(self.folders, self.limits.files, "folders")?;
                    self.is_folder.insert(path.clone(), true);
                    if let Some(path) = self.into.map(|into| into.join(&path)) {
                        DirBuilder::new()
                            .mode(0o755)
                            .create(&path)
                            .map_err(|error| Problem::io("make", &path, error))?;
                    }
                }
            }
            path.push('/');
        }
        Ok(())
    }

    fn check_count(&self, count: u64, most: u64, what: &str) -> Result<(), Problem> {
        if count > most { Err(too_much(&format!("{} {what}", self.limits.files))) } else { Ok(()) }
    }

    fn pour(&mut self, name: &str, content: &mut dyn Read, to: &mut dyn Write) -> Result<(), Problem> {
        let failed = |error| Problem::io("copy", name.as_ref(), error);
        self.bytes += io::copy(&mut content.take(self.limits.bytes - self.bytes), to).map_err(failed)?;
        if io::copy(&mut content.take(1), &mut io::sink()).map_err(failed)? > 0 {
            let size = [(30, "GiB"), (20, "MiB")]
                .into_iter()
                .find(|(shift, _)| self.limits.bytes.trailing_zeros() >= *shift)
                .unwrap_or((0, "bytes"));
            return Err(too_much(&format!("{} {}", self.limits.bytes >> size.0, size.1)));
        }
        Ok(())
    }
}

fn too_much(limit: &str) -> Problem {
    Problem::new(format!("it holds more than the limit of {limit}"))
        .hint("leave out what is not needed to use it, such as build output and test data")
}

fn parts_of(name: &str) -> Result<Vec<&str>, String> {
    let parts: Vec<_> = name.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
    let is_drive = |part: &&str| matches!(part.as_bytes(), [letter, b':', ..] if letter.is_ascii_alphabetic());
    if name.starts_with('/') || parts.first().is_some_and(is_drive) {
        Err("is an absolute path".into())
    } else if parts.contains(&"..") {
        Err("leads outside the package".into())
    } else if name.contains('\\') {
        Err("has a backslash in its name".into())
    } else if name.chars().any(|c| is_hidden(c) && !matches!(c, '\u{200c}' | '\u{200d}')) {
        Err("has a control character in its name".into())
    } else if name.len() > LONGEST_PATH || parts.iter().any(|part| part.len() > LONGEST_NAME) {
        Err(format!("is longer than the limit of {LONGEST_NAME} bytes for a name or {LONGEST_PATH} for a path"))
    } else if parts.len() > DEEPEST {
        Err(format!("lies deeper than the limit of {DEEPEST} folders"))
    } else {
        Ok(parts)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_source_that_turns_bad_after_the_check_leaves_nothing() {
        let scratch = tempfile::tempdir().unwrap();
        let mut names = ["fine", "../outside"].into_iter();
        let built = build(&scratch.path().join("into"), Limits::SKILL, |tree| {
            tree.file("a/first", 0, &mut &b"x"[..])?;
            tree.file(names.next().unwrap(), 0, &mut &b"x"[..])
        });
        assert!(built.unwrap_err().to_string().contains("leads outside"));
        assert_eq!(fs::read_dir(scratch.path()).unwrap().count(), 0);
    }
}
