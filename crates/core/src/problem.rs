use std::fmt;
use std::path::Path;

use crate::text::printable;

/// Something that stops the work, told so that a person can mend it: what, where, and the fix.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Problem {
    message: String,
    place: Option<String>,
    excerpt: Option<String>,
    hint: Option<String>,
}

impl Problem {
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), place: None, excerpt: None, hint: None }
    }

    /// An I/O failure, as "cannot VERB PATH: CAUSE".
    pub fn io(verb: &str, path: &Path, cause: impl fmt::Display) -> Self {
        Self::new(format!("cannot {verb} {}: {cause}", path.display()))
    }

    #[must_use]
    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        self.hint = Some(hint.into());
        self
    }

    /// Adds a hint unless the problem already has a more exact one.
    #[must_use]
    pub fn or_hint(self, hint: impl Into<String>) -> Self {
        if self.hint.is_some() { self } else { self.hint(hint) }
    }

    /// Names the flag or file that the problem lies in, unless it already points into a file that this one names.
    #[must_use]
    pub fn within(mut self, place: impl Into<String>) -> Self {
        self.place.get_or_insert_with(|| place.into());
        self
    }

    /// Names `place` in place of a private copy that the problem was found in.
    #[must_use]
    pub fn moved_to(mut self, place: &str) -> Self {
        self.place = Some(place.into());
        self
    }

    /// Points at byte `offset` of `text`, the content of `file`.
    #[must_use]
    pub fn at(self, file: &str, text: &str, offset: usize) -> Self {
        if self.place.is_some() {
            return self;
        }
        let before = text.get(..offset).unwrap_or(text);
        let index = before.matches('\n').count();
        let column = before.rsplit('\n').next().unwrap_or_default().chars().count() + 1;
        self.quoting(text.lines().nth(index).unwrap_or_default()).within(format!("{file}:{}:{column}", index + 1))
    }

    /// Shows the line that the problem lies in.
    #[must_use]
    pub fn quoting(mut self, line: &str) -> Self {
        self.excerpt = Some(line.trim().chars().take(160).collect());
        self
    }

    /// All of it on one line.
    pub fn in_short(&self) -> String {
        self.to_string().replace("\n  hint:", ";").replace('\n', " ")
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(place) = &self.place {
            write!(f, "{}: ", printable(place))?;
        }
        write!(f, "{}", printable(&self.message))?;
        if let Some(excerpt) = self.excerpt.as_ref().filter(|excerpt| !excerpt.is_empty()) {
            write!(f, "\n  | {}", printable(excerpt))?;
        }
        if let Some(hint) = &self.hint {
            write!(f, "\n  hint: {}", printable(hint))?;
        }
        Ok(())
    }
}

impl std::error::Error for Problem {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_file_line_and_fix() {
        let problem = Problem::new("unknown key").at("a.toml", "x = 1\r\n  y\u{1b} = 2\r\n", 9).hint("remove it");
        assert_eq!(problem.to_string(), "a.toml:2:3: unknown key\n  | y\\u{1b} = 2\n  hint: remove it");
    }
}
