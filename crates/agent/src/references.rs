//! Values that a model handles by name, as `{{r1.0.subject}}`, without seeing them.

use scabbard_core::json::text_of;
use scabbard_core::tool::{Marked, Marks};
use serde_json::Value;

/// In MiB.
const LARGEST_TEXT: usize = 16;

#[derive(Default)]
pub(crate) struct References(Vec<(Value, Marked)>);

impl References {
    /// Returns its name.
    pub(crate) fn keep(&mut self, value: Value, marked: Marked) -> String {
        self.0.push((value, marked));
        format!("{{{{r{}}}}}", self.0.len())
    }

    /// `written` with each reference replaced, whose marks go to `marks`, even if that fails. What is put in is not
    /// searched again.
    pub(crate) fn fill(&self, written: &Value, marks: &mut Marks) -> Result<Value, String> {
        Ok(match written {
            Value::String(text) => match next(text) {
                Some(("", path, "")) => self.find(path, marks)?.clone(),
                _ => self.fill_text(text, marks)?.into(),
            },
            Value::Array(items) => items.iter().map(|item| self.fill(item, marks)).collect::<Result<_, _>>()?,
            Value::Object(members) => {
                let member = |(key, value): (&String, _)| self.fill(value, marks).map(|value| (key.clone(), value));
                Value::Object(members.iter().map(member).collect::<Result<_, _>>()?)
            }
            plain => plain.clone(),
        })
    }

    pub(crate) fn fill_text(&self, mut rest: &str, marks: &mut Marks) -> Result<String, String> {
        let mut out = String::new();
        while let Some((before, path, after)) = next(rest) {
            out.extend([before, &text_of(self.find(path, marks)?)]);
            if out.len() > LARGEST_TEXT << 20 {
                return Err(format!("the text is past the limit of {LARGEST_TEXT} MiB"));
            }
            rest = after;
        }
        Ok(out + rest)
    }

    fn find(&self, path: &str, marks: &mut Marks) -> Result<&Value, String> {
        let (mut keys, absent) = (path.split('.'), || format!("there is no {{{{r{path:.200}}}}}"));
        let kept = keys.next().and_then(|number| self.0.get(number.parse::<usize>().ok()?.checked_sub(1)?));
        let (mut value, mut marked) = kept.map(|(value, marked)| (value, marked.clone())).ok_or_else(absent)?;
        for key in keys {
            marks.join(&marked.marks);
            let found = match value {
                Value::Array(items) => key.parse().ok().and_then(|place: usize| Some((place, items.get(place)?))),
                Value::Object(members) => members.keys().position(|known| known == key).zip(members.get(key)),
                _ => None,
            };
            (value, marked) = found.map(|(place, inner)| (inner, marked.part(place))).ok_or_else(absent)?;
        }
        marks.join(&marked.whole());
        Ok(value)
    }
}

/// What comes before the first reference, its path, and what comes after.
fn next(text: &str) -> Option<(&str, &str, &str)> {
    text.match_indices("{{r").find_map(|(place, start)| {
        let (path, after) = text.get(place + start.len()..)?.split_once("}}")?;
        Some((text.get(..place)?, path, after)).filter(|_| path.starts_with(|c: char| c.is_ascii_digit()))
    })
}
