//! Patterns of what an agent's own tools do: `exec git push --force origin topic/* in=.`, and `edit docs/**`.

use std::collections::BTreeMap;

use super::{Pattern, Verb, around_stars, encode, recode};
use crate::Problem;
use crate::exec::{Exec, FOLDER};
use crate::glob::{path_covers, words_match};

/// A longer command is approved only once.
const LONGEST: usize = 2048;

impl Pattern {
    /// What covers these words in this folder, and no others.
    pub(super) fn like_exec(exec: &Exec) -> Option<Self> {
        let is_short = exec.words().map(str::len).sum::<usize>() <= LONGEST;
        let folder = exec.folder.as_ref().filter(|_| exec.is_whole && is_short)?;
        let conditions = [(FOLDER.into(), vec![encode(folder.as_bytes())])].into();
        Some(Self { conditions, ..Self::local(Verb::Exec(words_of(exec))) })
    }

    pub(super) fn like_edit(path: &str) -> Self {
        Self::local(Verb::Edit(encode(path.as_bytes())))
    }

    /// `None` if `text` is another kind of pattern.
    pub(super) fn parse_local(text: &str) -> Option<Result<Self, Problem>> {
        let glob = |word| around_stars(word, recode);
        let bad = |shape, hint| Err(Problem::new(format!("`{}` is not {shape}", text.trim())).hint(hint));
        let mut words = text.split_whitespace();
        match words.next()? {
            "exec" => {
                let (folders, words): (Vec<_>, Vec<_>) = words.partition(|word| word.starts_with("in="));
                let folders: Vec<_> = folders.iter().filter_map(|word| word.strip_prefix("in=")).map(glob).collect();
                let conditions = (!folders.is_empty()).then(|| (FOLDER.into(), folders)).into_iter().collect();
                Some(match words.first() {
                    Some(program) if !glob(program).contains('/') => {
                        Ok(Self { conditions, ..Self::local(Verb::Exec(words.into_iter().map(glob).collect())) })
                    }
                    _ => bad("exec PROGRAM WORDS", "name the program without its folder, as in 'exec npm publish **'"),
                })
            }
            "edit" => Some(match (words.next(), words.next()) {
                (Some(path), None) => Ok(Self::local(Verb::Edit(glob(path)))),
                _ => bad("edit PATH", "write a space in the path as %20"),
            }),
            _ => None,
        }
    }

    pub(super) fn fits_exec(&self, exec: &Exec) -> bool {
        let Verb::Exec(globs) = &self.verb else { return false };
        let folder = exec.folder.as_ref().map(|folder| encode(folder.as_bytes()));
        words_match(globs, words_of(exec).iter().map(String::as_str)) && self.allows_folder(folder.as_ref())
    }

    pub(super) fn fits_edit(&self, path: &str) -> bool {
        matches!(&self.verb, Verb::Edit(glob) if covers(glob, &encode(path.as_bytes())))
    }

    pub(super) fn includes_local(&self, other: &Self) -> bool {
        match (&self.verb, &other.verb) {
            (Verb::Exec(globs), Verb::Exec(others)) => {
                let are_allowed = |folders: &Vec<String>| folders.iter().all(|one| self.allows_folder(Some(one)));
                words_match(globs, others.iter().map(String::as_str))
                    && other.conditions.get(FOLDER).map_or(self.allows_folder(None), are_allowed)
            }
            (Verb::Edit(glob), Verb::Edit(other)) => covers(glob, other),
            _ => false,
        }
    }

    fn allows_folder(&self, folder: Option<&String>) -> bool {
        let fits = |globs: &Vec<String>| folder.is_some_and(|folder| globs.iter().any(|glob| covers(glob, folder)));
        self.conditions.get(FOLDER).is_none_or(fits)
    }

    fn local(verb: Verb) -> Self {
        Self { verb, hosts: None, path: None, conditions: BTreeMap::new() }
    }
}

/// A relative glob stays within the workspace.
fn covers(glob: &str, path: &str) -> bool {
    glob.starts_with('/') == path.starts_with('/') && path_covers(glob, path)
}

/// An empty word is spelt as a zero byte, which no word can hold.
fn words_of(exec: &Exec) -> Vec<String> {
    exec.words().map(|word| encode(if word.is_empty() { b"\0" } else { word.as_bytes() })).collect()
}
