//! One plain command: its assignments, its redirections, and which kind of program it names.

use std::path::PathBuf;

use crate::arguments::Arguments;
use crate::hole::{self, Kind};
use crate::limit::Result;
use crate::reader::Reader;
use crate::syntax::{self, Direction, Expansion, Node, Part, Redirect, Word};
use crate::walk::Input;
use crate::world::{Field, Outcome, World};
use crate::{Command, glob};

/// A program with what it is given.
#[derive(Clone, Copy)]
pub(crate) struct Call<'a> {
    /// The name that its facts are filed under.
    pub name: &'a str,
    pub fields: &'a [Field],
    pub world: &'a World,
    pub input: Input<'a>,
}

#[derive(Default)]
struct Redirections {
    /// Holds the paths and the dangers.
    command: Command,
    /// `Some(None)` is input from a file.
    input: Option<Option<String>>,
    /// Where standard output goes, if not onward.
    output: Option<Vec<PathBuf>>,
}

impl Reader<'_> {
    pub(crate) fn simple(&mut self, words: &[Word], to: &[Redirect], world: &World, input: Input) -> Result<Outcome> {
        let listeners = self.listeners.len();
        let (assignments, words) = words.split_at(words.iter().take_while(|word| assigned(word).is_some()).count());
        self.subscripts(assignments, words, world, input)?;
        if words.first().and_then(|word| syntax::bare(word)).is_some_and(|name| self.facts.declares(name)) {
            return self.declaration(words, to, world, input);
        }
        let fields = self.fields(words, world, input)?;
        let mut inside = world.clone();
        for word in assignments {
            self.assign(word, !fields.is_empty(), &mut inside, input)?;
        }
        let Redirections { command, input: redirected, output } = self.redirections(to, world, input)?;
        let input = redirected.as_ref().map_or(input, Option::as_deref);
        let mut outcome = if fields.is_empty() {
            self.add_if_touching(command, world)?;
            // `$(<file)` prints the file.
            Outcome::either(&inside, redirected.iter().flat_map(|_| [hole::derived(input).blank()]).collect())
        } else {
            let mut outcome = self.named(&fields, command, &inside, input)?;
            for (name, _) in assignments.iter().filter_map(|word| assigned(word)) {
                outcome.each().for_each(|after| after.put(name, world.get(name).cloned()));
            }
            outcome
        };
        self.deliver(&mut outcome, output, listeners, world)?;
        Ok(outcome)
    }

    pub(crate) fn redirected(&mut self, node: &Node, to: &[Redirect], world: &World, input: Input) -> Result<Outcome> {
        let listeners = self.listeners.len();
        let Redirections { command, input: redirected, output } = self.redirections(to, world, input)?;
        self.add_if_touching(command, world)?;
        let input = redirected.as_ref().map_or(input, Option::as_deref);
        let mut outcome = self.walk(node, std::slice::from_ref(world), input)?;
        self.deliver(&mut outcome, output, listeners, world)?;
        Ok(outcome)
    }

    /// `export` and its kin, whose operands are assignments and so are not split.
    fn declaration(&mut self, words: &[Word], to: &[Redirect], world: &World, input: Input) -> Result<Outcome> {
        let (mut after, mut fields) = (world.clone(), Vec::<Field>::new());
        for word in words {
            let Some((name, _)) = assigned(word) else {
                fields.extend(self.fields(std::slice::from_ref(word), &after, input)?);
                continue;
            };
            self.assign(word, false, &mut after, input)?;
            let values = after.get(name).into_iter().flat_map(|variable| variable.values.iter());
            let values: Vec<_> = values.map(|value| &*value.text).collect();
            fields.push(Field::plain(format!("{name}={}", values.join(" "))));
        }
        let command = self.redirections(to, world, input)?.command;
        let command = self.describe(&fields, command, world)?;
        self.add(command)?;
        self.declare(&fields, world, &mut after)?;
        Ok(Outcome::passed(vec![after]))
    }

    fn assign(&mut self, word: &Word, exports: bool, world: &mut World, input: Input) -> Result<()> {
        let Some((name, target)) = assigned(word) else { return Ok(()) };
        let old = world.get(name).map(|variable| variable.values.clone());
        let old = || old.map_or_else(|| vec![Field::plain(Kind::Any.blank())], |values| values.to_vec());
        let values = if let [_, Part::Expansion { what: Expansion::Array(words), .. }] = word.as_slice() {
            let new = self.fields(words, world, input)?;
            if target.ends_with('+') { [old(), new].concat() } else { new }
        } else {
            // A target with a subscript may end at an expansion, which must be read too.
            let new = self.joined(word, target.chars().count() + usize::from(!target.contains('[')), world, input)?;
            match target.strip_prefix(name) {
                Some("") => vec![new],
                Some("+") => vec![Field::plain(old().into_iter().next().unwrap_or_default().text + &new.text)],
                _ => vec![Field::plain(hole::derived([&*new.text]).blank())],
            }
        };
        self.budget.text(values.iter().map(|value| value.text.len() + size_of::<Field>()).sum())?;
        world.set(name, values, exports)
    }

    fn redirections(&mut self, redirects: &[Redirect], world: &World, input: Input) -> Result<Redirections> {
        let mut all = Redirections::default();
        all.command.is_whole = true;
        for Redirect { direction, is_standard, target } in redirects {
            if *direction == Direction::Text {
                let text = self.joined(target, 0, world, input)?.text;
                all.input = Some(Some(if text.ends_with('\n') { text } else { text + "\n" }));
                continue;
            }
            for field in self.fields(std::slice::from_ref(target), world, input)? {
                let is_descriptor = field.text.chars().all(|c| c.is_ascii_digit() || c == '-');
                if *direction == Direction::Duplicate && is_descriptor {
                    continue;
                }
                all.command.is_whole &= hole::is_known(&field.text);
                all.command.fetches |= self.facts.paths.network.matches(&field.text);
                let paths = self.paths(&field, world)?;
                if *direction == Direction::Read {
                    all.input = if *is_standard { Some(self.contents(&field, world, input)?) } else { all.input };
                    self.note_reads(paths, &field, &mut all.command);
                } else {
                    self.overwrite(&paths, &mut all.command)?;
                    self.note_writes(&paths, &field, &mut all.command)?;
                    if *is_standard && field.text != "/dev/stdout" {
                        all.output = Some(paths);
                    }
                }
            }
        }
        all.command.is_whole &= all.command.dangers.is_empty();
        Ok(all)
    }

    /// Hands a command's output to the files and the `>(…)` that take it.
    fn deliver(&mut self, done: &mut Outcome, to: Option<Vec<PathBuf>>, listeners: usize, world: &World) -> Result<()> {
        for listener in self.listeners.split_off(listeners.min(self.listeners.len())) {
            self.subshell(&listener, world, Some(&done.output))?;
        }
        if let Some(files) = to
            && hole::is_download(&std::mem::take(&mut done.output))
        {
            self.downloads.extend(files.into_iter().filter(|file| !self.facts.paths.sinks.covers(file)));
        }
        Ok(())
    }

    fn add_if_touching(&mut self, command: Command, world: &World) -> Result<()> {
        if command != (Command { is_whole: true, ..Command::default() }) {
            let command = self.describe(&[], command, world)?;
            self.add(command)?;
        }
        Ok(())
    }

    /// Runs a function of that name if there is one. It is judged as a program too, as the definition may not hold.
    fn named(&mut self, fields: &[Field], command: Command, world: &World, input: Input) -> Result<Outcome> {
        let outcome = self.run(fields, command, world, input)?;
        let Some((program, arguments)) = fields.split_first() else { return Ok(outcome) };
        let Some(function) = self.functions.get_mut(&program.text) else { return Ok(outcome) };
        function.unused_in = None;
        let body = function.body.clone();
        self.call(&body, arguments, world, input)
    }

    fn describe(&self, fields: &[Field], mut command: Command, world: &World) -> Result<Command> {
        self.budget.step()?;
        self.budget.words(fields.len())?;
        self.budget.text(world.folder.as_os_str().len())?;
        if let Some((program, arguments)) = fields.split_first() {
            command.program = self.show(base_name(&program.text))?;
            command.arguments = arguments.iter().map(|field| self.show(&field.text)).collect::<Result<_>>()?;
        }
        command.folder = world.known_folder();
        command.is_whole &= command.folder.is_some() && fields.iter().all(|field| hole::is_known(&field.text));
        Ok(command)
    }

    /// Judges a program with its arguments. `command` holds what the redirections gave.
    pub(crate) fn run(&mut self, fields: &[Field], command: Command, world: &World, input: Input) -> Result<Outcome> {
        let mut command = self.describe(fields, command, world)?;
        let Some((program, fields)) = fields.split_first() else { return Ok(Outcome::either(world, String::new())) };
        let base = base_name(&program.text);
        let is_pattern = program.is_glob && base.contains(glob::is_special) && !matches!(base, "[" | "[[" | "((");
        self.budget.text(input.map_or(0, str::len) / 8)?;
        if hole::is_download(base) || (program.text.contains('/') && self.is_downloaded(program, world)?) {
            command.flag_unsaid("run-download");
        } else if !hole::is_known(base) || is_pattern {
            command.unresolved = Some("the name of the program is not known");
        }
        let variable = command.program.trim_start_matches(['$', '{']).split([':', '-', '}']).next().unwrap_or_default();
        let base = if !hole::is_known(base) && self.facts.outputs.variables.shell.has(variable) { "sh" } else { base };
        let call = Call { name: &self.facts.filed_name(base), fields, world, input };
        let outcome = if call.name == "find" {
            self.find(call, command)
        } else if let Some(wrapped) = self.facts.unwrap(call) {
            self.wrapper(&wrapped, call, command)
        } else if let Some(interpreter) = self.facts.interpreter(call.name) {
            self.interpreter(interpreter, call, command)
        } else {
            self.program(call, command)
        }?;
        // `/bin/cd` is no builtin, and leaves the shell where it is.
        Ok(if call.name == program.text { outcome } else { Outcome::either(world, outcome.output) })
    }

    /// A program that runs no other command of the line.
    pub(crate) fn program(&mut self, call: Call, mut command: Command) -> Result<Outcome> {
        let arguments = Arguments::parse(call.fields, self.facts.syntax(call.name));
        let moved = self.moved(&arguments, call.world)?;
        let there = Call { world: moved.as_ref().unwrap_or(call.world), ..call };
        self.apply_rules(&arguments, there, &mut command)?;
        self.statements(&arguments, there, &mut command)?;
        let kind = self.files(&arguments, there, &mut command)?;
        self.requests(&arguments, there, &mut command)?;
        command.is_whole &= command.dangers.is_empty() || !(call.world.has_exports() || call.world.is_remote);
        self.add(command)?;
        match self.builtin(&arguments, call)? {
            Some(outcome) => Ok(outcome),
            None => Ok(Outcome::either(call.world, self.output(&arguments, there, kind)?)),
        }
    }
}

impl Command {
    /// Adds a danger that the command's own words do not show.
    pub(crate) fn flag_unsaid(&mut self, danger: &'static str) {
        self.dangers.insert(danger);
        self.is_whole = false;
    }
}

pub(crate) fn base_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// The variable that a word assigns, and all that stands before the `=`.
fn assigned(word: &[Part]) -> Option<(&str, &str)> {
    let Some(Part::Bare(start)) = word.first() else { return None };
    let closes = |part: &Part| matches!(part, Part::Bare(text) if text.contains("]=") || text.contains("]+="));
    let is_indexed = || start.contains('[') && word.iter().any(closes);
    let target = start.split_once('=').map(|(target, _)| target).or_else(|| is_indexed().then_some(start))?;
    let name = target.split_once('[').map_or(target.strip_suffix('+').unwrap_or(target), |(name, _)| name);
    syntax::is_name(name).then_some((name, target))
}
