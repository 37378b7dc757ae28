//! The `[supply]` and `[publishers.NAME]` tables.

use std::path::PathBuf;

use scabbard_core::plan::parse_duration;
use scabbard_core::{Problem, digest};
use scabbard_supply::{Trust, claimed_as, key_id};
use serde::Deserialize;
use toml::Spanned;

use super::value::Text;
use super::{ConfigFile, Scalar};
use crate::config::Settings;
use crate::config::values::LARGEST_FILE;
use crate::shelf::pace::parse_share;
use crate::shelf::publishers::{Publisher, Unsigned};
use crate::user::{User, read_text};

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(super) struct SupplyTable {
    unsigned: Option<Unsigned>,
    canary_share: Option<Spanned<Scalar>>,
    clean_runs: Option<Spanned<Scalar>>,
    staged_for: Option<Spanned<Scalar>>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(super) struct PublisherTable {
    key: Option<Text>,
    root: Option<Text>,
    identity: Option<String>,
    issuer: Option<String>,
    trusted_root: Option<Text>,
    repository: Option<String>,
    names: Vec<String>,
    revokes: Option<Vec<String>>,
}

impl ConfigFile {
    /// A file that is not trusted can only have unsigned things refused.
    pub(in crate::config) fn add_supply(
        &self,
        settings: &mut Settings,
        user: &User,
        trusted: bool,
    ) -> Result<(), Problem> {
        let (SupplyTable { unsigned, canary_share, clean_runs, staged_for }, terms) =
            (&self.content.supply, &mut settings.supply);
        terms.unsigned = unsigned.filter(|rule| trusted || *rule == Unsigned::Refuse).unwrap_or(terms.unsigned);
        if !trusted {
            return Ok(());
        }
        let count = |text: &str| {
            let bad =
                || Problem::new(format!("`{text}` is not a number of runs")).hint("give a whole number from 1 up");
            text.parse().ok().filter(|count| *count > 0).ok_or_else(bad)
        };
        let time = |text: &str| if ["0", "0s"].contains(&text) { Ok(Default::default()) } else { parse_duration(text) };
        terms.pace.share = self.value(canary_share.as_ref(), parse_share)?.unwrap_or(terms.pace.share);
        terms.pace.clean_runs = self.value(clean_runs.as_ref(), count)?.unwrap_or(terms.pace.clean_runs);
        terms.pace.staged_for = self.value(staged_for.as_ref(), time)?.unwrap_or(terms.pace.staged_for);
        for (name, table) in &self.content.publishers {
            let publisher = self.publisher(name, table, user).map_err(self.locate(name.span().start))?;
            terms.publishers.insert(name.get_ref().clone(), publisher);
        }
        settings.fixed.extend(self.files_of_publishers(user));
        Ok(())
    }

    /// What the tables do once they are trusted, a line each.
    pub(super) fn describe_supply(&self) -> Vec<String> {
        let SupplyTable { unsigned, canary_share, clean_runs, staged_for } = &self.content.supply;
        let mut lines = Vec::from_iter(unsigned.and_then(|rule| match rule {
            Unsigned::Refuse => None,
            Unsigned::Pin => Some("pins unsigned skills and servers at first use".into()),
            Unsigned::Allow => Some("lets unsigned skills change without a review".into()),
        }));
        for (key, value) in [("canary_share", canary_share), ("clean_runs", clean_runs), ("staged_for", staged_for)] {
            lines.extend(value.iter().map(|value| format!("rolls out with {key} {}", value.get_ref())));
        }
        for (name, table) in &self.content.publishers {
            let who = [table.key.as_ref().or(table.root.as_ref()).map(Spanned::get_ref), table.identity.as_ref()];
            let who = Vec::from_iter(who.into_iter().flatten().cloned()).join(", ");
            lines.push(format!("trusts the publisher {name} ({who}) for {}", table.names.join(", ")));
            lines
                .extend(table.revokes.iter().map(|all| format!("lets the publisher {name} revoke {}", all.join(", "))));
        }
        lines
    }

    pub(super) fn files_of_publishers(&self, user: &User) -> Vec<PathBuf> {
        let named = self.content.publishers.values().flat_map(|table| [&table.key, &table.root, &table.trusted_root]);
        named.flatten().map(|path| user.resolve(path.get_ref().as_ref(), self.folder())).collect()
    }

    fn value<T>(
        &self,
        value: Option<&Spanned<Scalar>>,
        parse: impl Fn(&str) -> Result<T, Problem>,
    ) -> Result<Option<T>, Problem> {
        value.map(|value| parse(&value.get_ref().to_string()).map_err(self.locate(value.span().start))).transpose()
    }

    fn publisher(&self, name: &Text, table: &PublisherTable, user: &User) -> Result<Publisher, Problem> {
        let read = |named: &Text| {
            let path = user.resolve(named.get_ref().as_ref(), self.folder());
            let unreadable = |error| Problem::io("read", &path, error).hint("get that file from the publisher");
            read_text(&path, LARGEST_FILE).map_err(unreadable).map_err(self.locate(named.span().start))
        };
        let [key, root, sigstore] = [&table.key, &table.root, &table.trusted_root].map(|it| it.as_ref().map(read));
        let (key, root, sigstore) = (key.transpose()?, root.transpose()?, sigstore.transpose()?);
        let (trust, id) = match (&key, &root, &table.identity, &table.issuer) {
            (Some(pem), None, None, None) => (Trust::key(pem)?, key_id(pem)?),
            (None, Some(pem), None, None) => (Trust::root(pem, None)?, key_id(pem)?),
            (None, Some(pem), Some(identity), None) => (Trust::root(pem, Some(identity))?, identity.clone()),
            (None, None, Some(identity), Some(issuer)) => (Trust::keyless(identity, issuer, None)?, identity.clone()),
            _ => {
                let hint = "give `key`, or `root` with or without `identity`, or `identity` with `issuer`";
                return Err(Problem::new(format!("the publisher {name} must be known in one way")).hint(hint));
            }
        };
        if table.names.is_empty() && table.revokes.is_none() {
            return Err(Problem::new(format!("the publisher {name} is trusted for nothing"))
                .hint(format!("give the names that only it may publish, such as `names = [\"{name}-*\"]`")));
        }
        let all = serde_json::json!([key, root, table.identity, table.issuer, table.repository]).to_string();
        Ok(Publisher {
            trust: sigstore.map_or(Ok(trust.clone()), |json| trust.with_trusted_root(&json))?,
            // Line endings may differ between checkouts.
            fingerprint: digest(all.replace("\\r", "").as_bytes()),
            id,
            claimed_as: key.as_deref().map(claimed_as).transpose()?,
            names: table.names.clone(),
            revokes: table.revokes.clone().unwrap_or_else(|| table.names.clone()),
            repository: table.repository.clone(),
        })
    }
}
