//! Shells and other programs that run a text. A shell's text is read; another's matters only if it is a download.

use serde::Deserialize;

use crate::Command;
use crate::arguments::{Arguments, Syntax};
use crate::hole::{self, Kind};
use crate::limit::{Result, SYNTAX};
use crate::reader::Reader;
use crate::simple::Call;
use crate::syntax;
use crate::walk::Input;
use crate::words::Words;
use crate::world::{Field, Outcome, POSITIONAL, World};

const UNKNOWN_TEXT: &str = "the text that it runs is not known";

#[derive(Deserialize, Default)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Interpreter {
    #[serde(flatten)]
    pub syntax: Syntax,
    text: Words,
    input: Words,
    unless: Words,
    shell: bool,
    stays: bool,
    separated: bool,
}

impl Reader<'_> {
    pub(crate) fn interpreter(&mut self, it: &Interpreter, call: Call, mut command: Command) -> Result<Outcome> {
        let (options, operands) = it.split(call.fields);
        let has_text = options.has_any(&it.text);
        let (mut input, mut arguments) = (call.input, operands.get(1..).unwrap_or_default());
        let text = match operands.first() {
            _ if options.has_any(&it.unless) => None,
            _ if has_text && let Some(text) = options.values(&it.text).last() => Some(text.to_owned()),
            Some(text) if has_text => {
                arguments = operands.get(2..).unwrap_or_default();
                Some(text.text.clone())
            }
            Some(file) if !options.has_any(&it.input) => {
                let text = self.contents(file, call.world, input)?;
                input = input.filter(|_| !self.facts.paths.input.has(&file.text));
                if it.stays {
                    self.note_reads(self.paths(file, call.world)?, file, &mut command);
                }
                text
            }
            _ => {
                arguments = operands;
                input.take().map(str::to_owned)
            }
        };
        let Some(text) = text.as_deref().filter(|_| it.shell) else {
            match text {
                Some(text) if runs_download(&text) => command.flag_unsaid("run-download"),
                Some(text) if hole::is_download(&text) => command.unresolved = Some(UNKNOWN_TEXT),
                _ => {}
            }
            return self.program(call, command);
        };
        let _level = self.budget.descend()?;
        command.is_whole &= has_text;
        let index = self.add(command)?;
        if it.stays {
            return self.script(text, index, call.world, input);
        }
        let mut world = call.world.child();
        world.set(POSITIONAL, arguments.to_vec(), false)?;
        if let Some(name) = operands.get(1).filter(|_| has_text) {
            world.set("0", vec![Field::clone(name)], false)?;
        }
        Ok(Outcome::either(call.world, self.script(text, index, &world, input)?.output))
    }

    /// Reads the text that the command at `index` hands to a shell.
    pub(crate) fn script(&mut self, text: &str, index: usize, world: &World, input: Input) -> Result<Outcome> {
        let kind = Kind::worst(text);
        if runs_download(text) {
            self.amend(index, |command| command.flag_unsaid("run-download"));
        } else if kind >= Some(Kind::Any) {
            self.amend(index, |command| command.unresolved = Some(UNKNOWN_TEXT));
        }
        let is_opaque = |line: &str| line.trim().chars().all(|c| hole::is_wild(c) || Kind::of(c) == Some(Kind::Setup));
        if text.lines().all(is_opaque) {
            return Ok(Outcome::either(world, kind.iter().map(|_| hole::derived([text]).blank()).collect()));
        }
        match syntax::parse(&text.replace('\0', ""), self.budget) {
            Ok(node) => self.walk(&node, std::slice::from_ref(world), input),
            Err(SYNTAX) => {
                self.amend(index, |command| command.unresolved = Some("the text that it runs does not parse"));
                Ok(Outcome::either(world, Kind::Any.blank().into()))
            }
            Err(stop) => Err(stop),
        }
    }
}

/// Whether a download stands where a statement starts. Elsewhere it is meant as a value, such as a token or an id.
fn runs_download(text: &str) -> bool {
    let is_download = |c| Kind::of(c) == Some(Kind::Download);
    let starts_with_one =
        |statement: &str| statement.chars().take_while(|c| c.is_whitespace() || hole::is_hole(*c)).any(is_download);
    text.split(['\n', ';']).any(starts_with_one)
}

impl Interpreter {
    /// Options end at the first operand: the rest are the script's own.
    fn split<'a>(&'a self, mut fields: &'a [Field]) -> (Arguments<'a>, &'a [Field]) {
        let mut options = Arguments::new(&self.syntax);
        while let Some((first, rest)) = fields.split_first() {
            fields = match &*first.text {
                "--" if self.separated => return (options, &[]),
                "--" => return (options, rest),
                "-" if self.shell && options.has_any(&self.text) => return (options, rest),
                "+o" | "+O" if self.shell => rest.get(1..).unwrap_or_default(),
                text if self.shell && text.starts_with('+') => rest,
                _ if let Some(rest) = options.take_option(fields) => rest,
                _ => break,
            };
            if options.options.last().is_some_and(|last| last.value.is_some() && self.text.has(&last.name)) {
                break;
            }
        }
        (options, fields)
    }
}
