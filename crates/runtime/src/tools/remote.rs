//! Remote servers. Their headers and tokens are added here, in the supervisor, so no client or sandbox holds them.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use scabbard_core::Problem;
use scabbard_core::host::WebUrl;
use scabbard_egress::Client;
use scabbard_mcp::{Login, Reach, Way, Web};
use scabbard_store::State;

use crate::config::{Options, ServerSettings, Settings};
use crate::launch::{Launches, Variables};
use crate::nest;
use crate::place::Place;
use crate::secrets::{fetch, is_secret};
use crate::user::User;

#[derive(Clone)]
pub(super) struct Remote {
    pub server: ServerSettings,
    pub launches: Arc<Launches>,
}

struct Dialer(Client);

/// Signs the user in to a remote server, or with `out` forgets the tokens. `show` gets the address to open.
pub fn sign_in(options: &Options, name: &str, out: bool, show: fn(&str)) -> Result<(), Problem> {
    nest::check_outside()?;
    let user = User::current()?;
    let (place, state) = (Place::current_or_empty(&user)?, user.state()?);
    let settings = Settings::load(options, &user, &place, &state)?;
    let unknown = || {
        Problem::new(format!("there is no remote server `{name}`")).hint("`scabbard mcp add NAME --url URL` adds one")
    };
    let server = settings.servers.get(name).filter(|server| server.url.is_some()).ok_or_else(unknown)?;
    if out {
        return dial(server, &user, &state)?.2.forget().map(drop);
    }
    let tasks = tokio::runtime::Builder::new_current_thread().enable_all().build();
    tasks
        .map_err(|error| Problem::new(format!("cannot start: {error}")))?
        .block_on(authorize(server, &user, &state, show))
}

pub(crate) async fn authorize(
    server: &ServerSettings,
    user: &User,
    state: &State,
    show: fn(&str),
) -> Result<(), Problem> {
    let (_, web, login) = dial(server, user, state)?;
    login.sign_in(&web, &server.oauth, &show).await
}

impl Remote {
    fn way(&self) -> Result<(Way, Vec<String>), Problem> {
        let (Launches { user, state, monitor, .. }, settings) = (&*self.launches, &self.server.sandbox);
        let (mut variables, mut headers) = (Variables::new(user), Vec::new());
        for (name, setting) in &settings.secrets {
            let value = fetch(name, setting, user, &settings.others_write)?;
            variables.secrets.push(value.clone());
            variables.given.insert(name.clone(), value);
        }
        let mut given = self.server.headers.clone();
        // One secret that no header names is the bearer token.
        if let [name] = Vec::from_iter(settings.secrets.keys())[..]
            && given.iter().all(|(_, value)| !value.contains(&format!("${{{name}")))
        {
            given.push(match settings.secrets.get(name).map(|setting| &setting.place) {
                Some(scabbard_egress::Place::Header(header)) if header != "authorization" => {
                    (header.clone(), format!("${{{name}}}"))
                }
                _ => ("authorization".into(), format!("Bearer ${{{name}}}")),
            });
        }
        for (name, value) in given {
            let value = variables.fill(&value)?;
            let last = value.rsplit(' ').next().unwrap_or_default();
            variables
                .secrets
                .extend((name.eq_ignore_ascii_case("authorization") || is_secret(&name, last)).then(|| last.into()));
            headers.push((name, value));
        }
        variables.secrets.retain(|value| value.len() >= 8);
        variables.secrets.iter().for_each(|value| monitor.keep_secret(value));
        let (url, web, login) = dial(&self.server, user, state)?;
        Ok((Way::Remote { url, headers, web: Arc::new(web), login }, variables.secrets))
    }
}

impl Reach for Remote {
    fn open(&self) -> BoxFuture<'_, Result<(Way, Vec<String>), Problem>> {
        let this = self.clone();
        // A secret's command may take its time.
        let way = tokio::task::spawn_blocking(move || this.way());
        Box::pin(async { way.await.unwrap_or_else(|_| Err(Problem::new("its secrets could not be fetched"))) })
    }
}

impl Web for Dialer {
    fn send(
        &self,
        request: http::Request<Bytes>,
    ) -> BoxFuture<'_, std::io::Result<http::Response<hyper::body::Incoming>>> {
        Box::pin(self.0.send(request))
    }
}

fn dial(server: &ServerSettings, user: &User, state: &State) -> Result<(url::Url, Dialer, Login), Problem> {
    let url = server.url.clone().and_then(|url| Some((WebUrl::parse(url.as_str())?.endpoint, url)));
    let (endpoint, url) = url.ok_or_else(|| Problem::new(format!("the server {} has no URL", server.name)))?;
    let login = Login::new(state, &server.name, &url)?;
    Ok((url, Dialer(Client::new(endpoint, server.sandbox.resolve.clone(), user.authorities())), login))
}
