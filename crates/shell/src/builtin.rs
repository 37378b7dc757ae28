//! The commands that change the shell itself.

use std::rc::Rc;

use crate::arguments::Arguments;
use crate::hole::{self, Kind};
use crate::limit::Result;
use crate::reader::Reader;
use crate::simple::Call;
use crate::syntax;
use crate::world::{Field, Outcome, POSITIONAL, Variable, World, join, unknown_folder};

/// How many of the folders that a glob matches `cd` is followed into.
const MOST_FOLDERS: usize = 4;
const MOST_SAVED: usize = 32;

impl Reader<'_> {
    pub(crate) fn builtin(&mut self, arguments: &Arguments, call: Call) -> Result<Option<Outcome>> {
        let mut after = call.world.clone();
        let names = arguments.texts().filter(|name| syntax::is_name(name));
        match call.name {
            "cd" | "pushd" | "popd" => return self.change_folder(arguments, call).map(Some),
            "exit" => return Ok(Some(Outcome::default())),
            "break" | "continue" | "return" => {
                if call.name == "return" { &mut self.returned } else { &mut self.broken }.push(after);
                return Ok(Some(Outcome::default()));
            }
            "true" | ":" => return Ok(Some(Outcome::passed(vec![after]))),
            "unset" if !arguments.has("-f") => {
                for name in names {
                    after.set(name, Vec::new(), false)?;
                }
            }
            "shift" => {
                let count = arguments.texts().next().map_or(Some(1), |count| count.parse::<usize>().ok());
                let values = after.get(POSITIONAL).map(|variable| &variable.values);
                let values = values.filter(|values| values.iter().all(|value| !value.text.contains(hole::is_wild)));
                let rest = values.zip(count).and_then(|(values, count)| values.get(count..));
                self.budget.text(rest.unwrap_or_default().iter().map(|value| value.text.len() + 32).sum())?;
                after.put(POSITIONAL, rest.map(|rest| Variable { values: rest.into(), is_exported: false }));
            }
            "set" if !arguments.operands.is_empty() => {
                after.set(POSITIONAL, arguments.operands.iter().map(|it| it.field.clone()).collect(), false)?;
            }
            "read" | "mapfile" | "readarray" | "getopts" => {
                let names: Vec<_> = names.chain(arguments.value("-a")).collect();
                let line = call.input.map(str::trim).filter(|line| names.len() == 1 && !line.contains('\n'));
                let value = line.map_or_else(|| hole::derived(call.input).blank().into(), str::to_owned);
                for name in if names.is_empty() { vec!["REPLY"] } else { names } {
                    self.budget.text(value.len())?;
                    after.set(name, vec![Field::plain(&value)], false)?;
                }
            }
            "printf" if let Some(name) = arguments.value("-v") => after.put(name, None),
            "let" => arguments.texts().filter_map(|text| text.split_once('=')).for_each(|it| after.put(it.0, None)),
            name if self.facts.declares(name) => {
                self.declare(&[&[Field::plain(name)], call.fields].concat(), call.world, &mut after)?;
            }
            _ => return Ok(None),
        }
        Ok(Some(Outcome::either(&after, String::new())))
    }

    /// `after` already holds the assignments that were written as such.
    pub(crate) fn declare(&mut self, fields: &[Field], before: &World, after: &mut World) -> Result<()> {
        let Some((program, operands)) = fields.split_first() else { return Ok(()) };
        let has = |letters: &[char]| operands.iter().any(|it| it.text.starts_with('-') && it.text.contains(letters));
        let exports = program.text == "export" || has(&['x']);
        // References and changes of case make the value something other than what is written.
        let is_altered = has(&['n', 'l', 'u', 'i', 'A']);
        for operand in operands {
            let (name, value) = operand.text.split_once('=').map_or((&*operand.text, None), |it| (it.0, Some(it.1)));
            if !syntax::is_name(name) {
                continue;
            }
            self.budget.step()?;
            if !matches!(&*program.text, "export" | "readonly") {
                self.hidden.push((name.into(), before.get(name).cloned()));
            }
            let is_assigned = after.get(name) != before.get(name) || after.text(name) == value;
            match (value, after.get(name).cloned()) {
                _ if is_altered => after.put(name, None),
                (Some(value), _) if !is_assigned => after.set(name, vec![Field::plain(value)], exports)?,
                (_, Some(variable)) if exports => after.put(name, Some(Variable { is_exported: true, ..variable })),
                _ => {}
            }
        }
        Ok(())
    }

    fn change_folder(&mut self, arguments: &Arguments, call: Call) -> Result<Outcome> {
        let mut after = call.world.clone();
        let named = |name| Field::plain(call.world.text(name).map_or_else(|| Kind::Any.blank().into(), str::to_owned));
        let operand = arguments.operands.first().map(|operand| operand.field);
        let target = match (call.name, operand) {
            ("cd", None) => named("HOME"),
            ("popd", _) | ("pushd", None) => {
                let folder = after.saved.pop().filter(|_| call.fields.is_empty()).unwrap_or_else(unknown_folder);
                Field::plain(folder.to_string_lossy())
            }
            (_, Some(field)) if field.text == "-" => named("OLDPWD"),
            (_, field) => field.cloned().unwrap_or_default(),
        };
        if call.name == "pushd" {
            after.saved.push(call.world.folder.clone());
            after.saved.drain(..after.saved.len().saturating_sub(MOST_SAVED));
        }
        after.set("OLDPWD", vec![Field::plain(call.world.folder.to_string_lossy())], false)?;
        after.put("PWD", None);
        let mut outcome = Outcome::default();
        let mut folders = self.logical_paths(&target, call.world)?;
        if folders.is_empty() {
            folders.push(unknown_folder().to_path_buf());
        }
        // What stands for many folders is taken to name one that is there.
        let is_sampled = target.text.starts_with(|c| matches!(Kind::of(c), Some(Kind::Path | Kind::Found)));
        let has_odd_option = arguments.options.iter().any(|option| !matches!(&*option.name, "-L" | "-P"));
        for folder in folders.into_iter().take(MOST_FOLDERS) {
            let is_there = is_sampled || self.place.is_folder(&folder)?;
            if !is_there || arguments.operands.len() > 1 || has_odd_option {
                join(&mut outcome.failed, [call.world.clone()]);
            }
            let folder = if arguments.has("-P") { self.place.resolve(&folder)? } else { folder };
            join(
                &mut outcome.passed,
                [{
                    let mut after = after.clone();
                    after.folder = Rc::new(folder);
                    after
                }],
            );
        }
        Ok(outcome)
    }

    /// The world that an option such as `git -C` moves the program to.
    pub(crate) fn moved(&self, arguments: &Arguments, world: &World) -> Result<Option<World>> {
        let mut moved: Option<World> = None;
        for option in arguments.options.iter().filter(|it| it.is_leading && arguments.syntax.folder.has(&it.name)) {
            moved = Some(self.enter(option.value.unwrap_or("."), moved.as_ref().unwrap_or(world))?);
        }
        Ok(moved)
    }

    pub(crate) fn enter(&self, folder: &str, world: &World) -> Result<World> {
        let mut moved = world.clone();
        let path = self.paths(&Field::plain(folder), world)?.into_iter().next();
        moved.folder = path.map_or_else(unknown_folder, Rc::new);
        Ok(moved)
    }
}
