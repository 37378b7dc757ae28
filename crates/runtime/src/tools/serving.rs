//! Which servers a client is served.

use scabbard_core::Problem;
use scabbard_store::State;
use serde::{Deserialize, Serialize};

use crate::config::{Options, ServerSettings, Settings};
use crate::nest::Choice;
use crate::place::Place;
use crate::user::User;

/// What `scabbard mcp` takes besides a run's options.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Serving {
    /// One server, in place of those that the settings name.
    pub command: Vec<String>,
    pub manifest: Option<String>,
    /// Only the servers for this client, or only these.
    pub client: Option<String>,
    pub servers: Vec<String>,
    /// Serve HTTP on this port of localhost, in place of the standard streams.
    pub listen: Option<u16>,
}

/// The settings, with only the servers that are to be served.
pub(crate) fn settings_for(
    options: &Options,
    serving: &Serving,
    (user, place, state): (&User, &Place, &State),
    notice: fn(&str),
) -> Result<(Settings, Choice), Problem> {
    let mut settings = Settings::load(options, user, place, state)?;
    if !serving.command.is_empty() {
        let server = ServerSettings::of_flags(options, serving.manifest.as_deref(), &serving.command, user, place)?;
        settings.servers = [(server.name.clone(), server)].into();
    }
    let choice = Choice { client: serving.client.clone(), servers: serving.servers.clone(), ..Choice::default() };
    let chosen = choice.among(&settings).inspect_err(|_| settings.notices.iter().for_each(|text| notice(text)))?;
    settings.servers.retain(|name, _| chosen.contains(name));
    settings.join_servers(place).map(|()| (settings, choice))
}

impl Choice {
    /// The names of the chosen servers.
    pub(super) fn among(&self, settings: &Settings) -> Result<Vec<String>, Problem> {
        let hint = "`scabbard mcp add` adds one; a project's scabbard.toml counts once `scabbard trust` has pinned it";
        if let Some(name) = self.servers.iter().find(|name| !settings.servers.contains_key(*name)) {
            return Err(Problem::new(format!("there is no server `{name}`")).hint(hint));
        }
        let is_for_client = |server: &ServerSettings| {
            server.clients.is_empty() || self.client.as_ref().is_none_or(|client| server.clients.contains(client))
        };
        let is_chosen = |server: &&ServerSettings| {
            if self.servers.is_empty() { is_for_client(server) } else { self.servers.contains(&server.name) }
        };
        let chosen: Vec<_> = settings.servers.values().filter(is_chosen).map(|server| server.name.clone()).collect();
        if chosen.is_empty() && settings.own_tools.is_empty() {
            return Err(Problem::new("there is no server to serve").hint(hint));
        }
        Ok(chosen)
    }
}
