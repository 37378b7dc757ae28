//! Expressions other than calls.

use ruff_python_ast::{self as ast, Expr as Ast, InterpolatedStringElement as Element};

use super::{Lowering, unsupported};
use crate::failure::{Done, Failure};
use crate::tree::{Argument, Collection, Comprehension, Expr, Form, Passing, Piece, UnaryOp};

impl Lowering<'_> {
    pub(super) fn expression(&mut self, expression: &Ast) -> Done<Expr> {
        self.nested(expression, |this| match expression {
            Ast::Call(call) => this.call(call),
            _ => this.form(expression).map(|form| this.expr(this.line(expression), form)),
        })
    }

    pub(super) fn optional(&mut self, expression: Option<&Ast>) -> Done<Option<Expr>> {
        expression.map(|it| self.expression(it)).transpose()
    }

    /// An item of a list, or an argument without a name.
    pub(super) fn item(&mut self, item: &Ast) -> Done<Argument> {
        Ok(match item.as_starred_expr() {
            Some(starred) => Argument { passing: Passing::Spread, value: self.expression(&starred.value)? },
            None => Argument { passing: Passing::Plain, value: self.expression(item)? },
        })
    }

    fn form(&mut self, expression: &Ast) -> Done<Form> {
        Ok(match expression {
            Ast::NoneLiteral(_) | Ast::EllipsisLiteral(_) => Form::None,
            Ast::BooleanLiteral(it) => Form::Bool(it.value),
            Ast::NumberLiteral(it) => number(&it.value)?,
            Ast::StringLiteral(it) => Form::Text(it.value.to_str().into()),
            Ast::FString(it) => {
                let each = it.value.iter().map(|part| match part {
                    ast::FStringPart::Literal(plain) => Ok(vec![Piece::Text(plain.value.to_string())]),
                    ast::FStringPart::FString(template) => self.pieces(&template.elements),
                });
                Form::Template(each.collect::<Done<Vec<_>>>()?.into_iter().flatten().collect())
            }
            Ast::Name(it) => Form::Name(self.read(&it.id, self.line(it))),
            Ast::Named(it) if let Some(name) = it.target.as_name_expr() => {
                let value = self.expression(&it.value)?;
                Form::Named(self.write(&name.id), value)
            }
            Ast::List(it) => self.display(Collection::List, &it.elts)?,
            Ast::Tuple(it) => self.display(Collection::Tuple, &it.elts)?,
            Ast::Set(it) => self.display(Collection::Set, &it.elts)?,
            Ast::Dict(it) => {
                let pairs =
                    it.items.iter().map(|it| Ok((self.optional(it.key.as_ref())?, self.expression(&it.value)?)));
                Form::Dict(pairs.collect::<Done<_>>()?)
            }
            Ast::UnaryOp(it) => match (it.op, self.expression(&it.operand)?) {
                (UnaryOp::USub, operand) if let Form::Int(number @ 0..) = *operand.form => Form::Int(-number),
                (UnaryOp::USub, operand) if let Form::Float(number) = *operand.form => Form::Float(-number),
                (operator, operand) => Form::Unary(operator, operand),
            },
            Ast::BinOp(it) => Form::Binary(self.expression(&it.left)?, it.op, self.expression(&it.right)?),
            Ast::BoolOp(it) => {
                let mut operands = Vec::from_iter(self.optional(it.values.first())?);
                let (rest, region) = self.region(|this| this.all(it.values.iter().skip(1)))?;
                operands.extend(rest);
                Form::Logic { stops_at: it.op.is_or(), operands, region }
            }
            Ast::Compare(it) => {
                let (first, second) = (self.expression(&it.left)?, self.optional(it.comparators.first())?);
                let (rest, region) = self.region(|this| this.all(it.comparators.iter().skip(1)))?;
                Form::Compare(first, it.ops.iter().copied().zip(second.into_iter().chain(rest)).collect(), region)
            }
            Ast::If(it) => {
                let test = self.expression(&it.test)?;
                let both = |this: &mut Self| Ok((this.expression(&it.body)?, this.expression(&it.orelse)?));
                let ((then, otherwise), region) = self.region(both)?;
                Form::Choice { test, then, otherwise, region }
            }
            Ast::Attribute(_) if let Some(constant) = self.constant(expression) => constant,
            Ast::Attribute(it) => Form::Field(self.expression(&it.value)?, field(&it.attr)?),
            Ast::Subscript(it) => match (self.expression(&it.value)?, it.slice.as_slice_expr()) {
                (whole, Some(slice)) => {
                    let [start, stop, step] =
                        [&slice.lower, &slice.upper, &slice.step].map(|it| self.optional(it.as_deref()));
                    Form::Slice(whole, [start?, stop?, step?])
                }
                (whole, None) => Form::Item(whole, self.expression(&it.slice)?),
            },
            Ast::ListComp(it) => self.comprehension(Collection::List, &it.generators, &[&it.elt])?,
            Ast::SetComp(it) => self.comprehension(Collection::Set, &it.generators, &[&it.elt])?,
            Ast::Generator(it) => self.comprehension(Collection::Generator, &it.generators, &[&it.elt])?,
            Ast::DictComp(ast::ExprDictComp { key: Some(key), value, generators, .. }) => {
                self.comprehension(Collection::Dict, generators, &[key, value])?
            }
            Ast::Lambda(_) => {
                return Err(unsupported("`lambda`", "it can only be a `key`, or go to `map` or `filter`"));
            }
            Ast::Await(_) => return Err(unsupported("`await`", "call the tools plainly")),
            Ast::Yield(_) | Ast::YieldFrom(_) => return Err(unsupported("`yield`", "build a list")),
            Ast::BytesLiteral(_) => return Err(unsupported("`bytes`", "use text")),
            _ => return Err(unsupported("this kind of expression", "write it in plainer Python")),
        })
    }

    fn all<'a>(&mut self, expressions: impl Iterator<Item = &'a Ast>) -> Done<Vec<Expr>> {
        expressions.map(|it| self.expression(it)).collect()
    }

    fn display(&mut self, makes: Collection, items: &[Ast]) -> Done<Form> {
        Ok(Form::Display(makes, items.iter().map(|item| self.item(item)).collect::<Done<_>>()?))
    }

    fn pieces(&mut self, elements: &[Element]) -> Done<Vec<Piece>> {
        let mut pieces = Vec::new();
        for element in elements {
            match element {
                Element::Literal(plain) => pieces.push(Piece::Text(plain.value.to_string())),
                Element::Interpolation(it) => {
                    pieces.extend(it.debug_text.iter().map(|shown| Piece::Text(shown.as_str().into())));
                    let implied = (it.debug_text.is_some() && it.format_spec.is_none()).then_some('r');
                    let (value, conversion) = (self.expression(&it.expression)?, it.conversion.to_char().or(implied));
                    let spec = it.format_spec.as_ref().map(|spec| self.nested(it, |this| this.pieces(&spec.elements)));
                    pieces.push(Piece::Value { value, conversion, spec: spec.transpose()?.unwrap_or_default() });
                }
            }
        }
        Ok(pieces)
    }

    /// `parts` are the item, or a key and its value.
    fn comprehension(&mut self, makes: Collection, generators: &[ast::Comprehension], parts: &[&Ast]) -> Done<Form> {
        let mut first = self.optional(generators.first().map(|generator| &generator.iter))?;
        let ((clauses, item), region) = self.region(|this| {
            this.within.is_repeated = true;
            let mut clauses = Vec::new();
            for generator in generators {
                if generator.is_async {
                    return Err(unsupported("`async`", "call the tools plainly"));
                }
                this.within.depth += 1;
                let over = first.take().map_or_else(|| this.expression(&generator.iter), Ok)?;
                clauses.push((this.target(&generator.target, true)?, over, this.all(generator.ifs.iter())?));
            }
            let item = match <[_; 1]>::try_from(this.all(parts.iter().copied())?) {
                Ok([item]) => item,
                Err(pair) => {
                    let line = pair.first().map_or(1, |key| key.line);
                    let pair = pair.into_iter().map(|value| Argument { passing: Passing::Plain, value });
                    this.expr(line, Form::Display(Collection::Tuple, pair.collect()))
                }
            };
            Ok((clauses, item))
        })?;
        Ok(Form::Comprehension(Comprehension { makes, clauses, item, stops_at: None, region }))
    }
}

pub(super) fn field(name: &str) -> Done<String> {
    match name.starts_with("__") {
        true => Err(unsupported(&format!("`{name:.100}`"), "there is no reflection")),
        false => Ok(name.into()),
    }
}

fn number(number: &ast::Number) -> Done<Form> {
    match number {
        ast::Number::Float(number) => Ok(Form::Float(*number)),
        ast::Number::Int(number) => {
            let parsed = crate::library::parse_int(&number.to_string(), 0);
            parsed.map(Form::Int).map_err(|_| Failure::too_large())
        }
        ast::Number::Complex { .. } => Err(unsupported("a complex number", "use floats")),
    }
}
