//! Format specifications, `str.format` and `%`.

use super::{Given, dates, item, numbers};
use crate::failure::{Done, Failure};
use crate::heap;
use crate::value::{Data, Number, Order, Value, ascii, float_text};

const MOST_DIGITS: usize = 1000;

#[derive(Default)]
struct Spec {
    fill: Option<char>,
    align: Option<char>,
    sign: Option<char>,
    is_alternate: bool,
    is_zeroed: bool,
    width: usize,
    grouping: Option<char>,
    precision: Option<usize>,
    kind: Option<char>,
}

/// What is left of a specification.
struct Rest<'a>(&'a str);

pub(crate) fn format(value: &Value, conversion: Option<char>, spec: &str) -> Done<String> {
    let converted = match conversion {
        None => value,
        Some('s') => &Value::text(value.show()?)?,
        Some('r') => &Value::text(value.repr()?)?,
        Some('a') => &Value::text(ascii(&value.repr()?))?,
        Some(_) => return Err(bad()),
    };
    match &converted.data {
        _ if spec.is_empty() => converted.show(),
        Data::Moment(moment) if dates::has_calendar(*moment) => dates::strftime(*moment, spec),
        _ => Spec::parse(spec).ok_or_else(bad)?.apply(converted),
    }
}

/// `str.format`.
pub(super) fn template(text: &str, given: &Given) -> Done<String> {
    fill(text, given, &mut 0, false)
}

pub(super) fn percent(text: &str, given: &Value) -> Done<String> {
    let values = if let Data::Items(Order::Tuple, _) = given.data { given.items()? } else { vec![given.clone()] };
    let (mut values, mut out, mut rest) = (values.into_iter(), String::new(), Rest(text));
    let miscounted = || Failure::of_type("the values are not as many as the places for them");
    while let Some((plain, after)) = rest.0.split_once('%') {
        out.push_str(plain);
        let named = after.strip_prefix('(').and_then(|inner| inner.split_once(')'));
        rest = Rest(named.map_or(after, |(_, after)| after));
        let flags = String::from_iter(std::iter::from_fn(|| rest.take("-+ #0")));
        let (width, precision) = (rest.number().unwrap_or(0), rest.take(".").map(|_| rest.number().unwrap_or(0)));
        let kind = rest.take("%srdifFeEgGxXo").ok_or_else(bad)?;
        let value = match named {
            _ if kind == '%' => Value::text("%")?,
            Some((name, _)) => item(given, &Value::text(name)?)?,
            None => values.next().ok_or_else(miscounted)?,
        };
        let (value, kind) = match (kind, &value.data) {
            ('%' | 's', _) => (Value::text(value.show()?)?, 's'),
            ('r', _) => (Value::text(value.repr()?)?, 's'),
            ('d' | 'i', Data::Float(number)) => (numbers::truncate(*number)?.into(), 'd'),
            ('d' | 'i' | 'x' | 'X' | 'o', _) => (value.int()?.into(), if kind == 'i' { 'd' } else { kind }),
            _ => (value.float()?.into(), kind),
        };
        let has = |flag| flags.contains(flag) && kind != 's';
        let (is_zeroed, is_alternate) = (has('0') && !flags.contains('-'), has('#'));
        let (align, sign) = (
            (!is_zeroed).then_some(if flags.contains('-') { '<' } else { '>' }),
            ['+', ' '].into_iter().find(|it| has(*it)),
        );
        out += &Spec { align, sign, is_alternate, is_zeroed, width, precision, kind: Some(kind), ..Spec::default() }
            .apply(&value)?;
        heap::room(out.len())?;
    }
    let may_be_unused = matches!(given.data, Data::Dict(_) | Data::Items(Order::List, _));
    if values.next().is_some() && !may_be_unused { Err(miscounted()) } else { Ok(out + rest.0) }
}

pub(super) fn padded(text: &str, fill: char, left: usize, right: usize) -> Done<String> {
    heap::room(left.saturating_add(right).saturating_mul(fill.len_utf8()))?;
    Ok([&fill.to_string().repeat(left), text, &fill.to_string().repeat(right)].concat())
}

/// `next` is the number of the next field that has none.
fn fill(mut rest: &str, given: &Given, next: &mut usize, is_spec: bool) -> Done<String> {
    let mut out = String::new();
    while let Some((plain, after)) = rest.find(['{', '}']).and_then(|place| rest.split_at_checked(place)) {
        out.push_str(plain);
        if let Some(after_both) = after.strip_prefix("{{").or(after.strip_prefix("}}")) {
            out.extend(after.chars().next());
            rest = after_both;
            continue;
        }
        let mut depth = 1;
        let closes = |c| {
            depth += i32::from(c == '{') - i32::from(c == '}');
            depth == 0
        };
        let field;
        (field, rest) = after.strip_prefix('{').and_then(|inner| inner.split_once(closes)).ok_or_else(bad)?;
        let (name, spec) = field.split_once(':').unwrap_or((field, ""));
        let (name, conversion) =
            name.split_once('!').map_or((name, None), |(name, it)| (name, Some(it.parse().unwrap_or('?'))));
        let place = if name.is_empty() { Some(std::mem::replace(next, *next + 1)) } else { name.parse().ok() };
        let value = match place {
            Some(place) => {
                given.plain.get(place).ok_or_else(|| Failure::new("IndexError", "there are too few arguments"))?
            }
            None => {
                given.name(name).ok_or_else(|| Failure::new("KeyError", "there is no such argument").quoting(name))?
            }
        };
        let spec = if is_spec { spec.into() } else { fill(spec, given, next, true)? };
        out += &format(value, conversion, &spec)?;
        heap::room(out.len()).and_then(|()| heap::spend(1))?;
    }
    Ok(out + rest)
}

impl Spec {
    fn parse(text: &str) -> Option<Self> {
        let mut chars = text.chars();
        let fill = chars.next().filter(|_| chars.as_str().starts_with(['<', '>', '^', '=']));
        let mut rest = Rest(if fill.is_some() { chars.as_str() } else { text });
        let this = Self {
            fill,
            align: rest.take("<>^="),
            sign: rest.take("+- "),
            is_alternate: rest.take("#").is_some(),
            is_zeroed: rest.take("0").is_some(),
            width: rest.number().unwrap_or(0),
            grouping: rest.take(",_"),
            precision: if rest.take(".").is_some() { Some(rest.number()?) } else { None },
            kind: rest.take("sdboxXeEfFgG%"),
        };
        rest.0.is_empty().then_some(this)
    }

    fn apply(&self, value: &Value) -> Done<String> {
        let is_plain = self.sign.is_none() && self.grouping.is_none() && self.align != Some('=') && !self.is_alternate;
        let (is_negative, prefix, digits) = match (value.number(), self.kind) {
            (_, Some('b' | 'o' | 'x' | 'X')) if self.grouping == Some(',') => return Err(bad()),
            (None, _) if value.kind() != "str" => return Err(value.is_no("a str or a number")),
            (None, None | Some('s')) if is_plain => {
                return self.pad(
                    "",
                    &String::from_iter(value.str()?.chars().take(self.precision.unwrap_or(usize::MAX))),
                    '<',
                );
            }
            (Some(Number::Int(number)), None | Some('d' | 'b' | 'o' | 'x' | 'X')) if self.precision.is_none() => {
                let (prefix, digits) = match (self.kind, number.unsigned_abs()) {
                    (Some('b'), size) => ("0b", format!("{size:b}")),
                    (Some('o'), size) => ("0o", format!("{size:o}")),
                    (Some('x'), size) => ("0x", format!("{size:x}")),
                    (Some('X'), size) => ("0X", format!("{size:X}")),
                    (_, size) => ("", size.to_string()),
                };
                (number < 0, prefix, digits)
            }
            (Some(Number::Float(number)), None) => {
                (number.is_sign_negative() && !number.is_nan(), "", self.float(number.abs())?)
            }
            (Some(number), Some('e' | 'E' | 'f' | 'F' | 'g' | 'G' | '%')) => {
                (number.float().is_sign_negative() && !number.float().is_nan(), "", self.float(number.float().abs())?)
            }
            _ => return Err(bad()),
        };
        let sign = if is_negative { Some('-') } else { self.sign.filter(|sign| *sign != '-') };
        let head = String::from_iter(sign) + if self.is_alternate { prefix } else { "" };
        let digits = self.group(&digits, !prefix.is_empty(), self.width.saturating_sub(head.len()));
        self.pad(&head, &digits, if self.is_zeroed { '=' } else { '>' })
    }

    fn float(&self, size: f64) -> Done<String> {
        let precision = Some(self.precision.unwrap_or(6)).filter(|it| *it <= MOST_DIGITS).ok_or_else(bad)?;
        let scientific = |precision: usize| {
            let text = format!("{size:.precision$e}");
            text.split_once('e')
                .map(|(digits, power)| (digits.to_owned(), power.parse::<i32>().unwrap_or(0)))
                .unwrap_or_default()
        };
        let text = match self.kind.map(|kind| kind.to_ascii_lowercase()) {
            Some('%') => format!("{:.precision$}%", size * 100.0).to_lowercase(),
            _ if !size.is_finite() => float_text(size),
            None if self.precision.is_none() => float_text(size),
            Some('f') => format!("{size:.precision$}"),
            Some('e') => format!("{}e{:+03}", scientific(precision).0, scientific(precision).1),
            kind => {
                let (significant, (digits, power)) = (precision.max(1) as i32, scientific(precision.max(1) - 1));
                let trim = |text: String| match text.contains('.') && !self.is_alternate {
                    true => text.trim_end_matches('0').trim_end_matches('.').to_owned(),
                    false => text,
                };
                if !(-4..significant - i32::from(kind.is_none())).contains(&power) {
                    format!("{}e{power:+03}", trim(digits))
                } else {
                    let fixed = trim(format!("{size:.*}", (significant - 1 - power) as usize));
                    if kind.is_none() && !fixed.contains('.') { fixed + ".0" } else { fixed }
                }
            }
        };
        Ok(if self.kind.is_some_and(char::is_uppercase) { text.to_uppercase() } else { text })
    }

    /// Leading zeros are grouped too.
    fn group(&self, digits: &str, is_binary: bool, width: usize) -> String {
        let Some(between) = self.grouping else { return digits.into() };
        let end = digits.find(|c: char| !c.is_ascii_digit()).filter(|_| !is_binary).unwrap_or(digits.len());
        let ((whole, rest), size) = (digits.split_at(end), if is_binary { 4 } else { 3 });
        let is_zeroed = self.is_zeroed && self.fill.is_none() && self.align.is_none() && end > 0;
        let (mut whole, mut out) = (whole.chars().rev(), Vec::new());
        for place in 0.. {
            let has_room = is_zeroed && out.len() + rest.len() < width.min(MOST_DIGITS);
            let Some(digit) = whole.next().or(has_room.then_some('0')) else { break };
            out.extend((place > 0 && place % size == 0).then_some(between).into_iter().chain([digit]));
        }
        String::from_iter(out.into_iter().rev()) + rest
    }

    fn pad(&self, head: &str, body: &str, usual: char) -> Done<String> {
        let (gap, text) = (self.width.saturating_sub(head.len() + body.chars().count()), [head, body].concat());
        let fill = self.fill.unwrap_or(if self.is_zeroed { '0' } else { ' ' });
        match self.align.unwrap_or(usual) {
            '<' => padded(&text, fill, 0, gap),
            '^' => padded(&text, fill, gap / 2, gap - gap / 2),
            '=' => Ok(head.to_owned() + &padded(body, fill, gap, 0)?),
            _ => padded(&text, fill, gap, 0),
        }
    }
}

impl Rest<'_> {
    fn take(&mut self, choices: &str) -> Option<char> {
        let first = self.0.chars().next().filter(|c| choices.contains(*c))?;
        self.0 = self.0.strip_prefix(first)?;
        Some(first)
    }

    fn number(&mut self) -> Option<usize> {
        let digits = String::from_iter(std::iter::from_fn(|| self.take("0123456789")));
        (!digits.is_empty()).then(|| digits.parse().unwrap_or(usize::MAX))
    }
}

fn bad() -> Failure {
    Failure::of_value("the format does not fit the value, or is no format")
}
