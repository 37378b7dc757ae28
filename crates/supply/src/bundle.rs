//! Finds and parses a Sigstore bundle. Nothing here is verified yet.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use rustix::fs::OFlags;
use scabbard_core::text::without_bom;
use scabbard_core::{Problem, json};
use serde_json::Value;
use sigstore_verify::types::{self, DerCertificate, VerificationMaterialContent};

use crate::certificate::Certificate;
use crate::input::{self, MIB};
use crate::{SIGNATURE_FILE, scan};

const LARGEST: u64 = 64 * MIB;
/// Each certificate, log entry and timestamp costs a signature check.
const MOST_PROOFS: usize = 32;
const LONGEST_CLAIM: usize = 300;
pub(crate) const HINTED: &str = "the key with the hint ";

#[derive(Debug, Clone)]
pub struct Bundle(pub(crate) types::Bundle);

impl Bundle {
    pub fn parse(bytes: &[u8]) -> Result<Self, Problem> {
        let text = without_bom(str::from_utf8(bytes).map_err(malformed)?);
        json::check(text).map_err(malformed)?;
        Self::from_value(serde_json::from_str(text).map_err(malformed)?)
    }

    pub fn read(path: &Path) -> Result<Self, Problem> {
        Self::load(path, OFlags::empty())?.ok_or_else(|| Problem::io("read", path, "there is no such file"))
    }

    pub fn of_skill(folder: &Path) -> Result<Option<Self>, Problem> {
        scan::open(folder)?;
        Self::load(&folder.join(SIGNATURE_FILE), OFlags::NOFOLLOW)
    }

    /// `FILE.sigstore.json`.
    pub fn path_beside(file: &Path) -> PathBuf {
        file.with_added_extension("sigstore.json")
    }

    pub fn beside(file: &Path) -> Result<Option<Self>, Problem> {
        Self::load(&Self::path_beside(file), OFlags::empty())
    }

    /// Who the bundle says signed it. Anyone can write any name there.
    pub fn claimed_signer(&self) -> Option<String> {
        let claim = match &self.0.verification_material.content {
            VerificationMaterialContent::PublicKey(key) => match BASE64_STANDARD.decode(&key.hint) {
                _ if key.hint.is_empty() => return None,
                Ok(hash) if hash.len() == 32 => format!("sha256:{}", hex::encode(hash)),
                _ => format!("{HINTED}{}", key.hint),
            },
            _ => Certificate::parse(self.0.signing_certificate()?.as_bytes()).ok()?.name(),
        };
        Some(claim.chars().take(LONGEST_CLAIM).collect())
    }

    /// The signer's certificate first.
    pub(crate) fn certificates(&self) -> Vec<&DerCertificate> {
        match &self.0.verification_material.content {
            VerificationMaterialContent::X509CertificateChain { certificates } => {
                certificates.iter().map(|certificate| &certificate.raw_bytes).collect()
            }
            _ => self.0.signing_certificate().into_iter().collect(),
        }
    }

    pub(crate) fn from_value(mut value: Value) -> Result<Self, Problem> {
        drop_nulls(&mut value);
        // The library would assume the oldest version, and take the first of several alternatives.
        let alternatives: [&[&str]; 3] = [
            &["/mediaType"],
            &["/messageSignature", "/dsseEnvelope"],
            &[
                "/verificationMaterial/publicKey",
                "/verificationMaterial/certificate",
                "/verificationMaterial/x509CertificateChain",
            ],
        ];
        for keys in alternatives {
            let names = || Vec::from_iter(keys.iter().filter_map(|key| key.rsplit('/').next())).join("` or `");
            match keys.iter().filter(|key| value.pointer(key).is_some()).count() {
                0 => return Err(malformed(format!("it has no `{}`", names()))),
                1 => {}
                _ => return Err(malformed(format!("it has more than one of `{}`", names()))),
            }
        }
        let this = Self(serde_json::from_value(value).map_err(malformed)?);
        let material = &this.0.verification_material;
        let timestamps = material.timestamp_verification_data.rfc3161_timestamps.len();
        match this.certificates().len() + material.tlog_entries.len() + timestamps > MOST_PROOFS {
            true => Err(malformed(format!("it has more than {MOST_PROOFS} certificates, log entries and timestamps"))),
            false => Ok(this),
        }
    }

    fn load(path: &Path, flags: OFlags) -> Result<Option<Self>, Problem> {
        match input::read(path, flags, LARGEST) {
            Ok(bytes) => Self::parse(&bytes).map(Some).map_err(|problem| problem.within(path.to_string_lossy())),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(_) if flags.contains(OFlags::NOFOLLOW) && path.is_symlink() => {
                Err(Problem::io("read", path, "it is a link").hint("put the signature itself there"))
            }
            Err(error) => Err(Problem::io("read", path, error)),
        }
    }
}

pub(crate) fn malformed(cause: impl std::fmt::Display) -> Problem {
    let cause: String = cause.to_string().chars().take(LONGEST_CLAIM).collect();
    Problem::new(format!("the signature is no valid Sigstore bundle: {cause}"))
        .hint("get a fresh copy from the publisher")
}

/// In the JSON form of a protocol buffer, null stands for a field that is absent.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(members) => {
            members.retain(|_, member| !member.is_null());
            members.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}
