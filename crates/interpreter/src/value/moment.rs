//! Dates, times and spans between them. A time zone is a fixed offset.

use jiff::SignedDuration;
use jiff::civil::{Date, DateTime, Time};

use crate::failure::{Done, Failure};

/// In microseconds, as all spans here.
pub(crate) const SECOND: i64 = 1_000_000;
pub(crate) const DAY: i64 = 86_400 * SECOND;
const EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);

#[derive(Clone, Copy)]
pub(crate) enum Moment {
    Date(Date),
    Time(Time),
    /// With its offset, in seconds.
    DateTime(DateTime, Option<i32>),
    Delta(i64),
    Zone(i32),
}

impl Moment {
    pub(crate) fn kind(self) -> &'static str {
        match self {
            Self::Date(_) => "date",
            Self::Time(_) => "time",
            Self::DateTime(..) => "datetime",
            Self::Delta(_) => "timedelta",
            Self::Zone(_) => "timezone",
        }
    }

    /// Which others it compares with, and its place among those.
    pub(crate) fn rank(self) -> (u8, i64) {
        let since = self.civil().duration_since(EPOCH).as_micros() as i64;
        match self {
            Self::Date(_) => (0, since),
            Self::Time(_) => (1, since),
            Self::DateTime(_, None) => (2, since),
            Self::DateTime(_, Some(offset)) => (3, since - i64::from(offset) * SECOND),
            Self::Delta(span) => (4, span),
            Self::Zone(offset) => (5, offset.into()),
        }
    }

    /// What it lacks is that of the first moment of 1900.
    pub(crate) fn civil(self) -> DateTime {
        match self {
            Self::Date(date) => date.into(),
            Self::DateTime(both, _) => both,
            Self::Time(time) => Date::constant(1900, 1, 1).to_datetime(time),
            Self::Delta(_) | Self::Zone(_) => EPOCH,
        }
    }

    pub(crate) fn offset(self) -> Option<i32> {
        if let Self::DateTime(_, offset) = self { offset } else { None }
    }

    pub(crate) fn at(since_epoch: i128, offset: Option<i32>) -> Done<Self> {
        Self::DateTime(EPOCH, offset).plus(since_epoch + i128::from(offset.unwrap_or(0)) * i128::from(SECOND))
    }

    pub(crate) fn span(span: i128) -> Done<Self> {
        span.try_into().map(Self::Delta).map_err(|_| out_of_range())
    }

    pub(crate) fn plus(self, span: i128) -> Done<Self> {
        let moved = |span: i128| {
            let later = self.civil().checked_add(SignedDuration::from_micros(span.try_into().ok()?)).ok();
            later.filter(|later| later.year() > 0)
        };
        match self {
            Self::Delta(own) => Self::span(span + i128::from(own)),
            Self::Date(_) => {
                moved(span - span.rem_euclid(DAY.into())).map(|it| Self::Date(it.date())).ok_or_else(out_of_range)
            }
            Self::DateTime(_, offset) => moved(span).map(|it| Self::DateTime(it, offset)).ok_or_else(out_of_range),
            _ => Err(Failure::of_type(format!("a timedelta cannot be added to a {}", self.kind()))),
        }
    }

    pub(crate) fn show(self) -> String {
        self.iso(' ', None)
    }

    /// `shown` is how many characters of the time of day, if not as many as it needs.
    pub(crate) fn iso(self, between: char, shown: Option<usize>) -> String {
        let clock = |time: Time| {
            let shown = shown.unwrap_or(if time.subsec_nanosecond() == 0 { 8 } else { 15 });
            format!("{:.shown$}", format!("{time:.6}"))
        };
        match self {
            Self::Date(date) => date.to_string(),
            Self::Time(time) => clock(time),
            Self::DateTime(it, offset) => {
                format!("{}{between}{}{}", it.date(), clock(it.time()), offset.map(offset_text).unwrap_or_default())
            }
            Self::Delta(span) => {
                let (days, rest) = (span.div_euclid(DAY), Time::MIN.wrapping_add(SignedDuration::from_micros(span)));
                let clock = clock(rest);
                let clock = clock.strip_prefix('0').unwrap_or(&clock);
                match days {
                    0 => clock.into(),
                    1 | -1 => format!("{days} day, {clock}"),
                    _ => format!("{days} days, {clock}"),
                }
            }
            Self::Zone(0) => "UTC".into(),
            Self::Zone(offset) => format!("UTC{}", offset_text(offset)),
        }
    }

    pub(crate) fn repr(self) -> String {
        let it = self.civil();
        let day = format!("{}, {}, {}", it.year(), it.month(), it.day());
        let clock = match (it.second(), it.subsec_nanosecond() / 1000) {
            (0, 0) => format!("{}, {}", it.hour(), it.minute()),
            (second, 0) => format!("{}, {}, {second}", it.hour(), it.minute()),
            (second, micros) => format!("{}, {}, {second}, {micros}", it.hour(), it.minute()),
        };
        let inner = match self {
            Self::Date(_) => day,
            Self::Time(_) => clock,
            Self::DateTime(_, None) => format!("{day}, {clock}"),
            Self::DateTime(_, Some(offset)) => format!("{day}, {clock}, tzinfo={}", Self::Zone(offset).repr()),
            Self::Delta(0) => "0".into(),
            Self::Delta(span) => {
                let rest = span.rem_euclid(DAY);
                let parts =
                    [("days", span.div_euclid(DAY)), ("seconds", rest / SECOND), ("microseconds", rest % SECOND)];
                let parts =
                    parts.iter().filter(|(_, count)| *count != 0).map(|(name, count)| format!("{name}={count}"));
                Vec::from_iter(parts).join(", ")
            }
            Self::Zone(0) => return "datetime.timezone.utc".into(),
            Self::Zone(offset) => Self::Delta(i64::from(offset) * SECOND).repr(),
        };
        format!("datetime.{}({inner})", self.kind())
    }

    /// Reads the ISO text of a `date`, a `time` or a `datetime`.
    pub(crate) fn parse(kind: &str, text: &str) -> Option<Self> {
        let whole = |time: Time| time.with().nanosecond(0).build().ok();
        if kind == "time" {
            return whole(text.parse().ok()?).map(Self::Time);
        }
        let pieces = jiff::fmt::temporal::Pieces::parse(text).ok().filter(|it| it.date().year() > 0)?;
        if kind == "date" {
            return pieces.time().is_none().then_some(Self::Date(pieces.date()));
        }
        let both = pieces.date().to_datetime(whole(pieces.time().unwrap_or_default())?);
        Some(Self::DateTime(both, pieces.to_numeric_offset().map(|offset| offset.seconds())))
    }
}

fn offset_text(offset: i32) -> String {
    format!("{}{:02}:{:02}", if offset < 0 { '-' } else { '+' }, offset.abs() / 3600, offset.abs() / 60 % 60)
}

fn out_of_range() -> Failure {
    Failure::new("OverflowError", "the date or the span is out of range")
}
