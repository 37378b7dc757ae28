//! Class declarations and annotations, which serve as schemas.

use ruff_python_ast::{self as ast, Expr as Ast, Stmt};
use serde_json::Value as Json;

use super::calls::dotted;
use super::{Lowering, literal, too_deep, unsupported};
use crate::DEEPEST;
use crate::failure::{Done, Failure};
use crate::schema::{Class, Field, Type, size_of_all};

const LARGEST_SCHEMA: usize = 2000;
const BOUNDS: [(&str, &str); 6] = [
    ("ge", "minimum"),
    ("le", "maximum"),
    ("gt", "exclusiveMinimum"),
    ("lt", "exclusiveMaximum"),
    ("min_length", "minLength"),
    ("max_length", "maxLength"),
];

impl Lowering<'_> {
    pub(super) fn class(&mut self, class: &ast::StmtClassDef) -> Done<()> {
        let is_plain =
            |name: &Ast| dotted(name).is_some_and(|name| ["BaseModel", "TypedDict", "dataclass"].contains(&&*name));
        if !class.bases().iter().chain(class.decorator_list.iter().map(|it| &it.expression)).all(is_plain) {
            return Err(unsupported("this kind of class", "derive it from BaseModel, and use Literal for a choice"));
        }
        let (mut description, mut fields) = (None, Vec::new());
        for statement in &class.body {
            match statement {
                Stmt::Expr(it) if let Some(text) = it.value.as_string_literal_expr() => {
                    description.get_or_insert(text.value.to_str().trim().to_owned());
                }
                Stmt::AnnAssign(it) if let Some(name) = it.target.as_name_expr() => {
                    fields.push(self.nested(it, |this| this.field(&name.id, &it.annotation, it.value.as_deref()))?);
                }
                Stmt::Pass(_) => {}
                _ => {
                    return Err(
                        unsupported("this in a class", "a class has only `name: type`").on(self.line(statement))
                    );
                }
            }
        }
        let size = within_limits(size_of_all(fields.iter().map(|field| &field.kind), &self.classes))?;
        self.classes.push(Class { name: class.name.to_string(), description, fields, size });
        Ok(())
    }

    pub(super) fn schema(&mut self, annotation: &Ast) -> Done<Type> {
        let kind = self.annotation(annotation)?;
        within_limits(kind.size(&self.classes)).map(|_| kind)
    }

    fn field(&mut self, name: &str, annotation: &Ast, value: Option<&Ast>) -> Done<Field> {
        let kind = self.annotation(annotation)?;
        let mut field = Field { name: name.into(), kind, default: None, description: None, bounds: Vec::new() };
        let Some(call) = value.and_then(Ast::as_call_expr).filter(|it| dotted(&it.func).as_deref() == Some("Field"))
        else {
            field.default = value.map(|value| self.fixed(value)).transpose()?;
            return Ok(field);
        };
        let first = call.arguments.args.first().filter(|it| !it.is_ellipsis_literal_expr());
        field.default = first.map(|value| self.fixed(value)).transpose()?;
        for keyword in &call.arguments.keywords {
            match keyword.arg.as_ref().map_or("", |name| name.as_str()) {
                "default" => field.default = Some(self.fixed(&keyword.value)?),
                "default_factory" if dotted(&keyword.value).as_deref() == Some("list") => {
                    field.default = Some(Json::Array(Vec::new()))
                }
                "description" | "title" => field.description = self.fixed(&keyword.value)?.as_str().map(Into::into),
                name if let Some((_, word)) = BOUNDS.iter().find(|(known, _)| *known == name)
                    && let Some(bound) = self.fixed(&keyword.value)?.as_f64() =>
                {
                    field.bounds.push((word, bound));
                }
                _ => {
                    let known = "it takes default, description, ge, le, gt, lt, min_length and max_length";
                    return Err(unsupported("this argument of `Field`", known));
                }
            }
        }
        Ok(field)
    }

    fn fixed(&mut self, value: &Ast) -> Done<Json> {
        literal(&self.expression(value)?).ok_or_else(|| unsupported("a computed value in a type", "write it out"))
    }

    fn annotation(&mut self, annotation: &Ast) -> Done<Type> {
        self.nested(annotation, |this| {
            let (name, parts) = match annotation {
                Ast::Subscript(it) => {
                    let parts =
                        it.slice.as_tuple_expr().map_or_else(|| vec![&*it.slice], |all| all.elts.iter().collect());
                    (dotted(&it.value).unwrap_or_default(), parts)
                }
                Ast::BinOp(it) if it.op.is_bit_or() => ("Union".into(), vec![&*it.left, &*it.right]),
                Ast::NoneLiteral(_) => ("None".into(), Vec::new()),
                _ => (dotted(annotation).unwrap_or_default(), Vec::new()),
            };
            Ok(match (name.as_str(), parts.as_slice()) {
                _ if let Some(class) = this.classes.iter().rposition(|class| class.name == name) => Type::Class(class),
                ("str" | "EmailStr", []) => Type::Plain("string"),
                ("int", []) => Type::Plain("integer"),
                ("float", []) => Type::Plain("number"),
                ("bool", []) => Type::Plain("boolean"),
                ("None", []) => Type::Plain("null"),
                ("datetime", []) => Type::Moment("datetime"),
                ("date", []) => Type::Moment("date"),
                ("time", []) => Type::Moment("time"),
                ("list" | "List", [item]) => Type::List(this.annotation(item)?.into()),
                ("dict" | "Dict", [key, item]) if dotted(key).as_deref() == Some("str") => {
                    Type::Dict(this.annotation(item)?.into())
                }
                ("Optional", [kind]) => Type::Either(vec![this.annotation(kind)?, Type::Plain("null")]),
                ("Union", [_, ..]) => Type::Either(parts.iter().map(|it| this.annotation(it)).collect::<Done<_>>()?),
                ("Literal", [_, ..]) => Type::Literal(parts.iter().map(|it| this.fixed(it)).collect::<Done<_>>()?),
                _ => {
                    let known = "use str, int, float, bool, date, time, datetime, list[T], dict[str, T], T | None, \
                        Literal[…] or a class that is declared above";
                    return Err(unsupported("this type", known));
                }
            })
        })
    }
}

fn within_limits(size @ (count, depth): (usize, usize)) -> Done<(usize, usize)> {
    match (count > LARGEST_SCHEMA, depth > DEEPEST) {
        (true, _) => Err(Failure::limit(format_args!("{LARGEST_SCHEMA} types in a schema"))),
        (_, true) => Err(too_deep()),
        _ => Ok(size),
    }
}
