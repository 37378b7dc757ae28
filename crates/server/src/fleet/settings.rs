//! A tenant's settings, which stay on the server.

use std::collections::BTreeMap;

use scabbard_core::Problem;
use scabbard_core::host::WebUrl;
use scabbard_core::plan::parse_duration;
use scabbard_core::policy::Role;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::credentials::PROVIDER;
use super::{Deed, Fleet};
use crate::db::{Tenant, Tx, cells};
use crate::http::Reply;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Settings {
    pub provider: Option<Provider>,
    /// The roles of those whom the provider vouches for, by their names and by their groups.
    pub people: BTreeMap<String, Vec<Role>>,
    pub groups: BTreeMap<String, Vec<Role>>,
    /// It is told of each alert, and of each ask that waits for a role.
    pub webhook: Option<String>,
    /// How long events are kept.
    pub retention: Option<String>,
}

/// An OpenID Connect provider.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Provider {
    pub issuer: String,
    pub client_id: String,
    pub client_secret: String,
    pub name_claim: String,
    pub groups_claim: String,
    pub scopes: String,
}

impl Fleet {
    /// An unknown tenant has the defaults.
    pub(crate) async fn settings(&self, tenant: &Tenant) -> Reply<Settings> {
        Settings::read(&mut self.db.read(tenant).await?).await
    }
}

impl Settings {
    pub(crate) fn shown(mut self) -> Self {
        self.provider.iter_mut().for_each(|provider| provider.client_secret.clear());
        self
    }

    pub(crate) fn roles_of(&self, name: &str, groups: &[&str]) -> Vec<Role> {
        let own = self.people.iter().filter(|(person, _)| person.eq_ignore_ascii_case(name));
        let by_group = self.groups.iter().filter(|(group, _)| groups.contains(&group.as_str()));
        let given = Vec::from_iter(own.chain(by_group).flat_map(|(_, roles)| roles));
        Role::ALL.into_iter().filter(|role| given.contains(&role)).collect()
    }

    /// An empty client secret leaves the old one, as long as it would go to the same provider.
    pub(crate) async fn save(mut self, mut deed: Deed) -> Reply<()> {
        self.retention.as_deref().map(parse_duration).transpose().map_err(|problem| problem.within("retention"))?;
        self.webhook.iter().try_for_each(|url| check_url(url).map_err(|problem| problem.within("webhook")))?;
        let old = Self::read(&mut deed.tx).await?;
        if let Some(provider) = &mut self.provider {
            check_url(&provider.issuer).map_err(|problem| problem.within("issuer"))?;
            if provider.client_id.is_empty() {
                return Err(Problem::new("the provider needs a `client_id`")
                    .hint("register the server there as a web application")
                    .into());
            }
            let same =
                old.provider.iter().find(|old| old.issuer == provider.issuer && provider.client_secret.is_empty());
            same.into_iter().for_each(|old| provider.client_secret.clone_from(&old.client_secret));
        }
        if (&old.provider, &old.people, &old.groups) != (&self.provider, &self.people, &self.groups) {
            deed.tx.run("DELETE FROM credentials WHERE tenant = $1 AND parent = $2", cells![PROVIDER]).await?;
        }
        deed.tx.run("UPDATE tenants SET settings = $2 WHERE tenant = $1", cells![json!(self)]).await?;
        // A webhook's URL is a secret too.
        let recorded = Self { webhook: self.webhook.as_ref().map(|_| "set".into()), ..self.shown() };
        deed.commit("settings.change", &json!(recorded).to_string()).await
    }

    async fn read(tx: &mut Tx) -> Reply<Self> {
        tx.row("SELECT settings FROM tenants WHERE tenant = $1", cells![])
            .await?
            .map_or_else(|| Ok(Self::default()), |row| row.json(0))
    }
}

impl Default for Provider {
    fn default() -> Self {
        let (issuer, client_id, client_secret) = Default::default();
        Self {
            issuer,
            client_id,
            client_secret,
            name_claim: "email".into(),
            groups_claim: "groups".into(),
            scopes: "openid email profile".into(),
        }
    }
}

pub(crate) fn check_url(url: &str) -> Result<(), Problem> {
    let is_good = url.parse::<http::Uri>().is_ok()
        && WebUrl::parse(url).is_some_and(|it| it.tls || it.endpoint.host.is_loopback());
    is_good.then_some(()).ok_or_else(|| Problem::new("this is no URL with TLS").hint("start it with https://"))
}
