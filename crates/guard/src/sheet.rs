//! All the strings of a value as one text, so that an order which is split over fields can be read.

use std::collections::HashMap;

use scabbard_core::Problem;

use crate::{Stopped, fields};

/// A value of this many bytes is given once, however often it occurs. Shorter ones may be words of a sentence.
const LONG: usize = 40;
/// In KiB. It bounds what one result can cost.
const MOST_FOR_A_MODEL: usize = 64;

pub(crate) struct Sheet {
    /// The values in their order, and then the keys, which would otherwise part them.
    pub lines: Vec<String>,
    /// For each string of the document, its line.
    places: Vec<usize>,
}

impl Sheet {
    pub(crate) fn of(document: &str) -> Result<Self, Stopped> {
        let mut all = Vec::new();
        fields::edit(document, &mut |field| {
            all.push((field.is_key, all.len(), field.text.to_owned()));
            Ok(field.text.into())
        })?;
        all.sort_by_key(|(is_key, ..)| *is_key);
        let (mut lines, mut places, mut known) = (Vec::new(), Vec::new(), HashMap::new());
        for (is_key, number, text) in &all {
            let is_shared = *is_key || text.len() >= LONG;
            let line = if is_shared { *known.entry(text).or_insert(lines.len()) } else { lines.len() };
            lines.extend((line == lines.len()).then(|| text.clone()));
            places.push((number, line));
        }
        places.sort_unstable();
        Ok(Self { lines, places: places.into_iter().map(|(_, line)| line).collect() })
    }

    pub(crate) fn text(&self) -> String {
        self.lines.join("\n")
    }

    /// The text, if there are words in it.
    pub(crate) fn for_model(&self) -> Result<Option<String>, Problem> {
        let text = self.text();
        if text.len() > MOST_FOR_A_MODEL << 10 {
            let problem = format!("the text is longer than the limit of {MOST_FOR_A_MODEL} KiB for a model's guard");
            return Err(Problem::new(problem).hint("ask for less at a time"));
        }
        Ok(Some(text).filter(|text| text.contains(char::is_alphabetic)))
    }

    /// The `document` that this was made of, with the lines as they are now.
    pub(crate) fn write(&self, document: &str) -> Result<String, Stopped> {
        let mut lines = self.places.iter().map(|line| self.lines.get(*line));
        fields::edit(document, &mut |_| Ok(lines.next().flatten().cloned().unwrap_or_default()))
    }
}
