//! What an order and a playbook both do to a tool.

use scabbard_core::Problem;
use scabbard_runtime::organisation::{Disabled, Organisation};
use scabbard_runtime::{Event, Live, Past};

/// Disables or enables a tool or a secret, in the runs that are going too. Returns what the user should know.
pub(crate) fn set_tool(tool: &str, is_disabled: bool) -> Result<String, Problem> {
    let verb = if is_disabled { "disable" } else { "enable" };
    let state = scabbard_runtime::state()?;
    if !is_disabled && Organisation::read(&state)?.is_some_and(|it| it.pack.disabled.contains(tool)) {
        return Err(
            Problem::new(format!("your organisation has disabled {tool}")).hint("one of its responders can enable it")
        );
    } else if !Disabled::set(&state, tool, is_disabled)? {
        return Ok(format!("{tool} was {verb}d already"));
    }
    Live::open()?.reimpose()?;
    let event = Event { action: format!("playbook.{verb}"), resource: tool.into(), ..Event::default() };
    Past::open()?.record(&format!("{verb} {tool}"), event).map(|()| format!("{verb}d {tool}"))
}
