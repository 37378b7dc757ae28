//! The policy pack: all that an organisation tells its machines, signed and numbered.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use scabbard_core::Problem;
use scabbard_core::plan::parse_duration;
use scabbard_store::{Key, PublicKey};
use serde::{Deserialize, Serialize};

const PURPOSE: &str = "pack";
const FORMAT: u32 = 1;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SignedPack {
    /// A [`Pack`], as JSON.
    pub body: String,
    pub signature: String,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Pack {
    pub v: u32,
    pub tenant: String,
    pub version: u64,
    pub time: String,
    pub by: String,
    pub terms: Terms,
    pub skills: BTreeMap<String, FleetSkill>,
    /// Skills, servers and signers, as `scabbard revoke --list` names them.
    pub revoked: Vec<String>,
    /// As in [`super::Disabled`].
    pub disabled: BTreeSet<String>,
}

/// The part of a pack that an admin writes.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Terms {
    /// Cedar, with no `permit`.
    pub rules: String,
    /// As in a `scabbard.toml` that is not trusted.
    pub settings: String,
    /// How long a machine may be out of touch before it tightens.
    pub max_silence: String,
    pub allow_observe: bool,
    pub only_approved_skills: bool,
    /// The text of each that the machines watch for, by its name.
    pub playbooks: BTreeMap<String, String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct FleetSkill {
    pub stable: SkillVersion,
    pub canary: Option<SkillVersion>,
    /// The percentage of machines that get the canary.
    pub share: u8,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct SkillVersion {
    pub hash: String,
    /// Where machines fetch it. Without one, they may use it if they have it.
    pub source: Option<String>,
}

impl Pack {
    pub fn sign(&mut self, key: &Key) -> SignedPack {
        self.v = FORMAT;
        let body = serde_json::json!(self).to_string();
        SignedPack { signature: key.sign(PURPOSE, &body), body }
    }
}

impl SignedPack {
    pub fn open(&self, key: &str, tenant: &str) -> Result<Pack, Problem> {
        if !PublicKey::parse(key)?.has_signed(PURPOSE, &self.body, &self.signature) {
            return Err(Problem::new("the policy pack does not bear your organisation's signature"));
        }
        match serde_json::from_str::<Pack>(&self.body).ok().filter(|pack| pack.v == FORMAT) {
            Some(pack) if pack.tenant == tenant => Ok(pack),
            Some(_) => Err(Problem::new("the policy pack is another tenant's")),
            None => Err(Problem::new("a newer Scabbard must read the policy pack").hint("upgrade Scabbard")),
        }
    }
}

impl Terms {
    pub fn silence(&self) -> Duration {
        parse_duration(&self.max_silence).unwrap_or_default()
    }
}

impl Default for Terms {
    fn default() -> Self {
        let (rules, settings, playbooks) = Default::default();
        Self { rules, settings, max_silence: "3d".into(), allow_observe: false, only_approved_skills: false, playbooks }
    }
}
