//! The one place that prints. Data goes to standard output, and everything else to standard error.

use std::fmt::Display;
use std::io::{self, Write};

use scabbard_core::text::{is_hidden, printable};
use scabbard_runtime::Problem;

/// Prints a line of data, and says whether anyone is still reading.
pub(crate) fn data(line: impl Display) -> bool {
    writeln!(io::stdout(), "{line}").is_ok()
}

/// As [`data`], for a line of JSON.
pub(crate) fn json(value: &serde_json::Value) -> bool {
    // JSON escapes only the oldest control characters by itself.
    let escape = |c: char| c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect::<String>();
    let text = value.to_string();
    if !text.chars().any(is_hidden) {
        return data(text);
    }
    data(text.chars().map(|c| if is_hidden(c) { escape(c) } else { c.into() }).collect::<String>())
}

/// Prints text that is already safe for a terminal.
pub(crate) fn message(text: impl Display) {
    let _ = io::stderr().write_all(format!("{text}\n").as_bytes());
}

pub(crate) fn notice(text: &str) {
    message(format_args!("scabbard: {}", printable(text)));
}

pub(crate) fn problem(problem: &Problem) {
    message(format_args!("scabbard: {problem}"));
}

/// `1 run`, `2 runs`.
pub(crate) fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
