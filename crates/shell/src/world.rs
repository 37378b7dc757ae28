//! The shell's state. After a branch, or a `cd` that may fail, there are several worlds, and each is followed.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::rc::Rc;

use crate::Surroundings;
use crate::hole::{self, Kind};
use crate::limit::{Result, VARIABLES};

/// Beyond this, worlds are merged and what they differ in becomes unknown.
const MOST_WORLDS: usize = 8;
/// The variable that holds `$1`, `$2` and so on.
pub(crate) const POSITIONAL: &str = "@";

/// A word after expansion. It may hold holes.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Field {
    pub text: String,
    pub is_glob: bool,
}

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Variable {
    pub values: Rc<[Field]>,
    pub is_exported: bool,
}

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct World {
    /// It may hold holes, and is not absolute if it starts with one.
    pub folder: Rc<PathBuf>,
    /// What `pushd` saved.
    pub saved: Vec<Rc<PathBuf>>,
    /// On another machine or in a container, where no path is a local one.
    pub is_remote: bool,
    variables: Rc<BTreeMap<Rc<str>, Variable>>,
}

/// The worlds after a command, by its status, and what it printed.
#[derive(Default)]
pub(crate) struct Outcome {
    pub passed: Vec<World>,
    pub failed: Vec<World>,
    pub output: String,
}

impl Field {
    pub(crate) fn plain(text: impl Into<String>) -> Self {
        Self { text: text.into(), is_glob: false }
    }
}

impl World {
    pub(crate) fn new(around: &Surroundings) -> Self {
        let home = Variable { values: [Field::plain(around.home.to_string_lossy())].into(), is_exported: true };
        let variables = Rc::new([("HOME".into(), home)].into());
        Self { folder: Rc::new(around.folder.to_owned()), saved: Vec::new(), is_remote: false, variables }
    }

    pub(crate) fn remote() -> Self {
        Self { folder: unknown_folder(), saved: Vec::new(), is_remote: true, variables: Rc::default() }
    }

    /// What a new shell starts with.
    pub(crate) fn child(&self) -> Self {
        let mut child = Self { saved: Vec::new(), ..self.clone() };
        Rc::make_mut(&mut child.variables).retain(|_, variable| variable.is_exported);
        child
    }

    pub(crate) fn known_folder(&self) -> Option<PathBuf> {
        hole::is_known(&self.folder.to_string_lossy()).then(|| self.folder.to_path_buf())
    }

    /// Whether the line has given its programs a variable, which may say what they act on.
    pub(crate) fn has_exports(&self) -> bool {
        self.variables.iter().any(|(name, variable)| variable.is_exported && &**name != "HOME")
    }

    pub(crate) fn get(&self, name: &str) -> Option<&Variable> {
        self.variables.get(name)
    }

    pub(crate) fn text(&self, name: &str) -> Option<&str> {
        Some(&self.get(name)?.values.first()?.text)
    }

    pub(crate) fn set(&mut self, name: &str, values: Vec<Field>, exports: bool) -> Result<()> {
        let is_exported = exports || self.get(name).is_some_and(|variable| variable.is_exported);
        self.put(name, Some(Variable { values: values.into(), is_exported }));
        VARIABLES.check(self.variables.len())
    }

    /// With `None`, the variable is unknown from here on.
    pub(crate) fn put(&mut self, name: &str, variable: Option<Variable>) {
        let variables = Rc::make_mut(&mut self.variables);
        match variable {
            Some(variable) => variables.insert(name.into(), variable),
            None => variables.remove(name),
        };
    }

    /// Keeps only what the two agree on.
    pub(crate) fn blur(&mut self, other: &Self) {
        if self.folder != other.folder {
            self.folder = unknown_folder();
        }
        if self.saved != other.saved {
            self.saved.clear();
        }
        Rc::make_mut(&mut self.variables).retain(|name, mine| {
            let Some(theirs) = other.get(name) else { return false };
            if mine != theirs {
                let firsts = mine.values.first().into_iter().chain(theirs.values.first());
                let kind = hole::derived(firsts.map(|field| field.text.get(..4).unwrap_or_default()));
                mine.values = [Field::plain(kind.blank())].into();
            }
            true
        });
    }
}

pub(crate) fn unknown_folder() -> Rc<PathBuf> {
    Rc::new(Kind::Any.blank().to_string().into())
}

pub(crate) fn join(worlds: &mut Vec<World>, more: impl IntoIterator<Item = World>) {
    for world in more {
        if worlds.contains(&world) {
            continue;
        }
        if worlds.len() < MOST_WORLDS {
            worlds.push(world);
        } else if let Some(like) = worlds.iter_mut().min_by_key(|like| like.folder != world.folder) {
            like.blur(&world);
        }
    }
}

impl Outcome {
    /// A command that leaves the shell as it was, and may fail.
    pub(crate) fn either(world: &World, output: String) -> Self {
        Self { passed: vec![world.clone()], failed: vec![world.clone()], output }
    }

    pub(crate) fn passed(worlds: Vec<World>) -> Self {
        Self { passed: worlds, ..Self::default() }
    }

    pub(crate) fn worlds(&self) -> Vec<World> {
        let mut worlds = self.passed.clone();
        join(&mut worlds, self.failed.iter().cloned());
        worlds
    }

    pub(crate) fn each(&mut self) -> impl Iterator<Item = &mut World> {
        self.passed.iter_mut().chain(&mut self.failed)
    }

    /// Adds what may have happened instead.
    pub(crate) fn or(&mut self, other: Self) {
        join(&mut self.passed, other.passed);
        join(&mut self.failed, other.failed);
        if self.output != other.output {
            self.output.extend([Kind::Any.blank(), '\n']);
            self.output.push_str(&other.output);
        }
    }
}
