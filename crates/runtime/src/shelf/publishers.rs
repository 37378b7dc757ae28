//! Which publishers are trusted for which names, and what becomes of things that none of them has signed.

use std::collections::BTreeMap;
use std::path::Path;

use scabbard_core::Problem;
use scabbard_core::glob::name_matches;
use scabbard_supply::{Bundle, Failure, Provenance, Trust, Verified, verify_manifest, verify_skill};
use serde::{Deserialize, Serialize};

use super::pace::Pace;

/// The `[supply]` and `[publishers]` of the settings.
#[derive(Clone, Default)]
pub(crate) struct Terms {
    pub unsigned: Unsigned,
    pub publishers: BTreeMap<String, Publisher>,
    pub pace: Pace,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Unsigned {
    Refuse,
    #[default]
    Pin,
    /// A skill in an agent's folder may change without a review.
    Allow,
}

#[derive(Clone)]
pub(crate) struct Publisher {
    pub trust: Trust,
    /// The hash of all that decides whether a signature is this publisher's.
    pub fingerprint: String,
    /// What its signatures are revoked by.
    pub id: String,
    pub claimed_as: Option<String>,
    /// Patterns of the names that it may publish, and of those that its revocation lists count for.
    pub names: Vec<String>,
    pub revokes: Vec<String>,
    /// A pattern that the source in its build provenance must fit.
    pub repository: Option<String>,
}

/// A signature that was verified.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Signed {
    pub publisher: String,
    pub fingerprint: String,
    pub signer: String,
    pub ids: Vec<String>,
    pub provenance: Option<Provenance>,
}

impl Terms {
    /// Fails unless a thing with these names may be used.
    pub(crate) fn check(&self, names: &[&str], signed: Option<&Signed>) -> Result<(), Problem> {
        let is_signer = |publisher: &Publisher| signed.is_some_and(|it| it.fingerprint == publisher.fingerprint);
        let owners = |name: &str| Vec::from_iter(self.publishers.iter().filter(|(_, it)| it.owns(name)));
        for (name, owners) in names.iter().map(|name| (name, owners(name))) {
            if !owners.is_empty() && !owners.iter().any(|(_, publisher)| is_signer(publisher)) {
                let owners = Vec::from_iter(owners.iter().map(|(owner, _)| owner.as_str())).join(" or ");
                return Err(Problem::new(format!("only {owners} may publish `{name}`, and has not signed this"))
                    .hint("get a signed copy, or change that publisher's `names`"));
            }
        }
        if self.unsigned == Unsigned::Refuse && !self.vouches(names, signed) {
            return Err(Problem::new("no publisher whom you trust for its name has signed it")
                .hint("add one under [publishers], or set `unsigned = \"pin\"` under [supply]"));
        }
        Ok(())
    }

    /// Whether the signer is trusted for one of these names.
    pub(crate) fn vouches(&self, names: &[&str], signed: Option<&Signed>) -> bool {
        let is_signer = |publisher: &&Publisher| signed.is_some_and(|it| it.fingerprint == publisher.fingerprint);
        self.publishers.values().filter(is_signer).any(|publisher| names.iter().any(|name| publisher.owns(name)))
    }

    pub(crate) fn verify_folder(&self, folder: &Path, names: &[&str]) -> Result<Option<Signed>, Failure> {
        self.verify(names, |trust| verify_skill(folder, trust))
    }

    /// By the bundle from beside the file, or else by the one in it.
    pub(crate) fn verify_file(
        &self,
        content: &[u8],
        beside: Option<&Bundle>,
        names: &[&str],
    ) -> Result<Option<Signed>, Failure> {
        self.verify(names, |trust| verify_manifest(content, beside, trust))
    }

    /// `None` if no publisher has signed it. It is an error if one has signed other content.
    fn verify<T>(
        &self,
        names: &[&str],
        verify: impl Fn(&Trust) -> Result<Verified<T>, Failure>,
    ) -> Result<Option<Signed>, Failure> {
        let mut publishers = Vec::from_iter(&self.publishers);
        publishers.sort_by_key(|(_, publisher)| !names.iter().any(|name| publisher.owns(name)));
        for (name, publisher) in publishers {
            let verified = match verify(&publisher.trust) {
                Err(Failure::Unsigned) => break,
                Err(Failure::Untrusted(_)) => continue,
                other => other?,
            };
            verified.provenance().map(|provenance| publisher.check_source(provenance)).transpose()?;
            return Ok(Some(Signed {
                publisher: name.clone(),
                fingerprint: publisher.fingerprint.clone(),
                signer: verified.signer().name.clone(),
                ids: verified.signer().ids.clone(),
                provenance: verified.provenance().cloned(),
            }));
        }
        Ok(None)
    }
}

impl Publisher {
    fn owns(&self, name: &str) -> bool {
        // An agent, or the user, would take `Notes` for `notes`.
        self.names.iter().any(|pattern| name_matches(&pattern.to_lowercase(), &name.to_lowercase()))
    }

    fn check_source(&self, provenance: &Provenance) -> Result<(), Failure> {
        let source = provenance.repository.as_deref().unwrap_or("an unnamed repository");
        let why = match &self.repository {
            _ if provenance.is_contradicted() => "its certificate names another".into(),
            Some(pattern) if !name_matches(pattern, source) => format!("the publisher's `repository` is {pattern}"),
            _ => return Ok(()),
        };
        let problem = Problem::new(format!("its provenance says that it was built from {source}, but {why}"));
        Err(Failure::Untrusted(problem.hint("ask the publisher where it came from")))
    }
}

impl Signed {
    /// How a revocation by its publisher is signed off.
    pub(crate) fn owner(&self) -> String {
        format!("the publisher {}", self.publisher)
    }
}
