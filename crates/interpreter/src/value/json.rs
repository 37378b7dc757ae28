//! Values to and from JSON, which is what tools and models speak.

use scabbard_core::tool::Marked;
use serde_json::Value as Json;

use super::show::each;
use super::{Data, Table, Value, deeper, float_text, sorted};
use crate::failure::{Done, Failure};
use crate::heap;
use crate::tag::Legend;

/// The options of `json.dumps`.
#[derive(Default)]
pub(crate) struct Style {
    pub indent: Option<usize>,
    pub separators: Option<(String, String)>,
    pub sorts_keys: bool,
    pub is_ascii: bool,
}

impl Value {
    pub(crate) fn of_json(json: &Json) -> Done<Self> {
        Self::of_result(json, &Marked::default(), &mut Legend::default())
    }

    pub(crate) fn of_result(json: &Json, marked: &Marked, legend: &mut Legend) -> Done<Self> {
        // What lies within a container takes its tag from that when it is read.
        let (unmarked, tag) = (Marked::default(), legend.tag(&marked.marks));
        let (keys, parts) = (legend.tag(&marked.keys), marked.parts.iter().chain(std::iter::repeat(&unmarked)));
        let value = match json {
            Json::Null => Self::default(),
            Json::Bool(flag) => Self::from(*flag),
            Json::Number(it) => it.as_i128().map_or_else(|| it.as_f64().unwrap_or(f64::NAN).into(), Self::from),
            Json::String(text) => Self::text(text)?,
            Json::Array(items) => {
                heap::room(items.len() * size_of::<Self>())?;
                Self::list(
                    items.iter().zip(parts).map(|(it, part)| Self::of_result(it, part, legend)).collect::<Done<_>>()?,
                )?
            }
            Json::Object(members) => {
                let pair = |((key, it), part)| Ok((Self::text(key)?.with(keys), Self::of_result(it, part, legend)?));
                Self::dict(Table::of(members.iter().zip(parts).map(pair).collect::<Done<Vec<_>>>()?)?)?
            }
        };
        Ok(value.with(tag))
    }

    /// A date or time becomes its ISO text.
    pub(crate) fn to_json(&self) -> Done<Json> {
        let text = self.dumps(&Style::default())?;
        serde_json::from_str(&text).map_err(|_| Failure::of_value("this number cannot be sent as JSON"))
    }

    pub(crate) fn dumps(&self, style: &Style) -> Done<String> {
        let mut out = String::new();
        self.dump(style, &mut out, 0).map(|()| out)
    }

    fn dump(&self, style: &Style, out: &mut String, depth: usize) -> Done<()> {
        let inner = deeper(depth)?;
        let line = |depth| style.indent.map(|indent| format!("\n{}", " ".repeat(indent * depth))).unwrap_or_default();
        let usual = (if style.indent.is_some() { "," } else { ", " }, ": ");
        let (comma, colon) = style.separators.as_ref().map_or(usual, |(comma, colon)| (comma, colon));
        let between = || format!("{comma}{}", line(inner));
        let end = match &self.data {
            Data::None => "null".into(),
            Data::Bool(flag) => flag.to_string(),
            Data::Int(number) => number.to_string(),
            Data::Float(number) => float_text(*number).replace("nan", "NaN").replace("inf", "Infinity"),
            Data::Text(_) => style.quoted(self.str()?),
            Data::Moment(moment) => style.quoted(&moment.iso('T', None)),
            Data::Dict(_) if !self.is_true() => "{}".into(),
            _ if !self.is_true() => "[]".into(),
            Data::Dict(table) => {
                let (keys, values): (Vec<_>, Vec<_>) = table.get().pairs().cloned().unzip();
                let (values, keys) = match style.sorts_keys {
                    true => (sorted(values, Some(&keys), false)?, sorted(keys, None, false)?),
                    false => (values, keys),
                };
                out.extend(["{", &line(inner)]);
                each(keys.iter().zip(values), &between(), out, |(key, value), out| {
                    let name = match key.data {
                        Data::Text(_) | Data::Moment(_) => key.show()?,
                        Data::Items(..) => return Err(key.is_no("a plain key")),
                        _ => key.dumps(style)?,
                    };
                    out.extend([&style.quoted(&name), colon]);
                    value.dump(style, out, inner)
                })?;
                line(depth) + "}"
            }
            _ => {
                out.extend(["[", &line(inner)]);
                each(self.each()?, &between(), out, |item, out| item.dump(style, out, inner))?;
                line(depth) + "]"
            }
        };
        out.push_str(&end);
        Ok(())
    }
}

impl Style {
    fn quoted(&self, text: &str) -> String {
        let mut out = String::new();
        for c in Json::from(text).to_string().chars() {
            match self.is_ascii && c > '~' {
                true => out.extend(c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}"))),
                false => out.push(c),
            }
        }
        out
    }
}
