//! Lays the command out for a quick start and a small resident size. `docs/architecture.md` says what each choice costs.

use std::env::{var, var_os};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

fn main() -> io::Result<()> {
    let mut cargo = io::stdout();
    writeln!(cargo, "cargo::rerun-if-env-changed=SCABBARD_PIE\ncargo::rerun-if-changed=order.ld")?;
    if !var("CARGO_CFG_TARGET_OS").is_ok_and(|system| system == "linux") {
        return Ok(());
    }
    // Without a fixed address, every start would first write the pointers of all its code, used or not.
    let is_dynamic = !var("CARGO_CFG_TARGET_FEATURE").is_ok_and(|features| features.contains("crt-static"));
    if is_dynamic && var_os("SCABBARD_PIE").is_none() {
        writeln!(cargo, "cargo::rustc-link-arg-bins=-no-pie")?;
    }
    let folder = PathBuf::from(var_os("OUT_DIR").unwrap_or_default());
    if var("PROFILE").is_ok_and(|profile| profile == "release") && links_with_lld(&folder)? {
        // Cargo follows this folder when the checkout moves.
        std::fs::copy("order.ld", folder.join("order.ld"))?;
        writeln!(cargo, "cargo::rustc-link-arg-bins=-T{}", folder.join("order.ld").display())?;
    }
    Ok(())
}

/// GNU ld takes many minutes over the script's patterns, and other linkers may not read it at all.
fn links_with_lld(folder: &Path) -> io::Result<bool> {
    std::fs::write(folder.join("probe.rs"), "fn main() {}")?;
    let mut rustc = Command::new(var_os("RUSTC").unwrap_or_default());
    rustc.arg(folder.join("probe.rs")).arg("--out-dir").arg(folder);
    rustc.args(var("TARGET").map(|target| format!("--target={target}")));
    rustc.args(var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    rustc.args(var("CARGO_ENCODED_RUSTFLAGS").unwrap_or_default().split('\x1f').filter(|flag| !flag.is_empty()));
    // It signs what it links.
    let linked = if rustc.output()?.status.success() { std::fs::read(folder.join("probe")).ok() } else { None };
    Ok(linked.is_some_and(|program| String::from_utf8_lossy(&program).contains("Linker: LLD")))
}
