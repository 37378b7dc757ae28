//! Operators.

use std::cmp::Ordering;

use super::{collections, dates, formatting, numbers, pairs};
use crate::failure::{Done, Failure};
use crate::heap;
use crate::tag::Tag;
use crate::tree::{CmpOp, Operator, UnaryOp};
use crate::value::{Data, Moment, Number, Order, Table, Value};

pub(crate) fn unary(operator: UnaryOp, operand: &Value) -> Done<Value> {
    let result = match (operator, operand.number(), &operand.data) {
        (UnaryOp::Not, ..) => Value::from(!operand.is_true()),
        (UnaryOp::Invert, ..) => (!operand.int()?).into(),
        (UnaryOp::USub, Some(Number::Int(number)), _) => number.checked_neg().ok_or_else(Failure::too_large)?.into(),
        (UnaryOp::USub, _, Data::Moment(Moment::Delta(span))) => Moment::span(-i128::from(*span))?.into(),
        (UnaryOp::USub, ..) => (-operand.float()?).into(),
        (UnaryOp::UAdd, Some(Number::Int(number)), _) => number.into(),
        (UnaryOp::UAdd, ..) => operand.float()?.into(),
    };
    Ok(result.with(operand.shape()))
}

pub(crate) fn binary(left: &Value, operator: Operator, right: &Value) -> Done<Value> {
    let moved = |result: Value| result.with(left.shape() | right.shape());
    let result = match (&left.data, operator, &right.data) {
        (Data::Bool(a), Operator::BitAnd, Data::Bool(b)) => Some((a & b).into()),
        (Data::Bool(a), Operator::BitOr, Data::Bool(b)) => Some((a | b).into()),
        (Data::Bool(a), Operator::BitXor, Data::Bool(b)) => Some((a ^ b).into()),
        _ if let Some((a, b)) = left.number().zip(right.number()) => numbers::arithmetic(a, operator, b)?,
        (Data::Text(a), Operator::Add, Data::Text(b)) => {
            heap::room(a.len() + b.len())?;
            Some(Value::text([&***a, &***b].concat())?)
        }
        (Data::Items(order @ (Order::List | Order::Tuple), _), Operator::Add, _) if left.kind() == right.kind() => {
            return Value::sequence(*order, [left.items()?, right.items()?].concat()).map(moved);
        }
        (Data::Int(_) | Data::Bool(_), Operator::Mult, Data::Text(_) | Data::Items(..)) => {
            return binary(right, operator, left);
        }
        (Data::Text(text), Operator::Mult, Data::Int(_) | Data::Bool(_)) => {
            Some(Value::text(text.repeat(times(right, text.len())?))?)
        }
        (Data::Items(order @ (Order::List | Order::Tuple), _), Operator::Mult, Data::Int(_) | Data::Bool(_)) => {
            let items = left.items()?;
            let count = times(right, size_of_val(items.as_slice()))? * items.len();
            return Value::sequence(*order, items.iter().cycle().take(count).cloned().collect()).map(moved);
        }
        (Data::Text(_), Operator::Mod, _) => Some(Value::text(formatting::percent(left.str()?, right)?)?),
        (Data::Dict(_), Operator::BitOr, Data::Dict(_)) => {
            return Value::dict(Table::of([pairs(left)?, pairs(right)?].concat())?).map(moved);
        }
        _ if left.is_like_a_set() && right.is_like_a_set() => collections::combine(left, operator, right)?,
        _ => dates::arithmetic(left, operator, right)?,
    };
    let (sign, kinds) = (operator.as_str(), (left.kind(), right.kind()));
    let unfit = || Failure::of_type(format!("`{sign}` does not take {} and {}", kinds.0, kinds.1));
    Ok(result.ok_or_else(unfit)?.with(left.whole()? | right.whole()?))
}

/// As `+=`. Also returns the tag of what decided the change, if a container was changed.
pub(crate) fn update(old: &Value, operator: Operator, value: &Value) -> Done<(Value, Tag)> {
    if let (Data::Items(Order::List, items), Operator::Add) = (&old.data, operator) {
        let more = value.items()?;
        return items.change(|items| items.extend(more)).map(|()| (old.clone(), value.shape()));
    }
    let new = binary(old, operator, value)?;
    match (&old.data, &new.data) {
        (Data::Items(Order::List, items), Data::Items(_, made)) => {
            items.change(|items| items.clone_from(&made.get()))?
        }
        (Data::Dict(table) | Data::Set(table), Data::Dict(made) | Data::Set(made)) => {
            table.change(|table| table.clone_from(&made.get()))?;
        }
        _ => return Ok((new, Tag::default())),
    }
    Ok((old.clone(), new.shape()))
}

pub(crate) fn compare(left: &Value, operator: CmpOp, right: &Value) -> Done<Value> {
    let is = |test: fn(Ordering) -> bool| left.order(right).map(|order| order.is_some_and(test));
    let holds = match operator {
        CmpOp::Eq | CmpOp::NotEq => left.equals(right)? == (operator == CmpOp::Eq),
        CmpOp::Is | CmpOp::IsNot => left.is(right)? == (operator == CmpOp::Is),
        CmpOp::In | CmpOp::NotIn => right.contains(left)? == (operator == CmpOp::In),
        CmpOp::Lt => is(Ordering::is_lt)?,
        CmpOp::LtE => is(Ordering::is_le)?,
        CmpOp::Gt => is(Ordering::is_gt)?,
        CmpOp::GtE => is(Ordering::is_ge)?,
    };
    let tag = match (operator, &right.data) {
        (CmpOp::Is | CmpOp::IsNot, _) => left.tag | right.tag,
        (CmpOp::In | CmpOp::NotIn, Data::Dict(_) | Data::Set(_)) => left.whole()? | right.shape(),
        _ => left.whole()? | right.whole()?,
    };
    Ok(Value::from(holds).with(tag))
}

/// How often something of this size is repeated.
fn times(count: &Value, bytes: usize) -> Done<usize> {
    let count = usize::try_from(count.int()?.max(0)).unwrap_or(usize::MAX);
    heap::room(count.saturating_mul(bytes)).map(|()| if bytes == 0 { 0 } else { count })
}
