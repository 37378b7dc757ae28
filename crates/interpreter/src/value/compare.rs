//! Equality, order and membership, as Python has them.

use std::cmp::Ordering;
use std::rc::Rc;

use super::{Data, Key, Number, Order, Value, deeper};
use crate::failure::{Done, Failure};
use crate::heap;

impl Value {
    pub(crate) fn equals(&self, other: &Self) -> Done<bool> {
        self.equals_at(other, 0)
    }

    /// `None` if neither comes first and they are not equal.
    pub(crate) fn order(&self, other: &Self) -> Done<Option<Ordering>> {
        self.order_at(other, 0)
    }

    pub(crate) fn is_less(&self, other: &Self) -> Done<bool> {
        Ok(self.order(other)? == Some(Ordering::Less))
    }

    pub(crate) fn is(&self, other: &Self) -> Done<bool> {
        match (&self.data, &other.data) {
            (Data::Items(_, this), Data::Items(_, that)) => Ok(Rc::ptr_eq(this, that)),
            (Data::Dict(this), Data::Dict(that)) | (Data::Set(this), Data::Set(that)) => Ok(Rc::ptr_eq(this, that)),
            _ => Ok(self.kind() == other.kind() && self.equals(other)?),
        }
    }

    pub(crate) fn contains(&self, item: &Self) -> Done<bool> {
        match &self.data {
            Data::Text(_) => Ok(self.str()?.contains(item.str()?)),
            Data::Dict(table) | Data::Set(table) => Ok(table.get().find(Key::of(item)?).is_some()),
            _ => Ok(self.position(item)?.is_some()),
        }
    }

    pub(crate) fn position(&self, item: &Self) -> Done<Option<usize>> {
        for (place, one) in self.each()?.enumerate() {
            if one.equals(item)? {
                return Ok(Some(place));
            }
        }
        Ok(None)
    }

    pub(crate) fn is_like_a_set(&self) -> bool {
        matches!(self.data, Data::Set(_) | Data::Items(Order::Keys | Order::Pairs, _))
    }

    pub(crate) fn is_subset(&self, other: &Self) -> Done<bool> {
        let other = if matches!(other.data, Data::Set(_)) { other.clone() } else { Self::set(other.items()?)? };
        self.items()?.iter().try_fold(true, |all, item| Ok(all && other.contains(item)?))
    }

    fn equals_at(&self, other: &Self, depth: usize) -> Done<bool> {
        let depth = deeper(depth)?;
        match (&self.data, &other.data) {
            _ if let Some((this, that)) = self.number().zip(other.number()) => {
                Ok(this.order(that) == Some(Ordering::Equal))
            }
            (Data::None, Data::None) => Ok(true),
            (Data::Text(_), Data::Text(_)) => Ok(self.length() == other.length() && self.str()? == other.str()?),
            (Data::Moment(this), Data::Moment(that)) => Ok(this.rank() == that.rank()),
            _ if self.length() != other.length() => Ok(false),
            _ if self.is_like_a_set() && other.is_like_a_set() => self.is_subset(other),
            _ if self.kind() != other.kind() => Ok(false),
            (Data::Items(Order::List | Order::Tuple, _) | Data::Range(_), _) => {
                Ok(self.first_difference(other, depth)?.is_none())
            }
            (Data::Dict(this), Data::Dict(that)) => this
                .get()
                .beside(&that.get())
                .try_fold(true, |all, (a, b)| Ok(all && b.map_or(Ok(false), |b| a.equals_at(&b, depth))?)),
            _ => Ok(false),
        }
    }

    fn order_at(&self, other: &Self, depth: usize) -> Done<Option<Ordering>> {
        let depth = deeper(depth)?;
        match (&self.data, &other.data) {
            _ if let Some((this, that)) = self.number().zip(other.number()) => Ok(this.order(that)),
            (Data::Text(_), Data::Text(_)) => Ok(Some(self.str()?.cmp(other.str()?))),
            (Data::Moment(this), Data::Moment(that)) if this.rank().0 == that.rank().0 => {
                Ok(Some(this.rank().cmp(&that.rank())))
            }
            (Data::Items(Order::List | Order::Tuple, _), _) if self.kind() == other.kind() => {
                let difference = self.first_difference(other, depth)?;
                difference.map_or(Ok(Some(self.length().cmp(&other.length()))), |(a, b)| a.order_at(&b, depth))
            }
            _ if self.is_like_a_set() && other.is_like_a_set() => {
                let is_ordered = self.is_subset(other)? || other.is_subset(self)?;
                Ok(is_ordered.then(|| self.length().cmp(&other.length())))
            }
            (Data::Moment(_), _) if self.kind() == other.kind() => {
                Err(Failure::of_type("a datetime with a time zone and one without cannot be put in order"))
            }
            _ => Err(Failure::of_type(format!("{} and {} cannot be put in order", self.kind(), other.kind()))),
        }
    }

    fn first_difference(&self, other: &Self, depth: usize) -> Done<Option<(Self, Self)>> {
        for (this, that) in self.each()?.zip(other.each()?) {
            if !this.equals_at(&that, depth)? {
                return Ok(Some((this, that)));
            }
        }
        Ok(None)
    }
}

impl Number {
    fn order(self, other: Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Int(this), Self::Int(that)) => Some(this.cmp(&that)),
            (Self::Float(_), Self::Int(_)) => other.order(self).map(Ordering::reverse),
            // The integer may have been rounded.
            (Self::Int(this), Self::Float(that)) => {
                Some((this as f64).partial_cmp(&that)?.then(this.cmp(&(that as i128))))
            }
            (Self::Float(this), Self::Float(that)) => this.partial_cmp(&that),
        }
    }
}

/// Sorts `items` by their `keys`, and keeps equal ones in their order. The standard sort may panic on a NaN.
pub(crate) fn sorted(items: Vec<Value>, keys: Option<&[Value]>, is_reversed: bool) -> Done<Vec<Value>> {
    let mut pairs = Vec::from_iter(keys.unwrap_or(&items).iter().zip(&items));
    is_reversed.then(|| pairs.reverse());
    let mut pairs = merged(&pairs)?;
    is_reversed.then(|| pairs.reverse());
    Ok(pairs.into_iter().map(|(_, item)| item.clone()).collect())
}

fn merged<'a>(pairs: &[(&'a Value, &'a Value)]) -> Done<Vec<(&'a Value, &'a Value)>> {
    if pairs.len() < 2 {
        return heap::spend(1).map(|()| pairs.into());
    }
    let (left, right) = pairs.split_at(pairs.len() / 2);
    let (mut left, mut right) = (merged(left)?.into_iter().peekable(), merged(right)?.into_iter().peekable());
    let mut all = Vec::with_capacity(pairs.len());
    while let (Some((early, _)), Some((late, _))) = (left.peek(), right.peek()) {
        all.extend(if late.is_less(early)? { right.next() } else { left.next() });
    }
    all.extend(left.chain(right));
    Ok(all)
}
