//! The expression of `find`, and which of its actions a path reaches.

use std::path::{Path, PathBuf};

use crate::glob;
use crate::limit::{Budget, Result};
use crate::simple::base_name;
use crate::world::Field;

const ACTIONS: &str = "-delete -print -print0 -printf -ls -exec -execdir -ok -okdir";
const WITHOUT_VALUE: &str = "-empty -prune -true -false -depth -d -xdev -mount -follow -daystart -noleaf -quit \
    -readable -writable -executable -nouser -nogroup -ignore_readdir_race";

pub(crate) enum Test<'a> {
    Any(Vec<Test<'a>>),
    All(Vec<Test<'a>>),
    Not(Box<Test<'a>>),
    Plain(&'a str, &'a str),
    Action(usize),
}

#[derive(Default)]
pub(crate) struct Search<'a> {
    rest: &'a [Field],
    pub actions: Vec<(&'a str, &'a [Field])>,
    least_depth: usize,
    most_depth: Option<usize>,
}

/// One path on trial.
struct Probe<'a> {
    shown: &'a str,
    is_folder: bool,
    /// The actions that it may reach, and whether it surely does.
    reached: Vec<(usize, bool)>,
    is_pruned: bool,
}

impl<'a> Search<'a> {
    pub(crate) fn parse(fields: &'a [Field], budget: &Budget) -> Result<(Self, Test<'a>)> {
        let mut search = Self { rest: fields, ..Self::default() };
        let mut test = search.any(budget)?;
        if search.actions.is_empty() {
            search.actions.push(("-print", &[]));
            test = Test::All(vec![test, Test::Action(0)]);
        }
        Ok((search, test))
    }

    fn eat(&mut self, words: &[&str]) -> bool {
        let is_next = self.rest.first().is_some_and(|next| words.contains(&&*next.text));
        is_next && self.next().is_some()
    }

    fn next(&mut self) -> Option<&'a str> {
        self.rest.split_off_first().map(|field| &*field.text)
    }

    fn any(&mut self, budget: &Budget) -> Result<Test<'a>> {
        let (mut any, mut all) = (Vec::new(), Vec::new());
        while !self.rest.is_empty() && !self.eat(&[")"]) {
            if self.eat(&["-o", "-or"]) {
                any.push(Test::All(std::mem::take(&mut all)));
            } else if self.eat(&[","]) {
                all.push(Test::Plain("-false", ""));
                any.push(Test::All(std::mem::take(&mut all)));
            } else if !self.eat(&["-a", "-and"]) {
                all.push(self.one(budget)?);
            }
        }
        any.push(Test::All(all));
        Ok(Test::Any(any))
    }

    fn one(&mut self, budget: &Budget) -> Result<Test<'a>> {
        let _level = budget.descend()?;
        let is_in = |list: &str, name| list.split_whitespace().any(|known| known == name);
        Ok(match self.next().unwrap_or_default() {
            "!" | "-not" => Test::Not(Box::new(self.one(budget)?)),
            "(" => self.any(budget)?,
            name if is_in(ACTIONS, name) => {
                let start = self.rest;
                let (mut length, mut last) = (0, "");
                while matches!(name, "-exec" | "-execdir" | "-ok" | "-okdir")
                    && let Some(word) = self.next()
                {
                    if word == ";" || (word == "+" && last == "{}") {
                        break;
                    }
                    (length, last) = (length + 1, word);
                }
                if name == "-printf" {
                    self.next();
                }
                self.actions.push((name, start.get(..length).unwrap_or_default()));
                Test::Action(self.actions.len() - 1)
            }
            name if is_in(WITHOUT_VALUE, name) || !name.starts_with('-') => Test::Plain(name, ""),
            name => {
                let value = self.next().unwrap_or_default();
                match name {
                    "-mindepth" => self.least_depth = value.parse().unwrap_or(0),
                    "-maxdepth" => self.most_depth = value.parse().ok(),
                    _ => {}
                }
                Test::Plain(name, value)
            }
        })
    }

    /// Goes down from the root to `part`, unless a folder on the way is pruned.
    pub(crate) fn reached(&self, test: &Test, root: &str, part: &Path, is_folder: bool) -> Vec<(usize, bool)> {
        let mut shown = PathBuf::from(root);
        let mut names = part.iter().peekable();
        for depth in 0..=self.most_depth.unwrap_or(usize::MAX) {
            let (text, is_folder) = (shown.to_string_lossy(), is_folder || names.peek().is_some());
            let mut probe = Probe { shown: &text, is_folder, reached: Vec::new(), is_pruned: false };
            if depth >= self.least_depth {
                probe.passes(test, true);
            }
            match names.next() {
                None => return probe.reached,
                Some(_) if probe.is_pruned => break,
                Some(name) => shown.push(name),
            }
        }
        Vec::new()
    }
}

impl Probe<'_> {
    /// `None` if it depends on what only the disk knows.
    fn passes(&mut self, test: &Test, mut is_sure: bool) -> Option<bool> {
        match test {
            Test::Not(test) => self.passes(test, is_sure).map(|passes| !passes),
            Test::Action(action) => {
                self.reached.push((*action, is_sure));
                None
            }
            Test::Any(tests) | Test::All(tests) => {
                let decisive = matches!(test, Test::Any(_));
                let mut result = Some(!decisive);
                for test in tests {
                    match self.passes(test, is_sure) {
                        Some(passes) if passes == decisive => return Some(decisive),
                        Some(_) => {}
                        None => (result, is_sure) = (None, false),
                    }
                }
                result
            }
            Test::Plain(name, value) => self.passes_plain(name, value, is_sure),
        }
    }

    fn passes_plain(&mut self, name: &str, value: &str, is_sure: bool) -> Option<bool> {
        let base = base_name(self.shown.trim_end_matches('/'));
        Some(match name {
            "-name" => glob::matches(value, base),
            "-iname" => glob::matches(&value.to_lowercase(), &base.to_lowercase()),
            "-path" | "-wholename" => glob::matches(value, self.shown),
            "-ipath" | "-iwholename" => glob::matches(&value.to_lowercase(), &self.shown.to_lowercase()),
            "-regex" | "-iregex" => {
                let mut words = value.split(|c: char| !c.is_alphanumeric()).filter(|word| word.len() > 1).peekable();
                return (words.peek().is_some() && !words.any(|word| self.shown.contains(word))).then_some(false);
            }
            "-type" | "-xtype" => value.contains(if self.is_folder { 'd' } else { 'f' }),
            "-size" if value.trim_end_matches('c') == "0" => false,
            "-empty" | "-false" | "-lname" => false,
            "-prune" => {
                self.is_pruned |= is_sure;
                true
            }
            "-true" | "-depth" | "-mindepth" | "-maxdepth" | "-xdev" | "-mount" | "-regextype" => true,
            _ => return None,
        })
    }
}
