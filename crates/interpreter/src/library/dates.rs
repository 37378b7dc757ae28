//! What the module `datetime` has.

use jiff::civil::{Date, DateTime, Time};
use jiff::fmt::strtime::{self, BrokenDownTime};

use super::{Clock, Given, numbers};
use crate::failure::{Done, Failure};
use crate::heap;
use crate::tree::Operator;
use crate::value::{DAY, Data, Moment, Number, SECOND, Value};

const PARTS: [&str; 8] = ["year", "month", "day", "hour", "minute", "second", "microsecond", "tzinfo"];
const FIRST: DateTime = DateTime::constant(1, 1, 1, 0, 0, 0, 0);
const LAST: DateTime = DateTime::constant(9999, 12, 31, 23, 59, 59, 999_999_000);

pub(super) fn function(name: &str, given: &Given, now: Clock) -> Done<Value> {
    let (kind, function) = name.split_once('.').unwrap_or((name, ""));
    let since_epoch = || now().timestamp().as_microsecond().into();
    Ok(Value::from(match (kind, function) {
        (_, "utc" | "UTC") => Moment::Zone(0),
        (_, "min") => of_kind(kind, FIRST, None),
        (_, "max") => of_kind(kind, LAST, None),
        ("timezone", _) => match given.bind(["offset"], 1)? {
            [Value { data: Data::Moment(Moment::Delta(span)), .. }] if span.abs() < DAY => {
                Moment::Zone((span / SECOND) as i32)
            }
            [other] => return Err(other.is_no("a timedelta of less than a day")),
        },
        ("timedelta", _) => {
            let counts =
                given.bind(["days", "seconds", "microseconds", "milliseconds", "minutes", "hours", "weeks"], 0)?;
            let units = [DAY, SECOND, 1, 1000, 60 * SECOND, 3600 * SECOND, 7 * DAY];
            let spans =
                counts.iter().zip(units).filter(|(count, _)| !count.is_none()).map(|(count, unit)| scaled(unit, count));
            Moment::span(spans.sum::<Done<i128>>()?)?
        }
        ("time", "") => {
            let [hour, minute, second, micros] = given.bind(["hour", "minute", "second", "microsecond"], 0)?;
            let [a, b, c, zone] = Default::default();
            replaced(Moment::Time(Time::MIN), [a, b, c, hour, minute, second, micros, zone], false)?
        }
        (_, "") => replaced(of_kind(kind, FIRST, None), given.bind(PARTS, 3)?, false)?,
        (_, "now" | "today") => {
            let moment = in_zone(since_epoch(), &given.bind(["tz"], 0)?[0], now)?;
            of_kind(kind, moment.civil(), moment.offset())
        }
        (_, "utcnow") => Moment::at(since_epoch(), None)?,
        (_, "fromtimestamp") => {
            let [seconds, zone] = given.bind(["timestamp", "tz"], 1)?;
            in_zone(scaled(SECOND, &seconds)?, &zone, now)?
        }
        (_, "combine") => match given.bind(["date", "time", "tzinfo"], 2)? {
            [
                Value { data: Data::Moment(day @ (Moment::Date(_) | Moment::DateTime(..))), .. },
                Value { data: Data::Moment(Moment::Time(time)), .. },
                zone,
            ] => Moment::DateTime(day.civil().date().to_datetime(time), offset(&zone)?),
            _ => return Err(Failure::of_type("a date and a time are needed")),
        },
        (_, "strptime") => {
            let [text, format] = given.bind(["text", "format"], 2)?;
            let (text, format) = (text.str()?, format.str()?);
            strptime(text, format).ok_or_else(|| Failure::of_value("the text does not fit the format").quoting(text))?
        }
        _ => {
            let [text] = given.bind(["text"], 1)?;
            let text = text.str()?;
            Moment::parse(kind, text)
                .ok_or_else(|| Failure::of_value(format!("this is no ISO {kind}")).quoting(text))?
        }
    }))
}

/// `None` if there is no such method.
pub(super) fn method(moment: Moment, name: &str, given: &Given, now: Clock) -> Done<Option<Value>> {
    let (civil, has_date) = (moment.civil(), matches!(moment, Moment::Date(_) | Moment::DateTime(..)));
    let since_epoch = || {
        let local = || now().time_zone().to_timestamp(civil).map(|it| it.as_microsecond()).unwrap_or(moment.rank().1);
        i128::from(if moment.offset().is_some() { moment.rank().1 } else { local() })
    };
    Ok(Some(match (name, moment) {
        ("total_seconds", Moment::Delta(span)) => numbers::quotient(span.into(), SECOND.into()).into(),
        _ if !has_calendar(moment) => return Ok(None),
        ("strftime", _) => Value::text(strftime(moment, given.bind(["format"], 1)?[0].str()?)?)?,
        ("isoformat", _) => {
            let [between, detail] = given.bind(["sep", "timespec"], 0)?;
            let between =
                between.given().map_or(Ok("T"), Value::str)?.parse().map_err(|_| between.is_no("one character"))?;
            let lengths = [("hours", 2), ("minutes", 5), ("seconds", 8), ("milliseconds", 12), ("microseconds", 15)];
            let detail = detail.given().map(Value::str).transpose()?;
            Value::text(moment.iso(between, lengths.into_iter().find(|(it, _)| Some(*it) == detail).map(|(_, it)| it)))?
        }
        ("replace", _) => replaced(moment, given.bind(PARTS, 0)?, given.name("tzinfo").is_some())?.into(),
        ("weekday", _) if has_date => i128::from(civil.weekday().to_monday_zero_offset()).into(),
        ("isoweekday", _) if has_date => i128::from(civil.weekday().to_monday_one_offset()).into(),
        ("isocalendar", _) if has_date => {
            let it = civil.iso_week_date();
            Value::tuple(
                [it.year(), it.week().into(), it.weekday().to_monday_one_offset().into()]
                    .map(|it| i128::from(it).into()),
            )?
        }
        ("date" | "time", Moment::DateTime(..)) => of_kind(name, civil, None).into(),
        ("timestamp", Moment::DateTime(..)) => numbers::quotient(since_epoch(), SECOND.into()).into(),
        ("astimezone", Moment::DateTime(..)) => {
            let wanted = offset(&given.bind(["tz"], 0)?[0])?.unwrap_or_else(|| local_offset(since_epoch(), now));
            Moment::at(since_epoch(), Some(wanted))?.into()
        }
        _ => return Ok(None),
    }))
}

pub(super) fn field(moment: Moment, name: &str) -> Option<Value> {
    let number = match (moment, name) {
        (Moment::Delta(span), "days") => span.div_euclid(DAY),
        (Moment::Delta(span), "seconds") => span.rem_euclid(DAY) / SECOND,
        (Moment::Delta(span), "microseconds") => span.rem_euclid(SECOND),
        (Moment::DateTime(_, offset), "tzinfo") => {
            return Some(offset.map(|it| Moment::Zone(it).into()).unwrap_or_default());
        }
        _ => PARTS.iter().zip(parts(moment)).find(|(known, _)| **known == name)?.1?.into(),
    };
    Some(i128::from(number).into())
}

/// `None` if the operator does not take such values.
pub(super) fn arithmetic(left: &Value, operator: Operator, right: &Value) -> Done<Option<Value>> {
    use Moment::{Date, DateTime, Delta};
    let (a, b) = match (&left.data, &right.data) {
        (Data::Moment(a), Data::Moment(b)) => (*a, *b),
        (Data::Moment(Delta(span)), _) if let Some(number) = right.number() => {
            let span = match (operator, number) {
                (Operator::Mult, _) => scaled(*span, right)?,
                (Operator::Div | Operator::FloorDiv, _) if !right.is_true() => return Err(numbers::by_zero()),
                (Operator::Div, _) => numbers::truncate((*span as f64 / number.float()).round_ties_even())?,
                (Operator::FloorDiv, Number::Int(count)) => {
                    numbers::divide((*span).into(), count).unwrap_or_default().0
                }
                _ => return Ok(None),
            };
            return Moment::span(span).map(|it| Some(it.into()));
        }
        (_, Data::Moment(Delta(_))) if operator == Operator::Mult => return arithmetic(right, operator, left),
        _ => return Ok(None),
    };
    Ok(Some(match (a, operator, b) {
        (Delta(span), Operator::Add, other) | (other, Operator::Add, Delta(span)) => other.plus(span.into())?.into(),
        (Date(_), Operator::Sub, Delta(span)) => a.plus(-i128::from(span.div_euclid(DAY)) * i128::from(DAY))?.into(),
        (_, Operator::Sub, Delta(span)) => a.plus(-i128::from(span))?.into(),
        (Date(_) | DateTime(..), Operator::Sub, _) if a.rank().0 == b.rank().0 => Delta(a.rank().1 - b.rank().1).into(),
        (Delta(_), Operator::Div | Operator::FloorDiv | Operator::Mod, Delta(0)) => return Err(numbers::by_zero()),
        (Delta(a), Operator::Div, Delta(b)) => numbers::quotient(a.into(), b.into()).into(),
        (Delta(a), Operator::FloorDiv, Delta(b)) => numbers::divide(a.into(), b.into()).unwrap_or_default().0.into(),
        (Delta(a), Operator::Mod, Delta(b)) => {
            Moment::span(numbers::divide(a.into(), b.into()).unwrap_or_default().1)?.into()
        }
        _ => return Ok(None),
    }))
}

pub(super) fn has_calendar(moment: Moment) -> bool {
    !matches!(moment, Moment::Delta(_) | Moment::Zone(_))
}

pub(super) fn strftime(moment: Moment, format: &str) -> Done<String> {
    let (mut out, mut chars, civil) = (String::new(), format.chars(), moment.civil());
    let zone = moment.offset().map(|offset| Moment::Zone(offset).show()).unwrap_or_default();
    while let Some(c) = chars.next() {
        let mut directive = String::from_iter([c].into_iter().chain((c == '%').then(|| chars.next()).flatten()));
        directive.extend((directive == "%-").then(|| chars.next()).flatten());
        let theirs = match directive.as_str() {
            "%Z" => &zone,
            "%z" if zone == "UTC" => "+0000",
            "%z" => &zone.replace("UTC", "").replace(':', ""),
            "%f" => "%6f",
            "%c" => "%a %b %e %H:%M:%S %Y",
            "%x" => "%m/%d/%y",
            "%X" => "%H:%M:%S",
            "%y" => &format!("{:02}", civil.year() % 100),
            other => other,
        };
        out += &strtime::format(theirs, civil).unwrap_or(directive.clone());
        heap::spend(directive.len() * 4).and_then(|()| heap::room(out.len()))?;
    }
    Ok(out)
}

fn strptime(text: &str, format: &str) -> Option<Moment> {
    let zoned = text.strip_suffix('Z').map_or(text.into(), |start| format!("{start}+00:00"));
    let tries = [(text, format), (&zoned, &format.replace("%z", "%:z"))];
    let found = tries.iter().find_map(|(text, format)| BrokenDownTime::parse(format, text).ok())?;
    let date = || Date::new(found.year().unwrap_or(1900), found.month().unwrap_or(1), found.day().unwrap_or(1));
    let date = if found.day_of_year().is_some() { found.to_date() } else { date() }.ok().filter(|it| it.year() > 0)?;
    let time = found.to_time().ok().or(found.hour().is_none().then_some(Time::MIN))?;
    Some(Moment::DateTime(
        date.to_datetime(time.with().nanosecond(0).build().ok()?),
        found.offset().map(|it| it.seconds()),
    ))
}

/// Those that its kind has, in the order of [`PARTS`].
fn parts(moment: Moment) -> [Option<i32>; 7] {
    let it = moment.civil();
    let [month, day, hour, minute, second] = [it.month(), it.day(), it.hour(), it.minute(), it.second()].map(i32::from);
    let all = [it.year().into(), month, day, hour, minute, second, it.subsec_nanosecond() / 1000];
    let own = match moment {
        Moment::Date(_) => 0..3,
        Moment::Time(_) => 3..7,
        Moment::DateTime(..) => 0..7,
        _ => 0..0,
    };
    std::array::from_fn(|place| all.get(place).copied().filter(|_| own.contains(&place)))
}

/// Without `drops_zone`, a zone of `None` leaves the one that it has.
fn replaced(moment: Moment, [given @ .., zone]: [Value; 8], drops_zone: bool) -> Done<Moment> {
    let mut all = [1_i128, 1, 1, 0, 0, 0, 0];
    for ((part, old), new) in all.iter_mut().zip(parts(moment)).zip(&given) {
        *part = match old {
            Some(old) => new.int_or(old.into())?,
            None if new.is_none() => *part,
            None => return Err(Failure::of_type(format!("a {} has no such part", moment.kind()))),
        };
    }
    let [year, month, day, hour, minute, second, micros] = all.map(|part| part.clamp(-1, 1_000_000) as i32);
    let [month, day, hour, minute, second] = [month, day, hour, minute, second].map(|part| part.min(99) as i8);
    let civil = DateTime::new(year.min(10_000) as i16, month, day, hour, minute, second, micros * 1000).ok();
    let civil = civil.filter(|_| year > 0).ok_or_else(|| Failure::of_value("there is no such date or time"))?;
    Ok(of_kind(moment.kind(), civil, offset(&zone)?.or(moment.offset().filter(|_| !drops_zone))))
}

fn of_kind(kind: &str, civil: DateTime, offset: Option<i32>) -> Moment {
    match kind {
        "date" => Moment::Date(civil.date()),
        "time" => Moment::Time(civil.time()),
        _ => Moment::DateTime(civil, offset),
    }
}

/// Without a zone, it is the local time, and has none.
fn in_zone(since_epoch: i128, zone: &Value, now: Clock) -> Done<Moment> {
    let wanted = offset(zone)?;
    let moment = Moment::at(since_epoch, Some(wanted.unwrap_or_else(|| local_offset(since_epoch, now))))?;
    Ok(Moment::DateTime(moment.civil(), wanted))
}

fn local_offset(since_epoch: i128, now: Clock) -> i32 {
    let then = jiff::Timestamp::from_microsecond(since_epoch.try_into().unwrap_or_default()).unwrap_or_default();
    now().time_zone().to_offset(then).seconds()
}

fn offset(zone: &Value) -> Done<Option<i32>> {
    match zone.data {
        Data::None => Ok(None),
        Data::Moment(Moment::Zone(offset)) => Ok(Some(offset)),
        _ => Err(zone.is_no("a timezone")),
    }
}

/// `span` times a number, within 64 bits.
fn scaled(span: i64, by: &Value) -> Done<i128> {
    let product = match by.number() {
        Some(Number::Int(count)) => count.saturating_mul(span.into()),
        _ => numbers::truncate((span as f64 * by.float()?).round_ties_even())?,
    };
    Moment::span(product).map(|_| product)
}
