//! Checks Python's syntax tree, and makes ours from it.

mod calls;
mod classes;
mod expressions;
mod statements;

use std::collections::HashMap;

use ruff_python_parser::{Mode, ParseOptions};
use ruff_text_size::Ranged;
use serde_json::Value as Json;

pub use self::calls::name_in_programs;
use crate::aliases::Aliases;
use crate::failure::{Done, Failure};
use crate::schema::Class;
use crate::site::Site;
use crate::tree::{Expr, Form, Region, Slot, Write};
use crate::{DEEPEST, Effect, Program, Signature};

#[derive(Default)]
struct Lowering<'a> {
    tools: &'a [Signature],
    has_model: bool,
    line_starts: Vec<usize>,
    variables: Vec<Variable>,
    globals: HashMap<String, Slot>,
    /// The variables of the comprehensions and lambdas around this point.
    locals: Vec<(String, Slot)>,
    classes: Vec<Class>,
    writes: Vec<Write>,
    /// Each with the variable, if any, that is given for each argument.
    effects: Vec<(Effect, Vec<Option<Slot>>)>,
    sites: usize,
    within: Within,
}

/// What lies around a point of the program.
#[derive(Default, Clone, Copy)]
struct Within {
    depth: usize,
    loops: usize,
    is_conditional: bool,
    is_repeated: bool,
}

#[derive(Default)]
struct Variable {
    name: String,
    assignments: usize,
    literal: Option<Json>,
    first_read: Option<usize>,
}

pub(crate) fn program(source: &str, tools: &[Signature], has_model: bool) -> Done<Program> {
    let line_starts = source.match_indices('\n').map(|(place, _)| place + 1).collect();
    let mut this = Lowering { tools, has_model, line_starts, ..Lowering::default() };
    let parsed = ruff_python_parser::parse_unchecked(source, ParseOptions::from(Mode::Module));
    if let Some(error) = parsed.errors().first() {
        return Err(
            Failure::new("SyntaxError", format!("{:.200}", error.error.to_string())).on(this.line(&error.location))
        );
    }
    let statements = this.block(parsed.syntax().as_module().map(|module| &*module.body).unwrap_or_default())?;
    if let Some(unknown) = this.variables.iter().find(|variable| variable.assignments == 0) {
        let message = format!("`{:.100}` is never given a value; a function can only be called", unknown.name);
        return Err(Failure::new("NameError", message).on(unknown.first_read.unwrap_or(1)));
    }
    let Lowering { variables, classes, writes, effects, sites, .. } = this;
    let effects = effects.into_iter().map(|(mut effect, slots)| {
        for ((_, value), slot) in effect.arguments.iter_mut().zip(slots) {
            let fixed = slot.and_then(|slot| variables.get(slot)).filter(|variable| variable.assignments == 1);
            *value = value.take().or_else(|| fixed?.literal.clone());
        }
        effect
    });
    Ok(Program {
        effects: effects.collect(),
        aliases: Aliases::of(&statements, sites),
        variables: variables.into_iter().map(|variable| variable.name).collect(),
        tools: tools.into(),
        statements,
        writes,
        classes,
    })
}

impl Lowering<'_> {
    fn line(&self, node: &impl Ranged) -> usize {
        1 + self.line_starts.partition_point(|start| *start <= node.start().to_usize())
    }

    fn site(&mut self) -> Site {
        self.sites += 1;
        self.sites
    }

    fn expr(&mut self, line: usize, form: Form) -> Expr {
        Expr { line, site: self.site(), form: form.into() }
    }

    /// Lowers a part that lies one level deeper. What `work` says of its surroundings ends with it.
    fn nested<T>(&mut self, node: &impl Ranged, work: impl FnOnce(&mut Self) -> Done<T>) -> Done<T> {
        let (before, locals) = (self.within, self.locals.len());
        self.within.depth += 1;
        let result = if self.within.depth > DEEPEST { Err(too_deep()) } else { work(self) };
        self.within = before;
        self.locals.truncate(locals);
        result.map_err(|failure| failure.on(self.line(node)))
    }

    /// Lowers code that may or may not run.
    fn region<T>(&mut self, work: impl FnOnce(&mut Self) -> Done<T>) -> Done<(T, Region)> {
        let (start, before) = (self.writes.len(), self.within);
        self.within.is_conditional = true;
        let lowered = work(self)?;
        self.within = before;
        Ok((lowered, start..self.writes.len()))
    }

    fn read(&mut self, name: &str, line: usize) -> Slot {
        let local = self.locals.iter().rfind(|(known, _)| known == name).map(|(_, slot)| *slot);
        let slot = local.unwrap_or_else(|| self.global(name));
        self.variables.get_mut(slot).map(|variable| variable.first_read.get_or_insert(line));
        slot
    }

    fn write(&mut self, name: &str) -> Slot {
        let slot = self.global(name);
        self.variables.get_mut(slot).into_iter().for_each(|variable| variable.assignments += 1);
        self.writes.push(Write::Name(slot));
        slot
    }

    fn local(&mut self, name: &str) -> Slot {
        self.locals.push((name.into(), self.variables.len()));
        self.variables.push(Variable { name: name.into(), assignments: 1, ..Variable::default() });
        self.variables.len() - 1
    }

    fn global(&mut self, name: &str) -> Slot {
        *self.globals.entry(name.into()).or_insert_with(|| {
            self.variables.push(Variable { name: name.into(), ..Variable::default() });
            self.variables.len() - 1
        })
    }

    fn change(&mut self) -> Site {
        let site = self.site();
        self.writes.push(Write::Change(site));
        site
    }
}

fn too_deep() -> Failure {
    Failure::limit(format_args!("{DEEPEST} levels of nesting"))
}

fn unsupported(what: &str, instead: &str) -> Failure {
    Failure::new("Unsupported", format!("{what} is not supported; {instead}"))
}

/// The value of an expression that has the same in every run.
fn literal(expr: &Expr) -> Option<Json> {
    Some(match &*expr.form {
        Form::None => Json::Null,
        Form::Bool(flag) => (*flag).into(),
        Form::Int(number) => i64::try_from(*number).ok()?.into(),
        Form::Float(number) => (*number).into(),
        Form::Text(text) => text.as_str().into(),
        Form::Display(_, items) if items.iter().all(|item| item.passing == crate::tree::Passing::Plain) => {
            items.iter().map(|item| literal(&item.value)).collect::<Option<Vec<_>>>()?.into()
        }
        Form::Dict(pairs) => {
            let pair =
                |(key, value): &(Option<Expr>, Expr)| Some((literal(key.as_ref()?)?.as_str()?.into(), literal(value)?));
            Json::Object(pairs.iter().map(pair).collect::<Option<_>>()?)
        }
        _ => return None,
    })
}
