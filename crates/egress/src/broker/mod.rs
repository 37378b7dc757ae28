//! Holds the real secrets. The sandbox has placeholders, which count only as the credential of a request to their host.

mod credentials;
mod scrub;
mod sign_in;

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use http::request::Parts;
use http::{HeaderValue, header};
use scabbard_core::action::Fact;
use scabbard_core::host::{Endpoint, HostPattern};
use scabbard_core::secret::Placeholders;
use secrecy::{ExposeSecret, SecretString};

use self::scrub::Needles;
pub(crate) use self::scrub::Scrubber;
pub(crate) use self::sign_in::Refresh;
pub use self::sign_in::{SignIn, TokenStore, Tokens};
use crate::lock;
use crate::route::Route;

pub struct Broker {
    placeholders: Placeholders,
    sign_ins: Vec<SignIn>,
    vault: Mutex<Vault>,
}

pub struct Secret {
    /// What the ledger calls it, and what it is revoked by.
    pub name: String,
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
    /// Every host that has a secret, or that accepts no credential at all.
    guarded: Vec<HostPattern>,
    secrets: Vec<Secret>,
    /// The secrets that are a sign-in's access token: the sign-in's index, and theirs.
    access_tokens: Vec<(usize, usize)>,
    refresh_tokens: Vec<(usize, String)>,
    needles: Option<Arc<Needles>>,
}

impl Broker {
    pub fn new(placeholders: Placeholders) -> Self {
        Self { placeholders, sign_ins: Vec::new(), vault: Mutex::default() }
    }

    pub fn add(&self, secret: Secret) {
        let mut vault = lock(&self.vault);
        vault.guarded.extend(secret.hosts.iter().cloned());
        vault.add(secret);
    }

    /// Brokers a secret for a run that is going, and returns its placeholder. If the run has one by this name, its
    /// placeholder now stands for the new value, at these hosts too.
    pub fn replace(&self, mut secret: Secret) -> String {
        for old in
            lock(&self.vault).secrets.iter_mut().filter(|old| old.name == secret.name && old.place != Place::Nowhere)
        {
            (secret.placeholder, secret.place) =
                (old.placeholder.clone(), std::mem::replace(&mut old.place, Place::Nowhere));
            secret
                .hosts
                .extend(old.hosts.iter().filter(|host| !secret.hosts.contains(host)).cloned().collect::<Vec<_>>());
        }
        let placeholder = secret.placeholder.clone();
        self.add(secret);
        placeholder
    }

    /// The name of each secret that a request can carry, with its hosts.
    pub fn names(&self) -> Vec<(String, String)> {
        let mut all = BTreeMap::<_, BTreeSet<_>>::new();
        for secret in lock(&self.vault).secrets.iter().filter(|secret| secret.place != Place::Nowhere) {
            all.entry(secret.name.clone()).or_default().extend(secret.hosts.iter().map(ToString::to_string));
        }
        all.into_iter().map(|(name, hosts)| (name, Vec::from_iter(hosts).join(", "))).collect()
    }

    /// Lets `hosts` take no credential but the ones brokered for them, even if there are none.
    pub fn close(&mut self, hosts: HostPattern) {
        lock(&self.vault).guarded.push(hosts);
    }

    /// Every real value, for the ledger to redact.
    pub fn values(&self) -> Vec<String> {
        lock(&self.vault).secrets.iter().map(|secret| secret.real.expose_secret().into()).collect()
    }

    pub fn guards(&self, endpoint: &Endpoint) -> bool {
        lock(&self.vault).guarded.iter().any(|hosts| hosts.matches(endpoint))
    }

    /// Puts the real credential in place of its placeholder, and returns the names of those that it put. On an error
    /// the request must not be sent.
    pub(crate) fn authenticate(&self, route: &Route, head: &mut Parts) -> Result<Vec<String>, Fact> {
        if !self.guards(&route.endpoint) {
            return Ok(Vec::new());
        }
        // A cookie could be another account's session. The others would let a secret come back compressed or in
        // pieces that no one response shows.
        for name in [header::COOKIE, header::RANGE, header::IF_RANGE, header::SEC_WEBSOCKET_EXTENSIONS] {
            head.headers.remove(name);
        }
        head.headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        self.follow_sign_ins(&route.endpoint, &route.monitor);
        let vault = lock(&self.vault);
        let own = vault
            .secrets
            .iter()
            .enumerate()
            .filter(|(_, secret)| secret.hosts.iter().any(|hosts| hosts.matches(&route.endpoint)));
        let offers = own.map(|(index, secret)| credentials::Offer {
            name: &secret.name,
            used: Cell::new(false),
            placeholder: &secret.placeholder,
            real: vault.newest(index).unwrap_or(secret).real.expose_secret(),
            place: &secret.place,
            usable: route.tls
                || secret.plain_http
                || secret.hosts.iter().any(|hosts| names_plain_port(hosts, &route.endpoint)),
        });
        let offers: Vec<_> = offers.collect();
        credentials::swap(head, &offers)?;
        Ok(offers.iter().filter(|offer| offer.used.get()).map(|offer| offer.name.into()).collect())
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
