//! The one place that prints. Data goes to standard output, and everything else to standard error.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use scabbard_core::text::{is_hidden, printable};
use scabbard_runtime::Problem;

/// Why data could not be written, unless its reader had merely left.
static LOSS: OnceLock<io::Error> = OnceLock::new();

/// Prints a line of data, and says whether anyone is still reading.
pub(crate) fn data(line: impl Display) -> bool {
    went_out(writeln!(io::stdout(), "{line}"))
}

/// Call this last. It fails if some of the data is missing.
pub(crate) fn finish() -> Result<(), Problem> {
    let problem = |error| Problem::new(format!("the output is incomplete: {error}"));
    LOSS.get().map_or(Ok(()), |error| Err(problem(error).hint("free some disk space, or send it elsewhere")))
}

fn went_out(result: io::Result<()>) -> bool {
    let keep = |error: io::Error| (error.kind() != io::ErrorKind::BrokenPipe).then(|| LOSS.set(error));
    result.map_err(keep).is_ok()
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

/// Prints what a program or a model wrote: as it is to a file or a pipe, and harmless to a terminal.
pub(crate) fn output(text: &str) {
    let (mut out, harmless) =
        (
            io::stdout(),
            |c: char| if "\n\t".contains(c) { c.into() } else { printable(c.encode_utf8(&mut [0; 4])).into_owned() },
        );
    let text = if out.is_terminal() { &text.chars().map(harmless).collect::<String>() } else { text };
    went_out(out.write_all(text.as_bytes()).and_then(|()| out.flush()));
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

/// Prints lines of a file or a patch, which keep their tabs.
pub(crate) fn text(text: &str, indent: &str) -> bool {
    text.lines()
        .all(|line| data(format_args!("{indent}{}", line.split('\t').map(printable).collect::<Vec<_>>().join("\t"))))
}

pub(crate) fn sign_in_address(address: &str) {
    notice("open this address in your browser to sign in:");
    text(address, "");
}

/// Without a terminal the answer is no.
pub(crate) fn confirm(question: &str) -> bool {
    let mut answer = String::new();
    let has_terminal = io::stdin().is_terminal() && io::stdout().is_terminal();
    has_terminal.then(|| notice(question)).is_some()
        && io::stdin().read_line(&mut answer).is_ok()
        && ["y", "yes"].contains(&answer.trim())
}

/// Draws a bar for a snapshot that takes a while, or without a terminal says once that it does.
pub(crate) fn progress(done: u64, total: u64) {
    static BEGAN: OnceLock<Instant> = OnceLock::new();
    static BAR: OnceLock<ProgressBar> = OnceLock::new();
    if BEGAN.get_or_init(Instant::now).elapsed() < Duration::from_millis(500) {
        return;
    }
    let bar = BAR.get_or_init(|| {
        let style =
            ProgressStyle::with_template("scabbard: taking a snapshot for undo {bar:30} {percent}%, {eta} left");
        let bar = ProgressBar::new(total).with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
        if bar.is_hidden() {
            notice("taking a snapshot for undo; later runs store only what has changed");
        }
        bar
    });
    if done < total { bar.set_position(done) } else { bar.finish_and_clear() }
}

/// `1 run`, `2 runs`.
pub(crate) fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
