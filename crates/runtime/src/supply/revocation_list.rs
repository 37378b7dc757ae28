//! A signed list of what a publisher, or a security team, has revoked.

use std::path::Path;

use scabbard_core::Problem;
use scabbard_core::settings::Format;
use scabbard_core::text::without_bom;
use scabbard_supply::{Bundle, read_artifact};
use serde::Deserialize;

use super::{Halt, Supply};
use crate::shelf::Kind;
use crate::shelf::revoked::{Ban, Banned, is_hash};

const VERSION: u64 = 1;
const VERSION_KEY: &str = "revocations_version";
const HINT: &str = "docs/rollout.md describes the format";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    skill: Option<String>,
    server: Option<String>,
    version: Option<String>,
    hash: Option<String>,
    key: Option<String>,
    identity: Option<String>,
    reason: Option<String>,
}

impl Supply {
    /// The revocations in a list that one of the publishers has signed.
    pub(crate) fn read_revocations(&self, file: &Path) -> Result<Vec<Ban>, Halt> {
        let (terms, name, bytes) = (&self.settings.supply, file.display().to_string(), read_artifact(file)?);
        let bad = |why: String| Problem::new(why).within(&name).hint(HINT);
        let list =
            Format::Json.parse(without_bom(&String::from_utf8_lossy(&bytes))).map_err(|why| bad(why.to_string()))?;
        match list.get(VERSION_KEY).and_then(|version| version.as_u64()) {
            Some(VERSION) => {}
            Some(_) => return Err(Problem::new("a newer Scabbard must read this list").within(&name).into()),
            None => return Err(bad(format!("a revocation list has `\"{VERSION_KEY}\": {VERSION}`")).into()),
        }
        let entries =
            Vec::<Entry>::deserialize(list.get("revoked").unwrap_or(&list)).map_err(|why| bad(why.to_string()))?;
        let unsigned = || {
            let hint = "put its signature beside it, and its signer under [publishers]";
            Halt::Refused(Problem::new("no publisher whom you trust has signed it").within(&name).hint(hint))
        };
        let signed = terms.verify_file(&bytes, Bundle::beside(file)?.as_ref(), &[]);
        let signed = signed.map_err(|failure| Halt::Refused(failure.problem().within(&name)))?.ok_or_else(unsigned)?;
        let within = terms.publishers.get(&signed.publisher).map(|it| it.revokes.clone()).unwrap_or_default();
        let ban = |(place, entry): (usize, Entry)| {
            let reason = entry.reason.as_ref().map(|reason| format!("{reason:.300}"));
            let unclear = || bad(format!("entry {} must name one skill, server, hash, key or identity", place + 1));
            Ok(Ban {
                what: entry.banned().ok_or_else(unclear)?,
                claimed_as: None,
                within: within.clone(),
                by: signed.owner(),
                reason,
            })
        };
        entries.into_iter().enumerate().map(ban).collect()
    }
}

impl Entry {
    fn banned(self) -> Option<Banned> {
        let sha256 =
            |text: String| Some(text.to_ascii_lowercase()).filter(|it| it.strip_prefix("sha256:").is_some_and(is_hash));
        match (self.skill, self.server, self.version, self.hash, self.key, self.identity) {
            (Some(name), None, version, None, None, None) => Some(Banned::Named { kind: Kind::Skill, name, version }),
            (None, Some(name), version, None, None, None) => Some(Banned::Named { kind: Kind::Server, name, version }),
            (None, None, None, Some(hash), None, None) => sha256(hash).map(Banned::Hash),
            (None, None, None, None, Some(key), None) => sha256(key).map(Banned::Signer),
            (None, None, None, None, None, Some(identity)) => Some(Banned::Signer(identity)),
            _ => None,
        }
    }
}
