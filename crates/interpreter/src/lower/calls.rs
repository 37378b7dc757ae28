//! Calls. What each one calls is settled here, by its text alone.

use ruff_python_ast::{self as ast, Expr as Ast};

use super::expressions::field;
use super::{Lowering, literal, unsupported};
use crate::failure::{Done, Failure};
use crate::library::{CHANGING, CONSTANTS, FUNCTIONS, METHODS, TYPES, is_among};
use crate::schema::Type;
use crate::tree::{Argument, Call, Callee, Expr, Form, Lambda, Passing};
use crate::{Effect, Signature};

const OWN: &str = "ask_model ask_user print isinstance";
const KEYWORDS: &str = "False None True and as assert async await break class continue def del elif else except \
    finally for from global if import in is lambda nonlocal not or pass raise return try while with yield";

/// What a program calls a tool or a parameter whose own name is no identifier, or is taken.
pub fn name_in_programs(name: &str, is_tool: bool) -> String {
    let plain: String = name.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }).collect();
    let is_taken = is_among(&plain, KEYWORDS) || (is_tool && (is_among(&plain, OWN) || is_among(&plain, FUNCTIONS)));
    let start = if plain.starts_with(|c: char| !c.is_ascii_digit()) { "" } else { "_" };
    format!("{start}{plain}{}", if is_taken { "_" } else { "" })
}

impl Lowering<'_> {
    pub(super) fn call(&mut self, call: &ast::ExprCall) -> Done<Expr> {
        let (mut plain, mut named) = (Vec::from_iter(&call.arguments.args), Vec::from_iter(&call.arguments.keywords));
        let mut take = |names: &[&str]| {
            let place = named.iter().position(|it| it.arg.as_ref().is_some_and(|name| names.contains(&name.as_str())));
            place.map(|place| &named.remove(place).value)
        };
        let mut callee = self.callee(&call.func)?;
        let function = match &mut callee {
            Callee::Model(kind) => {
                let given = take(&["schema"]).or_else(|| (plain.len() == 2).then(|| plain.remove(1)));
                *kind = given.map_or(Ok(kind.clone()), |given| self.schema(given))?;
                None
            }
            Callee::IsInstance(kinds) if plain.len() == 2 => self.kinds(plain.remove(1), kinds).map(|()| None)?,
            Callee::Function(name) if is_among(name, "map filter") => match plain.len() {
                2 => Some(plain.remove(0)),
                _ => return Err(unsupported(&format!("this `{name}`"), "give it a function and one iterable")),
            },
            Callee::Function(name) | Callee::Method(_, name) if is_among(name, "sorted min max sort") => take(&["key"]),
            _ => None,
        };
        let mut arguments = plain.into_iter().map(|item| self.item(item)).collect::<Done<Vec<_>>>()?;
        for keyword in named {
            let passing = keyword.arg.as_ref().map_or(Passing::SpreadNamed, |name| Passing::Named(name.to_string()));
            arguments.push(Argument { passing, value: self.expression(&keyword.value)? });
        }
        let each = function.map(|function| self.nested(function, |this| this.lambda(function))).transpose()?;
        self.finish(self.line(call), Call { callee, arguments, each })
    }

    /// Such as `timezone.utc`.
    pub(super) fn constant(&self, expression: &Ast) -> Option<Form> {
        let callee = Callee::Function(dotted(expression).filter(|name| is_among(name, CONSTANTS))?);
        Some(Form::Call(Call { callee, arguments: Vec::new(), each: None }))
    }

    fn callee(&mut self, function: &Ast) -> Done<Callee> {
        let name = dotted(function).unwrap_or_default();
        Ok(match (name.as_str(), function) {
            ("print", _) => Callee::Print,
            ("ask_user", _) => Callee::User,
            ("ask_model", _) if self.has_model => Callee::Model(Type::Plain("string")),
            ("ask_model", _) => return Err(unsupported("`ask_model`", "this program runs without a model")),
            ("isinstance", _) => Callee::IsInstance(Vec::new()),
            _ if let Some(tool) = self.tools.iter().position(|tool| tool.name == name) => Callee::Tool(tool),
            _ if let Some(class) = self.classes.iter().rposition(|class| class.name == name) => Callee::Class(class),
            _ if is_among(&name, FUNCTIONS) || name.strip_prefix("str.").is_some_and(|it| is_among(it, METHODS)) => {
                Callee::Function(name)
            }
            (_, Ast::Attribute(it)) if is_among(&field(&it.attr)?, METHODS) => {
                Callee::Method(self.expression(&it.value)?, it.attr.to_string())
            }
            (_, Ast::Attribute(it)) => {
                return Err(Failure::new(
                    "AttributeError",
                    format!(
                        "there is no method or function `{:.100}`",
                        if name.is_empty() { it.attr.as_str() } else { &name }
                    ),
                ));
            }
            (_, Ast::Name(_)) => {
                return Err(Failure::new("NameError", format!("there is no tool or function `{name:.100}`")));
            }
            _ => return Err(unsupported("calling a value", "call a tool or a function by its name")),
        })
    }

    fn finish(&mut self, line: usize, mut call: Call) -> Done<Expr> {
        let first = call.arguments.first_mut().filter(|first| first.passing == Passing::Plain);
        match (&call.callee, first.map(|first| &mut *first.value.form)) {
            (Callee::Function(name), Some(_)) if let Some(method) = name.strip_prefix("str.") => {
                call.callee = Callee::Method(call.arguments.remove(0).value, method.into());
            }
            (Callee::Function(name), Some(Form::Comprehension(it)))
                if it.makes == crate::tree::Collection::Generator =>
            {
                let lazy = [("any", Some(true)), ("all", Some(false)), ("next", None)];
                it.stops_at = lazy.into_iter().find(|(known, _)| known == name).map(|(_, truth)| truth);
            }
            (Callee::Function(name), Some(Form::Call(_))) if name == "next" => {}
            (Callee::Function(name), _) if name == "next" => {
                return Err(unsupported("`next` of a stored iterator", "write the generator or `iter(…)` within it"));
            }
            (Callee::Tool(tool), _) => self.note_effect(*tool, line, &call.arguments)?,
            _ => {}
        }
        let is_change = matches!(&call.callee, Callee::Method(_, name) if is_among(name, CHANGING));
        Ok(Expr { line, site: if is_change { self.change() } else { self.site() }, form: Form::Call(call).into() })
    }

    /// Anything that can be called stands for a lambda that calls it.
    fn lambda(&mut self, function: &Ast) -> Done<Lambda> {
        let ((parameter, body), region) = self.region(|this| {
            this.within.is_repeated = true;
            if let Ast::Lambda(lambda) = function {
                let Some([only]) = lambda.parameters.as_ref().filter(|all| all.len() == 1).map(|all| &*all.args) else {
                    return Err(unsupported("this `lambda`", "give it one parameter"));
                };
                return Ok((this.local(only.name()), this.expression(&lambda.body)?));
            }
            let (line, parameter) = (this.line(function), this.local(""));
            let value = this.expr(line, Form::Name(parameter));
            if function.is_none_literal_expr() {
                return Ok((parameter, value));
            }
            let (callee, arguments) = (this.callee(function)?, vec![Argument { passing: Passing::Plain, value }]);
            Ok((parameter, this.finish(line, Call { callee, arguments, each: None })?))
        })?;
        Ok(Lambda { parameter, body, region })
    }

    fn kinds(&mut self, given: &Ast, kinds: &mut Vec<String>) -> Done<()> {
        self.nested(given, |this| match (given, dotted(given)) {
            (Ast::Tuple(it), _) => it.elts.iter().try_for_each(|one| this.kinds(one, kinds)),
            (Ast::BinOp(it), _) => [&it.left, &it.right].iter().try_for_each(|one| this.kinds(one, kinds)),
            (_, Some(name)) if is_among(&name, TYPES) || this.classes.iter().any(|class| class.name == name) => {
                kinds.push(name);
                Ok(())
            }
            _ => Err(unsupported("this type", &format!("`isinstance` takes a class, or one of: {TYPES}"))),
        })
    }

    fn note_effect(&mut self, tool: usize, line: usize, given: &[Argument]) -> Done<()> {
        let Some(signature) = self.tools.get(tool) else { return Ok(()) };
        let (mut arguments, mut slots, mut is_spread) = (Vec::new(), Vec::new(), false);
        for (place, Argument { passing, value }) in given.iter().enumerate() {
            let name = match passing {
                Passing::Named(name) => signature.parameter(Some(name), place)?,
                Passing::Plain if !is_spread => signature.parameter(None, place)?,
                _ => {
                    is_spread = true;
                    continue;
                }
            };
            arguments.push((name, literal(value)));
            slots.push(if let Form::Name(slot) = *value.form { Some(slot) } else { None });
        }
        match is_spread {
            true => arguments.push(("*".into(), None)),
            false => signature.check_given(&Vec::from_iter(arguments.iter().map(|(name, _)| name)))?,
        }
        let (is_conditional, is_repeated) = (self.within.is_conditional, self.within.is_repeated);
        self.effects.push((Effect { tool, line, arguments, is_conditional, is_repeated }, slots));
        Ok(())
    }
}

impl Signature {
    /// The tool's own name for an argument that has this name, or else this place.
    pub(crate) fn parameter(&self, name: Option<&str>, place: usize) -> Done<String> {
        let is_meant = |known: &&String| name == Some(known) || name == Some(&name_in_programs(known, false));
        let found = if name.is_some() { self.parameters.iter().find(is_meant) } else { self.parameters.get(place) };
        found.map(String::as_str).or(name.filter(|_| self.is_open)).map(Into::into).ok_or_else(|| {
            let failure = Failure::of_type(format!("{} takes only ({})", self.name, self.parameters.join(", ")));
            name.into_iter().fold(failure, Failure::quoting)
        })
    }

    pub(crate) fn check_given(&self, names: &[&String]) -> Done<()> {
        if let Some(missing) = self.required.iter().find(|name| !names.contains(name)) {
            return Err(Failure::of_type(format!("{} needs `{missing}`", self.name)));
        }
        match std::collections::HashSet::<&&String>::from_iter(names).len() < names.len() {
            true => Err(Failure::of_type(format!("{} is given an argument twice", self.name))),
            false => Ok(()),
        }
    }
}

/// A name such as `math.ceil`. The module `datetime` may be named or left out.
pub(super) fn dotted(expression: &Ast) -> Option<String> {
    let (mut parts, mut rest) = (Vec::new(), expression);
    while let Some(inner) = rest.as_attribute_expr().filter(|_| parts.len() < 3) {
        parts.insert(0, inner.attr.as_str());
        rest = &inner.value;
    }
    let root = rest.as_name_expr()?.id.as_str();
    let is_module =
        root == "datetime" && parts.first().is_some_and(|it| is_among(it, "datetime date time timedelta timezone"));
    Some(Vec::from_iter((!is_module).then_some(root).into_iter().chain(parts)).join("."))
}
