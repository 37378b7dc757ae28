//! Arithmetic, rounding, and numbers from text.

use crate::failure::{Done, Failure};
use crate::tree::Operator;
use crate::value::{Data, Number, Value};

/// `None` if the operator does not take such numbers.
pub(super) fn arithmetic(left: Number, operator: Operator, right: Number) -> Done<Option<Value>> {
    let (a, b) = (left.float(), right.float());
    let divides = matches!(operator, Operator::Div | Operator::FloorDiv | Operator::Mod);
    if (divides && b == 0.0) || (operator == Operator::Pow && a == 0.0 && b < 0.0) {
        return Err(by_zero());
    }
    Ok(Some(match (left, operator, right) {
        (_, Operator::MatMult, _) => return Ok(None),
        (Number::Int(a), Operator::Div, Number::Int(b)) => quotient(a, b).into(),
        (Number::Int(a), _, Number::Int(b)) if operator != Operator::Pow || b >= 0 => whole(a, operator, b)?.into(),
        (_, Operator::Add, _) => (a + b).into(),
        (_, Operator::Sub, _) => (a - b).into(),
        (_, Operator::Mult, _) => (a * b).into(),
        (_, Operator::Div, _) => (a / b).into(),
        (_, Operator::FloorDiv, _) => floor_and_rest(a, b).0.into(),
        (_, Operator::Mod, _) => floor_and_rest(a, b).1.into(),
        (_, Operator::Pow, _) => match a.powf(b) {
            power if power.is_finite() || !a.is_finite() || !b.is_finite() => power.into(),
            power if power.is_nan() => return Err(Failure::of_value("the power would be a complex number")),
            _ => return Err(Failure::new("OverflowError", "the power is too large")),
        },
        _ => return Ok(None),
    }))
}

pub(super) fn by_zero() -> Failure {
    Failure::new("ZeroDivisionError", "division by zero")
}

/// Rounds down, and so the rest has the sign of `b`.
pub(super) fn divide(a: i128, b: i128) -> Option<(i128, i128)> {
    let (quotient, rest) = (a.checked_div(b)?, a.checked_rem(b)?);
    Some(if rest != 0 && (rest < 0) != (b < 0) { (quotient - 1, rest + b) } else { (quotient, rest) })
}

pub(super) fn round(number: &Value, digits: &Value) -> Done<Value> {
    match (&number.data, digits.given().map(Value::int).transpose()?) {
        (Data::Float(number), None) => truncate(number.round_ties_even()).map(Into::into),
        // Printing rounds the exact value, as Python does.
        (Data::Float(number), Some(digits @ 0..)) => {
            Ok(format!("{number:.*}", digits.min(400) as usize).parse().unwrap_or(*number).into())
        }
        (Data::Float(number), Some(digits)) => {
            let unit = 10_f64.powi(-digits.max(-308) as i32);
            Ok(((number / unit).round_ties_even() * unit).into())
        }
        (_, None | Some(0..)) => number.int().map(Into::into),
        (_, Some(digits)) => {
            let unit = u32::try_from(digits.unsigned_abs()).ok().and_then(|digits| 10_i128.checked_pow(digits));
            let Some((unit, (count, rest))) = unit.zip(divide(number.int()?, unit.unwrap_or(1))) else {
                return Ok(0_i128.into());
            };
            let is_up = rest > unit - rest || (rest == unit - rest && count % 2 != 0);
            (count + i128::from(is_up)).checked_mul(unit).map(Into::into).ok_or_else(Failure::too_large)
        }
    }
}

pub(super) fn truncate(number: f64) -> Done<i128> {
    match number {
        _ if number.is_nan() => Err(Failure::of_value("NaN is no integer")),
        _ if number.is_infinite() => Err(Failure::new("OverflowError", "infinity is no integer")),
        _ if number.abs() >= i128::MAX as f64 => Err(Failure::too_large()),
        _ => Ok(number as i128),
    }
}

/// With base 0, the text's prefix gives the base.
pub(crate) fn parse_int(text: &str, base: i128) -> Done<i128> {
    let bad = || Failure::of_value("this text is no integer").quoting(text);
    let plain = without_underscores(text).ok_or_else(bad)?.to_ascii_lowercase();
    let (sign, digits) = plain.split_at(usize::from(plain.starts_with(['-', '+'])));
    let prefixes = [("0x", 16), ("0o", 8), ("0b", 2)].into_iter().filter(|(_, known)| base == 0 || base == *known);
    let prefixed = prefixes.filter_map(|(prefix, base)| Some((digits.strip_prefix(prefix)?, base))).next();
    let (digits, base) = prefixed.unwrap_or((digits, if base == 0 { 10 } else { base }));
    if !(2..=36).contains(&base) || digits.is_empty() || !digits.chars().all(|c| c.is_digit(base as u32)) {
        return Err(bad());
    }
    i128::from_str_radix(&format!("{sign}{digits}"), base as u32).map_err(|_| Failure::too_large())
}

pub(super) fn parse_float(text: &str) -> Done<f64> {
    let number = without_underscores(text).and_then(|plain| plain.parse().ok());
    number.ok_or_else(|| Failure::of_value("this text is no number").quoting(text))
}

/// Python keeps what each addition of floats rounds away, and adds that at the end.
pub(super) fn sum(start: f64, numbers: &[Number]) -> f64 {
    let (mut total, mut lost) = (start, 0.0);
    for number in numbers {
        let (term, next) = (number.float(), total + number.float());
        if let Number::Float(_) = number {
            lost += if total.abs() >= term.abs() { (total - next) + term } else { (term - next) + total };
        }
        total = next;
    }
    if lost != 0.0 && lost.is_finite() { total + lost } else { total }
}

fn whole(a: i128, operator: Operator, b: i128) -> Done<i128> {
    let result = match operator {
        Operator::LShift | Operator::RShift if b < 0 => return Err(Failure::of_value("a shift cannot be negative")),
        Operator::Add => a.checked_add(b),
        Operator::Sub => a.checked_sub(b),
        Operator::Mult => a.checked_mul(b),
        Operator::FloorDiv => divide(a, b).map(|(quotient, _)| quotient),
        Operator::Mod => divide(a, b).map(|(_, rest)| rest),
        // Of a large power of 1, 0 or -1 it matters only whether it is even.
        Operator::Pow => a.checked_pow(b.min(200 + b % 2) as u32),
        Operator::LShift if a == 0 => Some(0),
        Operator::LShift => 2_i128.checked_pow(b.min(200) as u32).and_then(|factor| a.checked_mul(factor)),
        Operator::RShift => Some(a >> b.min(127)),
        Operator::BitAnd => Some(a & b),
        Operator::BitOr => Some(a | b),
        _ => Some(a ^ b),
    };
    result.ok_or_else(Failure::too_large)
}

/// The float that is nearest to `a / b`, which dividing their own nearest floats may miss.
pub(super) fn quotient(a: i128, b: i128) -> f64 {
    let divisor = b.unsigned_abs();
    let (mut digits, mut rest, mut shift) = (a.unsigned_abs() / divisor, a.unsigned_abs() % divisor, 0);
    while rest != 0 && digits < 1 << 56 {
        (digits, rest, shift) = (2 * digits + 2 * rest / divisor, 2 * rest % divisor, shift + 1);
    }
    let size = (digits | u128::from(rest != 0)) as f64 / 2_f64.powi(shift);
    if (a < 0) != (b < 0) { -size } else { size }
}

fn floor_and_rest(a: f64, b: f64) -> (f64, f64) {
    let rest = a % b;
    let is_across = rest != 0.0 && (rest < 0.0) != (b < 0.0);
    let quotient = (a - rest) / b - if is_across { 1.0 } else { 0.0 };
    let floor = quotient.floor() + if quotient - quotient.floor() > 0.5 { 1.0 } else { 0.0 };
    let rest = if is_across { rest + b } else { rest };
    (if quotient == 0.0 { 0_f64.copysign(a / b) } else { floor }, if rest == 0.0 { 0_f64.copysign(b) } else { rest })
}

fn without_underscores(text: &str) -> Option<String> {
    let parts = Vec::from_iter(text.trim().split('_'));
    let is_digit = |c: char| c.is_ascii_alphanumeric();
    parts
        .windows(2)
        .all(|two| matches!(two, [a, b] if a.ends_with(is_digit) && b.starts_with(is_digit)))
        .then(|| parts.concat())
}
