//! `scabbard hook`.

use std::time::Duration;

use scabbard_core::plan::parse_duration;
use scabbard_runtime::{Hooked, Problem};

use crate::arguments::{Hook, HookSetup};
use crate::{BAD_INPUT, printer};

/// Less than any client waits by default.
const PATIENCE: Duration = Duration::from_secs(50);

/// Runs a hook that is written as Scabbard writes it. This comes before every tool call, so it spares the setting up
/// of the whole command line.
pub(crate) fn shortcut() -> Option<u8> {
    let words: Vec<_> = std::env::args_os().skip(1).map(|word| word.into_string().ok()).collect::<Option<_>>()?;
    let (client, timeout) = match &Vec::from_iter(words.iter().map(String::as_str))[..] {
        ["hook", client] => (*client, None),
        ["hook", client, "--timeout", time] => (*client, Some(parse_duration(time).ok()?)),
        _ => return None,
    };
    (!client.starts_with('-') && !["install", "help"].contains(&client)).then(|| answer(client, timeout))
}

pub(crate) fn execute(arguments: Hook) -> Result<u8, Problem> {
    let lines = match arguments.setup {
        None => {
            let timeout = arguments.timeout.as_deref().map(parse_duration).transpose()?;
            return Ok(answer(&arguments.client.unwrap_or_default(), timeout));
        }
        Some(HookSetup::Install { client, revert: true }) => scabbard_runtime::revert_hooks(&client)?,
        Some(HookSetup::Install { client, .. }) => scabbard_runtime::install_hooks(&client)?,
    };
    lines.iter().for_each(|line| printer::notice(line));
    Ok(0)
}

fn answer(client: &str, timeout: Option<Duration>) -> u8 {
    match scabbard_runtime::hook(client, timeout.unwrap_or(PATIENCE)) {
        Hooked::Answer(text) if text.is_empty() || printer::data(&text) => return 0,
        Hooked::Answer(_) => printer::notice("cannot write the answer"),
        Hooked::Failure(problem) => printer::problem(&problem),
    }
    BAD_INPUT
}
