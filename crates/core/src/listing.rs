//! The hosts that a run's settings name, and what that says about a request.

use std::collections::BTreeSet;

use crate::action::{Action, Effect, Fact, Request};
use crate::glob::path_matches;
use crate::host::{Endpoint, Host, HostPattern, WebUrl};
use crate::url_path::is_plain_path;

#[derive(Debug, Clone, Default)]
pub struct Listing {
    pub allow: Vec<HostPattern>,
    pub trust: Vec<HostPattern>,
    /// Names that may resolve to an address that is not public.
    pub private: Vec<HostPattern>,
    pub registries: Vec<HostPattern>,
    pub model: Vec<Route>,
    pub telemetry: Vec<Route>,
    /// Ports of the user's localhost.
    pub forward: Vec<u16>,
    /// What a person listed while the run was going. A token allows these, so they only need a way to the monitor.
    pub opened: Vec<HostPattern>,
}

/// Some paths of some hosts.
#[derive(Debug, Clone)]
pub struct Route {
    pub hosts: HostPattern,
    /// A glob, as in [`path_matches`].
    pub path: String,
}

impl Route {
    /// `path` below `base`.
    pub fn under(base: &WebUrl, path: &str) -> Self {
        Self { hosts: base.endpoint.clone().into(), path: format!("{}{path}", base.path) }
    }

    pub fn matches(&self, request: &Request) -> bool {
        self.hosts.matches(&request.endpoint) && is_plain_path(&request.path) && path_matches(&self.path, &request.path)
    }
}

impl Listing {
    pub fn action(&self, request: Request) -> Action {
        let any = |patterns: &[HostPattern]| patterns.iter().any(|pattern| pattern.matches(&request.endpoint));
        let routed = |routes: &[Route]| routes.iter().any(|route| route.matches(&request));
        // No agent needs another method of its model, and a provider may delete a model at that model's path.
        let may_prompt = ["GET", "HEAD", "POST"].contains(&request.method.as_str());
        let facts = [
            (Fact::Listed, any(&self.allow) || any(&self.trust)),
            (Fact::Trusted, any(&self.trust)),
            (Fact::Registry, any(&self.registries)),
            (Fact::Model, may_prompt && routed(&self.model)),
            (Fact::Telemetry, routed(&self.telemetry)),
            (Fact::Forwarded, self.forwards(&request.endpoint)),
        ];
        let facts = facts.into_iter().filter_map(|(fact, holds)| holds.then_some(fact)).collect();
        Action { effect: Effect::Net(request), facts }
    }

    /// Every pattern that makes something reachable.
    pub fn patterns(&self) -> impl Iterator<Item = &HostPattern> {
        let listed = self.allow.iter().chain(&self.trust).chain(&self.opened);
        listed.chain(&self.registries).chain(self.model.iter().map(|route| &route.hosts))
    }

    /// The ports that are listed for `host`.
    pub fn ports(&self, host: &Host) -> BTreeSet<u16> {
        let named = self.patterns().filter(|pattern| pattern.covers(host));
        named.flat_map(|pattern| pattern.port().map_or(vec![80, 443], |port| vec![port])).collect()
    }

    /// Whether the user listed this very port, which is what lets it carry something other than HTTP.
    pub fn names_port(&self, endpoint: &Endpoint) -> bool {
        self.forwards(endpoint)
            || self
                .allow
                .iter()
                .chain(&self.trust)
                .chain(&self.opened)
                .any(|pattern| pattern.port().is_some() && pattern.matches(endpoint))
    }

    fn forwards(&self, endpoint: &Endpoint) -> bool {
        endpoint.host.is_loopback() && self.forward.contains(&endpoint.port)
    }

    pub fn may_be_private(&self, host: &Host) -> bool {
        host.address().is_some() || host.is_loopback() || self.private.iter().any(|pattern| pattern.covers(host))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_model_route_does_not_stretch_to_other_paths() {
        let base = WebUrl::parse("https://model.test/api/").unwrap();
        let listing = Listing { model: vec![Route::under(&base, "/v1/models/**")], ..Listing::default() };
        let is_model = |path: &str| {
            let request = Request { method: "GET".into(), path: path.into(), ..Request::tcp(base.endpoint.clone()) };
            listing.action(request).facts.contains(&Fact::Model)
        };
        assert!(is_model("/api/v1/models/a"));
        for tail in ["/../keys", "/%2e%2e/keys", "/..%2fkeys", "/..;/keys", "/%252e%252e/keys", "/..\\keys"] {
            assert!(!is_model(&format!("/api/v1/models{tail}")), "{tail}");
        }
        assert!(!is_model("/api/v1/files") && !is_model(""));
    }
}
