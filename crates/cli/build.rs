//! Links the command at a fixed address, unless `SCABBARD_PIE` is set. Otherwise every start would first write the
//! pointers of all its code, used or not. `docs/architecture.md` says what that costs either way.

use std::env::{var, var_os};
use std::io::Write;

fn main() -> std::io::Result<()> {
    let is_dynamic = !var("CARGO_CFG_TARGET_FEATURE").is_ok_and(|features| features.contains("crt-static"));
    if var("CARGO_CFG_TARGET_OS").is_ok_and(|system| system == "linux")
        && is_dynamic
        && var_os("SCABBARD_PIE").is_none()
    {
        writeln!(std::io::stdout(), "cargo::rustc-link-arg-bins=-no-pie")?;
    }
    writeln!(std::io::stdout(), "cargo::rerun-if-env-changed=SCABBARD_PIE")
}
