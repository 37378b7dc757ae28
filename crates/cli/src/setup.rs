//! `doctor`, `init` and `trust`.

use scabbard_core::text::printable;
use scabbard_runtime::{Health, Problem};
use serde_json::json;

use crate::{NEGATIVE_FINDING, printer};

pub(crate) fn doctor(as_json: bool) -> u8 {
    let checks = scabbard_runtime::doctor();
    for check in &checks {
        let health = match check.health {
            Health::Good => "ok",
            Health::Limited => "limited",
            Health::Broken => "broken",
        };
        if as_json {
            printer::json(&json!({"check": check.name, "state": health, "finding": check.finding, "fix": check.fix}));
            continue;
        }
        let text = check.fix.as_ref().map_or(check.finding.clone(), |fix| format!("{}\nfix: {fix}", check.finding));
        let lines: Vec<_> = text.lines().map(printable).collect();
        printer::data(format_args!("{health:8} {:9} {}", check.name, lines.join(&format!("\n{:19}", ""))));
    }
    if checks.iter().any(|check| check.health == Health::Broken) { NEGATIVE_FINDING } else { 0 }
}

pub(crate) fn init(for_user: bool) -> Result<u8, Problem> {
    let path = scabbard_runtime::init(for_user)?;
    let next = if for_user { "" } else { "; after you edit it, run `scabbard trust`" };
    printer::notice(&format!("wrote {}{next}", path.display()));
    Ok(0)
}

pub(crate) fn trust() -> Result<u8, Problem> {
    let widenings = scabbard_runtime::trust()?;
    let what = if widenings.is_empty() { "it widens nothing" } else { "every run here now gets:" };
    printer::notice(&format!("scabbard.toml is trusted until it changes; {what}"));
    for line in &widenings {
        printer::data(format_args!("  {}", printable(line)));
    }
    Ok(0)
}
