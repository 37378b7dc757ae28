//! Packs the binary's relocations where the C library can read that form. Unpacked, they are over a megabyte that every
//! start reads.

use std::env::var;
use std::io::Write;
use std::process::Command;

const FIRST_GLIBC: [u32; 2] = [2, 36];

fn main() -> std::io::Result<()> {
    let said = Command::new("getconf").arg("GNU_LIBC_VERSION").output().map(|it| it.stdout).unwrap_or_default();
    let said = String::from_utf8_lossy(&said);
    let version =
        Vec::from_iter(said.trim().trim_start_matches("glibc ").split('.').map_while(|it| it.parse::<u32>().ok()));
    if var("HOST") == var("TARGET") && version.as_slice() >= FIRST_GLIBC.as_slice() {
        writeln!(std::io::stdout(), "cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs")?;
    }
    writeln!(std::io::stdout(), "cargo::rerun-if-changed=build.rs")
}
