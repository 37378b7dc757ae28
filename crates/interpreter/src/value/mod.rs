//! The values of a program, each with its tag.

mod compare;
mod json;
mod moment;
mod show;
mod table;

use std::ops::Deref;
use std::rc::Rc;

pub(crate) use self::compare::sorted;
pub(crate) use self::json::Style;
pub(crate) use self::moment::{DAY, Moment, SECOND};
pub(crate) use self::show::{ascii, float_text};
pub(crate) use self::table::{Key, Table};
use crate::DEEPEST;
use crate::failure::{Done, Failure};
use crate::heap::{self, Charge, Content, Object};
use crate::tag::Tag;

#[derive(Clone, Default)]
pub(crate) struct Value {
    pub data: Data,
    /// For a container: what decided which one it is, and what it was made with. Its items have tags of their own.
    pub tag: Tag,
}

#[derive(Clone, Default)]
pub(crate) enum Data {
    #[default]
    None,
    Bool(bool),
    Int(i128),
    Float(f64),
    Text(Rc<Text>),
    Items(Order, Rc<Object<Vec<Value>>>),
    Dict(Rc<Object<Table>>),
    Set(Rc<Object<Table>>),
    Range(Range),
    Moment(Moment),
}

/// The kinds of sequence. A view or an iterator is a copy that was taken when it was asked for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Order {
    List,
    Tuple,
    Keys,
    Values,
    Pairs,
    Iterator,
}

pub(crate) struct Text {
    text: String,
    /// In characters.
    length: usize,
    _charge: Charge,
}

#[derive(Clone, Copy)]
pub(crate) struct Range {
    pub start: i64,
    pub stop: i64,
    pub step: i64,
}

#[derive(Clone, Copy)]
pub(crate) enum Number {
    Int(i128),
    Float(f64),
}

impl Value {
    pub(crate) fn text(text: impl Into<String>) -> Done<Self> {
        let text: String = text.into();
        let (_charge, length) = (Charge::of(text.len())?, text.chars().count());
        Ok(Data::Text(Text { text, length, _charge }.into()).into())
    }

    pub(crate) fn list(items: Vec<Self>) -> Done<Self> {
        Self::sequence(Order::List, items)
    }

    pub(crate) fn tuple(items: impl Into<Vec<Self>>) -> Done<Self> {
        Self::sequence(Order::Tuple, items.into())
    }

    pub(crate) fn sequence(order: Order, items: Vec<Self>) -> Done<Self> {
        Ok(Data::Items(order, Object::new(items)?).into())
    }

    pub(crate) fn dict(table: Table) -> Done<Self> {
        Ok(Data::Dict(Object::new(table)?).into())
    }

    pub(crate) fn set(items: impl IntoIterator<Item = Self>) -> Done<Self> {
        Ok(Data::Set(Object::new(Table::of(items.into_iter().map(|item| (item, Self::default())))?)?).into())
    }

    #[must_use]
    pub(crate) fn with(mut self, tag: Tag) -> Self {
        self.tag |= tag;
        self
    }

    /// The tag of its type, length, order and keys, which all that is read from it gets too.
    pub(crate) fn shape(&self) -> Tag {
        match &self.data {
            Data::Items(_, items) => self.tag | items.tag(),
            Data::Dict(table) | Data::Set(table) => self.tag | table.tag(),
            _ => self.tag,
        }
    }

    /// The tag of all that it holds.
    pub(crate) fn whole(&self) -> Done<Tag> {
        self.whole_at(0)
    }

    fn whole_at(&self, depth: usize) -> Done<Tag> {
        let (depth, join) = (deeper(depth)?, |tag: Tag, value: &Self, depth| Ok(tag | value.whole_at(depth)?));
        match &self.data {
            Data::Items(_, items) => items.get().iter().try_fold(self.shape(), |tag, item| join(tag, item, depth)),
            Data::Dict(table) | Data::Set(table) => {
                table.get().pairs().try_fold(self.shape(), |tag, (key, item)| join(join(tag, key, depth)?, item, depth))
            }
            _ => Ok(self.tag),
        }
    }

    pub(crate) fn kind(&self) -> &'static str {
        match &self.data {
            Data::None => "NoneType",
            Data::Bool(_) => "bool",
            Data::Int(_) => "int",
            Data::Float(_) => "float",
            Data::Text(_) => "str",
            Data::Items(Order::List, _) => "list",
            Data::Items(Order::Tuple, _) => "tuple",
            Data::Items(Order::Keys, _) => "dict_keys",
            Data::Items(Order::Values, _) => "dict_values",
            Data::Items(Order::Pairs, _) => "dict_items",
            Data::Items(Order::Iterator, _) => "iterator",
            Data::Dict(_) => "dict",
            Data::Set(_) => "set",
            Data::Range(_) => "range",
            Data::Moment(moment) => moment.kind(),
        }
    }

    pub(crate) fn is_none(&self) -> bool {
        matches!(self.data, Data::None)
    }

    /// Itself, unless it is `None`.
    pub(crate) fn given(&self) -> Option<&Self> {
        (!self.is_none()).then_some(self)
    }

    pub(crate) fn is_true(&self) -> bool {
        match &self.data {
            Data::None | Data::Bool(false) | Data::Int(0) | Data::Moment(Moment::Delta(0)) => false,
            Data::Float(number) => *number != 0.0,
            _ => self.length() != Some(0),
        }
    }

    pub(crate) fn length(&self) -> Option<usize> {
        match &self.data {
            Data::Text(text) => Some(text.length),
            Data::Items(order, items) if *order != Order::Iterator => Some(items.get().len()),
            Data::Dict(table) | Data::Set(table) => Some(table.get().len()),
            Data::Range(range) => Some(range.len()),
            _ => None,
        }
    }

    pub(crate) fn number(&self) -> Option<Number> {
        match self.data {
            Data::Bool(flag) => Some(Number::Int(flag.into())),
            Data::Int(number) => Some(Number::Int(number)),
            Data::Float(number) => Some(Number::Float(number)),
            _ => None,
        }
    }

    pub(crate) fn int(&self) -> Done<i128> {
        if let Some(Number::Int(number)) = self.number() { Ok(number) } else { Err(self.is_no("an int")) }
    }

    pub(crate) fn int_or(&self, default: i128) -> Done<i128> {
        self.given().map_or(Ok(default), Self::int)
    }

    pub(crate) fn float(&self) -> Done<f64> {
        self.number().map(Number::float).ok_or_else(|| self.is_no("a number"))
    }

    pub(crate) fn str(&self) -> Done<&str> {
        let Data::Text(text) = &self.data else { return Err(self.is_no("a str")) };
        heap::scan(text.len()).map(|()| &***text)
    }

    pub(crate) fn is_no(&self, wanted: &str) -> Failure {
        Failure::of_type(format!("{wanted} is needed here, not {}", self.kind()))
    }

    /// What a loop over it gives.
    pub(crate) fn items(&self) -> Done<Vec<Self>> {
        let count = self.length().unwrap_or_default();
        heap::room(count.saturating_mul(size_of::<Self>()))?;
        let items: Vec<Self> = match &self.data {
            Data::Text(text) => text.chars().map(Self::text).collect::<Done<_>>()?,
            Data::Items(_, items) => items.get().clone(),
            Data::Dict(table) | Data::Set(table) => table.get().pairs().map(|(key, _)| key.clone()).collect(),
            Data::Range(range) => (0..count).map(|place| range.at(place).into()).collect(),
            _ => return Err(self.is_no("something to loop over")),
        };
        let shape = self.shape();
        heap::spend(items.len()).map(|()| items.into_iter().map(|item| item.with(shape)).collect())
    }

    /// The same one at a time, so that a loop sees what is added to its list, and a range takes no memory.
    pub(crate) fn each(&self) -> Done<impl Iterator<Item = Self> + use<>> {
        let is_ready = matches!(self.data, Data::Items(..) | Data::Range(_));
        let this = if is_ready { self.clone() } else { Self::tuple(self.items()?)? };
        Ok((0..).map_while(move |place| match &this.data {
            Data::Items(_, items) => Some(items.get().get(place)?.clone().with(this.shape())),
            Data::Range(range) if place < range.len() => Some(Self::from(range.at(place)).with(this.tag)),
            _ => None,
        }))
    }
}

/// Counts a step into a container.
fn deeper(depth: usize) -> Done<usize> {
    heap::spend(1)?;
    if depth > DEEPEST { Err(Failure::limit(format_args!("{DEEPEST} levels of nested data"))) } else { Ok(depth + 1) }
}

impl Range {
    pub(crate) fn len(self) -> usize {
        let (span, step) = (i128::from(self.stop) - i128::from(self.start), i128::from(self.step));
        usize::try_from((span + step - step.signum()) / step).unwrap_or_default()
    }

    pub(crate) fn at(self, place: usize) -> i128 {
        i128::from(self.start) + i128::from(self.step) * place as i128
    }
}

impl Number {
    pub(crate) fn float(self) -> f64 {
        match self {
            Self::Int(number) => number as f64,
            Self::Float(number) => number,
        }
    }
}

impl Deref for Text {
    type Target = str;

    fn deref(&self) -> &str {
        &self.text
    }
}

impl Content for Vec<Value> {
    fn bytes(&self) -> usize {
        self.capacity() * size_of::<Value>()
    }
}

macro_rules! convert {
    ($($from:ty => |$it:ident| $data:expr,)*) => {$(
        impl From<$from> for Value {
            fn from($it: $from) -> Self {
                Self { data: $data, tag: Tag::default() }
            }
        }
    )*};
}

convert! {
    Data => |data| data,
    bool => |flag| Data::Bool(flag),
    i128 => |number| Data::Int(number),
    usize => |count| Data::Int(count as i128),
    f64 => |number| Data::Float(number),
    Moment => |moment| Data::Moment(moment),
}
