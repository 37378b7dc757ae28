//! A program after its check: only what the interpreter can run, with each name resolved.

use std::ops::Range;

pub(crate) use ruff_python_ast::{CmpOp, Operator, UnaryOp};

use crate::schema::Type;
use crate::site::Site;

/// The number of a variable.
pub(crate) type Slot = usize;
/// The [`Write`]s of a piece of code that may or may not run.
pub(crate) type Region = Range<usize>;

/// Something that code does besides giving a value.
pub(crate) enum Write {
    Name(Slot),
    /// A change to a container.
    Change(Site),
    /// A `break`, which `ends` it, or a `continue` of the loop that lies within `level` others.
    Escape {
        level: usize,
        ends: bool,
    },
    Raise,
}

pub(crate) struct Statement {
    pub line: usize,
    pub deed: Deed,
}

pub(crate) enum Deed {
    Evaluate(Expr),
    Assign(Vec<Target>, Expr),
    /// As `+=`.
    Update(Site, Target, Operator, Expr),
    Delete(Vec<Target>),
    /// An `else` has no test.
    If(Vec<(Option<Expr>, Vec<Statement>)>, Region),
    Loop(Box<Loop>),
    Break,
    Continue,
    /// The name of the exception, and its message.
    Raise(String, Option<Expr>),
}

pub(crate) struct Loop {
    /// A `while` has none, and `over` is its test.
    pub target: Option<Target>,
    pub over: Expr,
    pub body: Vec<Statement>,
    pub otherwise: Vec<Statement>,
    pub region: Region,
}

pub(crate) enum Target {
    Name(Slot),
    /// With the place of the starred one.
    Several(Site, Vec<Target>, Option<usize>),
    /// A field is the item under its name.
    Item(Site, Expr, Expr),
}

pub(crate) struct Expr {
    pub line: usize,
    pub site: Site,
    pub form: Box<Form>,
}

pub(crate) enum Form {
    None,
    Bool(bool),
    Int(i128),
    Float(f64),
    Text(String),
    Name(Slot),
    /// `:=`
    Named(Slot, Expr),
    Template(Vec<Piece>),
    Display(Collection, Vec<Argument>),
    /// A pair without a key is spread.
    Dict(Vec<(Option<Expr>, Expr)>),
    Unary(UnaryOp, Expr),
    Binary(Expr, Operator, Expr),
    /// `or` stops at the first operand that is true, and `and` at the first that is false.
    Logic {
        stops_at: bool,
        operands: Vec<Expr>,
        region: Region,
    },
    Compare(Expr, Vec<(CmpOp, Expr)>, Region),
    Choice {
        test: Expr,
        then: Expr,
        otherwise: Expr,
        region: Region,
    },
    Field(Expr, String),
    Item(Expr, Expr),
    Slice(Expr, [Option<Expr>; 3]),
    Comprehension(Comprehension),
    Call(Call),
}

pub(crate) enum Piece {
    Text(String),
    Value { value: Expr, conversion: Option<char>, spec: Vec<Piece> },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Collection {
    List,
    Tuple,
    Set,
    /// Its items are pairs.
    Dict,
    Generator,
}

pub(crate) struct Comprehension {
    pub makes: Collection,
    pub clauses: Vec<(Target, Expr, Vec<Expr>)>,
    pub item: Expr,
    /// A generator goes no further than `any`, `all` or `next` would take it: to an item of this truth, or to any item.
    pub stops_at: Option<Option<bool>>,
    pub region: Region,
}

pub(crate) struct Call {
    pub callee: Callee,
    pub arguments: Vec<Argument>,
    /// The `key`, or the function of `map` or `filter`.
    pub each: Option<Lambda>,
}

pub(crate) enum Callee {
    Function(String),
    Method(Expr, String),
    IsInstance(Vec<String>),
    Class(usize),
    Tool(usize),
    Model(Type),
    User,
    Print,
}

pub(crate) struct Argument {
    pub passing: Passing,
    pub value: Expr,
}

#[derive(PartialEq, Eq)]
pub(crate) enum Passing {
    Plain,
    Named(String),
    /// `*`
    Spread,
    /// `**`
    SpreadNamed,
}

pub(crate) struct Lambda {
    pub parameter: Slot,
    pub body: Expr,
    pub region: Region,
}

impl Form {
    /// The expressions that lie directly within this one, but for those in a comprehension's targets.
    pub(crate) fn parts(&self) -> Vec<&Expr> {
        fn of_pieces(pieces: &[Piece]) -> Vec<&Expr> {
            let each = pieces.iter().flat_map(|piece| match piece {
                Piece::Value { value, spec, .. } => [vec![value], of_pieces(spec)].concat(),
                Piece::Text(_) => Vec::new(),
            });
            each.collect()
        }
        match self {
            Self::None | Self::Bool(_) | Self::Int(_) | Self::Float(_) | Self::Text(_) | Self::Name(_) => Vec::new(),
            Self::Named(_, one) | Self::Unary(_, one) | Self::Field(one, _) => vec![one],
            Self::Binary(left, _, right) | Self::Item(left, right) => vec![left, right],
            Self::Template(pieces) => of_pieces(pieces),
            Self::Display(_, items) => items.iter().map(|item| &item.value).collect(),
            Self::Dict(pairs) => pairs.iter().flat_map(|(key, value)| key.iter().chain([value])).collect(),
            Self::Logic { operands, .. } => operands.iter().collect(),
            Self::Compare(first, rest, _) => [first].into_iter().chain(rest.iter().map(|(_, it)| it)).collect(),
            Self::Choice { test, then, otherwise, .. } => vec![test, then, otherwise],
            Self::Slice(whole, bounds) => [whole].into_iter().chain(bounds.iter().flatten()).collect(),
            Self::Comprehension(Comprehension { clauses, item, .. }) => {
                clauses.iter().flat_map(|(_, over, tests)| [over].into_iter().chain(tests)).chain([item]).collect()
            }
            Self::Call(Call { callee, arguments, each }) => {
                let owner = if let Callee::Method(owner, _) = callee { Some(owner) } else { None };
                let given = arguments.iter().map(|argument| &argument.value);
                owner.into_iter().chain(given).chain(each.iter().map(|lambda| &lambda.body)).collect()
            }
        }
    }
}
