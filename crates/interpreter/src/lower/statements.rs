//! Statements, and what they assign to.

use ruff_python_ast::{self as ast, Stmt};

use super::{Lowering, literal, unsupported};
use crate::failure::{Done, Failure};
use crate::library::is_among;
use crate::tree::{Deed, Expr, Form, Loop, Statement, Target, UnaryOp, Write};

const MODULES: &str = "datetime json math";
const TYPE_MODULES: &str = "dataclasses datetime pydantic typing";

impl Lowering<'_> {
    pub(super) fn block(&mut self, statements: &[Stmt]) -> Done<Vec<Statement>> {
        let each = statements.iter().map(|statement| {
            let (line, deed) = (self.line(statement), self.nested(statement, |this| this.statement(statement))?);
            Ok(deed.map(|deed| Statement { line, deed }))
        });
        each.filter_map(Result::transpose).collect()
    }

    /// `is_local` is for the variables of a comprehension.
    pub(super) fn target(&mut self, target: &ast::Expr, is_local: bool) -> Done<Target> {
        self.target_at(target, is_local, self.within.depth)
    }

    fn statement(&mut self, statement: &Stmt) -> Done<Option<Deed>> {
        let line = self.line(statement);
        Ok(Some(match statement {
            Stmt::Expr(it) => Deed::Evaluate(self.expression(&it.value)?),
            Stmt::Assign(it) => self.assignment(&it.targets, &it.value)?,
            Stmt::AnnAssign(ast::StmtAnnAssign { target, value: Some(value), .. }) => {
                self.assignment(std::slice::from_ref(target), value)?
            }
            Stmt::AugAssign(it) => {
                let (target, value) = (self.target(&it.target, false)?, self.expression(&it.value)?);
                Deed::Update(self.change(), target, it.op, value)
            }
            Stmt::Delete(it) => Deed::Delete(it.targets.iter().map(|it| self.target(it, false)).collect::<Done<_>>()?),
            Stmt::If(it) => {
                let first = self.expression(&it.test)?;
                let (branches, region) = self.region(|this| {
                    let mut branches = vec![(Some(first), this.block(&it.body)?)];
                    for clause in &it.elif_else_clauses {
                        branches.push((this.optional(clause.test.as_ref())?, this.block(&clause.body)?));
                    }
                    Ok(branches)
                })?;
                Deed::If(branches, region)
            }
            Stmt::For(it) if !it.is_async => self.repetition(Some(&it.target), &it.iter, &it.body, &it.orelse)?,
            Stmt::While(it) => self.repetition(None, &it.test, &it.body, &it.orelse)?,
            Stmt::Break(_) | Stmt::Continue(_) => {
                let outside = || Failure::new("SyntaxError", "`break` and `continue` belong in a loop");
                let (level, ends) = (self.within.loops.checked_sub(1).ok_or_else(outside)?, statement.is_break_stmt());
                self.writes.push(Write::Escape { level, ends });
                if ends { Deed::Break } else { Deed::Continue }
            }
            Stmt::Raise(it) => {
                let call = it.exc.as_ref().and_then(|exception| exception.as_call_expr());
                let name = call.map(|call| &call.func).or(it.exc.as_ref()).and_then(|name| name.as_name_expr());
                let name = name.ok_or_else(|| unsupported("this `raise`", "write `raise ValueError(\"why\")`"))?;
                self.raising(&format!("{:.40}", name.id.as_str()), call.and_then(|call| call.arguments.args.first()))?
            }
            Stmt::Assert(it) => {
                let test = self.expression(&it.test)?;
                let (deed, region) = self.region(|this| this.raising("AssertionError", it.msg.as_deref()))?;
                let fails = self.expr(line, Form::Unary(UnaryOp::Not, test));
                Deed::If(vec![(Some(fails), vec![Statement { line, deed }])], region)
            }
            Stmt::ClassDef(it) => return self.class(it).map(|()| None),
            Stmt::Pass(_) | Stmt::AnnAssign(_) => return Ok(None),
            // Models write these out of habit, for what is there anyway.
            Stmt::Import(it) if it.names.iter().all(|it| it.asname.is_none() && is_among(&it.name, MODULES)) => {
                return Ok(None);
            }
            Stmt::ImportFrom(it)
                if it.module.as_ref().is_some_and(|module| is_among(module, TYPE_MODULES))
                    && it.names.iter().all(|it| it.asname.is_none()) =>
            {
                return Ok(None);
            }
            Stmt::Import(_) | Stmt::ImportFrom(_) => {
                return Err(unsupported(
                    "`import`",
                    "the tools, datetime, json, math and BaseModel are there without it",
                ));
            }
            Stmt::FunctionDef(_) => return Err(unsupported("`def`", "write its body where it is needed")),
            Stmt::Return(_) => return Err(unsupported("`return`", "print the result")),
            Stmt::Try(_) => return Err(unsupported("`try`", "test with `if` first")),
            Stmt::Match(_) => return Err(unsupported("`match`", "use `if` and `elif`")),
            Stmt::With(_) => return Err(unsupported("`with`", "only tools reach files")),
            Stmt::For(_) => return Err(unsupported("`async`", "call the tools plainly")),
            Stmt::Global(_) | Stmt::Nonlocal(_) => return Err(unsupported("`global` or `nonlocal`", "leave it out")),
            Stmt::TypeAlias(_) | Stmt::IpyEscapeCommand(_) => {
                return Err(unsupported("this statement", "leave it out"));
            }
        }))
    }

    fn assignment(&mut self, targets: &[ast::Expr], value: &ast::Expr) -> Done<Deed> {
        let value = self.expression(value)?;
        let targets = targets.iter().map(|target| self.target(target, false)).collect::<Done<Vec<_>>>()?;
        if let [Target::Name(slot)] = targets[..]
            && let Some(variable) = self.variables.get_mut(slot)
        {
            // A container may be changed later.
            variable.literal = literal(&value).filter(|json| !json.is_array() && !json.is_object());
        }
        Ok(Deed::Assign(targets, value))
    }

    fn repetition(&mut self, target: Option<&ast::Expr>, over: &ast::Expr, body: &[Stmt], rest: &[Stmt]) -> Done<Deed> {
        // The test of a `while` runs again, or not, as the body does.
        let once = target.map(|_| self.expression(over)).transpose()?;
        let ((target, over, body, otherwise), region) = self.region(|this| {
            let around = this.within;
            this.within.is_repeated = true;
            let over: Expr = once.map_or_else(|| this.expression(over), Ok)?;
            let target = target.map(|target| this.target(target, false)).transpose()?;
            this.within.loops += 1;
            let body = this.block(body)?;
            this.within = around;
            Ok((target, over, body, this.block(rest)?))
        })?;
        Ok(Deed::Loop(Loop { target, over, body, otherwise, region }.into()))
    }

    fn raising(&mut self, name: &str, message: Option<&ast::Expr>) -> Done<Deed> {
        self.writes.push(Write::Raise);
        Ok(Deed::Raise(name.into(), self.optional(message)?))
    }

    fn target_at(&mut self, target: &ast::Expr, is_local: bool, depth: usize) -> Done<Target> {
        Ok(match target {
            _ if depth > crate::DEEPEST => return Err(super::too_deep()),
            ast::Expr::Name(it) => Target::Name(if is_local { self.local(&it.id) } else { self.write(&it.id) }),
            ast::Expr::Tuple(ast::ExprTuple { elts, .. }) | ast::Expr::List(ast::ExprList { elts, .. }) => {
                if elts.iter().filter(|it| it.is_starred_expr()).count() > 1 {
                    return Err(Failure::new("SyntaxError", "only one target can be starred"));
                }
                let inner = elts.iter().map(|it| it.as_starred_expr().map_or(it, |starred| &starred.value));
                let targets = inner.map(|it| self.target_at(it, is_local, depth + 1)).collect::<Done<_>>()?;
                Target::Several(self.site(), targets, elts.iter().position(ast::Expr::is_starred_expr))
            }
            ast::Expr::Subscript(it) if !is_local && !it.slice.is_slice_expr() => {
                let (owner, key) = (self.expression(&it.value)?, self.expression(&it.slice)?);
                Target::Item(self.change(), owner, key)
            }
            ast::Expr::Attribute(it) if !is_local => {
                let (owner, name) = (self.expression(&it.value)?, Form::Text(super::expressions::field(&it.attr)?));
                Target::Item(self.change(), owner, self.expr(self.line(target), name))
            }
            _ => return Err(unsupported("assigning to a slice, or to this", "make a new list")),
        })
    }
}
