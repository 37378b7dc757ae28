//! What is gathered while one line is read.

use std::collections::{BTreeMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;
use std::rc::Rc;

use crate::facts::{FACTS, Facts};
use crate::hole::{self, Holes};
use crate::limit::{Budget, COMMANDS, LENGTH, Result, SYNTAX, Stop};
use crate::place::Place;
use crate::syntax::{self, Node};
use crate::world::{Variable, World};
use crate::{Command, Surroundings};

pub(crate) struct Reader<'a> {
    pub facts: &'static Facts,
    pub budget: &'a Budget,
    pub place: Place<'a>,
    pub holes: Holes,
    pub functions: BTreeMap<String, Function>,
    /// Files that the line fills with a download.
    pub downloads: HashSet<PathBuf>,
    /// Each `>(…)` that waits for its command's output.
    pub listeners: Vec<Rc<Node>>,
    /// What `local` hid, to put back when the function ends.
    pub hidden: Vec<(String, Option<Variable>)>,
    /// The worlds that `break` and `continue` left in.
    pub broken: Vec<World>,
    pub returned: Vec<World>,
    commands: Vec<(u64, Command)>,
}

pub(crate) struct Function {
    pub body: Rc<Node>,
    /// Where it was defined, until it is called.
    pub unused_in: Option<World>,
}

pub(crate) fn read(line: &str, around: &Surroundings) -> Result<Vec<Command>> {
    LENGTH.check(line.len())?;
    // Shells differ on whether a NUL ends the line or is dropped.
    if line.contains('\0') {
        return Err(SYNTAX);
    }
    let budget = Budget::default();
    let node = syntax::parse(&line.chars().map(hole::admit).collect::<String>(), &budget)?;
    let mut reader = Reader {
        facts: FACTS.as_ref().map_err(|_| Stop("the built-in rules do not load"))?,
        budget: &budget,
        place: Place::new(around, &budget),
        holes: Holes::default(),
        functions: BTreeMap::new(),
        downloads: HashSet::new(),
        listeners: Vec::new(),
        hidden: Vec::new(),
        broken: Vec::new(),
        returned: Vec::new(),
        commands: Vec::new(),
    };
    reader.walk(&node, &[World::new(around)], None)?;
    // The shell may outlive the line, and a later line may call what this one only defines.
    while let Some((body, world)) = reader.functions.values_mut().find_map(Function::take_unused) {
        reader.walk(&body, &[world], None)?;
    }
    let mut commands: Vec<_> = reader.commands.into_iter().map(|(_, command)| command).collect();
    for command in &mut commands {
        command.is_whole &= command.unresolved.is_none();
    }
    if commands.is_empty() && !matches!(&node, Node::Sequence(nodes) if nodes.is_empty()) {
        commands.push(Command { folder: Some(around.folder.to_owned()), ..Command::default() });
    }
    Ok(commands)
}

impl Function {
    fn take_unused(&mut self) -> Option<(Rc<Node>, World)> {
        self.unused_in.take().map(|world| (self.body.clone(), world))
    }
}

impl Reader<'_> {
    pub(crate) fn count(&self) -> usize {
        self.commands.len()
    }

    pub(crate) fn add(&mut self, command: Command) -> Result<usize> {
        let mut hasher = DefaultHasher::new();
        (&command.program, &command.arguments, &command.folder, &command.reads, &command.writes).hash(&mut hasher);
        self.commands.push((hasher.finish(), command));
        COMMANDS.check(self.count()).map(|()| self.count() - 1)
    }

    pub(crate) fn amend(&mut self, index: usize, change: impl FnOnce(&mut Command)) {
        if let Some((_, command)) = self.commands.get_mut(index) {
            change(command);
        }
    }

    /// Reads the same text again, and keeps only the commands that are new since the one at `first`.
    pub(crate) fn again<T>(&mut self, first: usize, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let before = self.count();
        let result = read(self)?;
        if first < before {
            let mut new = self.commands.split_off(before);
            new.retain(|command| !self.commands.get(first..).unwrap_or_default().contains(command));
            self.commands.append(&mut new);
        }
        Ok(result)
    }

    pub(crate) fn show(&self, text: &str) -> Result<String> {
        self.budget.text(text.len())?;
        self.holes.show(text, self.budget)
    }
}
