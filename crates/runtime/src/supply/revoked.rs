//! What no run may have any more, in any project.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use scabbard_core::Problem;
use scabbard_core::glob::name_matches;
use scabbard_core::text::shell_word;
use scabbard_store::State;
use serde::{Deserialize, Serialize};

use super::shelf::{self, FOLDER, Item, Kind, Release};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Revoked {
    pub bans: Vec<Ban>,
    /// The versions whose runs may still leave memory, by hash, each with its title.
    pub(super) pending: BTreeMap<String, String>,
}

/// One revocation.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Ban {
    pub(super) what: Banned,
    /// How a skill's signature names that signer, which differs from its id.
    pub(super) claimed_as: Option<String>,
    /// Patterns of the names that it counts for. A publisher can revoke only its own.
    pub within: Vec<String>,
    pub by: String,
    pub reason: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Banned {
    /// Without a version, all of them.
    Named {
        kind: Kind,
        name: String,
        version: Option<String>,
    },
    Hash(String),
    /// The hash of a key, or a keyless identity.
    Signer(String),
}

impl Revoked {
    pub(crate) fn read(state: &State) -> Result<Self, Problem> {
        shelf::read(&Self::path(state))
    }

    pub(super) fn edit<T>(state: &State, change: impl FnOnce(&mut Self) -> T) -> Result<T, Problem> {
        shelf::edit(state, &Self::path(state), |this| Ok(change(this)))
    }

    pub(super) fn covering(&self, item: &Item, release: &Release) -> Option<&Ban> {
        self.bans.iter().find(|ban| ban.covers(item, release))
    }

    /// Fails if the version is revoked.
    pub(super) fn check(&self, item: &Item, release: &Release) -> Result<(), Problem> {
        let Some(ban) = self.covering(item, release) else { return Ok(()) };
        Err(Problem::new(ban.to_string())
            .hint(format!("`scabbard revoke --lift {}` takes that back", shell_word(&ban.id()))))
    }

    /// `covered` are the versions that are known to fall under it, by hash and title.
    pub(super) fn add(&mut self, ban: Ban, covered: impl IntoIterator<Item = (String, String)>) {
        self.bans.retain(|known| (&known.what, &known.by) != (&ban.what, &ban.by));
        self.bans.push(ban);
        self.pending.extend(covered);
    }

    fn path(state: &State) -> PathBuf {
        state.root().join(FOLDER).join("revoked.json")
    }
}

impl Ban {
    pub(super) fn of(what: Banned, by: String, reason: Option<String>) -> Self {
        Self { what, claimed_as: None, within: vec!["*".into()], by, reason }
    }

    /// What it names, as `scabbard revoke` takes that.
    pub fn id(&self) -> String {
        match &self.what {
            Banned::Named { kind, name, version } => format!("{kind}:{name}@{}", version.as_deref().unwrap_or("*")),
            Banned::Hash(hash) => hash.clone(),
            Banned::Signer(id) => format!("key:{id}"),
        }
    }

    pub(super) fn covers(&self, item: &Item, release: &Release) -> bool {
        let names = item.names(release);
        let fits = match &self.what {
            Banned::Named { kind, name, version } => {
                let is_it = |version: &String| release.version.as_deref().map(plain) == Some(plain(version));
                *kind == item.kind && names.contains(&name.as_str()) && version.as_ref().is_none_or(is_it)
            }
            Banned::Hash(hash) => *hash == release.hash,
            Banned::Signer(id) => {
                let mut ids = release.signed.iter().flat_map(|signed| &signed.ids).chain(&release.claimed_signer);
                ids.any(|it| name_matches(id, it) || Some(it) == self.claimed_as.as_ref())
            }
        };
        // A publisher may always disown what it has signed.
        let is_its_own = release.signed.as_ref().is_some_and(|signed| self.by == signed.owner());
        fits && (is_its_own || names.iter().any(|name| self.within.iter().any(|pattern| name_matches(pattern, name))))
    }
}

impl fmt::Display for Ban {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = if matches!(self.what, Banned::Signer(_)) { "its signer" } else { "it" };
        write!(f, "{} revoked {what}", self.by)?;
        self.reason.iter().try_for_each(|reason| write!(f, ": {reason}"))
    }
}

fn plain(version: &str) -> &str {
    version.trim_start_matches('v')
}
