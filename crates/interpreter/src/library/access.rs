//! Items, fields and slices.

use super::{Given, dates};
use crate::failure::{Done, Failure};
use crate::heap;
use crate::value::{Data, Key, Order, Value};

pub(crate) fn item(owner: &Value, key: &Value) -> Done<Value> {
    let found = match &owner.data {
        Data::Dict(table) => table.get().find(Key::of(key)?).ok_or_else(|| no_key(key))?,
        Data::Items(Order::List | Order::Tuple, items) => {
            items.get().get(place(owner, key)?).cloned().unwrap_or_default()
        }
        Data::Range(range) => range.at(place(owner, key)?).into(),
        Data::Text(text) if owner.length() == Some(text.len()) => {
            let place = place(owner, key)?;
            Value::text(text.get(place..=place).unwrap_or_default())?
        }
        Data::Text(_) => Value::text(owner.str()?.chars().nth(place(owner, key)?).unwrap_or_default())?,
        _ => return Err(owner.is_no("a list, a dict or a str")),
    };
    Ok(found.with(owner.shape() | key.whole()?))
}

/// A dict's items can be read as fields too, as those of the object that a tool made it from.
pub(crate) fn field(owner: &Value, name: &str) -> Done<Value> {
    let found = match &owner.data {
        Data::Dict(table) => table.get().find(Key::of_name(name)?),
        Data::Moment(moment) => dates::field(*moment, name),
        _ => None,
    };
    let lacking = || Failure::new("AttributeError", format!("this {} has no field `{name:.100}`", owner.kind()));
    Ok(found.ok_or_else(lacking)?.with(owner.shape()))
}

pub(crate) fn set_item(owner: &Value, key: Value, value: Value) -> Done<()> {
    match &owner.data {
        Data::Dict(table) => Key::of(&key).and_then(|hash| table.change(|table| table.insert(hash, key, value))),
        Data::Items(Order::List, items) => {
            let place = place(owner, &key)?;
            items.change(|items| items.get_mut(place).map(|item| *item = value)).map(drop)
        }
        _ => Err(owner.is_no("a list or a dict")),
    }
}

pub(crate) fn remove_item(owner: &Value, key: &Value) -> Done<Value> {
    match &owner.data {
        Data::Dict(table) => {
            Key::of(key).and_then(|hash| table.change(|it| it.remove(hash))?)?.ok_or_else(|| no_key(key))
        }
        Data::Items(Order::List, items) => {
            let place = place(owner, key)?;
            heap::spend((items.get().len() - place) / 16)?;
            items.change(|items| items.remove(place))
        }
        _ => Err(owner.is_no("a list or a dict")),
    }
}

pub(crate) fn slice(whole: &Value, bounds @ [start, stop, step]: &[Value; 3]) -> Done<Value> {
    let length = whole.length().unwrap_or_default() as i128;
    let step = step.int_or(1)?.clamp(-length - 1, length + 1);
    let (low, high) = if step < 0 { (-1, length - 1) } else { (0, length) };
    let bound = |bound: &Value, default| {
        Ok(bound.given().map(Value::int).transpose()?.map_or(default, |it| from_start(it, length).clamp(low, high)))
    };
    let (start, stop): (i128, i128) = match step {
        0 => return Err(Failure::of_value("the step of a slice cannot be zero")),
        ..0 => (bound(start, high)?, bound(stop, low)?),
        _ => (bound(start, low)?, bound(stop, high)?),
    };
    let count = ((stop - start + step - step.signum()) / step).max(0) as usize;
    let places = (0..count).map(|taken| (start + step * taken as i128) as usize);
    let part = match &whole.data {
        Data::Text(text) if length == text.len() as i128 => {
            Value::text(String::from_iter(places.filter_map(|place| text.get(place..=place))))?
        }
        Data::Text(_) => {
            let chars = Vec::from_iter(whole.str()?.chars());
            Value::text(String::from_iter(places.filter_map(|place| chars.get(place))))?
        }
        Data::Items(order @ (Order::List | Order::Tuple), items) => {
            Value::sequence(*order, places.filter_map(|place| items.get().get(place).cloned()).collect())?
        }
        _ => return Err(whole.is_no("a list, a tuple or a str")),
    };
    Ok(part.with(bounds.iter().fold(whole.shape(), |tag, bound| tag | bound.tag)))
}

/// Those of a dict, or of something that gives pairs. Each has the tags of what it was in.
pub(crate) fn pairs(whole: &Value) -> Done<Vec<(Value, Value)>> {
    if let Data::Dict(table) = &whole.data {
        let tagged =
            |(key, value): &(Value, Value)| (key.clone().with(whole.shape()), value.clone().with(whole.shape()));
        heap::spend(table.get().len())?;
        return Ok(table.get().pairs().map(tagged).collect());
    }
    let pair =
        |item: Value| <[_; 2]>::try_from(item.items()?).map_err(|_| Failure::of_value("each item must be a pair"));
    whole.items()?.into_iter().map(|item| pair(item).map(Into::into)).collect()
}

/// A negative place counts from the end.
pub(super) fn from_start(place: i128, length: i128) -> i128 {
    if place < 0 { place + length } else { place }
}

pub(super) fn no_key(key: &Value) -> Failure {
    Failure::new("KeyError", "there is no such key").quoting(key.repr().unwrap_or_default())
}

fn place(owner: &Value, key: &Value) -> Done<usize> {
    let length = owner.length().unwrap_or_default();
    let place = usize::try_from(from_start(key.int()?, length as i128)).ok().filter(|place| *place < length);
    place.ok_or_else(|| Failure::new("IndexError", format!("the {} has no item at this index", owner.kind())))
}

/// The arguments of `dict` or of `update`.
pub(super) fn entries(given: &Given) -> Done<Vec<(Value, Value)>> {
    let mut all = match given.plain.as_slice() {
        [] => Vec::new(),
        [first] => pairs(first)?,
        _ => return Err(Failure::of_type("only one argument may be without a name")),
    };
    for (name, value) in &given.named {
        all.push((Value::text(name)?, value.clone()));
    }
    Ok(all)
}
