//! Holds the real secrets. The sandbox has placeholders, which count only as the credential of a request to their host.

mod credentials;
mod scrub;
mod sign_in;

use std::sync::{Arc, Mutex};

use http::request::Parts;
use http::{HeaderValue, header};
use scabbard_core::action::Fact;
use scabbard_core::host::{Endpoint, HostPattern};
use scabbard_core::secret::Placeholders;
use scabbard_monitor::Monitor;
use secrecy::{ExposeSecret, SecretString};

use self::scrub::Needles;
pub(crate) use self::scrub::Scrubber;
pub(crate) use self::sign_in::Refresh;
pub use self::sign_in::{SignIn, TokenStore, Tokens};
use crate::lock;
use crate::route::Route;

pub struct Broker {
    placeholders: Placeholders,
    /// Every host that has a secret, or that accepts no credential at all.
    guarded: Vec<HostPattern>,
    sign_ins: Vec<SignIn>,
    vault: Mutex<Vault>,
}

pub struct Secret {
    pub real: SecretString,
    pub placeholder: String,
    pub hosts: Vec<HostPattern>,
    pub place: Place,
    /// The user chose an address without TLS for it.
    pub plain_http: bool,
}

/// Where a request may carry a secret.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Place {
    /// `Authorization`, in any scheme, and the common headers for API keys.
    Usual,
    /// The usual places, and this header too. The name is in lower case.
    Header(String),
    /// The usual places, and this parameter of the query too.
    Query(String),
    /// Only the path, right after this beginning.
    Path(String),
    /// In no request. It is only removed from responses.
    Nowhere,
}

#[derive(Default)]
struct Vault {
    secrets: Vec<Secret>,
    /// The secrets that are a sign-in's access token: the sign-in's index, and theirs.
    access_tokens: Vec<(usize, usize)>,
    refresh_tokens: Vec<(usize, String)>,
    needles: Option<Arc<Needles>>,
}

impl Broker {
    pub fn new(placeholders: Placeholders) -> Self {
        Self { placeholders, guarded: Vec::new(), sign_ins: Vec::new(), vault: Mutex::default() }
    }

    pub fn add(&mut self, secret: Secret) {
        self.guarded.extend(secret.hosts.iter().cloned());
        lock(&self.vault).add(secret);
    }

    /// Lets `hosts` take no credential but the ones brokered for them, even if there are none.
    pub fn close(&mut self, hosts: HostPattern) {
        self.guarded.push(hosts);
    }

    /// Every real value, for the ledger to redact.
    pub fn values(&self) -> Vec<String> {
        lock(&self.vault).secrets.iter().map(|secret| secret.real.expose_secret().into()).collect()
    }

    pub(crate) fn guards(&self, endpoint: &Endpoint) -> bool {
        self.guarded.iter().any(|hosts| hosts.matches(endpoint))
    }

    /// Puts the real credential in place of its placeholder. On an error the request must not be sent.
    pub(crate) fn authenticate(&self, route: &Route, head: &mut Parts, monitor: &Monitor) -> Result<(), Fact> {
        if !self.guards(&route.endpoint) {
            return Ok(());
        }
        // A cookie could be another account's session. The others would let a secret come back compressed or in
        // pieces that no one response shows.
        for name in [header::COOKIE, header::RANGE, header::IF_RANGE, header::SEC_WEBSOCKET_EXTENSIONS] {
            head.headers.remove(name);
        }
        head.headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        self.follow_sign_ins(&route.endpoint, monitor);
        let vault = lock(&self.vault);
        let own = vault
            .secrets
            .iter()
            .enumerate()
            .filter(|(_, secret)| secret.hosts.iter().any(|hosts| hosts.matches(&route.endpoint)));
        let offers = own.map(|(index, secret)| credentials::Offer {
            placeholder: &secret.placeholder,
            real: vault.newest(index).unwrap_or(secret).real.expose_secret(),
            place: &secret.place,
            usable: route.tls
                || secret.plain_http
                || secret.hosts.iter().any(|hosts| names_plain_port(hosts, &route.endpoint)),
        });
        credentials::swap(head, &offers.collect::<Vec<_>>())
    }

    /// What removes the secrets from the responses of a host that may know one.
    pub(crate) fn scrubber_for(&self, endpoint: &Endpoint) -> Option<Scrubber> {
        let mut vault = self.guards(endpoint).then(|| lock(&self.vault))?;
        let Vault { secrets, needles, .. } = &mut *vault;
        let pairs = secrets.iter().map(|secret| (secret.real.expose_secret(), secret.placeholder.as_str()));
        Some(Scrubber::new(Arc::clone(needles.get_or_insert_with(|| Arc::new(Needles::new(pairs))))))
    }
}

impl Vault {
    fn add(&mut self, secret: Secret) {
        self.secrets.push(secret);
        self.needles = None;
    }

    /// Every placeholder that a sign-in has had stands for its newest token.
    fn newest(&self, index: usize) -> Option<&Secret> {
        let (sign_in, _) = self.access_tokens.iter().find(|(_, secret)| *secret == index)?;
        self.secrets.get(self.access_tokens.iter().rfind(|(other, _)| other == sign_in)?.1)
    }
}

fn names_plain_port(hosts: &HostPattern, endpoint: &Endpoint) -> bool {
    hosts.matches(endpoint) && (hosts.port() == Some(80) || endpoint.host.is_loopback())
}
