//! All that an agent may do next, for the user to see first.

use std::fmt;

use scabbard_core::text::printable;
use serde::Serialize;
use serde_json::{Map, Value};

use crate::tool::Usable;

const LONGEST_VALUE: usize = 200;

#[derive(Debug, Clone, Default, Serialize)]
#[non_exhaustive]
pub struct Preview {
    /// In the patterns that have one.
    pub program: Option<String>,
    pub effects: Vec<Effect>,
}

/// A call that may be made. Its text is safe for a terminal.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Effect {
    pub tool: String,
    pub side_effects: &'static str,
    /// The arguments whose values are known already.
    pub fixed: Map<String, Value>,
    /// The names of the others, where `*` is any.
    pub open: Vec<String>,
    pub line: Option<usize>,
    pub is_conditional: bool,
    pub is_repeated: bool,
}

impl Effect {
    pub(crate) fn of(tool: &Usable, fixed: Map<String, Value>, open: Vec<String>) -> Self {
        let (side_effects, tool) = (tool.side_effects(&fixed, &open).name(), tool.name().into());
        Self { tool, side_effects, fixed, open, line: None, is_conditional: false, is_repeated: false }
    }

    /// Any call of the tool, any number of times.
    pub(crate) fn any(tool: &Usable) -> Self {
        Self { is_conditional: true, is_repeated: true, ..Self::of(tool, Map::new(), vec!["*".into()]) }
    }
}

impl fmt::Display for Effect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fixed = self.fixed.iter().map(|(name, value)| match value.to_string() {
            // A list of recipients is shown whole.
            text if value.is_string() && text.chars().count() > LONGEST_VALUE => {
                format!("{name}={text:.LONGEST_VALUE$}…")
            }
            text => format!("{name}={text}"),
        });
        let open = self.open.iter().map(|name| if name == "*" { "…".into() } else { format!("{name}=?") });
        let often = match (self.is_repeated, self.is_conditional) {
            (true, _) => ", any number of times",
            (_, true) => ", perhaps",
            _ => "",
        };
        let does = if self.side_effects == "none" { "read" } else { self.side_effects };
        let call = format!("{}({})", self.tool, Vec::from_iter(fixed.chain(open)).join(", "));
        write!(f, "{does:12}  {}{often}", printable(&call))?;
        self.line.iter().try_for_each(|line| write!(f, " (line {line})"))
    }
}
