//! Tries a server, to learn its tools.

use scabbard_core::Problem;
use scabbard_mcp::NEEDS_SIGN_IN;
use serde_json::Value;

use crate::config::{Asking, ServerSettings, Settings};
use crate::course::{Alone, Parts};
use crate::nest::Choice;
use crate::supply::Supply;
use crate::tools::authorize;

/// Starts a server in a run of its own, which the ledger calls `line`. Returns a manifest with what is inferred.
pub(crate) fn list_tools(supply: &Supply, server: ServerSettings, line: String) -> Result<Value, Problem> {
    let (Supply { user, place, state, notice, show, .. }, name) = (supply, server.name.clone());
    let (servers, own_tools, notices) = ([(name.clone(), server)].into(), Vec::new(), Vec::new());
    let mut settings = Settings { servers, own_tools, notices, no_undo: true, ..supply.settings.clone() };
    settings.join_servers(place)?;
    let mut draft = None;
    Alone { settings: &settings, user, place, state, line, asking: Asking::Deny, agent: None }.run(
        *notice,
        async |Parts { toolbox, monitor, .. }| {
            let gateway = toolbox.gateway(&Choice::default())?;
            draft = Some(match (gateway.draft(monitor).await, settings.servers.get(&name)) {
                (Err(problem), Some(server)) if problem.to_string().contains(NEEDS_SIGN_IN) => {
                    authorize(server, user, state, *show).await?;
                    gateway.draft(monitor).await?
                }
                (other, _) => other.map_err(|problem| {
                    problem
                        .or_hint("check its command, and give it what it needs with --read, --write, --allow or --env")
                })?,
            });
            Ok(())
        },
    )?;
    draft.ok_or_else(|| Problem::new("the server was stopped before it had listed its tools"))
}
