//! Signatures between a machine and its organisation's server.

use ed25519_dalek::{Signature, Signer, SigningKey, VerifyingKey};
use scabbard_core::Problem;

use crate::{Head, State};

/// A machine's or a tenant's Ed25519 key.
#[derive(Clone)]
pub struct Key(SigningKey);

pub struct PublicKey(VerifyingKey);

impl Key {
    /// The key that signs this machine's ledger.
    pub fn of(state: &State) -> Result<Self, Problem> {
        state.key_or_new().map(Self)
    }

    /// The same material always gives the same key.
    pub fn derive(material: &[u8]) -> Self {
        Self(SigningKey::from_bytes(&blake3::derive_key("scabbard v1 key of a tenant", material)))
    }

    /// In hex.
    pub fn public(&self) -> String {
        hex::encode(self.0.verifying_key())
    }

    /// A signature for one `purpose` is none for another.
    pub fn sign(&self, purpose: &str, text: &str) -> String {
        hex::encode(self.0.sign(message(purpose, text).as_bytes()).to_bytes())
    }

    pub fn sign_head(&self, run: &str, seq: u64, hash: &str) -> Head {
        Head::sign(&self.0, run, seq, hash)
    }
}

impl PublicKey {
    pub fn parse(text: &str) -> Result<Self, Problem> {
        let key = hex::decode(text).ok().and_then(|key| VerifyingKey::try_from(&key[..]).ok());
        key.map(Self).ok_or_else(|| Problem::new("this is not a public key").hint("give its 64 digits"))
    }

    pub fn has_signed(&self, purpose: &str, text: &str, signature: &str) -> bool {
        let signature = hex::decode(signature).ok().and_then(|bytes| Signature::from_slice(&bytes).ok());
        signature.is_some_and(|signature| self.0.verify_strict(message(purpose, text).as_bytes(), &signature).is_ok())
    }

    pub fn has_signed_head(&self, head: &Head) -> bool {
        head.is_signed_by(&self.0)
    }
}

fn message(purpose: &str, text: &str) -> String {
    format!("scabbard {purpose} v1\n{text}")
}
