//! One command of a shell line.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use crate::secret::redact_arguments;
use crate::text::shell_word;

/// The name under which patterns and events give a command's folder.
pub const FOLDER: &str = "in";

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Exec {
    /// Without its folder.
    pub program: String,
    pub arguments: Vec<String>,
    /// Where it runs, if that is known. It is relative to the workspace if it lies inside, which itself is `.`.
    pub folder: Option<String>,
    pub dangers: BTreeSet<String>,
    /// Why it cannot be told what the command does.
    pub fault: Option<String>,
    /// Its words and its folder say all that was judged, so an approval of those can last.
    pub is_whole: bool,
    /// The line that it is part of, for a person to see.
    pub line: Arc<str>,
}

impl Exec {
    pub fn words(&self) -> impl Iterator<Item = &str> + Clone {
        [&self.program].into_iter().chain(&self.arguments).map(String::as_str)
    }

    /// The command without the passwords and keys among its words, if it has any.
    pub fn redacted(&self) -> Option<Self> {
        let arguments = redact_arguments(&self.program, &self.arguments);
        (arguments != self.arguments).then(|| Self { arguments, ..self.clone() })
    }

    /// The reverse of [`fmt::Display`]. Text that was cut short gives the words before the cut.
    pub(crate) fn of_text(text: &str) -> Self {
        let mut words = shlex::Shlex::new(text);
        Self { program: words.next().unwrap_or_default(), arguments: words.collect(), ..Self::default() }
    }
}

/// Only a word that would fall apart is quoted, so that a glob or a variable reads as it was written.
impl fmt::Display for Exec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (place, word) in self.words().enumerate() {
            let is_plain = !word.is_empty()
                && !word.starts_with('#')
                && !word.contains(|c: char| c.is_whitespace() || "'\"\\".contains(c));
            write!(f, "{}{}", if place > 0 { " " } else { "" }, if is_plain { word.into() } else { shell_word(word) })?;
        }
        Ok(())
    }
}
