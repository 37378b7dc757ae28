//! The key that signs entries, and the public halves of those that did before.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use ed25519_dalek::{Signature, Signer, SigningKey, VerifyingKey};
use scabbard_core::Problem;
use scabbard_core::text::without_bom;

use crate::{random, replace_file};

pub(super) struct Keys {
    current: SigningKey,
    retired: Vec<String>,
}

impl Keys {
    /// Makes the first key if there is none. Only one process may do this at a time.
    pub(super) fn load(path: &Path) -> Result<Self, Problem> {
        let text = match fs::read_to_string(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Self::create(path, Vec::new()),
            other => other.map_err(|error| Problem::io("read", path, error))?,
        };
        let values = |start| without_bom(&text).lines().filter_map(move |line| line.trim().strip_prefix(start));
        let current = values("v1 ed25519 ").find_map(|key| hex::decode(key).ok()?.try_into().ok());
        let damaged = || Problem::io("read", path, "it holds no key").hint("restore it from a backup");
        let retired = values("v1 retired ").map(Into::into).collect();
        Ok(Self { current: SigningKey::from_bytes(&current.ok_or_else(damaged)?), retired })
    }

    /// Replaces the key, and keeps nothing of it that can sign.
    pub(super) fn rotate(mut self, path: &Path) -> Result<Self, Problem> {
        self.retired.push(self.signer());
        Self::create(path, self.retired)
    }

    pub(super) fn signer(&self) -> String {
        hex::encode(self.current.verifying_key())
    }

    pub(super) fn sign(&self, body: &str) -> String {
        hex::encode(self.current.sign(message(body).as_bytes()).to_bytes())
    }

    pub(super) fn verify(&self, signer: &str, body: &str, signature: &str) -> bool {
        let check = || {
            let key = VerifyingKey::from_bytes(&hex::decode(signer).ok()?.try_into().ok()?).ok()?;
            key.verify_strict(message(body).as_bytes(), &Signature::from_slice(&hex::decode(signature).ok()?).ok()?)
                .ok()
        };
        (signer == self.signer() || self.retired.iter().any(|retired| retired == signer)) && check().is_some()
    }

    fn create(path: &Path, retired: Vec<String>) -> Result<Self, Problem> {
        let current = SigningKey::from_bytes(&random()?);
        let old: String = retired.iter().map(|key| format!("v1 retired {key}\n")).collect();
        replace_file(path, format!("v1 ed25519 {}\n{old}", hex::encode(current.as_bytes())).as_bytes())?;
        Ok(Self { current, retired })
    }
}

fn message(body: &str) -> String {
    format!("scabbard memory v1\n{body}")
}
