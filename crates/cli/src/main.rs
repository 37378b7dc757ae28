//! The `scabbard` binary. On Windows, all that it does is say what to use instead.

use std::process::ExitCode;

#[cfg(unix)]
fn main() -> ExitCode {
    scabbard::main()
}

#[cfg(not(unix))]
#[expect(clippy::print_stderr, reason = "the printer is not built here")]
fn main() -> ExitCode {
    eprintln!("scabbard: this needs Linux, so nothing was run\n  hint: install Scabbard and your agent in WSL 2");
    // The statuses with which Scabbard fails on Linux.
    ExitCode::from(if std::env::args_os().nth(1).is_some_and(|first| first == "run") { 125 } else { 2 })
}
