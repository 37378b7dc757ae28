//! The methods of lists, dicts and sets. Each function gives `None` for a name that is not one of its own.

use std::rc::Rc;

use super::access::{entries, from_start, no_key};
use super::{Given, pairs, remove_item};
use crate::failure::{Done, Failure};
use crate::heap::{self, Object};
use crate::tree::Operator;
use crate::value::{Key, Order, Table, Value, sorted};

pub(super) fn of_sequence(owner: &Value, name: &str, given: &Given) -> Done<Option<Value>> {
    let only = || given.bind(["value"], 1).map(|[value]| value);
    Ok(Some(match name {
        "index" => {
            let [wanted, start, stop] = given.bind(["value", "start", "stop"], 1)?;
            let length = owner.length().unwrap_or_default() as i128;
            let (start, stop) =
                (from_start(start.int_or(0)?, length).clamp(0, length), from_start(stop.int_or(length)?, length));
            let found = Value::tuple(owner.items()?.split_off(start as usize))?.position(&wanted)?;
            found.map(|place| start + place as i128).filter(|place| *place < stop).ok_or_else(absent)?.into()
        }
        "count" => {
            let wanted = only()?;
            owner.each()?.map(|item| item.equals(&wanted).map(usize::from)).sum::<Done<usize>>()?.into()
        }
        _ => return Ok(None),
    }))
}

pub(super) fn of_list(owner: &Value, list: &Rc<Object<Vec<Value>>>, name: &str, given: &Given) -> Done<Option<Value>> {
    let (only, length) = (|| given.bind(["value"], 1).map(|[value]| value), list.get().len());
    match name {
        "copy" => return Value::list(owner.items()?).map(Some),
        "pop" => return remove_item(owner, &given.bind(["index"], 0)?[0].int_or(-1)?.into()).map(Some),
        "append" => only().and_then(|item| list.change(|list| list.push(item)))?,
        "extend" => only()?.items().and_then(|more| list.change(|list| list.extend(more)))?,
        "insert" => {
            let [place, item] = given.bind(["index", "value"], 2)?;
            let place = from_start(place.int()?, length as i128).clamp(0, length as i128) as usize;
            heap::spend((length - place) / 16).and_then(|()| list.change(|list| list.insert(place, item)))?;
        }
        "remove" => drop(remove_item(owner, &owner.position(&only()?)?.ok_or_else(absent)?.into())?),
        "clear" => list.change(Vec::clear)?,
        "reverse" => heap::spend(length / 4).and_then(|()| list.change(|list| list.reverse()))?,
        "sort" => {
            let [is_reversed] = given.bind(["reverse"], 0)?;
            let items = sorted(list.get().clone(), given.keys.as_deref(), is_reversed.is_true())?;
            list.change(|list| *list = items)?;
        }
        _ => return Ok(None),
    }
    Ok(Some(Value::default()))
}

pub(super) fn of_dict(owner: &Value, table: &Rc<Object<Table>>, name: &str, given: &Given) -> Done<Option<Value>> {
    Ok(Some(match name {
        "keys" => Value::sequence(Order::Keys, owner.items()?)?,
        "values" => Value::sequence(Order::Values, pairs(owner)?.into_iter().map(|(_, value)| value).collect())?,
        "items" => Value::sequence(
            Order::Pairs,
            pairs(owner)?.into_iter().map(|it| Value::tuple(<[_; 2]>::from(it))).collect::<Done<_>>()?,
        )?,
        "copy" | "dict" | "model_dump" => Value::dict(Table::of(pairs(owner)?)?)?,
        "get" | "pop" | "setdefault" => {
            let [key, default] = given.bind(["key", "default"], 1)?;
            let hash = Key::of(&key)?;
            let found = table.get().find(hash);
            match (name, &found) {
                ("pop", Some(_)) => drop(remove_item(owner, &key)?),
                ("pop", None) if given.values().count() == 1 => return Err(no_key(&key)),
                ("setdefault", None) => table.change(|table| table.insert(hash, key, default.clone()))?,
                _ => {}
            }
            found.unwrap_or(default)
        }
        "popitem" => {
            let (key, value) = table.get().pairs().next_back().cloned().ok_or_else(empty)?;
            remove_item(owner, &key).and_then(|_| Value::tuple([key, value]))?
        }
        "update" => insert_all(table, entries(given)?)?,
        "clear" => table.change(std::mem::take).map(|_| Value::default())?,
        _ => return Ok(None),
    }))
}

pub(super) fn of_set(owner: &Value, table: &Rc<Object<Table>>, name: &str, given: &Given) -> Done<Option<Value>> {
    let only = || given.bind(["value"], 1).map(|[value]| value);
    let remove = |item: &Value| Key::of(item).and_then(|key| table.change(|table| table.remove(key))?);
    let with_each = |operator| {
        let copy = Value::set(owner.items()?)?;
        given.plain.iter().try_fold(copy, |all, other| combine(&all, operator, other).map(Option::unwrap_or_default))
    };
    Ok(Some(match name {
        "add" => insert_all(table, vec![(only()?, Value::default())])?,
        "update" => {
            let items = given.plain.iter().map(Value::items).collect::<Done<Vec<_>>>()?;
            insert_all(table, items.into_iter().flatten().map(|item| (item, Value::default())).collect())?
        }
        "discard" => remove(&only()?).map(|_| Value::default())?,
        "remove" => only().and_then(|item| remove(&item)?.ok_or_else(|| no_key(&item)))?,
        "pop" => {
            let (item, _) = table.get().pairs().next().cloned().ok_or_else(empty)?;
            remove(&item).map(|_| item)?
        }
        "clear" => table.change(std::mem::take).map(|_| Value::default())?,
        "copy" | "union" => with_each(Operator::BitOr)?,
        "intersection" => with_each(Operator::BitAnd)?,
        "difference" => with_each(Operator::Sub)?,
        "symmetric_difference" => with_each(Operator::BitXor)?,
        "isdisjoint" => (!with_each(Operator::BitAnd)?.is_true()).into(),
        "issubset" => owner.is_subset(&only()?)?.into(),
        "issuperset" => only()?.is_subset(owner)?.into(),
        _ => return Ok(None),
    }))
}

/// `None` if sets have no such operator.
pub(super) fn combine(left: &Value, operator: Operator, right: &Value) -> Done<Option<Value>> {
    let (left, right) = (Value::set(left.items()?)?, Value::set(right.items()?)?);
    let part = |these: &Value, those: &Value, is_in: bool| {
        let chosen = |item: Value| those.contains(&item).map(|found| (found == is_in).then_some(item)).transpose();
        these.items()?.into_iter().filter_map(chosen).collect::<Done<Vec<_>>>()
    };
    let items = match operator {
        Operator::BitOr => [left.items()?, right.items()?].concat(),
        Operator::BitAnd => part(&left, &right, true)?,
        Operator::Sub => part(&left, &right, false)?,
        Operator::BitXor => [part(&left, &right, false)?, part(&right, &left, false)?].concat(),
        _ => return Ok(None),
    };
    Value::set(items).map(Some)
}

fn insert_all(table: &Rc<Object<Table>>, entries: Vec<(Value, Value)>) -> Done<Value> {
    for (key, value) in entries {
        let hash = Key::of(&key)?;
        table.change(|table| table.insert(hash, key, value))?;
    }
    Ok(Value::default())
}

fn absent() -> Failure {
    Failure::of_value("the value is not there")
}

fn empty() -> Failure {
    Failure::new("KeyError", "it is empty")
}
