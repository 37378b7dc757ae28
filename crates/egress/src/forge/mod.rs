//! The project's forge. A person is offered once to list it, and to have their credential brokered for the project's
//! repository alone.

mod scope;

use std::sync::{Arc, Mutex};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::header;
use http::request::Parts;
use scabbard_core::action::{Action, Request, argument};
use scabbard_core::host::{Endpoint, HostPattern};
use scabbard_core::pattern::Pattern;
use scabbard_core::plan::Step;
use scabbard_core::url_path::is_plain_path;
use scabbard_monitor::{FORGE, Monitor, Offer};
use tokio::sync::OnceCell;

use self::scope::Scope;
use crate::broker::{Broker, Place, Secret};
use crate::content::graphql::Operations;
use crate::content::json::{self, Keys};
use crate::lock;

/// What the forge's credential is called, in the sandbox's environment and in `revoke`.
pub const FORGE_SECRET: &str = "GH_TOKEN";
/// The paths of an API that say nothing about any repository.
const OPEN_PATHS: [&str; 3] = ["", "/", "/rate_limit"];

/// A repository, and where it is served.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Remote {
    pub web: Endpoint,
    /// `owner/name`, as the remote's URL spells it.
    pub repository: String,
}

/// How to get the user's credential, which is not touched until they agree.
pub struct Login {
    pub placeholder: String,
    pub fetch: Arc<dyn Fn() -> Option<String> + Send + Sync>,
}

pub(crate) struct Forge {
    remote: Remote,
    scope: Mutex<Scope>,
    /// Without it, there is no offer to make.
    login: Option<Login>,
    brokered: OnceCell<bool>,
}

impl Remote {
    /// The host of the API. Only GitHub's own service has one apart.
    pub fn api(&self) -> Endpoint {
        let is_github = self.web.host.bare() == "github.com";
        Endpoint::parse("api.github.com", 443).ok().filter(|_| is_github).unwrap_or_else(|| self.web.clone())
    }

    pub fn hosts(&self) -> Vec<HostPattern> {
        let mut hosts = vec![HostPattern::usual(&self.web), HostPattern::usual(&self.api())];
        hosts.dedup();
        hosts
    }

    /// The REST API's beginnings, on [`Self::api`]: GitHub's, GitHub Enterprise's and Gitea's.
    pub fn api_roots(&self) -> &'static [&'static str] {
        if self.api() == self.web { &["/api/v3", "/api/v1"] } else { &[""] }
    }

    /// GitLab's address for the project.
    pub fn project_path(&self) -> String {
        format!("/api/v4/projects/{}", self.repository.replace('/', "%2F"))
    }

    pub fn offer(&self) -> Offer {
        let hosts: Vec<_> = self.hosts().iter().map(ToString::to_string).collect();
        let name = format!("{}/{}", self.web, self.repository);
        Offer {
            covers: Step::of(self.hosts().into_iter().map(Pattern::all).collect()),
            what: format!("list {}, and use your gh or git credential for {name} alone", hosts.join(" and ")),
            why: "this is the project's forge; the run sees only a placeholder of the credential".into(),
            rules: vec![FORGE.into(), name],
        }
    }

    fn holds_path(&self, request: &Request) -> bool {
        let (path, name) = (request.path.to_ascii_lowercase(), self.repository.to_ascii_lowercase());
        let below = |start: &str| path.strip_prefix(start).filter(|rest| rest.is_empty() || rest.starts_with('/'));
        let is_below = |start: String| below(&start).is_some_and(|rest| rest.is_empty() || is_plain_path(rest));
        let in_api = |root: &&str| {
            is_below(format!("{root}/repos/{name}"))
                || (!request.write && below(root).is_some_and(|rest| OPEN_PATHS.contains(&rest)))
        };
        let on_web = [format!("/{name}"), format!("/{name}.git"), self.project_path().to_ascii_lowercase()];
        (request.endpoint.host == self.web.host && on_web.into_iter().any(is_below))
            || (request.endpoint.host == self.api().host && self.api_roots().iter().any(in_api))
    }
}

impl Forge {
    pub(crate) fn new(remote: Remote, login: Option<Login>) -> Self {
        Self { scope: Mutex::new(Scope::new(&remote.repository)), remote, login, brokered: OnceCell::new() }
    }

    pub(crate) fn serves(&self, endpoint: &Endpoint) -> bool {
        self.remote.hosts().iter().any(|hosts| hosts.matches(endpoint))
    }

    /// Whether the request stays within the repository. Each mutation that does gets the argument that says so.
    pub(crate) fn place(&self, request: &mut Request, operations: Option<&Operations>) -> bool {
        let is_api =
            request.endpoint.host == self.remote.api().host && ["/graphql", "/api/graphql"].contains(&&*request.path);
        let Some(operations) = operations.filter(|_| is_api) else { return self.remote.holds_path(request) };
        let scope = lock(&self.scope);
        let mut all = operations.queries.iter().all(|field| scope.holds_query(field));
        for (place, field) in operations.mutations.iter().enumerate() {
            match request.parts.get_mut(place).filter(|_| scope.holds_mutation(field)) {
                Some(part) => drop(part.insert(argument::REPOSITORY.into(), self.remote.repository.clone())),
                None => all = false,
            }
        }
        all
    }

    /// Takes note of the reply to a request that [`Self::place`] found within the repository.
    pub(crate) fn learn(&self, operations: &Operations, reply: &[u8]) {
        if let Some(data) = json::parse(reply, Keys::Exact).as_ref().and_then(|reply| reply.get("data")) {
            lock(&self.scope).learn(&operations.queries, &operations.mutations, data);
        }
    }

    /// Makes the offer if it is still to be made. Without a credential to put in its place, the placeholder is taken
    /// out of `head`, so that what is public can still be read. Says whether the credential is brokered.
    pub(crate) async fn sign_in(
        &self,
        broker: &Broker,
        monitor: &Arc<Monitor>,
        action: &Action,
        head: &mut Parts,
    ) -> bool {
        let Some(login) = &self.login else { return false };
        let broker_it = async || {
            let fetch = Arc::clone(&login.fetch);
            let Ok(Some(real)) = tokio::task::spawn_blocking(move || fetch()).await else { return false };
            monitor.keep_secret(&real);
            let (name, placeholder) = (FORGE_SECRET.into(), login.placeholder.clone());
            let (real, hosts) = (real.into(), self.remote.hosts());
            broker.add(Secret { name, real, placeholder, hosts, place: Place::Usual, plain_http: false });
            true
        };
        let is_brokered =
            monitor.offer(action, &self.remote.offer()).await && *self.brokered.get_or_init(broker_it).await;
        if is_brokered {
            return true;
        }
        let holds = |text: &[u8]| String::from_utf8_lossy(text).contains(&login.placeholder);
        let carries = |value: &http::HeaderValue| {
            let last = value.as_bytes().rsplit(|byte| *byte == b' ').next().unwrap_or_default();
            holds(value.as_bytes()) || BASE64_STANDARD.decode(last).is_ok_and(|login| holds(&login))
        };
        let carrying: Vec<_> =
            head.headers.iter().filter(|(_, value)| carries(value)).map(|(name, _)| name.clone()).collect();
        carrying.iter().filter(|name| *name != header::HOST).for_each(|name| drop(head.headers.remove(name)));
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_repository_s_own_paths_are_within_it() {
        let holds = |host: &str, line: &str| {
            let remote = Remote { web: Endpoint::parse(host, 443).unwrap(), repository: "Acme/site".into() };
            remote.holds_path(&line.parse().unwrap())
        };
        for line in [
            "POST github.com/acme/site.git/git-receive-pack",
            "GET api.github.com/repos/acme/SITE",
            "GET api.github.com/",
        ] {
            assert!(holds("github.com", line), "{line}");
        }
        for place in [
            "github.com/acme/site2",
            "github.com/acme/site/../keys",
            "api.github.com/acme/site",
            "api.github.com/user/repos",
        ] {
            assert!(!holds("github.com", &format!("GET {place}")), "{place}");
        }
        assert!(!holds("github.com", "GET api.github.com/repos/acme/site/%2e%2e/keys"));
        assert!(holds("git.test", "POST git.test/api/v4/projects/acme%2Fsite/merge_requests"));
        assert!(holds("git.test", "POST git.test/api/v1/repos/acme/site/pulls"));
    }
}
