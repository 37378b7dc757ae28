//! What no run may have any more, in any project.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use scabbard_core::Problem;
use scabbard_core::glob::name_matches;
use scabbard_core::policy::ORGANISATION;
use scabbard_core::text::shell_word;
use scabbard_store::State;
use serde::{Deserialize, Serialize};

use super::{FOLDER, Item, Kind, Release};
use crate::organisation::Organisation;

/// Who revokes a canary.
pub(crate) const BY_ITSELF: &str = "Scabbard";

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Revoked {
    pub bans: Vec<Ban>,
    /// The versions whose runs may still leave memory, by hash, each with its title.
    pub(crate) pending: BTreeMap<String, String>,
}

/// One revocation.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Ban {
    pub(crate) what: Banned,
    /// How a skill's signature names that signer, which differs from its id.
    pub(crate) claimed_as: Option<String>,
    /// Patterns of the names that it counts for. A publisher can revoke only its own.
    pub within: Vec<String>,
    pub by: String,
    pub reason: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Banned {
    /// Without a version, all of them.
    Named {
        kind: Kind,
        name: String,
        version: Option<String>,
    },
    Hash(String),
    /// The hash of a key, or a keyless identity.
    Signer(String),
    /// Every skill but those with these hashes. It comes from an organisation's pack, and is never stored.
    Unapproved(Vec<String>),
}

impl Revoked {
    pub(crate) fn read(state: &State) -> Result<Self, Problem> {
        let mut this: Self = super::read(&Self::path(state))?;
        if let Some(Organisation { pack, .. }) = Organisation::read(state)? {
            let approved = pack.skills.values().flat_map(|skill| skill.canary.iter().chain([&skill.stable]));
            let others = Banned::Unapproved(approved.map(|version| version.hash.clone()).collect());
            let named = pack.revoked.iter().filter_map(|id| Banned::parse(id));
            let all = named.chain(pack.terms.only_approved_skills.then_some(others));
            this.bans.splice(..0, all.map(|what| Ban::of(what, ORGANISATION.into(), None)));
        }
        Ok(this)
    }

    pub(crate) fn edit<T>(state: &State, change: impl FnOnce(&mut Self) -> T) -> Result<T, Problem> {
        super::edit(state, &Self::path(state), |this| Ok(change(this)))
    }

    pub(crate) fn covering(&self, item: &Item, release: &Release) -> Option<&Ban> {
        self.bans.iter().find(|ban| ban.covers(item, release))
    }

    /// Fails if the version is revoked.
    pub(crate) fn check(&self, item: &Item, release: &Release) -> Result<(), Problem> {
        let Some(ban) = self.covering(item, release) else { return Ok(()) };
        let hint = if ban.is_imposed() {
            "ask one of its publishers or responders".into()
        } else {
            format!("`scabbard revoke --lift {}` takes that back", shell_word(&ban.id()))
        };
        Err(Problem::new(ban.to_string()).hint(hint))
    }

    /// `covered` are the versions that are known to fall under it, by hash and title.
    pub(crate) fn add(&mut self, ban: Ban, covered: impl IntoIterator<Item = (String, String)>) {
        self.bans.retain(|known| (&known.what, &known.by) != (&ban.what, &ban.by));
        self.bans.push(ban);
        self.pending.extend(covered);
    }

    fn path(state: &State) -> PathBuf {
        state.root().join(FOLDER).join("revoked.json")
    }
}

impl Ban {
    pub(crate) fn of(what: Banned, by: String, reason: Option<String>) -> Self {
        Self { what, claimed_as: None, within: vec!["*".into()], by, reason }
    }

    /// What it names, as `scabbard revoke` takes that.
    pub fn id(&self) -> String {
        match &self.what {
            Banned::Named { kind, name, version } => format!("{kind}:{name}@{}", version.as_deref().unwrap_or("*")),
            Banned::Hash(hash) => hash.clone(),
            Banned::Signer(id) => format!("key:{id}"),
            Banned::Unapproved(_) => "skill:unapproved".into(),
        }
    }

    /// The id of what `text` revokes, if it is a skill, a server or a signer, and means the same on every machine.
    pub fn spell(text: &str) -> Option<String> {
        Banned::parse(text).map(|what| Self::of(what, String::new(), None).id())
    }

    pub(crate) fn is_imposed(&self) -> bool {
        self.by == ORGANISATION
    }

    pub(crate) fn covers(&self, item: &Item, release: &Release) -> bool {
        let names = item.names(release);
        let fits = match &self.what {
            Banned::Named { kind, name, version } => {
                let is_it = |version: &String| release.version.as_deref().map(plain) == Some(plain(version));
                *kind == item.kind && names.contains(&name.as_str()) && version.as_ref().is_none_or(is_it)
            }
            Banned::Hash(hash) => *hash == release.hash,
            Banned::Unapproved(approved) => item.kind == Kind::Skill && !approved.contains(&release.hash),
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

impl Banned {
    fn parse(text: &str) -> Option<Self> {
        match (split_kind(text), text.split_once(':')?) {
            ((Some(kind), rest), _) => {
                let (name, version) = rest.rsplit_once('@').filter(|(name, _)| !name.is_empty()).unwrap_or((rest, "*"));
                let version = (version != "*").then(|| version.into());
                (!name.is_empty()).then(|| Self::Named { kind, name: name.into(), version })
            }
            (_, ("sha256", hex)) => is_hash(hex).then(|| Self::Hash(text.to_ascii_lowercase())),
            (_, ("key", key)) => by_id(key).ok(),
            _ => None,
        }
    }
}

impl fmt::Display for Ban {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if matches!(self.what, Banned::Unapproved(_)) {
            return write!(f, "{} has not approved it", self.by);
        }
        let what = if matches!(self.what, Banned::Signer(_)) { "its signer" } else { "it" };
        write!(f, "{} revoked {what}", self.by)?;
        self.reason.iter().try_for_each(|reason| write!(f, ": {reason}"))
    }
}

fn plain(version: &str) -> &str {
    version.trim_start_matches('v')
}

pub(crate) fn by_id(key: &str) -> Result<Banned, Problem> {
    let is_id = key.strip_prefix("sha256:").is_some_and(is_hash) || key.contains('@') || key.contains("://");
    let hint = "give its PEM file, its sha256:…, or a keyless identity";
    is_id.then(|| Banned::Signer(key.into())).ok_or_else(|| Problem::new(format!("`{key}` is no key")).hint(hint))
}

pub(crate) fn is_hash(hex: &str) -> bool {
    hex.len() == 64 && hex.bytes().all(|byte| byte.is_ascii_hexdigit())
}

pub(crate) fn split_kind(text: &str) -> (Option<Kind>, &str) {
    match text.split_once(':') {
        Some(("skill", name)) => (Some(Kind::Skill), name),
        Some(("server", name)) => (Some(Kind::Server), name),
        _ => (None, text),
    }
}
