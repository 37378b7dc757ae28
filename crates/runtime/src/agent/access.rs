//! Finds an agent's model endpoints and keys in the user's own settings, and brokers the one to the other.

use std::collections::{BTreeMap, BTreeSet};

use scabbard_core::Problem;
use scabbard_core::host::{HostPattern, WebUrl};
use scabbard_core::listing::{Listing, Route};
use scabbard_core::secret::{SecretKind, Swap, referenced_variable};
use scabbard_core::settings::{KeyPath, select};
use scabbard_egress::{Place, SignIn, TokenStore};
use scabbard_store::State;
use secrecy::ExposeSecret;
use serde_json::Value;

use super::documents::Document;
use super::profile::{Endpoint, Profile, Provider, providers};
use super::tokens::TokenFile;
use crate::view::View;

/// Local servers take any word for a key. One this short is passed as it is, or replies would lose that word.
const SHORTEST_KEY: usize = 10;
/// What a key that has no variable is called.
const MODEL_KEY: &str = "model-key";

struct Finder<'a, 'v> {
    documents: &'a BTreeMap<String, Document>,
    view: &'a mut View<'v>,
    listing: &'a mut Listing,
    state: &'a State,
    keys: Vec<Swap>,
}

/// A key, and the variable that must hold its placeholder, if any.
struct Key {
    real: String,
    variable: Option<String>,
    /// The name that it has in a settings file.
    name: Option<String>,
}

/// Returns the keys and tokens that were brokered.
pub(super) fn grant(
    profile: &Profile,
    documents: &BTreeMap<String, Document>,
    view: &mut View,
    listing: &mut Listing,
    state: &State,
) -> Result<Vec<Swap>, Problem> {
    let mut finder = Finder { documents, view, listing, state, keys: Vec::new() };
    for endpoint in &profile.endpoint {
        let known = if endpoint.providers { providers()? } else { BTreeMap::new() };
        let listed = endpoint.each.iter().flat_map(|source| finder.entries(source));
        let mut names: BTreeSet<_> =
            listed.filter_map(|(path, _)| path.last().cloned()).chain(known.keys().cloned()).collect();
        names.extend((endpoint.each.is_none() && !endpoint.providers).then(String::new));
        names.iter().try_for_each(|name| finder.add(endpoint, name, known.get(name)))?;
    }
    for place in &profile.telemetry {
        let (hosts, path) = place.split_once('/').unwrap_or((place, "**"));
        finder.listing.telemetry.push(Route { hosts: hosts.parse()?, path: path.into() });
    }
    Ok(finder.keys)
}

impl<'a> Finder<'a, '_> {
    fn add(&mut self, endpoint: &Endpoint, name: &str, provider: Option<&Provider>) -> Result<(), Problem> {
        let sources = |list: &[String]| list.iter().map(|source| source.replace("{each}", name)).collect::<Vec<_>>();
        let variables = provider.into_iter().flat_map(|provider| &provider.variables);
        let key_sources = sources(&endpoint.keys).into_iter().chain(variables.clone().map(|name| format!("${name}")));
        let keys: Vec<_> = key_sources.flat_map(|source| self.values(&source, variables.clone().next())).collect();
        let own_url = sources(&endpoint.url_from).iter().flat_map(|source| self.values(source, None)).next();
        let Some(url) = own_url.as_ref().map(|own| &own.real).or(endpoint.url.as_ref()).or(provider.map(|p| &p.url))
        else {
            return Ok(());
        };
        let url = parse_url(url)?;
        let file = endpoint
            .sign_in
            .as_ref()
            .and_then(|rules| Some(TokenFile::new(&self.documents.get(&rules.file)?.path, rules, self.state)));
        let tokens = file.as_ref().map(TokenStore::read).unwrap_or_default();
        let has_credential = !keys.is_empty() || tokens.access.is_some();
        if !has_credential && own_url.is_none() && (endpoint.optional || endpoint.providers) {
            return Ok(());
        }
        let mut routes: Vec<_> = endpoint.paths.iter().map(|path| Route::under(&url, path)).collect();
        // These belong to the provider's own address, which a base URL replaces.
        routes.extend(self.routes(endpoint.also.iter().filter(|_| own_url.is_none()))?);
        let hosts: Vec<HostPattern> = routes.iter().map(|route| route.hosts.clone()).collect();
        if let Some(own) = own_url {
            self.listing.private.push(url.endpoint.clone().into());
            self.view.environment.extend(
                own.variable.map(|name| (name, self.view.secrets.mask(&own.real, SecretKind::Config).0.into())),
            );
        } else if !endpoint.keys.is_empty() && keys.iter().all(|key| key.real.len() >= SHORTEST_KEY) {
            // Without this, a run with no key could send data to an attacker's account under the attacker's key.
            self.view.secrets.broker.close(url.endpoint.clone().into());
        }
        for source in sources(&endpoint.headers) {
            for value in self.values(&source, None) {
                self.add_headers(value, source.ends_with('*'), &hosts, !url.tls);
            }
        }
        for Key { real, variable, .. } in keys {
            let brokered = (real.len() >= SHORTEST_KEY).then(|| {
                self.view.secrets.add(
                    variable.as_deref().unwrap_or(MODEL_KEY),
                    &real,
                    hosts.clone(),
                    Place::Usual,
                    !url.tls,
                )
            });
            let placeholder = brokered.unwrap_or_else(|| real.clone());
            self.view.environment.extend(variable.map(|name| (name, placeholder.as_str().into())));
            self.keys.push(Swap { real, placeholder });
        }
        if let Some((rules, file)) = endpoint.sign_in.as_ref().zip(file).filter(|_| tokens.access.is_some()) {
            for token in [&tokens.access, &tokens.refresh, &tokens.identity]
                .into_iter()
                .flatten()
                .map(ExposeSecret::expose_secret)
            {
                self.keys.push(Swap { real: token.into(), placeholder: self.view.secrets.placeholders.of(token) });
            }
            let token_endpoints = self.routes(&rules.renew_at)?;
            routes.extend(token_endpoints.clone());
            self.view.secrets.broker.add_sign_in(SignIn {
                hosts,
                plain_http: !url.tls,
                token_endpoints,
                store: Box::new(file),
            });
        }
        self.listing.model.extend(routes);
        Ok(())
    }

    /// Brokers the secrets in a header's value, if `is_named`, and else in lines of `Name: value`.
    fn add_headers(&mut self, value: Key, is_named: bool, hosts: &[HostPattern], plain_http: bool) {
        let lines =
            value.name.filter(|_| is_named).map_or(value.real.clone(), |name| format!("{name}: {}", value.real));
        let mut masked = value.real;
        for line in lines.lines() {
            let place = Place::Header(line.split(':').next().unwrap_or_default().trim().to_ascii_lowercase());
            for real in SecretKind::Config.find(line).into_iter().filter_map(|span| line.get(span)) {
                let placeholder = self.view.secrets.add(MODEL_KEY, real, hosts.into(), place.clone(), plain_http);
                masked = masked.replace(real, &placeholder);
                self.keys.push(Swap { real: real.into(), placeholder });
            }
        }
        self.view.environment.extend(value.variable.map(|name| (name, masked.into())));
    }

    fn routes<'u>(&self, urls: impl IntoIterator<Item = &'u String>) -> Result<Vec<Route>, Problem> {
        urls.into_iter().map(|url| Ok(Route::under(&parse_url(url)?, ""))).collect()
    }

    /// The values at `$VARIABLE`, at `FILE#PATH`, or in the variables that `$FILE#PATH` names. A key from a file that
    /// the sandbox gets no copy of goes into `fallback`.
    fn values(&self, source: &str, fallback: Option<&String>) -> Vec<Key> {
        let in_variable = |name: &str| {
            let in_file = || self.documents.get("env")?.tree.get(name)?.as_str();
            match self.view.user.text(name) {
                Some(real) => Some(Key { real: real.trim().into(), variable: Some(name.into()), name: None }),
                None => in_file().map(|real| Key { real: real.into(), variable: None, name: None }),
            }
        };
        let plain = source.trim_start_matches('$');
        if !plain.contains('#') {
            return in_variable(plain).into_iter().collect();
        }
        let is_copied = plain
            .split(['#', '|'])
            .next()
            .and_then(|name| self.documents.get(name))
            .is_none_or(|d| d.rules.query.is_none());
        let value = |(mut path, value): (KeyPath, &Value)| {
            let text = value.as_str().filter(|text| !text.is_empty())?;
            let key = match referenced_variable(text) {
                _ if plain != source => in_variable(text)?,
                Some(name) => in_variable(name)?,
                None => Key { real: text.into(), variable: fallback.filter(|_| !is_copied).cloned(), name: None },
            };
            Some(Key { name: path.pop(), ..key })
        };
        self.entries(plain).into_iter().filter_map(value).collect()
    }

    /// `FILE#PATH`, where `FILE` may be several names with `|` between them.
    fn entries(&self, source: &str) -> Vec<(KeyPath, &'a Value)> {
        let (names, pattern) = source.split_once('#').unwrap_or_default();
        names
            .split('|')
            .filter_map(|name| self.documents.get(name))
            .flat_map(|document| select(&document.tree, pattern))
            .collect()
    }
}

fn parse_url(url: &str) -> Result<WebUrl, Problem> {
    let shown = || scabbard_core::secret::redact(url, []);
    WebUrl::parse(url).ok_or_else(|| {
        Problem::new(format!("the agent's base URL `{}` is not a URL", shown()))
            .hint("start it with https:// or http://")
    })
}
