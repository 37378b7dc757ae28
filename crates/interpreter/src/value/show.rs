//! `str` and `repr`.

use icu_properties::CodePointMapData;
use icu_properties::props::{GeneralCategory, GeneralCategoryGroup};

use super::{Data, Order, Range, Value, deeper};
use crate::failure::Done;
use crate::heap;

impl Value {
    pub(crate) fn show(&self) -> Done<String> {
        match &self.data {
            Data::Text(_) => self.str().map(Into::into),
            Data::Moment(moment) => Ok(moment.show()),
            Data::Dict(table) if table.get().class.is_some() => {
                let field = |(name, value): &(Self, Self)| Ok(format!("{}={}", name.show()?, value.repr()?));
                let mut out = String::new();
                each(table.get().pairs(), " ", &mut out, |pair, out| field(pair).map(|text| out.push_str(&text)))?;
                Ok(out)
            }
            _ => self.repr(),
        }
    }

    pub(crate) fn repr(&self) -> Done<String> {
        let mut out = String::new();
        self.write(&mut out, 0).map(|()| out)
    }

    fn write(&self, out: &mut String, depth: usize) -> Done<()> {
        let depth = deeper(depth)?;
        let end = match &self.data {
            Data::None => "None",
            Data::Bool(flag) => {
                if *flag {
                    "True"
                } else {
                    "False"
                }
            }
            Data::Int(number) => &number.to_string(),
            Data::Float(number) => &float_text(*number),
            Data::Text(_) => &quoted(self.str()?),
            Data::Moment(moment) => &moment.repr(),
            Data::Range(Range { start, stop, step: 1 }) => &format!("range({start}, {stop})"),
            Data::Range(Range { start, stop, step }) => &format!("range({start}, {stop}, {step})"),
            Data::Items(order, items) => {
                let (open, close) = match order {
                    Order::List => ("[", "]"),
                    Order::Tuple => ("(", if items.get().len() == 1 { ",)" } else { ")" }),
                    _ => (&*format!("{}([", self.kind()), "])"),
                };
                out.push_str(open);
                each(items.get().iter(), ", ", out, |item, out| item.write(out, depth))?;
                close
            }
            Data::Set(_) if !self.is_true() => "set()",
            Data::Dict(table) if let Some(class) = &table.get().class => {
                out.extend([class, "("]);
                each(table.get().pairs(), ", ", out, |(name, value), out| {
                    out.extend([&name.show()?, "="]);
                    value.write(out, depth)
                })?;
                ")"
            }
            Data::Dict(table) | Data::Set(table) => {
                out.push('{');
                each(table.get().pairs(), ", ", out, |(key, value), out| {
                    key.write(out, depth)?;
                    if self.is_like_a_set() {
                        return Ok(());
                    }
                    out.push_str(": ");
                    value.write(out, depth)
                })?;
                "}"
            }
        };
        out.push_str(end);
        heap::room(out.len())
    }
}

pub(super) fn each<T>(
    items: impl Iterator<Item = T>,
    between: &str,
    out: &mut String,
    write: impl Fn(T, &mut String) -> Done<()>,
) -> Done<()> {
    items.enumerate().try_for_each(|(place, item)| {
        out.push_str(if place > 0 { between } else { "" });
        write(item, out).and_then(|()| heap::room(out.len()))
    })
}

/// The shortest digits that read back as `number`.
pub(crate) fn float_text(number: f64) -> String {
    let shortest = format!("{number:e}");
    let Some((digits, _)) = shortest.split_once('e') else { return shortest.to_lowercase() };
    // Of two that are equally near, Python takes the even one, as printing with a precision does.
    let places = digits.split_once('.').map_or(0, |(_, places)| places.len());
    let nearest = Some(format!("{number:.places$e}")).filter(|text| text.parse() == Ok(number));
    let (digits, power) = nearest.as_ref().unwrap_or(&shortest).split_once('e').unwrap_or_default();
    match power.parse::<i32>().unwrap_or_default() {
        -4..16 if number.fract() == 0.0 => format!("{number:.1}"),
        power @ -4..16 if nearest.is_some() => format!("{number:.*}", (places as i32 - power) as usize),
        -4..16 => number.to_string(),
        power => format!("{digits}e{power:+03}"),
    }
}

/// What `ascii` makes of a `repr`.
pub(crate) fn ascii(text: &str) -> String {
    text.chars().map(|c| if c.is_ascii() { c.into() } else { escaped(c) }).collect()
}

fn quoted(text: &str) -> String {
    let quote = if text.contains('\'') && !text.contains('"') { '"' } else { '\'' };
    let is_hidden = |c: char| {
        let category = CodePointMapData::<GeneralCategory>::new().get(c);
        GeneralCategoryGroup::Other.union(GeneralCategoryGroup::Separator).contains(category)
    };
    let mut out = String::from(quote);
    for c in text.chars() {
        match c {
            '\n' | '\r' | '\t' | '\\' => out.extend(c.escape_default()),
            _ if c == quote => out.extend(['\\', c]),
            ' '..='~' => out.push(c),
            _ if is_hidden(c) => out.push_str(&escaped(c)),
            _ => out.push(c),
        }
    }
    out.push(quote);
    out
}

fn escaped(c: char) -> String {
    match u32::from(c) {
        code @ ..0x100 => format!("\\x{code:02x}"),
        code @ ..0x10000 => format!("\\u{code:04x}"),
        code => format!("\\U{code:08x}"),
    }
}
