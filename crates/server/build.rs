//! The console's files are built into the binary, and Cargo does not know that by itself.

use std::io::Write;

fn main() -> std::io::Result<()> {
    writeln!(std::io::stdout(), "cargo::rerun-if-changed=console")
}
