//! The `scabbard` binary. Off Linux, all that it does is say what to use instead.

use std::process::ExitCode;

#[cfg(target_os = "linux")]
fn main() -> ExitCode {
    scabbard::main()
}

#[cfg(not(target_os = "linux"))]
#[expect(clippy::print_stderr, reason = "the printer is not built here")]
fn main() -> ExitCode {
    let instead = if cfg!(windows) { "in WSL 2" } else { "in a Linux virtual machine, such as Lima's, or a container" };
    eprintln!("scabbard: this needs Linux, so nothing was run\n  hint: install Scabbard and your agent {instead}");
    // The statuses with which Scabbard fails on Linux.
    ExitCode::from(if std::env::args_os().nth(1).is_some_and(|first| first == "run") { 125 } else { 2 })
}
