//! The built-in functions, and those of `math` and `json`.

use super::access::entries;
use super::{Given, binary, formatting, numbers, pairs, unary};
use crate::failure::{Done, Failure};
use crate::tree::{Operator, UnaryOp};
use crate::value::{Data, Moment, Number, Order, Range, Style, Table, Value, sorted};

pub(super) fn call(name: &str, given: &Given) -> Done<Value> {
    let only = || given.bind(["x"], 1).map(|[value]| value);
    let items = || if given.values().count() == 0 { Ok(Vec::new()) } else { only()?.items() };
    let iterator = |items| Value::sequence(Order::Iterator, items);
    Ok(match name {
        "bool" => given.bind(["x"], 0)?[0].is_true().into(),
        "int" => int(given)?.into(),
        "float" => match &given.bind(["x"], 0)? {
            _ if given.plain.is_empty() => 0.0.into(),
            [text @ Value { data: Data::Text(_), .. }] => numbers::parse_float(text.str()?)?.into(),
            [number] => number.float()?.into(),
        },
        "str" => Value::text(if given.plain.is_empty() { String::new() } else { only()?.show()? })?,
        "repr" => Value::text(only()?.repr()?)?,
        "format" => {
            let [value, spec] = given.bind(["value", "spec"], 1)?;
            Value::text(formatting::format(&value, None, spec.given().map_or(Ok(""), Value::str)?)?)?
        }
        "chr" => {
            let c = u32::try_from(only()?.int()?).ok().and_then(char::from_u32);
            Value::text(c.ok_or_else(|| Failure::of_value("there is no such character"))?)?
        }
        "ord" => match only()? {
            text if text.length() == Some(1) => text.str()?.chars().map(|c| c as usize).sum::<usize>().into(),
            other => return Err(other.is_no("one character")),
        },
        "len" => only().and_then(|it| it.length().ok_or_else(|| it.is_no("something with a length")))?.into(),
        "list" => Value::list(items()?)?,
        "tuple" => Value::tuple(items()?)?,
        "set" => Value::set(items()?)?,
        "dict" => Value::dict(Table::of(entries(given)?)?)?,
        "dict.fromkeys" => {
            let [keys, value] = given.bind(["keys", "value"], 1)?;
            Value::dict(Table::of(keys.items()?.into_iter().map(|key| (key, value.clone())))?)?
        }
        "range" => range(given)?,
        "iter" => iterator(only()?.items()?)?,
        "reversed" => iterator(only()?.items()?.into_iter().rev().collect())?,
        "next" => match given.bind(["iterator", "default"], 1)? {
            [other, _] if other.kind() != "iterator" => return Err(other.is_no("an iterator")),
            [all, default] => (all.each()?.next().or((given.values().count() == 2).then_some(default)))
                .ok_or_else(|| Failure::new("StopIteration", "there is no item"))?,
        },
        "enumerate" => {
            let [all, start] = given.bind(["iterable", "start"], 1)?;
            let start = Value::from(start.int_or(0)?);
            let pair = |(place, item): (usize, _)| Value::tuple([binary(&start, Operator::Add, &place.into())?, item]);
            iterator(all.items()?.into_iter().enumerate().map(pair).collect::<Done<_>>()?)?
        }
        "zip" => {
            let [is_strict] = given.options(["strict"])?;
            let columns = given.plain.iter().map(Value::items).collect::<Done<Vec<_>>>()?;
            let rows = columns.iter().map(Vec::len).min().unwrap_or(0);
            if is_strict.is_true() && columns.iter().any(|column| column.len() != rows) {
                return Err(Failure::of_value("the lengths differ"));
            }
            let row = |place| Value::tuple(Vec::from_iter(columns.iter().filter_map(|it| it.get(place).cloned())));
            iterator((0..rows).map(row).collect::<Done<_>>()?)?
        }
        "map" if let Some(keys) = &given.keys => iterator(keys.clone())?,
        "filter" if let Some(keys) = &given.keys => iterator(
            only()?.items()?.into_iter().zip(keys).filter(|(_, key)| key.is_true()).map(|(it, _)| it).collect(),
        )?,
        "sorted" => {
            let [all, is_reversed] = given.bind(["iterable", "reverse"], 1)?;
            Value::list(sorted(all.items()?, given.keys.as_deref(), is_reversed.is_true())?)?
        }
        "min" | "max" => extreme(given, name == "max")?,
        "any" => only()?.items()?.iter().any(Value::is_true).into(),
        "all" => only()?.items()?.iter().all(Value::is_true).into(),
        "sum" => sum(given)?,
        "json.dumps" => {
            let [value, indent, sorts, is_ascii, _, separators] =
                given.bind(["obj", "indent", "sort_keys", "ensure_ascii", "default", "separators"], 1)?;
            let indent = indent.given().map(Value::int).transpose()?.map(|indent| indent.clamp(0, 100) as usize);
            let is_ascii = is_ascii.given().is_none_or(Value::is_true);
            let separators = separators.given().map(|it| pairs(&Value::tuple([it.clone()])?)).transpose()?;
            let separators =
                separators.iter().flatten().next().map(|(a, b)| Done::Ok((a.show()?, b.show()?))).transpose()?;
            Value::text(value.dumps(&Style { separators, indent, sorts_keys: sorts.is_true(), is_ascii })?)?
        }
        // A result that is JSON has been read already.
        "json.loads" if matches!(only()?.data, Data::Dict(_) | Data::Items(..)) => Value::of_json(&only()?.to_json()?)?,
        "json.loads" => {
            let text = only()?;
            crate::heap::room(text.str()?.len() * 16)?;
            let json = serde_json::from_str(text.str()?).map_err(|_| Failure::of_value("this text is not JSON"))?;
            Value::of_json(&json)?
        }
        _ => numeric(name, given)?,
    })
}

fn numeric(name: &str, given: &Given) -> Done<Value> {
    let only = || given.bind(["x"], 1).map(|[value]| value);
    Ok(match name {
        "abs" => match only()? {
            Value { data: Data::Float(number), .. } => number.abs().into(),
            Value { data: Data::Moment(Moment::Delta(span)), .. } => Moment::span(i128::from(span).abs())?.into(),
            number => unary(if number.int()? < 0 { UnaryOp::USub } else { UnaryOp::UAdd }, &number)?,
        },
        "round" => {
            given.bind(["number", "ndigits"], 1).and_then(|[number, digits]| numbers::round(&number, &digits))?
        }
        "pow" => given.bind(["base", "exp"], 2).and_then(|[base, power]| binary(&base, Operator::Pow, &power))?,
        "divmod" => {
            let [a, b] = given.bind(["a", "b"], 2)?;
            Value::tuple([binary(&a, Operator::FloorDiv, &b)?, binary(&a, Operator::Mod, &b)?])?
        }
        "math.ceil" | "math.floor" => match only()? {
            Value { data: Data::Float(it), .. } => {
                numbers::truncate(if name == "math.ceil" { it.ceil() } else { it.floor() })?.into()
            }
            number => number.int()?.into(),
        },
        "math.sqrt" if only()?.float()? < 0.0 => return Err(Failure::of_value("the number is negative")),
        "math.sqrt" => only()?.float()?.sqrt().into(),
        "math.isclose" => {
            let [a, b, relative, absolute] = given.bind(["a", "b", "rel_tol", "abs_tol"], 2)?;
            let (a, b, or) = (a.float()?, b.float()?, |it: &Value, usual| it.given().map_or(Ok(usual), Value::float));
            let allowed = (or(&relative, 1e-9)? * a.abs().max(b.abs())).max(or(&absolute, 0.0)?);
            (a == b || ((a - b).is_finite() && (a - b).abs() <= allowed)).into()
        }
        "math.inf" => f64::INFINITY.into(),
        "math.pi" => std::f64::consts::PI.into(),
        _ => return Err(Failure::new("NameError", "there is no such function")),
    })
}

fn int(given: &Given) -> Done<i128> {
    let [value, base] = given.bind(["x", "base"], 0)?;
    match value.data {
        _ if given.plain.is_empty() => Ok(0),
        Data::Text(_) => numbers::parse_int(value.str()?, base.int_or(10)?),
        Data::Float(number) => numbers::truncate(number),
        _ => value.int(),
    }
}

fn range(given: &Given) -> Done<Value> {
    let bound = |value: &Value| i64::try_from(value.int()?).map_err(|_| Failure::limit("64 bits for a range"));
    let (start, stop, step) = match given.plain.iter().map(bound).collect::<Done<Vec<_>>>()?[..] {
        [_, _, 0] => return Err(Failure::of_value("the step cannot be zero")),
        [stop] => (0, stop, 1),
        [start, stop] => (start, stop, 1),
        [start, stop, step] => (start, stop, step),
        _ => return Err(Failure::of_type("there are one to three arguments")),
    };
    given.options([]).map(|[]| Data::Range(Range { start, stop, step }).into())
}

fn extreme(given: &Given, is_largest: bool) -> Done<Value> {
    given.options(["default"])?;
    let items = if let [all] = given.plain.as_slice() { all.items()? } else { given.plain.clone() };
    let mut candidates = given.keys.as_ref().unwrap_or(&items).iter().zip(&items);
    let Some(first) = candidates.next() else {
        return given.name("default").cloned().ok_or_else(|| Failure::of_value("there is no item"));
    };
    let best = candidates.try_fold(first, |best, next| {
        let is_better = if is_largest { best.0.is_less(next.0) } else { next.0.is_less(best.0) };
        is_better.map(|is_better| if is_better { next } else { best })
    });
    Ok(best?.1.clone())
}

fn sum(given: &Given) -> Done<Value> {
    let [all, start] = given.bind(["iterable", "start"], 1)?;
    let (mut total, items) = (start.given().cloned().unwrap_or(0_i128.into()), all.items()?);
    let numbers: Option<Vec<Number>> = items.iter().map(Value::number).collect();
    for (place, item) in items.iter().enumerate() {
        if let (Data::Float(start), Some(rest)) = (&total.data, numbers.as_ref().and_then(|all| all.get(place..))) {
            return Ok(numbers::sum(*start, rest).into());
        }
        total = binary(&total, Operator::Add, item)?;
    }
    Ok(total)
}
